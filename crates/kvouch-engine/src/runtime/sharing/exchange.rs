//! Publishes the snapshots of this instance's jobs, and fetches the others', so that any instance can answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kvouch_store::{Epoch, StoreError, with_timeout};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use crate::runtime::cache::JobId;
use crate::runtime::context::Context;
use crate::runtime::grants::Grants;
use crate::runtime::plan::JobSpec;

const EXCHANGE_EVERY: Duration = Duration::from_millis(500);
/// An `Instant` may not reach further back.
const GREATEST_AGE: Duration = Duration::from_secs(365 * 86_400);

struct Exchange {
    context: Arc<Context>,
    /// When the snapshot was taken that the store is known to have, by our clock.
    published: BTreeMap<JobId, Instant>,
    /// The same for the last that was fetched, by the store's clock.
    fetched: BTreeMap<JobId, i64>,
}

pub(super) async fn run(
    context: Arc<Context>,
    jobs: watch::Receiver<Vec<JobSpec>>,
    grants: watch::Receiver<Grants>,
) -> StoreError {
    let mut exchange = Exchange { context: context.clone(), published: BTreeMap::new(), fetched: BTreeMap::new() };
    loop {
        let (jobs, grants) = (jobs.borrow().clone(), grants.borrow().clone());
        let problem = exchange.all(jobs, &grants).await.err().filter(|error| !error.is_fenced());
        let was_cut_off = std::mem::replace(&mut context.status().is_cut_off, problem.is_some());
        if problem.is_some() {
            context.status().stale_store_seen_at = Some(Instant::now());
        }
        if let Some(error) = problem.filter(|_| !was_cut_off) {
            tracing::warn!(%error, "snapshots can't be shared");
        }
        tokio::time::sleep(EXCHANGE_EVERY).await;
    }
}

impl Exchange {
    async fn all(&mut self, jobs: Vec<JobSpec>, grants: &Grants) -> Result<(), StoreError> {
        let times = with_timeout(self.context.options.store.snapshot_times()).await?;
        for spec in jobs {
            let time = times.of(&spec.id.duty, spec.id.part).filter(|time| self.fetched.get(&spec.id) != Some(time));
            match (grants.epochs.get(&spec.id.duty), time) {
                (Some(epoch), _) => self.publish(spec.id, *epoch).await?,
                // The snapshot is about another Kafka, so our copy is left to go stale.
                _ if self.context.status().swept_elsewhere.contains(spec.id.cluster()) => {}
                (None, Some(time)) => self.fetch(spec, time).await?,
                (None, None) => {}
            }
        }
        Ok(())
    }

    async fn publish(&mut self, id: JobId, epoch: Epoch) -> Result<(), StoreError> {
        let own = self.context.cache.get_any(&id).and_then(|own| Some((own.taken()?, own)));
        let Some((taken, own)) = own.filter(|(taken, _)| self.published.get(&id) != Some(taken)) else { return Ok(()) };
        let bytes = spawn_blocking(move || own.to_bytes()).await.unwrap_or_default();
        with_timeout(self.context.options.store.publish(epoch, id.part, taken.elapsed(), bytes)).await?;
        self.published.insert(id, taken);
        Ok(())
    }

    async fn fetch(&mut self, spec: JobSpec, time: i64) -> Result<(), StoreError> {
        let (id, context, asked_at) = (spec.id.clone(), self.context.clone(), Instant::now());
        let Some((age, bytes)) = with_timeout(context.options.store.snapshot(&id.duty, id.part)).await? else {
            return Ok(());
        };
        self.fetched.insert(id.clone(), time);
        let Some(taken) = asked_at.checked_sub(age.min(GREATEST_AGE)) else { return Ok(()) };
        if let Ok(Some(theirs)) = spawn_blocking(move || spec.snapshot(&context, Some((&bytes, taken)))).await {
            self.context.cache.publish(&id, theirs);
            self.published.insert(id, taken);
        }
        Ok(())
    }
}
