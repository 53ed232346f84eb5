//! A queue and a sorter for more items than fit in memory.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A sorter keeps this many items in memory. A queue's limit and a block on disk are these fractions of that.
const ITEMS_IN_MEMORY: usize = 1 << 18;
const QUEUE_SHARE: usize = 16;
const BLOCK_SHARE: usize = 512;

/// Storage for the items that do not fit in memory. The engine provides it, since this crate does no I/O.
pub trait Disk: Send + Sync {
    /// Returns the position of the bytes.
    fn append(&self, bytes: &[u8]) -> std::io::Result<u64>;
    fn read(&self, position: u64, into: &mut [u8]) -> std::io::Result<()>;
}

pub trait Item: Serialize + DeserializeOwned {}
impl<T: Serialize + DeserializeOwned> Item for T {}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct SpillError(String);

/// Makes queues and sorters that share one disk. A disk error loses items silently, so a caller must call `check`
/// before it trusts any result.
#[derive(Clone)]
pub struct Spill {
    disk: Arc<dyn Disk>,
    items_in_memory: usize,
    failure: Arc<OnceLock<SpillError>>,
}

impl Spill {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self::with_room_for(ITEMS_IN_MEMORY, disk)
    }

    pub fn with_room_for(items_in_memory: usize, disk: Arc<dyn Disk>) -> Self {
        Self { disk, items_in_memory, failure: Arc::default() }
    }

    pub fn check(&self) -> Result<(), SpillError> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn queue<T: Item>(&self) -> Queue<T> {
        let (front, blocks, back) = Default::default();
        Queue { spill: self.clone(), room: self.items_in_memory / QUEUE_SHARE, front, blocks, back, len: 0 }
    }

    pub fn sorter<T: Item + Ord>(&self) -> Sorter<T> {
        Sorter { spill: self.clone(), held: Vec::new(), runs: Vec::new() }
    }

    fn block_items(&self) -> usize {
        (self.items_in_memory / BLOCK_SHARE).max(2)
    }

    fn write<T: Item>(&self, items: &[T]) -> Option<Block> {
        self.write_bytes(&self.noting(postcard::to_allocvec(items))?)
    }

    fn read<T: Item>(&self, block: Block) -> Option<VecDeque<T>> {
        self.noting(postcard::from_bytes(&self.read_bytes(block)?))
    }

    pub fn write_bytes(&self, bytes: &[u8]) -> Option<Block> {
        self.check().ok()?;
        Some(Block { position: self.noting(self.disk.append(bytes))?, bytes: bytes.len() })
    }

    pub fn read_bytes(&self, block: Block) -> Option<Vec<u8>> {
        let mut bytes = vec![0; block.bytes];
        self.noting(self.disk.read(block.position, &mut bytes)).map(|()| bytes)
    }

    fn noting<T>(&self, result: Result<T, impl ToString>) -> Option<T> {
        result.map_err(|error| self.failure.set(SpillError(error.to_string()))).ok()
    }
}

/// Where some bytes lie on the disk.
#[derive(Clone, Copy)]
pub struct Block {
    position: u64,
    bytes: usize,
}

/// First in, first out: iterating takes the items away.
pub struct Queue<T> {
    spill: Spill,
    room: usize,
    front: VecDeque<T>,
    blocks: VecDeque<Block>,
    back: Vec<T>,
    len: u64,
}

impl<T: Item> Queue<T> {
    #[inline]
    pub fn push(&mut self, item: T) {
        self.len += 1;
        if self.front.len() < self.room && self.blocks.is_empty() && self.back.is_empty() {
            return self.front.push_back(item);
        }
        self.back.push(item);
        if self.back.len() >= self.spill.block_items() {
            self.blocks.extend(self.spill.write(&self.back));
            self.back.clear();
        }
    }

    /// Fails if a disk error has lost items, so that iterating has ended early.
    pub fn check(&self) -> Result<(), SpillError> {
        self.spill.check()
    }

    pub fn held(&self) -> u64 {
        self.len
    }

    pub fn next_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        if self.front.is_empty() && self.len > 0 {
            self.refill();
        }
        self.front.front().is_some_and(wanted).then(|| self.next()).flatten()
    }

    #[cold]
    fn refill(&mut self) {
        self.front = match self.blocks.pop_front() {
            Some(block) => self.spill.read(block).unwrap_or_default(),
            None => std::mem::take(&mut self.back).into(),
        };
        if self.front.is_empty() {
            (self.len, self.blocks, self.back) = Default::default();
        }
    }
}

impl<T: Item> Iterator for Queue<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        if self.front.is_empty() && self.len > 0 {
            self.refill();
        }
        self.len = self.len.saturating_sub(1);
        self.front.pop_front()
    }
}

pub struct Sorter<T> {
    spill: Spill,
    held: Vec<T>,
    runs: Vec<Queue<T>>,
}

impl<T: Item + Ord> Sorter<T> {
    #[inline]
    pub fn push(&mut self, item: T) {
        self.held.push(item);
        if self.held.len() >= self.spill.items_in_memory {
            self.write_run();
        }
    }

    /// Takes all items out in order, and leaves the sorter empty.
    pub fn sorted(&mut self) -> Sorted<T> {
        if !self.runs.is_empty() {
            self.write_run();
        }
        let (mut held, mut runs) = (std::mem::take(&mut self.held), std::mem::take(&mut self.runs));
        held.shrink_to_fit();
        held.sort_unstable();
        let heads = runs.iter_mut().enumerate().filter_map(|(index, run)| Some(Reverse((run.next()?, index))));
        Sorted { held: held.into_iter(), heads: heads.collect(), runs }
    }

    fn write_run(&mut self) {
        self.held.sort_unstable();
        let blocks = self.held.chunks(self.spill.block_items()).filter_map(|items| self.spill.write(items)).collect();
        self.runs.push(Queue { blocks, len: self.held.len() as u64, ..self.spill.queue() });
        self.held.clear();
    }
}

pub struct Sorted<T> {
    held: std::vec::IntoIter<T>,
    heads: BinaryHeap<Reverse<(T, usize)>>,
    runs: Vec<Queue<T>>,
}

impl<T: Item + Ord> Iterator for Sorted<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let Some(mut least) = self.heads.peek_mut() else { return self.held.next() };
        Some(match self.runs[least.0.1].next() {
            Some(next) => std::mem::replace(&mut least.0.0, next),
            None => PeekMut::pop(least).0.0,
        })
    }
}
