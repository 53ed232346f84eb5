//! A plan with its connections made, and the duties that it falls into.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::{Text, checkpoint};
use kvouch_kafka::Cluster;
use kvouch_store::{Checkpoint, Duty, Epoch, Store, StoreError};
use xxhash_rust::xxh3::xxh3_64;

use super::{AuditPlan, ClusterPlan, MirrorPlan, Plan, bookkeeper, recoveries, tracker};
use crate::notify::Receiver;
use crate::recovery::Recoveries;

/// The duties that this instance has.
pub(super) type Holdings = BTreeMap<Duty, Epoch>;
/// The checkpoint of each duty that has just been taken up. For a sweep, that of its recovery runs.
pub(super) type Stored = BTreeMap<Duty, Checkpoint>;

pub(super) struct Work {
    pub clusters: Vec<ClusterPlan>,
    pub mirrors: Vec<MirrorPlan>,
    pub audits: Vec<AuditPlan>,
    pub decision_topics: Vec<(Text, Text)>,
    pub scanned: BTreeMap<Text, Arc<Cluster>>,
    pub desk: Recoveries,
    pub retention: Duration,
    /// Until the couriers take them.
    pub receivers: Vec<Receiver>,
    /// Of the duties and the receivers' names, on which instances that share must agree.
    pub fingerprint: u32,
    /// The audits and mirrors of our clusters that have left the plan, and must be put away.
    pub leftovers: BTreeSet<Duty>,
}

impl Work {
    pub async fn new(plan: Plan, store: &Store, held: &Holdings) -> Result<Self, StoreError> {
        let scanned: BTreeMap<Text, Arc<Cluster>> =
            plan.scanned.into_iter().map(|(name, settings)| (name, Arc::new(Cluster::new(settings)))).collect();
        let is_watched = |name: &Text| plan.clusters.iter().any(|cluster| cluster.name == *name);
        let mut leftovers: BTreeSet<Duty> =
            held.keys().filter(|duty| duty.scanned().is_some_and(|(name, _)| is_watched(name))).cloned().collect();
        for ClusterPlan { name, .. } in &plan.clusters {
            for (prefix, duty) in
                [(bookkeeper::KEY_PREFIX, Duty::Audit as fn(_, _) -> _), (tracker::KEY_PREFIX, Duty::Mirror)]
            {
                let stored = store.checkpoints_under(name, prefix).await?;
                leftovers.extend(stored.iter().map(|one| duty(name.clone(), one.key[prefix.len()..].into())));
            }
        }
        let clusters = scanned.clone().into_iter().filter(|(name, _)| is_watched(name)).collect();
        let mut work = Self {
            desk: Recoveries::new(store.clone(), plan.catalogue, clusters),
            clusters: plan.clusters,
            mirrors: plan.mirrors,
            audits: plan.audits,
            decision_topics: plan.decision_topics,
            scanned,
            retention: plan.retention,
            receivers: plan.receivers,
            fingerprint: 0,
            leftovers: BTreeSet::new(),
        };
        let receivers = work.receivers.iter().map(|receiver| format!("notify {}\n", receiver.name));
        let lines: BTreeSet<String> = work.duties().iter().map(|duty| format!("{duty}\n")).chain(receivers).collect();
        work.fingerprint = xxh3_64(String::from_iter(lines).as_bytes()) as u32;
        work.leftovers = &leftovers - &work.duties();
        Ok(work)
    }

    /// All but that of delivering, which a server on its own has without a claim.
    pub fn duties(&self) -> BTreeSet<Duty> {
        let sweeps = self.clusters.iter().map(|cluster| Duty::Sweep(cluster.name.clone()));
        let scans = self.audits.iter().map(AuditPlan::duty).chain(self.mirrors.iter().map(MirrorPlan::duty));
        sweeps.chain(scans).chain(self.leftovers.iter().cloned()).collect()
    }
}

/// It must follow the claims, or the last holder could still add to what was read.
pub(super) async fn stored(store: &Store, duties: impl Iterator<Item = &Duty>) -> Result<Stored, StoreError> {
    let mut stored = Stored::new();
    for duty in duties {
        let (cluster, key) = match duty {
            Duty::Sweep(cluster) => (cluster, recoveries::KEY_PREFIX.to_owned()),
            Duty::Audit(cluster, topic) => (cluster, format!("{}{topic}", bookkeeper::KEY_PREFIX)),
            Duty::Mirror(cluster, topic) => (cluster, format!("{}{topic}", tracker::KEY_PREFIX)),
            Duty::Deliver => continue,
        };
        if let Some(found) = store.checkpoints_under(cluster, &key).await?.into_iter().find(|one| one.key == key) {
            check_version(found.version)?;
            stored.insert(duty.clone(), found);
        }
    }
    Ok(stored)
}

pub(super) fn check_version(version: u32) -> Result<(), StoreError> {
    match version > checkpoint::VERSION {
        true => Err(StoreError::TooNew {
            store: "a checkpoint".into(),
            found: version.into(),
            known: checkpoint::VERSION as usize,
        }),
        false => Ok(()),
    }
}
