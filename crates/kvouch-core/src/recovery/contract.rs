//! RELEASED FORMAT: the contract, in which a run declares what it must achieve.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::invalid_field::{InvalidField, invalid};
use super::records::{MOST_RECORDS, Records};
use super::{waivable, whole_number};
use crate::coverage::What;
use crate::span::parse_duration;
use crate::{Offset, OffsetRange, Timestamp, words};

pub(super) const NO_MISSING: &str = "no_missing_decision_events";
pub(super) const NO_UNOWNED: &str = "no_unowned_final_failures";
/// The checks that need no definition in the config.
pub const BUILT_IN: [&str; 2] = [NO_MISSING, NO_UNOWNED];
const LONGEST_NAME: usize = 128;
const LONGEST_TEXT: usize = 1024;
const FIRST_BATCH_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ContractFile {
    pub recovery_run: Contract,
}

/// What a recovery run must achieve. It can't be changed once the run has started.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Contract {
    /// Up to 128 letters, digits, dots, underscores and hyphens, with no dot first.
    pub id: String,
    /// Why the run is needed.
    pub reason: String,
    /// Who answers for it.
    pub owner: String,
    /// A label for the metrics, spelt like an id.
    pub run_type: String,
    /// An instant with its zone. The default is the config's `recovery.deadline` after the start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// Whose decisions count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consumer_group: Option<String>,
    pub source: Source,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub business_scope: Option<BusinessScope>,
    /// `plan` needs none, and prints the count.
    #[serde(default)]
    pub expectations: Expectations,
    pub reconciliation: Reconciliation,
    /// Only for `kvouch recovery replay`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<Replay>,
    #[serde(default)]
    pub safety: Safety,
    /// The gaps that do not keep this run from passing, each with the reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub waive: BTreeMap<String, String>,
}

/// The run's records. It has `offsets`, or `since` and `until`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// One of the config's. The default is the only one, or the one that the flags give.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// An exact name.
    pub topic: String,
    /// Only records of these types.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub event_types: Vec<String>,
    /// The records that are stamped from this instant on, in every partition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// Up to and including this instant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// Ranges that do not overlap.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub offsets: Vec<SourceRange>,
}

/// Inclusive at both ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceRange {
    #[serde(deserialize_with = "whole_number::deserialize")]
    pub partition: i32,
    #[serde(deserialize_with = "whole_number::deserialize")]
    pub from: u64,
    #[serde(deserialize_with = "whole_number::deserialize")]
    pub to: u64,
}

impl SourceRange {
    /// The first ranges of a set of records.
    pub(super) fn first(most: usize, records: &Records) -> Vec<Self> {
        records.ranges().take(most).map(Into::into).collect()
    }
}

impl From<OffsetRange> for SourceRange {
    fn from(range: OffsetRange) -> Self {
        Self { partition: range.partition, from: range.from.get(), to: range.to.get() }
    }
}

impl From<SourceRange> for OffsetRange {
    fn from(range: SourceRange) -> Self {
        Self { partition: range.partition, from: Offset::new(range.from), to: Offset::new(range.to) }
    }
}

/// Only the records whose business key is in a set.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BusinessScope {
    /// The name of the key's column in the selector.
    pub key_type: String,
    /// One of the config's `selectors`.
    pub selector: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expectations {
    /// The records that remain after the filters. `start` needs it.
    #[serde(default, deserialize_with = "whole_number::deserialize")]
    pub expected_record_count: u64,
    /// How many may end as failed or quarantined, each with an owner. The default is 0.
    #[serde(default, deserialize_with = "whole_number::deserialize")]
    pub max_failed: u64,
}

/// How the state is checked.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reconciliation {
    /// In words, for the evidence.
    pub source_of_truth: String,
    /// Names of the config's `checks`. A proof needs at least one.
    #[serde(default)]
    pub checks: Vec<String>,
    /// One of those that compares the source with a table. A record whose row it finds right then needs no decision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_by: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    /// `origin` for a dead-letter topic; or a `topic`, which may be the source, and perhaps another `cluster`. No topic
    /// is created.
    pub to: Destination,
    /// The default is as fast as the brokers take them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub records_per_second: Option<u64>,
    /// So many records go first and alone, and a failure among them stops the replay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_batch: Option<u64>,
    /// How long the first batch's decisions are waited for. The default is 10s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_batch_wait: Option<String>,
    /// The default is `fresh`. Retention may take a record with its `original` timestamp at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<Stamping>,
    /// Where a record that fails again goes, on the destination's cluster. With `to: origin` it is the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dead_letter_topic: Option<String>,
    /// Send no record whose key has a newer one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub latest_per_key: bool,
    /// How a copy's partition is chosen. It must be given where the target has another number of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<Partitioning>,
    /// For `to: origin`, where the dead letters are neither Spring's nor Kafka Connect's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin_headers: Option<OriginHeaders>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Partitioning {
    /// The one with the number that the record had.
    Same,
    /// The one that Java's producer would choose for its key.
    ByKey,
}

/// The names of the headers that say where a dead letter has failed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OriginHeaders {
    pub topic: String,
    /// Without it, records are partitioned by key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    /// Lets a status tell which copies have failed again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stamping {
    Fresh,
    Original,
}

impl Replay {
    /// None where each record goes to its origin.
    pub fn topic(&self) -> Option<&str> {
        if let Destination::Topic { topic, .. } = &self.to { Some(topic) } else { None }
    }

    /// None for the source's cluster.
    pub fn cluster(&self) -> Option<&str> {
        if let Destination::Topic { cluster, .. } = &self.to { cluster.as_deref() } else { None }
    }

    pub fn is_by_key(&self) -> bool {
        self.partition == Some(Partitioning::ByKey)
            || self.origin_headers.as_ref().is_some_and(|names| names.partition.is_none())
    }

    pub fn wait(&self) -> Result<Duration, InvalidField> {
        let given = self.first_batch_wait.as_deref().map(parse_duration).transpose();
        Ok(given
            .map_err(|why| invalid("replay.first_batch_wait", format!("is wrong: {why}")))?
            .unwrap_or(FIRST_BATCH_WAIT))
    }

    fn check(&self) -> Result<(), InvalidField> {
        let topics =
            [("replay.to.topic", self.topic()), ("replay.dead_letter_topic", self.dead_letter_topic.as_deref())];
        if let Some((key, _)) = topics.iter().find(|(_, name)| name.is_some_and(|name| !is_name(name, 249))) {
            return Err(invalid(key, "is not the name of a topic"));
        }
        if self.origin_headers.is_some() && self.topic().is_some() {
            return Err(invalid("replay.origin_headers", "goes only with `to: origin`"));
        }
        let counts = [("replay.records_per_second", self.records_per_second), ("replay.first_batch", self.first_batch)];
        match counts.iter().find(|(_, count)| *count == Some(0)) {
            Some((key, _)) => Err(invalid(key, "must be above 0")),
            None => self.wait().map(drop),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "`to` must be `origin`, or have a `topic` and perhaps a `cluster`")]
pub enum Destination {
    Origin(Origin),
    Topic {
        topic: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cluster: Option<String>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Origin,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Safety {
    /// Whether `start` needs a `plan` of this very contract. The default is true.
    pub dry_run_required: bool,
    /// So many `FAILED_RETRYABLE` make a record `failed_final`. Without it, only closing the run does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_retry_attempts: Option<u64>,
    /// Whether a replay stops when a check differs on a key whose records have settled.
    pub stop_on_reconciliation_mismatch: bool,
}

impl Default for Safety {
    fn default() -> Self {
        Self { dry_run_required: true, max_retry_attempts: None, stop_on_reconciliation_mismatch: false }
    }
}

pub(super) fn is_name(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && !text.starts_with('.')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

impl Contract {
    pub fn check(&self) -> Result<(), InvalidField> {
        let Self { source, reconciliation, .. } = self;
        let names = [
            ("id", &self.id, LONGEST_NAME),
            ("run_type", &self.run_type, LONGEST_NAME),
            ("source.topic", &source.topic, 249),
        ];
        if let Some((key, _, longest)) = names.iter().find(|(_, text, longest)| !is_name(text, *longest)) {
            return Err(invalid(
                key,
                format!("must have 1 to {longest} letters, digits, dots, underscores and hyphens"),
            ));
        }
        let texts = [
            ("reason", &self.reason),
            ("owner", &self.owner),
            ("reconciliation.source_of_truth", &reconciliation.source_of_truth),
        ];
        let texts = texts.into_iter().chain(self.consumer_group.iter().map(|group| ("consumer_group", group)));
        let mut texts = texts.chain(self.waive.values().map(|reason| ("waive's reason", reason)));
        self.waive
            .keys()
            .try_for_each(|name| waivable(name).map(drop).map_err(|why| invalid("waive", why.to_string())))?;
        if let Some((key, _)) =
            texts.find(|(_, text)| text.trim().is_empty() || text.len() > LONGEST_TEXT || text.contains('\0'))
        {
            return Err(invalid(key, format!("must be text of 1 to {LONGEST_TEXT} bytes")));
        }
        let (checks, has_offsets) = (&reconciliation.checks, !source.offsets.is_empty());
        let is_repeated = (1..checks.len()).any(|index| checks[..index].contains(&checks[index]));
        let (has_period, has_time) =
            (source.since.and(source.until).is_some(), source.since.or(source.until).is_some());
        let rules = [
            (self.safety.max_retry_attempts == Some(0), "safety.max_retry_attempts", "must be at least 1"),
            (!has_offsets && !has_period, "source", "needs `offsets`, or both `since` and `until`"),
            (has_offsets && has_time, "source", "has `offsets`, and so can't have `since` or `until`"),
            (source.since > source.until, "source.since", "is after `source.until`"),
            (is_repeated, "reconciliation.checks", "names a check twice"),
            (
                self.observer().is_some_and(|name| self.own_checks().all(|own| own != name)),
                "reconciliation.observed_by",
                "must be one of `reconciliation.checks`",
            ),
        ];
        self.replay.iter().try_for_each(Replay::check)?;
        let broken = rules.into_iter().find(|(is_broken, ..)| *is_broken);
        broken.map_or_else(|| source.check_offsets(), |(_, key, problem)| Err(invalid(key, problem)))
    }

    /// The checks that the config must define.
    pub fn own_checks(&self) -> impl Iterator<Item = &str> {
        self.reconciliation.checks.iter().map(String::as_str).filter(|name| !BUILT_IN.contains(name))
    }

    /// The check that gives the records their outcomes, in a run by observation.
    pub fn observer(&self) -> Option<&str> {
        self.reconciliation.observed_by.as_deref()
    }

    /// Makes it a repair of the table that `check` compares with the source, to which the copies go.
    pub fn observed_by(self, check: &str) -> Self {
        let (records_per_second, first_batch, first_batch_wait, timestamp) = Default::default();
        let (dead_letter_topic, latest_per_key, partition, origin_headers) = Default::default();
        let replay = Replay {
            to: Destination::Topic { topic: self.source.topic.clone(), cluster: None },
            records_per_second,
            first_batch,
            first_batch_wait,
            timestamp,
            dead_letter_topic,
            latest_per_key,
            partition,
            origin_headers,
        };
        let reconciliation = Reconciliation {
            source_of_truth: format!("the log of {}", self.source.topic),
            checks: vec![check.into()],
            observed_by: Some(check.into()),
        };
        Self { reconciliation, replay: Some(replay), run_type: "table_repair".into(), ..self }
    }

    /// The contract of a follow-up run on exactly these records.
    pub fn sequel(&self, records: &Records) -> Self {
        let (stem, number) = self
            .id
            .rsplit_once("-rest-")
            .and_then(|(stem, number)| Some((stem, number.parse::<u32>().ok()?)))
            .unwrap_or((&self.id, 0));
        let source = Source {
            cluster: self.source.cluster.clone(),
            topic: self.source.topic.clone(),
            offsets: records.ranges().map(Into::into).collect(),
            ..Source::default()
        };
        let expectations = Expectations { expected_record_count: records.count(), ..self.expectations };
        let id = format!("{}-rest-{}", &stem[..stem.len().min(LONGEST_NAME - 16)], number.saturating_add(1));
        // A waiver is for what happened in one run, but for that of the state.
        let waive =
            self.waive.clone().into_iter().filter(|(name, _)| waivable(name).is_ok_and(|what| what == What::State));
        Self { id, deadline: None, source, business_scope: None, expectations, waive: waive.collect(), ..self.clone() }
    }
}

impl Source {
    fn check_offsets(&self) -> Result<(), InvalidField> {
        let mut ranges = self.offsets.clone();
        ranges.sort_unstable();
        let named =
            |range: &SourceRange| format!("offsets {} to {} of partition {}", range.from, range.to, range.partition);
        if let Some(range) =
            ranges.iter().find(|range| range.partition < 0 || range.from > range.to || range.to >= i64::MAX as u64)
        {
            return Err(invalid("source.offsets", format!("is wrong: {} are not a range", named(range))));
        }
        if let Some(pair) =
            ranges.windows(2).find(|pair| pair[0].partition == pair[1].partition && pair[1].from <= pair[0].to)
        {
            return Err(invalid(
                "source.offsets",
                format!("is wrong: {} overlap {}", named(&pair[0]), named(&pair[1])),
            ));
        }
        match ranges.iter().map(|range| range.to - range.from + 1).fold(0, u64::saturating_add) > MOST_RECORDS {
            true => Err(invalid("source.offsets", format!("has more than {} offsets", words::count(MOST_RECORDS)))),
            false => Ok(()),
        }
    }
}
