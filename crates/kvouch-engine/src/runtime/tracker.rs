//! Compares one mirror on a schedule, and keeps its progress in the store.

use std::sync::Arc;
use std::time::Duration;

use kvouch_core::alert::Subject;
use kvouch_core::diff::{Mirror, MirrorReport, Outcome, Sides, TopicPair};
use kvouch_core::finding::Weights;
use kvouch_core::{Text, Timestamp, checkpoint};
use kvouch_store::{Batch, Checkpoint, Duty, Epoch, StoreError};
use tokio::sync::watch;
use tokio::time::Instant;

use super::journal::Journal;
use super::{MirrorSnapshot, Shared, patiently};
use crate::Clock;
use crate::diff::{CopyError, CopyOptions, Differ, End, Look, MirrorNames};

/// A mirror's checkpoint lies under its target's cluster, with this before the topic's name.
pub(super) const KEY_PREFIX: &str = "mirror:";
/// After a crash, what was compared since is compared again. A finding is stored at once.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(30);
const NOT_YET: &str = "the first comparison is under way";

#[derive(Clone)]
pub struct MirrorPlan {
    pub names: MirrorNames,
    pub options: CopyOptions,
    pub weights: Weights,
}

impl MirrorPlan {
    pub(super) fn duty(&self) -> Duty {
        Duty::Mirror(self.names.clusters.target.clone(), self.names.topics.target.clone())
    }

    /// What is shown until its first comparison, whoever makes that.
    pub(super) fn blank(&self, poll_interval: Duration) -> MirrorSnapshot {
        let subject = Subject { group_id: None, topic: Some(self.names.topics.target.clone()) };
        let report = Mirror::default().unchecked(&subject, Clock::default().now(), &self.weights, NOT_YET.into());
        MirrorSnapshot { names: self.names.clone(), report, taken: None, poll_interval }
    }
}

/// What outlasts a change of the plan.
pub(super) struct Account {
    pub cluster: Text,
    pub topic: Text,
    epoch: Epoch,
    mirror: Mirror,
    journal: Journal,
    checkpointed_at: Option<Instant>,
}

impl Account {
    pub fn new(cluster: Text, topic: Text, epoch: Epoch, stored: Option<&Checkpoint>) -> Self {
        let mirror = stored.map(|one| Mirror::restore(&one.state)).transpose().unwrap_or_else(|error| {
            tracing::warn!(cluster = &*cluster, topic = &*topic, %error, "a checkpoint could not be read, so the mirror is compared anew");
            None
        });
        Self {
            cluster,
            topic,
            epoch,
            mirror: mirror.unwrap_or_default(),
            journal: Journal::default(),
            checkpointed_at: None,
        }
    }

    /// Resolves the alerts of a mirror that has left the plan, and forgets it.
    pub async fn retire(mut self, shared: &Shared) -> Result<(), StoreError> {
        for alert in self.mirror.retire(&self.subject(), Clock::default().now()) {
            self.journal.alert(shared, &self.cluster, &alert);
        }
        self.store(shared, Vec::new()).await
    }

    pub async fn save(&mut self, shared: &Shared) -> Result<(), StoreError> {
        self.store(shared, self.mirror.to_bytes()).await
    }

    async fn store(&mut self, shared: &Shared, state: Vec<u8>) -> Result<(), StoreError> {
        let checkpoint = Checkpoint { key: format!("{KEY_PREFIX}{}", self.topic), version: checkpoint::VERSION, state };
        let batch = Batch { checkpoints: vec![checkpoint], ..self.journal.batch().clone() };
        patiently(shared.store.commit(&self.cluster, self.epoch, batch)).await?;
        self.journal.stored();
        self.checkpointed_at = Some(Instant::now());
        shared.couriers.wake();
        Ok(())
    }

    fn subject(&self) -> Subject {
        Subject { group_id: None, topic: Some(self.topic.clone()) }
    }
}

pub(super) struct Tracker {
    pub account: Account,
    names: MirrorNames,
    weights: Weights,
    differ: Differ,
    clock: Clock,
    started_at: Option<Instant>,
}

impl Tracker {
    pub fn new(account: Account, plan: MirrorPlan, ends: Sides<End>, shared: &Shared) -> Self {
        let differ = Differ { ends, options: plan.options, scanner: Arc::default(), errands: shared.errands.clone() };
        let mut tracker = Self {
            account,
            names: plan.names,
            weights: plan.weights,
            differ,
            clock: Clock::default(),
            started_at: None,
        };
        let (subject, why) = (tracker.account.subject(), NOT_YET.into());
        let report = tracker.account.mirror.unchecked(&subject, tracker.clock.now(), &tracker.weights, why);
        tracker.post(shared, report, None);
        tracker
    }

    /// Ends once asked to. A comparison under way is given up, and has changed nothing.
    pub async fn run(&mut self, shared: &Shared, mut asked: watch::Receiver<bool>) -> Result<(), StoreError> {
        loop {
            tokio::select! {
                biased;
                _ = asked.wait_for(|asked| *asked) => return Ok(()),
                () = self.check(shared) => {}
            }
            let account = &mut self.account;
            if account.journal.batch().trail.is_empty()
                && account.checkpointed_at.is_some_and(|at| at.elapsed() < CHECKPOINT_EVERY)
            {
                continue;
            }
            // The cluster's sweeper tells of a store that is down.
            account.save(shared).await.or_else(|error| if error.is_fenced() { Err(error) } else { Ok(()) })?;
        }
    }

    async fn check(&mut self, shared: &Shared) {
        tokio::time::sleep_until(self.started_at.map_or_else(Instant::now, |started| started + shared.poll_interval))
            .await;
        let turns = if self.account.mirror.has_begun() { &shared.comparisons } else { &shared.first_comparisons };
        let _turn = turns.acquire().await;
        let (started, now) = (*self.started_at.insert(Instant::now()), self.clock.now());
        let (look, compared) = match self.compare(now).await {
            Ok((look, outcome)) => (Some(look), Ok(outcome)),
            Err(error) => (None, Err(error.to_string())),
        };
        let (account, no_logs) = (&mut self.account, Sides::default());
        for note in compared.iter().flat_map(|outcome| &outcome.notes).filter(|_| !account.mirror.has_begun()) {
            tracing::info!(
                cluster = &*account.cluster,
                topic = &*account.topic,
                note,
                "the mirror was compared for the first time"
            );
        }
        let compared = compared.map(|outcome| (outcome, look.as_ref().map_or(&no_logs, |look| &look.logs)));
        let news = account.mirror.observe(
            &account.subject(),
            now,
            self.differ.options.grace.as_secs_f64(),
            &self.weights,
            compared,
        );
        news.findings.iter().for_each(|finding| account.journal.finding(shared, &self.names, now, finding));
        news.alerts.iter().for_each(|alert| account.journal.alert(shared, &account.cluster, alert));
        self.post(shared, news.report, Some(started));
    }

    async fn compare(&mut self, now: Timestamp) -> Result<(Look, Outcome), CopyError> {
        let pair =
            TopicPair { source: self.names.topics.source.clone(), target: Some(self.names.topics.target.clone()) };
        let look = self.differ.look(&pair, now, None).await?;
        let earlier = self.account.mirror.prepare(now, look.topics.clone(), &look.logs);
        let outcome = self.differ.compare(&look, Some(earlier)).await?;
        Ok((look, outcome))
    }

    fn post(&self, shared: &Shared, report: MirrorReport, taken: Option<Instant>) {
        let (names, taken) = (self.names.clone(), taken.map(Instant::into_std));
        shared.board.post_mirror(MirrorSnapshot { names, report, taken, poll_interval: shared.poll_interval });
    }
}
