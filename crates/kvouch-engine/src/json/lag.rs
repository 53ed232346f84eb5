//! The `lag` object.

use kvouch_core::Timestamp;
use kvouch_core::lag::{AgeSource, Cause, Eta, GroupType, Miss, PartitionReport, TopicReport};
use schemars::JsonSchema;
use serde::Serialize;

use super::alert::AlertJson;
use super::gap::{GapJson, not_covered};
use super::values::rounded;

/// The backlog of one group on one topic.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Lag")]
pub struct LagJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    group_id: &'a str,
    topic: Option<&'a str>,
    topic_id: Option<&'a str>,
    observed_at: Timestamp,
    /// `ok`, `no_deadline`, `unknown`, `at_risk` or `violation`.
    verdict: &'static str,
    /// Null where that is unknown, or no deadline applies.
    at_risk: Option<bool>,
    /// Why it is at risk, such as `too_slow` or `stalled`.
    cause: Option<&'static str>,
    /// The worst of its partitions', such as `draining`.
    status: &'static str,
    reason: &'a str,
    not_covered: Vec<GapJson>,
    /// The sum of the partitions' `lag`.
    total_lag: Option<u64>,
    /// Whether some partition is missing from that sum.
    partial: bool,
    /// Whether the true lag may be less.
    upper_bound: bool,
    /// Offsets that were deleted before they were committed.
    expired: Option<u64>,
    /// Offsets that stay above the high watermark. They are not in `total_lag`.
    hidden: Option<u64>,
    /// The age of the oldest waiting record; 0 when nothing waits.
    oldest_unread_age_seconds: Option<f64>,
    /// `record`, or for an estimate `history` or `timestamp_lookup`.
    age_source: Option<&'static str>,
    /// Offsets committed a second, smoothed over about a minute.
    throughput_msgs_s: Option<f64>,
    /// Offsets written a second, smoothed likewise.
    produce_msgs_s: Option<f64>,
    /// When the records that now wait will be done. Null for a stall.
    drain_eta_seconds: Option<f64>,
    /// The same, counting new arrivals too.
    catch_up_eta_seconds: Option<f64>,
    /// Whether records arrive faster than they are done.
    never_catches_up: Option<bool>,
    /// The time that the most urgent record has. Negative when it is overdue, and null when nothing waits.
    remaining_budget_seconds: Option<f64>,
    /// When retention is expected to delete a waiting record. Null if it is not.
    retention_eta_seconds: Option<f64>,
    /// Where records carry deadlines: how many will miss theirs.
    records_missing_deadline: Option<u64>,
    /// How many have none that can be read.
    records_without_deadline: Option<u64>,
    /// The worst 100 ranges that will miss. For a consumer that does not move, only those that are late already.
    misses: Vec<MissJson>,
    /// `classic`, `consumer`, `streams` or `share`.
    group_type: Option<&'static str>,
    /// The broker's word, such as `Stable`.
    group_state: Option<&'a str>,
    /// How many the group has.
    members: Option<u32>,
    /// Those that are pending or firing.
    alerts: Vec<AlertJson<'a>>,
    partitions: Vec<PartitionJson<'a>>,
}

/// Gives a struct a `write` that prints what serde would. Serde checks every key for characters to escape, which for
/// the partitions of a large cluster takes a quarter of the whole run.
macro_rules! with_fixed_keys {
    (pub struct $name:ident<$life:lifetime> { $($(#[$note:meta])* $field:ident: $type:ty,)* }) => {
        /// The backlog of one group on one partition.
        #[derive(Debug, Serialize, JsonSchema)]
        #[schemars(rename = "GroupPartition")]
        pub struct $name<$life> { $($(#[$note])* $field: $type,)* }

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
        /// The group's commit.
        committed: Option<u64>,
        /// The first offset that the log has.
        log_start: Option<u64>,
        /// A `read_committed` consumer sees the offsets before this.
        last_stable: Option<u64>,
        /// Any consumer sees the offsets before this.
        high_watermark: Option<u64>,
        /// High watermark − commit, as Kafka's own tool prints it. Null with no commit.
        offset_lag: Option<i64>,
        /// What still waits. It leaves out what has expired, and is 0 where only markers or aborted records remain.
        lag: Option<u64>,
        /// There is no commit, the log is compacted, or its tail was not read.
        upper_bound: bool,
        /// Offsets that were deleted before they were committed.
        expired: Option<u64>,
        /// High watermark − last stable offset.
        in_open_transactions: Option<u64>,
        /// As for the topic.
        status: &'static str,
        /// As for the topic.
        at_risk: Option<bool>,
        /// As for the topic.
        oldest_unread_age_seconds: Option<f64>,
        /// As for the topic.
        drain_eta_seconds: Option<f64>,
        /// When kvouch last saw the commit move.
        last_progress_at: Option<Timestamp>,
        owner: Option<OwnerJson<'a>>,
        reason: Option<&'a str>,
    }
}

/// The member that reads a partition. For a share group, one of them.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Owner")]
pub struct OwnerJson<'a> {
    /// Its member id.
    consumer_id: &'a str,
    /// Its `client.id`.
    client_id: Option<&'a str>,
    /// As the broker sees it.
    host: Option<&'a str>,
}

/// Records that will miss their own deadlines.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Miss")]
pub struct MissJson {
    partition: i32,
    from: u64,
    to: u64,
    count: u64,
    /// The earliest of those.
    due_at: Timestamp,
    /// The most.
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
