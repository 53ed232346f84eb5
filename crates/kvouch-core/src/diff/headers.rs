//! Checks that each of a record's headers has arrived, while its copy may have more.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// The most records with one key, value and timestamp whose headers are matched in any order.
const MOST_POOLED: usize = 4096;
const BITS_A_HEADER: u32 = 6;

/// A record's headers, in a fixed size. Two sketches of as many headers are compared by their sums. Only where the copy has
/// more does a Bloom filter decide, which among five headers misses about one changed header in 10,000.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HeaderSketch {
    count: u16,
    sum: u32,
    filter: [u64; 2],
}

impl HeaderSketch {
    /// `hash` should also depend on the record's content, so that the filter does not miss one change in every record.
    #[inline]
    pub fn add(&mut self, hash: u128) {
        (self.count, self.sum) = (self.count.saturating_add(1), self.sum.wrapping_add((hash >> 96) as u32));
        for bit in (0..BITS_A_HEADER).map(|index| (hash >> (7 * index)) as usize % 128) {
            self.filter[bit / 64] |= 1 << (bit % 64);
        }
    }

    pub(super) fn has_arrived_in(&self, copy: &Self) -> bool {
        let is_among = || self.filter.iter().zip(copy.filter).all(|(own, theirs)| own & theirs == *own);
        self == copy || (self.count < copy.count && is_among())
    }
}

/// The headers of source records that are otherwise alike, so that any of them may be a copy's original.
#[derive(Default)]
pub(super) struct HeaderPool {
    sketches: VecDeque<HeaderSketch>,
    records: usize,
}

impl HeaderPool {
    pub fn clear(&mut self) {
        self.sketches.clear();
        self.records = 0;
    }

    pub fn add(&mut self, sketch: HeaderSketch) {
        self.records += 1;
        self.sketches.extend((self.records <= MOST_POOLED).then_some(sketch));
    }

    /// Whether `copy` has all the headers of an original. If the copies are no more than the originals, each of those
    /// counts `once`. `paired` is the original that the order suggests.
    pub fn explains(&mut self, paired: &HeaderSketch, copy: &HeaderSketch, once: bool) -> bool {
        if self.records == 1 || self.records > MOST_POOLED {
            return paired.has_arrived_in(copy);
        }
        let fitting = || self.sketches.iter().enumerate().filter(|(_, sketch)| sketch.has_arrived_in(copy));
        let exact = self.sketches.iter().position(|sketch| sketch == copy);
        let best = exact.or_else(|| fitting().max_by_key(|(_, sketch)| sketch.count).map(|(index, _)| index));
        best.filter(|_| once).and_then(|index| self.sketches.remove(index));
        best.is_some()
    }
}
