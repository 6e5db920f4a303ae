//! What a server says of itself at `/health`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::header::HOST;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use pi_sbx_base::Problem;
use pi_sbx_base::paths::{canonical, normalize};
use pi_sbx_protocol::{SandboxPath, limits};
use pi_sbx_workspace::Mount;
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::address::Address;

const REPLY_BYTES: usize = 256 << 10;
const MOUNTED_PATHS: usize = 256;
pub const CHECK_THE_PORT: &str =
    "Check that it is an External Sandbox server that has this port, and see what that has printed.";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub status: String,
    pub backend: String,
    pub architecture: String,
    pub default_cwd: AbsolutePath,
    mounts: Vec<ServerMount>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServerMount {
    host_path: AbsolutePath,
    guest_path: AbsolutePath,
    mode: Mode,
    preserved_paths: Option<Vec<AbsolutePath>>,
}

impl ServerMount {
    fn paths(&self) -> impl Iterator<Item = &AbsolutePath> {
        self.preserved_paths.iter().flatten().chain([&self.guest_path])
    }
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Ro,
    Rw,
}

#[derive(Clone, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub struct AbsolutePath(pub PathBuf);

impl TryFrom<String> for AbsolutePath {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_sound = text.starts_with('/') && text.len() <= limits::LABEL_BYTES && !text.contains('\0');
        is_sound.then(|| Self(normalize(Path::new(&text)))).ok_or("a path is not absolute, or is too long")
    }
}

impl Health {
    /// `None` if nothing listens there.
    pub async fn of(address: Address, time: Duration) -> Result<Option<Self>, Problem> {
        let failed = |how: String| Problem::new(format!("{address}/health {how}."), CHECK_THE_PORT);
        let asking = async {
            match address.connect().await {
                Ok(stream) => get(stream, address).await.map(Some),
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(None),
                Err(error) => Err(error.into()),
            }
        };
        let late = |_| failed(format!("did not answer within {} s", time.as_secs_f32())).with_timeout(true);
        let answer = timeout(time, asking).await.map_err(late)?;
        let Some((status, body)) = answer.map_err(|error| failed(format!("could not be read ({error})")))?
        else {
            return Ok(None);
        };
        if status.is_redirection() {
            return Err(failed(format!("answered with a redirect ({status}), and none is followed")));
        }
        if status != StatusCode::OK {
            return Err(failed(format!("answered {status}")).quoting(&String::from_utf8_lossy(&body)));
        }
        let health: Self = serde_json::from_slice(&body).map_err(|error| {
            failed("did not answer as an External Sandbox server does".into()).quoting(&error.to_string())
        })?;
        if health.mounts.iter().flat_map(ServerMount::paths).count() > MOUNTED_PATHS {
            return Err(failed(format!("lists over {MOUNTED_PATHS} mounted paths, which is the limit")));
        }
        Ok(Some(health))
    }

    pub fn is_ready(&self) -> bool {
        self.status == "ready"
    }

    /// One mount for each path at which the guest has a folder. Paths map to the first that fits, so the host's
    /// own path comes first, then the other preserved ones.
    pub fn mounts(&self) -> Vec<Mount> {
        let mut mounts = Vec::new();
        for listed @ ServerMount { host_path, mode, .. } in &self.mounts {
            let source = canonical(&host_path.0);
            let mut paths: Vec<_> = listed.paths().collect();
            paths.sort_by_key(|path| *path != host_path);
            for AbsolutePath(guest) in paths {
                // A preserved path may be a symlink on the host, by which the user knows the folder.
                let known_as = if canonical(guest) == source { guest } else { &host_path.0 };
                let mount = Mount::new(known_as.clone(), SandboxPath::new(guest), *mode == Mode::Rw);
                if !mounts.contains(&mount) {
                    mounts.push(mount);
                }
            }
        }
        mounts
    }
}

async fn get(
    stream: TcpStream,
    address: Address,
) -> Result<(StatusCode, Bytes), Box<dyn std::error::Error + Send + Sync>> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let exchange = async move {
        let request = Request::get("/health").header(HOST, address.authority()).body(Empty::<Bytes>::new())?;
        let response = sender.send_request(request).await?;
        Ok((response.status(), Limited::new(response.into_body(), REPLY_BYTES).collect().await?.to_bytes()))
    };
    // The connection ends when the exchange has dropped its sender.
    tokio::join!(exchange, connection).0
}
