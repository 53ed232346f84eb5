//! Keeps looking for the jobs that a config names only by a glob.

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::cache::{JobId, SnapshotCache};
use super::context::Context;
use super::plan::JobSpec;

const SEARCH_EVERY_POLLS: u32 = 4;

pub trait JobFinder: Send + Sync {
    /// None if that can't be told now.
    fn find(&self) -> BoxFuture<'_, Option<Vec<JobSpec>>>;
    fn may_find(&self, id: &JobId) -> bool;
    /// Whether a job that is no longer found must go on, so that the loss of its topic pages.
    fn is_unfinished(&self, id: &JobId, cache: &SnapshotCache) -> bool;
    /// The job that runs, and raises an alert, while none is found.
    fn stand_in(&self) -> JobSpec;
}

pub(super) struct Discovery {
    finders: Vec<Arc<dyn JobFinder>>,
    /// Each finder's latest answer. None until it has had one.
    pub found: watch::Receiver<Vec<Option<Vec<JobSpec>>>>,
    /// Dropping this ends the search.
    _searching: JoinSet<()>,
}

impl Discovery {
    pub fn start(finders: Vec<Arc<dyn JobFinder>>, context: Arc<Context>) -> Self {
        let (sender, found) = watch::channel(vec![None; finders.len()]);
        let searching = (!finders.is_empty()).then(|| search(finders.clone(), context, sender));
        Self { finders, found, _searching: searching.into_iter().collect() }
    }

    /// Whether a job that has checkpoints may yet be found, so that it must not be closed.
    pub fn may_find(&self, id: &JobId) -> bool {
        self.finders.iter().zip(&*self.found.borrow()).any(|(finder, found)| found.is_none() && finder.may_find(id))
    }

    /// The jobs to run. A finder without an answer keeps those that are `running`.
    pub fn jobs<'a>(&self, running: impl Iterator<Item = &'a JobSpec> + Clone) -> Vec<JobSpec> {
        let of_finder = |(finder, found): (&Arc<dyn JobFinder>, &Option<Vec<JobSpec>>)| {
            let kept = || running.clone().filter(|spec| finder.may_find(&spec.id)).cloned().collect();
            Some(found.clone().unwrap_or_else(kept))
                .filter(|jobs| !jobs.is_empty())
                .unwrap_or_else(|| vec![finder.stand_in()])
        };
        self.finders.iter().zip(&*self.found.borrow()).flat_map(of_finder).collect()
    }
}

async fn search(
    finders: Vec<Arc<dyn JobFinder>>,
    context: Arc<Context>,
    found: watch::Sender<Vec<Option<Vec<JobSpec>>>>,
) {
    let ids = |jobs: &Vec<JobSpec>| std::collections::BTreeSet::from_iter(jobs.iter().map(|spec| spec.id.clone()));
    loop {
        let answers = join_all(finders.iter().map(|finder| finder.find()).collect::<Vec<_>>()).await;
        for (index, mut jobs) in answers.into_iter().enumerate().filter_map(|(index, jobs)| Some((index, jobs?))) {
            let (known, before) = (ids(&jobs), found.borrow()[index].clone().unwrap_or_default());
            let stays =
                |spec: &JobSpec| !known.contains(&spec.id) && finders[index].is_unfinished(&spec.id, &context.cache);
            jobs.extend(before.into_iter().filter(stays));
            if found.borrow()[index].as_ref().map(ids) != Some(ids(&jobs)) {
                found.send_modify(|found| found[index] = Some(jobs));
            }
        }
        tokio::time::sleep(context.poll_interval() * SEARCH_EVERY_POLLS).await;
    }
}
