//! Where and how often each of some texts occurs in another.

use aho_corasick::AhoCorasick;
use memchr::memmem;
use tokio_util::sync::CancellationToken;

use super::EditError;

/// A scan for one text is about this many times faster than a scan for all.
const MANY: usize = 128;
/// The automaton takes some tens of bytes for each byte of the texts.
const AUTOMATON_INPUT_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Occurrences {
    pub first: Option<usize>,
    /// The number of occurrences that do not overlap, taken from the left. An empty text has none.
    pub count: usize,
    last_end: usize,
}

impl Occurrences {
    fn add(&mut self, start: usize, length: usize) {
        if start >= self.last_end {
            *self =
                Self { first: self.first.or(Some(start)), count: self.count + 1, last_end: start + length };
        }
    }
}

pub fn count_occurrences(
    text: &str,
    wanted: &[impl AsRef<str>],
    cancel: &CancellationToken,
) -> Result<Vec<Occurrences>, EditError> {
    let check_cancelled = || if cancel.is_cancelled() { Err(EditError::Aborted) } else { Ok(()) };
    let mut counts = vec![Occurrences::default(); wanted.len()];
    let wanted: Vec<(usize, &str)> =
        wanted.iter().map(AsRef::as_ref).enumerate().filter(|(_, each)| !each.is_empty()).collect();
    if let Some(automaton) = automaton(&wanted) {
        for found in automaton.find_overlapping_iter(text) {
            check_cancelled()?;
            counts[wanted[found.pattern()].0].add(found.start(), found.len());
        }
    } else {
        for (index, each) in wanted {
            check_cancelled()?;
            memmem::find_iter(text.as_bytes(), each).for_each(|start| counts[index].add(start, each.len()));
        }
    }
    Ok(counts)
}

fn automaton(wanted: &[(usize, &str)]) -> Option<AhoCorasick> {
    let texts = wanted.iter().map(|&(_, each)| each);
    let pays = wanted.len() >= MANY && texts.clone().map(str::len).sum::<usize>() <= AUTOMATON_INPUT_BYTES;
    pays.then(|| AhoCorasick::new(texts).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_texts_at_once_give_what_each_gives_alone() {
        let text: String = (0..200).map(|n| format!("{n:b}")).collect();
        let mut wanted: Vec<String> = (0..2 * MANY).map(|n| format!("{:b}", n * n % 5000)).collect();
        wanted.insert(3, String::new());
        let together = count_occurrences(&text, &wanted, &CancellationToken::new()).unwrap();
        for (each, found) in wanted.iter().zip(together).filter(|(each, _)| !each.is_empty()) {
            assert_eq!((found.first, found.count), (text.find(each), text.matches(each).count()), "{each}");
            assert_eq!(count_occurrences(&text, &[each], &CancellationToken::new()).unwrap(), [found]);
        }
    }
}
