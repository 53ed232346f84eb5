//! Compares each figure in a report's reason with the field that holds it.
//!
//! A clause with a figure in a wording that is not listed here fails, so that no new sentence goes unchecked.

use super::objects::{Lag, OffsetRange, Partition};
use super::sentence::Figure::{self, Duration, Number, Partitions};
use super::sentence::parse;

/// Sentences round to the second.
const ROUNDING: f64 = 0.51;

/// Returns how many figures agree, or what does not.
pub fn check(report: &Lag) -> Result<usize, String> {
    if report.total_lag == Some(0) && report.remaining_budget_seconds.is_some() {
        return Err("nothing waits, and yet remaining_budget_seconds is set".into());
    }
    let (mut clauses, mut count) = (Clauses { report, named: Vec::new(), needs_and_has: None }, 0);
    for clause in report.reason.split("; ") {
        let (wording, figures) = parse(clause);
        match clauses.agrees(&wording, &figures) {
            Some(true) => count += figures.len(),
            Some(false) => return Err(format!("{clause:?} does not fit {}", report.fields())),
            None => return Err(format!("the oracle does not know the wording {wording:?}")),
        }
    }
    Ok(count)
}

struct Clauses<'a> {
    report: &'a Lag,
    /// The partitions that were last named, of which the following clauses speak.
    named: Vec<&'a Partition>,
    needs_and_has: Option<(f64, f64)>,
}

impl Clauses<'_> {
    /// None for a wording that is not known.
    fn agrees(&mut self, wording: &str, figures: &[Figure]) -> Option<bool> {
        let report = self.report;
        if wording.contains("offsets N-N of P") || wording.contains("offset N of P") {
            return Some(self.has_ranges(figures));
        }
        if let Some(Partitions(ids)) = figures.iter().find(|figure| matches!(figure, Partitions(_))) {
            self.named = report.partitions.iter().filter(|one| ids.contains(&one.partition)).collect();
            if self.named.len() != ids.len() {
                return Some(false);
            }
        }
        let wording = match wording.strip_suffix(", and the group has no members") {
            Some(_) if report.members != Some(0) => return Some(false),
            rest => rest.unwrap_or(wording),
        };
        let wording = wording.trim_end_matches(" (worst record on P)").trim_end_matches(", not by the consumer");
        Some(match (wording, figures) {
            ("nothing waits" | "nothing waits but transaction markers or aborted records", []) => {
                report.total_lag == Some(0)
            }
            (_, []) => true,
            ("no progress on P for D with N waiting", [_, idle, Number(lag)])
            | ("N held on P by an open transaction for D", [Number(lag), _, idle]) => {
                self.is_lag(*lag) && self.is_idle(idle)
            }
            ("no progress on P in D", [_, idle]) => self.is_idle(idle),
            ("the group's last member has left, with N waiting on P", [Number(lag), _]) => {
                self.is_lag(*lag) && report.members == Some(0)
            }
            ("N waiting on P" | "N held on P by an open transaction", [Number(lag), _])
            | ("never committed on P: up to N waiting, depending on auto.offset.reset", [_, Number(lag)]) => {
                self.is_lag(*lag)
            }
            (_, [Number(lag), _]) if wording.ends_with("may hold only transaction markers or aborted records") => {
                self.is_lag(*lag)
            }
            ("the deadline is in D", [left]) => self.is_budget(left, 1.0),
            ("the deadline passed D ago", [late]) => self.is_budget(late, -1.0),
            ("needs D", [needs]) => {
                is_at_least(needs, report.drain_eta_seconds) && is_at_most(needs, report.drain_eta_seconds)
            }
            // These are about the record that is pressed hardest, which need be neither the oldest nor the last.
            ("needs D, has D" | "needs D, has D, and should need no more than N% of that", [needs, has, ..]) => {
                self.needs_and_has = seconds(needs).zip(seconds(has));
                is_at_most(needs, report.drain_eta_seconds) && is_at_least(has, report.remaining_budget_seconds)
            }
            ("N times the rate would make it", [Number(factor), ..]) => {
                self.needs_and_has.is_some_and(|(needs, has)| {
                    let (least, most) =
                        ((needs - ROUNDING) / (has + ROUNDING), (needs + ROUNDING) / (has - ROUNDING).max(0.0));
                    (least * 0.94..=most * 1.06 + 0.1).contains(factor)
                })
            }
            (_, [Partitions(_)]) if wording.starts_with("the offsets of P could not be read") => {
                self.named.iter().all(|one| one.status == "unknown")
            }
            // No field holds the length of a stall, and these partitions come with no figure.
            ("watching for D would tell" | "watching for D would show a stall", _) | (_, [Partitions(_)]) => true,
            _ => return None,
        })
    }

    fn is_lag(&self, lag: f64) -> bool {
        self.named.iter().filter_map(|one| one.lag).sum::<u64>() as f64 == lag
    }

    /// Work may have begun to wait some time after the last progress, but not before it.
    fn is_idle(&self, idle: &Figure) -> bool {
        let since = |one: &Partition| one.last_progress_at.map(|at| self.report.observed_at.seconds_since(at));
        self.named.iter().any(|one| is_at_most(idle, since(one)))
    }

    /// The field is about all partitions, so it may have less time left than a clause that names only some.
    fn is_budget(&self, figure: &Figure, sign: f64) -> bool {
        let field = self.report.remaining_budget_seconds.map(|seconds| seconds * sign);
        let names_all = self.named.len() == self.report.partitions.iter().filter(|one| one.lag > Some(0)).count();
        (is_at_least(figure, field) || (sign < 0.0 && !names_all))
            && (is_at_most(figure, field) || (sign > 0.0 && !names_all))
    }

    fn has_ranges(&self, figures: &[Figure]) -> bool {
        figures.split_inclusive(|figure| matches!(figure, Partitions(_))).all(|range| {
            let ([Number(from), Number(to), Partitions(ids)] | [Number(from @ to), Partitions(ids)]) = range else {
                return false;
            };
            let range = OffsetRange { partition: ids[0], from: *from as u64, to: *to as u64 };
            self.report.alerts.iter().any(|alert| alert.ranges.contains(&range))
        })
    }
}

fn seconds(figure: &Figure) -> Option<f64> {
    if let Duration { seconds, .. } = figure { Some(*seconds) } else { None }
}

/// A field that is null contradicts no figure.
fn is_at_most(figure: &Figure, field: Option<f64>) -> bool {
    matches!(figure, Duration { seconds, .. } if field.is_none_or(|field| *seconds <= field + ROUNDING))
}

fn is_at_least(figure: &Figure, field: Option<f64>) -> bool {
    matches!(figure, Duration { seconds, cut } if field.is_none_or(|field| seconds + cut + ROUNDING >= field))
}
