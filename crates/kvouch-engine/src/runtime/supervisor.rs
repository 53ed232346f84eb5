//! Keeps a task running for each job that this instance holds, and tells each what a reload has changed.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use kvouch_core::{Text, Timestamp};
use kvouch_store::{Duty, Epoch, StoreError, UNDELIVERED_KEPT};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::cache::JobId;
use super::context::{Context, ServerOptions};
use super::discovery::Discovery;
use super::grants::{Grants, Wants, claim_all};
use super::plan::{JobSpec, Plan};
use super::sharing::Sharing;
use super::task::{Order, TaskLinks};
use super::{moved_jobs, removed_jobs};
use crate::scan::Connection;

const TIDY_EVERY: Duration = Duration::from_secs(3600);
/// For what only spares others some time, such as closing fetch sessions. A peer that hangs must not hold up a stop.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("the last results of {job} were never stored: {cause}")]
pub struct StopError {
    job: String,
    cause: StoreError,
}

struct Running {
    orders: watch::Sender<Order>,
    /// None for a job that began before its duty could be claimed.
    epoch: Option<Epoch>,
}

pub struct Supervisor {
    context: Arc<Context>,
    /// The jobs of the config, and those that have left it and are still to be closed.
    jobs: BTreeMap<JobId, JobSpec>,
    running: BTreeMap<JobId, Running>,
    /// The jobs that the config names, and the search for those that it has globs for.
    named: Vec<JobSpec>,
    discovery: Discovery,
    receipts_topics: BTreeSet<(Text, Text)>,
    /// A task ends with no outcome if it has panicked.
    tasks: JoinSet<(JobId, Option<Result<(), StoreError>>)>,
    /// For each job that another instance runs, the task that closes what only this one has sent.
    moved: BTreeMap<JobId, JoinSet<()>>,
    /// No job is started again under one of these.
    fenced: HashSet<Epoch>,
    wants: watch::Sender<Wants>,
    grants: watch::Receiver<Grants>,
    retention: watch::Sender<Duration>,
    removed: mpsc::UnboundedReceiver<Vec<JobSpec>>,
    sharing: Option<Sharing>,
    /// One of these ends only with an error that stops the server.
    background: JoinSet<StoreError>,
}

impl Supervisor {
    /// Starts the plan's jobs, whether or not the store answers.
    pub fn start(options: ServerOptions, plan: Plan) -> Self {
        let context = Arc::new(Context::new(options));
        let ((wants, wanted), (granting, grants)) =
            (watch::channel(Wants::default()), watch::channel(Grants::default()));
        let ((found, removed), owner_of) = (mpsc::unbounded_channel(), plan.owner_of);
        let mut supervisor = Self {
            sharing: context.options.share.clone().map(|name| Sharing::new(name, context.clone())),
            context: context.clone(),
            jobs: BTreeMap::new(),
            running: BTreeMap::new(),
            named: Vec::new(),
            discovery: Discovery::start(Vec::new(), context.clone()),
            receipts_topics: BTreeSet::new(),
            tasks: JoinSet::new(),
            moved: BTreeMap::new(),
            fenced: HashSet::new(),
            retention: watch::Sender::new(plan.retention),
            background: JoinSet::new(),
            wants,
            grants: grants.clone(),
            removed,
        };
        supervisor.reload(plan);
        match &supervisor.sharing {
            Some(sharing) => sharing.spawn(&mut supervisor.background, wanted, granting),
            None => drop(supervisor.background.spawn(claim_all(context.options.store.clone(), wanted, granting))),
        }
        let finding = removed_jobs::find(context.clone(), supervisor.watched_clusters(), owner_of, found);
        supervisor.background.spawn(finding.then(|()| std::future::pending()));
        supervisor.background.spawn(keep_tidy(context, supervisor.retention.subscribe(), grants));
        supervisor
    }

    pub fn context(&self) -> Arc<Context> {
        self.context.clone()
    }

    /// Takes up a new plan. Every job keeps its history and alerts, and only one whose settings differ is interrupted.
    pub fn reload(&mut self, plan: Plan) {
        let fingerprint = plan.fingerprint();
        let old_connections = {
            let mut status = self.context.status();
            (status.poll_interval, status.fingerprint) = (plan.poll_interval, fingerprint);
            std::mem::replace(&mut status.connections, plan.connections.clone())
        };
        tokio::spawn(close_sessions(old_connections));
        self.retention.send_if_modified(|before| std::mem::replace(before, plan.retention) != plan.retention);
        self.context.outbox.set_receivers(plan.receivers);
        self.discovery = Discovery::start(plan.finders, self.context.clone());
        (self.named, self.receipts_topics) = (plan.jobs, plan.receipts_topics);
        self.follow_jobs(fingerprint);
    }

    /// Takes up the jobs that the config names, and those that its globs are known to stand for.
    fn follow_jobs(&mut self, fingerprint: u32) {
        let mut jobs = self.discovery.jobs(self.jobs.values().filter(|spec| spec.settings.is_some()));
        jobs.retain(|found| self.named.iter().all(|named| named.id != found.id));
        jobs.extend(self.named.iter().cloned());
        let placeholders: Vec<_> =
            jobs.iter().map(|spec| (spec.id.clone(), spec.snapshot(&self.context, None))).collect();
        self.context.cache.list(placeholders.into_iter());
        if let Some(sharing) = &mut self.sharing {
            let connections = self.context.status().connections.clone();
            sharing.follow(&jobs, self.receipts_topics.clone(), &connections);
        }
        self.jobs.values_mut().for_each(|spec| spec.settings = None);
        self.jobs.extend(jobs.into_iter().map(|spec| (spec.id.clone(), spec)));
        self.arrange(Some(fingerprint));
    }

    /// Runs until the server can't go on, as when another has taken over work that is not shared. It is safe to cancel.
    pub async fn run(&mut self) -> StoreError {
        loop {
            tokio::select! {
                biased;
                Some(ended) = self.background.join_next() => {
                    return ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                }
                Ok(()) = self.grants.changed() => {}
                Ok(()) = self.discovery.found.changed() => {
                    let fingerprint = self.wants.borrow().fingerprint;
                    self.follow_jobs(fingerprint);
                }
                Some(found) = self.removed.recv() => {
                    for spec in found {
                        self.jobs.entry(spec.id.clone()).or_insert(spec);
                    }
                }
                Some(Ok((id, outcome))) = self.tasks.join_next() => {
                    if let Err(error) = self.note_end(id, outcome) {
                        return error;
                    }
                }
            }
            self.arrange(None);
        }
    }

    fn note_end(&mut self, id: JobId, outcome: Option<Result<(), StoreError>>) -> Result<(), StoreError> {
        let Some(Running { orders, epoch }) = self.running.remove(&id) else { return Ok(()) };
        match outcome {
            Some(Ok(())) if matches!(*orders.borrow(), Order::Retire { .. }) => drop(self.jobs.remove(&id)),
            Some(Err(StoreError::Fenced)) if self.sharing.is_some() => self.fenced.extend(epoch),
            Some(Err(error)) if !error.is_transient() => return Err(error),
            Some(_) | None => {}
        }
        Ok(())
    }

    /// Brings the tasks in line with the jobs and the grants. `fingerprint` is given if the plan is new.
    fn arrange(&mut self, fingerprint: Option<u32>) {
        let grants = self.grants.borrow_and_update().clone();
        let (watched, is_alone) = (self.watched_clusters(), self.sharing.is_none());
        let (is_new, fingerprint) =
            (fingerprint.is_some(), fingerprint.unwrap_or_else(|| self.wants.borrow().fingerprint));
        self.fenced.retain(|epoch| grants.epochs.values().any(|granted| granted == epoch));
        for (id, spec) in &self.jobs {
            let granted = grants.epochs.get(&id.duty).copied().filter(|epoch| !self.fenced.contains(epoch));
            // The other instances' configs may still have a job that has left ours.
            let is_ours = match spec.settings {
                None if self.discovery.may_find(id) => false,
                _ if is_alone => true,
                Some(_) => granted.is_some() || grants.unclaimed.contains(&id.duty),
                None => granted.is_some() && grants.agreed == Some(fingerprint),
            };
            let order = spec.order(watched.contains(id.cluster()));
            match self.running.get_mut(id) {
                Some(running) if matches!(*running.orders.borrow(), Order::Stop) => {}
                Some(running) if !is_ours || running.epoch.is_some_and(|epoch| granted != Some(epoch)) => {
                    running.orders.send_replace(Order::Stop);
                }
                Some(running) => {
                    running.epoch = granted;
                    is_new.then(|| running.orders.send_replace(order));
                }
                None if is_ours => {
                    self.moved.remove(id);
                    let (orders, ordered) = watch::channel(order);
                    let links = TaskLinks {
                        id: id.clone(),
                        context: self.context.clone(),
                        orders: ordered,
                        grants: self.grants.clone(),
                    };
                    self.tasks.spawn(run_job(spec.clone(), links));
                    self.running.insert(id.clone(), Running { orders, epoch: granted });
                }
                None if is_alone => {}
                None => {
                    let closing = || JoinSet::from_iter([moved_jobs::close_alerts(id.clone(), self.context.clone())]);
                    self.moved.entry(id.clone()).or_insert_with(closing);
                }
            }
        }
        let duties_where = |test: fn(&JobSpec) -> bool| {
            self.jobs.values().filter(|spec| test(spec)).map(|spec| spec.id.duty.clone()).collect()
        };
        let held = self.running.iter().filter(|(_, one)| one.epoch.is_some()).map(|(id, _)| id.duty.clone()).collect();
        let mut wants = Wants {
            duties: duties_where(|_| true),
            removed: duties_where(|spec| spec.settings.is_none()),
            held,
            fingerprint,
        };
        wants.duties.extend((!is_alone).then_some(Duty::Tidy));
        self.wants.send_if_modified(|before| std::mem::replace(before, wants) != *before);
        self.show_duties(&grants);
    }

    fn show_duties(&self, grants: &Grants) {
        let mut duties: BTreeSet<Duty> = self.running.keys().map(|id| id.duty.clone()).collect();
        duties.extend(grants.epochs.contains_key(&Duty::Tidy).then_some(Duty::Tidy));
        let before = std::mem::replace(&mut self.context.status().duties, Vec::from_iter(duties.iter().cloned()));
        if self.sharing.is_some() {
            before
                .iter()
                .filter(|duty| !duties.contains(duty))
                .for_each(|duty| tracing::info!(%duty, "a duty was given up"));
            duties
                .iter()
                .filter(|duty| !before.contains(duty))
                .for_each(|duty| tracing::info!(%duty, "a duty was taken up"));
        }
    }

    fn watched_clusters(&self) -> BTreeSet<Text> {
        self.jobs.values().filter(|spec| spec.settings.is_some()).map(|spec| spec.id.cluster().into()).collect()
    }

    /// Stores all that is known, so that the next start, or another instance, carries on from here.
    pub async fn stop(mut self) -> Result<(), StopError> {
        let (store, watched, mut outcome) = (&self.context.options.store, self.watched_clusters(), Ok(()));
        std::mem::take(&mut self.running).values().for_each(|running| drop(running.orders.send_replace(Order::Stop)));
        while let Some(Ok((id, ended))) = self.tasks.join_next().await {
            if let Some(Err(cause)) =
                ended.filter(|ended| self.sharing.is_none() || !matches!(ended, Err(StoreError::Fenced)))
            {
                outcome = Err(StopError { job: id.to_string(), cause });
            }
        }
        self.background.shutdown().await;
        if let Some(sharing) = &self.sharing {
            sharing.close_own_alerts().await;
        }
        self.context.outbox.stop();
        let connections = self.context.status().connections.clone();
        close_sessions(connections).await;
        match self.sharing {
            Some(sharing) => sharing.leave().await,
            // Commands then know at once that no server watches these clusters' runs.
            None => drop(
                timeout(CLEANUP_TIMEOUT, store.promise_to_watch(watched.iter().map(|name| &**name), Timestamp::EPOCH))
                    .await,
            ),
        }
        if let Err(error) = store.close().await {
            tracing::warn!(%error, "the store's file is whole only together with its write-ahead log");
        }
        outcome
    }
}

/// A job that panics spoils only itself, and is started again from its checkpoints.
async fn run_job(spec: JobSpec, links: TaskLinks) -> (JobId, Option<Result<(), StoreError>>) {
    let context = links.context.clone();
    let outcome = AssertUnwindSafe((spec.run)(links)).catch_unwind().await.ok();
    if outcome.is_none() {
        tracing::error!(job = %spec.id, "a job has failed, and starts again from its checkpoints");
        sleep(context.poll_interval()).await;
    }
    (spec.id, outcome)
}

async fn close_sessions(connections: BTreeMap<Text, Connection>) {
    let closing: Vec<_> =
        connections.values().filter_map(|one| Some(one.sessions.as_ref()?.close(&one.cluster))).collect();
    timeout(CLEANUP_TIMEOUT, join_all(closing)).await.ok();
}

/// Removes what is older than the retention. Where the work is shared, one instance does that in the store.
async fn keep_tidy(
    context: Arc<Context>,
    mut retention: watch::Receiver<Duration>,
    grants: watch::Receiver<Grants>,
) -> StoreError {
    let mut clock = context.options.clock.clone();
    loop {
        let (now, kept_for) = (clock.now(), *retention.borrow_and_update());
        context.outbox.give_up_older_than(now.plus(-kept_for.max(UNDELIVERED_KEPT).as_secs_f64()));
        let is_ours = context.options.share.is_none() || grants.borrow().epochs.contains_key(&Duty::Tidy);
        if is_ours && let Err(error) = context.options.store.tidy(now, kept_for).await {
            tracing::warn!(%error, "old history could not be removed");
        }
        timeout(if is_ours { TIDY_EVERY } else { context.poll_interval() }, retention.changed()).await.ok();
    }
}
