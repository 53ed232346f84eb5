//! The audit's figures by time window, stored as a row for each window and client, and how a round changes those rows.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::settings::HOUR_MILLIS;
use crate::audit::{AuditParams, Latency};
use crate::checkpoint::{self, CheckpointError};
use crate::finding::Counts;
use crate::{Text, Timestamp};

pub(super) const WINDOW_MILLIS: i64 = 15_000;
/// The one window of all records whose timestamps are too old, too far ahead, or missing.
pub(super) const OUT_OF_RANGE_WINDOW: i64 = 0;
/// Windows older than this are merged into wide ones to save space, a few hours of them in each round.
const NARROW_FOR_MILLIS: i64 = 48 * HOUR_MILLIS;
const WIDE_MILLIS: i64 = HOUR_MILLIS / 4;
const MERGED_AT_ONCE_MILLIS: i64 = 2 * HOUR_MILLIS;

/// A window's start, and a client.
type Key = (i64, Text);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditTally {
    /// The number of records in the log that were read for the client.
    pub logged: u64,
    pub aborted: u64,
    /// The number of acknowledgements (for the producers) or deliveries (for a group) that receipts report.
    pub reported: Option<u64>,
    /// Records that no producer claims, or from before a group's known start.
    pub unclaimed: u64,
    /// Records that will be judged once more of the log or of the receipts has been read.
    pub awaited: u64,
    pub counts: Counts,
    pub latency: Latency,
}

impl AuditTally {
    pub(super) fn add(&mut self, more: &Self) {
        (self.logged, self.aborted) = (self.logged + more.logged, self.aborted + more.aborted);
        (self.unclaimed, self.awaited) = (self.unclaimed + more.unclaimed, self.awaited + more.awaited);
        self.reported = self.reported.into_iter().chain(more.reported).reduce(u64::saturating_add);
        self.counts.add(&more.counts);
        self.latency.merge(&more.latency);
    }

    pub(super) fn plus(mut self, more: &Self) -> Self {
        self.add(more);
        self
    }
}

/// One client's figures by window start: what a round has settled, and all that is still open after it.
#[derive(Default)]
pub(super) struct Tallies {
    pub settled: BTreeMap<i64, AuditTally>,
    pub open: BTreeMap<i64, AuditTally>,
}

/// One client's stored figures for one window. Empty bytes mean that the row is to be deleted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WindowRow {
    pub start_millis: i64,
    pub client: Text,
    pub bytes: Vec<u8>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct StoredWindow {
    pub millis: i64,
    /// The final figures, to which each round adds.
    pub settled: AuditTally,
    /// The figures that may still change, which each round replaces.
    pub open: AuditTally,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Windows {
    /// The open figures as last stored, so that a round writes only the rows that change.
    open: BTreeMap<Key, AuditTally>,
    wide_until: i64,
    has_begun: bool,
}

/// The changes that one round makes to the stored rows.
#[derive(Debug, Default)]
pub struct WindowChanges {
    settled: BTreeMap<Key, AuditTally>,
    open: BTreeMap<Key, AuditTally>,
    /// Window starts whose rows are deleted, since an earlier audit of the topic may have left them.
    cleared: Vec<Range<i64>>,
    /// The window starts that this round merges into wide windows. All earlier windows are wide already.
    widened: Range<i64>,
}

fn wide(start: i64) -> i64 {
    start / WIDE_MILLIS * WIDE_MILLIS
}

impl Windows {
    pub fn new(since: Timestamp) -> Self {
        Self { open: BTreeMap::new(), wide_until: since.millis(), has_begun: false }
    }

    pub fn advance(&mut self, clients: BTreeMap<Text, Tallies>, params: &AuditParams) -> WindowChanges {
        let (now, from) = (params.now.millis(), self.wide_until);
        let cleared = if std::mem::replace(&mut self.has_begun, true) {
            Vec::new()
        } else {
            vec![OUT_OF_RANGE_WINDOW..OUT_OF_RANGE_WINDOW + 1, from..now + 2 * HOUR_MILLIS]
        };
        self.wide_until = wide(now - NARROW_FOR_MILLIS).clamp(from, from + MERGED_AT_ONCE_MILLIS);
        let place = |start: i64| match start {
            _ if !params.period.spans(Timestamp::from_millis(start + WINDOW_MILLIS - 1))
                && !params.period.spans(Timestamp::from_millis(start)) =>
            {
                OUT_OF_RANGE_WINDOW
            }
            _ if start < self.wide_until => wide(start),
            _ => start,
        };
        let gather = |tallies: &mut dyn Iterator<Item = (i64, &Text, &AuditTally)>| {
            let mut all: BTreeMap<Key, AuditTally> = BTreeMap::new();
            tallies.for_each(|(start, client, tally)| all.entry((start, client.clone())).or_default().add(tally));
            all
        };
        let of_clients = |part: fn(&Tallies) -> &BTreeMap<i64, AuditTally>| {
            gather(
                &mut clients
                    .iter()
                    .flat_map(|(client, tallies)| {
                        part(tallies).iter().map(move |(start, tally)| (*start, client, tally))
                    })
                    .map(|(start, client, tally)| (place(start), client, tally)),
            )
        };
        let (settled, open) = (of_clients(|client| &client.settled), of_clients(|client| &client.open));
        let widened = from..self.wide_until;
        let moved = |start: i64| if widened.contains(&start) { wide(start) } else { start };
        let before = gather(&mut self.open.iter().map(|((start, client), tally)| (moved(*start), client, tally)));
        let changed = before.keys().chain(open.keys()).filter(|key| before.get(key) != open.get(key));
        let changed = changed.map(|key| (key.clone(), open.get(key).cloned().unwrap_or_default())).collect();
        self.open = open;
        WindowChanges { settled, open: changed, cleared, widened }
    }
}

impl WindowChanges {
    /// The window starts whose stored rows `apply` needs.
    pub fn needs(&self) -> Vec<Range<i64>> {
        let touched = self.settled.keys().chain(self.open.keys()).map(|(start, _)| *start..*start + 1);
        let mut all: Vec<Range<i64>> =
            touched.chain(self.cleared.iter().chain([&self.widened]).cloned()).filter(|one| !one.is_empty()).collect();
        all.sort_unstable_by_key(|one| one.start);
        all.dedup_by(|later, earlier| {
            let is_near = later.start <= earlier.end + WIDE_MILLIS;
            earlier.end = if is_near { earlier.end.max(later.end) } else { earlier.end };
            is_near
        });
        all
    }

    /// Applies the changes to the stored rows, and returns the rows to write or delete.
    pub fn apply(&self, stored: Vec<WindowRow>) -> Result<Vec<WindowRow>, CheckpointError> {
        let (mut rows, mut removed): (BTreeMap<Key, StoredWindow>, _) = (BTreeMap::new(), BTreeMap::new());
        for WindowRow { start_millis: start, client, bytes } in stored {
            let key = (start, client.clone());
            let is_touched = self.settled.contains_key(&key) || self.open.contains_key(&key);
            let is_cleared = self.cleared.iter().any(|starts| starts.contains(&start));
            if is_cleared || self.widened.contains(&start) {
                removed.insert(key, Vec::new());
            }
            if !is_cleared && (is_touched || self.widened.contains(&start)) {
                let old: StoredWindow = checkpoint::read(&bytes)?;
                let row =
                    rows.entry((if self.widened.contains(&start) { wide(start) } else { start }, client)).or_default();
                row.settled.add(&old.settled);
                row.open.add(&old.open);
            }
        }
        self.settled.iter().for_each(|(key, tally)| rows.entry(key.clone()).or_default().settled.add(tally));
        self.open.iter().for_each(|(key, tally)| rows.entry(key.clone()).or_default().open = tally.clone());
        for (key, mut content) in rows {
            content.millis = if key.0 < self.widened.end { WIDE_MILLIS } else { WINDOW_MILLIS };
            removed.insert(key, checkpoint::to_bytes(&content));
        }
        Ok(removed
            .into_iter()
            .map(|((start_millis, client), bytes)| WindowRow { start_millis, client, bytes })
            .collect())
    }
}
