//! One sample of a topic's replicas: the input of every rule about replication.

use serde::{Deserialize, Serialize};

use crate::{Offset, Text, Timestamp, TopicId};

#[derive(Debug, Clone)]
pub struct TopicSample {
    pub at: Timestamp,
    pub topic: Text,
    pub topic_id: Option<TopicId>,
    pub min_isr: Option<u32>,
    pub partitions: Vec<LogSample>,
}

/// One partition. Its offsets are read one after another, the lowest first, so small gaps under load mean nothing.
#[derive(Debug, Clone, Default)]
pub struct LogSample {
    pub partition: i32,
    pub leader: Option<i32>,
    pub leader_epoch: Option<i32>,
    /// As `Leadership::previous_epoch_end`, since the last sample.
    pub previous_epoch_end: Option<Offset>,
    pub log_start: Option<Offset>,
    pub last_stable: Option<Offset>,
    pub high_watermark: Option<Offset>,
    /// All replicas, including the leader.
    pub replicas: Vec<ReplicaSample>,
    /// The leader's `replica.lag.time.max.ms`.
    pub max_follower_lag_seconds: Option<f64>,
    /// The oldest open transaction.
    pub transaction: Option<Box<Transaction>>,
    /// Why a part of the sample could not be read.
    pub problem: Option<Text>,
}

impl LogSample {
    pub fn log_end(&self) -> Option<Offset> {
        let end = self.replicas.iter().find(|replica| Some(replica.broker) == self.leader)?.log_end?;
        Some(self.high_watermark.map_or(end, |watermark| end.max(watermark)))
    }

    pub fn followers(&self) -> impl Iterator<Item = &ReplicaSample> {
        self.replicas.iter().filter(|replica| Some(replica.broker) != self.leader)
    }

    pub fn unreplicated(&self) -> Option<u64> {
        Some(self.log_end()?.past(self.high_watermark?))
    }

    pub fn in_open_transactions(&self) -> Option<u64> {
        Some(self.high_watermark?.past(self.last_stable?))
    }
}

#[derive(Debug, Clone)]
pub struct ReplicaSample {
    pub broker: i32,
    pub in_sync: bool,
    pub log_end: Option<Offset>,
    /// Whether the broker is down or does not answer, as opposed to refusing the request.
    pub silent: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Transaction {
    pub producer_id: i64,
    pub start_offset: Offset,
    pub transactional_id: Option<String>,
    pub started_at: Option<Timestamp>,
    /// The timestamp of the producer's last record, by its own clock.
    pub last_write_at: Option<Timestamp>,
    pub state: TransactionState,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum TransactionState {
    /// A coordinator knows of the transaction, and will abort it at its time-out.
    Open { timeout_seconds: f64 },
    /// No coordinator knows of the transaction, so nothing will ever end it.
    Hanging { abort_command: String },
    /// No coordinator that answered knows of the transaction, but some did not answer.
    Unknown { why: Text },
}

impl TransactionState {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Open { .. } => "open",
            Self::Hanging { .. } => "hanging",
            Self::Unknown { .. } => "unknown",
        }
    }
}
