//! What a server makes of its runs: figures for the metrics, and alerts.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Account, Contract, Outcome, Progress, Run, State, Status};
use crate::alert::{self, Alert, AlertDetails, AlertKind, Alerts, Gate, Severity, Signal, Subject};
use crate::coverage::What;
use crate::{Text, Timestamp, words};

const OVERDUE_SECONDS: f64 = 900.0;
const STALLED_SECONDS: f64 = 1800.0;
/// How long a sink has to fill its table, or somebody to ask for a verdict that the server can't give.
const UNJUDGED_SECONDS: f64 = 300.0;
/// Later runs' series share the labels `other`.
const MOST_LABEL_SETS: usize = 200;
const MOST_CHECKS: usize = 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Watched {
    pub status: Status,
    pub progress: Progress,
    /// When the run was last started or resumed.
    pub active_since: Timestamp,
    /// For each check that has passed or failed, its mismatches.
    pub mismatches: BTreeMap<String, u64>,
    /// Why the run can't be counted. The figures are then the last that were known, or have every record unaccounted for.
    pub problem: Option<String>,
    /// Why the server can't look for mismatches, although that is due.
    #[serde(default)]
    pub unjudged: Option<String>,
    /// Why the replay has stopped itself, until somebody resumes the run.
    #[serde(default)]
    pub halted: Option<String>,
}

impl Watched {
    /// Stands in for a run of which only the id could be read, so that its alerts stay open.
    pub fn unknown(id: String, now: Timestamp) -> Self {
        let (run, account) = (Run::new(Contract { id, ..Contract::default() }, String::new()), Account::default());
        let status = run.status(&account, None, now, true);
        let (mismatches, problem, unjudged, halted) = Default::default();
        Self { status, progress: account.progress, active_since: now, mismatches, problem, unjudged, halted }
    }

    /// The status of such a stand-in must not be shown.
    pub fn is_unknown(&self) -> bool {
        self.status.topic.is_empty()
    }

    fn last_progress(&self) -> Timestamp {
        self.progress.last_at.map_or(self.active_since, |at| at.max(self.active_since))
    }

    fn is_open(&self) -> bool {
        self.status.state != State::Closed
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels {
    pub cluster: String,
    pub topic: String,
    pub event_type: String,
    pub run_type: String,
}

/// The sums over all runs with the same labels.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Gauges {
    pub decisions: BTreeMap<Outcome, u64>,
    pub terminal: BTreeMap<Outcome, u64>,
    pub unaccounted: u64,
    /// Whether a run is past its own deadline with records of its own left, so that no other's count against it.
    pub deadline_reached: bool,
    /// Whether an active run has records left, and the progress of the one that has stood still longest.
    pub is_active: bool,
    pub last_progress: Option<Timestamp>,
    pub mismatches: BTreeMap<String, u64>,
}

/// `runs` come oldest first, so that a series keeps its labels.
pub fn gauges<'a>(runs: impl Iterator<Item = &'a Watched>, now: Timestamp) -> BTreeMap<Labels, Gauges> {
    let (mut all, mut at_work): (BTreeMap<Labels, Gauges>, BTreeSet<Labels>) = Default::default();
    for (run, (index, (event_type, figures))) in
        runs.flat_map(|run| run.progress.by_type.iter().enumerate().map(move |one| (run, one)))
    {
        let Status { cluster, topic, run_type, state, deadline, .. } = run.status.clone();
        let mut labels = Labels { cluster, topic, event_type: event_type.clone(), run_type };
        if all.len() >= MOST_LABEL_SETS && !all.contains_key(&labels) {
            labels = Labels { topic: "other".into(), event_type: "other".into(), run_type: "other".into(), ..labels };
        }
        let gauges = all.entry(labels.clone()).or_default();
        for (sums, counts) in [(&mut gauges.decisions, &figures.decisions), (&mut gauges.terminal, &figures.terminal)] {
            counts.iter().for_each(|(outcome, count)| *sums.entry(*outcome).or_default() += count);
        }
        if !run.is_open() {
            continue;
        }
        gauges.unaccounted += figures.unaccounted;
        gauges.deadline_reached |= figures.unaccounted > 0 && now > deadline;
        // Another run's records must not make a stall of this one's rest, nor its progress hide one.
        let (is_at_work, own) = (state == State::Active && figures.unaccounted > 0, Some(run.last_progress()));
        gauges.is_active |= is_at_work;
        gauges.last_progress = match (is_at_work, at_work.contains(&labels)) {
            (true, true) => gauges.last_progress.min(own),
            (true, false) => own,
            (false, true) => gauges.last_progress,
            (false, false) => gauges.last_progress.max(own),
        };
        at_work.extend(is_at_work.then_some(labels));
        for (check, count) in run.mismatches.iter().filter(|_| index == 0) {
            let has_room = gauges.mismatches.len() < MOST_CHECKS || gauges.mismatches.contains_key(check);
            *gauges.mismatches.entry(if has_room { check.clone() } else { "other".into() }).or_default() += count;
        }
    }
    all
}

/// The alerts of one cluster's runs, by topic and by the contract's group. Runs that share both share their alerts, as
/// receivers could not tell them apart.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RunAlerts(BTreeMap<(Text, Option<Text>), Alerts>);

fn subject((topic, group): &(Text, Option<Text>)) -> Subject {
    Subject { group_id: group.clone(), topic: Some(topic.clone()) }
}

fn details(run: &Watched, kind: AlertKind, now: Timestamp) -> Option<String> {
    let status = &run.status;
    let is_waived = status.waivers.iter().any(|one| one.covers(What::RejectedDecisions, status.figures.rejected));
    // A rejected decision may be a failure that nobody has heard of.
    let left = match (status.figures.unaccounted, status.figures.rejected) {
        (0, rejected @ 1..) if !is_waived => Some(words::counted(rejected, "rejected decision")),
        (0, _) => None,
        (records, _) => Some(words::counted(records, "record")),
    };
    let (late, idle) = (now.seconds_since(status.deadline), now.seconds_since(run.last_progress()));
    let failing: Vec<String> = run
        .mismatches
        .iter()
        .filter(|(_, count)| **count > 0)
        .map(|(check, count)| format!("{check} ({})", words::count(*count)))
        .collect();
    let is_unproven = matches!(status.state, State::Active | State::Stopped);
    let what = match (kind, left) {
        (AlertKind::RecoveryMismatch, _) if !failing.is_empty() => {
            format!("has mismatches in {}", words::list(failing))
        }
        (AlertKind::RecoveryMismatch, _) if is_unproven => match &run.halted {
            Some(why) => format!("has stopped its replay: {why}"),
            None => {
                let why = run.unjudged.as_ref().filter(|_| idle >= UNJUDGED_SECONDS)?;
                return Some(format!(
                    "run {} of {} may have mismatches that nobody has seen: {why}",
                    status.run_id, status.owner
                ));
            }
        },
        (AlertKind::RecoveryOverdue, Some(left)) if late >= OVERDUE_SECONDS => {
            format!("has {left} unaccounted for, {} past its deadline", words::duration(late))
        }
        // Mismatches have a page of their own.
        (AlertKind::RecoveryOverdue, None) if late >= OVERDUE_SECONDS && is_unproven && failing.is_empty() => {
            let verdict = status.verdict.map_or("no verdict yet", super::Ruling::name);
            format!("is not proven {} past its deadline ({verdict})", words::duration(late))
        }
        (AlertKind::RecoveryStalled, Some(left)) if status.state == State::Active && idle >= STALLED_SECONDS => {
            format!("has {left} left, and has made no progress for {}", words::duration(idle))
        }
        _ => return None,
    };
    let why = run.problem.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
    Some(format!("run {} of {} {what}{why}", status.run_id, status.owner))
}

impl RunAlerts {
    /// Each run comes with its contract's group. Returns the alerts that fired or resolved.
    pub fn observe(&mut self, runs: &[(&Watched, Option<&str>)], now: Timestamp) -> Vec<Alert> {
        let key = |(run, group): &(&Watched, Option<&str>)| (Text::from(&*run.status.topic), group.map(Text::from));
        let (unknown, runs): (Vec<_>, Vec<_>) = runs.iter().copied().partition(|(run, _)| run.is_unknown());
        runs.iter().filter(|(run, _)| run.is_open()).for_each(|one| _ = self.0.entry(key(one)).or_default());
        let kinds = [
            (AlertKind::RecoveryOverdue, Severity::Page),
            (AlertKind::RecoveryMismatch, Severity::Page),
            (AlertKind::RecoveryStalled, Severity::Ticket),
        ];
        let mut changes = Vec::new();
        for (own, alerts) in &mut self.0 {
            let runs: Vec<&Watched> = runs.iter().filter(|one| key(one) == *own).map(|(run, _)| *run).collect();
            for (kind, severity) in kinds {
                // An unknown run has no topic or group, so only an alert's reason tells that the alert is about it.
                let said = alerts.firing(kind).map_or("", |(_, details)| &details.reason);
                let names = unknown.iter().map(|(run, _)| format!("run {} ", run.status.run_id));
                let held =
                    names.filter(|name| said.contains(name)).map(|name| name + "has not been read from the store");
                let (troubled, known): (Vec<&Watched>, Vec<String>) = runs
                    .iter()
                    .filter(|run| run.is_open())
                    .filter_map(|run| Some((*run, details(run, kind, now)?)))
                    .unzip();
                let reasons: Vec<String> = known.into_iter().chain(held).collect();
                // A changed reason is not sent, so a further run fires the alert anew. That would forget an unknown run.
                let is_new = |run: &&Watched| !said.contains(&format!("run {} ", run.status.run_id));
                if troubled.iter().any(is_new) && reasons.len() == troubled.len() {
                    changes.extend(alerts.withdraw(
                        &subject(own),
                        kind,
                        now,
                        "not put right: a further run is in trouble",
                    ));
                }
                let signal = if reasons.is_empty() {
                    Signal::Good
                } else {
                    Signal::Bad(AlertDetails::new(severity, reasons.join("; "), &[]))
                };
                let fired = alerts.firing(kind).map(|(since, _)| since);
                let is_given_up = |run: &&Watched| match run.status.state {
                    State::Closed => {
                        run.status.judged_at >= fired && !run.status.verdict.is_some_and(super::Ruling::passes)
                    }
                    state => state == State::Stopped && kind == AlertKind::RecoveryStalled,
                };
                let ending = || match runs.iter().copied().find(is_given_up) {
                    Some(run) => (
                        alert::Resolution::Vanished,
                        format!("not put right: run {} was {}", run.status.run_id, run.status.state.name()),
                    ),
                    None => (alert::Resolution::Recovered, "it is put right".into()),
                };
                changes.extend(alerts.judge(&subject(own), kind, now, signal, Gate::open(0.0), ending));
            }
        }
        self.0.retain(|_, alerts| !alerts.is_quiet());
        changes
    }

    pub fn active(&self, now: Timestamp) -> Vec<Alert> {
        self.0.iter().flat_map(|(key, alerts)| alerts.active(&subject(key), now)).collect()
    }
}
