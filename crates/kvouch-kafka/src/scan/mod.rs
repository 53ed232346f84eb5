//! Reads ranges of partitions from end to end: from all their leaders at once, and decoding on every core.
//!
//! A turn fetches for some ranges from one broker, and then decodes the reply. There are more turns
//! under way than cores, so some wait for the network while the others decode. Each holds at most one reply, which bounds memory.

mod decode;
mod meter;
mod queue;
mod range;
mod session;
mod streaming;

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::Offset;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;

pub use self::meter::Meter;
use self::queue::{FetchQueue, FetchSizes, RangeState};
pub use self::range::{ScanRange, Visitor};
pub use self::session::{SessionFailures, Sessions};
use self::streaming::{Answer, SpareBuffer};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{Ask, fetch};
use crate::{Cluster, Topology};

/// The memory for replies, which the turns under way share.
const REPLY_BYTES_IN_ALL: usize = 16 << 20;
const TURNS: Range<usize> = 4..12;
/// A range of fewer offsets is not worth dividing.
const SHORTEST_PIECE: u64 = 50_000;
/// How long a quota may keep a range from any progress, as one does that is too small for a single batch.
const QUOTA_PATIENCE: Duration = Duration::from_secs(300);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct ScanOptions {
    pub meter: Arc<Meter>,
    /// Fetch sessions are for a scan that goes on for ever. Any other opens none, since a session could evict a real consumer's.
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
pub fn split_range(offsets: Range<Offset>, total: u64) -> impl Iterator<Item = Range<Offset>> {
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
    sizes: FetchSizes,
    slots: usize,
    queue: Mutex<FetchQueue<V>>,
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
        let slots = most_turns();
        let scan = Arc::new(Scan {
            cluster: self.clone(),
            topology: topology.clone(),
            options: options.clone(),
            sizes: FetchSizes::new(options.meter.clone(), REPLY_BYTES_IN_ALL / slots),
            slots,
            queue: Mutex::new(FetchQueue::new(topology, ranges, slots)),
            turn_ended: Notify::new(),
        });
        (0..slots).map(|slot| scan.clone().work(slot)).collect::<JoinSet<()>>().join_all().await;
        scan.queue.lock().take_ranges()
    }
}

impl<V: Visitor> Scan<V> {
    async fn work(self: Arc<Self>, slot: usize) {
        let spare = SpareBuffer::default();
        while self.options.until.is_none_or(|until| Instant::now() < until)
            && self.options.meter.affords(self.slots * self.sizes.request_bytes())
        {
            let turn_ended = self.turn_ended.notified();
            let (taken, is_idle) = {
                let mut queue = self.queue.lock();
                (queue.take(&self.sizes), queue.is_idle())
            };
            match taken {
                Some((leader, mut states)) => {
                    self.turn((slot, &spare), leader, &mut states).await;
                    self.queue.lock().give_back(leader, states);
                    self.turn_ended.notify_waiters();
                }
                None if is_idle => return,
                None => turn_ended.await,
            }
        }
    }

    async fn turn(&self, (slot, spare): (usize, &SpareBuffer), leader: Option<i32>, states: &mut [RangeState<V>]) {
        let ask = |state: &RangeState<V>| {
            (state.range.partition, Ask { offset: state.range.next, most_bytes: self.sizes.ask(&state.range) })
        };
        let wanted: Vec<(usize, Ask)> = states.iter().map(ask).collect();
        let read_committed = states.iter().all(|state| state.range.read_committed);
        let (asked, answer) =
            (self.sizes.request_bytes(), self.fetch((slot, spare), leader, &wanted, read_committed).await);
        let before: u64 = states.iter().map(|state| state.range.left()).sum();
        let (is_throttled, stats) = match answer.unwrap_or_else(|error| Answer::Whole(vec![Err(error); states.len()])) {
            Answer::Whole(answers) => {
                (answers.iter().flatten().any(|fetched| fetched.throttled), decode::reply(states, answers))
            }
            Answer::Streamed(reply) => (false, decode::streamed(&mut states[0], *reply, spare).await),
        };
        self.sizes.learn(stats);
        self.options.meter.follow_quota(asked, is_throttled);
        let advance = before - states.iter().map(|state| state.range.left()).sum::<u64>();
        self.options.meter.add_offsets(advance);
        // Some range of a fetch always gets a batch, if there is one.
        if advance == 0 {
            let no_records = || match is_throttled {
                true => Error::new(ErrorKind::Throttled, "the client's quota on the broker lets no records through"),
                false => Error::new(ErrorKind::Moved, "the broker sends no records below the end that it has named"),
            };
            states
                .iter_mut()
                .filter(|state| state.range.failure.is_none())
                .for_each(|state| state.range.failure = Some(no_records()));
        }
        if states.iter().any(|state| state.range.failure.is_some()) {
            self.recover(states).await;
        }
    }

    async fn fetch(
        &self,
        (slot, spare): (usize, &SpareBuffer),
        leader: Option<i32>,
        wanted: &[(usize, Ask)],
        read_committed: bool,
    ) -> Result<Answer> {
        let leader = leader.ok_or_else(|| Error::new(ErrorKind::Moved, "there is no leader"))?;
        let (broker, bytes) = (self.cluster.broker(leader)?, self.sizes.request_bytes());
        self.options.meter.reserve(bytes).await;
        let topology = &self.topology;
        let answer = match (&self.options.sessions, wanted) {
            (Some(sessions), _) => {
                sessions.fetch(leader, &broker, topology, wanted, bytes, read_committed).await.map(Answer::Whole)
            }
            (None, [one]) => streaming::fetch(&broker, (slot, spare), topology, *one, bytes, read_committed).await,
            (None, _) => fetch(&broker, slot, topology, wanted, bytes, read_committed).await.map(Answer::Whole),
        };
        self.options.meter.settle(bytes, answer.as_ref().map_or(0, Answer::bytes));
        answer
    }

    /// Clears each failure that may pass, and looks for the range's new leader.
    async fn recover(&self, states: &mut [RangeState<V>]) {
        let (mut retried, mut is_throttled) = (Vec::new(), false);
        for state in states {
            let Some(error) = state.range.failure.take() else { continue };
            let waited = state.stuck_since.get_or_insert_with(Instant::now).elapsed();
            match error.kind() {
                _ if error.is_transient() && waited < self.options.patience => retried.push(state),
                ErrorKind::Throttled if waited < QUOTA_PATIENCE && self.options.until.is_none() => is_throttled = true,
                ErrorKind::OutOfRange => {
                    let message = "retention or a truncation removed records while they were being read";
                    state.range.failure = Some(Error::new(ErrorKind::OutOfRange, message));
                }
                _ => state.range.failure = Some(error),
            }
        }
        if is_throttled || !retried.is_empty() {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        if retried.is_empty() {
            return;
        }
        self.cluster.reconnect().await;
        let partitions = retried.iter().map(|state| state.range.partition).collect();
        if let Ok(newer) = self.cluster.refresh(&self.topology, partitions).await {
            retried.into_iter().for_each(|state| state.leader = newer.leader_of(&self.topology, state.range.partition));
        }
    }
}
