//! Times one job's ticks, and follows the supervisor's orders.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use kvouch_store::StoreError;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::cache::JobId;
use super::context::Context;
use super::grants::Grants;
use super::job::Job;
use super::job_state::JobState;
use super::threads::{blocking, off_async_threads};

/// How long a job waits for its checkpoints before it begins without them.
const RESTORE_WAIT: Duration = Duration::from_secs(10);
/// An audit pauses once the changes to its windows from so many rounds wait for the store.
const MOST_UNSAVED_ROUNDS: usize = 50_000;

/// What the supervisor wants of a job.
#[derive(Clone)]
pub(super) enum Order {
    Run {
        settings: Arc<dyn Any + Send + Sync>,
        fingerprint: String,
    },
    /// The job has left the config: close its alerts and, if it `forgets`, delete its checkpoints.
    Retire {
        forgets: bool,
    },
    /// Store all, so that the next start or another instance carries on.
    Stop,
}

impl Order {
    fn settings<S: 'static>(&self) -> Option<&S> {
        let Self::Run { settings, .. } = self else { return None };
        settings.downcast_ref()
    }
}

pub(super) struct TaskLinks {
    pub id: JobId,
    pub context: Arc<Context>,
    pub orders: watch::Receiver<Order>,
    pub grants: watch::Receiver<Grants>,
}

impl<J: Job> JobState<J> {
    /// Fails if the job was fenced, or its last results were not stored.
    pub async fn run(TaskLinks { id, context, mut orders, grants }: TaskLinks) -> Result<(), StoreError> {
        let mut task = Self::new(id, context, grants).await;
        let outcome = task.follow(&mut orders).await;
        task.finish(outcome).await
    }

    async fn follow(&mut self, orders: &mut watch::Receiver<Order>) -> Result<(), StoreError> {
        let mut status = self.writer.status.subscribe();
        let (mut last_tick, mut has_more) = (None::<Instant>, false);
        let restore_by = Instant::now() + RESTORE_WAIT;
        loop {
            let order = orders.borrow_and_update().clone();
            let is_restored = self.loading.is_empty();
            let is_due = match &order {
                Order::Stop => return Ok(()),
                Order::Retire { .. } => is_restored || self.open.firing().next().is_some(),
                Order::Run { .. } => self.writer.count(|unit| unit.windows.len()) < MOST_UNSAVED_ROUNDS,
            };
            let due_at = match last_tick {
                _ if !is_due => Instant::now() + self.context.poll_interval(),
                Some(began) => began + if has_more { Duration::ZERO } else { self.context.poll_interval() },
                None if is_restored || status.borrow().problem.is_some() => Instant::now(),
                None => restore_by,
            };
            let is_undecided = !is_restored && due_at == restore_by;
            tokio::select! {
                biased;
                changed = orders.changed() => {
                    changed.map_err(|_| StoreError::Fenced)?;
                    last_tick = last_tick.filter(|_| !interrupts(&order, &orders.borrow()));
                    continue;
                }
                Some(stored) = self.loading.join_next() => {
                    let stored = stored.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
                    let unrecorded = blocking(|| self.restore(stored, order.settings()));
                    self.adopt(unrecorded).await;
                    last_tick = None;
                    continue;
                }
                Some(Err(error)) = self.writing.join_next() => std::panic::resume_unwind(error.into_panic()),
                () = status.wait_for(|status| status.is_fenced() || (is_undecided && status.problem.is_some())).map(drop) => {}
                () = sleep_until(due_at) => {}
            }
            if status.borrow().is_fenced() {
                return Err(StoreError::Fenced);
            } else if !is_due {
                continue;
            }
            if !is_restored && status.borrow().problem.is_none() && !self.writer.awaits_kafka.load(Relaxed) {
                self.writer.set_problem(Some(StoreError::TimedOut));
            }
            if !is_restored && last_tick.is_none() {
                blocking(|| self.send_unstored_alerts());
            }
            last_tick = Some(Instant::now());
            match &order {
                Order::Run { settings, .. } => {
                    let settings = settings.downcast_ref().expect("a job is given settings of its own type");
                    let tick = tokio::select! {
                        biased;
                        () = orders.wait_for(|new| interrupts(&order, new)).map(drop) => None,
                        tick = off_async_threads(self.job.tick(settings, &self.context, &mut self.clock)) => Some(tick),
                    };
                    match tick {
                        Some(tick) => has_more = self.handle_tick(tick).await,
                        None => last_tick = None,
                    }
                }
                Order::Retire { forgets } if self.retire(*forgets).await => return Ok(()),
                Order::Retire { .. } | Order::Stop => {}
            }
        }
    }
}

/// Whether a tick that was begun under the `old` order is of no use under the `new`.
fn interrupts(old: &Order, new: &Order) -> bool {
    !matches!((old, new), (Order::Run { fingerprint: old, .. }, Order::Run { fingerprint: new, .. }) if old == new)
}
