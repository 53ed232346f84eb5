//! What `serve` watches is a job. This is all that the runtime knows of one.

use std::fmt::Debug;
use std::time::Duration;

use kvouch_core::alert::{Alert, AlertKind, Subject};
use kvouch_core::audit::continuous::WindowChanges;
use kvouch_core::checkpoint::CheckpointError;
use kvouch_core::lag::TopicReport;
use kvouch_core::{Text, Timestamp};
use kvouch_store::{Point, TrailEntry};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::cache::JobId;
use super::context::Context;
use crate::Clock;

/// A job only observes and judges. The runtime times its ticks, cancels them, stores and publishes what they return,
/// and has its alerts delivered.
pub trait Job: Sized + Send + Sync + 'static {
    /// A reload cancels the tick under way only if the `Debug` text of the settings has changed.
    type Settings: Debug + Send + Sync + 'static;
    type Report: Serialize + DeserializeOwned + Send + Sync + 'static;

    /// The keys of the job's checkpoints begin with one of these. That of a job with a topic goes on with the topic.
    const KEY_PREFIXES: &'static [&'static str];
    /// The longest time between two copies of a checkpoint. One whose alerts have changed is stored at once.
    const CHECKPOINT_EVERY: Duration;
    /// A job that began while the store was down is restored late. If this is set, a checkpoint is then passed over
    /// where the job has since raised an alert under the same key.
    const KEEPS_NEWER_ALERTS: bool = false;

    /// A job without a topic ignores it.
    fn id(cluster: Text, topic: Text) -> JobId;
    /// Whether this kind of job raises this kind of alert.
    fn raises(kind: AlertKind) -> bool;

    fn is_own(id: &JobId, cluster: &str, alert: &Alert) -> bool {
        Self::raises(alert.kind) && Self::id(cluster.into(), alert.subject.topic.clone().unwrap_or_default()) == *id
    }

    /// Whether the last tick would have seen a fault of this subject.
    fn watches(&self, _subject: &Subject) -> bool {
        true
    }

    fn new(id: &JobId, now: Timestamp) -> Self;
    fn restore(&mut self, key: &str, bytes: &[u8]) -> Result<(), CheckpointError>;
    /// None where the job has nothing under this key.
    fn checkpoint(&self, key: &str) -> Option<Vec<u8>>;
    /// The alerts that are pending or firing.
    fn alerts(&self, now: Timestamp) -> Vec<Alert>;

    fn checkpoint_keys(&self, id: &JobId) -> Vec<String> {
        vec![format!("{}{}", Self::KEY_PREFIXES[0], id.topic())]
    }

    /// The key of the checkpoint that holds a subject's alerts.
    fn key_of(id: &JobId, _subject: &Subject, _kind: Option<AlertKind>) -> String {
        format!("{}{}", Self::KEY_PREFIXES[0], id.topic())
    }

    /// How long the job can take, without history, to see a fault of this subject or, for none, of any.
    fn detection_time(&self, _subject: Option<&Subject>) -> Duration {
        Duration::ZERO
    }

    /// An earlier server with this config has stored its history, and this store has none.
    fn note_lost_store(&mut self) {}

    /// The job is being stopped. Returns the alerts that fire for that.
    fn stop(&mut self, _context: &Context, _now: Timestamp) -> Vec<Alert> {
        Vec::new()
    }

    /// The job has left the config. It drops the alerts that must not fire again if it comes back.
    fn retire(&mut self, _context: &Context) {}

    /// What is shown until the first tick, or in place of another instance's report that can't be read.
    fn placeholder(
        &self,
        settings: &Self::Settings,
        now: Timestamp,
        unreadable: Option<String>,
    ) -> Option<Self::Report>;

    /// A tick may be cancelled at any await, so it changes its alerts only after the last.
    fn tick(
        &mut self,
        settings: &Self::Settings,
        context: &Context,
        clock: &mut Clock,
    ) -> impl Future<Output = Tick<Self::Report>> + Send;

    /// Chooses what of a report is kept as history. It is asked once the report before has been freed.
    fn history(&mut self, _report: &Self::Report, _poll_interval: Duration) -> History {
        History::default()
    }
}

pub struct Tick<R> {
    /// None to leave the last report standing, and so to let it go stale.
    pub report: Option<R>,
    /// The report's age counts from this moment.
    pub taken: Instant,
    /// The alerts that fired or resolved.
    pub alerts: Vec<Alert>,
    /// Findings and lasting events. Each is stored together with the checkpoint of its subject.
    pub events: Vec<(Subject, TrailEntry)>,
    /// The checkpoints that can't wait for their turn.
    pub due_keys: Vec<String>,
    /// Changes to an audit's windows.
    pub windows: Option<WindowChanges>,
    /// Set where the next tick has work at once.
    pub has_more: bool,
    /// Whether the tick has seen all that the job watches, so that the lack of an alert means something.
    pub is_complete: bool,
    /// Set where the cluster does not answer, as it may to another instance.
    pub is_cut_off: bool,
}

impl<R> Tick<R> {
    pub fn new(report: Option<R>, taken: Instant, alerts: Vec<Alert>, is_complete: bool) -> Self {
        Self {
            report,
            taken,
            alerts,
            events: Vec::new(),
            due_keys: Vec::new(),
            windows: None,
            has_more: false,
            is_complete,
            is_cut_off: false,
        }
    }
}

/// What may be dropped if the store can't take it for long.
#[derive(Default)]
pub struct History {
    pub points: Vec<Point>,
    /// For the trail, without their partitions.
    pub reports: Vec<TopicReport>,
}
