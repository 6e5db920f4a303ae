//! The kinds of sandbox, each in one module, behind two traits.
//!
//! - A [`Kind`] finds its [`Sandbox`]es, and opens a [`Channel`] into one.
//! - A [`Running`] comes with each channel. It has the hooks around calls, the diagnostics, and the close.
//! - [`Capabilities`] say what a sandbox enforces, so that no caller needs to ask which kind it is.
//! - [`Kinds`] holds them all. It parses a [`SandboxId`], and chooses a sandbox for the project.
//!
//! A new kind is a module here and a line in [`all`]. This crate must not know what travels on a
//! channel, nor anything of sessions or of the link to Pi.

mod client;
mod container;
mod external;
mod id;
mod k8s;
mod kind;
#[cfg_attr(not(target_os = "linux"), path = "local/unsupported.rs")]
mod local;
mod registry;
mod running;
mod sandbox;
mod sbx;
mod shortage;
mod ssh;
mod unix;
mod workers;

use std::rc::Rc;

pub use id::SandboxId;
pub use kind::{Context, DomainPolicy, HostAccess, Kind, Nameless, Pending, Step};
pub use local::run_mount_helper;
pub use registry::{Discovery, HOST_WORDS, Kinds};
pub use running::{
    Action, Alarm, Briefing, Channel, Diagnostics, EndedCall, EnforcedPolicy, FarEnd, RejectIfPresent,
    Running,
};
pub use sandbox::{Capabilities, PrivateCopy, Sandbox, WorkingDirectory};
pub use sbx::parse_listing as parse_sbx_listing;
pub use shortage::Shortage;
pub use workers::Architecture;

/// Every kind, in the order of the menu. The first is the default.
pub fn all(context: &Rc<Context>) -> Kinds {
    let kinds: Vec<Box<dyn Kind>> = vec![
        Box::new(sbx::Sbx::new(context)),
        Box::new(local::Local::new(context)),
        Box::new(container::ContainerEngine::docker(context)),
        Box::new(container::ContainerEngine::podman(context)),
        Box::new(ssh::Ssh::new(context)),
        Box::new(k8s::K8s::new(context)),
        Box::new(unix::Unix::new(context)),
        Box::new(external::External::new(context)),
    ];
    Kinds::new(context, kinds)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use pi_sbx_base::{Programs, Project, Unattended};

    use super::*;

    fn kinds() -> Kinds {
        let project = Project::new("/nonexistent".into(), "/nonexistent/agent".into());
        let programs = Programs::new(&project, Duration::ZERO);
        all(&Context::new(project, programs, Rc::new(Unattended { command: "pi-sbx" }), "one".into()))
    }

    #[test]
    fn each_spelling_of_a_name_parses_to_the_same_sandbox() {
        for (kind, name, spellings) in [
            ("sbx", "dev", &["dev", "sbx:dev"][..]),
            ("sbx", "sbx", &["sbx", "sbx:sbx"]),
            ("local", "", &["local", "local:"]),
            ("sbx", "local", &["sbx:local"]),
            ("sbx", "off", &["sbx:off"]),
            ("ssh", "me@box:/a", &["ssh:me@box:/a"]),
            ("external", "http://[::1]:1", &["http://[::1]:1", "external:http://[::1]:1"]),
        ] {
            for text in spellings {
                let id = kinds().parse(text).unwrap();
                assert_eq!((id.kind, id.name.as_str(), id.to_string().as_str()), (kind, name, spellings[0]));
                assert_eq!(id.spellings(), spellings);
            }
        }
    }

    #[test]
    fn a_name_cannot_be_an_option_or_an_unknown_kind() {
        for text in ["", "-d", "sbx:", "a b", "vm:x", "local:x"] {
            assert!(kinds().parse(text).unwrap_err().to_string().contains("names no sandbox"), "{text}");
        }
    }
}
