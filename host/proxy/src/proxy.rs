//! The proxy as a whole: how many clients it serves, and for how long.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use pi_sbx_policy::domain::Target;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::client::{Client, Delivery, until_abandoned};
use crate::dialer::Dialer;
use crate::gate::Gate;
use crate::http::ProxyConnection;
use crate::reset::ToClient;
use crate::secrets::Secrets;

/// The limit on connections that are served. Each takes two descriptors, and the controller must keep some.
const MAX_SERVED: usize = 256;
/// The connections that the proxy should be given at once. Those that are not served yet wait, and are told so.
pub const MAX_CONNECTIONS: usize = MAX_SERVED + 128;
/// A shorter wait for a slot is not reported. Those of clients that have left come back within it.
const QUIET_WAIT: Duration = Duration::from_millis(1500);

pub struct Proxy {
    pub(crate) gate: Rc<Gate>,
    pub(crate) dialer: Dialer,
    pub(crate) secrets: Option<Rc<Secrets>>,
    slots: Semaphore,
    has_warned_of_limit: Cell<bool>,
}

impl Proxy {
    pub fn new(gate: Rc<Gate>, dialer: Dialer, secrets: Option<Rc<Secrets>>) -> Rc<Self> {
        Rc::new(Self {
            gate,
            dialer,
            secrets,
            slots: Semaphore::new(MAX_SERVED),
            has_warned_of_limit: false.into(),
        })
    }

    /// Serves one client until it closes or leaves. Dropping the future also ends its connection to a server.
    pub async fn serve(self: Rc<Self>, stream: TcpStream, client: impl Client) {
        let delivery = Arc::<Delivery>::default();
        let connection = ProxyConnection::new(&self, &client, delivery.clone());
        let serving = async {
            let _slot = self.take_slot(&client).await;
            connection.serve(Box::new(ToClient { stream, is_cut: connection.is_cut.clone() })).await
        };
        tokio::select! {
            _ = serving => {}
            () = until_abandoned(&client, &delivery) => {}
        }
    }

    /// Tells the user, once, that connections have to wait.
    pub fn warn_of_limit(&self) {
        if !self.has_warned_of_limit.replace(true) {
            self.gate.frontend.warn(format!(
                "The sandbox has {MAX_SERVED} network connections open, which is the limit. Further ones wait \
                 until a program closes one or ends."
            ));
        }
    }

    /// The secrets, if one of them is for this target.
    pub(crate) fn secrets_for(&self, target: &Target) -> Option<&Secrets> {
        self.secrets.as_deref().filter(|secrets| secrets.iter().any(|secret| secret.is_for(target)))
    }

    async fn take_slot(&self, client: &dyn Client) -> Option<SemaphorePermit<'_>> {
        let mut slot = pin!(self.slots.acquire());
        if let Ok(slot) = timeout(QUIET_WAIT, &mut slot).await {
            return slot.ok();
        }
        self.warn_of_limit();
        let note = format!(
            "A connection had to wait: the sandbox had {MAX_SERVED} open, which is its proxy's limit."
        );
        self.gate.explain(&note, client).await;
        slot.await.ok()
    }
}
