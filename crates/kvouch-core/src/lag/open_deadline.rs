//! Checks the deadline from an SLA's query. It counts even at zero lag, since a commit does not prove the work done.

use super::{Cause, Policy, TopicReport, Verdict};
use crate::alert::{AlertKind, Severity, Signal};
use crate::coverage::{Gap, What};
use crate::{Timestamp, words};

/// Amends the report, and returns what it means for each of the two alerts. `in_records` is what the deadlines in records
/// mean for the alert about unreadable ones.
pub(super) fn check(
    policy: &Policy,
    now: Timestamp,
    in_records: Signal,
    report: &mut TopicReport,
) -> [(AlertKind, Signal); 2] {
    let bad = |severity, reason: &str| Signal::bad(severity, reason.into());
    let (open, unreadable) = match &policy.open_deadline {
        None => (Signal::Good, Signal::Good),
        Some(Err(why)) => {
            let reason = format!("the SLA's deadline can't be read: {why}");
            (report.verdict, report.at_risk) = (report.verdict.max(Verdict::Unknown), report.at_risk.filter(|is| *is));
            report.reason = format!("{reason}; {}", report.reason);
            report.not_covered.add(Gap::blocking(What::Deadlines, reason.clone()));
            (Signal::Unknown, bad(Severity::Ticket, &reason))
        }
        Some(Ok(None)) => {
            if report.verdict == Verdict::NoDeadline {
                report.not_covered =
                    report.not_covered.gaps().iter().filter(|gap| gap.what != What::Deadlines).cloned().collect();
                (report.verdict, report.at_risk) = (Verdict::unless_at_risk(&report.not_covered, false), Some(false));
            }
            (Signal::Good, Signal::Good)
        }
        Some(Ok(Some(due))) => {
            let left = due.seconds_since(now);
            report.remaining_budget_seconds =
                Some(report.remaining_budget_seconds.map_or(left, |budget| budget.min(left)));
            if left > policy.min_headroom.as_secs_f64() {
                (Signal::Good, Signal::Good)
            } else {
                let when = if left > 0.0 {
                    format!("is in {}", words::duration(left))
                } else {
                    format!("passed {} ago", words::duration(-left))
                };
                let reason = format!("a deadline that is still open in the database {when}");
                (report.verdict, report.at_risk) = (report.verdict.max(Verdict::AtRisk), Some(true));
                report.cause = report.cause.or(Some(Cause::Overdue));
                report.reason = format!("{reason}; {}", report.reason);
                (bad(Severity::Page, &reason), Signal::Good)
            }
        }
    };
    let unreadable = if matches!(unreadable, Signal::Good) { in_records } else { unreadable };
    [(AlertKind::OpenDeadline, open), (AlertKind::DeadlineUnreadable, unreadable)]
}
