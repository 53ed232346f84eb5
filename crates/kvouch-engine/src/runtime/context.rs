//! What all of a server's jobs share, and what its routes read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::Text;
use kvouch_core::alert::AlertKind;
use kvouch_store::{Duty, Store};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::cache::{JobId, SnapshotCache};
use super::history_marker::HistoryMarker;
use super::spool::Spool;
use crate::Clock;
use crate::notify::Outbox;
use crate::scan::{Connection, ScanQueue, ScanStats, Scanner};

/// Bounds the memory of mirrors' comparisons and audits' rounds.
const SCANS_AT_ONCE: usize = 4;
/// Configs that differ, or a refused reload, page after this many poll intervals. A rolling change is shorter, and so is
/// the mending of a typo by whoever reads the log.
pub(crate) const CONFIG_TROUBLE_IN_POLLS: u32 = 40;

/// A duty whose holder has died in an outage of the store moves within this time of the outage's end.
const STALE_STORE_WINDOW: Duration = Duration::from_secs(60);

/// What a reload can't change.
pub struct ServerOptions {
    pub store: Store,
    /// The address of the web page, to which notifications link.
    pub page_url: Text,
    /// The name under which instances split the work.
    pub share: Option<Text>,
    /// Where the alerts are kept that the store has not taken.
    pub spool_dir: Option<PathBuf>,
    /// Has a copy of those, for a restart in another working directory.
    pub state_dir: Option<PathBuf>,
    /// Tells this server's `HistoryMarker` from that of another config that has had its port.
    pub config_path: Option<PathBuf>,
    /// Whether the last server may have told the receivers more than the store knows.
    pub store_may_be_stale: bool,
    pub clock: Clock,
}

/// This instance's own state, as against that of what it watches.
#[derive(Clone, Default)]
pub struct InstanceStatus {
    pub duties: Vec<Duty>,
    pub poll_interval: Duration,
    /// That of the plan in force.
    pub fingerprint: u32,
    /// By name, the clusters that jobs scan.
    pub connections: BTreeMap<Text, Connection>,
    /// The partitions that Kafka has assigned to this instance, by cluster and member. None for a member that is not in
    /// its group.
    pub assignments: BTreeMap<(Text, Member), Option<Assignment>>,
    /// Why a job's results can't be stored.
    pub store_problems: BTreeMap<JobId, String>,
    /// Since when a job has not reached its cluster, or one of its receivers.
    pub impaired: BTreeMap<JobId, Instant>,
    /// Set while snapshots can't be exchanged through the store.
    pub is_cut_off: bool,
    /// The last sign that another server may have told the receivers more than the store knows.
    pub stale_store_seen_at: Option<Instant>,
    pub configs_differ: bool,
    /// The clusters whose names lead this instance to other brokers than the one that sweeps them.
    pub swept_elsewhere: BTreeSet<Text>,
    /// By name, the Kafka ids of the clusters that have stopped being watched, until another's sweep has told of that.
    pub dropped_clusters: BTreeMap<Text, String>,
    /// Set, until a reload, for a standby that has replaced a server with other settings.
    pub is_stale_standby: bool,
    /// Set for a server that has taken the store from another, which may be standing by.
    pub has_displaced_another: bool,
    /// Set at a stop, where the next start could not tell these receivers what is wrong with the config.
    pub page_at_stop: Option<(AlertKind, String)>,
    pub last_reload_failed: bool,
    /// Whether a reload would change what is watched or who is told, or would fail.
    pub has_config_changed: bool,
}

/// Partitions, by topic.
pub type Assignment = BTreeMap<Text, Vec<i32>>;

/// An instance joins a cluster's group once for records and once for receipts. The coordinator balances the number of partitions, and would take
/// one of receipts for as much work as one of records.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Member {
    Records,
    Receipts,
}

impl InstanceStatus {
    /// The partitions that this instance reads, by cluster and topic.
    pub fn partitions(&self) -> BTreeMap<(Text, Text), Vec<i32>> {
        let mut all = BTreeMap::new();
        for ((cluster, _), assigned) in &self.assignments {
            all.extend(assigned.iter().flatten().map(|(topic, own)| ((cluster.clone(), topic.clone()), own.clone())));
        }
        all
    }
}

pub struct Context {
    pub cache: SnapshotCache,
    pub outbox: Outbox,
    pub(crate) options: ServerOptions,
    pub(crate) history_marker: HistoryMarker,
    pub(crate) scan_turns: Semaphore,
    /// A mirror's first comparison reads its whole logs, so those take turns apart, and hold up no other scan.
    pub(crate) first_comparison_turn: Semaphore,
    pub(super) scan_queue: Option<Arc<ScanQueue>>,
    pub(super) spools: Mutex<BTreeMap<JobId, Arc<tokio::sync::Mutex<Spool>>>>,
    status: Mutex<InstanceStatus>,
}

impl Context {
    pub(super) fn new(options: ServerOptions) -> Self {
        Self {
            cache: SnapshotCache::default(),
            outbox: Outbox::new(options.page_url.clone(), options.clock.clone()),
            history_marker: HistoryMarker::new(options.state_dir.as_deref(), options.config_path.as_deref()),
            scan_turns: Semaphore::new(SCANS_AT_ONCE),
            first_comparison_turn: Semaphore::new(1),
            scan_queue: options.share.is_some().then(|| Arc::new(ScanQueue::new(options.store.clone()))),
            spools: Mutex::default(),
            status: Mutex::new(InstanceStatus {
                stale_store_seen_at: options.store_may_be_stale.then(Instant::now),
                ..Default::default()
            }),
            options,
        }
    }

    pub fn status(&self) -> MutexGuard<'_, InstanceStatus> {
        self.status.lock()
    }

    /// By cluster and topic. Empty unless the work is shared.
    pub fn scan_stats(&self) -> BTreeMap<(Text, Text), ScanStats> {
        self.scan_queue.as_ref().map(|queue| queue.stats()).unwrap_or_default()
    }

    pub(crate) fn scanner(&self) -> Arc<Scanner> {
        Arc::new(Scanner::with_queue(self.scan_queue.clone()))
    }

    /// Whether a job that is restored now may find less in the store than the receivers have been told.
    pub(crate) fn may_store_be_stale(&self) -> bool {
        self.status().stale_store_seen_at.is_some_and(|at| at.elapsed() < STALE_STORE_WINDOW)
    }

    pub(crate) fn poll_interval(&self) -> Duration {
        self.status().poll_interval
    }
}
