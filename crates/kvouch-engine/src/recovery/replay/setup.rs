//! Loads what a preflight and a replay both need, and works out which records remain to be sent.

use std::sync::Arc;

use kvouch_core::log::Bounds;
use kvouch_core::recovery::replay::{Holds, ReplayCheckpoint};
use kvouch_core::recovery::{Account, Cohort, Decision, Figures, Hold, Outcome, Records, Replay, Run};
use kvouch_core::{Text, Timestamp};
use kvouch_kafka::{Cluster, ErrorKind, Topology};
use kvouch_store::{LogRow, RunKey};

use super::keys::KeyReader;
use crate::recovery::clusters::{Clusters, open_topic};
use crate::recovery::runs::{Runs, Started, now, refuse_closed};
use crate::recovery::{BadInput, Refused, Result, damaged};

const ROWS_AT_ONCE: usize = 20_000;

/// Where a replay goes from and to.
pub(super) struct ReplaySetup {
    pub runs: Runs,
    pub started: Started,
    pub replay: Replay,
    pub source: Arc<Cluster>,
    pub topology: Arc<Topology>,
    pub bounds: Vec<Result<Bounds, kvouch_kafka::Error>>,
    pub to_cluster: String,
    pub target: Arc<Cluster>,
    pub cohort: Cohort,
    /// What other runs have replayed of the same topic.
    pub earlier: Vec<(String, Records)>,
    pub keys: Arc<KeyReader>,
    pub clusters: Clusters,
}

/// What remains of a cohort.
pub(super) struct Remainder {
    pub sent: u64,
    pub wanted: Records,
    pub holds: Holds,
    /// The records that have a success.
    pub done: Records,
    pub figures: Figures,
}

impl ReplaySetup {
    pub async fn load(runs: &Runs, clusters: &Clusters, id: &str) -> Result<Self> {
        let started = runs.started(id).await?;
        let (run, topic) = (&started.run, &started.run.contract.source.topic);
        let replay = run.contract.replay.clone().ok_or_else(|| {
            BadInput(format!("the contract of run {id} has no `replay` block, and a destination is never implied"))
        })?;
        refuse_closed(run)?;
        let to_cluster = replay.cluster().unwrap_or(&run.cluster).to_owned();
        let (source, target) = (clusters.get(&run.cluster)?.clone(), clusters.get(&to_cluster)?.clone());
        let (opened, _) = tokio::join!(open_topic(&source, topic), target.reconnect());
        let ((topology, mut bounds), mut earlier) = (opened?, Vec::new());
        let found = topology.whole_topic(topic)?;
        if found.id.as_deref() != started.frozen.scan.topic_id.as_deref() {
            return Err(Refused(format!(
                "{topic} is not the topic whose cohort was frozen: it has been created again, or this is another cluster; \
                 nothing was replayed"
            )));
        }
        for other in runs.store.replays_of(topic).await?.into_iter().filter(|other| other != id) {
            let Started { key, frozen, run: theirs } = runs.started(&other).await?;
            // Brokers before 2.8 give topics no id.
            if frozen.scan.topic_id == started.frozen.scan.topic_id
                && (found.id.is_some() || theirs.cluster == run.cluster)
            {
                let mut sent = republished(runs, key).await?;
                let pending = runs.replay(key).await?.into_iter().flat_map(|checkpoint| checkpoint.pending);
                pending.for_each(|batch| batch.sources.add_to(&mut sent));
                earlier.push((other, sent));
            }
        }
        let cohort = runs.cohort(started.key).await?;
        for index in cohort.all().partitions().map(|partition| partition as usize) {
            if let Some(unread) = bounds.get_mut(index).filter(|bounds| bounds.is_err()) {
                *unread = Ok(source.bounds_with_retries(&topology, index).await?);
            }
        }
        let keys = Arc::new(KeyReader::new(&runs.catalogue, run, &to_cluster));
        let is_configured = runs.catalogue.fields.get(topic).is_some_and(|fields| fields.business_key.is_some());
        if started.frozen.keys_hashed_with.is_some() && !is_configured && !keys.has_business_key() {
            return Err(BadInput(format!(
                "run {id} began with `topics.{topic}.business_key`, which guards its replay: give that --config"
            )));
        }
        let (runs, clusters) = (runs.clone(), clusters.clone());
        Ok(Self {
            runs,
            started,
            replay,
            source,
            topology,
            bounds,
            to_cluster,
            target,
            cohort,
            earlier,
            keys,
            clusters,
        })
    }

    /// Whether all goes to one topic, which is not the source.
    pub fn has_other_target(&self) -> bool {
        self.replay.topic().is_some_and(|topic| topic != self.topic() || self.to_cluster != self.started.run.cluster)
    }

    /// Gives records that will never be sent their outcome. To do so twice stores nothing twice.
    pub async fn skip(&self, superseded: &Records, at: Timestamp) -> Result<()> {
        let reason = Some("kvouch did not send it, since its key has a newer record".to_owned());
        let skipped = Decision { decided_at: Some(at), reason, ..Decision::new(Outcome::Skipped) };
        // In a run by observation, only a row that is right gives an outcome.
        let mut records = superseded.iter().filter(|_| !self.is_observed()).peekable();
        while records.peek().is_some() {
            let row = |record| LogRow::new(self.started.key, Some(record), None, skipped.clone(), (now(), 0));
            self.runs
                .store
                .add_to_log(self.started.key, records.by_ref().take(ROWS_AT_ONCE).map(row).collect())
                .await?;
        }
        Ok(())
    }

    pub fn is_observed(&self) -> bool {
        self.started.run.contract.observer().is_some()
    }

    pub fn id(&self) -> &str {
        &self.started.run.contract.id
    }

    pub fn topic(&self) -> &str {
        &self.started.run.contract.source.topic
    }

    pub fn bounds(&self, partition: i32) -> Result<Bounds> {
        let absent = || damaged("cohort", format!("its topic has no partition {partition}"));
        Ok(usize::try_from(partition).ok().and_then(|index| self.bounds.get(index)).ok_or_else(absent)?.clone()?)
    }

    pub async fn remainder(&self) -> Result<Remainder> {
        let Self { runs, started, cohort, .. } = self;
        let (sent, most) = (republished(runs, started.key).await?, started.run.contract.safety.max_retry_attempts);
        let (mut wanted, mut holds, mut done) = (cohort.all().without(&sent), Holds::default(), Records::default());
        let superseded =
            runs.replay_progress(started.key).await?.map(|progress| progress.superseded).unwrap_or_default();
        holds.add_all(if self.is_observed() { Hold::Unneeded } else { Hold::Superseded }, &superseded);
        wanted = wanted.without(&superseded);
        let Account { classes, figures, .. } = runs.account(started, cohort, None).await?;
        for class in classes {
            let hold = match started.run.state_of(&class).outcome() {
                Some(outcome) if !outcome.is_failure() => Hold::Done,
                _ if most.is_some_and(|most| class.decisions.retries() >= most) => Hold::Exhausted,
                _ => continue,
            };
            if hold == Hold::Done {
                done.add(&class.offsets);
            }
            holds.add_all(hold, &class.offsets.among(&wanted));
            wanted = wanted.without(&class.offsets);
        }
        Ok(Remainder { sent: sent.count(), wanted, holds, done, figures })
    }
}

/// Refuses a target that has been created again, since the stored places would name other records there.
pub(super) async fn check_targets(cluster: &Cluster, checkpoint: &ReplayCheckpoint) -> Result<()> {
    let names: Vec<Text> = checkpoint.topic_ids.keys().map(|name| name.as_str().into()).collect();
    let topology = cluster.topology(Some(&names)).await?;
    for (name, id) in checkpoint.topic_ids.iter().filter(|_| checkpoint.progress.republished > 0) {
        match topology.whole_topic(name) {
            Ok(topic) if topic.id.as_deref() == Some(id) => {}
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {
                return Err(Refused(format!(
                    "{name} has been deleted since this run wrote to it, and its copies with it: start a new run from `verdict --leftover`"
                )));
            }
        }
    }
    Ok(())
}

pub(super) async fn republished(runs: &Runs, key: RunKey) -> Result<Records> {
    let mut sent = runs.replay(key).await?.map(|checkpoint| checkpoint.unplaced).unwrap_or_default();
    runs.store.each_placement(key, |placement| placement.sources.add_to(&mut sent)).await?;
    Ok(sent)
}

pub(super) fn refuse_stopped(run: &Run) -> Result<()> {
    let why = run.acts.iter().rfind(|act| act.action == "stopped").and_then(|act| act.note.as_ref());
    let (id, why) = (&run.contract.id, why.map(|why| format!(" ({why})")).unwrap_or_default());
    match run.is_stopped {
        true => Err(Refused(format!("run {id} is stopped{why}: `kvouch recovery resume {id} --execute` goes on"))),
        false => Ok(()),
    }
}
