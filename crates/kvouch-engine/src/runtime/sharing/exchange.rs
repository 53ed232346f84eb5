//! Publishes the snapshots of our duties, and posts those of the others', so that any instance can answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kvouch_core::checkpoint;
use kvouch_store::{Duty, Epoch, Store, StoreError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::{Orders, TICK};
use crate::errand::RELEASE;
use crate::notify::Outbox;
use crate::runtime::{AuditSnapshot, MirrorSnapshot, RecoverySnapshot, Snapshot, SnapshotCache, patiently};

const TICKS_A_BACKLOG: u32 = 10;

/// A kind of snapshot.
trait Posting: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Tells it from the duty's others.
    const PART: i64 = 0;

    fn on(board: &SnapshotCache, duty: &Duty) -> Option<Arc<Self>>;
    /// None for one that only holds a place.
    fn taken(&self) -> Option<Instant>;
    fn post(self, board: &SnapshotCache, duty: &Duty, taken: Instant);

    /// What stands for one that can't be read.
    fn unreadable(_why: String) -> Option<Self> {
        None
    }
}

struct Exchange {
    store: Store,
    board: SnapshotCache,
    /// By duty and part: when the last that we published was taken, and the stamp of the last that we fetched.
    published: BTreeMap<(Duty, i64), Instant>,
    fetched: BTreeMap<(Duty, i64), i64>,
}

pub(super) async fn run(store: Store, board: SnapshotCache, couriers: Outbox, orders: watch::Receiver<Orders>) {
    let mut exchange = Exchange { store, board, published: BTreeMap::new(), fetched: BTreeMap::new() };
    for tick in (0..TICKS_A_BACKLOG).cycle() {
        let orders = orders.borrow().clone();
        let outcome = exchange.all(&orders).await;
        // An instance with another config may have a receiver that we lack.
        if tick == TICKS_A_BACKLOG - 1
            && let Ok(backlogs) = patiently(exchange.store.backlogs()).await
        {
            couriers.find_orphans(backlogs);
        }
        let is_cut_off = outcome.as_ref().is_err_and(|error| !error.is_fenced());
        match (outcome, exchange.board.post_cut_off(is_cut_off)) {
            // The others can't ring when they add to the outbox.
            (Ok(()), _) => couriers.wake(),
            (Err(error), false) if is_cut_off => tracing::warn!(%error, "snapshots can't be shared"),
            (Err(_), _) => {}
        }
        tokio::time::sleep(TICK).await;
    }
}

impl Exchange {
    async fn all(&mut self, orders: &Orders) -> Result<(), StoreError> {
        let stamps = patiently(self.store.stamps()).await?;
        for duty in &orders.duties {
            let (epoch, stamp) = (orders.held.get(duty).copied(), |part| stamps.of(duty, part));
            match duty {
                Duty::Sweep(_) => {
                    self.one::<Snapshot>(duty, epoch, stamp).await?;
                    self.one::<RecoverySnapshot>(duty, epoch, stamp).await?;
                }
                Duty::Audit(..) => self.one::<AuditSnapshot>(duty, epoch, stamp).await?,
                Duty::Mirror(..) => self.one::<MirrorSnapshot>(duty, epoch, stamp).await?,
                Duty::Deliver => {}
            }
        }
        Ok(())
    }

    async fn one<P: Posting>(
        &mut self,
        duty: &Duty,
        epoch: Option<Epoch>,
        stamp: impl Fn(i64) -> Option<i64>,
    ) -> Result<(), StoreError> {
        let key = (duty.clone(), P::PART);
        if let Some(epoch) = epoch {
            let own = P::on(&self.board, duty).and_then(|own| Some((own.taken()?, own)));
            let Some((taken, own)) = own.filter(|(taken, _)| self.published.get(&key) != Some(taken)) else {
                return Ok(());
            };
            let bytes = spawn_blocking(move || checkpoint::to_bytes(&(RELEASE, own))).await.unwrap_or_default();
            patiently(self.store.publish(epoch, P::PART, taken.elapsed(), bytes)).await?;
            self.published.insert(key, taken);
        } else if let Some(stamp) = stamp(P::PART).filter(|stamp| self.fetched.get(&key) != Some(stamp)) {
            let asked_at = Instant::now();
            let Some((age, bytes)) = patiently(self.store.snapshot(duty, P::PART)).await? else { return Ok(()) };
            self.fetched.insert(key.clone(), stamp);
            let taken = asked_at.checked_sub(age.min(Duration::from_secs(365 * 86_400)));
            if let Some((theirs, taken)) = spawn_blocking(move || read::<P>(&bytes)).await.ok().flatten().zip(taken) {
                theirs.post(&self.board, duty, taken);
                self.published.insert(key, taken);
            }
        }
        Ok(())
    }
}

fn read<P: Posting>(bytes: &[u8]) -> Option<P> {
    let why = match checkpoint::read::<String>(bytes) {
        Ok(release) if release != RELEASE => format!("it is swept by kvouch {release}, and this is {RELEASE}"),
        _ => match checkpoint::read::<(String, P)>(bytes) {
            Ok((_, posting)) => return Some(posting),
            Err(error) => format!("another instance's snapshot can't be read: {error}"),
        },
    };
    P::unreadable(why)
}

impl Posting for Snapshot {
    fn on(board: &SnapshotCache, duty: &Duty) -> Option<Arc<Self>> {
        board.latest(duty.names()[1])
    }

    fn taken(&self) -> Option<Instant> {
        Some(self.taken)
    }

    fn post(self, board: &SnapshotCache, duty: &Duty, taken: Instant) {
        board.post(duty.names()[1], Self { taken, ..self });
    }

    /// We are then ready, or a rolling upgrade would never end the instance that sweeps.
    fn unreadable(why: String) -> Option<Self> {
        Some(Self::blind(why))
    }
}

impl Posting for RecoverySnapshot {
    const PART: i64 = 1;

    fn on(board: &SnapshotCache, duty: &Duty) -> Option<Arc<Self>> {
        board.runs_of(duty.names()[1])
    }

    fn taken(&self) -> Option<Instant> {
        Some(self.taken)
    }

    fn post(self, board: &SnapshotCache, duty: &Duty, taken: Instant) {
        board.post_recoveries(duty.names()[1], Self { taken, ..self });
    }
}

impl Posting for AuditSnapshot {
    fn on(board: &SnapshotCache, duty: &Duty) -> Option<Arc<Self>> {
        board.audit(duty.scanned()?)
    }

    fn taken(&self) -> Option<Instant> {
        self.taken
    }

    fn post(self, board: &SnapshotCache, _: &Duty, taken: Instant) {
        board.post_audit(Self { taken: Some(taken), ..self });
    }
}

impl Posting for MirrorSnapshot {
    fn on(board: &SnapshotCache, duty: &Duty) -> Option<Arc<Self>> {
        board.mirror(duty.scanned()?)
    }

    fn taken(&self) -> Option<Instant> {
        self.taken
    }

    fn post(self, board: &SnapshotCache, _: &Duty, taken: Instant) {
        board.post_mirror(Self { taken: Some(taken), ..self });
    }
}
