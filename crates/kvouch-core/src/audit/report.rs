//! The result of a single audit, which the table and the JSON both render.

use std::collections::BTreeMap;

use super::evidence::Claim;
use super::session::{Role, Session};
use super::{Latency, ReceiptCounts};
use crate::coverage::Coverage;
use crate::finding::{Counts, OffsetCounts};
use crate::{Text, Timestamp};

/// The log's records of one window of time.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Window {
    pub logged: u64,
    pub aborted: u64,
    pub produced: Option<u64>,
    /// The latency of the producers' acknowledgements.
    pub latency: Latency,
}

#[derive(Debug, Clone, Default)]
pub struct GroupReport {
    /// By the window's start: the deliveries, and their latency.
    pub windows: BTreeMap<Timestamp, (Option<u64>, Latency)>,
    pub latency: Latency,
    pub counts: Counts,
    /// The number of records from before the known start of a group that starts at `latest`, and of any other group.
    pub before_start: u64,
    pub unexplained_start: u64,
    /// Offsets behind the commit that no receipt tells of, and whose records compaction has removed.
    pub compacted_unreceived: u64,
    /// Records of aborted transactions that it has received.
    pub aborted_received: u64,
    /// Records that were written in the period with earlier timestamps, and that no receipt tells of.
    pub unreceived_backfill: u64,
}

impl GroupReport {
    pub fn consumed(&self) -> Option<u64> {
        self.windows.values().filter_map(|window| window.0).reduce(u64::saturating_add)
    }
}

/// The totals of one client session.
#[derive(Debug, Clone)]
pub struct ClientReport {
    pub role: Role,
    pub client_id: Text,
    pub group_id: Option<Text>,
    pub records: u64,
    pub latency: Latency,
    pub closed: bool,
    pub missing_receipts: u64,
    pub dropped_receipts: u64,
    pub unrecorded: u64,
    pub in_doubt: u64,
    pub without_offset: u64,
}

impl ClientReport {
    pub(super) fn new(session: &Session) -> Self {
        Self {
            role: session.role,
            client_id: session.client_id.clone(),
            group_id: (session.role == Role::Consumer).then(|| session.group_id.clone()),
            records: 0,
            latency: Default::default(),
            closed: session.closed_at.is_some(),
            missing_receipts: session.missing_receipts(),
            dropped_receipts: session.dropped_receipts,
            unrecorded: session.unrecorded,
            in_doubt: session.in_doubt,
            without_offset: session.without_offset,
        }
    }
}

#[derive(Debug, Default)]
pub struct Report {
    pub windows: BTreeMap<Timestamp, Window>,
    pub groups: BTreeMap<Text, GroupReport>,
    pub clients: BTreeMap<usize, ClientReport>,
    pub counts: Counts,
    /// The counts of the findings about the log and its producers.
    pub of_log: Counts,
    pub acknowledged: Latency,
    pub scanned: OffsetCounts,
    /// Records that no producer claims.
    pub unattributed: u64,
    /// The number of committed records that have a replay's headers.
    pub replayed: u64,
    pub content_checked: bool,
    pub receipts: ReceiptCounts,
    pub coverage: Coverage,
    pub notes: Vec<String>,
}

impl Report {
    pub fn produced(&self) -> Option<u64> {
        self.windows.values().filter_map(|window| window.produced).reduce(u64::saturating_add)
    }

    /// Whether some consumer's receipts are incomplete, so that redeliveries may have gone unnoticed.
    pub fn may_hide_redeliveries(&self) -> bool {
        let has_gap = |one: &ClientReport| !one.closed || one.missing_receipts > 0 || one.unrecorded > 0;
        self.clients.values().any(|one| one.role == Role::Consumer && has_gap(one))
    }

    pub fn has_clock_skew(&self) -> bool {
        self.groups.values().any(|group| group.latency.negative() > 0)
    }

    pub(super) fn group(&mut self, id: &Text) -> &mut GroupReport {
        self.groups.entry(id.clone()).or_default()
    }

    pub(super) fn add_produced(&mut self, window: i64, session: usize, records: u64) {
        let produced = self.windows.entry(Timestamp::from_millis(window)).or_default().produced.get_or_insert(0);
        *produced = produced.saturating_add(records);
        self.clients.entry(session).and_modify(|client| client.records = client.records.saturating_add(records));
    }

    pub(super) fn add_consumed(&mut self, group: &Text, window: i64, session: usize, records: u64) {
        *self.group(group).windows.entry(Timestamp::from_millis(window)).or_default().0.get_or_insert(0) += records;
        self.clients.entry(session).and_modify(|client| client.records += records);
    }

    /// Adds a claim's latencies to a group's totals or, without a group, to the producers'.
    pub(super) fn add_latency(&mut self, group: Option<&Text>, window: i64, claim: &Claim) {
        let start = Timestamp::from_millis(window);
        let totals = match group.map(|group| self.groups.entry(group.clone()).or_default()) {
            Some(group) => [&mut group.windows.entry(start).or_default().1, &mut group.latency],
            None => [&mut self.windows.entry(start).or_default().latency, &mut self.acknowledged],
        };
        let of_client = self.clients.get_mut(&claim.session).map(|client| &mut client.latency);
        for latency in totals.into_iter().chain(of_client) {
            latency.add(&claim.buckets, claim.latency_sum.into(), claim.runs.iter().filter_map(|run| run.latency));
        }
    }
}
