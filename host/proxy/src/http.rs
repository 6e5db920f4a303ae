//! One connection from the sandbox, in HTTP/1: plain requests, their upgrades, and CONNECT tunnels.
//!
//! A tunnel is copied as it is, unless it leads to a domain that gets a secret. Then the proxy ends its TLS, and
//! serves the requests in it as it serves plain ones.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode, Version, server};
use hyper_util::rt::TokioIo;
use pi_sbx_policy::audit::Decision;
use pi_sbx_policy::domain::Target;
use pi_sbx_policy::network::Rules;
use tokio::io::BufReader;

use crate::client::{Client, Delivery};
use crate::dialer::DialError;
use crate::early_response::close_gently;
use crate::headers::{ask_for_plain_bytes, connection_options, drop_hop_headers, stays_at, target_of};
use crate::outbound::{Inside, Outbound, over_head_limit};
use crate::proxy::Proxy;
use crate::secrets::{MaskedBody, Masker};
use crate::server::{Link, MAX_HEAD_BYTES, MAX_HEADERS};
use crate::tunnel::{AnyStream, Protocol, copy_both_ways, copy_masked, sniff};

type Body = Either<Either<Incoming, MaskedBody>, Full<Bytes>>;

/// What the connection becomes once it has left HTTP.
enum Next {
    /// `name` is the target's, as the client wrote it.
    Tunnel {
        client: OnUpgrade,
        link: Link,
        name: String,
    },
    Upgraded {
        client: OnUpgrade,
        server: AnyStream,
        masker: Option<Masker>,
    },
}

pub struct ProxyConnection<'a> {
    proxy: &'a Proxy,
    client: &'a dyn Client,
    outbound: Outbound<'a>,
    next: RefCell<Option<Next>>,
    /// Whether only the connection's end will end the last response's body, as in HTTP/1.0 with no length.
    ends_by_closing: Cell<bool>,
    /// Whether such a body has failed.
    pub is_cut: Arc<AtomicBool>,
}

impl<'a> ProxyConnection<'a> {
    pub fn new(proxy: &'a Proxy, client: &'a dyn Client, delivery: Arc<Delivery>) -> Self {
        let (next, ends_by_closing, is_cut) = Default::default();
        Self {
            proxy,
            client,
            outbound: Outbound::new(proxy, client, delivery),
            next,
            ends_by_closing,
            is_cut,
        }
    }

    pub async fn serve(&self, mut stream: AnyStream) -> Option<()> {
        loop {
            self.serve_requests(stream).await;
            stream = match self.next.take()? {
                Next::Tunnel { client, link, name } => {
                    self.enter(upgraded(client).await?, link, &name).await?
                }
                Next::Upgraded { client, server, masker } => {
                    match masker {
                        Some(masker) => copy_masked(upgraded(client).await?, server, masker).await,
                        None => copy_both_ways(upgraded(client).await?, server).await,
                    }
                    return None;
                }
            }
        }
    }

    async fn serve_requests(&self, stream: AnyStream) {
        let mut serving = server::conn::http1::Builder::new()
            .preserve_header_case(true)
            .auto_date_header(false)
            .half_close(true)
            // Hyper's own refusal has no words, and a client may end before the note on it is given.
            .max_headers(2 * MAX_HEADERS)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service_fn(|request| self.answer(request)))
            .with_upgrades();
        match ((&mut serving).await, serving.into_parts()) {
            (Ok(()), Some(parts)) => close_gently(parts.io.into_inner()).await,
            (Err(error), rest) if error.is_parse_too_large() => {
                drop(rest);
                let note = format!("The sandbox's proxy refused a request: {}.", over_head_limit());
                self.proxy.gate.explain(&note, self.client).await;
            }
            // The stream is still open here, and reads the flag when it is dropped.
            (Err(_), Some(_open)) => self.is_cut.store(self.ends_by_closing.get(), Ordering::Relaxed),
            (_, None) => {}
        }
    }

    /// Copies a tunnel to its end, or returns the stream of its requests if those are to be served.
    async fn enter(&self, client: AnyStream, link: Link, name: &str) -> Option<AnyStream> {
        let Some(secrets) = self.proxy.secrets_for(&link.target) else {
            copy_both_ways(client, link.stream).await;
            return None;
        };
        let (mut client, mut server) = (BufReader::new(client), BufReader::new(link.stream));
        let protocol = sniff(&mut client, &mut server).await;
        if protocol == Protocol::Other {
            copy_both_ways(client, server).await;
            return None;
        }
        let (target, is_tls) = (link.target.clone(), protocol == Protocol::Tls);
        let link = RefCell::new(Some(Link { stream: Box::new(server), ..link }));
        let Inside { target, .. } = self.outbound.inside.get_or_init(|| Inside { target, is_tls, link });
        if !is_tls {
            return Some(Box::new(client));
        }
        let accept = async {
            Ok::<_, Box<dyn std::error::Error>>(secrets.authority.acceptor(name)?.accept(client).await?)
        };
        let error = match accept.await {
            Ok(stream) => return Some(Box::new(stream)),
            Err(error) => error,
        };
        let note = format!(
            "A program's TLS handshake for {target} failed ({error}). That domain gets a secret, so the sandbox's proxy \
             answers for it, in HTTP/1.1 only. The program must trust the authorities in $SSL_CERT_FILE."
        );
        self.proxy.gate.explain(&note, self.client).await;
        None
    }

    /// An error closes the client's connection with no response.
    async fn answer(&self, request: Request<Incoming>) -> hyper::Result<Response<Body>> {
        let (is_tunnel, inside) = (request.method() == Method::CONNECT, self.outbound.inside.get());
        let Some(target) =
            inside.map(|inside| inside.target.clone()).or_else(|| target_of(request.uri(), is_tunnel))
        else {
            return Ok(text(
                StatusCode::BAD_REQUEST,
                "This is pi-sbx's proxy. It takes http:// URLs, and CONNECT with a host and port.",
            ));
        };
        let gate = &self.proxy.gate;
        let outcome = async {
            if request.headers().len() > MAX_HEADERS {
                return Err(DialError::Refused(over_head_limit()));
            }
            if inside.is_some() && !stays_at(&request, &target) {
                return Err(DialError::Refused(
                    "that domain gets a secret, and the request's Host is another".into(),
                ));
            }
            let rules = gate.current_rules();
            gate.admit(&target, &rules, self.client).await.map_err(DialError::Refused)?;
            match is_tunnel {
                true => self.open_tunnel(request, &target, &rules).await,
                false => self.forward(request, &target, &rules).await,
            }
        };
        let (status, why) = match outcome.await {
            Ok(response) => {
                if inside.is_none() {
                    gate.record(&target, Decision::Reached, None);
                }
                return Ok(response);
            }
            Err(DialError::Closed(error)) => return Err(error),
            Err(DialError::Refused(why)) => {
                gate.record(&target, Decision::Refused, Some(&why));
                (StatusCode::FORBIDDEN, format!("The sandbox refused a connection to {target}: {why}."))
            }
            Err(DialError::Unreachable(why)) => {
                gate.record(&target, Decision::Unreachable, Some(&why));
                (StatusCode::BAD_GATEWAY, format!("The sandbox's proxy could not reach {target}: {why}."))
            }
        };
        // Few programs print a proxy's response, so the model gets it as a note too.
        gate.explain(&why, self.client).await;
        Ok(text(status, &why))
    }

    async fn open_tunnel(
        &self,
        request: Request<Incoming>,
        target: &Target,
        rules: &Rules,
    ) -> Result<Response<Body>, DialError> {
        self.outbound.server.take();
        let name =
            request.uri().host().unwrap_or_default().trim_matches(['[', ']', '.']).to_ascii_lowercase();
        let (client, link) = (upgrade::on(request), self.outbound.connect(target, true, rules).await?);
        self.next.replace(Some(Next::Tunnel { client, link, name }));
        Ok(Response::new(Either::Right(Full::default())))
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        target: &Target,
        rules: &Rules,
    ) -> Result<Response<Body>, DialError> {
        // The client's own Host header could reach another site on the same server. In a tunnel it has been checked.
        let authority = request.uri().authority().and_then(|authority| authority.as_str().rsplit('@').next());
        let host = match authority {
            Some(authority) => HeaderValue::from_str(authority).expect("it was a valid URI"),
            None => request.headers()[header::HOST].clone(),
        };
        let secrets = self.proxy.secrets_for(target);
        let may_upgrade = secrets.is_none() || ask_for_plain_bytes(request.headers_mut());
        let wants_upgrade =
            may_upgrade && connection_options(request.headers()).iter().any(|option| option == "upgrade");
        drop_hop_headers(request.headers_mut(), wants_upgrade);
        request.headers_mut().insert(header::HOST, host);
        let client = wants_upgrade.then(|| upgrade::on(&mut request));

        let version = request.version();
        let mut response = self.outbound.send(request, target, rules).await?;
        let has_length = response.headers().contains_key(header::CONTENT_LENGTH);
        self.ends_by_closing.set(!has_length && version.min(response.version()) == Version::HTTP_10);
        let masks = secrets.map(|secrets| secrets.masks(target));
        let is_upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if is_upgraded {
            let client =
                client.ok_or_else(|| DialError::Unreachable("it switched protocols unasked".into()))?;
            let server = Box::new(TokioIo::new(upgrade::on(&mut response).await?));
            self.next.replace(Some(Next::Upgraded {
                client,
                server,
                masker: masks.clone().map(Masker::new),
            }));
        }
        // A 426 names the protocols that the server wants.
        let keeps_upgrade = is_upgraded || response.status() == StatusCode::UPGRADE_REQUIRED;
        drop_hop_headers(response.headers_mut(), keeps_upgrade);
        Ok(match masks {
            Some(masks) => masks.apply(response).map(Either::Right),
            None => response.map(Either::Left),
        }
        .map(Either::Left))
    }
}

async fn upgraded(client: OnUpgrade) -> Option<AnyStream> {
    Some(Box::new(TokioIo::new(client.await.ok()?)))
}

fn text(status: StatusCode, words: &str) -> Response<Body> {
    let response =
        Response::builder().status(status).header(header::CONTENT_TYPE, "text/plain; charset=utf-8");
    response.body(Either::Right(format!("{words}\n").into())).expect("these are fixed parts")
}
