//! Divides rows into buckets by a hash of their keys, on disk once they are many, so that a join takes one bucket at a time.

use kvouch_core::spill::{Block, Spill};
use kvouch_sources::value::{Packed, Tag};

pub(super) const BUCKETS: usize = 512;
/// What one bucket keeps in memory, so that all take at most 32 MiB.
const BLOCK_BYTES: usize = 64 << 10;
const LONGEST_LENGTHS: usize = 12;

pub(super) struct HashBuckets {
    spill: Spill,
    buckets: Vec<(Vec<Block>, Vec<u8>)>,
}

impl HashBuckets {
    pub fn new(spill: &Spill) -> Self {
        Self { spill: spill.clone(), buckets: vec![Default::default(); BUCKETS] }
    }

    #[inline]
    pub fn add(&mut self, hash: u64, key: &[u8], values: &[u8]) {
        let (blocks, held) = &mut self.buckets[hash as usize % BUCKETS];
        let needed = held.len() + key.len() + values.len() + LONGEST_LENGTHS;
        if needed > BLOCK_BYTES {
            blocks.extend(self.spill.write_bytes(held));
            held.clear();
            held.shrink_to(BLOCK_BYTES);
        } else if needed > held.capacity() {
            held.reserve_exact(needed.next_power_of_two() - held.len());
        }
        [key, values].into_iter().for_each(|bytes| Packed { tag: Tag::Typed, bytes }.put(held));
    }

    pub fn is_empty(&self, bucket: usize) -> bool {
        let (blocks, held) = &self.buckets[bucket];
        blocks.is_empty() && held.is_empty()
    }

    /// Shows each row's key and values, in the order in which they came. One block is in memory at a time, since one key
    /// may have most of the rows.
    #[inline]
    pub fn visit(&self, bucket: usize, mut visit: impl FnMut(&[u8], &[u8])) {
        let (blocks, last) = &self.buckets[bucket];
        let mut show = |mut rest: &[u8]| {
            while let Some((key, values)) = Packed::take(&mut rest).zip(Packed::take(&mut rest)) {
                visit(key.bytes, values.bytes);
            }
        };
        blocks.iter().filter_map(|block| self.spill.read_bytes(*block)).for_each(|block| show(&block));
        show(last);
    }
}
