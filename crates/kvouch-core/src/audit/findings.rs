//! What an audit can find, and how neighbouring records become one finding.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::claims::JoinedLog;
use super::offset_run::{OffsetRun, RecordState};
use super::session::{Role, Session};
use crate::finding::{Counts, Kind};
use crate::spill::{Queue, Spill};
use crate::{Offset, OffsetRange, Text, words};

/// Stored by position: add new causes at the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    BeyondEnd,
    Replaced,
    Jumped,
    CommitMoved,
    OpenTransaction,
    ReceiptDue,
    Unreplicated,
    ReceiptMissing,
    MemberWithoutReceipts,
    NoReceipts,
    Differs,
    Deleted,
    BeforeStart,
    Unreadable,
    Truncated,
    Unread,
    Recreated,
}

impl Cause {
    /// The cause's stable name, and a sentence that explains it.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::BeyondEnd => ("beyond_end", "acknowledged, and the leader's log ends before it"),
            Self::Replaced => ("replaced", "acknowledged, and the log has another record at its offset"),
            Self::Jumped => ("jumped", "one consumer went past it, and no member that sends receipts received it"),
            Self::CommitMoved => {
                ("commit_moved", "no member that sends receipts received it: most likely the commit was reset")
            }
            Self::OpenTransaction => ("open_transaction", "an open transaction must end before this can be judged"),
            Self::ReceiptDue => ("receipt_due", "a producer that still runs may not have reported it yet"),
            Self::Unreplicated => ("unreplicated", "acknowledged, and not below the high watermark"),
            Self::ReceiptMissing => {
                ("receipt_missing", "a client that may have handled it has sent no receipt for that time")
            }
            Self::MemberWithoutReceipts => {
                ("member_without_receipts", "a consumer that sends no receipts may have received it")
            }
            Self::NoReceipts => ("no_receipts", "no receipts have been sent"),
            Self::Differs => ("differs", "the client saw other records at these offsets than the log has now"),
            Self::Deleted => {
                ("deleted", "deleted and never received, but it may have been a marker or an aborted record")
            }
            Self::BeforeStart => {
                ("before_start", "the group began this partition after it, although it was there to be read")
            }
            Self::Unreadable => ("unreadable", "the partition or the group could not be read"),
            Self::Truncated => ("truncated", "it was in the log, and has been cut off"),
            Self::Recreated => ("recreated", "acknowledged before the topic was deleted and created again"),
            Self::Unread => ("unread", "deleted before the audit could read it"),
        }
    }
}

/// Neighbouring records with one fault.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub cause: Option<Cause>,
    pub group_id: Option<Text>,
    pub client_id: Option<Text>,
    pub range: OffsetRange,
    pub count: u64,
    /// Whether `count` is only an upper bound, because one checksum covers both good and bad records.
    pub upper_bound: bool,
    pub latency_millis: Option<i64>,
    /// The start of the first record's time window, if known.
    pub(super) window: Option<i64>,
}

impl Finding {
    /// A finding without offsets. [`FindingsBuilder`] fills those in.
    pub(super) fn of(kind: Kind, cause: Option<Cause>) -> Self {
        let range = OffsetRange { partition: 0, from: Offset::ZERO, to: Offset::ZERO };
        Self {
            kind,
            cause,
            group_id: None,
            client_id: None,
            range,
            count: 0,
            upper_bound: false,
            latency_millis: None,
            window: None,
        }
    }

    pub(super) fn unknown(cause: Cause) -> Self {
        Self::of(Kind::Unknown, Some(cause))
    }

    pub(super) fn by(self, session: &Session) -> Self {
        let group_id = (session.role == Role::Consumer).then(|| session.group_id.clone());
        Self { group_id, client_id: Some(session.client_id.clone()), ..self }
    }

    pub(super) fn in_group(self, group: &Text) -> Self {
        Self { group_id: Some(group.clone()), ..self }
    }

    pub fn reason(&self) -> String {
        match (self.cause, self.kind, self.latency_millis) {
            (Some(cause), ..) => cause.words().1.into(),
            (_, _, Some(millis)) => {
                format!("received up to {} after its timestamp", words::duration(millis as f64 / 1000.0))
            }
            (_, Kind::Expired, _) => "deleted before the group received it".into(),
            (_, Kind::Altered, _) => "the client's checksum of values differs from the log's".into(),
            (_, Kind::Duplicated, _) => "an earlier record has the same event id".into(),
            (_, Kind::Redelivered, _) => "received more than once".into(),
            _ => "not received yet, and the group has not committed past it".into(),
        }
    }
}

/// Collects findings, merges neighbours that are alike, and counts their records.
pub(super) struct FindingsBuilder {
    pub queue: Queue<Finding>,
    /// The counts of each group. None is the key for the log and its producers.
    pub counts: BTreeMap<Option<Text>, Counts>,
    pub by_window: BTreeMap<Option<i64>, Counts>,
    growing: Option<Finding>,
}

impl FindingsBuilder {
    pub fn new(spill: &Spill) -> Self {
        Self { queue: spill.queue(), counts: BTreeMap::new(), by_window: BTreeMap::new(), growing: None }
    }

    pub fn add_offsets(&mut self, finding: &Finding, partition: i32, offsets: Range<Offset>) {
        if let Some(range) = OffsetRange::until(partition, offsets.start, offsets.end) {
            let follows = self.growing.as_ref().is_some_and(|last| last.range.to.plus(1) == range.from);
            self.add(Finding { range, count: range.count(), ..finding.clone() }, follows);
        }
    }

    /// Calls `judge` for each offset run in the period that is not aborted, and adds its findings. They merge across
    /// markers and aborted records.
    pub fn walk(&mut self, joined: &JoinedLog<'_>, mut judge: impl FnMut(usize, &OffsetRun) -> Option<Finding>) {
        let (mut follows, mut end) = (false, Offset::ZERO);
        for (index, run) in joined.offset_runs.iter().enumerate() {
            follows &= std::mem::replace(&mut end, run.offsets.end) == run.offsets.start || !run.history.follows_gap;
            if run.state == RecordState::Aborted {
                continue;
            }
            let finding = run.window.and_then(|_| judge(index, run));
            let range = OffsetRange::until(joined.partition, run.offsets.start, run.offsets.end);
            let Some((finding, range)) = finding.zip(range) else {
                follows = false;
                continue;
            };
            self.add(
                Finding { range, count: run.records, window: run.window, ..finding },
                std::mem::replace(&mut follows, true),
            );
        }
    }

    pub fn close(&mut self) {
        self.growing.take().into_iter().for_each(|done| self.queue.push(done));
    }

    fn add(&mut self, new: Finding, follows: bool) {
        for counts in
            [self.counts.entry(new.group_id.clone()).or_default(), self.by_window.entry(new.window).or_default()]
        {
            counts[new.kind] = counts[new.kind].saturating_add(new.count);
        }
        let sort = |one: &Finding| {
            (one.kind, one.cause, one.group_id.clone(), one.client_id.clone(), one.range.partition, one.upper_bound)
        };
        match &mut self.growing {
            Some(last) if follows && sort(last) == sort(&new) => {
                (last.range.to, last.count) = (new.range.to, last.count + new.count);
                last.latency_millis = last.latency_millis.max(new.latency_millis);
            }
            growing => growing.replace(new).into_iter().for_each(|done| self.queue.push(done)),
        }
    }
}
