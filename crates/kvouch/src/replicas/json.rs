//! The `partition` object. `docs/replicas.md` describes each field.

use kvouch_core::replicas::{LogReport, ReplicaReport, Transaction, TransactionState};
use kvouch_core::{Offset, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use kvouch_engine::json::{GapJson, not_covered, rounded};

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Partition")]
pub struct LogJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    topic: &'a str,
    partition: i32,
    observed_at: Timestamp,
    verdict: &'static str,
    status: &'static str,
    reason: Option<&'a str>,
    not_covered: Vec<GapJson>,
    leader: Option<i32>,
    isr: Vec<i32>,
    min_isr: Option<u32>,
    log_start: Option<u64>,
    last_stable: Option<u64>,
    high_watermark: Option<u64>,
    log_end: Option<u64>,
    unreplicated: Option<u64>,
    in_open_transactions: Option<u64>,
    visibility_delay_seconds: Option<f64>,
    visibility_delay_at_least: Option<bool>,
    visibility_delay_resolution_seconds: Option<f64>,
    lost_on_leader_failure: Option<u64>,
    transaction: Option<TransactionJson<'a>>,
    replicas: Vec<ReplicaJson>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Replica")]
pub struct ReplicaJson {
    broker: i32,
    in_sync: bool,
    answers: bool,
    log_end: Option<u64>,
    behind: Option<u64>,
    behind_seconds: Option<f64>,
    behind_at_least: Option<bool>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Transaction")]
pub struct TransactionJson<'a> {
    state: &'static str,
    producer_id: i64,
    transactional_id: Option<&'a str>,
    start_offset: u64,
    age_seconds: Option<f64>,
    last_write_at: Option<Timestamp>,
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
