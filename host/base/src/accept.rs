//! An accept loop with a limit on open connections.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;

/// The pause after a failed accept. An error such as a lack of descriptors would otherwise repeat at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Calls `serve` for each connection. Those past `limit` wait in the kernel. Dropping the future ends them all.
pub async fn serve_each<F>(listener: TcpListener, limit: usize, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = ()> + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < limit => match accepted {
                Ok((stream, _)) => {
                    stream.set_nodelay(true).ok();
                    connections.spawn_local(serve(stream));
                }
                Err(_) => sleep(PAUSE_AFTER_ERROR).await,
            },
        }
    }
}
