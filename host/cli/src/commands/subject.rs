//! What `allow` and `revoke` are given.

use std::num::NonZeroU16;
use std::path::PathBuf;

use pi_sbx_base::environment::variable;
use pi_sbx_base::paths::canonical;
use pi_sbx_base::{Problem, Project};
use pi_sbx_policy::domain::{HOST_ALIAS, Pattern};
use pi_sbx_policy::plan::globs;

pub enum Subject {
    Domain(Pattern),
    /// `localhost:PORT`, which is a domain for the proxy too.
    HostPort(NonZeroU16, Pattern),
    /// It is absolute, and may have symlinks in it.
    Path(PathBuf),
    SshAgent,
}

impl Subject {
    /// `usage` is the fix for a mistake.
    pub fn parse(text: &str, project: &Project, usage: &str) -> Result<Self, Problem> {
        // No near miss of the word is meant as a domain.
        if text == "$SSH_AUTH_SOCK" || text.replace(['-', '_', ' '], "").eq_ignore_ascii_case("sshagent") {
            return Ok(Self::SshAgent);
        }
        if text.starts_with(['/', '~', '.']) {
            let path = globs::absolute(text, &project.workspace, &project.home);
            let is_agent = variable("SSH_AUTH_SOCK")
                .is_some_and(|socket| canonical(socket.as_ref()) == canonical(&path));
            return Ok(if is_agent { Self::SshAgent } else { Self::Path(path) });
        }
        let invalid = |why: String| Problem::new(format!("\"{text}\" is not a domain: {why}."), usage);
        if text.starts_with('-') {
            return Err(invalid("it starts with a dash".into()));
        }
        let pattern: Pattern = text.parse().map_err(invalid)?;
        // That name is the proxy's, so it asks for no more than the proxy.
        let port = pattern.loopback_port().filter(|_| !text.to_lowercase().starts_with(HOST_ALIAS));
        Ok(match port.and_then(NonZeroU16::new) {
            Some(port) => Self::HostPort(port, pattern),
            None => Self::Domain(pattern),
        })
    }
}
