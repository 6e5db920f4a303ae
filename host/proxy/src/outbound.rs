//! One client's way to its servers: the connection that is kept, and the secrets that go on it.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::{Request, Response};
use pi_sbx_policy::domain::Target;
use pi_sbx_policy::network::Rules;

use crate::client::{Client, Delivery, WatchedStream};
use crate::dialer::DialError;
use crate::proxy::Proxy;
use crate::secrets::Swap;
use crate::server::{Link, MAX_HEAD_BYTES, MAX_HEADERS, Server};

/// A tunnel whose requests are served.
pub struct Inside {
    pub target: Target,
    pub is_tls: bool,
    /// The tunnel's own connection, until the first request takes it.
    pub link: RefCell<Option<Link>>,
}

pub struct Outbound<'a> {
    proxy: &'a Proxy,
    client: &'a dyn Client,
    delivery: Arc<Delivery>,
    /// The server of the last request.
    pub server: RefCell<Option<Server>>,
    pub inside: OnceCell<Inside>,
}

impl<'a> Outbound<'a> {
    pub fn new(proxy: &'a Proxy, client: &'a dyn Client, delivery: Arc<Delivery>) -> Self {
        Self { proxy, client, delivery, server: RefCell::default(), inside: OnceCell::new() }
    }

    pub async fn connect(&self, target: &Target, is_tunnel: bool, rules: &Rules) -> Result<Link, DialError> {
        let (Proxy { gate, dialer, .. }, scheme) = (self.proxy, if is_tunnel { "https" } else { "http" });
        let found = dialer.resolve(target, scheme).await?;
        let passed =
            gate.admit_addresses(target, &found, rules, self.client).await.map_err(DialError::Refused)?;
        let (stream, route) = dialer.connect(target, scheme, &passed).await?;
        let link = Link::new(
            WatchedStream { stream, delivery: self.delivery.clone(), grace: Default::default() },
            route,
            target.clone(),
            passed,
        );
        if is_tunnel { link.into_tunnel().await } else { Ok(link) }
    }

    /// Sends a request on the connection of the one before it, or else on a new one.
    pub async fn send(
        &self,
        mut request: Request<Incoming>,
        target: &Target,
        rules: &Rules,
    ) -> Result<Response<Incoming>, DialError> {
        let mut kept = self.kept_server(target, rules).await?;
        loop {
            let is_new = kept.is_none();
            let mut server = match kept.take() {
                Some(server) => server,
                None => self.new_server(target, rules).await?,
            };
            // Only now is it known who would get a value.
            let swap = match self.proxy.secrets_for(target) {
                Some(secrets) => secrets.swap(request.headers_mut(), target, server.is_confidential).await,
                None => Ok(Swap::default()),
            };
            let swap = swap.map_err(DialError::Refused)?;
            request = match server.send(request).await {
                Ok(response) => {
                    swap.check(&response).map_err(DialError::Refused)?;
                    self.server.replace(Some(server));
                    return Ok(response);
                }
                Err((_, Some(unsent))) if !is_new => unsent,
                Err((error, _)) if is_new || error.is_parse() => return Err(unusable(error)),
                Err((error, _)) => return Err(DialError::Closed(error)),
            };
            if let Some(original) = swap.original {
                *request.headers_mut() = original;
            }
        }
    }

    /// The last request's server, if it is open and leads to this target by an address that still passes.
    async fn kept_server(&self, target: &Target, rules: &Rules) -> Result<Option<Server>, DialError> {
        let Some(mut server) = self.server.take().filter(|server| server.target == *target) else {
            return Ok(None);
        };
        if !server.is_open().await {
            return Ok(None);
        }
        let admitted = self.proxy.gate.admit_addresses(target, &server.addresses, rules, self.client).await;
        Ok((admitted.map_err(DialError::Refused)?.len() == server.addresses.len()).then_some(server))
    }

    async fn new_server(&self, target: &Target, rules: &Rules) -> Result<Server, DialError> {
        let inside = self.inside.get();
        let mut link = match inside.and_then(|inside| inside.link.take()) {
            Some(link) => link,
            None => self.connect(target, inside.is_some(), rules).await?,
        };
        if let Some(secrets) =
            self.proxy.secrets_for(target).filter(|_| inside.is_some_and(|inside| inside.is_tls))
        {
            link = link.into_tls(&secrets.connector).await?;
        }
        Ok(Server::start(link).await?)
    }
}

fn unusable(error: hyper::Error) -> DialError {
    match error.is_parse_too_large() {
        true => DialError::Unreachable(format!("in its response, {}", over_head_limit())),
        false => error.into(),
    }
}

pub fn over_head_limit() -> String {
    format!("the headers are over the limit of {MAX_HEADERS}, or of {} KiB", MAX_HEAD_BYTES >> 10)
}
