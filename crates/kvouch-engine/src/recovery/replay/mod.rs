//! Republishes a run's cohort, each record once.

mod copies;
mod driving;
mod feed;
mod guard;
mod journal;
mod mirrors;
mod newer;
mod preflight;
mod sender;
mod settling;
mod targets;
mod weaker;

use std::sync::Arc;

use kvouch_core::log::Bounds;
use kvouch_core::recovery::replay::{Hazard, Hold, Holds, Ledger, ReplayProgress};
use kvouch_core::recovery::{Cohort, Records, Replay};
use kvouch_core::{Text, words};
use kvouch_kafka::{Cluster, ErrorKind, ScanOptions, Topology};
use kvouch_store::RunKey;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(super) use self::copies::Place;
pub use self::driving::Taken;
use super::{BadInput, Desk, Refused, Result, Started, damaged, now};
use crate::scan::Scanner;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayOrder {
    pub by: String,
    /// Without it, only the preflight is made.
    #[serde(default)]
    pub execute: bool,
    #[serde(default)]
    pub allow: Vec<Hazard>,
}

/// Where a replay goes from and to.
struct Course {
    started: Started,
    replay: Replay,
    source: Arc<Cluster>,
    /// It has the source's topic alone, so that a partition's index is its number.
    topology: Arc<Topology>,
    bounds: Vec<std::result::Result<Bounds, kvouch_kafka::Error>>,
    to_cluster: String,
    target: Arc<Cluster>,
    cohort: Cohort,
    /// What other runs have replayed of the same topic.
    earlier: Vec<(String, Records)>,
}

/// What remains of a cohort.
struct Remainder {
    sent: u64,
    wanted: Records,
    holds: Holds,
    /// Those that have a success.
    done: Records,
}

fn ledger(document: &str) -> Result<Ledger> {
    serde_json::from_str(document).map_err(|error| damaged("replay", error))
}

/// The desk's own scanner counts what is sent.
fn unmetered(cluster: &Cluster) -> ScanOptions {
    Scanner::default().options(cluster, None)
}

impl Course {
    fn id(&self) -> &str {
        &self.started.run.contract.id
    }

    fn topic(&self) -> &str {
        &self.started.run.contract.source.topic
    }

    fn bounds(&self, partition: i32) -> Result<Bounds> {
        let absent = || damaged("cohort", format!("its topic has no partition {partition}"));
        Ok(usize::try_from(partition).ok().and_then(|index| self.bounds.get(index)).ok_or_else(absent)?.clone()?)
    }
}

impl Desk {
    /// Those that it reads and writes. None if its contract has no replay.
    pub async fn replay_clusters(&self, id: &str) -> Result<Option<(String, String)>> {
        let Started { run, .. } = self.started(id).await?;
        Ok(run.contract.replay.map(|replay| (run.cluster.clone(), replay.cluster().unwrap_or(&run.cluster).into())))
    }

    pub(crate) async fn replay_progress(&self, key: RunKey) -> Result<Option<ReplayProgress>> {
        Ok(self.ledger(key).await?.map(|ledger| ledger.progress_at(now())))
    }

    async fn ledger(&self, key: RunKey) -> Result<Option<Ledger>> {
        self.store.replay(key).await?.as_deref().map(ledger).transpose()
    }

    fn cluster(&self, name: &str) -> Result<&Arc<Cluster>> {
        self.clusters.get(name).ok_or_else(|| match self.clusters.is_empty() {
            true => BadInput(format!("cluster {name} was not given: name it with -b or --config")),
            false => BadInput(format!("cluster {name} is not among {}", words::list_all(self.clusters.keys()))),
        })
    }

    /// Offsets begin again in a topic that is created again, and ours would then name other records.
    async fn check_targets(&self, ledger: &Ledger) -> Result<()> {
        let names: Vec<Text> = ledger.topic_ids.keys().map(|name| name.as_str().into()).collect();
        let topology = self.cluster(&ledger.progress.to_cluster)?.topology(Some(&names)).await?;
        for (name, id) in ledger.topic_ids.iter().filter(|_| ledger.progress.republished > 0) {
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

    async fn republished(&self, key: RunKey) -> Result<Records> {
        let mut sent = self.ledger(key).await?.map(|ledger| ledger.unplaced).unwrap_or_default();
        self.store.each_placement(key, |placement| placement.sources.add_to(&mut sent)).await?;
        Ok(sent)
    }

    async fn course(&self, id: &str) -> Result<Course> {
        let started = self.started(id).await?;
        let (run, topic) = (&started.run, Text::from(started.run.contract.source.topic.as_str()));
        let replay = run.contract.replay.clone().ok_or_else(|| {
            BadInput(format!("the contract of run {id} has no `replay` block, and a destination is never implied"))
        })?;
        super::actions::refuse_closed(run)?;
        let to_cluster = replay.cluster().unwrap_or(&run.cluster).to_owned();
        let (source, target) = (self.cluster(&run.cluster)?.clone(), self.cluster(&to_cluster)?.clone());
        tokio::join!(source.revive(), target.revive());
        let topology = Arc::new(source.topology(Some(std::slice::from_ref(&topic))).await?);
        let found = topology.whole_topic(&topic)?;
        if found.id.as_deref() != started.frozen.scan.topic_id.as_deref() {
            return Err(Refused(format!(
                "{topic} is not the topic whose cohort was frozen: it has been created again, or this is another cluster; \
                 nothing was replayed"
            )));
        }
        let (mut bounds, mut earlier) = (source.log_bounds(&topology, found).await, Vec::new());
        for other in self.store.replays_of(&topic).await?.into_iter().filter(|other| other != id) {
            let Started { key, frozen, run: theirs } = self.started(&other).await?;
            // Brokers before 2.8 give topics no id.
            if frozen.scan.topic_id == started.frozen.scan.topic_id
                && (found.id.is_some() || theirs.cluster == run.cluster)
            {
                let mut sent = self.republished(key).await?;
                let pending = self.ledger(key).await?.into_iter().flat_map(|ledger| ledger.pending);
                pending.for_each(|batch| batch.sources.add_to(&mut sent));
                earlier.push((other, sent));
            }
        }
        let cohort = self.cohort(started.key).await?;
        for index in cohort.all().partitions().map(|partition| partition as usize) {
            if let Some(unread) = bounds.get_mut(index).filter(|bounds| bounds.is_err()) {
                *unread = Ok(source.patient_bounds(&topology, index).await?);
            }
        }
        Ok(Course { started, replay, source, topology, bounds, to_cluster, target, cohort, earlier })
    }

    async fn remainder(&self, Course { started, cohort, .. }: &Course) -> Result<Remainder> {
        let (sent, most) = (self.republished(started.key).await?, started.run.contract.safety.max_retry_attempts);
        let (mut wanted, mut holds, mut done) = (cohort.all().without(&sent), Holds::default(), Records::default());
        for class in self.account(started, cohort, None).await?.classes {
            let hold = match started.run.standing(&class).outcome() {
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
        Ok(Remainder { sent: sent.count(), wanted, holds, done })
    }
}
