//! The latest answers for a cluster, a mirror, an audit and recovery runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kvouch_core::alert::Alert;
use kvouch_core::audit::continuous::Overview;
use kvouch_core::diff::MirrorReport;
use kvouch_core::lag::TopicReport;
use kvouch_core::recovery::Watched;
use kvouch_core::replicas::LogReport;
use kvouch_core::{Text, Timestamp, words};
use kvouch_kafka::{Address, Notice};
use serde::{Deserialize, Serialize};

use super::MirrorNames;
use crate::Clock;

/// A figure is unknown once it is older than this many poll intervals, or than `SHORTEST_LIFE` if that is longer.
const LIFE_IN_POLLS: u32 = 3;
const SHORTEST_LIFE: Duration = Duration::from_secs(15);

pub(super) fn life(poll_interval: Duration) -> Duration {
    (poll_interval * LIFE_IN_POLLS).max(SHORTEST_LIFE)
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub at: Timestamp,
    /// Worst first.
    pub lag: Vec<TopicReport>,
    /// Every partition of every topic, worst first.
    pub logs: Vec<LogReport>,
    /// Those that are pending or firing.
    pub alerts: Vec<Alert>,
    pub brokers: BTreeMap<i32, Address>,
    pub notices: Vec<Notice>,
    /// Set where no broker answered. The groups and partitions that were known are then unknown.
    pub outage: Option<Text>,
    pub sweep_seconds: f64,
    /// Since the server started.
    pub sweeps: u64,
    pub failed_sweeps: u64,
    /// Why the last attempt to store results failed. They are kept, and tried again.
    pub store_problem: Option<String>,
    #[serde(skip, default = "Instant::now")]
    pub(super) taken: Instant,
    pub(super) poll_interval: Duration,
}

impl Snapshot {
    pub(super) fn blind(why: String) -> Self {
        Self {
            at: Clock::default().now(),
            lag: Vec::new(),
            logs: Vec::new(),
            alerts: Vec::new(),
            brokers: BTreeMap::new(),
            notices: Vec::new(),
            outage: Some(why.into()),
            sweep_seconds: 0.0,
            sweeps: 0,
            failed_sweeps: 0,
            store_problem: None,
            taken: Instant::now(),
            poll_interval: Duration::ZERO,
        }
    }

    pub fn age(&self) -> Duration {
        self.taken.elapsed()
    }

    /// A stale snapshot's figures must be shown as unknown.
    pub fn is_stale(&self) -> bool {
        self.age() > life(self.poll_interval)
    }

    /// Whether groups or topics may be missing.
    pub fn is_incomplete(&self) -> bool {
        self.outage.is_some() || self.notices.iter().any(|notice| notice.incomplete)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MirrorSnapshot {
    pub names: MirrorNames,
    pub(super) report: MirrorReport,
    /// When the comparison began; none before the first.
    #[serde(skip)]
    pub(super) taken: Option<Instant>,
    pub(super) poll_interval: Duration,
}

impl MirrorSnapshot {
    /// Its figures are unknown once it is stale.
    pub fn report(&self) -> MirrorReport {
        match self.taken.map(|taken| taken.elapsed()).filter(|age| *age > life(self.poll_interval)) {
            Some(age) => {
                self.report.gone_stale(format!("the last comparison began {} ago", words::duration(age.as_secs_f64())))
            }
            None => self.report.clone(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AuditSnapshot {
    pub cluster: Text,
    pub topic: Text,
    pub(super) overview: Overview,
    /// When the round began; none before the first.
    #[serde(skip)]
    pub(super) taken: Option<Instant>,
    pub(super) poll_interval: Duration,
}

impl AuditSnapshot {
    /// Once it is stale, that is its problem.
    pub fn overview(&self) -> Overview {
        let staleness = match self.taken.map(|taken| taken.elapsed()) {
            None => Some("the first round is under way".into()),
            Some(age) if age > life(self.poll_interval) => {
                Some(format!("the last round that was stored began {} ago", words::duration(age.as_secs_f64())))
            }
            Some(_) => None,
        };
        let mut overview = self.overview.clone();
        overview.problem = staleness.or(overview.problem);
        overview
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RecoverySnapshot {
    /// Oldest first.
    #[serde(with = "as_json")]
    pub runs: Vec<Arc<Watched>>,
    pub problem: Option<String>,
    pub(super) alerts: Vec<(Text, Alert)>,
    #[serde(skip, default = "Instant::now")]
    pub(super) taken: Instant,
    pub(super) poll_interval: Duration,
}

impl RecoverySnapshot {
    /// Those of several clusters, as old as the oldest.
    pub(super) fn joined(parts: &[&Self]) -> Option<Self> {
        let oldest = parts.iter().min_by_key(|part| part.taken)?;
        let mut runs: Vec<_> = parts.iter().flat_map(|part| part.runs.clone()).collect();
        runs.sort_by_key(|run| run.status.started_at);
        Some(Self {
            runs,
            problem: parts.iter().find_map(|part| part.problem.clone()),
            alerts: parts.iter().flat_map(|part| part.alerts.clone()).collect(),
            taken: oldest.taken,
            poll_interval: oldest.poll_interval,
        })
    }

    pub fn is_stale(&self) -> bool {
        self.taken.elapsed() > life(self.poll_interval)
    }
}

/// A run's status can be read only from a format that describes itself.
mod as_json {
    use serde::de::{DeserializeOwned, Error as _};
    use serde::ser::Error as _;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(value: &impl Serialize, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(value).map_err(S::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
