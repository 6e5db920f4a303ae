//! An accept loop with a limit on open connections.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;

/// The pause after a failed accept. An error such as a lack of descriptors would otherwise repeat at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// How long every slot must stay taken before that is reported.
const QUIET_TIME: Duration = Duration::from_secs(2);

/// Calls `serve` for each connection. Those past `limit` wait in the kernel, and `on_full` is called the
/// first time that the limit lasts. Dropping the future ends them all.
pub async fn serve_each<F>(
    listener: TcpListener,
    limit: usize,
    on_full: impl FnOnce(),
    serve: impl Fn(TcpStream) -> F,
) where
    F: Future<Output = ()> + 'static,
{
    let (mut connections, mut on_full) = (JoinSet::new(), Some(on_full));
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            () = sleep(QUIET_TIME), if connections.len() >= limit && on_full.is_some() => {
                on_full.take().into_iter().for_each(|report| report());
            }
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
