//! Watches a cluster's replicas: each poll sweeps them, and runs what it finds through the rules.

use std::sync::Arc;
use std::time::Duration;

use kvouch_core::Timestamp;
use kvouch_core::pattern::Selection;
use kvouch_core::replicas::{Findings, Monitor, TopicSample, Verdict};
use kvouch_kafka::{Cluster, Error, Notice};

use crate::Clock;
use crate::lag::Samples;

/// The pauses before each further look at records that were hidden at the first. Together they outlast the time
/// after which the rules call an offset held.
const SECOND_LOOKS: [u64; 4] = [200, 800, 1000, 1100];

/// One sweep of a cluster's replicas, before it is judged.
pub struct ReplicaSweep {
    pub at: Timestamp,
    pub notices: Vec<Notice>,
    /// An error if no broker answered.
    pub samples: Result<Samples<'static, TopicSample>, Error>,
}

impl ReplicaSweep {
    pub async fn read(cluster: &Cluster, topics: &Selection, clock: &mut Clock) -> Self {
        let mut swept = cluster.sweep_replicas(topics).await;
        let (at, notices) =
            (clock.now(), swept.as_mut().map(|sweep| std::mem::take(&mut sweep.notices)).unwrap_or_default());
        let samples =
            swept.map(|sweep| -> Samples<'_, _> { Box::new(move |take| sweep.into_samples(at).for_each(take)) });
        Self { at, notices, samples }
    }
}

/// What one poll found.
#[derive(Debug, Clone)]
pub struct Evaluation {
    pub at: Timestamp,
    /// The reports come worst first.
    pub findings: Findings,
    pub notices: Vec<Notice>,
    /// Set where no broker answered.
    pub outage: Option<Error>,
}

impl Evaluation {
    pub(crate) fn of(ReplicaSweep { at, notices, samples }: ReplicaSweep, monitor: &mut Monitor) -> Self {
        let mut findings = Findings::default();
        let outage = samples.map(|samples| samples(&mut |topic| monitor.observe(&topic, &mut findings))).err();
        if outage.is_none() {
            monitor.forget_missing(at, &mut findings);
        }
        // This sorts indexes, where a plain stable sort would take a second copy of the reports.
        findings.reports.sort_by_cached_key(|report| std::cmp::Reverse(report.status));
        Self { at, findings, notices, outage }
    }

    pub fn verdict(&self) -> Verdict {
        let incomplete = self.outage.is_some() || self.notices.iter().any(|notice| notice.incomplete);
        let floor = if incomplete { Verdict::Unknown } else { Verdict::Ok };
        self.findings.reports.iter().map(|report| report.verdict).fold(floor, Verdict::max)
    }
}

pub struct ReplicaWatcher {
    cluster: Arc<Cluster>,
    topics: Selection,
    monitor: Monitor,
    clock: Clock,
}

impl ReplicaWatcher {
    pub fn new(cluster: Arc<Cluster>, topics: Selection) -> Self {
        Self { cluster, topics, monitor: Monitor::default(), clock: Clock::default() }
    }

    pub async fn poll(&mut self) -> Evaluation {
        self.cluster.reconnect().await;
        self.look().await
    }

    /// One sweep can't tell a frozen watermark from records that are on their way, so where it finds some hidden, this
    /// looks again until they are visible or are plainly held.
    pub async fn poll_until_decided(&mut self) -> Evaluation {
        let mut evaluation = self.poll().await;
        for pause in SECOND_LOOKS {
            if !evaluation
                .findings
                .reports
                .iter()
                .any(|report| report.undecided && report.verdict != Verdict::Violation)
            {
                break;
            }
            tokio::time::sleep(Duration::from_millis(pause)).await;
            let (earlier, later) = (evaluation.findings, self.look().await);
            evaluation = later;
            evaluation.findings.alerts.splice(..0, earlier.alerts);
            evaluation.findings.losses.splice(..0, earlier.losses);
        }
        evaluation
    }

    async fn look(&mut self) -> Evaluation {
        Evaluation::of(ReplicaSweep::read(&self.cluster, &self.topics, &mut self.clock).await, &mut self.monitor)
    }
}
