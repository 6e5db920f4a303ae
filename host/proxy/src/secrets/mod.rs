//! Secrets that the sandbox can use and cannot read. It has placeholders, which are swapped in request headers.

mod mask;
mod value;

use std::cell::LazyCell;
use std::rc::Rc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use hyper::body::Body;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};
pub use mask::{MaskedBody, Masker, Masks};
use memchr::memmem;
use pi_sbx_base::Frontend;
use pi_sbx_policy::Secret;
use pi_sbx_policy::audit::Audit;
use pi_sbx_policy::domain::Target;
use tokio_rustls::TlsConnector;
pub use value::RunCommand;
use value::Value;

use crate::tls::{self, Authority, Certificates};

pub struct Secrets {
    values: Vec<Value>,
    run: RunCommand,
    pub authority: Rc<Authority>,
    pub(crate) connector: LazyCell<TlsConnector, Box<dyn FnOnce() -> TlsConnector>>,
    audit: Rc<Audit>,
    frontend: Rc<dyn Frontend>,
}

/// What was swapped into one request.
#[derive(Default)]
pub struct Swap<'a> {
    used: Vec<&'a Value>,
    /// The headers as the client sent them, if they were changed.
    pub original: Option<HeaderMap>,
}

impl Secrets {
    /// Leaves out those whose variable is of no use, with a warning. Servers are verified by `trusted`.
    pub fn new<'a>(
        wanted: impl Iterator<Item = &'a Secret>,
        run: RunCommand,
        authority: Rc<Authority>,
        trusted: Certificates,
        audit: Rc<Audit>,
        frontend: Rc<dyn Frontend>,
    ) -> Self {
        let mut values = Vec::new();
        for secret in wanted {
            match Value::new(secret) {
                Ok(value) => values.push(value),
                Err(why) => frontend.warn(format!(
                    "The secret {} is left out: {why}. Set the variable and start again, or give it a \"command\" in your sandbox.json.",
                    secret.name
                )),
            }
        }
        let connector = LazyCell::new(Box::new(move || tls::connector(&trusted)) as Box<dyn FnOnce() -> _>);
        Self { values, run, authority, connector, audit, frontend }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Secret> {
        self.values.iter().map(|value| &value.secret)
    }

    /// Only for the values that `target` may have got. Any other match would be chance, and spoil a download.
    pub(crate) fn masks(&self, target: &Target) -> Rc<Masks> {
        let mut masks = Masks::default();
        for value in self.values.iter().filter(|value| value.secret.is_for(target)) {
            value.known.borrow().iter().for_each(|known| masks.add(known));
        }
        Rc::new(masks)
    }

    /// Puts in the values that `target` may get. `is_confidential` says that nobody else can read the connection.
    /// An error is the reason for a refusal.
    pub(crate) async fn swap(
        &self,
        headers: &mut HeaderMap,
        target: &Target,
        is_confidential: bool,
    ) -> Result<Swap<'_>, String> {
        let mut swap = Swap::default();
        for value in self.values.iter().filter(|value| value.secret.is_for(target)) {
            let (name, placeholder) = (&value.secret.name, value.secret.placeholder());
            if !headers.iter().any(|(header, text)| swapped(header, text, &placeholder, "").is_some()) {
                continue;
            }
            if !is_confidential {
                return Err(format!(
                    "plain HTTP gets the secret {name} only on the host's loopback. Use https://"
                ));
            }
            let real = value.get(&self.run, |why| self.warn_of_failure(name, why)).await;
            let real = real.map_err(|why| format!("the secret {name} has no value, because {why}"))?;
            self.audit.secret(name, target).map_err(|problem| {
                format!(
                    "the use of {name} could not be recorded. {}",
                    problem.to_string().trim_end_matches('.')
                )
            })?;
            swap.original.get_or_insert_with(|| headers.clone());
            swap.used.push(value);
            for (header, text) in headers.iter_mut() {
                if let Some(new) = swapped(header, text, &placeholder, &real) {
                    *text = HeaderValue::from_bytes(&new).expect("a value has no control character");
                }
            }
        }
        Ok(swap)
    }

    fn warn_of_failure(&self, name: &str, why: &str) {
        self.frontend.warn(format!("The secret {name} has no value: {why}. Run that command yourself, outside the project, to see why."));
    }
}

impl Swap<'_> {
    /// An error is the reason why the response must not be passed on.
    pub fn check<B: Body>(&self, response: &Response<B>) -> Result<(), String> {
        if response.status() == StatusCode::UNAUTHORIZED {
            self.used.iter().for_each(|value| value.is_rejected.set(true));
        }
        let names = [header::CONTENT_ENCODING, header::TRANSFER_ENCODING, header::SEC_WEBSOCKET_EXTENSIONS];
        let mut encodings = names.iter().flat_map(|name| response.headers().get_all(name));
        let is_plain = |encoding: &HeaderValue| {
            ["", "identity", "chunked"]
                .iter()
                .any(|plain| encoding.as_bytes().eq_ignore_ascii_case(plain.as_bytes()))
        };
        let has_content = !response.body().is_end_stream() || response.status().is_informational();
        match self.used.first() {
            Some(value) if has_content && !encodings.all(is_plain) => Err(format!(
                "it compressed its response unasked, so the secret {} could not be masked in it",
                value.secret.name
            )),
            _ => Ok(()),
        }
    }
}

/// A header's value with the placeholder replaced, if it has that as it is or in Basic authentication.
fn swapped(name: &HeaderName, text: &HeaderValue, placeholder: &str, value: &str) -> Option<Vec<u8>> {
    let replaced = |bytes: &[u8]| {
        let (mut new, mut from) = (Vec::new(), 0);
        for start in memmem::find_iter(bytes, placeholder) {
            new.extend([&bytes[from..start], value.as_bytes()].concat());
            from = start + placeholder.len();
        }
        (from > 0).then(|| [&new, &bytes[from..]].concat())
    };
    // These decide where a request goes, and where it ends.
    if [header::HOST, header::CONTENT_LENGTH, header::TRANSFER_ENCODING].contains(name) {
        return None;
    }
    replaced(text.as_bytes()).or_else(|| {
        let (scheme, login) =
            text.to_str().ok()?.split_once(' ').filter(|(word, _)| word.eq_ignore_ascii_case("basic"))?;
        let login = replaced(&BASE64_STANDARD_NO_PAD.decode(login.trim().trim_end_matches('=')).ok()?)?;
        Some(format!("{scheme} {}", BASE64_STANDARD.encode(login)).into())
    })
}
