//! The JSON of `kvouch lag`, as a user's script would read it.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Clone, Deserialize)]
pub struct Lag {
    pub group_id: String,
    pub group_type: Option<String>,
    pub group_state: Option<String>,
    pub members: Option<u32>,
    pub topic: Option<String>,
    pub topic_id: Option<String>,
    pub total_lag: Option<i64>,
    pub partial: bool,
    pub upper_bound: bool,
    pub expired: Option<i64>,
    pub throughput_msgs_s: Option<f64>,
    pub produce_msgs_s: Option<f64>,
    pub drain_eta_seconds: Option<f64>,
    pub catch_up_eta_seconds: Option<f64>,
    pub remaining_budget_seconds: Option<f64>,
    pub oldest_unread_age_seconds: Option<f64>,
    pub age_source: Option<String>,
    pub at_risk: Option<bool>,
    pub status: String,
    pub reason: Option<String>,
    pub cause: Option<String>,
    pub records_missing_deadline: Option<u64>,
    pub records_without_deadline: Option<u64>,
    pub misses: Vec<Miss>,
    pub not_covered: Vec<Value>,
    pub partitions: Vec<PartitionLag>,
}

/// The `what` of each gap in a `not_covered`, with `!` after those that block a pass.
pub fn gaps<'a>(not_covered: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let word = |gap: &Value| {
        format!("{}{}", gap["what"].as_str().unwrap_or_default(), if gap["blocks_pass"] == true { "!" } else { "" })
    };
    not_covered.into_iter().map(word).collect()
}

#[derive(Debug, Clone, Deserialize)]
pub struct Miss {
    pub partition: i32,
    pub from: u64,
    pub to: u64,
    pub due_at: jiff::Timestamp,
    pub late_by_seconds: f64,
}

#[derive(Debug, Clone, Deserialize)]
pub struct PartitionLag {
    pub partition: i32,
    pub committed: Option<i64>,
    pub log_start: Option<i64>,
    pub last_stable: Option<i64>,
    pub high_watermark: Option<i64>,
    pub offset_lag: Option<i64>,
    pub lag: Option<i64>,
    pub upper_bound: bool,
    pub expired: Option<i64>,
    pub in_open_transactions: Option<i64>,
    pub status: String,
    pub last_progress_at: Option<String>,
    pub owner: Option<Owner>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Owner {
    pub consumer_id: String,
    pub client_id: String,
    pub host: String,
}

impl Lag {
    /// `None` for an object of another type.
    pub fn parse(line: &str) -> Result<Option<Self>> {
        let object: Value = serde_json::from_str(line).with_context(|| format!("not JSON: {line}"))?;
        let kind = object["type"].as_str().with_context(|| format!("no type: {line}"))?;
        (kind == "lag").then(|| Self::deserialize(&object).with_context(|| format!("malformed: {line}"))).transpose()
    }

    #[track_caller]
    pub fn partition(&self, index: i32) -> &PartitionLag {
        let found = self.partitions.iter().find(|partition| partition.partition == index);
        found.unwrap_or_else(|| panic!("partition {index} is not reported"))
    }

    /// The status, and whether it is at risk.
    pub fn verdict(&self) -> (&str, Option<bool>) {
        (&self.status, self.at_risk)
    }

    pub fn reason(&self) -> &str {
        self.reason.as_deref().unwrap_or_default()
    }
}
