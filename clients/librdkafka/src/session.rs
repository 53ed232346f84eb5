//! Cuts what one client sees into numbered receipts. Its lock is never held for encoding or I/O.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use kvouch_core::audit::receipt::{GOODBYE, HELLO, REPORT, Receipt};
use parking_lot::{Condvar, Mutex};

use crate::entry::Record;
use crate::pending_receipt::PendingReceipt;
use crate::phantoms::Phantoms;

/// Receipts that may wait for the reporter. With [`FULL_BYTES`](crate::pending_receipt::FULL_BYTES), it bounds memory.
pub const MOST_WAITING: usize = 16;

const LONGEST_TOPIC_NAME: usize = 249;
/// The next batch may look like more of the last, so the clock is read again after this many.
const MOST_ALIKE: u64 = 16;

/// Milliseconds since 1970.
pub trait Clock: Send + 'static {
    fn now(&mut self) -> i64;

    /// For a record with this timestamp. It may trail [`Self::now`] a little, to be cheaper.
    fn now_for(&mut self, _timestamp: i64) -> i64 {
        self.now()
    }
}

/// A span that has ended.
#[derive(Debug)]
pub struct Span {
    pub kind: i32,
    sequence: u64,
    from: u64,
    until: u64,
    unrecorded: u64,
    pending: PendingReceipt,
}

pub struct Session<C> {
    /// The fields that all of its receipts share.
    envelope: Receipt,
    receipts_topic: Vec<u8>,
    state: Mutex<State<C>>,
    cut: Condvar,
}

/// A batch is acknowledged at once, so its records that share a timestamp share a reading of the clock.
struct Batch {
    /// The topic's handle, the partition, the offset and the timestamp of such a record.
    next: (usize, u32, u64, i64),
    now_ms: i64,
}

struct State<C> {
    clock: C,
    pending: PendingReceipt,
    phantoms: Phantoms,
    /// Only while its last record is the last thing in the pending receipt.
    batch: Option<Batch>,
    waiting: VecDeque<Span>,
    sequence: u64,
    covered_until: u64,
    unrecorded: u64,
    due_at: Instant,
    closed: bool,
}

impl<C: Clock> Session<C> {
    pub fn new(mut envelope: Receipt, receipts_topic: &str, mut clock: C) -> Self {
        envelope.started_at = clock.now().max(0) as u64;
        let state = State {
            clock,
            pending: PendingReceipt::new(envelope.window_ms),
            phantoms: Phantoms::default(),
            batch: None,
            waiting: VecDeque::new(),
            sequence: 0,
            covered_until: envelope.started_at,
            unrecorded: 0,
            due_at: Instant::now(),
            closed: false,
        };
        let session =
            Self { envelope, receipts_topic: receipts_topic.into(), state: Mutex::new(state), cut: Condvar::new() };
        session.cut(&mut session.state.lock(), HELLO);
        session
    }

    pub fn id(&self) -> &[u8] {
        &self.envelope.session
    }

    /// `handle` stands for the topic while its batch lasts. `offset` is librdkafka's, and takes the place of the record's.
    pub fn acknowledged(&self, handle: usize, record: Record<'_>, offset: i64) {
        self.enter(record.topic, 1, |state| {
            let Some(offset) = state.phantoms.real(record.topic, record.partition, offset) else {
                return state.pending.without_offset(record.topic);
            };
            let (record, now_ms) = (Record { offset, ..record }, state.clock.now_for(record.timestamp));
            state.pending.add(&record, now_ms);
            state.batch = Some(Batch { next: (handle, record.partition, offset + 1, record.timestamp), now_ms });
        });
    }

    /// Enters a record if it follows the last in its batch, without a look at the clock or at its topic's name, and
    /// returns whether it did. A busy producer spends its time here.
    #[inline]
    pub fn acknowledged_alike(&self, handle: usize, record: &Record<'_>) -> bool {
        if record.offset.is_multiple_of(MOST_ALIKE) {
            return false;
        }
        let State { batch, pending, .. } = &mut *self.state.lock();
        let place = (handle, record.partition, record.offset, record.timestamp);
        let Some(batch) = batch.as_mut().filter(|batch| batch.next == place) else { return false };
        pending.add_alike(record, batch.now_ms);
        batch.next.2 += 1;
        true
    }

    pub fn failed(&self, topic: &[u8]) {
        self.enter(topic, 1, |state| state.pending.in_doubt(topic));
    }

    #[inline]
    pub fn received(&self, record: Record<'_>) {
        self.enter(record.topic, 1, |state| state.pending.add(&record, state.clock.now_for(record.timestamp)));
    }

    pub fn committed(&self, topic: &[u8], partition: u32, offset: u64) {
        self.enter(topic, 0, |state| state.pending.commit(topic, partition, offset));
    }

    /// Owns up to a record that could not be entered, so that nobody is accused of skipping it.
    pub fn missed(&self) {
        self.state.lock().unrecorded += 1;
    }

    pub fn close(&self) {
        let state = &mut self.state.lock();
        if !std::mem::replace(&mut state.closed, true) {
            self.cut(state, GOODBYE);
        }
    }

    /// Waits for at most `patience` until a span has ended or a report is due. The goodbye is the last.
    pub fn next(&self, patience: Duration) -> Option<Span> {
        let mut state = self.state.lock();
        let wait = patience.min(state.due_at.saturating_duration_since(Instant::now()));
        self.cut.wait_while_for(&mut state, |state| state.waiting.is_empty(), wait);
        if state.waiting.is_empty() && !state.closed && Instant::now() >= state.due_at {
            self.cut(&mut state, REPORT);
        }
        state.waiting.pop_front()
    }

    pub fn receipt(&self, span: Span, cluster_id: &str, dropped_receipts: u64) -> Receipt {
        Receipt {
            kind: span.kind,
            sequence: span.sequence,
            covers_from: span.from,
            covers_until: span.until,
            unrecorded: span.unrecorded,
            topics: span.pending.into_messages(),
            cluster_id: cluster_id.to_owned(),
            dropped_receipts,
            ..self.envelope.clone()
        }
    }

    #[inline]
    fn enter(&self, topic: &[u8], records: u64, write: impl FnOnce(&mut State<C>)) {
        // A send to such a name fails, and the name could outgrow a receipt.
        if topic == self.receipts_topic || topic.len() > LONGEST_TOPIC_NAME {
            return;
        }
        let state = &mut self.state.lock();
        state.batch = None;
        if state.pending.is_full() {
            if state.closed || state.waiting.len() >= MOST_WAITING {
                state.unrecorded += records;
                return;
            }
            self.cut(state, REPORT);
        }
        write(state);
    }

    fn cut(&self, state: &mut State<C>, kind: i32) {
        let from = state.covered_until;
        let until = if kind == HELLO { from } else { from.max(state.clock.now().max(0) as u64) };
        let pending = std::mem::replace(&mut state.pending, PendingReceipt::new(self.envelope.window_ms));
        let unrecorded = std::mem::take(&mut state.unrecorded);
        state.waiting.push_back(Span { kind, sequence: state.sequence, from, until, unrecorded, pending });
        state.batch = None;
        state.sequence += 1;
        state.covered_until = until;
        state.due_at = Instant::now() + Duration::from_millis(self.envelope.interval_ms.into());
        self.cut.notify_all();
    }
}
