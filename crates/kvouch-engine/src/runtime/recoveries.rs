//! Watches the runs of the swept clusters: takes decisions from Kafka, keeps their accounts, judges them, and alerts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::recovery::replay::ReplayState;
use kvouch_core::recovery::{Accountant, CheckResult, Run, RunAlerts, State, Status, Watched};
use kvouch_core::{Text, Timestamp, checkpoint};
use kvouch_store::{Batch, Checkpoint, Duty, Epoch, RunKey, StoreError};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::crew::Change;
use super::journal::Journal;
use super::purger::Purger;
use super::snapshot::life;
use super::{RecoverySnapshot, Shared, patiently};
use crate::Clock;
use crate::recovery::{DecisionTopic, Desk, Positions, RecoveryError, Started};

/// A cluster's one checkpoint has this key.
pub(super) const KEY_PREFIX: &str = "recoveries";
/// Counting a run's log takes at most one part in this many of the time.
const COUNTING_SHARE: u32 = 5;
const RECOUNT_EVERY: Duration = Duration::from_secs(60);
const BATCH_BYTES: usize = 1 << 20;
const REJUDGE_SECONDS: f64 = 300.0;

/// What is kept for one cluster.
struct Kept {
    epoch: Epoch,
    alerts: RunAlerts,
    /// By the topic of decisions.
    positions: BTreeMap<Text, Positions>,
    journal: Journal,
    stored: Vec<u8>,
}

struct Followed {
    key: RunKey,
    run: Run,
    watched: Arc<Watched>,
    /// When its log was counted, and when it may be again.
    counted: (Instant, Instant),
}

#[derive(Default)]
pub(super) struct Recoveries {
    desk: Option<Arc<Desk>>,
    /// Each with its cluster.
    topics: Vec<(Text, Text)>,
    clusters: BTreeMap<Text, Kept>,
    /// By number. None for a run of a cluster that is not swept.
    runs: BTreeMap<i64, Option<Followed>>,
    judging: JoinSet<()>,
    purger: Purger,
    last_problem: Option<String>,
}

impl Recoveries {
    pub fn follow(&mut self, change: &Change<'_>) {
        self.clusters.retain(|name, _| change.keeps(&Duty::Sweep(name.clone())));
        for duty in change.taken() {
            let Duty::Sweep(name) = duty else { continue };
            let stored = change.stored.get(duty).map(|one| one.state.clone()).unwrap_or_default();
            let ((alerts, positions), epoch) = (checkpoint::read(&stored).unwrap_or_default(), change.held[duty]);
            self.clusters.insert(name.clone(), Kept { epoch, alerts, positions, journal: Journal::default(), stored });
        }
        self.runs.retain(|_, run| run.as_ref().is_some_and(|one| self.clusters.contains_key(&*one.run.cluster)));
        // The new config may keep what the old one was purging.
        self.purger = Purger::default();
        (self.desk, self.topics) = (Some(change.work.desk.clone()), change.work.decision_topics.clone());
    }

    /// Ends once asked to.
    pub async fn run(&mut self, shared: &Shared, mut asked: watch::Receiver<bool>) -> Result<(), StoreError> {
        let Some(desk) = self.desk.clone().filter(|_| !self.clusters.is_empty()) else { return Ok(()) };
        loop {
            let started = Instant::now();
            let (problem, is_fresh) = tokio::select! {
                biased;
                _ = asked.wait_for(|asked| *asked) => return Ok(()),
                outcome = self.look(shared, &desk) => outcome,
            };
            if let Some(problem) = problem.as_ref().filter(|_| problem != self.last_problem) {
                tracing::warn!(problem, "recovery runs are not watched as they should be");
            }
            self.last_problem = problem;
            if is_fresh {
                self.alert(shared).await?;
            }
            tokio::select! {
                _ = asked.wait_for(|asked| *asked) => return Ok(()),
                () = tokio::time::sleep_until(started + shared.poll_interval) => {}
            }
        }
    }

    /// Returns what went wrong, and whether the runs are up to date even so.
    async fn look(&mut self, shared: &Shared, desk: &Arc<Desk>) -> (Option<String>, bool) {
        let until = Clock::default().now().plus(life(shared.poll_interval).as_secs_f64());
        let promised = patiently(desk.store.promise_to_watch(self.clusters.keys().map(|name| &**name), until)).await;
        // A topic with much to read is read on in the next poll.
        let reading = tokio::time::timeout(shared.poll_interval, self.take_decisions(desk)).await.unwrap_or(Ok(()));
        let refreshed = match promised {
            Ok(()) => self.refresh(desk).await,
            Err(error) => Err(error.into()),
        };
        let is_fresh = refreshed.is_ok();
        (refreshed.and(reading).err().map(|error| error.to_string()), is_fresh)
    }

    async fn take_decisions(&mut self, desk: &Desk) -> Result<(), RecoveryError> {
        let mut outcome = Ok(());
        for (name, topic) in &self.topics {
            let Some((kept, cluster)) = self.clusters.get_mut(name).zip(desk.clusters.get(name)) else { continue };
            let source = DecisionTopic { cluster: cluster.clone(), topic: topic.clone() };
            outcome = outcome.and(take_from(source, kept.positions.entry(topic.clone()).or_default(), desk).await);
        }
        outcome
    }

    async fn refresh(&mut self, desk: &Arc<Desk>) -> Result<(), RecoveryError> {
        while self.judging.try_join_next().is_some() {}
        for (key, id) in desk.store.runs().await? {
            let is_due = match self.runs.get(&key.number) {
                None => true,
                Some(None) => false,
                Some(Some(Followed { key: known, watched, counted, .. })) => {
                    let is_sending =
                        watched.status.replay.as_ref().is_some_and(|replay| replay.state == ReplayState::Sending);
                    let has_a_rate = (is_sending || watched.status.records_per_second > Some(0.0))
                        && watched.status.state != State::Closed;
                    Instant::now() >= counted.1
                        && (*known != key || (has_a_rate && counted.0.elapsed() > RECOUNT_EVERY))
                }
            };
            if is_due {
                let started = desk.started(&id).await?;
                let followed = if self.clusters.contains_key(&*started.run.cluster) {
                    let before = self.runs.get(&key.number).and_then(Option::as_ref);
                    Some(follow(desk, started, before.map(|before| &*before.watched)).await?)
                } else {
                    None
                };
                self.runs.insert(key.number, followed);
            }
        }
        self.purger.offer(desk, self.runs.values().flatten().map(|one| &one.run));
        let now = Clock::default().now();
        let due = self.runs.values().flatten().filter(|one| wants_a_verdict(one, desk, now));
        if let Some(one) =
            due.min_by_key(|one| one.run.judged.as_ref().map(|judged| judged.at)).filter(|_| self.judging.is_empty())
        {
            let (desk, id) = (desk.clone(), one.run.contract.id.clone());
            self.judging.spawn(async move {
                if let Err(error) = desk.verdict(&id, None, "").await {
                    tracing::warn!(run = id, %error, "a run could not be judged");
                }
            });
        }
        Ok(())
    }

    async fn alert(&mut self, shared: &Shared) -> Result<(), StoreError> {
        let now = Clock::default().now();
        for (name, kept) in &mut self.clusters {
            let own: Vec<_> = self.runs.values().flatten().filter(|one| *one.run.cluster == **name).collect();
            let runs: Vec<_> =
                own.iter().map(|one| (&*one.watched, one.run.contract.consumer_group.as_deref())).collect();
            kept.alerts.observe(&runs, now).iter().for_each(|alert| kept.journal.alert(shared, name, alert));

            let (key, state) = checkpoint::part(KEY_PREFIX, "", Some(&(&kept.alerts, &kept.positions)));
            if state != kept.stored {
                let checkpoints = vec![Checkpoint { key, version: checkpoint::VERSION, state: state.clone() }];
                match patiently(shared.store.commit(
                    name,
                    kept.epoch,
                    Batch { checkpoints, ..kept.journal.batch().clone() },
                ))
                .await
                {
                    Ok(()) => (kept.stored, kept.journal) = (state, Journal::default()),
                    Err(error) if error.is_fenced() => return Err(error),
                    // The cluster's sweeper tells of a store that is down.
                    Err(_) => {}
                }
                shared.couriers.wake();
            }
            let snapshot = RecoverySnapshot {
                runs: own.iter().map(|one| one.watched.clone()).collect(),
                problem: self.last_problem.clone(),
                alerts: kept.alerts.active(now).into_iter().map(|alert| (name.clone(), alert)).collect(),
                taken: std::time::Instant::now(),
                poll_interval: shared.poll_interval,
            };
            shared.board.post_recoveries(name, snapshot);
        }
        Ok(())
    }
}

async fn take_from(source: DecisionTopic, positions: &mut Positions, desk: &Desk) -> Result<(), RecoveryError> {
    let topic = source.topic.clone();
    let mut reading = source.read_from(positions).await?;
    while let Some(mut lines) = reading.next(BATCH_BYTES).await? {
        let done = desk.ingest(std::mem::take(&mut lines.bytes), None).await?;
        positions.pass(&lines);
        if done.passed_over > 0 {
            let (topic, partition, records) = (&*topic, lines.partition, done.passed_over);
            tracing::warn!(topic, partition, records, "records of a decision topic are not decisions in JSON");
        }
        if let Some(first) = done.rejections.first() {
            let offset = lines.offsets.get(first.line as usize - 1).map(|offset| offset.get());
            tracing::warn!(
                topic = &*topic,
                partition = lines.partition,
                offset,
                reason = first.reason,
                rejected = done.rejected,
                "decisions were rejected"
            );
        }
    }
    Ok(())
}

async fn follow(desk: &Desk, started: Started, before: Option<&Watched>) -> Result<Followed, RecoveryError> {
    let (began, now, run) = (Instant::now(), Clock::default().now(), &started.run);
    let absent = run.contract.own_checks().find(|name| !desk.catalogue.checks.contains_key(*name));
    if let Some(check) = absent.filter(|_| before.is_none() && run.closed_at.is_none()) {
        tracing::warn!(run = run.contract.id, check, "the config lacks a run's check, so the server won't judge it");
    }
    let (status, progress, problem) = match run.sealed.clone() {
        Some((status, progress)) => (status, progress, None),
        None => {
            let cohort = desk.cohort(started.key).await?;
            let (account, problem) = match desk.account(&started, &cohort, None).await {
                Err(RecoveryError::BadInput(why)) => {
                    let mut blank = Accountant::new(&run.contract, &cohort, None, false, now).finish()?;
                    // A counter that falls is taken for one that was reset.
                    let counted = before.iter().flat_map(|before| before.progress.by_type.values());
                    for (own, counted) in blank.progress.by_type.values_mut().zip(counted) {
                        (own.decisions, own.terminal) = (counted.decisions.clone(), counted.terminal.clone());
                    }
                    (blank, Some(why))
                }
                account => (account?, None),
            };
            let replay = desk.replay_progress(started.key).await?;
            (Status { replay, ..run.status(&started.frozen.scan, &account, now, true) }, account.progress, problem)
        }
    };
    let passed = run.judged.iter().flat_map(|judged| &judged.checks).filter(|check| check.result == CheckResult::Pass);
    let passed = passed
        .filter(|check| run.contract.own_checks().any(|name| name == check.name))
        .map(|check| (check.name.clone(), 0));
    let mismatches = passed.chain(run.judged.iter().flat_map(|judged| judged.failing.clone())).collect();
    let resumed = run.acts.iter().filter(|act| act.action == "resumed").map(|act| act.at);
    let watched = Watched {
        active_since: resumed.fold(status.started_at, Timestamp::max),
        status,
        progress,
        mismatches,
        problem,
    };
    Ok(Followed {
        key: started.key,
        run: started.run,
        watched: Arc::new(watched),
        counted: (began, began + began.elapsed() * COUNTING_SHARE),
    })
}

/// So that a failed reconciliation pages although nobody has asked.
fn wants_a_verdict(Followed { run, watched, .. }: &Followed, desk: &Desk, now: Timestamp) -> bool {
    let (status, has_its_checks) =
        (&watched.status, run.contract.own_checks().all(|name| desk.catalogue.checks.contains_key(name)));
    let is_ripe = status.figures.unaccounted == 0 && matches!(status.state, State::Active | State::Stopped);
    let is_stale = run.judged.as_ref().filter(|_| status.verdict.is_some()).is_none_or(|judged| {
        let has_settled =
            judged.checks.iter().filter_map(|check| check.settles_at).any(|at| judged.at < at && at <= now);
        run.contract.own_checks().next().is_some() && (has_settled || now.seconds_since(judged.at) >= REJUDGE_SECONDS)
    });
    has_its_checks && is_ripe && is_stale
}

impl RecoverySnapshot {
    /// What a server would post that watches this run alone, but for its alerts.
    pub(crate) async fn of_run(desk: &Desk, id: &str) -> Result<Self, RecoveryError> {
        let runs = vec![follow(desk, desk.started(id).await?, None).await?.watched];
        let (taken, poll_interval) = (std::time::Instant::now(), RECOUNT_EVERY);
        Ok(Self { runs, problem: None, alerts: Vec::new(), taken, poll_interval })
    }
}
