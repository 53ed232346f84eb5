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

/// Keys and values on their way into buckets. Adding many at once lets the cache misses of their buckets overlap.
#[derive(Default)]
pub(super) struct Staged {
    pub bytes: Vec<u8>,
    /// Each key's hash, and where the key and its values end.
    ends: Vec<(u64, usize, usize)>,
}

impl Staged {
    /// The values are the bytes from `key_end` on. Returns whether it is time to move them.
    #[inline]
    pub fn end_row(&mut self, hash: u64, key_end: usize) -> bool {
        self.ends.push((hash, key_end, self.bytes.len()));
        self.bytes.len() >= BLOCK_BYTES
    }

    pub fn move_to(&mut self, buckets: &mut HashBuckets) {
        let mut start = 0;
        for (hash, key_end, end) in self.ends.drain(..) {
            buckets.add(hash, &self.bytes[std::mem::replace(&mut start, end)..key_end], &self.bytes[key_end..end]);
        }
        self.bytes.clear();
    }
}
