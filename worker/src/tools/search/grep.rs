//! grep: the lines that match a pattern, in one file or in a tree.

use std::fs::{self, File};
use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use ignore::overrides::{Override, OverrideBuilder};
use pi_sbx_protocol::Answer;
use rustix::fs::{FileType, OFlags};
use tokio_util::sync::CancellationToken;

use super::grep_output::{GrepOutput, Quota};
use super::ignores::Ignores;
use super::matches::{FileSearcher, Line, Origin};
use super::pattern::Pattern;
use super::schedule::MemorySize;
use super::walk::{self, Base, Visitor};
use super::{check_length, whole_limit, without_leading_dots};
use crate::tools::refresh::CacheRefresher;
use crate::tools::{ToolError, check_cancelled, files};

const DEFAULT_LIMIT: f64 = 100.0;
/// The cap on context lines. No file has as many, and sums with it cannot overflow.
const MAX_CONTEXT: u64 = 1 << 53;
/// The most that a thread keeps of one file's lines. A file with more is searched again when its turn comes.
const HELD_BYTES: usize = 1 << 20;

pub struct Query<'a> {
    pub pattern: &'a str,
    pub glob: Option<&'a str>,
    pub ignore_case: bool,
    pub literal: bool,
    pub context: Option<f64>,
    pub limit: Option<f64>,
}

pub fn run(
    path: &Path,
    refresher: &CacheRefresher,
    query: &Query,
    cancel: &CancellationToken,
) -> Result<Answer, ToolError> {
    let metadata = files::retry(|| fs::metadata(path)).map_err(|_| ToolError::NotFound(path.into()))?;
    let glob = compile_glob(query.glob.unwrap_or_default())?;
    let pattern = Pattern::new(compile_pattern(query)?, query.pattern, query.literal, query.ignore_case);
    let context = (query.context.unwrap_or_default() as u64).min(MAX_CONTEXT);
    let quota = Quota::new(whole_limit(query.limit, DEFAULT_LIMIT), context);
    let mut output = GrepOutput::new(quota);
    let mut ignores_notice = None;

    if metadata.is_dir() {
        let root = Base::root(path, refresher).map_err(|_| ToolError::NotFound(path.into()))?;
        let stop = cancel.child_token();
        let new_searcher = || FileSearcher::new(&pattern, context, &stop);
        let consume = |path: &[u8], mut found: Found| {
            let name = String::from_utf8_lossy(path);
            output.begin_file(&label(&name));
            match found.lines {
                Some(lines) => _ = lines.into_iter().all(|line| output.take(line)),
                None => found.failure = search(&mut new_searcher(), &root, path, |line| output.take(line)),
            }
            if let Some(cause) = found.failure {
                output.fail(format!("./{name}").trim_end_matches('/'), &cause);
            }
            if output.is_full() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let new_visitor = || Collector { searcher: new_searcher(), quota };
        let ignores = Ignores::for_grep(path, refresher, glob);
        walk::walk(&root, &ignores, new_visitor, consume, &stop);
        ignores_notice = ignores.notice();
    } else {
        files::refuse_special(path, &metadata)?;
        output.begin_file(&path.file_name().unwrap_or_default().to_string_lossy());
        let origin = Origin::Named { size: metadata.len() };
        let mut searcher = FileSearcher::new(&pattern, context, cancel);
        let searched = files::retry(|| files::open(path, OFlags::RDONLY))
            .inspect(|file| refresher.refresh_content(file))
            .and_then(|file| searcher.search(&file, origin, |line| output.take(line)));
        if let Err(cause) = searched {
            output.fail(&path.to_string_lossy(), &cause);
        }
    }
    check_cancelled(cancel)?;
    output.finish(ignores_notice)
}

/// A file's name in its rows. Pi takes any path that starts with two dots for one outside the root.
fn label(path: &str) -> String {
    match path.starts_with("..") {
        true => path.rsplit('/').next().unwrap_or(path).into(),
        false => path.replace('\\', "/"),
    }
}

fn compile_glob(glob: &str) -> Result<Override, ToolError> {
    check_length(glob)?;
    let (negation, glob) = glob.split_at(usize::from(glob.starts_with('!')));
    let glob = [negation, without_leading_dots(glob)].concat();
    // rg finds nothing with these, which newer versions of its matcher would pass over.
    let glob = if matches!(glob.as_str(), "!" | "/") { "!*" } else { &glob };
    let compiled = OverrideBuilder::new(".").add(glob).and_then(|builder| builder.build());
    compiled.map_err(|cause| ToolError::Grep(cause.to_string()))
}

fn compile_pattern(query: &Query) -> Result<RegexMatcher, ToolError> {
    const ADVICE: [(&[&str], &str); 3] = [
        (
            &["is not allowed in a regex"],
            "Consider enabling multiline mode with the --multiline flag (or -U for short).\n\
             When multiline mode is enabled, new line characters can be matched.",
        ),
        (
            &["pattern contains \"\\0\""],
            "Consider enabling text mode with the --text flag (or -a for short). Otherwise,\n\
             binary detection is enabled and matching a NUL byte is impossible.",
        ),
        (
            &["backreferences", "look-around"],
            "Consider enabling PCRE2 with the --pcre2 flag, which can handle backreferences\nand look-around.",
        ),
    ];
    check_length(query.pattern)?;
    let compiled = RegexMatcherBuilder::new()
        .multi_line(true)
        .line_terminator(Some(b'\n'))
        .ban_byte(Some(0))
        .case_insensitive(query.ignore_case)
        .fixed_strings(query.literal)
        .build(query.pattern);
    compiled.map_err(|cause| {
        let cause = cause.to_string();
        let advice = ADVICE.iter().filter(|(signs, _)| signs.iter().any(|sign| cause.contains(sign)));
        ToolError::Grep(advice.fold(cause.clone(), |message, (_, advice)| message + "\n\n" + advice))
    })
}

/// Searches a file that the walk listed. That it has since gone is no failure.
fn search(
    searcher: &mut FileSearcher,
    base: &Base,
    path: &[u8],
    take: impl FnMut(Line) -> bool,
) -> Option<io::Error> {
    let file = files::retry(|| base.open(path, OFlags::RDONLY));
    let origin = |file: &File| Origin::Walk { size: base.size_if_shared(file) };
    file.and_then(|file| searcher.search(&file, origin(&file), take)).err().filter(is_permanent)
}

fn is_permanent(cause: &io::Error) -> bool {
    cause.kind() != io::ErrorKind::NotFound
}

struct Found {
    /// `None` if they were too many to hold.
    lines: Option<Vec<Line>>,
    bytes: usize,
    failure: Option<io::Error>,
}

impl MemorySize for Found {
    fn bytes(&self) -> usize {
        self.bytes
    }
}

struct Collector<'a> {
    searcher: FileSearcher<'a>,
    quota: Quota,
}

impl Visitor for Collector<'_> {
    type Found = Found;
    const OPENS_FILES: bool = true;

    fn wants(&mut self, _: &[u8], _: &[u8], kind: FileType) -> bool {
        kind == FileType::RegularFile
    }

    fn visit(&mut self, base: &Base, path: &[u8]) -> Option<Found> {
        // What earlier files will use of the quota is not known yet, so this one may use it all.
        let mut quota = self.quota;
        let (mut lines, mut bytes) = (Vec::new(), 0);
        let failure = search(&mut self.searcher, base, path, |line| {
            quota.admit(&line);
            bytes += size_of::<Line>() + line.text.capacity();
            let goes_on = quota.wants_after(&line) && bytes <= HELD_BYTES;
            lines.push(line);
            goes_on
        });
        if bytes > HELD_BYTES {
            return Some(Found { lines: None, bytes: 0, failure });
        }
        (bytes > 0 || failure.is_some()).then_some(Found { lines: Some(lines), bytes, failure })
    }

    fn unreadable(&mut self, cause: io::Error) -> Option<Found> {
        is_permanent(&cause).then_some(Found { lines: Some(Vec::new()), bytes: 0, failure: Some(cause) })
    }
}
