//! A run and its status. The store holds both as JSON, so their fields keep their names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::replay::WeakerEvidence;
use super::{Account, Act, CheckReport, Contract, DryRun, Exception, Figures, Frozen, Progress};
use super::{Amendment, Approval, CheckDefinition, EarlierVerdict, Evidence, KeyCoverage, NotCovered, Waiver};
use super::{RecordState, Records, ReplayProgress, ReplayState, Ruling, SourceRange, State};
use crate::Timestamp;

const MOST_RANGES: usize = 100;
const MOST_VERDICTS: usize = 100;

impl State {
    pub const ALL: [Self; 6] =
        [Self::Planned, Self::Active, Self::Stopped, Self::Proven, Self::Accounted, Self::Closed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Planned => "planned",
            Self::Active => "active",
            Self::Stopped => "stopped",
            Self::Proven => "proven",
            Self::Accounted => "accounted",
            Self::Closed => "closed",
        }
    }
}

/// The last verdict, without its evidence.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Judged {
    pub at: Timestamp,
    pub verdict: Ruling,
    pub rows: u64,
    /// The checks, without their examples.
    pub checks: Vec<CheckReport>,
    /// The mismatches of each check that has failed, and has not passed since.
    pub failing: BTreeMap<String, u64>,
    /// False once an action or a replay may have changed the verdict, and for a verdict by earlier rules.
    #[serde(default)]
    pub is_current: bool,
    #[serde(default)]
    pub not_covered: Vec<NotCovered>,
    #[serde(default)]
    pub keys: Option<KeyCoverage>,
    #[serde(default)]
    pub topic_problem: Option<String>,
    #[serde(default)]
    pub unread_copies: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub contract: Contract,
    pub cluster: String,
    /// The dry run of this very contract.
    pub dry_run: Option<DryRun>,
    pub frozen: Option<Frozen>,
    pub is_stopped: bool,
    pub closed_at: Option<Timestamp>,
    /// Set by a close with a signing key, so that nobody without a key can write the final evidence.
    #[serde(default)]
    pub must_be_signed: bool,
    /// The group that was chosen where the contract names none.
    pub chosen_group: Option<String>,
    pub acts: Vec<Act>,
    pub exceptions: Vec<Exception>,
    pub judged: Option<Judged>,
    /// A closed run's final figures, once its last verdict is stored.
    pub sealed: Option<(Status, Progress)>,
    #[serde(default)]
    pub waivers: Vec<Waiver>,
    #[serde(default)]
    pub amendments: Vec<Amendment>,
    #[serde(default)]
    pub verdicts: Vec<EarlierVerdict>,
    #[serde(default)]
    pub approval: Option<Approval>,
    /// In a run by observation: the records whose rows were right when the check last ran.
    #[serde(default)]
    pub observed: Records,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
    pub unaccounted_ranges: Vec<SourceRange>,
    pub unowned_ranges: Vec<SourceRange>,
    pub conflicting_ranges: Vec<SourceRange>,
    /// None unless the last verdict was on the decisions that the log has now.
    pub verdict: Option<Ruling>,
    pub judged_at: Option<Timestamp>,
    /// Whether a verdict would fail now, whatever the config's checks find.
    #[serde(default)]
    pub failing: bool,
    pub watched: bool,
    #[serde(default)]
    pub replay: Option<ReplayProgress>,
    #[serde(default)]
    pub weaker_evidence: Option<WeakerEvidence>,
    #[serde(default)]
    pub purged_at: Option<Timestamp>,
    #[serde(default)]
    pub not_covered: Vec<NotCovered>,
    #[serde(default)]
    pub waivers: Vec<Waiver>,
    #[serde(default)]
    pub observed_by: Option<String>,
}

impl Status {
    /// Whether only a verdict can tell more: each record has its outcome, or gets it from the verdict.
    pub fn awaits_verdict(&self) -> bool {
        let is_sent = self.replay.as_ref().is_some_and(|replay| replay.state == ReplayState::Finished);
        self.figures.unaccounted == 0 || (self.observed_by.is_some() && is_sent)
    }
}

impl Run {
    pub fn new(contract: Contract, cluster: String) -> Self {
        Self { contract, cluster, ..Self::default() }
    }

    /// The group whose decisions count, if the contract or a verdict has named one.
    pub fn group(&self) -> Option<&String> {
        self.contract.consumer_group.as_ref().or(self.chosen_group.as_ref())
    }

    /// Whether somebody has asked for a replay, and nobody has stopped or closed the run since.
    pub fn wants_replay(&self) -> bool {
        let last = self.acts.iter().rfind(|act| ["stopped", "replayed"].contains(&&*act.action));
        last.is_some_and(|act| act.action == "replayed") && self.closed_at.is_none()
    }

    /// Why the replay has stopped the run, if nobody has resumed or stopped it since.
    pub fn halt(&self) -> Option<&String> {
        let last = self.acts.iter().rfind(|act| act.action == "stopped").filter(|_| self.is_stopped)?;
        last.note.as_ref().filter(|_| last.by == "kvouch")
    }

    /// One of the contract's checks that compared nothing in the last verdict, and does not merely wait for an export.
    pub fn check_without_result(&self) -> Option<&CheckReport> {
        let mut checks = self.judged.iter().flat_map(|judged| &judged.checks);
        checks.find(|check| (check.problem.is_some() || check.compared == Some(0)) && !check.awaits_export)
    }

    pub fn state_of(&self, class: &super::Class) -> RecordState {
        class.state(self.contract.safety.max_retry_attempts, self.closed_at.is_some())
    }

    /// The definition that a check must have. None in a run from before checks were frozen.
    pub fn definition_of(&self, check: &str) -> Option<&CheckDefinition> {
        let amended = self.amendments.iter().rfind(|one| one.check == check).map(|one| &one.definition);
        amended.or_else(|| self.frozen.as_ref()?.checks.get(check))
    }

    /// The last verdict, if it still stands for a log of so many rows.
    pub fn current_verdict(&self, rows: u64) -> Option<&Judged> {
        self.judged.as_ref().filter(|judged| judged.rows == rows && judged.is_current)
    }

    /// After this, the last verdict and any approval are about a run that has changed since.
    pub fn outdate(&mut self) {
        self.judged.iter_mut().for_each(|judged| judged.is_current = false);
        self.approval = None;
    }

    pub fn note_verdict(&mut self, Evidence { verdict: report, findings }: &Evidence, rows: u64, by: &str) {
        let mut failing = self.judged.take().map(|judged| judged.failing).unwrap_or_default();
        for check in report.checks.iter().filter(|check| self.contract.own_checks().any(|name| name == check.name)) {
            match check.result {
                super::CheckResult::Fail => drop(failing.insert(check.name.clone(), check.mismatches.unwrap_or(1))),
                super::CheckResult::Pass => drop(failing.remove(&check.name)),
                _ => {}
            }
        }
        let brief = |check: &CheckReport| CheckReport { examples: Vec::new(), checked: None, ..check.clone() };
        let (at, verdict, checks) = (report.judged_at, report.verdict, Vec::from_iter(report.checks.iter().map(brief)));
        let own = checks.iter().filter(|check| self.contract.own_checks().any(|name| name == check.name)).cloned();
        let mut earlier = EarlierVerdict {
            at,
            by: by.into(),
            verdict,
            unaccounted: report.figures.unaccounted,
            checks: own.collect(),
        };
        // The evidence of a run by observation shows what was wrong before the repair.
        for check in
            earlier.checks.iter_mut().filter(|_| self.verdicts.is_empty() && self.contract.observer().is_some())
        {
            let whole = report.checks.iter().find(|whole| whole.name == check.name);
            check.examples = whole.map(|whole| whole.examples.clone()).unwrap_or_default();
        }
        if self.verdicts.last().is_none_or(|last| EarlierVerdict { at, by: by.into(), ..last.clone() } != earlier) {
            self.verdicts.push(earlier);
        }
        // The first verdicts show the state before the repair, so those in the middle go.
        if self.verdicts.len() > MOST_VERDICTS {
            self.verdicts.remove(MOST_VERDICTS / 2);
        }
        self.judged = Some(Judged {
            at,
            verdict,
            rows,
            checks,
            failing,
            is_current: true,
            not_covered: report.not_covered.clone(),
            keys: findings.keys.clone(),
            topic_problem: findings.topic_problem.clone(),
            unread_copies: findings.unread_copies,
        });
    }

    pub fn status(&self, account: &Account, replay: Option<ReplayProgress>, now: Timestamp, watched: bool) -> Status {
        let scan = self.frozen.as_ref().map(|frozen| &frozen.scan);
        let (figures, progress) = (account.figures, &account.progress);
        let ranges = |wanted: &dyn Fn(RecordState, bool) -> bool| {
            let classes = account.classes.iter().filter(|class| wanted(self.state_of(class), class.owner.is_some()));
            let mut ranges: Vec<SourceRange> =
                classes.flat_map(|class| SourceRange::first(MOST_RANGES, &class.offsets)).collect();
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
            started_at: scan.map_or(now, |scan| scan.planned_at),
            deadline: scan.map_or(now, |scan| scan.deadline),
            figures,
            last_progress_at: progress.last_at,
            records_per_second: progress.records_per_second.map(|rate| (rate * 1000.0).round() / 1000.0),
            eta_seconds: match figures.unaccounted {
                0 => Some(0.0),
                left => progress.records_per_second.filter(|rate| *rate > 0.0).map(|rate| (left as f64 / rate).round()),
            },
            unaccounted_ranges: ranges(&|state, _| state.outcome().is_none()),
            unowned_ranges: ranges(&|state, is_owned| state.is_failure() && !is_owned),
            conflicting_ranges: ranges(&|state, _| state.conflicts()),
            verdict: None,
            judged_at: None,
            failing: figures.conflicting + figures.unowned > 0
                || figures.failed() > self.contract.expectations.max_failed
                || (figures.unaccounted > 0 && self.closed_at.is_some()),
            watched,
            replay,
            weaker_evidence: None,
            purged_at: None,
            not_covered: Vec::new(),
            waivers: self.contract.waivers(&self.waivers),
            observed_by: self.contract.observer().map(String::from),
        };
        self.restate(&mut status, progress.rows);
        status
    }

    /// Brings up to date all of a status that does not come from the log.
    pub fn restate(&self, status: &mut Status, rows: u64) {
        let judged = self.current_verdict(rows);
        status.not_covered = judged.map(|judged| judged.not_covered.clone()).unwrap_or_default();
        (status.verdict, status.judged_at) = judged.map(|judged| (judged.verdict, judged.at)).unzip();
        status.state = match status.verdict {
            _ if self.closed_at.is_some() => State::Closed,
            Some(Ruling::Proven) => State::Proven,
            Some(Ruling::Accounted) => State::Accounted,
            _ if self.is_stopped => State::Stopped,
            _ => State::Active,
        };
    }
}
