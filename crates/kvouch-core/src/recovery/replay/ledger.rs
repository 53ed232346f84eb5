//! What is stored of a replay: enough to carry on after a kill at any moment, and to follow each record to its copy.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Held;
use crate::recovery::Records;
use crate::{Offset, OffsetRange, Timestamp};

/// A replay that has not been heard of for this long has been cut off.
const SILENCE_SECONDS: f64 = 30.0;
/// A replay that was cut off carries on without a preflight for this long.
const GO_AHEAD_SECONDS: f64 = 900.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReplayState {
    Sending,
    Stopped,
    Interrupted,
    Finished,
}

impl ReplayState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sending => "sending",
            Self::Stopped => "stopped",
            Self::Interrupted => "interrupted",
            Self::Finished => "finished",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReplayProgress {
    pub state: ReplayState,
    /// Why it has stopped or was interrupted.
    pub reason: Option<String>,
    pub to_cluster: String,
    pub started_at: Timestamp,
    pub updated_at: Timestamp,
    /// Acknowledged by every in-sync replica.
    pub republished: u64,
    /// Neither republished nor held.
    pub left: u64,
    /// Among those that are left: they were on their way when it was last heard of, and may have arrived.
    pub in_doubt: u64,
    pub held: Vec<Held>,
}

/// What can be said of a replay without decisions. None of it shows that a record was processed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WeakerEvidence {
    pub republished: u64,
    /// Copies that the run's group has committed past.
    pub committed_past: Option<u64>,
    /// Those among them that have not come back to the dead-letter topic.
    pub not_back_in_dead_letter_topic: Option<u64>,
    pub back_in_dead_letter_topic: Option<u64>,
    /// Why a figure is null.
    pub unknown: Vec<String>,
}

/// The cohort's records in a batch, in its order: each entry is a partition, an offset, and how many follow on from it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sources(Vec<(i32, u64, u64)>);

impl Sources {
    pub fn push(&mut self, (partition, offset): (i32, Offset)) {
        match self.0.last_mut() {
            Some((own, first, count)) if *own == partition && *first + *count == offset.get() => *count += 1,
            _ => self.0.push((partition, offset.get(), 1)),
        }
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|(.., count)| count).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = (i32, Offset)> {
        self.0
            .iter()
            .flat_map(|&(partition, first, count)| (first..first + count).map(move |at| (partition, Offset::new(at))))
    }

    pub fn add_to(&self, records: &mut Records) {
        let range =
            |&(partition, first, count)| OffsetRange::until(partition, Offset::new(first), Offset::new(first + count));
        self.0.iter().filter_map(range).for_each(|range| records.insert_range(range));
    }
}

/// A batch that may be in its target or not. It is stored before it is sent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub topic: String,
    pub topic_id: Option<String>,
    pub partition: i32,
    pub sequence: i32,
    /// It can't lie before this.
    pub target_end: Offset,
    pub sources: Sources,
}

/// Where a batch lies.
#[derive(Debug, Clone, PartialEq)]
pub struct Placement {
    pub topic: String,
    pub partition: i32,
    pub first: Offset,
    pub sources: Sources,
}

impl Pending {
    pub fn shares_lane(&self, other: &Self) -> bool {
        self.partition == other.partition && self.topic == other.topic
    }

    pub fn at(self, first: Offset) -> Placement {
        Placement { topic: self.topic, partition: self.partition, first, sources: self.sources }
    }
}

impl Placement {
    pub fn end(&self) -> Offset {
        self.first.plus(self.sources.count())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub progress: ReplayProgress,
    /// The id and epoch under which `pending` was sent.
    pub producer: (i64, i16),
    /// A partition's are in their order, and none is sent before the one before it is acknowledged.
    pub pending: Vec<Pending>,
    /// These have arrived, but were removed from the target before their offsets were known.
    #[serde(default)]
    pub unplaced: Records,
    /// The first batch, until a stop has been undone.
    pub first_batch: Records,
    pub is_past_first_batch: bool,
    /// Only decisions that came after this can stop it.
    pub guarded_since: Timestamp,
    /// Whether it has stopped itself for what the consumer did.
    pub is_halted: bool,
    /// Whether it has stopped for records that could not be sent. Whoever lets it go on knows of those.
    pub has_met_faults: bool,
    /// The id of each topic that has had a copy.
    pub topic_ids: BTreeMap<String, String>,
    /// Where each partition of the dead-letter topic ended before the first record was sent.
    pub dead_letter_ends: Option<Vec<Offset>>,
}

impl Ledger {
    pub fn new(to_cluster: String, now: Timestamp) -> Self {
        let (reason, republished, left, in_doubt, held) = Default::default();
        let (state, started_at, updated_at) = (ReplayState::Sending, now, now);
        let (producer, pending, first_batch, is_past_first_batch, is_halted, dead_letter_ends) = Default::default();
        Self {
            progress: ReplayProgress {
                state,
                reason,
                to_cluster,
                started_at,
                updated_at,
                republished,
                left,
                in_doubt,
                held,
            },
            producer,
            pending,
            unplaced: Records::default(),
            first_batch,
            is_past_first_batch,
            guarded_since: now,
            is_halted,
            has_met_faults: false,
            topic_ids: BTreeMap::new(),
            dead_letter_ends,
        }
    }

    /// A pending batch is in its target.
    pub fn arrive(&mut self, batch: &Pending) {
        self.pending.retain(|one| !one.shares_lane(batch) || one.sequence != batch.sequence);
        self.progress.republished += batch.sources.count();
    }

    /// Whoever has undone a stop has seen what caused it, and that must not stop it again.
    pub fn carry_on(&mut self, now: Timestamp) {
        if std::mem::take(&mut self.is_halted) {
            (self.first_batch, self.is_past_first_batch, self.guarded_since) = (Records::default(), true, now);
        }
        (self.progress.state, self.progress.reason) = (ReplayState::Sending, None);
    }

    pub fn has_go_ahead(&self, now: Timestamp) -> bool {
        matches!(self.progress.state, ReplayState::Sending | ReplayState::Interrupted)
            && now.seconds_since(self.progress.updated_at) < GO_AHEAD_SECONDS
    }

    pub fn progress_at(mut self, now: Timestamp) -> ReplayProgress {
        self.progress.in_doubt = self.pending.iter().map(|batch| batch.sources.count()).sum();
        match self.progress.state {
            ReplayState::Sending if now.seconds_since(self.progress.updated_at) > SILENCE_SECONDS => ReplayProgress {
                state: ReplayState::Interrupted,
                reason: Some("its process has ended, or hangs".into()),
                ..self.progress
            },
            _ => self.progress,
        }
    }
}
