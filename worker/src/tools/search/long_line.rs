//! Matches one long line byte by byte on the regex library's own automata, with a check for a cancel
//! on the way.

use std::{io, mem};

use regex_automata::hybrid::dfa::DFA;
use regex_automata::nfa::thompson::{self, NFA, State, WhichCaptures};
use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::syntax;
use regex_automata::{Input, MatchKind, Span};

/// The bytes between two checks.
const STRIDE: usize = 256;
/// The most that the lazy DFA may take. It takes only what it uses.
const DFA_CACHE_BYTES: usize = 64 << 20;

pub struct LongLineMatcher {
    /// Finds the literals that every match begins with.
    prefixes: Option<Prefilter>,
    dfa: Option<DFA>,
    nfa: NFA,
}

impl LongLineMatcher {
    pub fn new(regex: &str, ignore_case: bool) -> Option<Self> {
        let options = syntax::Config::new().utf8(false).multi_line(true).case_insensitive(ignore_case);
        let parsed = syntax::parse_with(regex, &options).ok()?;
        let options = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
        let nfa = NFA::compiler().configure(options).build_from_hir(&parsed).ok()?;
        // It gives up when its states no longer pay, or at a Unicode `\b` beside text that is not ASCII.
        let options = DFA::config()
            .cache_capacity(DFA_CACHE_BYTES)
            .unicode_word_boundary(true)
            .minimum_cache_clear_count(Some(3))
            .minimum_bytes_per_state(Some(10));
        let dfa = DFA::builder().configure(options).build_from_nfa(nfa.clone()).ok();
        Some(Self { prefixes: Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, &parsed), dfa, nfa })
    }

    /// Where the earliest match from `start` on ends. An error of `check` ends the search.
    pub fn match_end(
        &self,
        line: &[u8],
        mut start: usize,
        check: impl Fn() -> io::Result<()>,
    ) -> io::Result<Option<usize>> {
        if let Some(prefixes) = &self.prefixes {
            let Some(first) = prefixes.find(line, Span::from(start..line.len())) else { return Ok(None) };
            start = first.start;
        }
        self.run_dfa(line, start, &check).unwrap_or_else(|| self.run_nfa(line, start, &check))
    }

    /// `None` if the DFA gives up.
    fn run_dfa(
        &self,
        line: &[u8],
        start: usize,
        check: impl Fn() -> io::Result<()>,
    ) -> Option<io::Result<Option<usize>>> {
        let dfa = self.dfa.as_ref()?;
        let mut cache = dfa.create_cache();
        let mut state = dfa.start_state_forward(&mut cache, &Input::new(line).range(start..)).ok()?;
        cache.search_start(start);
        for (at, byte) in line.iter().enumerate().skip(start) {
            if at % STRIDE == 0 {
                cache.search_update(at);
                if let Err(stopped) = check() {
                    return Some(Err(stopped));
                }
            }
            state = dfa.next_state(&mut cache, state, *byte).ok()?;
            // A DFA shows a match one byte after its end.
            if state.is_tagged() && (state.is_match() || state.is_dead()) {
                return Some(Ok(state.is_match().then_some(at)));
            } else if state.is_quit() {
                return None;
            }
        }
        Some(Ok(dfa.next_eoi_state(&mut cache, state).ok()?.is_match().then_some(line.len())))
    }

    fn run_nfa(
        &self,
        line: &[u8],
        start: usize,
        check: impl Fn() -> io::Result<()>,
    ) -> io::Result<Option<usize>> {
        let nfa = &self.nfa;
        let mut last_seen_at = vec![usize::MAX; nfa.states().len()];
        let (mut now, mut later) = (Vec::new(), Vec::new());
        for at in start..=line.len() {
            if at % STRIDE == 0 {
                check()?;
            }
            now.push(nfa.start_anchored());
            while let Some(id) = now.pop() {
                if mem::replace(&mut last_seen_at[id], at) == at {
                    continue;
                }
                match nfa.state(id) {
                    State::ByteRange { trans } => later.extend(trans.matches(line, at).then_some(trans.next)),
                    State::Sparse(transitions) => later.extend(transitions.matches(line, at)),
                    State::Dense(transitions) => later.extend(transitions.matches(line, at)),
                    State::Look { look, next } => {
                        now.extend(nfa.look_matcher().matches(*look, line, at).then_some(*next))
                    }
                    State::Union { alternates } => now.extend_from_slice(alternates),
                    State::BinaryUnion { alt1, alt2 } => now.extend([*alt1, *alt2]),
                    State::Capture { next, .. } => now.push(*next),
                    State::Fail => {}
                    State::Match { .. } => return Ok(Some(at)),
                }
            }
            mem::swap(&mut now, &mut later);
        }
        Ok(None)
    }
}
