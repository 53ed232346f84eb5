//! The alerts about the tables that one group writes from one topic.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::TableState;
use crate::alert::{Alert, AlertKind, Alerts, Gate, Resolution, Severity, Signal, Subject};
use crate::{Timestamp, words};

/// So many times the rows that a page has told of are another incident. So is any new wrong row after a quiet time.
const GROWTH_TO_PAGE_AGAIN: u64 = 10;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TableAlerts {
    pub alerts: Alerts,
    /// The wrong rows and the checks that the last page has told of.
    paged_rows: u64,
    paged_checks: BTreeSet<String>,
    grown_at: Option<Timestamp>,
    unchecked_since: Option<Timestamp>,
}

impl TableAlerts {
    /// `tables` has each check's name. A table may go unchecked for `grace_seconds`.
    pub fn judge(
        &mut self,
        subject: &Subject,
        now: Timestamp,
        grace_seconds: f64,
        tables: &[(&str, &TableState)],
    ) -> Vec<Alert> {
        let mut changed = self.judge_rows(subject, now, Gate::open(grace_seconds), tables);
        changed.extend(self.judge_unchecked(subject, now, grace_seconds, tables));
        changed
    }

    fn judge_rows(
        &mut self,
        subject: &Subject,
        now: Timestamp,
        gate: Gate,
        tables: &[(&str, &TableState)],
    ) -> Vec<Alert> {
        let wrong = Vec::from_iter(tables.iter().filter(|(_, table)| table.wrong.total() > 0));
        let (kind, rows) = (AlertKind::TableDiffers, wrong.iter().map(|(_, table)| table.wrong.total()).sum::<u64>());
        let checks = BTreeSet::from_iter(wrong.iter().map(|(name, _)| name.to_string()));
        let grown_at = wrong.iter().filter_map(|(_, table)| table.grown_at).max().max(self.grown_at);
        let quiet = std::mem::replace(&mut self.grown_at, grown_at)
            .zip(grown_at)
            .map(|(before, now)| now.seconds_since(before));
        let is_worse = quiet > Some(gate.timescale_seconds)
            || rows >= GROWTH_TO_PAGE_AGAIN * self.paged_rows.max(1)
            || !checks.is_subset(&self.paged_checks);
        let why = "nothing was put right: a new alert with more wrong rows replaces this one";
        let mut changed = Vec::from_iter(is_worse.then(|| self.alerts.withdraw(subject, kind, now, why)).flatten());
        let lost_sight = tables.iter().find_map(|(_, table)| table.lost_sight.as_deref());
        let is_removed = self.paged_checks.iter().any(|paged| tables.iter().all(|(name, _)| name != paged));
        let ending = || match lost_sight.or(is_removed.then_some("its check is no longer watched")) {
            Some(why) => (Resolution::Unverified, format!("no row is seen to be wrong any more, but {why}")),
            None => (Resolution::Recovered, "a full pass has found every row right".into()),
        };
        if rows == 0 {
            changed.extend(self.alerts.judge(subject, kind, now, Signal::Good, gate, ending));
            return changed;
        }
        let reasons = wrong.iter().map(|(name, table)| format!("check {name} finds {}", table.verdict().1));
        let signal = Signal::bad(Severity::Page, Vec::from_iter(reasons).join("; "));
        if self.alerts.firing(kind).is_none() {
            (self.paged_rows, self.paged_checks) = (rows, checks);
            // The check has read each wrong row twice already, so its first reading stands for the first sample.
            self.alerts.judge(subject, kind, now.plus(-1.0), signal.clone(), gate, ending);
        }
        changed.extend(self.alerts.judge(subject, kind, now, signal, gate, ending));
        changed
    }

    fn judge_unchecked(
        &mut self,
        subject: &Subject,
        now: Timestamp,
        grace_seconds: f64,
        tables: &[(&str, &TableState)],
    ) -> Option<Alert> {
        let failed = tables.iter().find_map(|(name, table)| Some((name, table.failure()?.clone(), Severity::Page)));
        let unsettled =
            || tables.iter().find_map(|(name, table)| Some((name, table.problem()?.into(), Severity::Ticket)));
        let problem = failed.or_else(unsettled);
        self.unchecked_since = problem.as_ref().map(|_| self.unchecked_since.unwrap_or(now).min(now));
        let (kind, seconds) =
            (AlertKind::TableUnchecked, self.unchecked_since.map_or(0.0, |since| now.seconds_since(since)));
        let signal = match problem {
            Some((name, why, severity)) if seconds >= grace_seconds => Signal::bad(
                severity,
                format!("check {name} has been failing or incomplete for {}: {why}", words::duration(seconds)),
            ),
            Some(_) => Signal::Borderline,
            None if tables.iter().any(|(_, table)| table.full_pass.is_none()) => Signal::Unknown,
            None => Signal::Good,
        };
        let is_worse = matches!((&signal, self.alerts.firing(kind)), (Signal::Bad(now), Some((_, told))) if now.severity > told.severity);
        if is_worse {
            return self.alerts.withdraw(
                subject,
                kind,
                now,
                "nothing was put right, and the check can no longer run at all",
            );
        }
        let ending = || (Resolution::Recovered, "the table is checked again".into());
        self.alerts.judge(subject, kind, now, signal, Gate::open(grace_seconds), ending)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Offset;
    use crate::alert::AlertState;
    use crate::coverage::{Gap, What};
    use crate::reconcile::{FullPass, Kind, WrongRow, WrongRows};

    enum Event {
        /// A look-up finds the rows of these keys wrong, each with its record at that offset.
        Found(std::ops::Range<u64>),
        /// A full pass that began at that second finds nothing, in a log that begins at that offset.
        Clean(i64, u64),
        Inconclusive,
        /// A full pass finds nothing, while the group is back at the start.
        Rewound,
        /// A full pass finds nothing, in a table without the column that was wrong.
        ColumnDropped,
        /// A full pass finds a row that has no record.
        Surplus,
        Restart,
        Failure,
        Nothing,
    }
    use Event::*;

    fn play(timeline: Vec<(i64, Event, &str, &str)>) {
        let (mut table, mut alerts) = (TableState::default(), TableAlerts::default());
        let at = |second: i64| Timestamp::from_millis(second * 1000);
        let columns = ["amount".to_owned()];
        for (second, event, expected, why) in timeline {
            let pass = |began: i64, start: u64, gap: Option<Gap>| FullPass {
                began_at: at(began),
                ended_at: at(second),
                reading_seconds: 1.0,
                keys: 100,
                unknown_keys: gap.iter().count() as u64,
                due_until: vec![Some(Offset::new(if matches!(event, Rewound) { 0 } else { 100 }))],
                columns: Vec::from_iter((!matches!(event, ColumnDropped)).then(|| "amount".into())),
                coverage: gap.into_iter().collect(),
                starts: vec![Offset::new(start)],
            };
            let row = |key| WrongRow {
                key_hash: key,
                kind: Kind::Missing,
                count: 1,
                columns: &columns,
                record: Some((0, Offset::new(key))),
            };
            match event {
                Surplus => {
                    let mut wrong = WrongRows::default();
                    wrong.add(WrongRow { kind: Kind::Unexpected, record: None, columns: &[], ..row(9) });
                    table.note_full_pass(pass(second, 0, None), wrong);
                }
                Restart => table = crate::checkpoint::read(&crate::checkpoint::to_bytes(&table)).unwrap(),
                Rewound | ColumnDropped => table.note_full_pass(pass(second, 0, None), WrongRows::default()),
                Found(ref keys) => keys.clone().for_each(|key| table.add_wrong_row(at(second), row(key))),
                Clean(began, start) => table.note_full_pass(pass(began, start, None), WrongRows::default()),
                Inconclusive => {
                    table.note_full_pass(pass(second, 0, Some(Gap::blocking(What::Keys, ""))), WrongRows::default())
                }
                Failure => table.full_pass_failure = Some("the database is down".into()),
                Nothing => {}
            }
            let told = alerts.judge(&Subject::default(), at(second), 300.0, &[("own", &table)]);
            let word = |alert: &Alert| match alert.state {
                AlertState::Resolved(outcome) => outcome.name(),
                _ => alert.details.severity.name(),
            };
            assert_eq!(Vec::from_iter(told.iter().map(word)).join(" "), expected, "{second} s: {why}");
        }
    }

    #[test]
    fn a_wrong_row_pages_at_once_and_only_a_later_whole_pass_clears_it() {
        play(vec![
            (10, Found(5..6), "page", "it has been read twice"),
            (20, Clean(0, 0), "", "that pass began before the row was found"),
            (30, Inconclusive, "", "that one has not judged every key"),
            (40, Found(5..14), "", "nine rows are the same incident"),
            (50, Found(14..15), "vanished page", "ten are another"),
            (60, Clean(55, 0), "", "one good sample"),
            (70, Nothing, "recovered", "confirmed"),
        ]);
    }

    #[test]
    fn new_damage_pages_although_an_old_alert_is_open_and_a_rewind_mends_nothing() {
        play(vec![
            (10, Found(5..6), "page", ""),
            (400, Found(5..6), "", "the same row"),
            (410, Found(6..8), "vanished page", "other rows, after a quiet time"),
            (420, Rewound, "", "the rows are merely pending"),
            (430, Nothing, "", "and still known to be wrong"),
        ]);
    }

    #[test]
    fn a_restart_pages_nobody_again_and_a_dropped_column_mends_nothing() {
        play(vec![
            (10, Found(5..6), "page", ""),
            (400, Restart, "", ""),
            (410, Found(5..6), "", "it is the same row"),
            (415, Surplus, "", "for a while it is wrong in no column"),
            (420, ColumnDropped, "", ""),
            (430, Nothing, "", "nothing shows that the row is right"),
        ]);
    }

    #[test]
    fn a_row_whose_record_expires_has_not_recovered() {
        play(vec![
            (10, Found(5..6), "page", ""),
            (20, Clean(15, 6), "", ""),
            (30, Nothing, "unverified", "the record is gone"),
        ]);
        play(vec![
            (10, Surplus, "page", ""),
            (20, Clean(15, 1), "", ""),
            (30, Nothing, "unverified", "the row now passes for one that is older than the log"),
        ]);
    }

    #[test]
    fn a_check_without_a_verdict_gets_a_ticket_and_one_that_cannot_run_a_page() {
        play(vec![
            (0, Inconclusive, "", "it may pass next time"),
            (300, Nothing, "", "pending"),
            (310, Nothing, "ticket", "the grace is over"),
            (320, Failure, "vanished", "it is worse now"),
            (330, Nothing, "", "pending"),
            (340, Nothing, "page", "confirmed"),
        ]);
    }
}
