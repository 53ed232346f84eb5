//! The latest snapshot of each job, from which every request is served.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use kvouch_core::Text;
use kvouch_core::alert::Alert;
use kvouch_store::Duty;
use parking_lot::RwLock;

use super::snapshot::{AnySnapshot, Snapshot};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobId {
    pub duty: Duty,
    /// Tells apart the jobs of one duty.
    pub part: i64,
}

impl JobId {
    pub fn cluster(&self) -> &str {
        self.duty.names()[1]
    }

    /// Empty for a job that is about a whole cluster.
    pub fn topic(&self) -> &str {
        self.duty.names()[2]
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.duty.fmt(f)
    }
}

type Entry = Option<Arc<dyn AnySnapshot>>;

/// Has an entry for each job of the config, whichever instance runs it.
#[derive(Clone, Default)]
pub struct SnapshotCache(Arc<RwLock<BTreeMap<JobId, Entry>>>);

impl SnapshotCache {
    pub fn ids(&self) -> Vec<JobId> {
        self.0.read().keys().cloned().collect()
    }

    /// None if the job has no snapshot yet, or one of another type.
    pub fn get<R: Send + Sync + 'static>(&self, id: &JobId) -> Option<Arc<Snapshot<R>>> {
        let snapshot: Arc<dyn Any + Send + Sync> = self.get_any(id)?;
        snapshot.downcast().ok()
    }

    /// The wanted duties' snapshots of one type, in the order of their clusters and topics.
    pub fn all<R: Send + Sync + 'static>(&self, is_wanted: impl Fn(&Duty) -> bool) -> Vec<Arc<Snapshot<R>>> {
        self.ids().iter().filter(|id| is_wanted(&id.duty)).filter_map(|id| self.get(id)).collect()
    }

    /// The alerts that are pending or firing in each of the wanted duties' jobs, with the job's cluster.
    pub fn alerts(&self, is_wanted: impl Fn(&Duty) -> bool) -> Vec<(Text, Arc<[Alert]>)> {
        let entries = self.0.read();
        let wanted = entries.iter().filter(|(id, _)| is_wanted(&id.duty));
        wanted.filter_map(|(id, entry)| Some((id.cluster().into(), entry.as_ref()?.alerts()))).collect()
    }

    pub(super) fn get_any(&self, id: &JobId) -> Entry {
        self.0.read().get(id)?.clone()
    }

    /// Lists exactly these jobs. One that stays keeps its snapshot, and a new one gets its placeholder.
    pub(super) fn list(&self, jobs: impl Iterator<Item = (JobId, Entry)>) {
        let mut entries = self.0.write();
        *entries = jobs.map(|(id, placeholder)| (id.clone(), entries.remove(&id).unwrap_or(placeholder))).collect();
    }

    /// Does nothing for a job that is not listed.
    pub(super) fn publish(&self, id: &JobId, snapshot: Arc<dyn AnySnapshot>) {
        // The old snapshot is freed after the lock is released.
        let _old = self.0.write().get_mut(id).map(|entry| entry.replace(snapshot));
    }
}
