//! Watches a cluster's replicas: each poll sweeps them, and runs what it finds through the rules.

use std::sync::Arc;
use std::time::Duration;

use kvouch_core::Timestamp;
use kvouch_core::pattern::Selection;
use kvouch_core::replicas::{Findings, Monitor, Verdict};
use kvouch_kafka::{Cluster, Error, Notice};

use crate::Clock;

/// The pauses before each further look at records that were hidden at the first. Together they outlast the time
/// after which the rules call an offset held.
const SECOND_LOOKS: [u64; 4] = [200, 800, 1000, 1100];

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
    pub fn verdict(&self) -> Verdict {
        let incomplete = self.outage.is_some() || self.notices.iter().any(|notice| notice.incomplete);
        let floor = if incomplete { Verdict::Unknown } else { Verdict::Ok };
        self.findings.reports.iter().map(|report| report.verdict).fold(floor, Verdict::max)
    }
}

pub struct ReplicaWatcher {
    cluster: Arc<Cluster>,
    topics: Selection,
    pub(crate) monitor: Monitor,
    clock: Clock,
}

impl ReplicaWatcher {
    pub fn new(cluster: Arc<Cluster>, topics: Selection) -> Self {
        Self { cluster, topics, monitor: Monitor::default(), clock: Clock::default() }
    }

    pub async fn poll(&mut self) -> Evaluation {
        self.cluster.revive().await;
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

    pub(crate) async fn look(&mut self) -> Evaluation {
        let swept = self.cluster.sweep_replicas(&self.topics).await;
        let at = self.clock.now();
        let mut evaluation = Evaluation { at, findings: Findings::default(), notices: Vec::new(), outage: None };
        match swept {
            Ok(mut sweep) => {
                evaluation.notices = std::mem::take(&mut sweep.notices);
                sweep.into_samples(at).for_each(|topic| self.monitor.observe(&topic, &mut evaluation.findings));
                self.monitor.forget_missing(at, &mut evaluation.findings);
                // This sorts indexes, where a plain stable sort would take a second copy of the reports.
                evaluation.findings.reports.sort_by_cached_key(|report| std::cmp::Reverse(report.status));
            }
            Err(error) => evaluation.outage = Some(error),
        }
        evaluation
    }
}
