//! Takes and gives up PostgreSQL's locks, and so decides which duties this instance has.
//!
//! The instance that is assigned a topic's first partition bids for its duty with a shared lock. The holder sees the
//! bid, stores its results, and only then releases the duty's own lock. A duty without a bid falls to the instance that
//! sweeps its cluster, which covers old brokers, a missing ACL, and a member that has lost the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kvouch_store::{Duty, Locks, StoreError, with_timeout};
use tokio::sync::watch;
use tokio::time::Instant;

use super::passed_duties::PassedDuties;
use crate::runtime::context::{Context, Member};
use crate::runtime::grants::{Grants, Wants};

const REVIEW_EVERY: Duration = Duration::from_millis(500);
/// After PostgreSQL's return every lock is free. Whoever had one may hold results that are not stored yet, and so goes first.
const HEAD_START: Duration = Duration::from_secs(5);
/// A sweep's holder may have died with the store, so after so long without it every instance sweeps. Audits and mirrors
/// are left, since without their checkpoints each instance would read their topics anew.
const SWEEP_UNCLAIMED_AFTER: Duration = Duration::from_secs(30);
/// How long a scan's duty may be without a bid before the instance that sweeps its cluster takes it.
const LONGEST_VACANCY: Duration = Duration::from_secs(3);
/// A job that has left the config is closed once all have agreed for this many poll intervals, which outlasts a restart.
const AGREEMENT_IN_POLLS: u32 = 8;

/// Lasts as long as one session with PostgreSQL.
struct LeaseManager {
    locks: Locks,
    /// From when this instance may take duties that it did not have.
    competes_at: Instant,
    locked: BTreeSet<Duty>,
    bids: BTreeSet<Duty>,
    vacant_since: BTreeMap<Duty, Instant>,
    /// The fingerprint that this instance has declared, and since when no instance has had another.
    declared: Option<u32>,
    agreed_since: Option<Instant>,
    passed: PassedDuties,
}

/// Without a session the grants stand: the jobs work on, and their epochs decide whether the results count.
pub(super) async fn run(
    context: Arc<Context>,
    wants: watch::Receiver<Wants>,
    grants: watch::Sender<Grants>,
) -> StoreError {
    let (store, mut manager) = (&context.options.store, None::<LeaseManager>);
    let (mut head_start, mut has_reached_store, mut last_error) = (Duration::ZERO, false, StoreError::TimedOut);
    // When it was last known that each duty has a holder. A store that is back for a moment does not show that.
    let mut sure_at = Instant::now();
    loop {
        let (wanted, mut granted) = (wants.borrow().clone(), grants.borrow().clone());
        if manager.is_none() {
            match with_timeout(store.locks()).await {
                Ok(locks) => manager = Some(LeaseManager::new(locks, head_start)),
                Err(error) if !error.is_transient() => return error,
                // An instance that can't learn who has the duties does them itself: better a page twice than never.
                Err(error) if !has_reached_store => {
                    (granted.unclaimed, granted.problem) = (wanted.duties.clone(), Some(error))
                }
                Err(error) => last_error = error,
            }
            head_start = HEAD_START;
        }
        if let Some(open) = &mut manager {
            let (held, competes) = (granted.epochs.len(), Instant::now() >= open.competes_at);
            match open.review(&wanted, &context, &mut granted).await {
                Ok(()) if competes || granted.epochs.len() < held => {
                    (has_reached_store, sure_at) = (true, Instant::now())
                }
                Ok(()) => has_reached_store = true,
                Err(error) => {
                    tracing::warn!(%error, "the store's locks are lost");
                    (manager, last_error) = (None, error);
                }
            }
        }
        if sure_at.elapsed() >= SWEEP_UNCLAIMED_AFTER {
            let is_vacant = |duty: &&Duty| matches!(duty, Duty::Sweep(_)) && !granted.epochs.contains_key(duty);
            granted.unclaimed.extend(wanted.duties.iter().filter(is_vacant).cloned());
            granted.problem = Some(last_error.clone());
        }
        let parts = |grants: &Grants| (grants.epochs.clone(), grants.unclaimed.clone(), grants.agreed);
        grants.send_if_modified(|before| parts(&std::mem::replace(before, granted)) != parts(before));
        tokio::time::sleep(REVIEW_EVERY).await;
    }
}

impl LeaseManager {
    fn new(locks: Locks, wait: Duration) -> Self {
        let (locked, bids, vacant_since, declared, agreed_since, passed) = Default::default();
        Self { locks, competes_at: Instant::now() + wait, locked, bids, vacant_since, declared, agreed_since, passed }
    }

    async fn review(&mut self, wants: &Wants, context: &Context, grants: &mut Grants) -> Result<(), StoreError> {
        self.bid(wants, context).await?;
        if self.declared != Some(wants.fingerprint) {
            with_timeout(self.locks.declare(self.declared.replace(wants.fingerprint), wants.fingerprint)).await?;
            self.agreed_since = None;
        }
        let (table, now) = (with_timeout(self.locks.lock_table()).await?, Instant::now());
        context.status().configs_differ = table.fingerprints > 1;
        self.agreed_since = (table.fingerprints == 1).then(|| self.agreed_since.unwrap_or(now));
        let agreement = context.poll_interval().saturating_mul(AGREEMENT_IN_POLLS);
        grants.agreed = self.declared.filter(|_| self.agreed_since.is_some_and(|since| now - since >= agreement));

        self.passed.review(&context.status(), &table, now);
        let epochs = &mut grants.epochs;
        epochs.retain(|_, epoch| table.is_current(epoch));
        let vacant = wants.duties.iter().filter(|duty| !table.has_bid(duty));
        self.vacant_since = vacant.map(|duty| (duty.clone(), *self.vacant_since.get(duty).unwrap_or(&now))).collect();
        let is_wanted = |duty: &&Duty| match duty.scanned() {
            _ if wants.removed.contains(duty) => grants.agreed.is_some(),
            _ if self.passed.contains(duty) => false,
            None => true,
            Some((cluster, _)) => {
                let has = |duty: &Duty| epochs.contains_key(duty) || self.locked.contains(duty);
                let stands_in = |since: &Instant| {
                    has(duty) || (has(&Duty::Sweep(cluster.clone())) && now - *since >= LONGEST_VACANCY)
                };
                self.bids.contains(duty) || self.vacant_since.get(duty).is_some_and(stands_in)
            }
        };
        let wanted: BTreeSet<&Duty> = wants.duties.iter().filter(is_wanted).collect();
        epochs.retain(|duty, _| wanted.contains(duty));

        let is_done = |duty: &Duty| !wanted.contains(duty) && !wants.held.contains(duty);
        for duty in self.locked.extract_if(.., is_done).collect::<Vec<_>>() {
            with_timeout(self.locks.release(&duty)).await?;
        }
        let (mut unclaimed, mut problem) = (BTreeSet::new(), None);
        for duty in wanted {
            let may_try = !self.locked.contains(duty) && (epochs.contains_key(duty) || now >= self.competes_at);
            if may_try && with_timeout(self.locks.try_take(duty)).await? {
                self.locked.insert(duty.clone());
            }
            // A job that still runs under the last epoch stores its results first.
            if self.locked.contains(duty) && !epochs.contains_key(duty) && !wants.held.contains(duty) {
                // A claim is a write, so a store that is full or read-only gives locks and refuses claims.
                match if problem.is_none() {
                    with_timeout(self.locks.claim(duty)).await
                } else {
                    Err(StoreError::TimedOut)
                } {
                    Ok(epoch) => drop(epochs.insert(duty.clone(), epoch)),
                    Err(error) => {
                        unclaimed.insert(duty.clone());
                        problem.get_or_insert(error);
                    }
                }
            }
        }
        if let Some(error) = problem.as_ref().filter(|_| unclaimed != grants.unclaimed) {
            tracing::warn!(%error, "duties could not be claimed yet, and are done without the store");
        }
        // During the others' head start, it is not known yet who else runs a duty.
        if now >= self.competes_at {
            (grants.unclaimed, grants.problem) = (unclaimed, problem);
        }
        Ok(())
    }

    async fn bid(&mut self, wants: &Wants, context: &Context) -> Result<(), StoreError> {
        let assignments = context.status().assignments.clone();
        let has_first_partition = |duty: &&Duty| {
            let own = duty.scanned().and_then(|(cluster, topic)| {
                assignments.get(&(cluster.clone(), Member::Records))?.as_ref()?.get(topic)
            });
            own.is_some_and(|partitions| partitions.contains(&0)) && !self.passed.contains(duty)
        };
        let assigned: BTreeSet<Duty> = wants.duties.iter().filter(has_first_partition).cloned().collect();
        for duty in assigned.difference(&self.bids) {
            with_timeout(self.locks.bid(duty)).await?;
        }
        for duty in self.bids.difference(&assigned) {
            with_timeout(self.locks.withdraw(duty)).await?;
        }
        self.bids = assigned;
        Ok(())
    }
}
