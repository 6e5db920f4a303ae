//! The proxy between a client, a resolver and servers that are all the test's own.

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Instant;

use futures_util::future::LocalBoxFuture;
use hyper_util::client::proxy::matcher::Matcher;
use pi_sbx_base::accept::serve_each;
use pi_sbx_base::{CallId, Project, Unattended};
use pi_sbx_policy::Approvals;
use pi_sbx_policy::audit::Audit;
use pi_sbx_policy::network::Rules;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{LocalSet, spawn_local};

use crate::client::Client;
use crate::dialer::{Dialer, Resolver};
use crate::gate::Gate;
use crate::proxy::Proxy;

async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// A server that answers each request with the request's own head.
async fn mirror() -> u16 {
    let (listener, port) = listen().await;
    spawn_local(serve_each(
        listener,
        8,
        || (),
        async |mut stream| {
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(stream.read_u8().await.unwrap());
            }
            stream.write_all(&[b"HTTP/1.1 200 OK\r\n\r\n", &head[..]].concat()).await.unwrap();
        },
    ));
    port
}

/// Its resolver gives 127.0.0.1 the first time, and 127.0.0.2 after that. It knows no `far.test`.
fn proxy(allowed: &[&str], upstream: Matcher) -> (Rc<Proxy>, Rc<Cell<u8>>) {
    let rules =
        Rules { allowed: allowed.iter().map(|text| text.parse().unwrap()).collect(), ..Rules::default() };
    let frontend = Rc::new(Unattended { command: "pi-sbx" });
    let audit = Audit::new(&Project::new("/".into(), "/dev/null".into()), "one".into(), frontend.clone());
    let gate = Gate::new(rules, Approvals::new("/nonexistent".into(), "/".into(), audit), frontend);
    let lookups = Rc::new(Cell::new(0));
    let counted = lookups.clone();
    let resolver: Resolver = Box::new(move |name| {
        let address = Ipv4Addr::new(127, 0, 0, 1 + counted.replace(counted.get() + 1).min(1));
        Box::pin(async move {
            if name == "far.test" { Err(std::io::Error::other("unknown")) } else { Ok(vec![address.into()]) }
        })
    });
    (Proxy::new(Rc::new(gate), Dialer { resolver, upstream }, None), lookups)
}

struct Staying;

impl Client for Staying {
    fn find_call(&self) -> LocalBoxFuture<'_, Option<CallId>> {
        Box::pin(async { None })
    }

    fn has_left(&self, _: Instant) -> LocalBoxFuture<'_, bool> {
        Box::pin(async { false })
    }
}

/// A client's end of a connection that the proxy serves.
async fn connect(proxy: &Rc<Proxy>) -> TcpStream {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let (server, _) = listener.accept().await.unwrap();
    spawn_local(proxy.clone().serve(server, Staying));
    client
}

async fn exchange(proxy: &Rc<Proxy>, head: &str) -> String {
    let mut stream = connect(proxy).await;
    stream.write_all(format!("{head}\r\nConnection: close\r\n\r\n").as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer.to_lowercase()
}

#[tokio::test]
async fn a_name_is_resolved_once_and_only_after_it_is_allowed() {
    let test = async {
        let server = mirror().await;
        let (proxy, lookups) = proxy(&["a.test", "127.0.0.1"], Matcher::builder().build());
        let get = async |name: &str| {
            exchange(
                &proxy,
                &format!(
                    "GET http://{name}:{server}/x?y HTTP/1.1\r\nHost: other.test\r\nProxy-Authorization: own"
                ),
            )
            .await
        };

        let unlisted = get("b.test").await;
        assert!(unlisted.contains(" 403 ") && unlisted.contains("no way to ask"), "{unlisted}");
        assert_eq!(lookups.get(), 0);

        let passed = get("a.test").await;
        assert!(passed.contains(&format!("get /x?y http/1.1\r\nhost: a.test:{server}\r\n\r\n")), "{passed}");
        assert_eq!(lookups.get(), 1);

        let rebound = get("a.test").await;
        assert!(
            rebound.contains(" 403 ") && rebound.contains("127.0.0.2 is a loopback address"),
            "{rebound}"
        );
    };
    LocalSet::new().run_until(test).await;
}

#[tokio::test]
async fn the_hosts_own_proxy_gets_what_is_allowed_with_its_login() {
    let test = async {
        let upstream = Matcher::builder().all(format!("http://me:pw@127.0.0.1:{}", mirror().await)).build();
        let (proxy, _) = proxy(&["far.test", "near.test"], upstream);
        for (request, seen) in [
            ("GET http://far.test/x HTTP/1.1", "get http://far.test/x "),
            ("CONNECT far.test:443 HTTP/1.1", "connect far.test:443 "),
        ] {
            let mut stream = connect(&proxy).await;
            stream.write_all(format!("{request}\r\n\r\n").as_bytes()).await.unwrap();
            let mut answer = Vec::new();
            while !String::from_utf8_lossy(&answer).contains("Basic bWU6cHc=") {
                answer.push(stream.read_u8().await.unwrap());
            }
            assert!(String::from_utf8_lossy(&answer).to_lowercase().contains(seen));
        }
        for name in ["other.test", "near.test"] {
            assert!(exchange(&proxy, &format!("GET http://{name}/ HTTP/1.1")).await.contains(" 403 "));
        }
    };
    LocalSet::new().run_until(test).await;
}

#[tokio::test]
async fn what_names_no_clear_target_is_a_bad_request() {
    let test = async {
        let (proxy, lookups) = proxy(&["*"], Matcher::builder().build());
        for target in ["/", "https://a.test/", "http://2130706433/", "http://a.test:0/"] {
            assert!(exchange(&proxy, &format!("GET {target} HTTP/1.1")).await.contains(" 400 "), "{target}");
        }
        assert_eq!(lookups.get(), 0);
    };
    LocalSet::new().run_until(test).await;
}
