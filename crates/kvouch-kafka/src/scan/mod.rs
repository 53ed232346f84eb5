//! Reads ranges of partitions from end to end: from all their leaders at once, and decoding on every core.
//!
//! A turn fetches for some ranges from one broker, and then decodes the reply. There are more turns
//! under way than cores, so some wait for the network while the others decode. Each holds at most one reply, which bounds memory.

mod agenda;
mod decode;
mod flow;
mod meter;
mod session;

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kvouch_core::finding::Census;
use kvouch_core::{Offset, Text};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::agenda::{Agenda, Job, Sizes};
use self::flow::{Answer, Spare};
pub use self::meter::Meter;
pub use self::session::{SessionFailures, Sessions};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{Ask, fetch};
use crate::records::Record;
use crate::{Cluster, Topology};

/// Shared among the turns under way.
const REPLY_BYTES_IN_ALL: usize = 16 << 20;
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

    /// Its range then ends where the last fetch did.
    fn has_enough(&self) -> bool {
        false
    }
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

struct Scan<V> {
    cluster: Arc<Cluster>,
    topology: Arc<Topology>,
    options: ScanOptions,
    sizes: Sizes,
    agenda: Mutex<Agenda<V>>,
    turn_ended: Notify,
}

impl Cluster {
    /// Returns the ranges in the same order, each advanced as far as the scan got. It decodes on the runtime's threads.
    pub async fn scan<V: Visitor>(
        self: &Arc<Self>,
        topology: &Arc<Topology>,
        ranges: Vec<(ScanRange, V)>,
        options: &ScanOptions,
    ) -> Vec<(ScanRange, V)> {
        let lanes = most_turns();
        let scan = Arc::new(Scan {
            cluster: self.clone(),
            topology: topology.clone(),
            options: options.clone(),
            sizes: Sizes::new(options.meter.request_bytes(REPLY_BYTES_IN_ALL / lanes)),
            agenda: Mutex::new(Agenda::new(topology, ranges, lanes)),
            turn_ended: Notify::new(),
        });
        (0..lanes).map(|lane| scan.clone().work(lane)).collect::<JoinSet<()>>().join_all().await;
        scan.agenda().take_ranges()
    }
}

impl<V: Visitor> Scan<V> {
    async fn work(self: Arc<Self>, lane: usize) {
        let spare = Spare::default();
        while self.options.until.is_none_or(|until| Instant::now() < until) {
            let turn_ended = self.turn_ended.notified();
            let (taken, is_idle) = {
                let mut agenda = self.agenda();
                (agenda.take(&self.sizes), agenda.is_idle())
            };
            match taken {
                Some((leader, mut jobs)) => {
                    self.turn((lane, &spare), leader, &mut jobs).await;
                    self.agenda().give_back(leader, jobs);
                    self.turn_ended.notify_waiters();
                }
                None if is_idle => return,
                None => turn_ended.await,
            }
        }
    }

    fn agenda(&self) -> MutexGuard<'_, Agenda<V>> {
        self.agenda.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn turn(&self, (lane, spare): (usize, &Spare), leader: Option<i32>, jobs: &mut [Job<V>]) {
        let ask = |job: &Job<V>| {
            (job.range.partition, Ask { offset: job.range.next, most_bytes: self.sizes.ask(&job.range) })
        };
        let wanted: Vec<(usize, Ask)> = jobs.iter().map(ask).collect();
        let read_committed = jobs.iter().all(|job| job.range.read_committed);
        let answer = self.fetch((lane, spare), leader, &wanted, read_committed).await;
        let before: u64 = jobs.iter().map(|job| job.range.left()).sum();
        let (is_throttled, shape) = match answer.unwrap_or_else(|error| Answer::Whole(vec![Err(error); jobs.len()])) {
            Answer::Whole(answers) => {
                (answers.iter().flatten().any(|fetched| fetched.throttled), decode::reply(jobs, answers))
            }
            Answer::Flowing(flow) => (false, decode::flow(&mut jobs[0], *flow, spare).await),
        };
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
            self.recover(jobs).await;
        }
    }

    async fn fetch(
        &self,
        (lane, spare): (usize, &Spare),
        leader: Option<i32>,
        wanted: &[(usize, Ask)],
        read_committed: bool,
    ) -> Result<Answer> {
        let leader = leader.ok_or_else(|| Error::new(ErrorKind::Moved, "there is no leader"))?;
        let (broker, bytes) = (self.cluster.broker(leader)?, self.sizes.request_bytes);
        self.options.meter.reserve(bytes).await;
        let topology = &self.topology;
        let answer = match (&self.options.sessions, wanted) {
            (Some(sessions), _) => {
                sessions.fetch(leader, &broker, topology, wanted, bytes, read_committed).await.map(Answer::Whole)
            }
            (None, [one]) => flow::fetch(&broker, (lane, spare), topology, *one, bytes, read_committed).await,
            (None, _) => fetch(&broker, lane, topology, wanted, bytes, read_committed).await.map(Answer::Whole),
        };
        self.options.meter.settle(bytes, answer.as_ref().map_or(0, Answer::bytes));
        answer
    }

    /// Clears each failure that may pass, and looks for the range's new leader.
    async fn recover(&self, jobs: &mut [Job<V>]) {
        let mut retried = Vec::new();
        for job in jobs {
            let Some(error) = job.range.failure.take() else { continue };
            let waited = job.stuck_since.get_or_insert_with(Instant::now).elapsed();
            match error.kind() {
                _ if error.may_pass() && waited < self.options.patience => retried.push(job),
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
            retried.into_iter().for_each(|job| job.leader = newer.leader_of(&self.topology, job.range.partition));
        }
    }
}
