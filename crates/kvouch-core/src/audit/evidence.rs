//! Gathers what the receipts say of one topic. Their order does not matter, and a repeated one counts once.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;

use serde::{Deserialize, Serialize};

use super::AuditError;
use super::gap_bound::{GapBound, GapBounds};
use super::receipt::{Entry, Receipt};
use super::session::{Role, Session, Span};
use crate::log::Period;
use crate::{Offset, Text, Timestamp};

const MOST_RUNS: usize = 2_000_000;
const MOST_SESSIONS: usize = 500_000;
/// A record that is acknowledged this long after its timestamp is a backfill: it was given an old timestamp.
const BACKFILL_MILLIS: i64 = 10_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReceiptCounts {
    pub read: u64,
    pub repeated: u64,
    pub garbage: u64,
}

/// Consecutive offsets in a claim.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ClaimedRun {
    pub offsets: Range<Offset>,
    /// The least and the greatest latency of the records, in milliseconds.
    pub latency: Option<(i64, i64)>,
}

/// One entry of a receipt: a client's statement that it has produced or received these records of one partition.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Claim {
    pub session: usize,
    pub sequence: u64,
    pub span: Span,
    /// The bounds of the records' timestamps, inclusive.
    pub stamped: (i64, i64),
    pub count: u64,
    pub runs: Box<[ClaimedRun]>,
    pub places: u64,
    pub positions: u64,
    pub content: Option<u64>,
    pub buckets: Box<[(i16, u64)]>,
    pub latency_sum: i64,
}

impl Claim {
    fn new(session: usize, receipt: &Receipt, entry: &Entry) -> Self {
        let (mut end, mut bucket) = (Offset::ZERO, 0);
        let latencies = entry.run_latencies.as_chunks::<2>().0;
        let run = |(index, [gap, length]): (usize, &[u64; 2])| {
            let start = end.plus(*gap);
            end = start.plus(*length);
            ClaimedRun {
                offsets: start..end,
                latency: latencies.get(index).map(|[least, spread]| (*least, least.saturating_add(*spread))),
            }
        };
        let runs = entry.runs.as_chunks::<2>().0.iter().enumerate().map(run).collect();
        let buckets = entry.latency_buckets.as_chunks::<2>().0.iter().map(|[step, count]| {
            bucket += step;
            (bucket as i16, count.unsigned_abs())
        });
        // Clamped like the log's timestamps, so that the two can be compared.
        let bounded = |millis: i64| Timestamp::from_wire(millis).map_or(-1, Timestamp::millis);
        Self {
            session,
            sequence: receipt.sequence,
            span: Span::of(receipt),
            stamped: (
                bounded(entry.window_start),
                bounded(entry.window_start.saturating_add(entry.greatest_timestamp.into())),
            ),
            count: entry.count,
            runs,
            places: entry.places,
            positions: entry.positions,
            content: entry.content,
            buckets: buckets.collect(),
            latency_sum: entry.latency_sum,
        }
    }

    /// A time by which the client had handled these records.
    fn handled_by(&self) -> Option<i64> {
        let (_, latency) = self.runs.iter().filter_map(|run| run.latency).max_by_key(|latency| latency.1)?;
        Some(self.stamped.1.saturating_add(latency))
    }

    pub fn gap_bounds(&self) -> impl Iterator<Item = GapBound> {
        self.runs.iter().map(|run| GapBound { offsets: run.offsets.clone(), session: self.session, span: self.span })
    }

    pub fn extent(&self) -> Range<Offset> {
        self.runs[0].offsets.start..self.runs[self.runs.len() - 1].offsets.end
    }
}

/// What the receipts say of one partition.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct PartitionReceipts {
    pub claims: Vec<Claim>,
    /// The commits that consumers have reported, each as an empty range at the committed offset.
    pub commits: Vec<GapBound>,
    /// The claims outside the period, kept only to date gaps. The key is the session, and whether they lie after the
    /// period. The value covers all their offsets, and has the time span of the claim nearest to the period.
    pub outside: BTreeMap<(usize, bool), GapBound>,
    /// Runs of claims that are not judged here: a continuous audit's from another round, and those that were made in the
    /// period on records stamped before it. They date gaps, and show that a backfill was received.
    pub earlier: Vec<GapBound>,
}

impl PartitionReceipts {
    /// The gap bounds from `claims`, `outside` and `earlier`, for the sessions that `is_own` accepts.
    pub fn gap_bounds(&self, claims: &[Claim], is_own: impl Fn(usize) -> bool) -> GapBounds {
        let all = claims.iter().flat_map(Claim::gap_bounds).chain(self.outside.values().chain(&self.earlier).cloned());
        GapBounds::new(all.filter(|one| is_own(one.session)).collect())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TopicReceipts {
    topic: Text,
    pub(super) cluster_id: Option<String>,
    period: Period,
    pub(super) sessions: Vec<Session>,
    pub(super) by_partition: BTreeMap<u32, PartitionReceipts>,
    pub(super) counts: ReceiptCounts,
    by_id: HashMap<Vec<u8>, usize>,
    last_commits: HashMap<(usize, u32), (u64, u64)>,
    pub(super) runs: usize,
    /// The latest receipt that told of a failed send: its time, and its client.
    #[serde(skip)]
    pub(super) last_failed_send: Option<(Timestamp, Text)>,
}

impl TopicReceipts {
    pub fn new(topic: Text, cluster_id: Option<String>, period: Period) -> Self {
        let (sessions, by_partition, counts, by_id, last_commits) = Default::default();
        Self {
            topic,
            cluster_id,
            period,
            sessions,
            by_partition,
            counts,
            by_id,
            last_commits,
            runs: 0,
            last_failed_send: None,
        }
    }

    /// Takes one record of the receipts topic. None stands for a record that is not a valid receipt.
    pub fn add(&mut self, receipt: Option<Receipt>) {
        self.counts.read += 1;
        let Some(receipt) = receipt else { return self.counts.garbage += 1 };
        if self.check().is_err() {
            return;
        }
        let index = *self.by_id.entry(receipt.session.clone()).or_insert_with(|| {
            self.sessions.push(Session::new(&receipt));
            self.sessions.len() - 1
        });
        let session = &mut self.sessions[index];
        if !session.admit(&receipt) {
            return self.counts.repeated += 1;
        }
        session.is_foreign |=
            !receipt.cluster_id.is_empty() && self.cluster_id.as_ref().is_some_and(|id| *id != receipt.cluster_id);
        for topic in
            receipt.topics.iter().filter(|topic| !session.is_foreign && topic.name == *self.topic).collect::<Vec<_>>()
        {
            let session = &mut self.sessions[index];
            let Span { from, until } = Span::of(&receipt);
            let claims: Vec<Claim> = topic.entries.iter().map(|entry| Claim::new(index, &receipt, entry)).collect();
            let there_by = claims.iter().filter_map(Claim::handled_by).fold(until, i64::min).max(from.min(until));
            session.on_topic_since = Some(session.on_topic_since.map_or(there_by, |since| since.min(there_by)));
            session.backfills |= topic.entries.iter().any(|entry| {
                entry.window_start.saturating_add(entry.greatest_timestamp.into()) < from - BACKFILL_MILLIS
            });
            if self.period.since.is_none_or(|since| receipt.covers_until as i64 >= since.millis()) {
                session.in_doubt = session.in_doubt.saturating_add(topic.in_doubt);
            }
            let failed = (topic.in_doubt > 0).then(|| (Timestamp::from_millis(until), session.client_id.clone()));
            self.last_failed_send = self.last_failed_send.take().max(failed);
            session.without_offset = session.without_offset.saturating_add(topic.without_offset);
            topic.entries.iter().zip(claims).for_each(|(entry, claim)| self.add_claim(entry.partition, claim));
            for commit in &topic.commits {
                // An idle consumer commits the same offset again and again, and only the first time dates anything.
                let before = self.last_commits.insert((index, commit.partition), (commit.offset, receipt.sequence));
                if before.is_none_or(|(offset, sequence)| offset != commit.offset || sequence > receipt.sequence) {
                    let at = Offset::new(commit.offset);
                    let bound = GapBound { offsets: at..at, session: index, span: Span::of(&receipt) };
                    self.by_partition.entry(commit.partition).or_default().commits.push(bound);
                    self.runs += usize::from(
                        self.period.since.is_none_or(|since| receipt.covers_until as i64 >= since.millis()),
                    );
                }
            }
        }
    }

    /// Fails once the receipts exceed the limits on memory.
    pub fn check(&self) -> Result<(), AuditError> {
        match (self.runs > MOST_RUNS, self.sessions.len() > MOST_SESSIONS) {
            (true, _) => Err(AuditError::too_many(MOST_RUNS, "runs of offsets in the receipts")),
            (_, true) => Err(AuditError::too_many(MOST_SESSIONS, "sessions of clients")),
            _ => Ok(()),
        }
    }

    /// Drops the sessions that do not stay, and returns the new index of each that does. Call it only while no claim is
    /// held, since claims refer to sessions by index.
    pub(super) fn retain_sessions(&mut self, stays: &[bool]) -> Vec<usize> {
        let renumbered: Vec<usize> =
            stays.iter().scan(0, |next, stays| Some(std::mem::replace(next, *next + usize::from(*stays)))).collect();
        let mut each = stays.iter();
        self.sessions.retain(|_| each.next() == Some(&true));
        self.by_id.retain(|_, index| stays[std::mem::replace(index, renumbered[*index])]);
        let commits = self.last_commits.drain().filter(|((index, _), _)| stays[*index]);
        self.last_commits = commits.map(|((index, partition), last)| ((renumbered[index], partition), last)).collect();
        renumbered
    }

    /// The groups whose members' receipts mention the topic.
    pub fn groups(&self) -> impl Iterator<Item = &Text> {
        let consumers =
            self.sessions.iter().filter(|one| one.role == Role::Consumer && one.has_topic() && !one.is_foreign);
        consumers.map(|session| &session.group_id)
    }

    /// Whether a member of the group has sent any receipt, on whatever topic.
    pub fn has_heard_of(&self, group: &str) -> bool {
        self.sessions.iter().any(|one| one.is_member_of(group))
    }

    fn add_claim(&mut self, partition: u32, claim: Claim) {
        let receipts = self.by_partition.entry(partition).or_default();
        let is_before = self.period.since.is_some_and(|since| claim.stamped.1 < since.millis());
        let is_after = self.period.until.is_some_and(|until| claim.stamped.0 > until.millis());
        let is_placed = [claim.stamped.0, claim.stamped.1].iter().all(|at| Timestamp::from_millis(*at).is_plausible());
        if !is_placed || (!is_before && !is_after) {
            self.runs += claim.runs.len();
            return receipts.claims.push(claim);
        }
        if is_before && Some(Timestamp::from_millis(claim.span.until)) >= self.period.since {
            self.runs += claim.runs.len();
            receipts.earlier.extend(claim.gap_bounds());
        }
        let new = GapBound { offsets: claim.extent(), session: claim.session, span: claim.span };
        let all = receipts.outside.entry((claim.session, is_after)).or_insert(new.clone());
        let is_nearest =
            if is_after { new.offsets.start < all.offsets.start } else { new.offsets.end > all.offsets.end };
        all.span = if is_nearest { new.span } else { all.span };
        all.offsets = all.offsets.start.min(new.offsets.start)..all.offsets.end.max(new.offsets.end);
    }
}
