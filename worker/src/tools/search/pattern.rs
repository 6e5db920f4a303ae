//! grep's pattern, as a matcher that a cancel can stop.
//!
//! One search of the regex library cannot be interrupted, and at worst takes the text's length times
//! the pattern's. So it gets only as many lines at once as are sure to be quick.

use std::io;
use std::sync::OnceLock;

use grep_matcher::{ByteSet, LineMatchKind, LineTerminator, Match, Matcher, NoCaptures};
use grep_regex::RegexMatcher;
use regex_syntax::ast::{self, Ast, RepetitionKind, RepetitionRange};
use tokio_util::sync::CancellationToken;

use super::long_line::LongLineMatcher;

/// The most that one search may cost, in bytes of text times positions in the pattern.
const MAX_STEPS: usize = 1 << 26;

pub struct Pattern {
    matcher: RegexMatcher,
    regex: String,
    ignore_case: bool,
    /// The most text for one search.
    max_bytes: usize,
    /// It is built when a longer line is met.
    long_lines: OnceLock<Option<LongLineMatcher>>,
}

impl Pattern {
    /// `matcher` was compiled from the other three.
    pub fn new(matcher: RegexMatcher, text: &str, literal: bool, ignore_case: bool) -> Self {
        let regex = format!("(?:{})", if literal { regex_syntax::escape(text) } else { text.into() });
        // A plain string is found in linear time.
        let is_plain = !ignore_case && (literal || !text.contains(regex_syntax::is_meta_character));
        let parse = || ast::parse::Parser::new().parse(&regex).map_or(1, |tree| positions(&tree));
        let max_bytes = MAX_STEPS / if is_plain { 1 } else { parse().max(1) };
        Self { matcher, regex, ignore_case, max_bytes, long_lines: OnceLock::new() }
    }

    /// A matcher for one thread.
    pub fn matcher<'a>(&'a self, stop: &'a CancellationToken) -> StoppableMatcher<'a> {
        StoppableMatcher { pattern: self, inner: self.matcher.clone(), stop }
    }

    #[cfg(test)]
    pub fn with_max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }
}

/// The pattern's length with its repetitions written out.
fn positions(tree: &Ast) -> usize {
    let sum = |parts: &[Ast]| parts.iter().map(positions).fold(0, usize::saturating_add);
    match tree {
        Ast::Concat(concat) => sum(&concat.asts),
        Ast::Alternation(alternation) => sum(&alternation.asts),
        Ast::Group(group) => positions(&group.ast),
        Ast::Repetition(repetition) => {
            use RepetitionRange::{AtLeast, Bounded, Exactly};
            let copies = match repetition.op.kind {
                RepetitionKind::Range(Exactly(most) | AtLeast(most) | Bounded(_, most)) => most.max(1),
                _ => 1,
            };
            positions(&repetition.ast).saturating_mul(copies as usize)
        }
        _ => 1,
    }
}

pub struct StoppableMatcher<'a> {
    pattern: &'a Pattern,
    inner: RegexMatcher,
    stop: &'a CancellationToken,
}

impl StoppableMatcher<'_> {
    fn check_stop(&self) -> io::Result<()> {
        if self.stop.is_cancelled() { Err(io::Error::other("stopped")) } else { Ok(()) }
    }
}

/// A search by lines calls only `find_candidate_line`, and `shortest_match_at` on one line.
impl Matcher for StoppableMatcher<'_> {
    type Captures = NoCaptures;
    type Error = io::Error;

    fn find_candidate_line(&self, lines: &[u8]) -> io::Result<Option<LineMatchKind>> {
        let mut start = 0;
        loop {
            let rest = &lines[start..];
            let is_last = rest.len() <= self.pattern.max_bytes;
            // A piece stops before its last line feed, or `^$` would match after that.
            let end = if is_last {
                Some(rest.len())
            } else {
                memchr::memrchr(b'\n', &rest[..self.pattern.max_bytes])
            };
            let Some(end) = end else { return Ok(Some(LineMatchKind::Candidate(start))) };
            match self.inner.find_candidate_line(&rest[..end])? {
                Some(LineMatchKind::Confirmed(at)) => return Ok(Some(LineMatchKind::Confirmed(start + at))),
                Some(LineMatchKind::Candidate(at)) => return Ok(Some(LineMatchKind::Candidate(start + at))),
                None if is_last => return Ok(None),
                None => start += end + 1,
            }
            self.check_stop()?;
        }
    }

    fn shortest_match_at(&self, line: &[u8], at: usize) -> io::Result<Option<usize>> {
        self.check_stop()?;
        let Pattern { regex, ignore_case, max_bytes, long_lines, .. } = self.pattern;
        if line.len() > *max_bytes
            && let Some(matcher) = long_lines.get_or_init(|| LongLineMatcher::new(regex, *ignore_case))
        {
            return matcher.match_end(line, at, || self.check_stop());
        }
        Ok(self.inner.shortest_match_at(line, at)?)
    }

    fn find_at(&self, text: &[u8], at: usize) -> io::Result<Option<Match>> {
        Ok(self.inner.find_at(text, at)?)
    }

    fn new_captures(&self) -> io::Result<NoCaptures> {
        Ok(NoCaptures::new())
    }

    fn non_matching_bytes(&self) -> Option<&ByteSet> {
        self.inner.non_matching_bytes()
    }

    fn line_terminator(&self) -> Option<LineTerminator> {
        self.inner.line_terminator()
    }
}

#[cfg(test)]
mod tests {
    use grep_regex::RegexMatcherBuilder;
    use grep_searcher::Searcher;
    use grep_searcher::sinks::Bytes;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    const ATOMS: &[&str] = &[
        "a",
        "b",
        "é",
        "É",
        " ",
        ".",
        ".*",
        r"\w+",
        r"\W",
        r"\s",
        r"\b",
        r"\B",
        r"\<",
        "^",
        "$",
        r"\A",
        r"\z",
        "|",
        "[^a]",
        "(ab|b)",
        "a{2,3}",
        "b?",
        r"(?-u:\xff)",
        r"(?-u:\b)",
    ];
    const PIECES: &[&[u8]] = &[b"a", b"b", b"ab", b" ", b"\n", b"\n", b"\r\n", "é".as_bytes(), b"\xff"];

    fn matching_lines(matcher: impl Matcher, text: &[u8]) -> Vec<u64> {
        let mut numbers = Vec::new();
        let sink = Bytes(|number, _: &[u8]| {
            numbers.push(number);
            Ok(true)
        });
        Searcher::new().search_reader(matcher, text, sink).unwrap();
        numbers
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 250, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_search_in_pieces_finds_the_same_lines(
            atoms in prop::collection::vec(select(ATOMS), 1..4),
            // Several for each pattern, whose compilation takes most of the time.
            texts in prop::collection::vec(prop::collection::vec(select(PIECES), 0..40), 8),
            max_bytes in 0..12usize,
            ignore_case: bool,
        ) {
            let regex = atoms.concat();
            let mut builder = RegexMatcherBuilder::new();
            builder.multi_line(true).line_terminator(Some(b'\n')).case_insensitive(ignore_case);
            let whole = builder.build(&regex).unwrap();
            let pattern = Pattern::new(whole.clone(), &regex, false, ignore_case).with_max_bytes(max_bytes);
            let stop = CancellationToken::new();
            for text in texts.iter().map(|pieces| pieces.concat()) {
                prop_assert_eq!(matching_lines(pattern.matcher(&stop), &text), matching_lines(&whole, &text));
            }
        }
    }
}
