//! Holds one side's rows in buckets by their keys, on disk once they are many.

use super::{Cell, CellKind};
use crate::spill::{Block, Spill};

pub(super) const BUCKETS: usize = 512;
/// What one bucket keeps in memory, so that a side takes at most 32 MiB.
const BLOCK_BYTES: usize = 64 << 10;

pub struct HashPartitions {
    spill: Spill,
    buckets: Vec<(Vec<Block>, Vec<u8>)>,
    /// For each column of the layout, its index in this side's rows.
    order: Vec<usize>,
    keys: usize,
    row: Vec<u8>,
    pub rows: u64,
}

/// One row, as a bucket holds it.
#[derive(Clone, Copy)]
pub(super) struct Packed<'a> {
    pub key: &'a [u8],
    pub values: &'a [u8],
}

fn put(bytes: &mut Vec<u8>, cell: Cell<'_>) {
    bytes.push(cell.kind as u8);
    prost::encoding::encode_varint(cell.bytes.len() as u64, bytes);
    bytes.extend_from_slice(cell.bytes);
}

pub(super) fn cells(mut bytes: &[u8]) -> impl Iterator<Item = Cell<'_>> {
    std::iter::from_fn(move || {
        let kind = *CellKind::ALL.get(usize::from(*bytes.split_off_first()?))?;
        let length = prost::encoding::decode_varint(&mut bytes).ok()?;
        Some(Cell { kind, bytes: bytes.split_off(..length as usize)? })
    })
}

pub(super) fn rows(bytes: &[u8]) -> impl Iterator<Item = Packed<'_>> {
    let mut halves = cells(bytes);
    std::iter::from_fn(move || Some(Packed { key: halves.next()?.bytes, values: halves.next()?.bytes }))
}

impl HashPartitions {
    pub(super) fn new(spill: &Spill, order: Vec<usize>, keys: usize) -> Self {
        Self { spill: spill.clone(), buckets: vec![Default::default(); BUCKETS], order, keys, row: Vec::new(), rows: 0 }
    }

    pub fn add(&mut self, row: &[Cell<'_>]) {
        self.row.clear();
        let cell = |index: &usize| row.get(*index).copied().unwrap_or(Cell::NULL);
        for key in self.order[..self.keys].iter().map(cell) {
            put(
                &mut self.row,
                key.as_key().as_deref().map_or(Cell::NULL, |bytes| Cell { kind: CellKind::Text, bytes }),
            );
        }
        let key_end = self.row.len();
        self.order[self.keys..].iter().for_each(|index| put(&mut self.row, cell(index)));
        let (key, values) = self.row.split_at(key_end);
        let (blocks, held) = &mut self.buckets[xxhash_rust::xxh3::xxh3_64(key) as usize % BUCKETS];
        if held.len() + self.row.len() + 16 > BLOCK_BYTES {
            blocks.extend(self.spill.write_bytes(held));
            held.clear();
        }
        [key, values].into_iter().for_each(|bytes| put(held, Cell { kind: CellKind::Text, bytes }));
        self.rows += 1;
    }

    pub(super) fn take(&mut self, bucket: usize) -> Vec<u8> {
        let (blocks, mut bytes) = std::mem::take(&mut self.buckets[bucket]);
        blocks.into_iter().filter_map(|block| self.spill.read_bytes(block)).for_each(|more| bytes.extend(more));
        bytes
    }
}
