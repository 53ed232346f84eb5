//! The parts of the documented JSON objects that the oracle reads.

use kvouch_core::Timestamp;
use serde::Deserialize;

use crate::failure::shown;
use crate::time::Millis;

/// One snapshot of a cluster.
pub struct Published {
    pub at: Millis,
    pub cluster: usize,
    pub reports: Vec<Lag>,
    pub alerts: Vec<Alert>,
}

#[derive(Deserialize)]
pub struct Lag {
    pub group_id: String,
    pub topic: Option<String>,
    pub observed_at: Timestamp,
    pub verdict: String,
    pub reason: String,
    pub total_lag: Option<u64>,
    pub drain_eta_seconds: Option<f64>,
    pub remaining_budget_seconds: Option<f64>,
    pub age_source: Option<String>,
    pub members: Option<u32>,
    pub alerts: Vec<Alert>,
    pub partitions: Vec<Partition>,
}

impl Lag {
    pub fn fields(&self) -> String {
        let Self { drain_eta_seconds, remaining_budget_seconds, age_source, partitions, .. } = self;
        format!("ETA {drain_eta_seconds:?}, budget {remaining_budget_seconds:?} from {age_source:?}, {partitions:?}")
    }

    pub fn describe(&self) -> String {
        let topic = self.topic.as_deref().unwrap_or("no topic");
        format!("{} on {topic} reads {}, {:?}", shown(&self.group_id), self.verdict, self.reason)
    }
}

#[derive(Debug, Deserialize)]
pub struct Partition {
    pub partition: u64,
    pub lag: Option<u64>,
    pub status: String,
    pub last_progress_at: Option<Timestamp>,
}

#[derive(Clone, Deserialize)]
pub struct Alert {
    pub id: String,
    pub cluster: String,
    pub group_id: Option<String>,
    pub topic: Option<String>,
    pub alert: String,
    pub severity: String,
    pub state: String,
    pub reason: String,
    #[serde(default)]
    pub ranges: Vec<OffsetRange>,
}

impl Alert {
    pub fn is_firing(&self) -> bool {
        self.state == "firing"
    }

    pub fn is_firing_page(&self) -> bool {
        self.is_firing() && self.severity == "page"
    }

    pub fn is_same_fault(&self, other: &Self) -> bool {
        (&self.alert, &self.topic, &self.group_id, &self.cluster)
            == (&other.alert, &other.topic, &other.group_id, &other.cluster)
    }

    pub fn describe(&self) -> String {
        let names = [self.group_id.as_deref(), self.topic.as_deref(), Some(&self.cluster)];
        let names: Vec<String> = names.into_iter().flatten().map(shown).collect();
        format!("the {} {} {} ({})", self.severity, self.alert, self.id, names.join(", "))
    }
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct OffsetRange {
    pub partition: u64,
    pub from: u64,
    pub to: u64,
}
