//! A decision, and how it is read from a JSON object.

use std::borrow::Cow;
use std::fmt;

use schemars::JsonSchema;
use serde::de::{Error, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::{Offset, Timestamp};

const LONGEST_FIELD: usize = 256;
const LONGEST_GROUP: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Outcome {
    FailedRetryable,
    FailedFinal,
    Quarantined,
    Applied,
    Updated,
    Skipped,
    DuplicateSuppressed,
}

impl Outcome {
    pub const ALL: [Self; 7] = [
        Self::Applied,
        Self::Updated,
        Self::Skipped,
        Self::DuplicateSuppressed,
        Self::FailedFinal,
        Self::Quarantined,
        Self::FailedRetryable,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Applied => "APPLIED",
            Self::Updated => "UPDATED",
            Self::Skipped => "SKIPPED",
            Self::DuplicateSuppressed => "DUPLICATE_SUPPRESSED",
            Self::FailedFinal => "FAILED_FINAL",
            Self::Quarantined => "QUARANTINED",
            Self::FailedRetryable => "FAILED_RETRYABLE",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|outcome| outcome.name().eq_ignore_ascii_case(name.trim()))
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::FailedFinal | Self::Quarantined)
    }
}

/// All that is kept of a line.
#[derive(Debug, Clone, PartialEq)]
pub struct Decision {
    /// From 1.
    pub line: u64,
    pub run_id: Option<String>,
    pub outcome: Outcome,
    pub topic: Option<String>,
    pub position: Option<(i32, Offset)>,
    pub event_id: Option<String>,
    pub consumer_group: Option<String>,
    pub attempt: Option<i64>,
    pub decided_at: Option<Timestamp>,
    pub owner: Option<String>,
    pub reason: Option<String>,
    pub business_key_hash: Option<String>,
    pub event_type: Option<String>,
    pub schema_version: Option<String>,
}

/// Applications write ids and offsets as text or as numbers.
#[derive(Default)]
pub(super) struct Fields {
    recovery_run_id: Value,
    outcome: Value,
    topic: Value,
    partition: Value,
    offset: Value,
    event_id: Value,
    consumer_group: Value,
    attempt: Value,
    decided_at: Value,
    owner: Value,
    reason: Value,
    business_key_hash: Value,
    event_type: Value,
    schema_version: Value,
}

/// A key in lower case and without `_` or `-`. One that is longer than any of ours is cut short.
struct Name([u8; 16], usize);

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Self([0; 16], 0))
    }
}

impl Visitor<'_> for Name {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a key")
    }

    fn visit_str<E>(mut self, key: &str) -> Result<Self, E> {
        for (own, byte) in self.0.iter_mut().zip(key.bytes().filter(|byte| !matches!(byte, b'_' | b'-'))) {
            (*own, self.1) = (byte.to_ascii_lowercase(), self.1 + 1);
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(Name(name, length)) = map.next_key()? {
            let field = match &name[..length] {
                b"recoveryrunid" => &mut self.recovery_run_id,
                b"outcome" => &mut self.outcome,
                b"topic" => &mut self.topic,
                b"partition" => &mut self.partition,
                b"offset" => &mut self.offset,
                b"eventid" => &mut self.event_id,
                b"consumergroup" => &mut self.consumer_group,
                b"attempt" => &mut self.attempt,
                b"decidedat" => &mut self.decided_at,
                b"owner" => &mut self.owner,
                b"reason" => &mut self.reason,
                b"businesskeyhash" => &mut self.business_key_hash,
                b"eventtype" => &mut self.event_type,
                b"schemaversion" => &mut self.schema_version,
                _ => {
                    map.next_value::<IgnoredAny>()?;
                    continue;
                }
            };
            if !std::mem::replace(field, map.next_value()?).is_null() {
                return Err(M::Error::custom("a key comes twice"));
            }
        }
        Ok(self)
    }
}

/// As both stores can hold it.
pub fn clean(text: Cow<'_, str>) -> String {
    if text.contains('\0') { text.replace('\0', "\u{fffd}") } else { text.into_owned() }
}

fn text(name: &str, value: Value, longest: usize) -> Result<Option<String>, String> {
    let text = match value {
        Value::Null => return Ok(None),
        Value::String(text) => clean(text.into()),
        // A longer number has been rounded.
        Value::Number(number) if !number.is_f64() => number.to_string(),
        _ => return Err(format!("`{name}` must be text")),
    };
    if text.len() > longest {
        Err(format!("`{name}` is longer than {longest} bytes"))
    } else {
        Ok(Some(text).filter(|text| !text.trim().is_empty()))
    }
}

fn number(name: &str, value: &Value) -> Result<Option<i64>, String> {
    let number =
        value.as_i64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number| (0..i64::MAX).contains(number));
    if value.is_null() {
        Ok(None)
    } else {
        number.map(Some).ok_or_else(|| format!("`{name}` must be a whole number from 0"))
    }
}

impl Fields {
    fn has_outcome(&self) -> bool {
        self.outcome.as_str().and_then(Outcome::from_name).is_some()
    }

    fn names_a_record(&self) -> bool {
        !(self.offset.is_null() && self.event_id.is_null())
    }

    pub fn is_a_decision(&self) -> bool {
        self.has_outcome() && self.names_a_record()
    }

    /// A JSON log may have the run's id on every line.
    pub fn is_meant_as_a_decision(&self) -> bool {
        self.has_outcome() || (!self.recovery_run_id.is_null() && (self.names_a_record() || !self.outcome.is_null()))
    }

    pub fn decision(self, line: u64) -> Result<Decision, String> {
        let outcome = self.outcome.as_str().and_then(Outcome::from_name);
        let outcome = outcome
            .ok_or_else(|| format!("`outcome` must be one of {}", Outcome::ALL.map(Outcome::name).join(", ")))?;
        let position = match (
            number("partition", &self.partition)?,
            number("offset", &self.offset)?.and_then(Offset::from_wire),
        ) {
            (Some(partition), Some(offset)) => {
                Some((partition.try_into().map_err(|_| "`partition` is too large")?, offset))
            }
            (None, None) => None,
            _ => return Err("it needs both `partition` and `offset`, or neither".into()),
        };
        let event_id = text("eventId", self.event_id, LONGEST_FIELD)?;
        if position.is_none() && event_id.is_none() {
            return Err("it names no record: give `partition` and `offset`, or `eventId`".into());
        }
        let decided_at = match &self.decided_at {
            Value::Null => None,
            Value::String(text) => Some(text.parse().ok()),
            other => Some(other.as_f64().and_then(crate::field::epoch)),
        };
        let mut reason = text("reason", self.reason, usize::MAX)?;
        reason.iter_mut().for_each(|reason| reason.truncate(reason.floor_char_boundary(LONGEST_FIELD)));
        Ok(Decision {
            line,
            run_id: text("recoveryRunId", self.recovery_run_id, LONGEST_FIELD)?,
            outcome,
            topic: text("topic", self.topic, LONGEST_FIELD)?,
            position,
            event_id,
            consumer_group: text("consumerGroup", self.consumer_group, LONGEST_GROUP)?,
            attempt: number("attempt", &self.attempt)?,
            decided_at: decided_at
                .map(|at| at.ok_or("`decidedAt` must be an instant with its zone, as in 2026-03-01T09:00:00Z"))
                .transpose()?,
            owner: text("owner", self.owner, LONGEST_FIELD)?,
            reason,
            business_key_hash: text("businessKeyHash", self.business_key_hash, LONGEST_FIELD)?,
            event_type: text("eventType", self.event_type, LONGEST_FIELD)?,
            schema_version: text("schemaVersion", self.schema_version, LONGEST_FIELD)?,
        })
    }
}
