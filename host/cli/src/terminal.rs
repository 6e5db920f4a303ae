//! The user's terminal: its modes, and questions on it while a sandboxed program uses it too.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::io;
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use pi_sbx_base::Answer;
use pi_sbx_protocol::{WindowSize, limits};
use rustix::process::getpgrp;
use rustix::termios::{
    LocalModes, OptionalActions, QueueSelector, Termios, tcflush, tcgetattr, tcgetpgrp, tcgetwinsize,
    tcsetattr,
};
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::time::timeout;

use crate::blocking;

/// Keys count as an answer only after this long a pause, so that what was meant for the program allows nothing.
const PAUSE_BEFORE_ANSWER: Duration = Duration::from_millis(700);
/// How often a job in the background looks whether it may read again.
const BACKGROUND_POLL: Duration = Duration::from_millis(200);
/// Ends an open escape sequence, and undoes the colours and the character set that could hide or garble our text.
const RESET: &str = "\x18\x1b[0m\x1b(B\x0f";

pub struct Terminal {
    file: File,
    /// What is typed. An empty chunk is an end of input. The thread that reads it starts on first use.
    keys: OnceCell<Mutex<mpsc::Receiver<Vec<u8>>>>,
    /// Makes the program's reader let go of the keys.
    wants_keys: Notify,
    dismissed: Notify,
    /// Held for a question, and for each write of a program's output.
    pub screen: Mutex<()>,
    /// The modes from before raw mode, while that is wanted.
    usual_modes: RefCell<Option<Termios>>,
    is_asking: Cell<bool>,
}

/// Raw mode lasts until it is dropped.
pub struct RawMode(Rc<Terminal>);

impl Terminal {
    /// The controlling terminal, if there is one.
    pub fn open() -> Option<Rc<Self>> {
        let file = File::options().read(true).write(true).open("/dev/tty").ok()?;
        let (keys, wants_keys, dismissed, screen, usual_modes, is_asking) = Default::default();
        Some(Rc::new(Self { file, keys, wants_keys, dismissed, screen, usual_modes, is_asking }))
    }

    /// Whether stdin is this terminal. Only a controlling one tells its foreground group.
    pub fn is_stdin(&self) -> bool {
        tcgetpgrp(io::stdin()).is_ok()
    }

    /// Whether we may use it now: not from the background, nor under a program that draws on it, such as Pi or a pager.
    pub fn is_ours(&self) -> bool {
        let takes_lines =
            || tcgetattr(&self.file).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON));
        is_in_foreground(&self.file) && (self.usual_modes.borrow().is_some() || takes_lines())
    }

    pub fn size(&self) -> WindowSize {
        tcgetwinsize(&self.file).map_or(WindowSize { rows: 0, columns: 0 }, |size| WindowSize {
            rows: size.ws_row,
            columns: size.ws_col,
        })
    }

    pub fn enter_raw_mode(self: &Rc<Self>) -> io::Result<RawMode> {
        self.usual_modes.replace(Some(tcgetattr(&self.file)?));
        self.apply_modes();
        Ok(RawMode(self.clone()))
    }

    pub fn say(&self, text: &str) {
        self.write(&format!("{RESET}pi-sbx: {text}\n"));
    }

    /// The next keys that are meant for the program.
    pub async fn keys_for_program(&self) -> Vec<u8> {
        loop {
            // The lock is fair, so a question that has asked for it comes first.
            let mut keys = self.keys().lock().await;
            tokio::select! {
                biased;
                () = self.wants_keys.notified() => {}
                chunk = keys.recv() => return chunk.unwrap_or_default(),
            }
        }
    }

    /// Dropping the future withdraws the question.
    pub async fn ask(&self, title: &str, options: &[String]) -> Answer<usize> {
        let _screen = self.screen.lock().await;
        if !self.is_ours() {
            return Answer::CannotAsk;
        }
        let mut asking = Asking::begin(self);
        let mut keys = self.keys().lock().await;
        let listed: String =
            options.iter().zip(1..).map(|(option, number)| format!("  {number}. {option}\n")).collect();
        self.write(&format!("{RESET}\x07\npi-sbx: {title}\n{listed}"));
        let answer = tokio::select! {
            answer = self.read_answer(&mut keys, options.len()) => answer,
            () = self.dismissed.notified() => Answer::Dismissed,
        };
        asking.is_answered = true;
        answer
    }

    /// Dismisses the question that is open, if one is.
    pub fn dismiss(&self) {
        self.dismissed.notify_waiters();
    }

    async fn read_answer(&self, keys: &mut mpsc::Receiver<Vec<u8>>, options: usize) -> Answer<usize> {
        while let Ok(Some(_)) = timeout(PAUSE_BEFORE_ANSWER, keys.recv()).await {}
        tcflush(&self.file, QueueSelector::IFlush).ok();
        loop {
            self.write(&format!("Type a number from 1 to {options}, then Enter: "));
            let line = keys.recv().await.unwrap_or_default();
            match String::from_utf8_lossy(&line).trim() {
                "" => break Answer::Dismissed,
                text => match text.parse::<usize>() {
                    Ok(number) if (1..=options).contains(&number) => break Answer::Picked(number - 1),
                    _ => {}
                },
            }
        }
    }

    fn keys(&self) -> &Mutex<mpsc::Receiver<Vec<u8>>> {
        self.keys.get_or_init(|| {
            let (sender, keys) = mpsc::channel(1);
            if let Ok(file) = self.file.try_clone() {
                thread::spawn(move || read_keys(&file, &sender));
            }
            keys.into()
        })
    }

    /// A question is asked in the usual modes.
    fn apply_modes(&self) {
        if let Some(mut modes) = self.usual_modes.borrow().clone() {
            if !self.is_asking.get() {
                modes.make_raw();
            }
            tcsetattr(&self.file, OptionalActions::Now, &modes).ok();
        }
    }

    fn write(&self, text: &str) {
        let is_raw = self.usual_modes.borrow().is_some() && !self.is_asking.get();
        blocking::write_all(&self.file, text.replace('\n', if is_raw { "\r\n" } else { "\n" }).as_bytes())
            .ok();
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        if let Some(modes) = self.0.usual_modes.take() {
            tcsetattr(&self.0.file, OptionalActions::Now, &modes).ok();
        }
    }
}

struct Asking<'a> {
    terminal: &'a Terminal,
    is_answered: bool,
}

impl<'a> Asking<'a> {
    fn begin(terminal: &'a Terminal) -> Self {
        terminal.is_asking.set(true);
        terminal.wants_keys.notify_one();
        terminal.apply_modes();
        Self { terminal, is_answered: false }
    }
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        if !self.is_answered {
            self.terminal.write("\nThat needs no answer any more.\n");
        }
        self.terminal.is_asking.set(false);
        self.terminal.apply_modes();
    }
}

fn is_in_foreground(terminal: &File) -> bool {
    tcgetpgrp(terminal) == Ok(getpgrp())
}

/// Reads until the terminal hangs up.
fn read_keys(terminal: &File, keys: &mpsc::Sender<Vec<u8>>) {
    while tcgetpgrp(terminal).is_ok() {
        // A read from the background would stop this process, also one that began in the foreground.
        blocking::wait_for_input(terminal);
        if !is_in_foreground(terminal) {
            thread::sleep(BACKGROUND_POLL);
        } else if keys
            .blocking_send(blocking::read(terminal, limits::CHUNK_BYTES).unwrap_or_default())
            .is_err()
        {
            return;
        }
    }
}
