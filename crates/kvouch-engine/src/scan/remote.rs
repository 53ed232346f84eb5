//! What one instance sends another to have partitions read there, and what it gets back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kvouch_core::finding::OffsetCounts;
use kvouch_core::log::Read;
use kvouch_core::{Text, TopicId};
use kvouch_kafka::{Cluster, Sessions, Topology, Visitor};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Comes first in all that instances exchange. The rest is positional, so only a build of the same layout may read it.
pub const LAYOUT: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("KVOUCH_LAYOUT"));

/// A cluster under its name in the config, by which other instances know it too.
#[derive(Clone)]
pub struct Connection {
    pub name: Text,
    pub cluster: Arc<Cluster>,
    /// Set where fetch sessions are kept from one scan to the next.
    pub sessions: Option<Arc<Sessions>>,
}

/// Shows where the cluster is, and no credentials.
impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {:?}", self.name, self.cluster.settings().bootstrap)
    }
}

/// A topic that is to be read.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub connection: &'a Connection,
    pub topic: &'a Text,
    /// Holds that topic alone.
    pub topology: &'a Arc<Topology>,
    /// The cluster and topic whose assignment decides who reads the partition of each number, if not this one's own.
    pub assigned_as: Option<(&'a Text, &'a Text)>,
}

/// Tells the reading instance which visitor a request holds.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum VisitorKind {
    Receipts,
    Audit,
    Checksums,
}

/// A visitor that can go to another instance and come back. It holds no key or value of an audited or compared record.
pub trait RemoteVisitor: Visitor + Clone + Serialize + DeserializeOwned + Sync {
    const KIND: VisitorKind;
    /// Fewer offsets than this are read sooner here than they are asked for elsewhere.
    const FEWEST_OFFSETS: u64 = 1000;

    /// Makes the visitors of one request share again what they shared before they were serialized.
    fn share_state<'a>(_visitors: impl Iterator<Item = &'a mut Self>) {}
}

#[derive(Serialize, Deserialize)]
pub struct RemoteScan<V> {
    pub cluster: Text,
    pub topic: Text,
    /// The same names may stand for another cluster or topic on the reading instance.
    pub ids: (Option<String>, Option<TopicId>),
    pub reads: Vec<(Read, V)>,
}

/// Each piece that was read, in the order of the offsets; or the reader's words for why not all were.
pub type RemoteAnswer<V> = Result<Vec<(Read, OffsetCounts, V)>, String>;

/// The ids of a cluster and of the one topic in its topology.
pub fn ids(topology: &Topology) -> (Option<String>, Option<TopicId>) {
    (topology.cluster_id.clone(), topology.topics.first().and_then(|topic| topic.id.clone()))
}

/// The time between two polls of the store. The longer nothing has happened, the less hurry there is.
pub fn poll_pause(quiet_since: Instant) -> Duration {
    (quiet_since.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(250))
}

pub fn offsets_in(reads: &[Read]) -> u64 {
    reads.iter().map(|read| read.offsets.end.past(read.offsets.start)).sum()
}
