//! A worker that a launcher has started with `pi-sbx-worker listen`.

use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::{env, fs};

use tokio::net::UnixStream;

use super::{Channel, FarEnd, Kind, Pending, Sandbox, Workplace};
use crate::host::Host;
use crate::problem::Problem;
use crate::which::Which;

const START_IT: &str =
    "Run `pi-sbx-worker listen PATH` in the sandbox, as your user, in a folder that both sides have.";

pub struct Unix;

impl Kind for Unix {
    fn id(&self) -> &'static str {
        "unix"
    }

    fn syntax(&self) -> &'static str {
        "unix:PATH"
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        if name.is_empty() || name.contains(char::is_control) {
            return Err("a socket's path is not empty, and has no control characters".into());
        }
        Ok(())
    }

    fn is_installed(&self, _: &Host) -> bool {
        true
    }

    fn list<'a>(&'a self, _: &'a Host) -> Pending<'a, Vec<Sandbox>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn find<'a>(&'a self, host: &'a Host, name: &'a str) -> Pending<'a, Option<Sandbox>> {
        Box::pin(async move {
            // A listener that was killed leaves its socket behind, so only connecting tells.
            Ok(connect(host, name).await?.map(|_| Sandbox {
                which: Which::new(self.id(), name),
                status: "listening".into(),
                mounts: Vec::new(),
                workplace: Workplace::Own(String::new()),
            }))
        })
    }

    fn open<'a>(&'a self, host: &'a Host, sandbox: &'a Sandbox) -> Pending<'a, Channel> {
        Box::pin(async move {
            let gone =
                || Problem::new(format!("Sandbox {} has just stopped listening.", sandbox.which), START_IT);
            let (reader, writer) = connect(host, &sandbox.which.name).await?.ok_or_else(gone)?.into_split();
            Ok(Channel {
                reader: Box::new(reader),
                writer: Box::new(writer),
                process: None,
                far_end: FarEnd::Worker,
            })
        })
    }

    fn how_to_create(&self, _: &Host, _: Option<&str>) -> String {
        START_IT.into()
    }

    fn advice(&self, _: &Sandbox, _: &str) -> String {
        "Check that it is `pi-sbx-worker listen` that has this socket, and see what that has printed.".into()
    }
}

fn socket_path(host: &Host, name: &str) -> PathBuf {
    match name.strip_prefix("~/").zip(env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => host.cwd.join(name),
    }
}

/// `None` if nothing listens there.
async fn connect(host: &Host, name: &str) -> Result<Option<UnixStream>, Problem> {
    let path = socket_path(host, name);
    let refused = |why: &str| Err(Problem::new(format!("{} {why}.", path.display()), START_IT).lasting());
    let connected = match fs::symlink_metadata(&path) {
        // The sandbox can write the socket's folder, and a link would let it choose where calls go.
        Ok(file) if file.is_symlink() => return refused("is a link, and only the socket's own path will do"),
        Ok(file) if !file.file_type().is_socket() => return refused("is not a socket"),
        Ok(file) if file.mode() & 0o002 != 0 => {
            return refused("is open to every user, so it could be anyone's");
        }
        Ok(_) => UnixStream::connect(&path).await,
        Err(error) => Err(error),
    };
    match connected {
        Ok(stream) => Ok(Some(stream)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => Ok(None),
        Err(error) if error.kind() == ErrorKind::InvalidInput => Err(Problem::new(
            format!("{} is too long for a socket.", path.display()),
            "Use a path of under 100 bytes.",
        )
        .lasting()),
        Err(error) => Err(Problem::new(format!("{} cannot be opened: {error}.", path.display()), START_IT)),
    }
}
