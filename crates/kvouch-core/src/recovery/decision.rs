//! Reads decisions from JSON lines and from applications' logs.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Offset, Timestamp};

const MARKER: &[u8] = b"kafka_recovery_decision=";
const LONGEST_FIELD: usize = 256;
const LONGEST_GROUP: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Outcome {
    // Of two at one instant, the one that is listed first is taken to have come first.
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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rejected {
    pub line: u64,
    pub reason: String,
}

#[derive(Debug, Default)]
pub struct Parsed {
    pub decisions: Vec<Decision>,
    pub rejected: Vec<Rejected>,
    /// Those of a log that say something else.
    pub other_lines: u64,
}

/// Applications write ids and offsets as text or as numbers.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Line {
    #[serde(alias = "recovery_run_id")]
    recovery_run_id: Value,
    outcome: Value,
    topic: Value,
    partition: Value,
    offset: Value,
    #[serde(alias = "event_id")]
    event_id: Value,
    #[serde(alias = "consumer_group")]
    consumer_group: Value,
    attempt: Value,
    #[serde(alias = "decided_at")]
    decided_at: Value,
    owner: Value,
    reason: Value,
    #[serde(alias = "business_key_hash")]
    business_key_hash: Value,
    #[serde(alias = "event_type")]
    event_type: Value,
    #[serde(alias = "schema_version")]
    schema_version: Value,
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

impl Line {
    fn decision(self, line: u64) -> Result<Decision, String> {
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

/// The parser's own message could quote the line.
fn malformed(error: &serde_json::Error) -> String {
    match error.classify() {
        serde_json::error::Category::Eof => "its JSON is cut off".into(),
        serde_json::error::Category::Data => "it is not one JSON object with each key once".into(),
        _ => format!("its JSON is malformed at character {}", error.column()),
    }
}

fn after_marker(line: &[u8]) -> Option<&[u8]> {
    memchr::memmem::find(line, MARKER).map(|at| line[at + MARKER.len()..].trim_ascii_start())
}

/// The object at the start, whatever follows it.
fn leading(json: &[u8]) -> Result<Line, String> {
    let first = serde_json::Deserializer::from_slice(json).into_iter().next().filter(|_| json.starts_with(b"{"));
    first.ok_or("no JSON object follows kafka_recovery_decision=")?.map_err(|error| malformed(&error))
}

/// For a log that is JSON itself.
fn in_strings(value: &Value) -> Option<Result<Line, String>> {
    match value {
        Value::String(text) => after_marker(text.as_bytes()).map(leading),
        Value::Object(fields) => fields.values().find_map(in_strings),
        _ => None,
    }
}

/// None for a line that is about something else. The flag says whether it was found after the marker.
fn read(line: &[u8]) -> Option<(Result<Line, String>, bool)> {
    let whole = line.starts_with(b"{").then(|| serde_json::from_slice::<Line>(line));
    match whole {
        Some(Ok(fields))
            if !fields.recovery_run_id.is_null()
                || Outcome::from_name(fields.outcome.as_str().unwrap_or_default()).is_some() =>
        {
            Some((Ok(fields), false))
        }
        Some(Ok(_)) => Some((in_strings(&after_marker(line).and(serde_json::from_slice(line).ok())?)?, true)),
        whole => match (after_marker(line), whole) {
            (Some(json), _) => Some((leading(json), true)),
            (None, whole) => Some((Err(malformed(&whole?.err()?)), false)),
        },
    }
}

/// Among bare decisions, any other line is a mistake. In a log it is not.
pub fn parse_lines(bytes: &[u8]) -> Parsed {
    let (mut parsed, mut others, mut is_log) = (Parsed::default(), Vec::new(), false);
    let mut start = 0;
    for (number, end) in (1..).zip(memchr::memchr_iter(b'\n', bytes).chain([bytes.len()])) {
        let line = &bytes[std::mem::replace(&mut start, end + 1)..end];
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        let Some((fields, is_marked)) = read(line) else {
            others.extend((!line.is_empty()).then_some(number));
            continue;
        };
        is_log |= is_marked;
        match fields.and_then(|fields| fields.decision(number)) {
            Ok(decision) => parsed.decisions.push(decision),
            Err(reason) => parsed.rejected.push(Rejected { line: number, reason }),
        }
    }
    if is_log || parsed.decisions.is_empty() {
        parsed.other_lines = others.len() as u64;
    } else {
        parsed.rejected.extend(others.into_iter().map(|line| Rejected { line, reason: "it is not a decision".into() }));
    }
    parsed
}
