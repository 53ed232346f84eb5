//! The part of a sweep that has series.

use kvouch_core::lag::TopicReport;
use kvouch_core::replicas::LogReport;
use kvouch_engine::jobs::ClusterSnapshot;

/// Of groups' partitions, and of topics' partitions, for each cluster. Reports come worst first, so the rest matter least.
pub const MOST_PARTITIONS: usize = 250_000;

/// The part of a fresh snapshot that is within the limit on series.
pub struct Shown<'a> {
    pub cluster: &'a str,
    pub snapshot: &'a ClusterSnapshot,
    /// Each has a topic.
    pub lag: Vec<(&'a TopicReport, &'a str)>,
    pub logs: &'a [LogReport],
}

impl<'a> Shown<'a> {
    pub fn new(cluster: &'a str, snapshot: &'a ClusterSnapshot) -> Self {
        let mut partitions = 0;
        let within = snapshot.lag.iter().take_while(|report| {
            partitions += report.partitions.len();
            partitions <= MOST_PARTITIONS
        });
        let lag = within.filter_map(|report| Some((report, report.topic.as_deref()?))).collect();
        Self { cluster, snapshot, lag, logs: &snapshot.logs[..snapshot.logs.len().min(MOST_PARTITIONS)] }
    }

    pub fn is_cut_short(&self) -> bool {
        self.logs.len() < self.snapshot.logs.len()
            || self.lag.len() < self.snapshot.lag.iter().filter(|report| report.topic.is_some()).count()
    }
}
