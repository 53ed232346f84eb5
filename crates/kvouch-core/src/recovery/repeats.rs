//! Finds the decisions that one input has twice, where that input is sent in batches.
//!
//! The store spots an undated duplicate only within one batch, since a later batch may be the same input sent again. So
//! for a line that repeats one of an earlier batch, the sender sends two copies together.

use foldhash::HashSet;
use memchr::memmem::Finder;

use super::parse_lines;

#[derive(Default)]
pub struct Repeats(HashSet<u64>);

impl Repeats {
    /// A batch that has, twice, each line whose decision an earlier batch had too. Empty if there is none.
    pub fn duplicate_pairs(&mut self, batch: &[u8]) -> Vec<u8> {
        let (mut doubled, mut seen) = (Vec::new(), Vec::new());
        // Most lines have a time, and are not worth parsing twice.
        let dated = Finder::new(b"\"decidedAt\":\"2");
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', batch).chain([batch.len()]) {
            let line = &batch[std::mem::replace(&mut start, end + 1)..end];
            let decisions = if dated.find(line).is_some() { Vec::new() } else { parse_lines(line).decisions };
            let first = seen.len();
            seen.extend(decisions.iter().filter_map(super::Decision::undated_digest));
            if seen[first..].iter().any(|digest| self.0.contains(digest)) {
                doubled.extend([line, b"\n", line, b"\n"].concat());
            }
        }
        self.0.extend(seen);
        doubled
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}
