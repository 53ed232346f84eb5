//! The `partition` object.

use kvouch_core::replicas::{LogReport, ReplicaReport, Transaction, TransactionState};
use kvouch_core::{Offset, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use kvouch_engine::json::{GapJson, not_covered, rounded};

/// Whether a partition hides records from consumers.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Partition")]
pub struct LogJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    topic: &'a str,
    partition: i32,
    observed_at: Timestamp,
    /// `ok`, `warning`, `unknown` or `violation`.
    verdict: &'static str,
    /// The first that applies, such as `frozen_watermark`.
    status: &'static str,
    reason: Option<&'a str>,
    not_covered: Vec<GapJson>,
    /// The leader's broker id.
    leader: Option<i32>,
    /// The brokers that are in sync.
    isr: Vec<i32>,
    /// The topic's `min.insync.replicas`.
    min_isr: Option<u32>,
    /// The first offset that the leader has.
    log_start: Option<u64>,
    /// A `read_committed` consumer sees the offsets before this.
    last_stable: Option<u64>,
    /// Any consumer sees the offsets before this.
    high_watermark: Option<u64>,
    /// The offset after the leader's last record.
    log_end: Option<u64>,
    /// Log end − high watermark.
    unreplicated: Option<u64>,
    /// High watermark − last stable offset.
    in_open_transactions: Option<u64>,
    /// How long the oldest hidden record has waited.
    visibility_delay_seconds: Option<f64>,
    /// True if the record was hidden before kvouch looked. The delay is then how long kvouch has watched it.
    visibility_delay_at_least: Option<bool>,
    /// How far off the delay may be, which comes from the time between sweeps.
    visibility_delay_resolution_seconds: Option<f64>,
    /// The most offsets that would be gone if an in-sync follower took over or, with none, the best other one.
    lost_on_leader_failure: Option<u64>,
    /// The oldest one that is open.
    transaction: Option<TransactionJson<'a>>,
    replicas: Vec<ReplicaJson>,
}

/// One replica of a partition.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Replica")]
pub struct ReplicaJson {
    /// Its broker's id.
    broker: i32,
    /// Whether it is in the in-sync set.
    in_sync: bool,
    /// Whether its broker has answered kvouch.
    answers: bool,
    /// The offset after its last record.
    log_end: Option<u64>,
    /// How many offsets it is behind the leader.
    behind: Option<u64>,
    /// How long it has lacked its first missing record.
    behind_seconds: Option<f64>,
    /// True if it was behind before kvouch looked.
    behind_at_least: Option<bool>,
}

/// An open transaction.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Transaction")]
pub struct TransactionJson<'a> {
    /// `open`, `hanging` or `unknown`.
    state: &'static str,
    /// Kafka's id of its producer.
    producer_id: i64,
    /// Null where no coordinator tells it.
    transactional_id: Option<&'a str>,
    /// Its first offset in this partition.
    start_offset: u64,
    /// How long it has been open.
    age_seconds: Option<f64>,
    /// When its producer last wrote to this partition.
    last_write_at: Option<Timestamp>,
    /// For one that hangs: the command that aborts it.
    abort_command: Option<&'a str>,
}

impl<'a> LogJson<'a> {
    pub fn new(cluster: &'a str, report: &'a LogReport) -> Self {
        let delay = report.visibility_delay;
        Self {
            r#type: "partition",
            cluster,
            topic: &report.topic,
            partition: report.partition,
            observed_at: report.observed_at,
            not_covered: not_covered(&report.not_covered),
            verdict: report.verdict.name(),
            status: report.status.name(),
            reason: report.reason.as_deref(),
            leader: report.leader,
            isr: report.replicas.iter().filter(|replica| replica.in_sync).map(|replica| replica.broker).collect(),
            min_isr: report.min_isr,
            log_start: report.log_start.map(Offset::get),
            last_stable: report.last_stable.map(Offset::get),
            high_watermark: report.high_watermark.map(Offset::get),
            log_end: report.log_end.map(Offset::get),
            unreplicated: report.unreplicated,
            in_open_transactions: report.in_open_transactions,
            visibility_delay_seconds: delay.map(|delay| rounded(delay.seconds)),
            visibility_delay_at_least: delay.map(|delay| delay.resolution_seconds.is_none()),
            visibility_delay_resolution_seconds: delay.and_then(|delay| delay.resolution_seconds).map(rounded),
            lost_on_leader_failure: report.lost_on_leader_failure,
            transaction: report
                .transaction
                .as_deref()
                .map(|transaction| TransactionJson::new(transaction, report.observed_at)),
            replicas: report.replicas.iter().map(ReplicaJson::from).collect(),
        }
    }
}

impl From<&ReplicaReport> for ReplicaJson {
    fn from(report: &ReplicaReport) -> Self {
        Self {
            broker: report.broker,
            in_sync: report.in_sync,
            answers: !report.silent,
            log_end: report.log_end.map(Offset::get),
            behind: report.behind,
            behind_seconds: report.behind_for.map(|delay| rounded(delay.seconds)),
            behind_at_least: report.behind_for.map(|delay| delay.resolution_seconds.is_none()),
        }
    }
}

impl<'a> TransactionJson<'a> {
    fn new(transaction: &'a Transaction, now: Timestamp) -> Self {
        Self {
            state: transaction.state.name(),
            producer_id: transaction.producer_id,
            transactional_id: transaction.transactional_id.as_deref(),
            start_offset: transaction.start_offset.get(),
            age_seconds: transaction.started_at.map(|started| now.seconds_since(started).max(0.0)),
            last_write_at: transaction.last_write_at,
            abort_command: if let TransactionState::Hanging { abort_command } = &transaction.state {
                Some(abort_command)
            } else {
                None
            },
        }
    }
}
