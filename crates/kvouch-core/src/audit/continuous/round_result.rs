//! What a round finds, for one client and for the whole audit.

use std::collections::BTreeMap;

use super::windows::{Page, STRAY_WINDOW, Tally};
use crate::alert::Alert;
use crate::audit::findings::Findings;
use crate::audit::stretch::Stretch;
use crate::audit::{Finding, Report};
use crate::finding::Kind;

/// What one round gives the engine to store and to send.
#[derive(Default)]
pub struct News {
    pub page: Page,
    /// The alerts that fired or resolved.
    pub alerts: Vec<Alert>,
    pub findings: Vec<Finding>,
    /// Whether work is left over, so that the next round should start at once.
    pub has_more: bool,
}

/// What one round finds for one client.
pub(super) struct Sheet {
    pub settled: BTreeMap<i64, Tally>,
    pub open: BTreeMap<i64, Tally>,
    pub report: Report,
    /// The findings that no later receipt can change.
    pub lasting: Findings,
    /// The findings that a receipt may still correct: those not yet announced, and all of them.
    pub new: Findings,
    pub standing: Findings,
    pub unread: u64,
}

impl Sheet {
    pub fn give_up(&mut self, stretches: impl Iterator<Item = Stretch>) {
        count_as_they_stand(stretches, true, &mut self.settled);
    }
}

/// Counts runs that can't be judged by their last finding. If they never will be (`for_good`), pending becomes unknown.
pub(super) fn count_as_they_stand(
    stretches: impl Iterator<Item = Stretch>,
    for_good: bool,
    tallies: &mut BTreeMap<i64, Tally>,
) {
    for Stretch { memory, window, records, .. } in stretches.filter(|one| one.memory.is_owed) {
        let tally = tallies.entry(window.unwrap_or(STRAY_WINDOW)).or_default();
        *match memory.since.map_or(Some(Kind::Pending), |_| memory.kind) {
            Some(Kind::Pending) if for_good => &mut tally.counts[Kind::Unknown],
            Some(kind) => &mut tally.counts[kind],
            None => &mut tally.unclaimed,
        } += records;
    }
}
