//! Takes and gives up the locks, and says which duties this instance should have.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kvouch_store::{Duty, Locks, Store, StoreError};
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Load, Orders, TICK};
use crate::runtime::work::Holdings;
use crate::runtime::{SnapshotCache, patiently};

/// After PostgreSQL's return every lock is free. Whoever had one may hold results that are not stored yet, and so goes first.
const HEAD_START: Duration = Duration::from_secs(5);
/// A scan for which nobody bids falls to whoever sweeps its cluster.
const VACANT_FOR: Duration = Duration::from_secs(3);

struct Session {
    locks: Locks,
    /// From when it may take what we did not have.
    challenges_at: Instant,
    locked: BTreeSet<Duty>,
    bids: BTreeSet<Duty>,
    vacant_since: BTreeMap<Duty, Instant>,
    /// The one that it has declared, and since when no instance has had another.
    fingerprint: Option<u32>,
    agreed_since: Option<Instant>,
}

/// Without a session the grants stand: we work on, and the epochs decide whether the results count.
pub(super) async fn run(
    store: Store,
    board: SnapshotCache,
    first: Locks,
    orders: watch::Receiver<Orders>,
    grants: watch::Sender<Holdings>,
) {
    let mut session = Some(Session::new(first, Duration::ZERO));
    loop {
        let (orders, mut granted) = (orders.borrow().clone(), grants.borrow().clone());
        match &mut session {
            Some(open) => {
                if let Err(error) = open.review(&orders, &board, &mut granted).await {
                    tracing::warn!(%error, "the store's locks are lost");
                    session = None;
                }
            }
            None => session = patiently(store.locks()).await.ok().map(|locks| Session::new(locks, HEAD_START)),
        }
        grants.send_if_modified(|before| std::mem::replace(before, granted) != *before);
        tokio::time::sleep(TICK).await;
    }
}

impl Session {
    fn new(locks: Locks, wait: Duration) -> Self {
        let (locked, bids, vacant_since, fingerprint, agreed_since) = Default::default();
        Self { locks, challenges_at: Instant::now() + wait, locked, bids, vacant_since, fingerprint, agreed_since }
    }

    async fn review(
        &mut self,
        orders: &Orders,
        board: &SnapshotCache,
        granted: &mut Holdings,
    ) -> Result<(), StoreError> {
        self.bid(orders).await?;
        if let Some(new) = orders.fingerprint.filter(|new| self.fingerprint != Some(*new)) {
            patiently(self.locks.declare(self.fingerprint.replace(new), new)).await?;
            self.agreed_since = None;
        }
        let (survey, now) = (patiently(self.locks.survey()).await?, Instant::now());
        board.post_discord(survey.fingerprints > 1);
        self.agreed_since = (survey.fingerprints == 1).then(|| self.agreed_since.unwrap_or(now));
        let have_agreed = self.agreed_since.is_some_and(|since| now - since >= orders.agreement);
        granted.retain(|_, epoch| survey.is_current(epoch));
        let vacant = orders.duties.iter().filter(|duty| !survey.has_bid(duty));
        self.vacant_since = vacant.map(|duty| (duty.clone(), *self.vacant_since.get(duty).unwrap_or(&now))).collect();
        let is_wanted = |duty: &&Duty| {
            let Some((cluster, _)) = duty.scanned() else { return true };
            let sweeps = granted.contains_key(&Duty::Sweep(cluster.clone()));
            let stands_in = |since: &Instant| granted.contains_key(duty) || (sweeps && now - *since >= VACANT_FOR);
            match orders.leftovers.contains(duty) {
                true => sweeps && have_agreed,
                false => self.bids.contains(duty) || self.vacant_since.get(duty).is_some_and(stands_in),
            }
        };
        let wanted: BTreeSet<&Duty> = orders.duties.iter().filter(is_wanted).collect();
        granted.retain(|duty, _| wanted.contains(duty));

        let is_done = |duty: &Duty| !wanted.contains(duty) && !orders.held.contains_key(duty);
        for duty in self.locked.extract_if(.., is_done).collect::<Vec<_>>() {
            patiently(self.locks.release(&duty)).await?;
        }
        for duty in wanted {
            let may_try = !self.locked.contains(duty) && (granted.contains_key(duty) || now >= self.challenges_at);
            if may_try && patiently(self.locks.try_take(duty)).await? {
                self.locked.insert(duty.clone());
            }
            // A worker that is still there stores its last results first.
            if self.locked.contains(duty) && !granted.contains_key(duty) && !orders.held.contains_key(duty) {
                match patiently(self.locks.claim(duty)).await {
                    Ok(epoch) => drop(granted.insert(duty.clone(), epoch)),
                    Err(error) => {
                        tracing::warn!(%duty, %error, "a duty could not be claimed yet");
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    async fn bid(&mut self, orders: &Orders) -> Result<(), StoreError> {
        let is_dealt = |duty: &&Duty| {
            let dealt = duty
                .scanned()
                .and_then(|(cluster, topic)| Some((orders.dealt.get(&(cluster.clone(), Load::Records))?, topic)));
            dealt.is_some_and(|(dealt, topic)| {
                dealt.borrow().as_ref().and_then(|hand| hand.get(topic)).is_some_and(|own| own.contains(&0))
            })
        };
        let dealt: BTreeSet<Duty> = orders.duties.iter().filter(is_dealt).cloned().collect();
        for duty in dealt.difference(&self.bids) {
            patiently(self.locks.bid(duty)).await?;
        }
        for duty in self.bids.difference(&dealt) {
            patiently(self.locks.withdraw(duty)).await?;
        }
        self.bids = dealt;
        Ok(())
    }
}
