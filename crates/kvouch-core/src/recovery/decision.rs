//! A decision, and how it is read from a JSON object.

use std::borrow::Cow;
use std::fmt;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use schemars::JsonSchema;
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::invalid_field::{InvalidField, invalid};
use super::whole_number::whole_number;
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
    /// The line's number, from 1.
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

/// What a rejected line still says of its run and its record.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Traces {
    pub run_id: Option<String>,
    pub consumer_group: Option<String>,
    pub outcome: Option<Outcome>,
    pub position: Option<(i32, Offset)>,
    pub event_id: Option<String>,
    /// Tells one line that names no record from another.
    pub digest: u64,
}

impl Decision {
    pub fn new(outcome: Outcome) -> Self {
        let (line, position, attempt, decided_at) = Default::default();
        let [run_id, topic, event_id, consumer_group, owner, reason, business_key_hash, event_type, schema_version] =
            Default::default();
        Self {
            line,
            run_id,
            outcome,
            topic,
            position,
            event_id,
            consumer_group,
            attempt,
            decided_at,
            owner,
            reason,
            business_key_hash,
            event_type,
            schema_version,
        }
    }

    pub fn traces(&self) -> Traces {
        let Self { run_id, consumer_group, position, event_id, .. } = self.clone();
        Traces { run_id, consumer_group, outcome: Some(self.outcome), position, event_id, digest: 0 }
    }

    /// For a decision that changes the state and has no time: what makes it the same as another.
    pub fn undated_digest(&self) -> Option<u64> {
        let Self { run_id, outcome, topic, position, event_id, consumer_group, attempt, .. } = self;
        let record = (position, event_id.as_ref().filter(|_| position.is_none()));
        (self.decided_at.is_none() && matches!(outcome, Outcome::Applied | Outcome::Updated))
            .then(|| FixedState::default().hash_one((run_id, outcome, topic, record, consumer_group, attempt)))
    }
}

const KEYS: [&str; 14] = [
    "recoveryRunId",
    "outcome",
    "topic",
    "partition",
    "offset",
    "eventId",
    "consumerGroup",
    "attempt",
    "decidedAt",
    "owner",
    "reason",
    "businessKeyHash",
    "eventType",
    "schemaVersion",
];

/// The value of each of `KEYS`. Applications write ids and offsets as text or as numbers.
#[derive(Default)]
pub(super) struct Fields([Value; KEYS.len()]);

/// The index of a key among `KEYS`, whatever its case and its `_` and `-`.
struct KeyIndex(Option<usize>);

impl<'de> Deserialize<'de> for KeyIndex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Self(None))
    }
}

impl Visitor<'_> for KeyIndex {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self, E> {
        let letters = key.bytes().filter(|byte| !matches!(byte, b'_' | b'-')).map(|byte| byte.to_ascii_lowercase());
        Ok(Self(KEYS.iter().position(|known| known.bytes().map(|byte| byte.to_ascii_lowercase()).eq(letters.clone()))))
    }
}

/// The fields are filled in place, so that those before an error are kept.
impl<'de> DeserializeSeed<'de> for &mut Fields {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = Self::default();
        (&mut fields).deserialize(deserializer).map(|()| fields)
    }
}

impl<'de> Visitor<'de> for &mut Fields {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some(KeyIndex(index)) = map.next_key()? {
            let Some(index) = index else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            if !std::mem::replace(&mut self.0[index], map.next_value()?).is_null() {
                return Err(M::Error::custom("a key comes twice"));
            }
        }
        Ok(())
    }
}

/// The text without NULs, which PostgreSQL can't store.
pub fn clean(text: Cow<'_, str>) -> String {
    if text.contains('\0') { text.replace('\0', "\u{fffd}") } else { text.into_owned() }
}

fn index_of(key: &str) -> usize {
    KEYS.iter().position(|known| *known == key).expect("the code asks only for known keys")
}

impl Fields {
    fn get(&self, key: &str) -> &Value {
        &self.0[index_of(key)]
    }

    fn take_text(&mut self, key: &'static str, longest: usize) -> Result<Option<String>, InvalidField> {
        let text = match self.0[index_of(key)].take() {
            Value::Null => return Ok(None),
            Value::String(text) => clean(text.into()),
            // A longer number has been rounded.
            Value::Number(number) if !number.is_f64() => number.to_string(),
            _ => return Err(invalid(key, "must be text")),
        };
        if text.len() > longest {
            return Err(invalid(key, format!("is longer than {longest} bytes")));
        }
        Ok(Some(text).filter(|text| !text.trim().is_empty()))
    }

    fn number(&self, key: &'static str) -> Result<Option<i64>, InvalidField> {
        let value = self.get(key);
        match whole_number(value).and_then(|number| i64::try_from(number).ok()) {
            Some(number) if (0..i64::MAX).contains(&number) => Ok(Some(number)),
            _ if value.is_null() => Ok(None),
            _ => Err(invalid(key, "must be a whole number from 0")),
        }
    }

    fn outcome(&self) -> Option<Outcome> {
        self.get("outcome").as_str().and_then(Outcome::from_name)
    }

    fn has_any(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| !self.get(key).is_null())
    }

    pub fn is_a_decision(&self) -> bool {
        self.outcome().is_some() && self.has_any(&["offset", "eventId"])
    }

    /// A JSON log may have the run's id on every line.
    pub fn is_meant_as_a_decision(&self) -> bool {
        self.outcome().is_some()
            || (self.has_any(&["recoveryRunId"]) && self.has_any(&["offset", "eventId", "outcome"]))
    }

    /// `text` begins with the object, which may be cut off or malformed.
    pub fn traces(text: &[u8]) -> Traces {
        let mut fields = Self::default();
        // A number at the very end may have lost its last digits.
        let whole = &text[..text.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |last| last + 1)];
        (&mut fields).deserialize(&mut serde_json::Deserializer::from_slice(whole)).ok();
        let number = |key| fields.number(key).ok().flatten();
        let partition = number("partition").and_then(|partition| partition.try_into().ok());
        let (position, outcome) = (partition.zip(number("offset").and_then(Offset::from_wire)), fields.outcome());
        let [run_id, consumer_group, event_id] = ["recoveryRunId", "consumerGroup", "eventId"]
            .map(|key| fields.take_text(key, LONGEST_GROUP).ok().flatten());
        Traces { run_id, consumer_group, outcome, position, event_id, digest: xxhash_rust::xxh3::xxh3_64(text) }
    }

    pub fn decision(mut self, line: u64) -> Result<Decision, InvalidField> {
        let unknown = || invalid("outcome", format!("must be one of {}", Outcome::ALL.map(Outcome::name).join(", ")));
        let outcome = self.outcome().ok_or_else(unknown)?;
        let position = match (self.number("partition")?, self.number("offset")?.and_then(Offset::from_wire)) {
            (Some(partition), Some(offset)) => {
                Some((partition.try_into().map_err(|_| invalid("partition", "is too large"))?, offset))
            }
            (None, None) => None,
            _ => return Err(invalid("partition", "and `offset` must both be given, or neither")),
        };
        let event_id = self.take_text("eventId", LONGEST_FIELD)?;
        if position.is_none() && event_id.is_none() {
            return Err(invalid("eventId", "must name the record, unless `partition` and `offset` do"));
        }
        let decided_at = match self.get("decidedAt") {
            Value::Null => None,
            Value::String(text) => Some(text.parse().ok()),
            other => Some(other.as_f64().and_then(crate::field::epoch)),
        };
        let no_instant = || invalid("decidedAt", "must be an instant with its zone, as in 2026-03-01T09:00:00Z");
        let mut reason = self.take_text("reason", usize::MAX)?;
        reason.iter_mut().for_each(|reason| reason.truncate(reason.floor_char_boundary(LONGEST_FIELD)));
        Ok(Decision {
            line,
            run_id: self.take_text("recoveryRunId", LONGEST_FIELD)?,
            outcome,
            topic: self.take_text("topic", LONGEST_FIELD)?,
            position,
            event_id,
            consumer_group: self.take_text("consumerGroup", LONGEST_GROUP)?,
            attempt: self.number("attempt")?,
            decided_at: decided_at.map(|at| at.ok_or_else(no_instant)).transpose()?,
            owner: self.take_text("owner", LONGEST_FIELD)?,
            reason,
            business_key_hash: self.take_text("businessKeyHash", LONGEST_FIELD)?,
            event_type: self.take_text("eventType", LONGEST_FIELD)?,
            schema_version: self.take_text("schemaVersion", LONGEST_FIELD)?,
        })
    }
}
