//! The workers on this instance's duties.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all, try_join4};
use kvouch_store::{Duty, StoreError};
use tokio::sync::watch;

use super::bookkeeper::Bookkeeper;
use super::mirrors::Mirrors;
use super::recoveries::Recoveries;
use super::sweeper::Sweeper;
use super::work::{Holdings, Stored, Work, stored};
use super::{Shared, audits};

#[derive(Default)]
pub(super) struct Crew {
    pub held: Holdings,
    sweepers: Vec<Sweeper>,
    mirrors: Mirrors,
    audits: Vec<Bookkeeper>,
    recoveries: Recoveries,
}

/// Of the plan, or of our part in it.
pub(super) struct Change<'a> {
    pub work: &'a Work,
    /// Whether the plan is another.
    pub is_new: bool,
    before: &'a Holdings,
    pub held: &'a Holdings,
    pub stored: Stored,
}

impl<'a> Change<'a> {
    /// Under another epoch, someone else may have had it meanwhile.
    pub fn keeps(&self, duty: &Duty) -> bool {
        self.held.get(duty).is_some_and(|epoch| self.before.get(duty) == Some(epoch))
    }

    pub fn taken(&self) -> impl Iterator<Item = &'a Duty> {
        self.held.keys().filter(|duty| !self.keeps(duty))
    }
}

/// What a deposed worker could not store, its successor finds again.
pub(super) fn put_away(duty: &Duty, stored: Result<(), StoreError>) {
    if let Some(error) = stored.err().filter(|error| !error.is_fenced()) {
        tracing::error!(%duty, %error, "the last results of a duty were not stored");
    }
}

impl Crew {
    /// On an error, nothing has changed.
    pub async fn arrange(
        &mut self,
        shared: &Shared,
        work: &mut Work,
        mut held: Holdings,
        is_new: bool,
    ) -> Result<(), StoreError> {
        let mut change = Change { work, is_new, before: &self.held, held: &held, stored: Stored::new() };
        change.stored = stored(&shared.store, change.taken()).await?;
        let taken = work.clusters.iter().filter_map(|plan| {
            let duty = Duty::Sweep(plan.name.clone());
            held.get(&duty)
                .filter(|_| !change.keeps(&duty))
                .map(|epoch| Sweeper::resume(&shared.store, plan.clone(), *epoch))
        });
        let taken = try_join_all(taken).await?;

        for mut gone in self.sweepers.extract_if(.., |one| !change.keeps(&Duty::Sweep(one.name.clone()))) {
            gone.close(shared)
                .await
                .unwrap_or_else(|error| tracing::warn!(error, "a sweep's last results were not stored"));
        }
        if is_new {
            for plan in &work.clusters {
                self.sweepers.iter_mut().filter(|one| one.name == plan.name).for_each(|one| one.follow(plan.clone()));
            }
            shared.board.watch(
                work.clusters.iter().map(|plan| plan.name.clone()).collect(),
                work.audits.iter().map(|plan| plan.blank(shared.poll_interval)).collect(),
                work.mirrors.iter().map(|plan| plan.blank(shared.poll_interval)).collect(),
                work.desk.clone(),
            );
        }
        self.sweepers.extend(taken);
        self.recoveries.follow(&change);
        audits::follow(&mut self.audits, shared, &change).await;
        self.mirrors.follow(shared, &change).await;
        work.leftovers.retain(|duty| held.remove(duty).is_none());
        shared.board.post_duties(held.keys().cloned().collect());
        self.held = held;
        Ok(())
    }

    /// `pause` also gives the time in which the sweeps under way must finish.
    pub async fn run_until<T>(
        &mut self,
        shared: &Shared,
        is_shared: bool,
        pause: impl Future<Output = (T, Duration)>,
    ) -> Result<T, StoreError> {
        let (ask, asked) = watch::channel(false);
        let asked = || asked.clone();
        let mut working = std::pin::pin!(try_join4(
            try_join_all(self.sweepers.iter_mut().map(|one| shift(one.run(shared, asked()), is_shared, asked()))),
            try_join_all(self.mirrors.trackers.iter_mut().map(|one| shift(
                one.run(shared, asked()),
                is_shared,
                asked()
            ))),
            try_join_all(self.audits.iter_mut().map(|one| shift(one.run(shared, asked()), is_shared, asked()))),
            shift(self.recoveries.run(shared, asked()), is_shared, asked()),
        ));
        let (value, grace) = tokio::select! {
            paused = pause => paused,
            Err(error) = &mut working => return Err(error),
        };
        ask.send_replace(true);
        tokio::time::timeout(grace, working).await.unwrap_or(Ok(Default::default()))?;
        Ok(value)
    }

    pub async fn close(&mut self, shared: &Shared) -> Result<(), String> {
        let sweepers = join_all(self.sweepers.iter_mut().map(|sweeper| sweeper.close(shared)));
        let (sweepers, mirrors, audits) =
            tokio::join!(sweepers, self.mirrors.close(shared), audits::close(&mut self.audits, shared));
        sweepers.into_iter().chain([mirrors, audits]).collect()
    }
}

/// Lasts until it is asked to end. Where the work is shared, a worker that is deposed idles until its duty is taken away.
async fn shift(
    worker: impl Future<Output = Result<(), StoreError>>,
    is_shared: bool,
    mut asked: watch::Receiver<bool>,
) -> Result<(), StoreError> {
    worker.await.or_else(|error| if is_shared && error.is_fenced() { Ok(()) } else { Err(error) })?;
    asked.wait_for(|asked| *asked).await.ok();
    Ok(())
}
