//! The account of open calls, against which every frame from the worker is checked.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};

use super::{CallEvent, Refusal};
use crate::{
    BashOutput, CallId, FrameError, FromWorker, OutputState, OutputStream, Reply, SavedOutput, Tool,
    WorkerInfo, limits,
};

#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error(transparent)]
    Frame(FrameError),
    #[error("it sent a message out of turn")]
    OutOfTurn,
    #[error("it answered call {0}, which is not open")]
    UnknownCall(CallId),
    #[error("it sent more than it had credit for")]
    Overrun,
    #[error("it gave credit for more than it had received")]
    ExcessCredit,
    #[error("it sent a chunk of {0} bytes, over the limit of {limit}", limit = limits::CHUNK_BYTES)]
    ChunkTooLarge(usize),
    #[error("it sent a result over the limit of {} MiB", limits::RESULT_BYTES >> 20)]
    ResultTooLarge,
    #[error("it sent a listing over the limit of {} names", limits::LISTED_NAMES)]
    TooManyNames,
    #[error("its reply does not fit the call")]
    WrongReply,
    #[error("it sent a path or a label that is too long, is not absolute or has control characters")]
    BadLabel,
}

/// The replies that a tool can have, apart from failure.
#[derive(Clone, Copy, PartialEq)]
enum Expected {
    Text,
    TextOrImage,
    Listing,
    Edited,
    Ran,
    Exited,
    Process,
    Connections,
}

impl Expected {
    fn of(tool: &Tool) -> Self {
        match tool {
            Tool::Read { .. } => Self::TextOrImage,
            Tool::Write | Tool::Grep { .. } | Tool::Find { .. } => Self::Text,
            Tool::Ls => Self::Listing,
            Tool::Edit { .. } => Self::Edited,
            Tool::Bash { output, .. } | Tool::ReadOnlyBash { output, .. } => match output {
                BashOutput::Tail => Self::Ran,
                BashOutput::Stream => Self::Exited,
            },
            Tool::Forward { .. } | Tool::Accept { .. } => Self::Exited,
            Tool::Process(_) => Self::Process,
            Tool::Listen { .. } => Self::Connections,
        }
    }

    fn allows_chunk(self, chunk: &[u8]) -> bool {
        match self {
            Self::Process => OutputStream::split(chunk).is_some(),
            Self::Connections => chunk.is_empty() || chunk.len() == size_of::<u64>(),
            _ => true,
        }
    }

    fn allows(self, reply: &Reply, body_bytes: usize) -> bool {
        match (self, reply) {
            (_, Reply::Failed { .. })
            | (Self::TextOrImage, Reply::Image { .. })
            | (Self::Listing, Reply::Listing)
            | (Self::Exited | Self::Process, Reply::Exited { .. }) => true,
            (Self::Text | Self::TextOrImage, Reply::Text { .. }) => body_bytes <= limits::TEXT_BYTES,
            (Self::Edited, Reply::Edited { text_bytes, diff_bytes, .. }) => {
                *text_bytes as usize <= limits::TEXT_BYTES
                    && *text_bytes as usize + *diff_bytes as usize <= body_bytes
            }
            (Self::Ran, Reply::Ran { text_bytes, .. }) => {
                *text_bytes as usize <= body_bytes.min(limits::TEXT_BYTES)
            }
            _ => false,
        }
    }
}

struct Account {
    /// The queue to the caller. Its type is unbounded, but credit bounds it.
    events: mpsc::UnboundedSender<CallEvent>,
    expected: Expected,
    streams: bool,
    worker_credit: u32,
    own_credit: Arc<Semaphore>,
    body_bytes: usize,
    listed_names: usize,
}

impl Account {
    fn spend(&mut self, chunk: &[u8]) -> Result<(), Violation> {
        if chunk.len() > limits::CHUNK_BYTES {
            return Err(Violation::ChunkTooLarge(chunk.len()));
        }
        self.worker_credit = self.worker_credit.checked_sub(1).ok_or(Violation::Overrun)?;
        Ok(())
    }

    /// A caller that has gone has already cancelled.
    fn tell(&self, event: CallEvent) {
        self.events.send(event).ok();
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.own_credit.close();
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    accounts: HashMap<CallId, Account>,
    last_id: CallId,
    closed: bool,
}

impl Ledger {
    pub fn open(
        &mut self,
        tool: &Tool,
    ) -> Result<(CallId, mpsc::UnboundedReceiver<CallEvent>, Arc<Semaphore>), Refusal> {
        if self.closed {
            return Err(Refusal::Closed);
        }
        if self.accounts.len() >= limits::CALLS {
            return Err(Refusal::TooManyCalls);
        }
        self.last_id += 1;
        let (events, receiver) = mpsc::unbounded_channel();
        let own_credit = Arc::new(Semaphore::new(limits::WINDOW_CHUNKS as usize));
        let account = Account {
            events,
            expected: Expected::of(tool),
            streams: tool.streams(),
            worker_credit: tool.reply_window(),
            own_credit: own_credit.clone(),
            body_bytes: 0,
            listed_names: 0,
        };
        self.accounts.insert(self.last_id, account);
        Ok((self.last_id, receiver, own_credit))
    }

    pub fn is_open(&self, id: CallId) -> bool {
        self.accounts.contains_key(&id)
    }

    pub fn forget(&mut self, id: CallId) {
        self.accounts.remove(&id);
    }

    pub fn close(&mut self) {
        self.closed = true;
        self.accounts.clear();
    }

    /// Returns whether the call is still open.
    pub fn grant(&mut self, id: CallId, chunks: u32) -> bool {
        self.account(id).map(|account| account.worker_credit += chunks).is_ok()
    }

    pub fn deliver(&mut self, frame: FromWorker) -> Result<(), Violation> {
        match frame {
            FromWorker::Data { id, bytes } => {
                let account = self.account(id)?;
                account.spend(&bytes)?;
                if !account.expected.allows_chunk(&bytes) {
                    return Err(Violation::WrongReply);
                }
                if !account.streams {
                    // Only a body's last chunk is short, or tiny chunks could pile up without end.
                    if !account.body_bytes.is_multiple_of(limits::CHUNK_BYTES) || bytes.is_empty() {
                        return Err(Violation::OutOfTurn);
                    }
                    account.body_bytes += bytes.len();
                    if account.body_bytes > limits::RESULT_BYTES {
                        return Err(Violation::ResultTooLarge);
                    }
                }
                if account.expected == Expected::Listing {
                    account.listed_names += memchr::memchr_iter(0, &bytes).count();
                    if account.listed_names > limits::LISTED_NAMES {
                        return Err(Violation::TooManyNames);
                    }
                }
                account.tell(CallEvent::Data(bytes));
            }
            FromWorker::Snapshot { id, text, state } => {
                let account = self.account(id)?;
                if account.expected != Expected::Ran {
                    return Err(Violation::WrongReply);
                }
                account.spend(&text)?;
                check_state(&state)?;
                account.tell(CallEvent::Snapshot { text, state });
            }
            FromWorker::Credit { id, chunks } => {
                let credit = &self.account(id)?.own_credit;
                if chunks == 0
                    || credit.available_permits() + chunks as usize > limits::WINDOW_CHUNKS as usize
                {
                    return Err(Violation::ExcessCredit);
                }
                credit.add_permits(chunks as usize);
            }
            FromWorker::Done { id, reply } => {
                let account = self.accounts.remove(&id).ok_or(Violation::UnknownCall(id))?;
                if !account.expected.allows(&reply, account.body_bytes) {
                    return Err(Violation::WrongReply);
                }
                if let Reply::Ran { state, .. } = &reply {
                    check_state(state)?;
                }
                account.tell(CallEvent::Done(reply));
            }
            FromWorker::Initializing
            | FromWorker::Ready(_)
            | FromWorker::NotReady { .. }
            | FromWorker::Pong => {
                return Err(Violation::OutOfTurn);
            }
        }
        Ok(())
    }

    fn account(&mut self, id: CallId) -> Result<&mut Account, Violation> {
        self.accounts.get_mut(&id).ok_or(Violation::UnknownCall(id))
    }
}

/// Refuses a label that is unsafe to print, since Pi prints labels to the terminal as they are.
fn check_label(label: &str) -> Result<(), Violation> {
    let fit = label.len() <= limits::LABEL_BYTES && !label.contains(char::is_control);
    fit.then_some(()).ok_or(Violation::BadLabel)
}

fn check_state(state: &OutputState) -> Result<(), Violation> {
    match &state.saved {
        Some(SavedOutput::Path(label) | SavedOutput::Error(label)) => check_label(label),
        None => Ok(()),
    }
}

pub(super) fn checked_info(info: WorkerInfo) -> Result<WorkerInfo, Violation> {
    check_label(&info.identity.boot_id)?;
    for path in [&info.home, &info.start_directory, &info.executable] {
        check_label(&path.to_string())?;
        if !path.as_path().is_absolute() {
            return Err(Violation::BadLabel);
        }
    }
    Ok(info)
}
