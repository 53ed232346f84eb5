//! Has each partition read by the instance to which Kafka's coordinator has dealt it.
//!
//! Whoever has a topic's duty plans its reads, sends each instance its part through the store, and judges what comes back.
//! An errand changes nothing, and one that fails is run by its sender. So the results are those of a single instance.

mod dispatch;
mod failures;
mod runner;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kvouch_core::finding::Census;
use kvouch_core::log::Read;
use kvouch_core::{Text, TopicId};
use kvouch_kafka::{Topology, Visitor};
use kvouch_store::{Store, Token};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::dispatch::Source;
use self::failures::Failures;
pub(crate) use self::runner::Dealings;
pub use self::runner::Hand;

/// The bytes that instances exchange follow the layout of our types, so only the same release can read them.
pub(crate) const RELEASE: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Purpose {
    Receipts,
    Audit,
    Survey,
}

/// A visitor that can go to another instance and come back. It holds no key or value of an audited or compared record.
pub(crate) trait Portable: Visitor + Clone + Serialize + DeserializeOwned + Sync {
    const PURPOSE: Purpose;
    /// Fewer offsets are read sooner than they are asked for.
    const WORTH_AN_ERRAND: u64 = 1000;

    /// Makes those of one errand share what they shared before they left.
    fn reunite<'a>(_visitors: impl Iterator<Item = &'a mut Self>) {}
}

/// The ids of a cluster and a topic, since the same name may stand for another on the runner.
type Identity = (Option<String>, Option<TopicId>);

#[derive(Serialize, Deserialize)]
struct Question<V> {
    cluster: Text,
    topic: Text,
    identity: Identity,
    reads: Vec<(Read, V)>,
}

/// Each piece that was read, in the order of the offsets; or why not all were.
type Answer<V> = Result<Vec<(Read, Census, V)>, String>;

/// What this instance has done for one topic since it started.
#[derive(Debug, Clone, Copy, Default)]
pub struct Effort {
    /// Those that it has read, for itself or for others, in reads that can be dealt out.
    pub offsets: u64,
    /// Errands that it has sent, and then had to run itself.
    pub failed_errands: u64,
}

/// By default, that of an instance on its own.
#[derive(Clone, Default)]
pub struct Errands(Option<Arc<Post>>);

struct Post {
    store: Store,
    runner: Token,
    failures: Failures,
    efforts: Mutex<BTreeMap<(Text, Text), Effort>>,
}

impl Errands {
    pub(crate) fn through(store: Store) -> Self {
        let (failures, efforts) = Default::default();
        Self(Some(Arc::new(Post { store, runner: Token::random(), failures, efforts })))
    }

    /// By cluster and topic.
    pub(crate) fn efforts(&self) -> BTreeMap<(Text, Text), Effort> {
        self.0.as_ref().map(|post| post.efforts().clone()).unwrap_or_default()
    }
}

impl Post {
    fn efforts(&self) -> MutexGuard<'_, BTreeMap<(Text, Text), Effort>> {
        self.efforts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note(&self, cluster: &Text, topic: &Text, add: impl FnOnce(&mut Effort)) {
        add(self.efforts().entry((cluster.clone(), topic.clone())).or_default());
    }
}

/// The topology holds one topic.
fn identity(topology: &Topology) -> Identity {
    (topology.cluster_id.clone(), topology.topics.first().and_then(|topic| topic.id.clone()))
}

/// Between two looks at the store. The longer nothing has happened, the less hurry there is.
fn pause(quiet_since: Instant) -> Duration {
    (quiet_since.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(250))
}
