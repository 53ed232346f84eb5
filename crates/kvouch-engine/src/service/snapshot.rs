//! The latest answer for one cluster, from which every request is served.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use kvouch_core::alert::Alert;
use kvouch_core::lag::TopicReport;
use kvouch_core::visibility::LogReport;
use kvouch_core::{Text, Timestamp};
use kvouch_kafka::{Address, Notice};

/// A figure is unknown once it is older than this many poll intervals, or than `SHORTEST_LIFE` if that is longer.
const LIFE_IN_POLLS: u32 = 3;
const SHORTEST_LIFE: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub struct Snapshot {
    pub at: Timestamp,
    /// Worst first.
    pub lag: Vec<TopicReport>,
    /// Every partition of every topic, worst first.
    pub logs: Vec<LogReport>,
    /// Those that are pending or firing.
    pub alerts: Vec<Alert>,
    pub brokers: BTreeMap<i32, Address>,
    pub notices: Vec<Notice>,
    /// Set where no broker answered. The groups and partitions that were known are then unknown.
    pub outage: Option<Text>,
    pub sweep_seconds: f64,
    /// Since the server started.
    pub sweeps: u64,
    pub failed_sweeps: u64,
    /// Why the last attempt to store results failed. They are kept, and tried again.
    pub store_problem: Option<String>,
    pub(super) taken: Instant,
    pub(super) poll_interval: Duration,
}

impl Snapshot {
    pub fn age(&self) -> Duration {
        self.taken.elapsed()
    }

    /// A stale snapshot's figures must be shown as unknown.
    pub fn is_stale(&self) -> bool {
        self.age() > (self.poll_interval * LIFE_IN_POLLS).max(SHORTEST_LIFE)
    }

    /// Whether groups or topics may be missing.
    pub fn is_incomplete(&self) -> bool {
        self.outage.is_some() || self.notices.iter().any(|notice| notice.incomplete)
    }
}

/// Each watched cluster, by name, with its snapshot once it has been swept.
#[derive(Debug, Clone, Default)]
pub struct Board(Arc<RwLock<BTreeMap<Text, Option<Arc<Snapshot>>>>>);

impl Board {
    pub fn clusters(&self) -> Vec<(Text, Option<Arc<Snapshot>>)> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone().into_iter().collect()
    }

    /// Lists exactly these clusters, and keeps the snapshots of those that stay.
    pub fn watch(&self, names: &[Text]) {
        let mut clusters = self.0.write().unwrap_or_else(PoisonError::into_inner);
        *clusters = names.iter().map(|name| (name.clone(), clusters.get(name).cloned().flatten())).collect();
    }

    pub(super) fn latest(&self, cluster: &str) -> Option<Arc<Snapshot>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(cluster)?.clone()
    }

    pub(super) fn post(&self, cluster: &Text, snapshot: Snapshot) {
        // The old one is freed after the lock is released.
        let _old =
            self.0.write().unwrap_or_else(PoisonError::into_inner).insert(cluster.clone(), Some(Arc::new(snapshot)));
    }
}
