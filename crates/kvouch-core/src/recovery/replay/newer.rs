//! Finds the keys for which a replay would put an older record after a newer one.

use crate::Offset;
use crate::recovery::Records;
use crate::spill::{Sorter, Spill};

/// The size of the Bloom filter that keeps other keys' records off the disk.
const FILTER_WORDS: usize = 1 << 20;

/// A hash of a key and of its log, and where the record stands in that log's order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct KeyMark {
    pub hash: u64,
    pub order: i64,
}

/// Takes all the records that are to be replayed first, and then the other records.
pub struct NewerKeys {
    filter: Vec<u64>,
    replayed: crate::spill::Queue<(KeyMark, (i32, Offset))>,
    /// At the same place in the order, another record comes first, and so is not newer.
    marks: Sorter<(KeyMark, Option<(i32, Offset)>)>,
    has_others: bool,
}

fn slot(hash: u64) -> (usize, u64) {
    (hash as usize % FILTER_WORDS, 1 << (hash >> 58) | 1 << (hash >> 52 & 63))
}

impl NewerKeys {
    pub fn new(spill: &Spill) -> Self {
        Self { filter: vec![0; FILTER_WORDS], replayed: spill.queue(), marks: spill.sorter(), has_others: false }
    }

    /// Takes many marks at once, so that their misses of the processor's cache overlap.
    pub fn replayed(&mut self, marks: &[(KeyMark, (i32, Offset))]) {
        marks.iter().map(|(mark, _)| slot(mark.hash)).for_each(|(word, bits)| self.filter[word] |= bits);
        marks.iter().for_each(|one| self.replayed.push(*one));
    }

    pub fn other(&mut self, mark: KeyMark) {
        let (word, bits) = slot(mark.hash);
        if self.filter[word] & bits == bits {
            self.marks.push((mark, None));
            self.has_others = true;
        }
    }

    /// For each such key, the last of its records that would be replayed.
    pub fn finish(&mut self) -> Records {
        let (mut overtaken, mut last) = (Records::default(), None);
        if !self.has_others {
            return overtaken;
        }
        self.replayed.by_ref().for_each(|(mark, record)| self.marks.push((mark, Some(record))));
        let mut marks = self.marks.sorted().peekable();
        while let Some((mark, record)) = marks.next() {
            last = record.or(last);
            if marks.peek().is_none_or(|(next, _)| next.hash != mark.hash)
                && let Some((partition, offset)) = last.take().filter(|_| record.is_none())
            {
                overtaken.insert(partition, offset);
            }
        }
        overtaken
    }
}
