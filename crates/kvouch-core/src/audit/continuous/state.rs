//! The state of one topic's audit, and how a round that has been read changes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::client_state::ClientState;
use super::inbox::Inbox;
use super::log_progress::LogProgress;
use super::round::AuditRound;
use super::round_result::AuditUpdate;
use super::settings::{ALERT_AFTER_MILLIS, AuditRules, HOUR_MILLIS, PRODUCERS};
use super::settling::SettleContext;
use super::windows::Windows;
use crate::alert::{Alert, AlertKind, Alerts, Gate, Resolution, Severity, Signal, Subject};
use crate::audit::delivery::GroupContext;
use crate::audit::session::producers_receipt_gaps;
use crate::audit::{Group, Roster};
use crate::checkpoint::{self, CheckpointError};
use crate::coverage::Coverage;
use crate::spill::Spill;
use crate::{Text, Timestamp, TopicId, words};

/// The state of one topic's continuous audit. All of it goes into the checkpoint.
#[derive(Debug, Serialize, Deserialize)]
pub struct AuditState {
    pub(super) topic: Text,
    pub(super) topic_id: Option<TopicId>,
    pub(super) since: Timestamp,
    pub inbox: Inbox,
    pub(super) partitions: BTreeMap<usize, LogProgress>,
    pub(super) clients: BTreeMap<Text, ClientState>,
    windows: Windows,
    /// Every record that was stable by this time has been read.
    pub(super) audited_until: Option<Timestamp>,
    /// How often the size of a round has been halved, because it made more offset runs than fit in memory.
    pub(super) halvings: u32,
    pub(super) problem: Option<(Timestamp, String)>,
    pub(super) alerts: Alerts,
    /// Unused, and holds its place in the checkpoint.
    _notes: Vec<String>,
    /// When the last round was, and how many receipts had been read by then.
    pub(super) last_round: Option<(Timestamp, u64)>,
    /// The groups that are not audited.
    #[serde(deserialize_with = "checkpoint::appended")]
    pub(super) left_out: Coverage,
    /// Each partition's leader epoch when it was last read.
    #[serde(deserialize_with = "checkpoint::appended")]
    pub epochs: BTreeMap<usize, i32>,
    /// Since when each deleted group has been gone.
    #[serde(deserialize_with = "checkpoint::appended")]
    pub(super) gone_since: BTreeMap<Text, Timestamp>,
    /// When we last noticed that the topic had been created again.
    #[serde(deserialize_with = "checkpoint::appended")]
    pub(super) recreated_at: Option<Timestamp>,
    /// When a producer last told of a failed send, and its client id.
    #[serde(deserialize_with = "checkpoint::appended")]
    pub(super) last_failed_send: Option<(Timestamp, Text)>,
}

impl AuditState {
    pub fn new(topic: Text, now: Timestamp) -> Self {
        let since = Self::start_for(now);
        Self {
            inbox: Inbox::new(topic.clone()),
            windows: Windows::new(since),
            topic,
            topic_id: None,
            since,
            partitions: BTreeMap::new(),
            clients: BTreeMap::new(),
            audited_until: None,
            halvings: 0,
            problem: None,
            alerts: Alerts::default(),
            _notes: Vec::new(),
            last_round: None,
            left_out: Coverage::default(),
            epochs: BTreeMap::new(),
            gone_since: BTreeMap::new(),
            recreated_at: None,
            last_failed_send: None,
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

    pub(super) fn audits(&self, group: &str) -> bool {
        self.clients.contains_key(group)
    }

    pub fn groups(&self) -> impl Iterator<Item = Text> {
        self.clients.keys().filter_map(|id| group_of(id))
    }

    pub fn groups_with_commits(&self) -> Vec<Text> {
        let known =
            self.clients.iter().filter(|(_, client)| client.partitions.values().any(|one| one.last_commit.is_some()));
        known.map(|(id, _)| id.clone()).collect()
    }

    pub fn roster(&self, group: &str) -> Option<Roster> {
        self.clients.get(group)?.roster.clone()
    }

    /// Judges a round whose reads have been made.
    pub fn settle(&mut self, mut round: AuditRound, settings: &AuditRules, spill: &Spill) -> AuditUpdate {
        let now = round.params.now;
        if round.has_overflowed() {
            let has_more = round.can_be_halved(self.halvings);
            self.halvings += u32::from(has_more);
            return AuditUpdate {
                has_more,
                ..self.fail(now, "the records are too scattered to be read in one round".into())
            };
        }
        self.halvings = self.halvings.saturating_sub(u32::from(round.has_room_to_spare()));
        for (index, partition) in &mut self.partitions {
            let scanned = round.scanned.get(index).copied().unwrap_or_default();
            partition.has_holes |= scanned.holes > 0;
            partition.uneven |= scanned.is_uneven();
        }
        let sessions = self.inbox.sessions();
        let (receipt_gaps, mut plans) =
            (producers_receipt_gaps(sessions, now.millis()), std::mem::take(&mut round.plans));
        let (mut update, mut tallies) = (AuditUpdate::default(), BTreeMap::new());
        for (id, client) in &mut self.clients {
            let info = round.groups.iter().find(|group| group.id == *id);
            let group =
                info.map(|group| GroupContext::new(group, sessions, now.millis()).heard_from(client.heard_from));
            let own = plans.extract_if(.., |plan| plan.client == *id).collect();
            let context = SettleContext {
                round: &round,
                partitions: &self.partitions,
                sessions,
                receipt_gaps: &receipt_gaps,
                group,
            };
            let subject = Subject { group_id: info.map(|group| group.id.clone()), topic: Some(self.topic.clone()) };
            tallies.insert(id.clone(), client.settle(own, &context, (&subject, &settings.weights), spill, &mut update));
        }
        let is_audited = |id: &Text| **id == *PRODUCERS || round.groups.iter().any(|group| group.id == *id);
        for (id, mut client) in self.clients.extract_if(.., |id, _| !is_audited(id)) {
            let why = "the group is no longer audited";
            update.alerts.extend(client.alerts.retire(&subject(&self.topic, &id), now, why));
            tallies.insert(id, client.abandon());
        }
        update.windows = self.windows.advance(tallies, &round.params);
        let receipts = self.inbox.evidence.counts.read;
        let has_new_receipts = self.last_round.replace((now, receipts)).is_none_or(|(_, before)| receipts > before);
        update.has_more = round.is_cut_short && (round.reads_on || has_new_receipts);
        self.left_out = std::mem::take(&mut round.left_out);
        let read = round.logs.iter().enumerate().filter(|(_, log)| log.bounds.is_ok());
        self.epochs.extend(read.filter_map(|(index, log)| Some((index, log.leadership.epoch?))));
        let problem = self.problem_of(&round);
        if !round.is_cut_short && round.problems.is_empty() {
            self.audited_until = round.horizon_at.or(self.audited_until);
        }
        if !round.lacks_receipts {
            self.forget_sessions(now);
        }
        update.alerts.extend(self.update_blind_alert(now, problem));
        update
    }

    /// Notes that a round could not be made. That raises an alert if it lasts.
    pub fn fail(&mut self, now: Timestamp, why: String) -> AuditUpdate {
        AuditUpdate { alerts: Vec::from_iter(self.update_blind_alert(now, Some(why))), ..AuditUpdate::default() }
    }

    fn problem_of(&self, round: &AuditRound) -> Option<String> {
        let unread = round
            .groups
            .iter()
            .find_map(|Group { id, problem, .. }| Some(format!("group {id}: {}", problem.as_ref()?)));
        let sessions = self.inbox.sessions().iter().filter(|one| one.has_topic() && !one.is_foreign);
        let heard_until = sessions.map(|one| one.life().until).max();
        let is_unheard = self.clients.get(PRODUCERS).is_some_and(|client| client.latest_owed() > heard_until);
        (round.problems.first().or(round.doubts.first()).cloned().or(unread))
            .or_else(|| round.is_cut_short.then(|| "it is catching up with the log and the receipts".into()))
            .or_else(|| is_unheard.then(|| "records arrive, and no client sends receipts".into()))
    }

    fn update_blind_alert(&mut self, now: Timestamp, problem: Option<String>) -> Option<Alert> {
        let since = self.problem.as_ref().map_or(now, |(since, _)| now.min(*since));
        self.problem = problem.map(|why| (since, why));
        let signal = match &self.problem {
            Some((_, why)) if now.millis() - since.millis() >= ALERT_AFTER_MILLIS => {
                let reason =
                    format!("{} can't be audited for {}: {why}", self.topic, words::duration(now.seconds_since(since)));
                Signal::bad(Severity::Ticket, reason)
            }
            Some(_) => Signal::Borderline,
            None => Signal::Good,
        };
        let (gate, ending) =
            (Gate::open(ALERT_AFTER_MILLIS as f64 / 1000.0), || (Resolution::Recovered, "it is audited again".into()));
        self.alerts.judge(&subject(&self.topic, PRODUCERS), AlertKind::AuditBlind, now, signal, gate, ending)
    }

    /// Forgets the sessions that no judgement can need any more.
    fn forget_sessions(&mut self, now: Timestamp) {
        let mut is_cited = vec![false; self.inbox.sessions().len()];
        self.clients.values_mut().for_each(|client| client.visit_sessions(&mut |index| is_cited[*index] = true));
        let clients = &self.clients;
        let Some(renumbered) = self.inbox.forget(now, &is_cited, |group| clients.contains_key(group)) else { return };
        self.clients.values_mut().for_each(|client| client.visit_sessions(&mut |index| *index = renumbered[*index]));
    }
}

pub(super) fn group_of(client: &str) -> Option<Text> {
    (client != PRODUCERS).then(|| client.into())
}

pub(super) fn subject(topic: &Text, client: &str) -> Subject {
    Subject { group_id: group_of(client), topic: Some(topic.clone()) }
}
