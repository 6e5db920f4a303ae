//! A port on the sandbox's loopback that stands for one of the host's. The worker only tells of each
//! connection. It is the controller that takes one, with a call.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pi_sbx_protocol::Answer;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use super::responder::{ABORTED, Responder, failure};
use crate::loopback;

/// The pause after a failed accept. An error such as a lack of descriptors would otherwise repeat at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// The connections that have not been taken, each with its port. A listener's credit bounds their number.
#[derive(Default)]
pub struct Waiting {
    streams: Mutex<HashMap<u64, (u16, TcpStream)>>,
    last_number: AtomicU64,
}

impl Waiting {
    pub fn take(&self, number: u64) -> Option<TcpStream> {
        self.streams().remove(&number).map(|(_, stream)| stream)
    }

    /// Listens until the call is cancelled.
    pub async fn listen(&self, port: u16, responder: &Responder) -> Answer {
        let outcome = responder.cancel.run_until_cancelled(self.announce(port, responder)).await;
        self.streams().retain(|_, (own, _)| *own != port);
        match outcome {
            Some(Err(error)) => failure(error.to_string()),
            Some(Ok(())) | None => failure(ABORTED),
        }
    }

    async fn announce(&self, port: u16, responder: &Responder) -> io::Result<()> {
        // Binding would succeed all the same.
        loopback::require()?;
        let first = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let second = match TcpListener::bind((Ipv6Addr::LOCALHOST, port)).await {
            // `localhost` would lead some clients to the server that has it.
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
            bound => bound.ok(),
        };
        let mut chunk = Vec::new();
        while responder.data(&chunk).await {
            chunk = loop {
                let accepted = tokio::select! {
                    accepted = first.accept() => accepted,
                    Some(accepted) = async { Some(second.as_ref()?.accept().await) } => accepted,
                };
                match accepted {
                    Ok((stream, _)) => break self.keep(port, stream).to_le_bytes().into(),
                    Err(_) => sleep(PAUSE_AFTER_ERROR).await,
                }
            };
        }
        Ok(())
    }

    fn keep(&self, port: u16, stream: TcpStream) -> u64 {
        let number = self.last_number.fetch_add(1, Ordering::Relaxed);
        self.streams().insert(number, (port, stream));
        number
    }

    fn streams(&self) -> MutexGuard<'_, HashMap<u64, (u16, TcpStream)>> {
        self.streams.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
