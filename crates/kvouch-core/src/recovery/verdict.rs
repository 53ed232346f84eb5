//! The definition of done.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Figures, Findings};
use crate::Timestamp;
use crate::finding::Verdict;
use crate::words::{self, counted};

const NO_MISSING: &str = "no_missing_decision_events";
const NO_UNOWNED: &str = "no_unowned_final_failures";
pub const BUILT_IN: [&str; 2] = [NO_MISSING, NO_UNOWNED];
const COHORT: &str = "cohort_declared";
const DRY_RUN: &str = "dry_run_made";
const SOURCE: &str = "source_of_truth_named";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    Proven,
    Inconclusive,
    Failed,
}

impl Ruling {
    pub fn name(self) -> &'static str {
        match self {
            Self::Proven => "proven",
            Self::Inconclusive => "inconclusive",
            Self::Failed => "failed",
        }
    }

    pub fn weight(self) -> Verdict {
        match self {
            Self::Proven => Verdict::Holds,
            Self::Inconclusive => Verdict::Inconclusive,
            Self::Failed => Verdict::Violated,
        }
    }
}

/// From best to worst. Only a condition can be `not_examined`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckResult {
    NotExamined,
    Pass,
    Inconclusive,
    Fail,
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

/// It has values only of the columns that its check reveals.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Mismatch {
    /// `different`, `missing`, `unexpected`, `repeated`, or `returned` by a query that must return nothing.
    pub kind: String,
    pub key_hash: String,
    /// Those that differ.
    pub columns: Vec<String>,
    pub expected: Option<BTreeMap<String, Option<String>>>,
    pub actual: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckReport {
    pub name: String,
    pub result: CheckResult,
    /// Null where it could not run. Those with an exception are not among them.
    pub mismatches: Option<u64>,
    /// Keys or records; null for a query without `coverage`.
    pub compared: Option<u64>,
    pub reason: String,
    /// Mismatches, by their exception's name.
    pub excepted: BTreeMap<String, u64>,
    pub examples: Vec<Mismatch>,
    /// Until then its mismatches may still converge.
    pub settles_at: Option<Timestamp>,
    /// Why it could not run, or compared nothing.
    pub problem: Option<String>,
    /// The SHA-256 of its definition in the config.
    pub definition: Option<String>,
}

impl CheckReport {
    /// Its result and reason are filled in by the verdict.
    pub fn new(name: &str) -> Self {
        let (mismatches, compared, reason, excepted, examples, settles_at, problem, definition) = Default::default();
        Self {
            name: name.into(),
            result: CheckResult::Inconclusive,
            mismatches,
            compared,
            reason,
            excepted,
            examples,
            settles_at,
            problem,
            definition,
        }
    }

    /// `is_at_work` says that records may still be on their way.
    fn judge(&mut self, now: Timestamp, is_at_work: bool) {
        let of = self.compared.map(|compared| format!(" among {}", words::count(compared))).unwrap_or_default();
        let excepted = self.excepted.values().fold(0, |sum: u64, count| sum.saturating_add(*count));
        let but = if excepted > 0 { format!(", but for {} excepted", words::count(excepted)) } else { String::new() };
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Condition {
    pub name: String,
    pub result: CheckResult,
    pub reason: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Verdict")]
pub struct VerdictReport {
    pub run_id: String,
    pub cluster: String,
    pub topic: String,
    pub group_id: Option<String>,
    pub verdict: Ruling,
    pub judged_at: Timestamp,
    pub deadline: Timestamp,
    pub closed: bool,
    #[serde(flatten)]
    pub figures: Figures,
    pub checks: Vec<CheckReport>,
    pub definition_of_done: Vec<Condition>,
    pub not_examined: Vec<String>,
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
    /// `measured` has what the config's checks have found.
    pub fn judge(
        &self,
        now: Timestamp,
        group_id: Option<String>,
        strays: (u64, u64),
        measured: &[CheckReport],
    ) -> VerdictReport {
        let (contract, scan, closed) = (&self.contract, &self.frozen.scan, self.closed_at.is_some());
        let figures = Figures::of(&self.records, contract.safety.max_retry_attempts, closed);
        let figures = Figures { outside_cohort: strays.0, other_groups: strays.1, ..figures };
        let is_at_work = figures.unaccounted > 0 && !closed && now <= scan.deadline;
        let terminal = match figures.unaccounted {
            0 => (CheckResult::Pass, format!("all {} have an outcome", words::count(figures.expected))),
            left if is_at_work => (
                CheckResult::Inconclusive,
                format!("{} without an outcome, due by {}", counted(left, "record"), scan.deadline),
            ),
            left => (
                CheckResult::Fail,
                format!(
                    "{} without an outcome, and {}",
                    counted(left, "record"),
                    if closed { "the run is closed" } else { "the deadline has passed" }
                ),
            ),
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
                    let mut report = measured
                        .iter()
                        .find(|one| one.name == *name)
                        .cloned()
                        .unwrap_or_else(|| CheckReport::new(name));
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
        let conditions = [
            (
                COHORT,
                (
                    CheckResult::unless(declared.abs_diff(figures.expected)),
                    format!("{} frozen at {}", counted(figures.expected, "record"), scan.planned_at),
                ),
            ),
            (DRY_RUN, dry_run),
            ("every_record_terminal", terminal.clone()),
            (
                "no_conflict",
                (
                    CheckResult::unless(figures.conflicting),
                    format!("{} with conflicting decisions", counted(figures.conflicting, "record")),
                ),
            ),
            ("failures_owned", owned.clone()),
            (
                "failures_within_limit",
                (
                    CheckResult::unless(figures.failed().saturating_sub(allowed)),
                    format!(
                        "{} failed or quarantined, and {} may be",
                        words::count(figures.failed()),
                        words::count(allowed)
                    ),
                ),
            ),
            ("checks_passed", (worst, format!("{passed} of {} passed", counted(checks.len() as u64, "check")))),
            (
                SOURCE,
                (
                    CheckResult::unless(contract.reconciliation.source_of_truth.trim().is_empty().into()),
                    contract.reconciliation.source_of_truth.clone(),
                ),
            ),
        ];
        let verdict = match conditions.iter().map(|(_, (result, _))| *result).max() {
            Some(CheckResult::Fail) => Ruling::Failed,
            Some(CheckResult::Pass) => Ruling::Proven,
            _ => Ruling::Inconclusive,
        };
        let blind = checks.iter().filter(|check| check.compared.is_none() && check.result == CheckResult::Pass);
        let not_examined = (contract
            .own_checks()
            .next()
            .is_none()
            .then(|| "the state: no check compares it with the source of truth".into())
            .into_iter())
        .chain(self.dry_run.is_none().then(|| "the cohort before the run: no dry run was made".into()))
        .chain(blind.map(|check| format!("whether {} looked at anything: it has no `coverage`", check.name)));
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
            not_examined: not_examined.collect(),
            checks,
            definition_of_done: conditions
                .into_iter()
                .map(|(name, (result, reason))| Condition { name: name.into(), result, reason })
                .collect(),
        }
    }
}
