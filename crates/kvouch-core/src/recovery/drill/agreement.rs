//! Sets what each view has shown beside what it should have.

use std::fmt::Display;

use super::{CHECK, Scenario};
use crate::alert::AlertKind;
use crate::recovery::{CheckReport, CheckResult, Condition, Figures, Mismatch, Ruling};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum View {
    Replay,
    DecisionLog,
    Metrics,
    Reconciliation,
    Alerts,
    Verdict,
}

impl View {
    pub const ALL: [Self; 6] =
        [Self::Replay, Self::DecisionLog, Self::Metrics, Self::Reconciliation, Self::Alerts, Self::Verdict];

    pub fn name(self) -> &'static str {
        match self {
            Self::Replay => "replay",
            Self::DecisionLog => "decision_log",
            Self::Metrics => "metrics",
            Self::Reconciliation => "reconciliation",
            Self::Alerts => "alerts",
            Self::Verdict => "verdict",
        }
    }
}

/// What the product has made of one run.
#[derive(Debug, Clone)]
pub struct Observed {
    pub republished: Option<u64>,
    pub read_back: u64,
    pub figures: Figures,
    /// The text that Prometheus would scrape.
    pub metrics: String,
    pub checks: Vec<CheckReport>,
    /// The alerts that fire at once, and the alerts that fire later.
    pub alerts: [Vec<AlertKind>; 2],
    pub verdict: Ruling,
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Comparison {
    pub scenario: Scenario,
    pub view: View,
    pub expected: &'static str,
    pub observed: String,
}

impl Comparison {
    pub fn agrees(&self) -> bool {
        self.expected == self.observed
    }
}

/// A view that is left out does not agree.
pub fn all_agree(comparisons: &[Comparison]) -> bool {
    comparisons.len() == Scenario::ALL.len() * View::ALL.len() && comparisons.iter().all(Comparison::agrees)
}

impl Scenario {
    pub fn compare(self, seen: &Observed) -> [Comparison; View::ALL.len()] {
        View::ALL.map(|view| Comparison {
            scenario: self,
            view,
            expected: self.expected(view),
            observed: seen.of(view),
        })
    }

    /// Spelled out, so that no rule of the product has a part in it.
    fn expected(self, view: View) -> &'static str {
        match (view, self) {
            (View::Replay, _) => "24 republished, 24 read back",
            (View::DecisionLog, Self::Good) => "24 applied",
            (View::DecisionLog, Self::Sabotaged) => "23 applied, 1 failed_final, 1 unowned",
            (View::DecisionLog, Self::Incomplete) => "23 applied, 1 unaccounted",
            (View::Metrics, Self::Good) => "24 applied, 0 failed_final, 0 unaccounted, 0 mismatches",
            (View::Metrics, Self::Sabotaged) => "23 applied, 1 failed_final, 0 unaccounted, 2 mismatches",
            (View::Metrics, Self::Incomplete) => "23 applied, 0 failed_final, 1 unaccounted, 0 mismatches",
            (View::Reconciliation, Self::Good | Self::Incomplete) => "pass on 12 keys",
            // 5 + 17 became 50 + 17, and 10 + 22 lacks its 10.
            (View::Reconciliation, Self::Sabotaged) => "fail on 12 keys: 22 for 32, 67 for 22",
            (View::Alerts, Self::Good) => "none; later none",
            (View::Alerts, Self::Sabotaged) => "recovery_mismatch; later recovery_mismatch",
            (View::Alerts, Self::Incomplete) => "none; later recovery_overdue, recovery_stalled",
            (View::Verdict, Self::Good) => "proven",
            (View::Verdict, Self::Sabotaged) => "failed: checks_passed, failures_owned, failures_within_limit",
            (View::Verdict, Self::Incomplete) => "inconclusive: every_record_terminal",
        }
    }
}

impl Observed {
    fn of(&self, view: View) -> String {
        match view {
            View::Replay => format!("{} republished, {} read back", or_no(self.republished), self.read_back),
            View::DecisionLog => {
                let Figures { outcomes, unaccounted, unowned, conflicting, outside_cohort, .. } = self.figures;
                let faults = [
                    ("unaccounted", unaccounted),
                    ("unowned", unowned),
                    ("conflicting", conflicting),
                    ("outside_cohort", outside_cohort),
                ];
                let counts = outcomes.each().into_iter().chain(faults).filter(|(_, count)| *count > 0);
                counts.map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
            }
            View::Metrics => {
                let series = [
                    ("applied", "kafka_recovery_records_terminal_total", r#"outcome="APPLIED""#),
                    ("failed_final", "kafka_recovery_records_terminal_total", r#"outcome="FAILED_FINAL""#),
                    ("unaccounted", "kafka_recovery_records_unaccounted", ""),
                    ("mismatches", "kafka_recovery_reconciliation_mismatches", CHECK),
                ];
                series.map(|(word, name, label)| format!("{} {word}", or_no(self.sample(name, label)))).join(", ")
            }
            View::Reconciliation => self.checks.iter().find(|one| one.name == CHECK).map_or("not run".into(), check),
            View::Alerts => {
                let names = |kinds: &Vec<AlertKind>| sorted(kinds.iter().map(|kind| kind.name().into()));
                self.alerts.each_ref().map(|kinds| names(kinds).unwrap_or("none".into())).join("; later ")
            }
            View::Verdict => {
                let unmet = self.conditions.iter().filter(|one| one.result != CheckResult::Pass);
                with_details(self.verdict.name(), unmet.map(|one| one.name.clone()))
            }
        }
    }

    fn sample(&self, name: &str, label: &str) -> Option<&str> {
        let is_it =
            |line: &&str| line.strip_prefix(name).is_some_and(|rest| rest.starts_with('{') && rest.contains(label));
        Some(self.metrics.lines().find(is_it)?.rsplit_once(' ')?.1)
    }
}

fn check(report: &CheckReport) -> String {
    let example = |Mismatch { actual, expected, .. }: &Mismatch| {
        [actual, expected].map(|side| or_no(side.iter().flat_map(|row| row.values()).flatten().next())).join(" for ")
    };
    let headline = format!("{} on {} keys", report.result.name(), or_no(report.compared));
    with_details(&headline, report.examples.iter().map(example).chain(report.problem.clone()))
}

fn or_no(value: Option<impl Display>) -> String {
    value.map_or("no".into(), |value| value.to_string())
}

fn sorted(items: impl Iterator<Item = String>) -> Option<String> {
    let mut items: Vec<String> = items.collect();
    items.sort_unstable();
    (!items.is_empty()).then(|| items.join(", "))
}

fn with_details(headline: &str, details: impl Iterator<Item = String>) -> String {
    sorted(details).map_or(headline.into(), |details| format!("{headline}: {details}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recovery::Outcomes;

    fn good() -> Observed {
        let metrics = r#"# HELP kafka_recovery_records_unaccounted Records of open runs without a terminal outcome.
kafka_recovery_records_terminal_total{topic="t",outcome="APPLIED"} 24
kafka_recovery_records_terminal_total{topic="t",outcome="FAILED_FINAL"} 0
kafka_recovery_records_unaccounted{topic="t"} 0
kafka_recovery_reconciliation_mismatches{topic="t",check="balances_match"} 0"#;
        Observed {
            republished: Some(24),
            read_back: 24,
            figures: Figures { outcomes: Outcomes { applied: 24, ..Outcomes::default() }, ..Figures::default() },
            metrics: metrics.into(),
            checks: vec![CheckReport { result: CheckResult::Pass, compared: Some(12), ..CheckReport::new(CHECK) }],
            alerts: Default::default(),
            verdict: Ruling::Proven,
            conditions: Vec::new(),
        }
    }

    fn disagreeing(scenario: Scenario, seen: &Observed) -> Vec<View> {
        scenario.compare(seen).iter().filter(|one| !one.agrees()).map(|one| one.view).collect()
    }

    #[test]
    fn a_view_that_is_off_disagrees_alone() {
        assert_eq!(disagreeing(Scenario::Good, &good()), []);
        let spoilers: [fn(&mut Observed); 6] = [
            |seen| seen.read_back = 25,
            |seen| seen.figures.outside_cohort = 1,
            // A series that is absent is not zero.
            |seen| seen.metrics = seen.metrics.replace("records_unaccounted{", "renamed{"),
            |seen| seen.checks[0].compared = Some(0),
            |seen| seen.alerts[1].push(AlertKind::RecoveryStalled),
            |seen| seen.verdict = Ruling::Inconclusive,
        ];
        for (view, spoil) in View::ALL.into_iter().zip(spoilers) {
            let mut seen = good();
            spoil(&mut seen);
            assert_eq!(disagreeing(Scenario::Good, &seen), [view]);
        }
    }

    #[test]
    fn sabotage_that_goes_unnoticed_fails_the_drill() {
        assert_eq!(disagreeing(Scenario::Sabotaged, &good()), View::ALL[1..]);
        assert!(!all_agree(&Scenario::ALL.map(|scenario| scenario.compare(&good())).concat()));
        assert!(!all_agree(&Scenario::Good.compare(&good())), "two runs are missing");
    }
}
