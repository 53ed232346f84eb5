//! What a round finds, for one client and for the whole audit.

use std::collections::BTreeMap;

use super::windows::{AuditTally, OUT_OF_RANGE_WINDOW, WindowChanges};
use crate::alert::Alert;
use crate::audit::findings::FindingsBuilder;
use crate::audit::offset_run::OffsetRun;
use crate::audit::{Finding, Report};
use crate::finding::Kind;

/// What one round gives the engine to store and to send.
#[derive(Default)]
pub struct AuditUpdate {
    pub windows: WindowChanges,
    /// The alerts that fired or resolved.
    pub alerts: Vec<Alert>,
    pub findings: Vec<Finding>,
    /// Whether work is left over, so that the next round should start at once.
    pub has_more: bool,
}

/// What one round finds for one client.
pub(super) struct RoundResult {
    pub settled: BTreeMap<i64, AuditTally>,
    pub open: BTreeMap<i64, AuditTally>,
    pub report: Report,
    /// The findings that no later receipt can change.
    pub lasting: FindingsBuilder,
    /// The findings that a receipt may still correct: those not yet announced, and all of them.
    pub new: FindingsBuilder,
    pub correctable: FindingsBuilder,
    pub unread: u64,
}

impl RoundResult {
    pub fn give_up(&mut self, offset_runs: impl Iterator<Item = OffsetRun>) {
        count_by_last_finding(offset_runs, true, &mut self.settled);
    }
}

/// Counts runs that can't be judged by their last finding. If they never will be (`for_good`), pending becomes unknown.
pub(super) fn count_by_last_finding(
    offset_runs: impl Iterator<Item = OffsetRun>,
    for_good: bool,
    tallies: &mut BTreeMap<i64, AuditTally>,
) {
    for OffsetRun { history, window, records, .. } in offset_runs.filter(|one| one.history.is_owed) {
        let tally = tallies.entry(window.unwrap_or(OUT_OF_RANGE_WINDOW)).or_default();
        *match history.since.map_or(Some(Kind::Pending), |_| history.kind) {
            Some(Kind::Pending) if for_good => &mut tally.counts[Kind::Unknown],
            Some(kind) => &mut tally.counts[kind],
            None => &mut tally.unclaimed,
        } += records;
    }
}
