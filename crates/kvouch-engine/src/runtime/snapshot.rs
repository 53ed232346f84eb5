//! A job's latest answer, and how long it can be trusted.

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::alert::Alert;
use kvouch_core::checkpoint;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::scan::remote::LAYOUT;

/// A figure is unknown once it is older than this many poll intervals, or than `SHORTEST_LIFE` if that is longer.
const LIFE_IN_POLLS: u32 = 3;
const SHORTEST_LIFE: Duration = Duration::from_secs(15);

pub(super) fn life(poll_interval: Duration) -> Duration {
    (poll_interval * LIFE_IN_POLLS).max(SHORTEST_LIFE)
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Snapshot<R> {
    pub report: R,
    /// The alerts that are pending or firing. An alert is a decision and not a figure, so it does not go stale.
    pub alerts: Arc<[Alert]>,
    /// Whether the store has the windows that the report counts.
    pub is_stored: bool,
    /// As `Tick::is_complete`. A placeholder is never complete.
    pub is_complete: bool,
    pub detection_time: Duration,
    pub poll_interval: Duration,
    /// None for a placeholder, which stands until the job's first tick.
    #[serde(skip)]
    pub taken: Option<Instant>,
}

impl<R> Snapshot<R> {
    pub fn new(report: R, poll_interval: Duration, taken: Option<Instant>) -> Self {
        Self {
            report,
            alerts: Arc::default(),
            is_stored: true,
            is_complete: false,
            detection_time: Duration::ZERO,
            poll_interval,
            taken,
        }
    }

    pub fn age(&self) -> Duration {
        self.taken.map(|taken| taken.elapsed()).unwrap_or_default()
    }

    /// A stale snapshot's figures must be shown as unknown.
    pub fn is_stale(&self) -> bool {
        self.age() > life(self.poll_interval)
    }
}

impl<R> Deref for Snapshot<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.report
    }
}

/// What the runtime needs of a snapshot, whatever its job.
pub(super) trait AnySnapshot: Any + Send + Sync {
    fn alerts(&self) -> Arc<[Alert]>;
    fn taken(&self) -> Option<Instant>;
    fn is_complete(&self) -> bool;
    fn detection_time(&self) -> Duration;
    /// For other instances.
    fn to_bytes(&self) -> Vec<u8>;
}

impl<R: Serialize + Send + Sync + 'static> AnySnapshot for Snapshot<R> {
    fn alerts(&self) -> Arc<[Alert]> {
        self.alerts.clone()
    }

    fn taken(&self) -> Option<Instant> {
        self.taken
    }

    fn is_complete(&self) -> bool {
        self.is_complete
    }

    fn detection_time(&self) -> Duration {
        self.detection_time
    }

    fn to_bytes(&self) -> Vec<u8> {
        checkpoint::to_bytes(&(LAYOUT, self))
    }
}
