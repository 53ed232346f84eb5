//! Reads ranges of partitions from end to end: from all their leaders at once, and decoding on every core.
//!
//! A turn fetches for some ranges from one broker, and then decodes the reply on a thread of its own. There are more turns
//! under way than cores, so some wait for the network while the others decode. Each holds one reply, which bounds memory.

mod agenda;
mod decode;
mod meter;
mod session;

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kvouch_core::finding::Census;
use kvouch_core::{Offset, Text};
use tokio::time::Instant;

use self::agenda::{Agenda, Job, Sizes};
pub use self::meter::Meter;
pub use self::session::{SessionFailures, Sessions};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{Ask, Fetched, fetch};
use crate::records::Record;
use crate::{Cluster, Topology};

const REQUEST_BYTES: usize = 2 << 20;
const TURNS: Range<usize> = 4..12;
/// A range of fewer offsets is not worth dividing.
const SHORTEST_PIECE: u64 = 50_000;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Is shown one range's records, in order.
pub trait Visitor: Send + 'static {
    /// Only a `read_committed` range tells aborted records from others.
    fn visit(&mut self, record: &Record<'_>, aborted: bool);

    /// No record will come until the next fetch.
    fn rest(&mut self) {}
}

/// What is left to read of one partition.
#[derive(Debug, Clone)]
pub struct ScanRange {
    /// An index of `Topology::partitions`.
    pub partition: usize,
    /// Everything below this has been read.
    pub next: Offset,
    pub end: Offset,
    pub read_committed: bool,
    pub census: Census,
    /// Why the scan stopped short, unless it only ran out of time.
    pub failure: Option<Error>,
}

impl ScanRange {
    pub fn new(partition: usize, offsets: Range<Offset>, read_committed: bool) -> Self {
        Self {
            partition,
            next: offsets.start,
            end: offsets.end,
            read_committed,
            census: Census::default(),
            failure: None,
        }
    }

    fn left(&self) -> u64 {
        self.end.past(self.next)
    }
}

#[derive(Clone)]
pub struct ScanOptions {
    pub meter: Arc<Meter>,
    /// For a scan that goes on for ever. Any other must open none, since it could evict a real consumer's.
    pub sessions: Option<Arc<Sessions>>,
    /// How long a range may go without progress, as it does while a leader is elected.
    pub patience: Duration,
    /// No fetch starts after this.
    pub until: Option<Instant>,
}

fn most_turns() -> usize {
    (2 * std::thread::available_parallelism().map_or(1, NonZeroUsize::get)).clamp(TURNS.start, TURNS.end)
}

/// Divides one of several ranges, which have `total` offsets, so that even a single partition keeps every core busy.
pub fn pieces(offsets: Range<Offset>, total: u64) -> impl Iterator<Item = Range<Offset>> {
    let size = offsets.end.past(offsets.start);
    let count =
        if size < 2 * SHORTEST_PIECE { 1 } else { size.div_ceil((total / most_turns() as u64).max(SHORTEST_PIECE)) };
    let edge = move |index: u64| offsets.start.plus((u128::from(size) * u128::from(index) / u128::from(count)) as u64);
    (0..count).map(move |index| edge(index)..edge(index + 1))
}

struct Scan<'a> {
    cluster: &'a Cluster,
    topology: &'a Topology,
    options: &'a ScanOptions,
    sizes: Sizes,
    lanes: usize,
    fetches: AtomicUsize,
}

impl Cluster {
    /// Returns the ranges in the same order, each advanced as far as the scan got.
    pub async fn scan<V: Visitor>(
        &self,
        topology: &Topology,
        ranges: Vec<(ScanRange, V)>,
        options: &ScanOptions,
    ) -> Vec<(ScanRange, V)> {
        let (turns, sizes) = (most_turns(), Sizes::new(options.meter.request_bytes(REQUEST_BYTES)));
        let scan = Scan { cluster: self, topology, options, sizes, lanes: turns, fetches: AtomicUsize::new(0) };
        let mut agenda = Agenda::new(topology, ranges, turns);
        let mut under_way = FuturesUnordered::new();
        loop {
            while under_way.len() < turns
                && options.until.is_none_or(|until| Instant::now() < until)
                && let Some((leader, jobs)) = agenda.take(&scan.sizes)
            {
                let scan = &scan;
                under_way.push(async move { (leader, scan.turn(leader, jobs).await) });
            }
            let Some((leader, jobs)) = under_way.next().await else { return agenda.into_ranges() };
            agenda.give_back(leader, jobs);
        }
    }
}

impl Scan<'_> {
    async fn turn<V: Visitor>(&self, leader: Option<i32>, jobs: Vec<Job<V>>) -> Vec<Job<V>> {
        let answers =
            self.fetch(leader, &jobs).await.unwrap_or_else(|error| jobs.iter().map(|_| Err(error.clone())).collect());
        let is_throttled = answers.iter().flatten().any(|fetched| fetched.throttled);
        let before: u64 = jobs.iter().map(|job| job.range.left()).sum();
        let decoding = tokio::task::spawn_blocking(move || decode::reply(jobs, answers)).await;
        let (mut jobs, shape) = decoding.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        self.sizes.learn(shape);
        let advance = before - jobs.iter().map(|job| job.range.left()).sum::<u64>();
        self.options.meter.add_offsets(advance);
        // Some range of a fetch always gets a batch, if there is one.
        if advance == 0 && !is_throttled {
            let barren = || Error::new(ErrorKind::Moved, "the broker sends no records below the end that it has named");
            jobs.iter_mut()
                .filter(|job| job.range.failure.is_none())
                .for_each(|job| job.range.failure = Some(barren()));
        }
        if jobs.iter().any(|job| job.range.failure.is_some()) {
            self.recover(&mut jobs).await;
        }
        jobs
    }

    /// Answers in the order of the jobs, which is also that in which the broker fills its reply.
    async fn fetch<V>(&self, leader: Option<i32>, jobs: &[Job<V>]) -> Result<Vec<Result<Fetched>>> {
        let leader = leader.ok_or_else(|| Error::new(ErrorKind::Moved, "there is no leader"))?;
        let (broker, bytes) = (self.cluster.broker(leader)?, self.sizes.request_bytes);
        let ask = |job: &Job<V>| {
            (job.range.partition, Ask { offset: job.range.next, most_bytes: self.sizes.ask(&job.range) })
        };
        let wanted: Vec<(usize, Ask)> = jobs.iter().map(ask).collect();
        let read_committed = jobs.iter().all(|job| job.range.read_committed);
        self.options.meter.reserve(bytes).await;
        let answers = match &self.options.sessions {
            Some(sessions) => sessions.fetch(leader, &broker, self.topology, &wanted, bytes, read_committed).await,
            None => {
                let lane = self.fetches.fetch_add(1, Ordering::Relaxed) % self.lanes;
                fetch(&broker, lane, self.topology, &wanted, bytes, read_committed).await
            }
        };
        self.options.meter.settle(bytes, answers.iter().flatten().flatten().map(|fetched| fetched.batches.len()).sum());
        answers
    }

    /// Clears each failure that may pass, and looks for the range's new leader.
    async fn recover<V>(&self, jobs: &mut [Job<V>]) {
        let mut retried = Vec::new();
        for job in jobs {
            let Some(error) = job.range.failure.take() else { continue };
            let waited = job.stuck_since.get_or_insert_with(Instant::now).elapsed();
            match error.kind() {
                ErrorKind::Moved | ErrorKind::Unreachable | ErrorKind::TimedOut if waited < self.options.patience => {
                    retried.push(job)
                }
                ErrorKind::OutOfRange => {
                    let message = "retention or a truncation removed records while they were being read";
                    job.range.failure = Some(Error::new(ErrorKind::OutOfRange, message));
                }
                _ => job.range.failure = Some(error),
            }
        }
        if retried.is_empty() {
            return;
        }
        tokio::time::sleep(RETRY_PAUSE).await;
        self.cluster.revive().await;
        let mut names: Vec<Text> =
            retried.iter().map(|job| self.topology.topic_of(job.range.partition).name.clone()).collect();
        names.sort_unstable();
        names.dedup();
        if let Ok(newer) = self.cluster.topology(Some(&names)).await {
            retried.into_iter().for_each(|job| job.leader = newer.leader_of(self.topology, job.range.partition));
        }
    }
}
