//! One client instance, from its hello to its goodbye, and the times for which its receipts are missing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::receipt::{self, Receipt};
use crate::Text;
use crate::named_enum::named_enum;

/// A session without a goodbye is taken to have ended this many intervals after its last receipt.
const SILENT_INTERVALS: i64 = 3;
/// However short the interval, a receipt may take this long to arrive.
const LEAST_SILENCE_MILLIS: i64 = 5000;

named_enum! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    pub enum Role {
        Producer => "producer",
        Consumer => "consumer",
    }
}

/// A span of time, in epoch milliseconds by a client's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Span {
    pub from: i64,
    pub until: i64,
}

impl Span {
    pub fn of(receipt: &Receipt) -> Self {
        Self { from: receipt.covers_from as i64, until: receipt.covers_until as i64 }
    }
}

/// A time in which a session may have handled records that no receipt reports.
#[derive(Debug, Clone, Copy)]
pub(super) struct ReceiptGap {
    pub session: usize,
    pub span: Span,
    /// Whether this is only the time since a running session's last receipt, which its next receipt will cover.
    pub is_fresh: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Session {
    pub role: Role,
    pub client_id: Text,
    pub group_id: Text,
    pub starts_at_latest: bool,
    pub idempotent: bool,
    pub transactional: bool,
    /// Whether the client has reported another cluster's id, so that its receipts do not count.
    pub is_foreign: bool,
    /// The earliest time at which the client was surely on the audited topic, and whether a receipt has mentioned any topic.
    pub on_topic_since: Option<i64>,
    pub has_any_topic: bool,
    /// Whether the client has reported records with timestamps from long before.
    pub backfills: bool,
    pub closed_at: Option<i64>,
    pub dropped_receipts: u64,
    pub unrecorded: u64,
    pub in_doubt: u64,
    pub without_offset: u64,
    started_at: i64,
    pub interval: i64,
    /// The sequence numbers received, as runs: from a run's first number to its last, and the time that it covers.
    received: BTreeMap<u64, (u64, Span)>,
    /// The spans of receipts in which the client could not record all that it handled.
    overflows: Vec<Span>,
}

impl Session {
    pub fn new(receipt: &Receipt) -> Self {
        Self {
            role: if receipt.role == receipt::PRODUCER { Role::Producer } else { Role::Consumer },
            client_id: receipt.client_id.as_str().into(),
            group_id: receipt.group_id.as_str().into(),
            starts_at_latest: receipt.starts_at_latest,
            idempotent: receipt.idempotent,
            transactional: receipt.transactional,
            is_foreign: false,
            on_topic_since: None,
            has_any_topic: false,
            backfills: false,
            closed_at: None,
            dropped_receipts: 0,
            unrecorded: 0,
            in_doubt: 0,
            without_offset: 0,
            started_at: receipt.started_at as i64,
            interval: receipt.interval_ms.into(),
            received: BTreeMap::new(),
            overflows: Vec::new(),
        }
    }

    /// Returns whether the receipt is new.
    pub fn admit(&mut self, receipt: &Receipt) -> bool {
        let (number, mut span) = (receipt.sequence, Span::of(receipt));
        let mut first = number;
        match self.received.range(..=number).next_back() {
            Some((_, (last, _))) if *last >= number => return false,
            Some((before, (last, covered))) if last + 1 == number => (first, span.from) = (*before, covered.from),
            _ => {}
        }
        let (last, until) =
            self.received.remove(&(number + 1)).map_or((number, span.until), |(last, next)| (last, next.until));
        self.received.insert(first, (last, Span { until, ..span }));
        self.closed_at = self.closed_at.or((receipt.kind == receipt::GOODBYE).then_some(span.until));
        self.dropped_receipts = self.dropped_receipts.max(receipt.dropped_receipts);
        self.unrecorded = self.unrecorded.saturating_add(receipt.unrecorded);
        self.overflows.extend((receipt.unrecorded > 0).then(|| Span::of(receipt)));
        self.has_any_topic |= !receipt.topics.is_empty();
        true
    }

    /// Whether the session may have written to the topic. A producer that has mentioned no topic yet may have died
    /// before its first report.
    pub fn may_produce(&self) -> bool {
        self.role == Role::Producer && !self.is_foreign && (self.has_topic() || !self.has_any_topic)
    }

    pub fn is_member_of(&self, group: &str) -> bool {
        self.role == Role::Consumer && !self.is_foreign && *self.group_id == *group
    }

    pub fn has_topic(&self) -> bool {
        self.on_topic_since.is_some()
    }

    /// The number of receipts that are missing before the last one received.
    pub fn missing_receipts(&self) -> u64 {
        let made = self.received.last_key_value().map_or(0, |(_, (last, _))| last + 1);
        made - self.received.iter().map(|(first, (last, _))| last + 1 - first).sum::<u64>()
    }

    /// Whether the client may still be running at this time.
    pub fn runs_at(&self, now: i64) -> bool {
        now <= self.life().until
    }

    pub fn life(&self) -> Span {
        Span { from: self.started_at, until: self.closed_at.unwrap_or_else(|| self.silence().until) }
    }

    pub fn receipt_gaps(&self, session: usize, now: i64) -> Vec<ReceiptGap> {
        let mut spans = self.overflows.clone();
        let mut told_until = self.started_at;
        for (first, (_, covered)) in &self.received {
            spans.extend((*first > 0).then_some(Span { from: told_until, until: covered.from }));
            told_until = covered.until;
        }
        let silence =
            self.closed_at.is_none().then(|| ReceiptGap { session, span: self.silence(), is_fresh: self.runs_at(now) });
        spans.into_iter().map(|span| ReceiptGap { session, span, is_fresh: false }).chain(silence).collect()
    }

    fn silence(&self) -> Span {
        let from = self.received.last_key_value().map_or(self.started_at, |(_, (_, covered))| covered.until);
        Span { from, until: from + (SILENT_INTERVALS * self.interval).max(LEAST_SILENCE_MILLIS) }
    }
}

pub(super) fn producers_receipt_gaps(sessions: &[Session], now: i64) -> Vec<ReceiptGap> {
    let producers = sessions.iter().enumerate().filter(|(_, session)| session.may_produce());
    producers.flat_map(|(index, session)| session.receipt_gaps(index, now)).collect()
}
