//! The definition of done.

use super::contract::{NO_MISSING, NO_UNOWNED};
use super::{CheckReport, CheckResult, Condition, Figures, Findings, NotCovered, ReplayState, Ruling, VerdictReport};
use crate::Timestamp;
use crate::coverage::{Coverage, What};
use crate::finding::Verdict;
use crate::words::{self, count, counted};

/// Evidence names the rules that it was judged by, so that it verifies for ever.
pub const RULES: u32 = 1;

const COHORT: &str = "cohort_declared";
const DRY_RUN: &str = "dry_run_made";
const SOURCE: &str = "source_of_truth_named";

impl Ruling {
    pub fn name(self) -> &'static str {
        match self {
            Self::Proven => "proven",
            Self::Inconclusive => "inconclusive",
            Self::Failed => "failed",
            Self::Accounted => "accounted",
        }
    }

    pub fn passes(self) -> bool {
        self.weight() == Verdict::Holds
    }

    pub fn weight(self) -> Verdict {
        match self {
            Self::Proven | Self::Accounted => Verdict::Holds,
            Self::Inconclusive => Verdict::Inconclusive,
            Self::Failed => Verdict::Violated,
        }
    }
}

impl CheckResult {
    pub fn name(self) -> &'static str {
        match self {
            Self::NotExamined => "not examined",
            Self::Pass => "pass",
            Self::Inconclusive => "inconclusive",
            Self::Fail => "fail",
        }
    }

    fn unless(faults: u64) -> Self {
        if faults == 0 { Self::Pass } else { Self::Fail }
    }
}

impl CheckReport {
    /// A check that has not been run. The verdict fills in its result and reason.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub(super) fn excepted_keys(&self) -> u64 {
        self.excepted.values().fold(0, |sum, count| sum.saturating_add(*count))
    }

    /// `is_at_work` says that records may still be on their way.
    fn judge(&mut self, now: Timestamp, is_at_work: bool) {
        let of = self.compared.map(|compared| format!(" among {}", words::count(compared))).unwrap_or_default();
        let excepted = self.excepted_keys();
        let but = if excepted > 0 { format!(", but for {} excepted", words::count(excepted)) } else { String::new() };
        let but = match (self.repeated_rows, self.cohort_keys) {
            (rows @ 1.., _) => format!("{but}; a key is repeated in {}", counted(rows, "row")),
            (_, Some(keys @ 1..)) => format!("{but}; it covers {} of the cohort", counted(keys, "key")),
            _ => but,
        };
        let found = |count: u64| {
            format!("{} {}{of}{but}", words::count(count), if count == 1 { "mismatch" } else { "mismatches" })
        };
        (self.result, self.reason) = match (&self.problem, self.mismatches, self.settles_at) {
            (Some(problem), ..) => (CheckResult::Inconclusive, problem.clone()),
            (_, None, _) => (CheckResult::Inconclusive, "it was not run".into()),
            (_, Some(0), _) if self.compared == Some(0) => (CheckResult::Inconclusive, "it compared nothing".into()),
            (_, Some(0), _) => (CheckResult::Pass, format!("no mismatch{of}{but}")),
            (_, Some(count), _) if is_at_work => {
                (CheckResult::Inconclusive, format!("{}, while records are unaccounted for", found(count)))
            }
            (_, Some(count), Some(at)) if now < at => {
                (CheckResult::Inconclusive, format!("{}, which may converge until {at}", found(count)))
            }
            (_, Some(count), _) => (CheckResult::Fail, found(count)),
        };
    }
}

impl VerdictReport {
    /// Takes back all that rests on the decisions, where those can't be counted.
    pub fn without_account(mut self, why: &str) -> Self {
        let unknown = || (CheckResult::Inconclusive, why.to_owned());
        for check in &mut self.checks {
            ((check.result, check.reason), check.mismatches) = (unknown(), None);
        }
        for condition in
            self.definition_of_done.iter_mut().filter(|one| ![COHORT, DRY_RUN, SOURCE].contains(&&*one.name))
        {
            (condition.result, condition.reason) = unknown();
        }
        Self { verdict: Ruling::Inconclusive, ..self }
    }
}

impl Findings {
    /// Under those rules a proof needed no check of the state, and had no gaps.
    pub fn is_judged_by_0_1_0(&self) -> bool {
        self.rules == 0
    }

    /// `logged` has the counts of decisions, which do not follow from the records, and `measured` what the config's checks found.
    pub fn judge(
        &self,
        now: Timestamp,
        group_id: Option<String>,
        logged: Figures,
        measured: &[CheckReport],
    ) -> VerdictReport {
        let (contract, scan, closed) = (&self.contract, &self.frozen.scan, self.closed_at.is_some());
        let figures = logged.with_records(&self.records, contract.safety.max_retry_attempts, closed);
        // In a run by observation, nothing more is to come once the group has committed the copies.
        let is_sent = self.replay.as_ref().is_some_and(|replay| replay.state == ReplayState::Finished);
        let is_applied = contract.observer().is_some() && is_sent && self.unread_copies == Some(0);
        let is_at_work = figures.unaccounted > 0 && !closed && now <= scan.deadline && !is_applied;
        let has_observed =
            measured.iter().any(|one| Some(&*one.name) == contract.observer() && one.mismatches > Some(0));
        let terminal = match figures.unaccounted {
            0 => (CheckResult::Pass, format!("all {} have an outcome", words::count(figures.expected))),
            left => {
                let (result, when) = match (is_at_work, closed) {
                    (true, _) => (CheckResult::Inconclusive, format!("due by {}", scan.deadline)),
                    (_, true) => (CheckResult::Fail, "and the run is closed".into()),
                    _ if is_applied && has_observed => {
                        (CheckResult::Fail, "whose rows the replay has not mended".into())
                    }
                    _ if is_applied => (CheckResult::Inconclusive, "whose rows the check has not judged".into()),
                    _ => (CheckResult::Fail, "and the deadline has passed".into()),
                };
                (result, format!("{} without an outcome, {when}", counted(left, "record")))
            }
        };
        let owned = (
            CheckResult::unless(figures.unowned),
            format!("{} without an owner", counted(figures.unowned, "failed or quarantined record")),
        );
        let check = |name: &String| {
            let built_in = |(result, reason): (CheckResult, String), faults| CheckReport {
                result,
                reason,
                mismatches: Some(faults),
                compared: Some(figures.expected),
                ..CheckReport::new(name)
            };
            match &**name {
                NO_MISSING => built_in(terminal.clone(), figures.unaccounted),
                NO_UNOWNED => built_in(owned.clone(), figures.unowned),
                _ => {
                    let found = measured.iter().find(|one| one.name == *name);
                    let mut report = found.cloned().unwrap_or_else(|| CheckReport::new(name));
                    report.judge(now, is_at_work);
                    report
                }
            }
        };
        let checks: Vec<CheckReport> = contract.reconciliation.checks.iter().map(check).collect();
        let worst = checks.iter().map(|check| check.result).max().unwrap_or(CheckResult::NotExamined);
        let passed = checks.iter().filter(|check| check.result == CheckResult::Pass).count();
        let (declared, allowed) = (contract.expectations.expected_record_count, contract.expectations.max_failed);
        let dry_run = match &self.dry_run {
            Some(dry_run) => (CheckResult::Pass, format!("made at {}", dry_run.planned_at)),
            None if contract.safety.dry_run_required => (CheckResult::Fail, "none was made".into()),
            None => (CheckResult::NotExamined, "none was made, and the contract requires none".into()),
        };
        let frozen = format!("{} frozen at {}", counted(figures.expected, "record"), scan.planned_at);
        let conflicts = format!("{} with conflicting decisions", counted(figures.conflicting, "record"));
        let failures = format!("{} failed or quarantined, and {} may be", count(figures.failed()), count(allowed));
        let truth = &contract.reconciliation.source_of_truth;
        let mut conditions = vec![
            (COHORT, (CheckResult::unless(declared.abs_diff(figures.expected)), frozen)),
            (DRY_RUN, dry_run),
            ("every_record_terminal", terminal),
            ("no_conflict", (CheckResult::unless(figures.conflicting), conflicts)),
            ("failures_owned", owned),
            ("failures_within_limit", (CheckResult::unless(figures.failed().saturating_sub(allowed)), failures)),
            ("checks_passed", (worst, format!("{passed} of {} passed", counted(checks.len() as u64, "check")))),
            (SOURCE, (CheckResult::unless(truth.trim().is_empty().into()), truth.clone())),
        ];
        let coverage = if self.is_judged_by_0_1_0() { Coverage::default() } else { self.coverage(&figures, &checks) };
        let waivers = contract.waivers(&self.waivers);
        conditions.extend((!self.is_judged_by_0_1_0()).then(|| {
            let covered = match Vec::from_iter(coverage.problems()).join("; ") {
                _ if coverage.allows_pass() => (CheckResult::Pass, "no gap stands in the way".into()),
                problems => (CheckResult::Inconclusive, format!("not covered: {problems}")),
            };
            ("covered", covered)
        }));
        let verdict = match conditions.iter().map(|(_, (result, _))| *result).max() {
            Some(CheckResult::Fail) => Ruling::Failed,
            Some(CheckResult::Pass) if waivers.iter().any(|waiver| waiver.what == What::State.name()) => {
                Ruling::Accounted
            }
            Some(CheckResult::Pass) => Ruling::Proven,
            _ => Ruling::Inconclusive,
        };
        VerdictReport {
            run_id: contract.id.clone(),
            cluster: scan.cluster.clone(),
            topic: scan.topic.clone(),
            group_id,
            verdict,
            judged_at: now,
            deadline: scan.deadline,
            closed,
            figures,
            not_examined: coverage.gaps().iter().map(|gap| gap.detail.to_string()).collect(),
            not_covered: coverage.gaps().iter().map(NotCovered::from).collect(),
            waivers,
            checks,
            definition_of_done: conditions
                .into_iter()
                .map(|(name, (result, reason))| Condition { name: name.into(), result, reason })
                .collect(),
        }
    }
}
