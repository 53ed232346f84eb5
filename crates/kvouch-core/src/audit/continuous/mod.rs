//! Audits a topic for months, a round at a time. The state grows with what is wrong or waiting, not with time.
//!
//! The producers together, and each group, are a client with its own position in the log, so that a group that lags
//! holds up no other. Clients at the same position share a read. A round goes through these steps:
//!
//! 1. The engine adds new receipts to the [`Inbox`].
//! 2. [`AuditState::plan`] hands them to their clients, and returns an [`AuditRound`], which says what to read.
//! 3. The engine reads the log into the round's [`RunBuilders`].
//! 4. [`AuditState::settle`] applies the rules, and returns the findings, the alerts and the windows to store.
//!
//! A claim is judged once, when its offsets have been read, and is then only a figure in its time window. Offset runs
//! that no claim covers are kept and judged again in each round, which is how a late receipt corrects a finding.

mod course;
mod inbox;
mod lane;
mod overview;
mod round;
mod settling;
mod windows;

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

pub use self::inbox::Inbox;
use self::lane::Lane;
pub use self::overview::{LaneReport, Overview, WindowReport};
pub use self::round::{Groups, Round, Tracers};
use self::windows::Windows;
pub use self::windows::{Page, Row, Tally};
use super::delivery::Crew;
use super::session::producers_holes;
use super::{Finding, Group, Roster};
use crate::alert::{Alert, AlertKind, Alerts, Complaint, Gate, Outcome, Severity, Signal, Subject};
use crate::checkpoint::{self, CheckpointError};
use crate::finding::Weights;
use crate::spill::Spill;
use crate::{Offset, Text, Timestamp, TopicId, words};

/// The audit of a new topic or group starts at the beginning of the previous full hour.
const HOUR_MILLIS: i64 = 3_600_000;
/// Evidence may be missing for this long before anybody is told.
const PATIENCE_MILLIS: i64 = 300_000;
const MOST_GROUPS: usize = 100;
/// The key of the client that stands for the log and its producers. No group has this name.
const LOG: &str = "";

#[derive(Debug, Clone)]
pub struct Rules {
    pub latency_objective_millis: Option<i64>,
    pub weights: Weights,
    /// Records older than this get no time window of their own, since the store would delete it at once.
    pub retention_seconds: f64,
    /// Receipts from before this are ignored.
    pub since: Option<Timestamp>,
}

/// What is known of one partition's log, for all clients.
#[derive(Debug, Serialize, Deserialize)]
struct Partition {
    /// Nothing before this is audited.
    origin: Offset,
    /// The last stable offset in recent rounds, the oldest first.
    seen: VecDeque<Look>,
    /// Since when an open transaction has blocked reading, and the high watermark at that time.
    held_back: Option<(Timestamp, Offset)>,
    has_holes: bool,
    uneven: bool,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Look {
    at: Timestamp,
    last_stable: Offset,
    /// Every record written by this time lies below `last_stable`.
    covers_until: Timestamp,
}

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

/// The state of one topic's continuous audit. All of it goes into the checkpoint.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ledger {
    topic: Text,
    topic_id: Option<TopicId>,
    since: Timestamp,
    pub inbox: Inbox,
    partitions: BTreeMap<usize, Partition>,
    lanes: BTreeMap<Text, Lane>,
    windows: Windows,
    /// Every record that was stable by this time has been read.
    audited_until: Option<Timestamp>,
    /// How often the size of a round has been halved, because it made more offset runs than fit in memory.
    halvings: u32,
    problem: Option<(Timestamp, String)>,
    alerts: Alerts,
    notes: Vec<String>,
    /// When the last round was, and how many receipts had been read by then.
    last_round: Option<(Timestamp, u64)>,
}

impl Ledger {
    pub fn new(topic: Text, now: Timestamp) -> Self {
        let since = Self::start_for(now);
        Self {
            inbox: Inbox::new(topic.clone()),
            windows: Windows::new(since),
            topic,
            topic_id: None,
            since,
            partitions: BTreeMap::new(),
            lanes: BTreeMap::new(),
            audited_until: None,
            halvings: 0,
            problem: None,
            alerts: Alerts::default(),
            notes: Vec::new(),
            last_round: None,
        }
    }

    pub fn start_for(now: Timestamp) -> Timestamp {
        Timestamp::from_millis((now.millis() / HOUR_MILLIS - 1) * HOUR_MILLIS)
    }

    /// The time from which the receipts topic must be read.
    pub fn receipts_since(&self) -> Timestamp {
        Timestamp::from_millis(self.since.millis() - HOUR_MILLIS)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        checkpoint::to_bytes(self)
    }

    pub fn restore(bytes: &[u8]) -> Result<Self, CheckpointError> {
        checkpoint::read(bytes)
    }

    fn audits(&self, group: &str) -> bool {
        self.lanes.contains_key(group)
    }

    pub fn groups(&self) -> impl Iterator<Item = Text> {
        self.lanes.keys().filter_map(|id| group_of(id))
    }

    pub fn groups_with_commits(&self) -> Vec<Text> {
        let known = self.lanes.iter().filter(|(_, lane)| lane.courses.values().any(|one| one.last_commit.is_some()));
        known.map(|(id, _)| id.clone()).collect()
    }

    pub fn roster(&self, group: &str) -> Option<Roster> {
        self.lanes.get(group)?.roster.clone()
    }

    /// Judges a round whose reads have been made.
    pub fn settle(&mut self, mut round: Round, rules: &Rules, spill: &Spill) -> News {
        let now = round.terms.now;
        if round.has_overflowed() {
            let has_more = round.can_be_halved(self.halvings);
            self.halvings += u32::from(has_more);
            return News { has_more, ..self.fail(now, "the records are too scattered to be read in one round".into()) };
        }
        self.halvings = self.halvings.saturating_sub(u32::from(round.has_room_to_spare()));
        for (index, partition) in &mut self.partitions {
            let census = round.census.get(index).copied().unwrap_or_default();
            partition.has_holes |= census.holes > 0;
            partition.uneven |= census.is_uneven();
        }
        let sessions = self.inbox.sessions();
        let (holes, mut jobs) = (producers_holes(sessions, now.millis()), std::mem::take(&mut round.jobs));
        let (mut news, mut sheets) = (News::default(), BTreeMap::new());
        for (id, lane) in &mut self.lanes {
            let group = round.groups.iter().find(|group| group.id == *id);
            let crew = group.map(|group| Crew::new(group, sessions, now.millis()).heard_from(lane.heard_from));
            let own = jobs.extract_if(.., |job| job.lane == *id).collect();
            let context = lane::Context { round: &round, partitions: &self.partitions, sessions, holes: &holes, crew };
            let subject = Subject { group_id: group.map(|group| group.id.clone()), topic: Some(self.topic.clone()) };
            sheets.insert(id.clone(), lane.settle(own, &context, (&subject, &rules.weights), spill, &mut news));
        }
        let is_audited = |id: &Text| **id == *LOG || round.groups.iter().any(|group| group.id == *id);
        for (id, mut lane) in self.lanes.extract_if(.., |id, _| !is_audited(id)) {
            news.alerts.extend(lane.alerts.retire(&subject(&self.topic, &id), now, "the group is no longer audited"));
            sheets.insert(id, lane.abandon());
        }
        news.page = self.windows.turn(sheets, &round.terms);
        let receipts = self.inbox.evidence.counts.read;
        let has_new_receipts = self.last_round.replace((now, receipts)).is_none_or(|(_, before)| receipts > before);
        news.has_more = round.is_cut_short && (round.reads_on || has_new_receipts);
        self.notes = std::mem::take(&mut round.notes);
        let problem = self.problem_of(&round);
        if !round.is_cut_short && round.problems.is_empty() {
            self.audited_until = round.horizon_at.or(self.audited_until);
        }
        if !round.lacks_receipts {
            self.tidy(now);
        }
        news.alerts.extend(self.note(now, problem));
        news
    }

    /// Notes that a round could not be made. That raises an alert if it lasts.
    pub fn fail(&mut self, now: Timestamp, why: String) -> News {
        News { alerts: Vec::from_iter(self.note(now, Some(why))), ..News::default() }
    }

    /// Ends the alerts of an audit that has left the config.
    pub fn retire(&mut self, now: Timestamp) -> Vec<Alert> {
        let of_lanes = self.lanes.iter_mut().map(|(id, lane)| (&**id, &mut lane.alerts));
        let end = |(id, alerts): (&str, &mut Alerts)| {
            alerts.retire(&subject(&self.topic, id), now, "the topic is no longer audited")
        };
        of_lanes.chain([(LOG, &mut self.alerts)]).flat_map(end).collect()
    }

    fn problem_of(&self, round: &Round) -> Option<String> {
        let unread = round
            .groups
            .iter()
            .find_map(|Group { id, problem, .. }| Some(format!("group {id}: {}", problem.as_ref()?)));
        let sessions = self.inbox.sessions().iter().filter(|one| one.has_topic() && !one.is_foreign);
        let heard_until = sessions.map(|one| one.life().until).max();
        let is_unheard = self.lanes.get(LOG).is_some_and(|lane| lane.latest_owed() > heard_until);
        (round.problems.first().or(round.doubts.first()).cloned().or(unread))
            .or_else(|| round.is_cut_short.then(|| "it is catching up with the log and the receipts".into()))
            .or_else(|| is_unheard.then(|| "records arrive, and no client sends receipts".into()))
    }

    fn note(&mut self, now: Timestamp, problem: Option<String>) -> Option<Alert> {
        let since = self.problem.as_ref().map_or(now, |(since, _)| now.min(*since));
        self.problem = problem.map(|why| (since, why));
        let signal = match &self.problem {
            Some((_, why)) if now.millis() - since.millis() >= PATIENCE_MILLIS => {
                let reason =
                    format!("{} can't be audited for {}: {why}", self.topic, words::duration(now.seconds_since(since)));
                Signal::Bad(Complaint::new(Severity::Ticket, reason, &[]))
            }
            Some(_) => Signal::Borderline,
            None => Signal::Good,
        };
        let (gate, ending) =
            (Gate::open(PATIENCE_MILLIS as f64 / 1000.0), || (Outcome::Recovered, "it is audited again".into()));
        self.alerts.judge(&subject(&self.topic, LOG), AlertKind::AuditBlind, now, signal, gate, ending)
    }

    /// Forgets the sessions that no judgement can need any more.
    fn tidy(&mut self, now: Timestamp) {
        let mut is_cited = vec![false; self.inbox.sessions().len()];
        self.lanes.values_mut().for_each(|lane| lane.visit_sessions(&mut |index| is_cited[*index] = true));
        let lanes = &self.lanes;
        let Some(renumbered) = self.inbox.forget(now, &is_cited, |group| lanes.contains_key(group)) else { return };
        self.lanes.values_mut().for_each(|lane| lane.visit_sessions(&mut |index| *index = renumbered[*index]));
    }
}

fn group_of(lane: &str) -> Option<Text> {
    (lane != LOG).then(|| lane.into())
}

fn subject(topic: &Text, lane: &str) -> Subject {
    Subject { group_id: group_of(lane), topic: Some(topic.clone()) }
}
