//! Sees through the alerts that this instance has sent and never stored, for a job that another instance now runs.
//! That instance knows only what the store has.

use std::sync::Arc;
use std::time::Duration;

use kvouch_store::with_timeout;
use tokio::time::{Instant, sleep};

use super::cache::JobId;
use super::context::Context;
use super::open_alerts::{Change, OpenAlerts};
use super::spool::Spool;
use super::threads::blocking;
use crate::notify::{Origin, Unstored};

/// Takes back what is still queued if the job returns to this instance, since the job sends that from the spool.
struct Queued(Arc<Context>, Arc<dyn Origin>);

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.outbox.withdraw(&self.1);
    }
}

/// Ends each alert once the holder has one of its own about the same fault, or sees no such fault. It is safe to cancel.
pub(super) async fn close_alerts(id: JobId, context: Arc<Context>) {
    let mut spool = Spool::lock(&context, &id).await;
    let (queued, outbox) = (Queued(context.clone(), Arc::new(Unstored)), &context.outbox);
    let (mut open, mut clock) = (OpenAlerts::new(id.cluster().into()), context.options.clock.clone());
    let in_store = with_timeout(context.options.store.recipients(spool.undelivered_keys())).await.unwrap_or_default();
    let mut changes = open.restore_unstored(spool.take_inherited(&in_store.into_iter().map(|(key, ..)| key).collect()));
    let since = Instant::now();
    while !open.is_empty() || !changes.is_empty() || !outbox.queued(&queued.1).is_empty() {
        outbox.push(&queued.1, changes.iter().flat_map(Change::news).collect());
        spool.own.append(&mut changes);
        blocking(|| spool.save(outbox, &queued.1, false));
        sleep(context.poll_interval()).await;
        let evidence = context.cache.get_any(&id).filter(|one| one.taken() > Some(since) && one.is_complete());
        let detection_time = evidence.as_ref().map_or(Duration::MAX, |snapshot| snapshot.detection_time());
        open.note_tick(evidence.is_some(), context.poll_interval(), |_| detection_time);
        if let Some(active) = evidence.map(|snapshot| snapshot.alerts()) {
            changes = open.hand_over(&active, outbox);
            changes.extend(open.close_duplicates(&active, outbox, clock.now()));
            changes.extend(open.close_orphans(&[], &active, outbox, clock.now()));
        } else if !context.cache.ids().contains(&id) {
            changes = open.close_all(outbox, clock.now());
            open.forget_all();
        }
    }
    spool.own.clear();
    blocking(|| spool.save(outbox, &queued.1, false));
}
