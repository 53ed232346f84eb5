//! What "in time" means for a group and topic.

use std::time::Duration;

use crate::Timestamp;
use crate::alert::Severity;
use crate::field::Field;
use crate::pattern::{Pattern, Selection};
use crate::span::CalendarSpan;

const DEFAULT_STALL_AFTER: Duration = Duration::from_secs(300);

/// A record this young is no sign of a stuck partition, since many consumers commit no more often than this.
pub(super) const JUST_ARRIVED_SECONDS: f64 = 30.0;

/// The time from which a record's SLA runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CountFrom {
    #[default]
    Timestamp,
    /// When the record reached the log, for a topic whose timestamps are the times of events.
    Arrival,
}

#[derive(Debug, Clone)]
pub struct Policy {
    /// Each record is due this long after its timestamp.
    pub within: Option<CalendarSpan>,
    /// Set where `within` is left out on purpose.
    pub is_exempt: bool,
    pub count_from: CountFrom,
    /// Every record is due by this instant.
    pub deadline: Option<Timestamp>,
    /// The field in which a record carries its own deadline, which overrides `within`.
    pub deadline_field: Option<Field>,
    /// The last answer of the SLA's query: the earliest open deadline, if any, or why the query failed.
    pub open_deadline: Option<Result<Option<Timestamp>, crate::Text>>,
    /// A record is at risk if reaching it takes more than this fraction of its remaining time.
    pub safety: f64,
    pub min_headroom: Duration,
    /// How long work may wait without progress. If unset, the limit adapts to the group.
    pub stall_after: Option<Duration>,
    pub stall_severity: Severity,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            within: None,
            is_exempt: false,
            count_from: CountFrom::default(),
            deadline: None,
            deadline_field: None,
            open_deadline: None,
            safety: 0.75,
            min_headroom: Duration::ZERO,
            stall_after: None,
            stall_severity: Severity::Page,
        }
    }
}

impl Policy {
    pub fn has_deadline(&self) -> bool {
        self.within.is_some()
            || self.deadline.is_some()
            || self.deadline_field.is_some()
            || self.open_deadline.as_ref().is_some_and(|answer| *answer != Ok(None))
    }

    /// When a record with this timestamp, and no deadline of its own, is due.
    pub fn due(&self, stamped: Timestamp) -> Option<Timestamp> {
        self.within
            .as_ref()
            .map(|within| within.after(stamped))
            .into_iter()
            .chain(self.deadline)
            .chain(self.open_deadline.clone().and_then(|answer| answer.ok()?))
            .min()
    }

    /// How long `within` gives a record that is stamped `now`.
    pub fn allowed_seconds(&self, now: Timestamp) -> Option<f64> {
        Some(self.within.as_ref()?.after(now).seconds_since(now))
    }

    /// The age at which a record has used up `safety` of `within`.
    pub fn at_risk_after_seconds(&self, now: Timestamp) -> Option<f64> {
        Some(self.allowed_seconds(now)? * self.safety)
    }

    /// `stall_after` or its default, before any allowance for the group's habits.
    pub fn stall_after_seconds(&self) -> f64 {
        self.stall_after.unwrap_or(DEFAULT_STALL_AFTER).as_secs_f64()
    }

    /// How long trouble may last before it pages. If a record has only minutes, the default would page after its deadline.
    pub(super) fn patience_seconds(&self, now: Timestamp) -> f64 {
        let budget = self.allowed_seconds(now).filter(|_| self.stall_after.is_none());
        let half = budget.map_or(f64::INFINITY, |seconds| (seconds / 2.0).max(JUST_ARRIVED_SECONDS));
        self.stall_after_seconds().min(half)
    }

    /// A stall takes half of a short SLA to show, and three more samples to page. This leaves a quarter of the SLA.
    pub fn usual_poll_interval(&self) -> Option<Duration> {
        let seconds = self.allowed_seconds(Timestamp::EPOCH)?;
        Some(Duration::from_secs_f64((seconds / 12.0).max(1.0)))
    }

    /// A quarter of the SLA, and no more than a `stall_after` that was set.
    pub fn longest_poll_interval(&self) -> Option<Duration> {
        let longest = self.usual_poll_interval().map(|usual| usual * 3).into_iter().chain(self.stall_after).min();
        longest.map(|longest| longest.max(Duration::from_secs(1)))
    }

    /// Whether the timestamps of all waiting records are to be read.
    pub fn needs_timestamps(&self) -> bool {
        self.within.is_some() && self.count_from == CountFrom::Timestamp && self.deadline_field.is_none()
    }

    /// Differs once the config has changed what is at risk or stalled.
    pub(super) fn fingerprint(&self) -> u32 {
        let instant = |at: Option<Timestamp>| at.map_or(-1.0, |at| at.millis() as f64);
        let figures = [
            instant(self.within.as_ref().map(|within| within.after(Timestamp::EPOCH))),
            instant(self.deadline),
            self.safety,
            self.min_headroom.as_secs_f64(),
            self.stall_after.map_or(-1.0, |after| after.as_secs_f64()),
            f64::from(self.stall_severity as u8 + 2 * self.count_from as u8),
        ];
        xxhash_rust::xxh3::xxh3_64(figures.map(f64::to_le_bytes).as_flattened()) as u32
    }
}

/// A policy, and the groups and topics that it applies to.
#[derive(Debug, Clone)]
pub struct Rule {
    pub group: Option<Pattern>,
    pub topic: Option<Pattern>,
    pub policy: Policy,
    /// Whether the rule is for other clusters too, so that its groups need not be on this one.
    pub is_shared: bool,
}

impl Rule {
    /// Whether this plainly matches all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        Pattern::covers(self.group.as_ref(), other.group.as_ref())
            && Pattern::covers(self.topic.as_ref(), other.topic.as_ref())
    }

    /// A topic that is not known may be the rule's.
    pub(super) fn matches(&self, group: &str, topic: Option<&str>) -> bool {
        let fits = |pattern: &Option<Pattern>, name| pattern.as_ref().is_none_or(|pattern| pattern.matches(name));
        fits(&self.group, group) && topic.is_none_or(|topic| fits(&self.topic, topic))
    }
}

/// The policies of one cluster. The first rule that matches applies.
#[derive(Debug, Clone, Default)]
pub struct Policies {
    pub rules: Vec<Rule>,
    pub fallback: Policy,
    /// The groups and topics that are watched.
    pub groups: Selection,
    pub topics: Selection,
}

impl Policies {
    /// Whether the SLA that applies is meant for this group, and is no catch-all.
    pub(super) fn names_group(&self, group: &str, topic: &str) -> bool {
        let rule = self.rule_index(group, topic).map(|index| &self.rules[index]);
        rule.and_then(|rule| rule.group.as_ref()).is_some_and(|group| group.letter_count() > 0)
    }

    /// Which rule applies; none for the fallback.
    pub fn rule_index(&self, group: &str, topic: &str) -> Option<usize> {
        self.rules.iter().position(|rule| rule.matches(group, Some(topic)))
    }

    pub fn policy(&self, group: &str, topic: &str) -> &Policy {
        self.of_rule(self.rule_index(group, topic))
    }

    pub fn of_rule(&self, index: Option<usize>) -> &Policy {
        index.map_or(&self.fallback, |index| &self.rules[index].policy)
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Policy> {
        self.rules.iter_mut().map(|rule| &mut rule.policy).chain([&mut self.fallback])
    }

    pub fn all(&self) -> impl Iterator<Item = &Policy> {
        self.rules.iter().map(|rule| &rule.policy).chain([&self.fallback])
    }

    /// Those that can apply: none does after an SLA without names.
    pub fn reachable(&self) -> impl Iterator<Item = &Policy> {
        let catch_all = self.rules.iter().position(|rule| rule.group.is_none() && rule.topic.is_none());
        self.all().take(catch_all.unwrap_or(self.rules.len()) + 1)
    }

    /// Whether the user asked for this topic by name, and so cares about it even when nobody subscribes.
    pub(super) fn names_topic(&self, group: &str, topic: &str) -> bool {
        let rule = self.rule_index(group, topic).map(|index| &self.rules[index]);
        self.topics.names(topic) || rule.and_then(|rule| rule.topic.as_ref()?.exact()).is_some()
    }
}
