//! Several instances on one PostgreSQL store: who has which duty, and how the others learn its results.
//!
//! Kafka's coordinator says who should read each partition, and that a topic's duty should go with its first. Locks
//! say who may claim a duty. Neither is trusted to fence: only
//! the epoch of the last claim can write.

mod exchange;
mod seat;
mod steward;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kvouch_core::Text;
use kvouch_kafka::Cluster;
use kvouch_store::{Duty, Store, StoreError};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::seat::Seat;
pub(super) use self::seat::{Dealt, Load};
use super::work::{Holdings, Work};
use super::{Shared, patiently};
use crate::errand::{Dealings, Errands};

/// Between two looks at the locks, or at the others' snapshots.
const TICK: Duration = Duration::from_millis(500);
/// What has left the config is put away once all have agreed for this many poll intervals, which outlasts a restart.
const AGREEMENT_IN_POLLS: u32 = 8;

/// What the service tells its tasks.
#[derive(Clone, Default)]
struct Orders {
    duties: BTreeSet<Duty>,
    /// Those that it is working on, whose locks must be kept.
    held: Holdings,
    /// Both by cluster.
    dealt: BTreeMap<(Text, Load), Dealt>,
    clusters: BTreeMap<Text, Arc<Cluster>>,
    /// That of the work, once there is any.
    fingerprint: Option<u32>,
    /// Those of the duties that are only to be put away, and for how long all must have agreed on that.
    leftovers: BTreeSet<Duty>,
    agreement: Duration,
}

/// A server that does not share would depose those that do.
pub(super) async fn expect_none(store: &Store) -> Result<(), StoreError> {
    let survey = patiently(async { store.locks().await?.survey().await }).await;
    match survey.is_ok_and(|survey| survey.fingerprints > 0) {
        true => Err(StoreError::BadInput(format!("other instances share {}: pass their --share", store.name()))),
        false => Ok(()),
    }
}

pub(super) struct Sharing {
    name: Text,
    seats: BTreeMap<(Text, Load), Seat>,
    errands: Errands,
    orders: watch::Sender<Orders>,
    /// The duties that this instance should have.
    pub granted: watch::Receiver<Holdings>,
    /// To drop it ends them, and with that our locks.
    tasks: JoinSet<()>,
}

impl Sharing {
    pub async fn start(name: Text, shared: &Shared) -> Result<Self, StoreError> {
        let (locks, mut tasks) = (shared.store.locks().await?, JoinSet::new());
        let ((orders, ordered), (grants, granted)) =
            (watch::channel(Orders::default()), watch::channel(Holdings::new()));
        tasks.spawn(steward::run(shared.store.clone(), shared.board.clone(), locks, ordered.clone(), grants));
        tasks.spawn(exchange::run(
            shared.store.clone(),
            shared.board.clone(),
            shared.couriers.clone(),
            ordered.clone(),
        ));
        let board = shared.board.clone();
        let dealings = move || Dealings { partitions: board.dealt(), clusters: ordered.borrow().clusters.clone() };
        tasks.spawn(shared.errands.clone().run(dealings));
        Ok(Self { name, seats: BTreeMap::new(), errands: shared.errands.clone(), orders, granted, tasks })
    }

    pub fn follow(&mut self, shared: &Shared, work: &Work, held: &Holdings) {
        let mut duties = work.duties();
        let mut topics: BTreeMap<(Text, Load), BTreeSet<Text>> = BTreeMap::new();
        let records = duties.difference(&work.leftovers).filter_map(Duty::scanned).map(|one| (one, Load::Records));
        let receipts = work.audits.iter().map(|one| ((&one.receipts_cluster, &one.receipts_topic), Load::Receipts));
        for ((cluster, topic), load) in records.chain(receipts) {
            topics.entry((cluster.clone(), load)).or_default().insert(topic.clone());
        }
        self.seats.retain(|key, _| topics.contains_key(key));
        for (key, topics) in topics {
            let Some(cluster) = work.scanned.get(&key.0) else { continue };
            let subscription = (cluster.clone(), topics.into_iter().collect());
            match self.seats.get(&key) {
                Some(seat) => seat.follow(subscription),
                None => drop(self.seats.insert(key.clone(), Seat::take(key.0, &self.name, subscription))),
            }
        }
        let dealt: BTreeMap<_, _> = self.seats.iter().map(|(name, seat)| (name.clone(), seat.dealt.clone())).collect();
        shared.board.post_seats(dealt.clone());
        duties.insert(Duty::Deliver);
        self.orders.send_replace(Orders {
            duties,
            held: held.clone(),
            dealt,
            clusters: work.scanned.clone(),
            fingerprint: Some(work.fingerprint),
            leftovers: work.leftovers.clone(),
            agreement: shared.poll_interval.saturating_mul(AGREEMENT_IN_POLLS),
        });
    }

    pub async fn regranted(&mut self) {
        if self.granted.changed().await.is_err() {
            std::future::pending().await
        }
    }

    pub async fn close(mut self) {
        self.tasks.shutdown().await;
        let resigning = tokio::time::timeout(TICK, self.errands.resign());
        drop(tokio::join!(resigning, join_all(self.seats.into_values().map(Seat::leave))));
    }
}
