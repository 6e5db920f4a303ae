//! Serves a listener within bounds.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;

/// An error such as a lack of descriptors would otherwise repeat at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Connections past `most` wait in the kernel. Dropping the future ends them all.
pub async fn serve_each<F>(listener: TcpListener, most: usize, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = ()> + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < most => match accepted {
                Ok((stream, _)) => {
                    stream.set_nodelay(true).ok();
                    connections.spawn_local(serve(stream));
                }
                Err(_) => sleep(PAUSE_AFTER_ERROR).await,
            },
        }
    }
}
