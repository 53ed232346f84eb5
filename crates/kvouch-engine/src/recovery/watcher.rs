//! Does for one cluster's runs what a server does unasked: takes decisions from topics, counts the logs, gives verdicts,
//! resumes replays and purges. The work on each run is a task of its own, so that one run holds up no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::Text;
use kvouch_core::recovery::{Repeats, ReplayState, Run, State, Watched};
use kvouch_store::{RunKey, StoreError};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use super::runs::{Runs, Started, now};
use super::topic_ids::is_on_cluster;
use super::{CouldNotRun, DecisionReader, Positions, Recoveries, Result, purge};

/// How long a poll waits for the store, or for a count.
const PATIENCE: Duration = Duration::from_secs(10);
const PROMISED_POLLS: u32 = 3;
const SHORTEST_PROMISE: Duration = Duration::from_secs(15);
const COUNTS_AT_ONCE: usize = 4;
/// Counting a run's log takes at most one part in this many of the time.
const COUNTING_SHARE: u32 = 5;
/// A rate falls, and a replay falls silent, without any change in the store.
const RECOUNT_EVERY: Duration = Duration::from_secs(60);
const BATCH_BYTES: usize = 1 << 20;
/// How many of a topic's decisions without a time are remembered, to find one that comes twice.
const MOST_UNDATED: usize = 1_000_000;
const REJUDGE_SECONDS: f64 = 300.0;
/// For a run by observation whose copies the group had yet to commit.
const REJUDGE_EARLY_SECONDS: f64 = 20.0;
const PAUSE_AFTER_FAILED_PURGE: Duration = Duration::from_secs(600);

/// Dropping a watcher ends its tasks, but not a replay that it has resumed.
pub struct RunWatcher {
    cluster: Text,
    /// By number, and so oldest first. None for a run of another cluster.
    runs: BTreeMap<i64, Option<WatchedRun>>,
    counting_turns: Arc<Semaphore>,
    /// By topic of decisions.
    repeats: BTreeMap<Text, Repeats>,
    judging: JoinSet<()>,
    purging: JoinSet<()>,
}

#[derive(Debug)]
pub struct Polled {
    pub problem: Option<String>,
    /// Whether the store has answered, so that [`RunWatcher::runs`] may be judged.
    pub is_fresh: bool,
}

struct WatchedRun {
    /// From the last count that succeeded, or a stand-in.
    watched: Arc<Watched>,
    count: Option<Count>,
    /// Why the latest count has failed.
    failure: Option<String>,
    counting: JoinSet<Result<Option<(Count, Watched)>>>,
    /// A poll waits until then for the count that is under way.
    awaited_until: Instant,
    resuming: JoinSet<()>,
    last_verdict_try: Option<Instant>,
}

struct Count {
    key: RunKey,
    run: Run,
    has_server_replay: bool,
    began: Instant,
    took: Duration,
}

impl RunWatcher {
    pub fn new(cluster: Text) -> Self {
        let (runs, repeats, judging, purging) = Default::default();
        Self { cluster, runs, repeats, counting_turns: Arc::new(Semaphore::new(COUNTS_AT_ONCE)), judging, purging }
    }

    /// Safe to cancel: a position moves only once its decisions are stored, and the counts go on.
    pub async fn poll(
        &mut self,
        recoveries: &Recoveries,
        decision_topics: &[Text],
        positions: &mut BTreeMap<Text, Positions>,
        poll_interval: Duration,
        renews_promise: bool,
    ) -> Polled {
        let (store, promise) = (&recoveries.runs.store, SHORTEST_PROMISE.max(poll_interval * PROMISED_POLLS));
        let until = now().plus(promise.as_secs_f64());
        let promised =
            patiently(store.promise_to_watch(renews_promise.then_some(&*self.cluster).into_iter(), until)).await;
        let mut unread = None;
        let taking = async {
            for topic in decision_topics {
                let progress =
                    (positions.entry(topic.clone()).or_default(), self.repeats.entry(topic.clone()).or_default());
                let taken = take_decisions(recoveries, &self.cluster, topic, progress);
                unread = taken.await.err().map(|error| error.to_string()).or(unread.take());
            }
        };
        // A topic with much to read is read on in the next poll.
        timeout(poll_interval, taking).await.ok();
        let stored = if let Err(error) = promised { Err(error) } else { patiently(store.runs()).await };
        match stored {
            Ok(stored) => self.count(&recoveries.runs, stored).await,
            Err(error) => return Polled { problem: Some(error.to_string()), is_fresh: false },
        }
        self.runs.values_mut().flatten().for_each(|run| run.resume_replay(recoveries));
        self.judge_one(recoveries);
        self.purge(&recoveries.runs);
        let problems = Vec::from_iter(self.runs.values().flatten().filter_map(WatchedRun::problem).chain(unread));
        Polled { problem: (!problems.is_empty()).then(|| kvouch_core::words::list(problems)), is_fresh: true }
    }

    /// Oldest first, each with its contract's group. A run that has never been read is [`Watched::unknown`].
    pub fn runs(&self) -> Vec<(Arc<Watched>, Option<String>)> {
        let group = |run: &WatchedRun| run.count.as_ref()?.run.contract.consumer_group.clone();
        self.runs.values().flatten().map(|run| (run.watched.clone(), group(run))).collect()
    }

    /// A new config may keep what the old one was purging.
    pub fn cancel_purge(&mut self) {
        self.purging = JoinSet::new();
    }

    async fn count(&mut self, runs: &Runs, stored: Vec<(RunKey, String)>) {
        for (key, id) in stored {
            let slot = self.runs.entry(key.number).or_insert_with(|| Some(WatchedRun::new(id)));
            if let Some(run) = slot.as_mut().filter(|run| run.needs_count(key)) {
                run.counting.spawn(count(
                    runs.clone(),
                    self.cluster.clone(),
                    run.watched.clone(),
                    self.counting_turns.clone(),
                ));
                run.awaited_until = Instant::now() + PATIENCE;
            }
        }
        for slot in self.runs.values_mut() {
            let Some(run) = slot else { continue };
            let Ok(Some(ended)) = timeout_at(run.awaited_until, run.counting.join_next()).await else { continue };
            match ended.unwrap_or_else(|error| Err(CouldNotRun(error.to_string()))) {
                Ok(Some((count, watched))) => {
                    (run.count, run.watched, run.failure) = (Some(count), Arc::new(watched), None)
                }
                Ok(None) => *slot = None,
                Err(error) => {
                    run.failure = Some(error.to_string());
                    Arc::make_mut(&mut run.watched).problem = run.failure.clone();
                }
            }
        }
    }

    /// Gives a verdict that nobody has asked for, so that a failed reconciliation pages.
    fn judge_one(&mut self, recoveries: &Recoveries) {
        let due = self.runs.values_mut().flatten().filter(|run| run.needs_verdict(&recoveries.runs));
        let Some(run) = due.min_by_key(|run| run.last_verdict_try).filter(|_| is_idle(&mut self.judging)) else {
            return;
        };
        run.last_verdict_try = Some(Instant::now());
        let (verdicts, id) = (recoveries.verdicts.clone(), run.watched.status.run_id.clone());
        self.judging.spawn(async move {
            if let Err(error) = verdicts.verdict(&id, None, &"kvouch".into()).await {
                tracing::warn!(run = id, %error, "a run could not be judged");
            }
        });
    }

    fn purge(&mut self, runs: &Runs) {
        let Some(retention) = runs.catalogue.sign_off.retention.filter(|_| is_idle(&mut self.purging)) else { return };
        let counted = self.runs.values().flatten().filter_map(|run| Some(&run.count.as_ref()?.run));
        let due = counted.filter(|run| run.is_due_for_purge(retention, now())).map(|run| run.contract.id.clone());
        self.purging.spawn(purge_each(runs.clone(), due.collect(), retention));
    }
}

impl WatchedRun {
    fn new(id: String) -> Self {
        let (watched, awaited_until) = (Arc::new(Watched::unknown(id, now())), Instant::now());
        let (count, failure, counting, resuming, last_verdict_try) = Default::default();
        Self { watched, count, failure, counting, awaited_until, resuming, last_verdict_try }
    }

    fn problem(&self) -> Option<String> {
        let why = self.failure.as_deref().or(self.count.is_none().then_some("its first count is under way"))?;
        Some(format!("run {}: {why}", self.watched.status.run_id))
    }

    fn needs_count(&self, stored: RunKey) -> bool {
        let status = &self.watched.status;
        let is_sending = status.replay.as_ref().is_some_and(|replay| replay.state == ReplayState::Sending);
        let is_moving = (is_sending || status.records_per_second > Some(0.0)) && status.state != State::Closed;
        let is_due = |Count { key, began, took, .. }: &Count| {
            began.elapsed() >= *took * COUNTING_SHARE
                && (*key != stored || (is_moving && began.elapsed() > RECOUNT_EVERY))
        };
        self.counting.is_empty() && (self.failure.is_some() || self.count.as_ref().is_none_or(is_due))
    }

    fn needs_verdict(&self, runs: &Runs) -> bool {
        let Some(Count { run, .. }) = self.count.as_ref().filter(|_| self.failure.is_none()) else { return false };
        let (status, now) = (&self.watched.status, now());
        let is_ripe = status.awaits_verdict() && matches!(status.state, State::Active | State::Stopped);
        let sent_at = status.replay.as_ref().map_or(status.started_at, |replay| replay.updated_at);
        let is_stale = run.judged.as_ref().filter(|_| status.verdict.is_some()).is_none_or(|judged| {
            let has_settled =
                judged.checks.iter().filter_map(|check| check.settles_at).any(|at| judged.at < at && at <= now);
            let is_early = status.observed_by.is_some() && (judged.unread_copies != Some(0) || judged.at < sent_at);
            let pause = if is_early { REJUDGE_EARLY_SECONDS } else { REJUDGE_SECONDS };
            run.contract.own_checks().next().is_some() && (has_settled || now.seconds_since(judged.at) >= pause)
        });
        is_ripe && is_stale && runs.catalogue.has_checks(&run.contract).is_ok()
    }

    fn resume_replay(&mut self, recoveries: &Recoveries) {
        if is_idle(&mut self.resuming) && self.count.as_ref().is_some_and(|count| count.has_server_replay) {
            let (replays, id) = (recoveries.replays.clone(), self.watched.status.run_id.clone());
            self.resuming.spawn(async move {
                if let Err(error) = replays.resume_if_abandoned(&id).await {
                    tracing::warn!(run = id, %error, "a replay could not be resumed");
                }
            });
        }
    }
}

fn is_idle(tasks: &mut JoinSet<()>) -> bool {
    while tasks.try_join_next().is_some() {}
    tasks.is_empty()
}

async fn patiently<T>(asking: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    timeout(PATIENCE, asking).await.unwrap_or(Err(StoreError::TimedOut))
}

/// None for a run of another cluster.
async fn count(
    runs: Runs,
    cluster: Text,
    before: Arc<Watched>,
    turns: Arc<Semaphore>,
) -> Result<Option<(Count, Watched)>> {
    let _turn = turns.acquire().await;
    let (began, started) = (Instant::now(), runs.started(&before.status.run_id).await?);
    if before.is_unknown() && !is_on_cluster(&runs, &cluster, &started).await? {
        return Ok(None);
    }
    let (watched, Started { key, run, .. }) = (runs.watched(&started, Some(&before)).await?, started);
    let absent = run.contract.own_checks().find(|name| !runs.catalogue.checks.contains_key(*name));
    if let Some(check) = absent.filter(|_| before.is_unknown() && run.closed_at.is_none()) {
        tracing::warn!(run = run.contract.id, check, "the config lacks a run's check, so the server won't judge it");
    }
    let has_server_replay =
        run.wants_replay() && runs.replay(key).await?.is_some_and(|one| one.unfinished_request().is_some());
    Ok(Some((Count { key, run, has_server_replay, began, took: began.elapsed() }, watched)))
}

async fn take_decisions(
    recoveries: &Recoveries,
    cluster: &str,
    topic: &str,
    (positions, repeats): (&mut Positions, &mut Repeats),
) -> Result<()> {
    let mut reader = DecisionReader::new(recoveries.clusters.get(cluster)?.clone(), topic, positions).await?;
    while let Some(lines) = reader.next(BATCH_BYTES).await? {
        let (done, partition) = (recoveries.decisions.ingest(lines.bytes.clone(), None).await?, lines.partition);
        positions.pass(&lines);
        if repeats.count() > MOST_UNDATED {
            *repeats = Repeats::default();
        }
        // This comes after the position has moved, so that a batch which is read again is not its own repeat.
        let pairs = repeats.duplicate_pairs(&lines.bytes);
        if !pairs.is_empty() {
            recoveries.decisions.ingest(pairs, None).await?;
        }
        if let records @ 1.. = done.passed_over {
            tracing::warn!(topic, partition, records, "records of a decision topic are not decisions in JSON");
        }
        if let (Some(first), rejected) = (done.rejections.first(), done.rejected) {
            let offset = lines.offsets.get(first.line as usize - 1).map(|offset| offset.get());
            tracing::warn!(topic, partition, offset, reason = first.reason, rejected, "decisions were rejected");
        }
    }
    Ok(())
}

async fn purge_each(runs: Runs, ids: Vec<String>, retention: Duration) {
    let mut has_failed = false;
    for run in ids {
        match purge(&runs, &run, retention, true).await {
            Ok(Some(gone)) => {
                tracing::info!(run, records = gone.records, decisions = gone.decisions, "a closed run was purged")
            }
            Ok(None) => {}
            Err(error) => {
                tracing::warn!(run, %error, "a closed run could not be purged");
                has_failed = true;
            }
        }
    }
    if has_failed {
        tokio::time::sleep(PAUSE_AFTER_FAILED_PURGE).await;
    }
}
