//! What "in time" means for a group and topic.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::Timestamp;
use crate::alert::Severity;
use crate::pattern::{Pattern, Selection};
use crate::span::CalendarSpan;

const DEFAULT_STALL_AFTER: Duration = Duration::from_secs(300);

#[derive(Debug, Clone)]
pub struct Policy {
    /// Each record is due this long after its timestamp.
    pub within: Option<CalendarSpan>,
    /// Every record is due by this instant.
    pub deadline: Option<Timestamp>,
    /// Where a record says when it is due. That beats `within`.
    pub deadline_field: Option<DeadlineField>,
    /// The share of its time left that a record may need.
    pub safety: f64,
    pub min_headroom: Duration,
    /// Unless this is set, it adapts to the group.
    pub stall_after: Option<Duration>,
    pub stall_severity: Severity,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            within: None,
            deadline: None,
            deadline_field: None,
            safety: 0.75,
            min_headroom: Duration::ZERO,
            stall_after: None,
            stall_severity: Severity::Page,
        }
    }
}

impl Policy {
    pub fn has_deadline(&self) -> bool {
        self.within.is_some() || self.deadline.is_some() || self.deadline_field.is_some()
    }

    /// When a record with this timestamp, and no deadline of its own, is due.
    pub fn due(&self, stamped: Timestamp) -> Option<Timestamp> {
        self.within.as_ref().map(|within| within.after(stamped)).into_iter().chain(self.deadline).min()
    }

    /// `stall_after` in seconds, before any allowance for the group's ways.
    pub fn patience(&self) -> f64 {
        self.stall_after.unwrap_or(DEFAULT_STALL_AFTER).as_secs_f64()
    }
}

/// A policy, and whom it is for.
#[derive(Debug, Clone)]
pub struct Rule {
    pub group: Option<Pattern>,
    pub topic: Option<Pattern>,
    pub policy: Policy,
}

/// The first rule that matches wins.
#[derive(Debug, Clone, Default)]
pub struct Policies {
    pub rules: Vec<Rule>,
    pub fallback: Policy,
    /// The topics that are watched.
    pub topics: Selection,
}

impl Policies {
    /// Which rule applies; none for the fallback.
    pub fn rule_index(&self, group: &str, topic: &str) -> Option<usize> {
        let fits = |pattern: &Option<Pattern>, name| pattern.as_ref().is_none_or(|pattern| pattern.matches(name));
        self.rules.iter().position(|rule| fits(&rule.group, group) && fits(&rule.topic, topic))
    }

    pub fn policy(&self, group: &str, topic: &str) -> &Policy {
        self.rule_index(group, topic).map_or(&self.fallback, |index| &self.rules[index].policy)
    }

    pub fn all(&self) -> impl Iterator<Item = &Policy> {
        self.rules.iter().map(|rule| &rule.policy).chain([&self.fallback])
    }

    /// Whether the user asked for this topic by name, and so cares about it even when nobody subscribes.
    pub(super) fn names_topic(&self, group: &str, topic: &str) -> bool {
        let rule = self.rule_index(group, topic).map(|index| &self.rules[index]);
        self.topics.names(topic) || rule.and_then(|rule| rule.topic.as_ref()?.exact()).is_some()
    }
}

/// Where in a record a field is kept.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum DeadlineField {
    Key,
    Header(String),
    /// A JSON pointer into the value.
    Value(String),
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} does not name a field: write key, header:NAME or value:/json/pointer")]
pub struct FieldError(String);

impl FromStr for DeadlineField {
    type Err = FieldError;

    fn from_str(text: &str) -> Result<Self, FieldError> {
        let (place, name) = text.split_once(':').unwrap_or((text, ""));
        match (place.trim().to_lowercase().as_str(), name.trim()) {
            ("key", "") => Ok(Self::Key),
            ("header", name) if !name.is_empty() => Ok(Self::Header(name.into())),
            ("value", pointer) if pointer.starts_with('/') => Ok(Self::Value(pointer.into())),
            _ => Err(FieldError(text.into())),
        }
    }
}

impl fmt::Display for DeadlineField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key => f.write_str("key"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Value(pointer) => write!(f, "value:{pointer}"),
        }
    }
}
