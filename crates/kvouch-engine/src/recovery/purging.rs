//! Purges the cohorts and decisions of runs that were closed long ago. Their status and evidence stay.

use std::time::Duration;

use kvouch_core::Timestamp;
use kvouch_core::recovery::Cohort;
use kvouch_store::{RunPart, RunRows};
use tokio::time::Instant;

use super::runs::{Runs, Started, now};
use super::{Result, damaged};

/// What a run has left to purge.
pub struct Purge {
    pub run_id: String,
    pub closed_at: Timestamp,
    pub records: u64,
    pub decisions: u64,
}

/// None unless the run is due. Without `execute`, the rows are only counted. A purge that is cut off is finished by the next.
pub async fn purge(runs: &Runs, id: &str, retention: Duration, execute: bool) -> Result<Option<Purge>> {
    let Started { key, run, .. } = runs.started(id).await?;
    let Some(closed_at) = run.closed_at.filter(|_| run.is_due_for_purge(retention, now())) else { return Ok(None) };
    if !runs.evidence(id).await?.is_some_and(|evidence| evidence.is_intact()) {
        return Err(damaged("evidence", "it is gone or changed, so its decisions are kept"));
    }
    let records = runs.store.count_rows(key, RunRows::Cohort).await?;
    let decisions = runs.store.count_rows(key, RunRows::Log).await?;
    if execute {
        for rows in [RunRows::Doubts, RunRows::Log, RunRows::Cohort] {
            let mut began = Instant::now();
            while runs.store.purge_step(key, rows).await? {
                // SQLite has one writer at a time, and no queue for those that wait.
                tokio::time::sleep(began.elapsed()).await;
                began = Instant::now();
            }
        }
        let Started { key, mut run, .. } = runs.started(id).await?;
        run.sealed.iter_mut().for_each(|(status, _)| status.purged_at = status.purged_at.or(Some(now())));
        // An empty cohort takes the place of the real one, so that an absent cohort still means damage.
        runs.write(key, &run, Some((RunPart::Cohort, Cohort::default().to_bytes()))).await?;
    }
    Ok(Some(Purge { run_id: id.into(), closed_at, records, decisions }))
}
