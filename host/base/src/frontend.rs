//! The way from the library to the user and the model.

use std::pin::Pin;

/// Identifies one tool call of an agent. The front end chooses it.
pub type CallId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer<T> {
    Picked(T),
    Dismissed,
    /// Nobody is there to ask.
    CannotAsk,
}

impl<T> Answer<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Answer<U> {
        match self {
            Self::Picked(value) => Answer::Picked(change(value)),
            Self::Dismissed => Answer::Dismissed,
            Self::CannotAsk => Answer::CannotAsk,
        }
    }
}

/// What the user works in, such as Pi or a shell. All text given to it is already safe to print.
pub trait Frontend {
    fn warn(&self, text: String);

    /// A warning that is due once in a session of work, and would be noise before each single program.
    fn mention(&self, text: String) {
        self.warn(text);
    }

    /// Says what is happening, where nothing is wrong.
    fn inform(&self, text: String) {
        self.warn(text);
    }

    /// Adds a message to the model's conversation, which it sees with the next prompt.
    fn tell_model_later(&self, _text: String) {}

    /// Adds a note for the model to the result of `call`, or else of the next command to end.
    fn tell_model(&self, text: String, call: Option<CallId>);

    /// Says that `call` missed a path that is only not allowed yet. `arguments` are those of the command that allows it.
    fn suggest_allowing(&self, _call: CallId, _arguments: String) {}

    /// Asks for the index of one option. Dropping the future withdraws the question.
    fn ask(&self, title: String, options: Vec<String>) -> Pin<Box<dyn Future<Output = Answer<usize>> + '_>>;

    /// Asks for a yes or a no.
    fn confirm(&self, title: String, message: String) -> Pin<Box<dyn Future<Output = Answer<bool>> + '_>> {
        let asking = self.ask(format!("{title}\n{message}"), vec!["No".into(), "Yes".into()]);
        Box::pin(async { asking.await.map(|index| index == 1) })
    }

    /// How the user types a subcommand here, for messages that name a fix.
    fn command(&self, words: &str) -> String;
}

impl dyn Frontend {
    /// Asks for one of the labelled values. The first must allow nothing, since a dialog starts on it.
    pub async fn choose<T: Copy>(&self, title: String, options: &[(&str, T)]) -> Answer<T> {
        match self.ask(title, options.iter().map(|(label, _)| label.to_string()).collect()).await {
            Answer::Picked(index) => match options.get(index) {
                Some((_, value)) => Answer::Picked(*value),
                None => Answer::Dismissed,
            },
            Answer::Dismissed => Answer::Dismissed,
            Answer::CannotAsk => Answer::CannotAsk,
        }
    }
}

/// A front end with no model and nobody to ask. Warnings go to stderr.
pub struct Unattended {
    /// What the user types before a subcommand.
    pub command: &'static str,
}

impl Frontend for Unattended {
    fn warn(&self, text: String) {
        eprintln!("pi-sbx: {text}");
    }

    fn tell_model(&self, _: String, _: Option<CallId>) {}

    fn ask(&self, _: String, _: Vec<String>) -> Pin<Box<dyn Future<Output = Answer<usize>> + '_>> {
        Box::pin(async { Answer::CannotAsk })
    }

    fn command(&self, words: &str) -> String {
        format!("{} {words}", self.command)
    }
}
