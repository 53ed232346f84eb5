//! Which ranges the next fetch is for, and how much it asks of each.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::time::Instant;

use super::ScanRange;
use super::decode::Shape;
use crate::Topology;

/// A fetch is for at most this many of the ranges that have waited longest.
const MOST_A_FETCH: usize = 256;
const LEAST_ASK: usize = 64 << 10;

pub(super) struct Job<V> {
    pub range: ScanRange,
    pub visitor: V,
    pub leader: Option<i32>,
    /// Whether its last turn brought it anything.
    pub was_served: bool,
    pub stuck_since: Option<Instant>,
    position: usize,
}

/// What the replies so far suggest of the next.
pub(super) struct Sizes {
    pub request_bytes: usize,
    /// 0 before the first reply.
    bytes_an_offset: AtomicUsize,
    largest_batch: AtomicUsize,
}

impl Sizes {
    pub fn new(request_bytes: usize) -> Self {
        Self { request_bytes, bytes_an_offset: 0.into(), largest_batch: LEAST_ASK.into() }
    }

    pub fn learn(&self, shape: Shape) {
        if shape.offsets > 0 {
            self.bytes_an_offset.store((shape.bytes as u64).div_ceil(shape.offsets) as usize, Relaxed);
            self.largest_batch.fetch_max(shape.largest_batch, Relaxed);
        }
    }

    /// A broker does not know where a range ends, and what it sends beyond that is wasted.
    pub fn ask(&self, range: &ScanRange) -> usize {
        self.expected(range).saturating_add(2 * self.largest_batch.load(Relaxed)).min(self.request_bytes)
    }

    fn expected(&self, range: &ScanRange) -> usize {
        let each = Some(self.bytes_an_offset.load(Relaxed)).filter(|bytes| *bytes > 0).unwrap_or(1024);
        usize::try_from(range.left()).unwrap_or(usize::MAX).saturating_mul(each)
    }
}

pub(super) struct Agenda<V> {
    /// By leader and isolation level, since a fetch has one of each.
    waiting: BTreeMap<(Option<i32>, bool), VecDeque<Job<V>>>,
    /// The turns under way, by leader.
    busy: BTreeMap<Option<i32>, usize>,
    ended: Vec<Job<V>>,
    turns: usize,
}

impl<V> Agenda<V> {
    pub fn new(topology: &Topology, ranges: Vec<(ScanRange, V)>, turns: usize) -> Self {
        let mut agenda = Self { waiting: BTreeMap::new(), busy: BTreeMap::new(), ended: Vec::new(), turns };
        for (position, (range, visitor)) in ranges.into_iter().enumerate() {
            let leader = topology.partitions[range.partition].leader;
            agenda.add(Job { range, visitor, leader, was_served: true, stuck_since: None, position });
        }
        agenda
    }

    /// Enough to fill a reply, from the broker that has least to do for us. So one that hangs holds up no other.
    pub fn take(&mut self, sizes: &Sizes) -> Option<(Option<i32>, Vec<Job<V>>)> {
        let load = |leader: &Option<i32>| self.busy.get(leader).copied().unwrap_or(0);
        let queues = self.waiting.iter_mut().filter(|(_, queue)| !queue.is_empty());
        let (&(leader, _), queue) =
            queues.min_by_key(|((leader, _), queue)| (load(leader), std::cmp::Reverse(queue.len())))?;
        let (mut jobs, mut passed_over, mut bytes): (Vec<Job<V>>, _, usize) = (Vec::new(), Vec::new(), 0);
        let share = queue.len().div_ceil(self.turns).clamp(16, MOST_A_FETCH);
        while bytes < sizes.request_bytes
            && jobs.len() + passed_over.len() < share
            && let Some(job) = queue.pop_front()
        {
            // A fetch can name a partition only once.
            if jobs.iter().any(|other| other.range.partition == job.range.partition) {
                passed_over.push(job);
            } else {
                bytes = bytes.saturating_add(sizes.expected(&job.range));
                jobs.push(job);
            }
        }
        queue.extend(passed_over);
        jobs.sort_unstable_by_key(|job| job.range.partition);
        *self.busy.entry(leader).or_default() += 1;
        Some((leader, jobs))
    }

    pub fn give_back(&mut self, leader: Option<i32>, jobs: Vec<Job<V>>) {
        self.busy.entry(leader).and_modify(|turns| *turns -= 1);
        jobs.into_iter().for_each(|job| self.add(job));
    }

    pub fn is_idle(&self) -> bool {
        self.busy.values().all(|turns| *turns == 0)
    }

    pub fn take_ranges(&mut self) -> Vec<(ScanRange, V)> {
        self.ended.extend(std::mem::take(&mut self.waiting).into_values().flatten());
        self.ended.sort_unstable_by_key(|job| job.position);
        self.ended.drain(..).map(|job| (job.range, job.visitor)).collect()
    }

    fn add(&mut self, job: Job<V>) {
        if job.range.left() == 0 || job.range.failure.is_some() {
            return self.ended.push(job);
        }
        let queue = self.waiting.entry((job.leader, job.range.read_committed)).or_default();
        if job.was_served || job.stuck_since.is_some() { queue.push_back(job) } else { queue.push_front(job) }
    }
}
