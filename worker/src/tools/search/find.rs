//! find: the paths that match a glob.

use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use globset::GlobBuilder;
use pi_sbx_protocol::Answer;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_syntax::hir::{Class, Hir, HirKind};
use rustix::fs::FileType;
use tokio_util::sync::CancellationToken;

use super::ignores::Ignores;
use super::schedule::MemorySize;
use super::walk::{self, Base, Visitor};
use super::{Notices, Rows, check_length, whole_limit, with_notices, without_leading_dots};
use crate::js;
use crate::tools::refresh::CacheRefresher;
use crate::tools::{ToolError, check_cancelled, whole_text};

const DEFAULT_LIMIT: f64 = 1000.0;

pub fn run(
    path: &Path,
    refresher: &CacheRefresher,
    pattern: &str,
    limit: Option<f64>,
    cancel: &CancellationToken,
) -> Result<Answer, ToolError> {
    check_length(pattern)?;
    let root = Base::root(path, refresher).map_err(|_| ToolError::FindRoot(path.into()))?;
    let glob = Glob::new(path, without_leading_dots(pattern))?;
    let limit = whole_limit(limit, DEFAULT_LIMIT);

    let mut rows = Rows::default();
    let mut limit_reached = None;
    let consume = |path: &[u8], ()| {
        if rows.count as f64 >= limit {
            limit_reached = Some(limit);
            return ControlFlow::Break(());
        }
        // Pi trims each absolute path that fd prints, and then makes it relative.
        let path = String::from_utf8_lossy(path);
        rows.push(Some(path.trim_end_matches(js::is_space)).filter(|row| !row.is_empty()).unwrap_or("/"));
        ControlFlow::Continue(())
    };
    let ignores = Ignores::for_find(path, refresher);
    walk::walk(&root, &ignores, || glob.clone(), consume, &cancel.child_token());
    check_cancelled(cancel)?;
    let others = Vec::from_iter(ignores.notice());
    if rows.count == 0 {
        return Ok(whole_text(with_notices("No files found matching pattern", &others)));
    }
    Ok(rows.finish(Notices { unit: "results", limit_reached, lines_truncated: false, others }))
}

#[derive(Clone)]
struct Glob {
    /// An empty pattern has none, and matches everything.
    regex: Option<Regex>,
    /// For a pattern with a slash, which matches whole paths: the root's, and room for the rest.
    whole_path: Option<(usize, Vec<u8>)>,
}

impl Glob {
    fn new(root: &Path, pattern: &str) -> Result<Self, ToolError> {
        if pattern.is_empty() {
            return Ok(Self { regex: None, whole_path: None });
        }
        let root = root.join("");
        let is_relative = pattern.contains('/') && !pattern.starts_with('/');
        let anchor = if is_relative { escape(&root.to_string_lossy()) } else { String::new() };
        let anchored = anchor + pattern;
        let glob = GlobBuilder::new(&anchored).literal_separator(true).build().map_err(refuse)?;

        let options = syntax::Config::new().utf8(false).dot_matches_new_line(true);
        // Capitals in the root's own name do not make the search mind case.
        let ignore_case = (is_relative && pattern == pattern.to_lowercase())
            || !syntax::parse_with(glob.regex(), &options).is_ok_and(|parsed| has_capital(&parsed));
        let regex = Regex::builder()
            .syntax(options.case_insensitive(ignore_case))
            .configure(Regex::config().utf8_empty(false))
            .build(glob.regex())
            .map_err(refuse)?;
        let root = root.into_os_string().into_encoded_bytes();
        Ok(Self { regex: Some(regex), whole_path: pattern.contains('/').then_some((root.len(), root)) })
    }
}

impl Visitor for Glob {
    type Found = ();
    const OPENS_FILES: bool = false;

    fn wants(&mut self, path: &[u8], name: &[u8], _: FileType) -> bool {
        let Some(regex) = &self.regex else { return true };
        let Some((root_bytes, whole)) = &mut self.whole_path else { return regex.is_match(name) };
        whole.truncate(*root_bytes);
        whole.extend_from_slice(path);
        regex.is_match(whole.as_slice())
    }

    fn visit(&mut self, _: &Base, _: &[u8]) -> Option<()> {
        Some(())
    }

    fn unreadable(&mut self, _: io::Error) -> Option<()> {
        None
    }
}

impl MemorySize for () {
    fn bytes(&self) -> usize {
        0
    }
}

fn refuse(cause: impl ToString) -> ToolError {
    ToolError::Find(cause.to_string())
}

/// With backslashes, as Pi does it: an error repeats the pattern.
fn escape(path: &str) -> String {
    path.chars().flat_map(|c| r"\*?[]{}".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// fd's test for minding case. Of a range it sees only the ends, and it reads lone bytes as Latin-1.
fn has_capital(pattern: &Hir) -> bool {
    let is_capital = |byte: u8| char::from(byte).is_uppercase();
    match pattern.kind() {
        HirKind::Literal(literal) => str::from_utf8(&literal.0).map_or_else(
            |_| literal.0.iter().copied().any(is_capital),
            |text| text.contains(char::is_uppercase),
        ),
        HirKind::Class(Class::Bytes(class)) => {
            class.iter().flat_map(|r| [r.start(), r.end()]).any(is_capital)
        }
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().flat_map(|r| [r.start(), r.end()]).any(char::is_uppercase)
        }
        other => other.subs().iter().any(has_capital),
    }
}
