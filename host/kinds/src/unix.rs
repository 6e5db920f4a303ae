//! A worker that a launcher has started with `pi-sbx-worker listen`.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use pi_sbx_base::paths::expand_home;
use pi_sbx_base::{Problem, Project};
use tokio::net::UnixStream;

use crate::kind::{Context, Kind, Pending};
use crate::running::{Channel, FarEnd, Running};
use crate::sandbox::{Sandbox, WorkingDirectory};

const START_IT: &str =
    "Run `pi-sbx-worker listen PATH` in the sandbox, as your user, in a folder that both sides have.";

pub struct Unix {
    context: Rc<Context>,
}

/// Nothing runs on the host for a socket.
struct Socket;

impl Running for Socket {}

impl Unix {
    pub fn new(context: &Rc<Context>) -> Self {
        Self { context: context.clone() }
    }
}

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

    fn is_on_this_machine(&self) -> LocalBoxFuture<'_, bool> {
        Box::pin(async { true })
    }

    fn find<'a>(&'a self, name: &'a str) -> Pending<'a, Option<Sandbox>> {
        Box::pin(async move {
            // A listener that was killed leaves its socket behind, so only connecting tells.
            let is_listening = connect(&self.context.project, name).await?.is_some();
            let directory = WorkingDirectory::Own(String::new());
            Ok(is_listening.then(|| Sandbox { directory, ..self.sandbox(name, "listening") }))
        })
    }

    fn open<'a>(&'a self, sandbox: &'a Sandbox) -> Pending<'a, Channel> {
        Box::pin(async move {
            let gone =
                || Problem::new(format!("Sandbox {} has just stopped listening.", sandbox.id), START_IT);
            let (reader, writer) =
                connect(&self.context.project, &sandbox.id.name).await?.ok_or_else(gone)?.into_split();
            Ok(Channel {
                reader: Box::new(reader),
                writer: Box::new(writer),
                running: Box::new(Socket),
                far_end: FarEnd::Worker,
            })
        })
    }

    fn how_to_create(&self, _: Option<&str>) -> String {
        START_IT.into()
    }

    fn advice(&self, _: &Sandbox, _: &str) -> String {
        "Check that it is `pi-sbx-worker listen` that has this socket, and see what that has printed.".into()
    }
}

/// `None` if nothing listens there.
async fn connect(project: &Project, name: &str) -> Result<Option<UnixStream>, Problem> {
    let path = project.cwd.join(expand_home(name, &project.home));
    let refused = |why: &str| Err(Problem::new(format!("{} {why}.", path.display()), START_IT).permanent());
    let connected = match fs::symlink_metadata(&path) {
        // The sandbox can write the socket's folder, and a symlink would let it choose where calls go.
        Ok(file) if file.is_symlink() => {
            return refused("is a symlink, and only the socket's own path will do");
        }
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
        .permanent()),
        Err(error) => Err(Problem::new(format!("{} cannot be opened: {error}.", path.display()), START_IT)),
    }
}
