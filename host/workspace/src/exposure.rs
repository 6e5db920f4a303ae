//! Mounts through which a sandbox could reach more than the project.

use std::path::{Path, PathBuf};

use pi_sbx_base::Project;
use pi_sbx_base::environment::variable;
use pi_sbx_base::paths::canonical;

use crate::mounts::Mount;

/// Whether the mount holds Pi's agent directory, or the file there that has the keys.
pub fn exposes_credentials(mount: &Mount, project: &Project) -> bool {
    project.credentials().iter().any(|secret| canonical(secret).starts_with(&mount.source))
}

/// Whether the mount holds a container engine's socket. A read-only mount is no protection against that.
pub fn exposes_container_engine(mount: &Mount) -> bool {
    holds_socket(mount, &usual_sockets())
}

fn usual_sockets() -> Vec<PathBuf> {
    let runtime_dirs = [Some("/run".into()), Some("/var/run".into()), variable("XDG_RUNTIME_DIR")];
    let names = ["docker.sock", "podman/podman.sock", "containerd/containerd.sock"];
    let mut sockets: Vec<_> =
        runtime_dirs.iter().flatten().flat_map(|dir| names.map(|name| Path::new(dir).join(name))).collect();
    let addresses = ["DOCKER_HOST", "CONTAINER_HOST"].into_iter().filter_map(variable);
    sockets.extend(addresses.filter_map(|address| address.strip_prefix("unix://").map(PathBuf::from)));
    sockets
}

fn holds_socket(mount: &Mount, sockets: &[PathBuf]) -> bool {
    let name = mount.project_path.file_name().unwrap_or_default().to_string_lossy();
    // Docker Desktop has docker.raw.sock and docker.proxy.sock.
    let is_socket = name.ends_with(".sock")
        && ["docker", "podman", "containerd", "crio"].iter().any(|engine| name.starts_with(engine));
    is_socket || sockets.iter().any(|socket| mount.below(socket).is_some())
}

#[cfg(test)]
mod tests {
    use pi_sbx_protocol::SandboxPath;

    use super::*;

    #[test]
    fn a_socket_is_known_by_its_name_or_by_a_folder_above_it() {
        let sockets = [PathBuf::from("/made/up/run/engine")];
        for (host, exposed) in [
            ("/made/up/docker.proxy.sock", true),
            ("/made/up/run/engine", true),
            ("/made/up", true),
            ("/made/up/run/other", false),
            ("/made/up/docker", false),
            ("/made/up/postgres.sock", false),
        ] {
            let mount = Mount::new(host.into(), SandboxPath::new("/x"), false);
            assert_eq!(holds_socket(&mount, &sockets), exposed, "{host}");
        }
    }
}
