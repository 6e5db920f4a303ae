//! Splits a shell line into its commands and the files that it redirects to.

use tree_sitter::{Node, Parser};

use super::rules::Resource;

/// Nested commands repeat their text, and the parser's time grows with the line.
const MAX_PARSED_BYTES: usize = 256 << 10;
const MAX_COMMAND_BYTES: usize = 4 << 20;
const STREAMS: [&str; 4] = ["/dev/null", "/dev/stdout", "/dev/stderr", "/dev/stdin"];
/// Programs and keywords that run the rest of their line.
const WRAPPERS: [&str; 12] = [
    "builtin", "command", "doas", "env", "exec", "nice", "nohup", "setsid", "sudo", "time", "timeout",
    "xargs",
];
const MAX_WRAPPER_WORDS: usize = 10;
/// Programs that change nothing, whatever their arguments.
const READERS: [&str; 12] =
    ["cat", "cd", "diff", "du", "echo", "grep", "head", "ls", "pwd", "stat", "tail", "wc"];
/// Programs whose first argument says what they do, unless it is one that runs any other.
const SUITES: [&str; 9] = ["bun", "cargo", "git", "go", "make", "npm", "pnpm", "uv", "yarn"];
const RUNNING_SUBCOMMANDS: [&str; 5] = ["dlx", "exec", "run", "tool", "x"];

#[derive(Debug, Default)]
pub struct Line {
    pub commands: Vec<Resource>,
    pub redirections: Vec<Redirection>,
}

#[derive(Debug, PartialEq)]
pub struct Redirection {
    pub path: String,
    pub writes: bool,
    /// Whether an expansion or an earlier `cd` decides where it leads.
    pub is_uncertain: bool,
}

struct Command {
    /// Where its last word ends in the line.
    end: usize,
    assignments: Vec<String>,
    words: Vec<String>,
}

/// `None` if the line is too large to be split.
pub fn split(line: &str) -> Option<Line> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar fits the parser");
    let tree = (line.len() <= MAX_PARSED_BYTES).then(|| parser.parse(line, None))??;
    let mut reader = Reader {
        line,
        commands: Vec::new(),
        redirections: Vec::new(),
        command_bytes: 0,
        // The parser takes a backslash and a newline for a space, where the shell joins the two halves of a word.
        is_understood: !has_split_word(line),
    };
    // A list and not recursion, since the line decides how deep the tree is.
    let mut open = vec![(tree.root_node(), "")];
    while let Some((node, parent)) = open.pop() {
        reader.visit(node, parent);
        open.extend(children(node).into_iter().rev().map(|child| (child, node.kind())));
        if reader.command_bytes > MAX_COMMAND_BYTES {
            return None;
        }
    }
    let Reader { commands, mut redirections, is_understood, .. } = reader;
    let mut commands: Vec<_> = commands.into_iter().map(Command::into_resource).collect();
    let moves = |command: &Resource| {
        command.bare.iter().any(|bare| matches!(bare.split(' ').next(), Some("cd" | "pushd" | "popd")))
    };
    if commands.iter().any(moves) {
        redirections.iter_mut().for_each(|each| each.is_uncertain |= !each.path.starts_with(['/', '~']));
    }
    // The shell runs what comes before a syntax error, so the commands that were found still count.
    if tree.root_node().has_error() || !is_understood || commands.is_empty() {
        commands.insert(0, Resource { is_uncertain: !is_understood, ..Resource::new(line.trim()) });
    }
    Some(Line { commands, redirections })
}

fn children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).collect()
}

fn has_split_word(line: &str) -> bool {
    let is_in_word = |c: Option<char>| c.is_some_and(|c| !c.is_whitespace());
    line.match_indices("\\\n").any(|(at, _)| {
        is_in_word(line[..at].chars().next_back()) && is_in_word(line[at + 2..].chars().next())
    })
}

struct Reader<'a> {
    line: &'a str,
    commands: Vec<Command>,
    redirections: Vec<Redirection>,
    command_bytes: usize,
    /// False where the shell is known to find commands that the parser does not.
    is_understood: bool,
}

impl Reader<'_> {
    fn text(&self, node: Node) -> String {
        self.line.get(node.byte_range()).unwrap_or_default().into()
    }

    fn field(&self, node: Node, name: &str) -> Vec<String> {
        node.children_by_field_name(name, &mut node.walk()).map(|child| self.text(child)).collect()
    }

    fn visit(&mut self, node: Node, parent: &str) {
        match node.kind() {
            "command" => {
                let assignments =
                    children(node).into_iter().filter(|child| child.kind() == "variable_assignment");
                let words = [self.field(node, "name"), self.field(node, "argument")].concat();
                self.add(node, assignments.map(|child| self.text(child)).collect(), words);
            }
            "declaration_command" | "unset_command" | "test_command" => {
                let words = node.children(&mut node.walk()).map(|child| self.text(child)).collect();
                self.add(node, Vec::new(), words);
            }
            // It can change what the later commands are, as one of PATH does.
            "variable_assignment" if !matches!(parent, "command" | "declaration_command") => {
                self.add(node, vec![self.text(node)], Vec::new());
            }
            "file_redirect" => self.redirect(node),
            "heredoc_redirect" => {
                self.add_arguments(node, self.field(node, "argument"));
                let find = |kind| children(node).into_iter().find(|child| child.kind() == kind);
                if !find("heredoc_start").is_some_and(|start| self.text(start).contains(['\'', '"', '\\'])) {
                    let text = self.text(node);
                    let body = text.split_once('\n').map_or("", |(_, body)| body);
                    self.check_for_hidden_commands(
                        body,
                        find("heredoc_body").map(children).unwrap_or_default(),
                    );
                }
            }
            "word" | "regex" | "extglob_pattern" => {
                self.check_for_hidden_commands(&self.text(node), Vec::new())
            }
            // In backticks the shell removes backslashes first, and the parser does not.
            "command_substitution" => {
                let text = self.line.get(node.byte_range()).unwrap_or_default();
                self.is_understood &= !(text.starts_with('`') && text.contains('\\'));
            }
            _ => {}
        }
    }

    /// The parser leaves some substitutions as plain text. `parts` are what it has found in `text`.
    fn check_for_hidden_commands(&mut self, text: &str, parts: Vec<Node>) {
        let text = text.replace("\\\\", "").replace("\\`", "").replace("\\$", "");
        let found = parts.into_iter().filter(|part| part.kind() == "command_substitution");
        let parsed: usize = found.map(|child| self.text(child).matches("$(").count()).sum();
        self.is_understood &= !text.contains('`') && text.matches("$(").count() <= parsed;
    }

    fn add(&mut self, node: Node, assignments: Vec<String>, words: Vec<String>) {
        self.command_bytes += node.byte_range().len();
        self.commands.push(Command { end: node.end_byte(), assignments, words });
    }

    /// The parser puts the words after a redirection into it, and the shell gives them to the command.
    fn add_arguments(&mut self, redirection: Node, words: Vec<String>) {
        if words.is_empty() {
            return;
        }
        let earlier = self.commands.iter_mut().filter(|command| command.end <= redirection.start_byte());
        match earlier.max_by_key(|command| command.end) {
            Some(command) => command.words.extend(words),
            None => self.add(redirection, Vec::new(), words),
        }
    }

    fn redirect(&mut self, node: Node) {
        let operator =
            node.children(&mut node.walk()).find(|child| !child.is_named()).map_or("", |each| each.kind());
        let mut words = self.field(node, "destination");
        let target = (!words.is_empty() && !operator.ends_with('-')).then(|| words.remove(0));
        self.add_arguments(node, words);
        let Some(target) = target.filter(|target| !target.starts_with(">(") && !target.starts_with("<("))
        else {
            return;
        };
        let path = unquoted(&target);
        let is_descriptor =
            operator.ends_with('&') && path.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        if !is_descriptor && !STREAMS.contains(&&*path) {
            let is_uncertain = target.contains(['$', '`', '*', '?', '[', '{']);
            self.redirections.push(Redirection { path, writes: operator.contains('>'), is_uncertain });
        }
    }
}

impl Command {
    fn into_resource(self) -> Resource {
        let Self { assignments, words, .. } = self;
        let plain: Vec<_> = words.iter().map(|word| unquoted(word)).collect();
        let name_at = |at: usize| plain[at].rsplit('/').next().unwrap_or_default();
        // Which of a wrapper's words is the command depends on its options, so each of the first may be.
        let is_wrapper = !plain.is_empty() && WRAPPERS.contains(&name_at(0));
        let starts = 0..plain.len().min(if is_wrapper { MAX_WRAPPER_WORDS } else { 1 });
        let bare = starts
            .map(|at| plain[at + 1..].iter().fold(name_at(at).to_owned(), |text, word| text + " " + word));
        Resource {
            prefix: prefix(&words).filter(|_| assignments.is_empty()),
            bare: bare.collect(),
            ..Resource::new([assignments, words].concat().join(" "))
        }
    }
}

/// The words that say enough of what a command does. With none, a yes covers only that very command.
fn prefix(words: &[String]) -> Option<String> {
    let is_subcommand = |word: &str| {
        let is_plain = word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
        is_plain && !word.starts_with('-') && !RUNNING_SUBCOMMANDS.contains(&word)
    };
    match words {
        [name, ..] if READERS.contains(&&**name) => Some(name.clone()),
        [name, word, ..] if SUITES.contains(&&**name) && is_subcommand(word) => {
            Some(format!("{name} {word}"))
        }
        _ => None,
    }
}

fn unquoted(word: &str) -> String {
    shlex::split(word).map_or_else(|| word.into(), |parts| parts.join(" "))
}
