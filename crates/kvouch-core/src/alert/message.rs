//! An alert as its receivers get it: what it is about, and what is wrong.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{AlertKind, AlertState, Severity};
use crate::{OffsetRange, Text, Timestamp};

const MOST_RANGES: usize = 100;
const DWARFING_FACTOR: u64 = 10;

/// What an alert is about. With neither a group nor a topic, it is about the whole cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Subject {
    pub group_id: Option<Text>,
    pub topic: Option<Text>,
}

impl Subject {
    /// An id for an alert or event that is the same in every process and release, so that receivers can drop repeats.
    pub fn id(&self, cluster: &str, what: &str, at: Timestamp) -> String {
        let parts = [Some(cluster), Some(what), self.group_id.as_deref(), self.topic.as_deref()];
        let text: String =
            parts.iter().map(|part| part.map_or("-".into(), |part| format!("{}:{part}", part.len()))).collect();
        format!("{:032x}", xxhash_rust::xxh3::xxh3_128(format!("{text}@{}", at.millis()).as_bytes()))
    }
}

/// What an alert says is wrong, and how severe that is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AlertDetails {
    pub severity: Severity,
    pub reason: String,
    /// Set where exactly one partition is at fault.
    pub partition: Option<i32>,
    pub ranges: Vec<OffsetRange>,
}

impl AlertDetails {
    pub fn new(severity: Severity, reason: String, partitions: &[i32]) -> Self {
        let partition = if let [only] = partitions { Some(*only) } else { None };
        Self { severity, reason, partition, ranges: Vec::new() }
    }

    pub fn with_ranges(self, ranges: impl Iterator<Item = OffsetRange>) -> Self {
        let mut ranges: Vec<OffsetRange> = ranges.take(MOST_RANGES).collect();
        ranges.shrink_to_fit();
        Self { ranges, ..self }
    }

    /// Whether this loss is so much larger than an `earlier` one that whoever was told of that would misjudge the incident.
    pub(super) fn dwarfs(&self, earlier: &Self) -> bool {
        let offsets = |one: &Self| one.ranges.iter().map(|range| range.count()).fold(0, u64::saturating_add);
        !earlier.ranges.is_empty() && offsets(self) / DWARFING_FACTOR > offsets(earlier)
    }

    /// Takes a later event's reason and ranges. The earlier ranges follow those, joined where they touch.
    pub(super) fn absorb(&mut self, later: Self) {
        let mut earlier = std::mem::replace(&mut self.ranges, later.ranges);
        let covers = |new: &OffsetRange, old: &OffsetRange| {
            new.partition == old.partition && new.from <= old.from && old.to <= new.to
        };
        earlier.retain(|old| !self.ranges.iter().any(|new| covers(new, old)));
        earlier.sort_by_key(|range| (range.partition, range.from));
        earlier.dedup_by(|next, kept| {
            let touches = next.partition == kept.partition && next.from <= kept.to.plus(1);
            kept.to = if touches { kept.to.max(next.to) } else { kept.to };
            touches
        });
        self.ranges.extend(earlier.into_iter().take(MOST_RANGES.saturating_sub(self.ranges.len())));
        self.reason = later.reason;
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub kind: AlertKind,
    pub subject: Subject,
    pub state: AlertState,
    /// When the alert's condition was last evaluated.
    pub at: Timestamp,
    /// When the alert fired or, until it has, when it went pending.
    pub since: Timestamp,
    /// Shared, since each sweep reports every open alert anew.
    pub details: Arc<AlertDetails>,
}

impl Alert {
    /// The id is the same when the alert fires and when it resolves, so that a receiver can match the two.
    pub fn id(&self, cluster: &str) -> String {
        self.subject.id(cluster, &format!("{} {}", self.kind.name(), self.details.severity.name()), self.since)
    }
}
