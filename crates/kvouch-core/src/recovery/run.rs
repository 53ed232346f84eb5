//! A run as it is stored, and how it stands.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::replay::{ReplayProgress, WeakerEvidence};
use super::{Account, CheckReport, Contract, DryRun, Figures, Progress, Ruling, SourceRange, Standing};
use crate::Timestamp;

const MOST_RANGES: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Planned,
    Active,
    Stopped,
    Proven,
    Closed,
}

impl State {
    pub const ALL: [Self; 5] = [Self::Planned, Self::Active, Self::Stopped, Self::Proven, Self::Closed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Planned => "planned",
            Self::Active => "active",
            Self::Stopped => "stopped",
            Self::Proven => "proven",
            Self::Closed => "closed",
        }
    }
}

/// Something that somebody did.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Act {
    pub at: Timestamp,
    pub by: String,
    pub action: String,
    pub note: Option<String>,
}

/// A key of a check that is allowed to differ.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exception {
    pub check: String,
    pub name: String,
    pub key_hash: String,
}

/// What is fixed when a run starts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Frozen {
    /// The scan that froze the cohort. Its time and deadline are the run's.
    pub scan: DryRun,
    /// Set where event ids are kept as keyed hashes: it tells the secret from another.
    pub hashed_with: Option<String>,
}

/// The last verdict, without its evidence.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Judged {
    pub at: Timestamp,
    pub verdict: Ruling,
    pub rows: u64,
    /// Without their examples.
    pub checks: Vec<CheckReport>,
    /// The mismatches of each check that has failed, and has not passed since.
    pub failing: BTreeMap<String, u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub contract: Contract,
    pub cluster: String,
    /// Of this very contract.
    pub dry_run: Option<DryRun>,
    pub frozen: Option<Frozen>,
    pub is_stopped: bool,
    pub closed_at: Option<Timestamp>,
    /// It was closed with a key, so nobody without one may seal it.
    #[serde(default)]
    pub must_be_signed: bool,
    /// The group that was chosen where the contract names none.
    pub chosen_group: Option<String>,
    pub acts: Vec<Act>,
    pub exceptions: Vec<Exception>,
    pub judged: Option<Judged>,
    /// Of a closed run, once its last verdict is stored.
    pub sealed: Option<(Status, Progress)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub run_id: String,
    pub cluster: String,
    pub topic: String,
    pub group_id: Option<String>,
    pub run_type: String,
    pub owner: String,
    pub state: State,
    pub observed_at: Timestamp,
    pub started_at: Timestamp,
    pub deadline: Timestamp,
    #[serde(flatten)]
    pub figures: Figures,
    pub last_progress_at: Option<Timestamp>,
    pub records_per_second: Option<f64>,
    pub eta_seconds: Option<f64>,
    /// The first ranges of each.
    pub unaccounted_ranges: Vec<SourceRange>,
    pub unowned_ranges: Vec<SourceRange>,
    pub conflicting_ranges: Vec<SourceRange>,
    /// Null unless it was on the very decisions that there are now.
    pub verdict: Option<Ruling>,
    pub judged_at: Option<Timestamp>,
    /// Whether a server raises its alerts.
    pub watched: bool,
    /// Null unless kvouch has begun to replay it.
    #[serde(default)]
    pub replay: Option<ReplayProgress>,
    /// Only where it has been replayed, there is no decision at all, and this one run was asked for.
    #[serde(default)]
    pub weaker_evidence: Option<WeakerEvidence>,
    /// When retention took its cohort and decisions.
    #[serde(default)]
    pub purged_at: Option<Timestamp>,
}

impl Run {
    pub fn new(contract: Contract, cluster: String) -> Self {
        let (dry_run, frozen, is_stopped, closed_at, chosen_group, acts, exceptions, judged, sealed) =
            Default::default();
        Self {
            contract,
            cluster,
            dry_run,
            frozen,
            is_stopped,
            closed_at,
            must_be_signed: false,
            chosen_group,
            acts,
            exceptions,
            judged,
            sealed,
        }
    }

    pub fn standing(&self, class: &super::Class) -> Standing {
        class.decisions.standing(self.contract.safety.max_retry_attempts, self.closed_at.is_some())
    }

    pub fn note_verdict(&mut self, report: &super::VerdictReport, rows: u64) {
        let mut failing = self.judged.take().map(|judged| judged.failing).unwrap_or_default();
        for check in report.checks.iter().filter(|check| self.contract.own_checks().any(|name| name == check.name)) {
            match check.result {
                super::CheckResult::Fail => drop(failing.insert(check.name.clone(), check.mismatches.unwrap_or(1))),
                super::CheckResult::Pass => drop(failing.remove(&check.name)),
                _ => {}
            }
        }
        let checks = report.checks.iter().map(|check| CheckReport { examples: Vec::new(), ..check.clone() }).collect();
        self.judged = Some(Judged { at: report.judged_at, verdict: report.verdict, rows, checks, failing });
    }

    pub fn status(&self, scan: &DryRun, account: &Account, now: Timestamp, watched: bool) -> Status {
        let (figures, progress) = (account.figures, &account.progress);
        let ranges = |wanted: &dyn Fn(Standing, bool) -> bool| {
            let classes = account.classes.iter().filter(|class| wanted(self.standing(class), class.owner.is_some()));
            let mut ranges: Vec<SourceRange> =
                classes.flat_map(|class| class.offsets.ranges().take(MOST_RANGES)).map(Into::into).collect();
            ranges.sort_unstable();
            ranges.truncate(MOST_RANGES);
            ranges
        };
        let mut status = Status {
            run_id: self.contract.id.clone(),
            cluster: self.cluster.clone(),
            topic: self.contract.source.topic.clone(),
            group_id: account.group.clone(),
            run_type: self.contract.run_type.clone(),
            owner: self.contract.owner.clone(),
            state: State::Active,
            observed_at: now,
            started_at: scan.planned_at,
            deadline: scan.deadline,
            figures,
            last_progress_at: progress.last_at,
            records_per_second: progress.records_per_second.map(|rate| (rate * 1000.0).round() / 1000.0),
            eta_seconds: match figures.unaccounted {
                0 => Some(0.0),
                left => progress.records_per_second.filter(|rate| *rate > 0.0).map(|rate| (left as f64 / rate).round()),
            },
            unaccounted_ranges: ranges(&|standing, _| standing.outcome().is_none()),
            unowned_ranges: ranges(&|standing, is_owned| standing.is_failure() && !is_owned),
            conflicting_ranges: ranges(&|standing, _| standing.conflicts()),
            verdict: None,
            judged_at: None,
            watched,
            replay: None,
            weaker_evidence: None,
            purged_at: None,
        };
        self.restate(&mut status, progress.rows);
        status
    }

    /// Brings up to date all of a status that does not come from the log.
    pub fn restate(&self, status: &mut Status, rows: u64) {
        let judged = self.judged.as_ref().filter(|judged| judged.rows == rows);
        (status.verdict, status.judged_at) = judged.map(|judged| (judged.verdict, judged.at)).unzip();
        status.state = match status.verdict {
            _ if self.closed_at.is_some() => State::Closed,
            Some(Ruling::Proven) => State::Proven,
            _ if self.is_stopped => State::Stopped,
            _ => State::Active,
        };
    }
}
