//! Which ranges the next fetch is for, and how much it asks of each.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::time::Instant;

use super::{Meter, ScanRange};
use crate::Topology;

/// A fetch is for at most this many of the ranges that have waited longest.
const MOST_A_FETCH: usize = 256;
const LEAST_ASK: usize = 64 << 10;

pub(super) struct RangeState<V> {
    pub range: ScanRange,
    pub visitor: V,
    pub leader: Option<i32>,
    /// Whether the range's last fetch made progress.
    pub made_progress: bool,
    pub stuck_since: Option<Instant>,
    position: usize,
}

/// Totals over a reply's whole batches.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ReplyStats {
    pub bytes: usize,
    pub offsets: u64,
    pub largest_batch: usize,
}

/// What the replies so far suggest of the next.
pub(super) struct FetchSizes {
    meter: Arc<Meter>,
    usual_request_bytes: usize,
    /// 0 before the first reply.
    bytes_an_offset: AtomicUsize,
    largest_batch: AtomicUsize,
}

impl FetchSizes {
    pub fn request_bytes(&self) -> usize {
        self.meter.request_bytes(self.usual_request_bytes)
    }

    pub fn new(meter: Arc<Meter>, usual_request_bytes: usize) -> Self {
        Self { meter, usual_request_bytes, bytes_an_offset: 0.into(), largest_batch: LEAST_ASK.into() }
    }

    pub fn learn(&self, stats: ReplyStats) {
        if stats.offsets > 0 {
            self.bytes_an_offset.store((stats.bytes as u64).div_ceil(stats.offsets) as usize, Relaxed);
            self.largest_batch.fetch_max(stats.largest_batch, Relaxed);
        }
    }

    /// A broker does not know where a range ends, and what it sends beyond that is wasted.
    pub fn ask(&self, range: &ScanRange) -> usize {
        self.expected(range).saturating_add(2 * self.largest_batch.load(Relaxed)).min(self.request_bytes())
    }

    fn expected(&self, range: &ScanRange) -> usize {
        let each = Some(self.bytes_an_offset.load(Relaxed)).filter(|bytes| *bytes > 0).unwrap_or(1024);
        usize::try_from(range.left()).unwrap_or(usize::MAX).saturating_mul(each)
    }
}

pub(super) struct FetchQueue<V> {
    /// By leader and isolation level, since a fetch has one of each.
    waiting: BTreeMap<(Option<i32>, bool), VecDeque<RangeState<V>>>,
    /// The turns under way, by leader.
    busy: BTreeMap<Option<i32>, usize>,
    ended: Vec<RangeState<V>>,
    turns: usize,
}

impl<V> FetchQueue<V> {
    pub fn new(topology: &Topology, ranges: Vec<(ScanRange, V)>, turns: usize) -> Self {
        let mut all = Self { waiting: BTreeMap::new(), busy: BTreeMap::new(), ended: Vec::new(), turns };
        for (position, (range, visitor)) in ranges.into_iter().enumerate() {
            let leader = topology.partitions[range.partition].leader;
            all.add(RangeState { range, visitor, leader, made_progress: true, stuck_since: None, position });
        }
        all
    }

    /// Takes enough ranges to fill a reply, from the broker with the fewest fetches under way, so that one which hangs
    /// holds up no other.
    pub fn take(&mut self, sizes: &FetchSizes) -> Option<(Option<i32>, Vec<RangeState<V>>)> {
        let load = |leader: &Option<i32>| self.busy.get(leader).copied().unwrap_or(0);
        let queues = self.waiting.iter_mut().filter(|(_, queue)| !queue.is_empty());
        let (&(leader, _), queue) =
            queues.min_by_key(|((leader, _), queue)| (load(leader), std::cmp::Reverse(queue.len())))?;
        let (mut states, mut passed_over, mut bytes): (Vec<RangeState<V>>, _, usize) = (Vec::new(), Vec::new(), 0);
        let share = queue.len().div_ceil(self.turns).clamp(16, MOST_A_FETCH);
        while bytes < sizes.request_bytes()
            && states.len() + passed_over.len() < share
            && let Some(state) = queue.pop_front()
        {
            // A fetch can name a partition only once.
            if states.iter().any(|other| other.range.partition == state.range.partition) {
                passed_over.push(state);
            } else {
                bytes = bytes.saturating_add(sizes.expected(&state.range));
                states.push(state);
            }
        }
        queue.extend(passed_over);
        states.sort_unstable_by_key(|state| state.range.partition);
        *self.busy.entry(leader).or_default() += 1;
        Some((leader, states))
    }

    pub fn give_back(&mut self, leader: Option<i32>, states: Vec<RangeState<V>>) {
        self.busy.entry(leader).and_modify(|turns| *turns -= 1);
        states.into_iter().for_each(|state| self.add(state));
    }

    pub fn is_idle(&self) -> bool {
        self.busy.values().all(|turns| *turns == 0)
    }

    pub fn take_ranges(&mut self) -> Vec<(ScanRange, V)> {
        self.ended.extend(std::mem::take(&mut self.waiting).into_values().flatten());
        self.ended.sort_unstable_by_key(|state| state.position);
        self.ended.drain(..).map(|state| (state.range, state.visitor)).collect()
    }

    fn add(&mut self, state: RangeState<V>) {
        if state.range.left() == 0 || state.range.failure.is_some() {
            return self.ended.push(state);
        }
        let queue = self.waiting.entry((state.leader, state.range.read_committed)).or_default();
        if state.made_progress || state.stuck_since.is_some() {
            queue.push_back(state)
        } else {
            queue.push_front(state)
        }
    }
}
