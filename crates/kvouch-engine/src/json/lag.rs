//! The `lag` object. `docs/lag.md` describes each field.

use kvouch_core::Timestamp;
use kvouch_core::lag::{AgeSource, Cause, Eta, GroupType, Miss, PartitionReport, TopicReport};
use schemars::JsonSchema;
use serde::Serialize;

use super::alert::AlertJson;
use super::gap::{GapJson, not_covered};
use super::values::rounded;

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Lag")]
pub struct LagJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    group_id: &'a str,
    topic: Option<&'a str>,
    topic_id: Option<&'a str>,
    observed_at: Timestamp,
    verdict: &'static str,
    at_risk: Option<bool>,
    cause: Option<&'static str>,
    status: &'static str,
    reason: &'a str,
    not_covered: Vec<GapJson>,
    total_lag: Option<u64>,
    partial: bool,
    upper_bound: bool,
    expired: Option<u64>,
    hidden: Option<u64>,
    oldest_unread_age_seconds: Option<f64>,
    age_source: Option<&'static str>,
    throughput_msgs_s: Option<f64>,
    produce_msgs_s: Option<f64>,
    drain_eta_seconds: Option<f64>,
    catch_up_eta_seconds: Option<f64>,
    never_catches_up: Option<bool>,
    remaining_budget_seconds: Option<f64>,
    retention_eta_seconds: Option<f64>,
    records_missing_deadline: Option<u64>,
    records_without_deadline: Option<u64>,
    misses: Vec<MissJson>,
    group_type: Option<&'static str>,
    group_state: Option<&'a str>,
    members: Option<u32>,
    alerts: Vec<AlertJson<'a>>,
    partitions: Vec<PartitionJson<'a>>,
}

/// Gives a struct a `write` that prints what serde would. Serde checks every key for characters to escape, which for
/// the partitions of a large cluster takes a quarter of the whole run.
macro_rules! with_fixed_keys {
    (pub struct $name:ident<$life:lifetime> { $($field:ident: $type:ty,)* }) => {
        #[derive(Debug, Serialize, JsonSchema)]
        #[schemars(rename = "GroupPartition")]
        pub struct $name<$life> { $($field: $type,)* }

        impl $name<'_> {
            fn write(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
                let start = out.len();
                $(
                    out.extend_from_slice(concat!(",\"", stringify!($field), "\":").as_bytes());
                    serde_json::to_writer(&mut *out, &self.$field)?;
                )*
                out[start] = b'{';
                out.push(b'}');
                Ok(())
            }
        }
    };
}

with_fixed_keys! {
    pub struct PartitionJson<'a> {
        partition: i32,
        committed: Option<u64>,
        log_start: Option<u64>,
        last_stable: Option<u64>,
        high_watermark: Option<u64>,
        offset_lag: Option<i64>,
        lag: Option<u64>,
        upper_bound: bool,
        expired: Option<u64>,
        in_open_transactions: Option<u64>,
        status: &'static str,
        at_risk: Option<bool>,
        oldest_unread_age_seconds: Option<f64>,
        drain_eta_seconds: Option<f64>,
        last_progress_at: Option<Timestamp>,
        owner: Option<OwnerJson<'a>>,
        reason: Option<&'a str>,
    }
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Owner")]
pub struct OwnerJson<'a> {
    consumer_id: &'a str,
    client_id: Option<&'a str>,
    host: Option<&'a str>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Miss")]
pub struct MissJson {
    partition: i32,
    from: u64,
    to: u64,
    count: u64,
    due_at: Timestamp,
    late_by_seconds: f64,
}

impl<'a> LagJson<'a> {
    /// Appends the object as one line.
    pub fn write_line(cluster: &'a str, report: &'a TopicReport, out: &mut Vec<u8>) -> serde_json::Result<()> {
        serde_json::to_writer(&mut *out, &Self::without_partitions(cluster, report))?;
        // The partitions are the last field, and go between their brackets.
        out.truncate(out.len() - "]}".len());
        for (index, partition) in report.partitions.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            PartitionJson::from(partition).write(out)?;
        }
        out.extend_from_slice(b"]}\n");
        Ok(())
    }

    pub fn new(cluster: &'a str, report: &'a TopicReport) -> Self {
        Self {
            partitions: report.partitions.iter().map(PartitionJson::from).collect(),
            ..Self::without_partitions(cluster, report)
        }
    }

    pub fn without_partitions(cluster: &'a str, report: &'a TopicReport) -> Self {
        Self {
            r#type: "lag",
            cluster,
            group_id: &report.group_id,
            topic: report.topic.as_deref(),
            topic_id: report.topic_id.as_deref(),
            observed_at: report.observed_at,
            verdict: report.verdict.name(),
            at_risk: report.at_risk,
            cause: report.cause.map(Cause::name),
            status: report.status.name(),
            reason: &report.reason,
            not_covered: not_covered(&report.not_covered),
            total_lag: report.total_lag,
            partial: report.partial,
            upper_bound: report.upper_bound,
            expired: report.expired,
            hidden: Some(report.hidden).filter(|hidden| *hidden > 0 || !report.partial),
            oldest_unread_age_seconds: report.oldest_unread_age_seconds.map(rounded),
            age_source: report.age_source.map(AgeSource::name),
            throughput_msgs_s: report.consumed_per_second.map(rounded),
            produce_msgs_s: report.produced_per_second.map(rounded),
            drain_eta_seconds: report.drain_eta.seconds().map(rounded),
            catch_up_eta_seconds: report.catch_up_eta.seconds().map(rounded),
            never_catches_up: (report.catch_up_eta != Eta::Unknown).then_some(report.catch_up_eta == Eta::Never),
            remaining_budget_seconds: report.remaining_budget_seconds.map(rounded),
            retention_eta_seconds: report.retention_eta_seconds.map(rounded),
            records_missing_deadline: report.records_missing_deadline,
            records_without_deadline: report.records_without_deadline,
            misses: report.misses.iter().map(MissJson::from).collect(),
            group_type: report.group_type.map(GroupType::name),
            group_state: report.group_state.as_deref(),
            members: report.members,
            alerts: report.alerts.iter().map(|alert| AlertJson::new(Some(cluster), alert)).collect(),
            partitions: Vec::new(),
        }
    }
}

impl<'a> From<&'a PartitionReport> for PartitionJson<'a> {
    fn from(report: &'a PartitionReport) -> Self {
        Self {
            partition: report.partition,
            committed: report.committed.map(|offset| offset.get()),
            log_start: report.log_start.map(|offset| offset.get()),
            last_stable: report.last_stable.map(|offset| offset.get()),
            high_watermark: report.high_watermark.map(|offset| offset.get()),
            offset_lag: report.offset_lag(),
            lag: report.lag,
            upper_bound: report.upper_bound,
            expired: report.expired,
            in_open_transactions: report.in_open_transactions(),
            status: report.status.name(),
            at_risk: report.at_risk,
            oldest_unread_age_seconds: report.oldest_unread_age_seconds.map(|age| rounded(age.into())),
            drain_eta_seconds: report.drain_eta_seconds.map(|eta| rounded(eta.into())),
            last_progress_at: report.last_progress_at,
            owner: report.owner.as_deref().map(|owner| OwnerJson {
                consumer_id: &owner.consumer_id,
                client_id: owner.client_id.as_deref(),
                host: owner.host.as_deref(),
            }),
            reason: report.problem.as_deref(),
        }
    }
}

impl From<&Miss> for MissJson {
    fn from(miss: &Miss) -> Self {
        Self {
            partition: miss.range.partition,
            from: miss.range.from.get(),
            to: miss.range.to.get(),
            count: miss.records,
            due_at: miss.due,
            late_by_seconds: rounded(miss.late_by_seconds),
        }
    }
}
