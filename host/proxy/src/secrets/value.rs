//! One secret's value: the host's variable, or what its command prints.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::env;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use pi_sbx_base::QueryError;
use pi_sbx_base::text::decode;
use pi_sbx_policy::Secret;
use tokio::sync::Mutex;

/// The mask of a shorter value would hit other bytes of a download.
const MIN_BYTES: usize = 4;
const MAX_BYTES: usize = 16 << 10;
/// The sandbox can cause a failure or a 401 at will, and a command may prompt the user.
const PAUSE_BETWEEN_RUNS: Duration = Duration::from_secs(5);

/// How many of the values that a command has printed stay masked.
const MAX_KNOWN: usize = 16;

/// Runs a shell command of the user's on the host, and returns its stdout.
pub type RunCommand = Box<dyn Fn(String) -> LocalBoxFuture<'static, Result<Vec<u8>, QueryError>>>;

/// An error says why there is no value. It quotes neither the command nor its output, which may hold one.
pub type Outcome = Result<String, String>;

pub struct Value {
    pub secret: Secret,
    last: Mutex<Option<(Instant, Outcome)>>,
    /// The latest values, since a server can repeat one in a later response.
    pub known: RefCell<VecDeque<String>>,
    /// Whether a server has rejected it, so that it may have expired.
    pub is_rejected: Cell<bool>,
}

impl Value {
    /// Reads a variable now. A command waits until a request needs it.
    pub fn new(secret: &Secret) -> Result<Self, String> {
        let known = match secret.command {
            Some(_) => None,
            None => {
                let text = env::var_os(&secret.name)
                    .ok_or("the host has no such variable, and it has no command")?;
                Some(check(text.as_bytes()).map_err(|why| format!("the host's variable {why}"))?)
            }
        };
        let last = Mutex::new(known.clone().map(|value| (Instant::now(), Ok(value))));
        Ok(Self {
            secret: secret.clone(),
            last,
            known: VecDeque::from_iter(known).into(),
            is_rejected: false.into(),
        })
    }

    /// `on_failure` gets the reason each time that the command gives no value.
    pub async fn get(&self, run: &RunCommand, on_failure: impl FnOnce(&str)) -> Outcome {
        let mut last = self.last.lock().await;
        let is_due = last.as_ref().is_none_or(|(time, outcome)| {
            (outcome.is_err() || self.is_rejected.get()) && time.elapsed() >= PAUSE_BETWEEN_RUNS
        });
        if let Some(command) = self.secret.command.clone().filter(|_| is_due) {
            let outcome = match run(command).await {
                Ok(output) => check(&output).map_err(|why| format!("what its command printed {why}")),
                Err(error) => Err(format!("its command {error}")),
            };
            match (&outcome, &mut *self.known.borrow_mut()) {
                (Ok(value), known) if known.contains(value) => {}
                (Ok(value), known) => {
                    known.push_front(value.clone());
                    known.truncate(MAX_KNOWN);
                }
                (Err(why), _) => on_failure(why),
            }
            self.is_rejected.set(false);
            *last = Some((Instant::now(), outcome));
        }
        last.as_ref().expect("a variable is read at the start").1.clone()
    }
}

fn check(bytes: &[u8]) -> Outcome {
    let (text, has_errors) = decode(bytes);
    let value = text.trim();
    if value.is_empty() {
        Err("is empty".into())
    } else if has_errors || value.contains(char::is_control) {
        Err("is not one line of text".into())
    } else if !(MIN_BYTES..=MAX_BYTES).contains(&value.len()) {
        Err(format!("is not between {MIN_BYTES} bytes and {} KiB long", MAX_BYTES >> 10))
    } else {
        Ok(value.into())
    }
}
