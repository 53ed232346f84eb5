//! What is stored of a replay: enough to carry on after a kill at any moment, and to follow each record to its copy.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{LogEnds, Preflight};
use crate::recovery::{Hazard, Records, ReplayProgress, ReplayState};
use crate::{Offset, OffsetRange, Timestamp};

/// A replay that has not been heard of for this long has been cut off.
pub const SILENCE: Duration = Duration::from_secs(30);
/// A replay that was cut off carries on without a preflight for this long.
const PREFLIGHT_VALID_SECONDS: f64 = 900.0;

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

/// What can be said of a replay without decisions. None of it shows that a record was processed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WeakerEvidence {
    pub republished: u64,
    pub committed_past: Option<u64>,
    pub not_back_in_dead_letter_topic: Option<u64>,
    pub back_in_dead_letter_topic: Option<u64>,
    /// Why a figure is absent.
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

/// A batch that is stored before it is sent, and so may be in its target or not.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub topic: String,
    pub topic_id: Option<String>,
    pub partition: i32,
    pub sequence: i32,
    /// The end of the target's log before the batch was sent.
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
    pub fn shares_partition(&self, other: &Self) -> bool {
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
pub struct ReplayCheckpoint {
    pub progress: ReplayProgress,
    /// The id and epoch under which `pending` was sent.
    pub producer: (i64, i16),
    /// A partition's batches are in order, and each is sent only once the batch before is acknowledged.
    pub pending: Vec<Pending>,
    /// Records that have arrived, but were removed from the target before their offsets were known.
    #[serde(default)]
    pub unplaced: Records,
    /// The first batch, until a stop has been undone.
    pub first_batch: Records,
    pub is_past_first_batch: bool,
    /// Only decisions that came after this can stop the replay.
    pub guarded_since: Timestamp,
    /// Whether the replay has stopped itself for what the consumer did.
    pub is_halted: bool,
    /// Whether the replay has stopped for records that could not be sent. Whoever resumes it knows of such records.
    pub has_met_faults: bool,
    /// The id of each topic that has had a copy.
    pub topic_ids: BTreeMap<String, String>,
    /// Where each partition of the dead-letter topic ended before the first record was sent.
    pub dead_letter_ends: Option<Vec<Offset>>,
    /// None where a command drives the replay itself.
    #[serde(default)]
    pub server_request: Option<ServerRequest>,
    /// Records that come after these ends are newer than the preflight has seen.
    #[serde(default)]
    pub log_ends: LogEnds,
    #[serde(default)]
    pub latest_per_key: bool,
}

/// What a server was asked, so that its successor can go on in the same way.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ServerRequest {
    pub by: String,
    pub allow: Vec<Hazard>,
}

impl ReplayCheckpoint {
    pub fn new(to_cluster: String, now: Timestamp) -> Self {
        let (reason, republished, left, in_doubt, held, raced, superseded, allowed) = Default::default();
        let (state, started_at, updated_at) = (ReplayState::Sending, now, now);
        let progress = ReplayProgress {
            state,
            reason,
            to_cluster,
            started_at,
            updated_at,
            republished,
            left,
            in_doubt,
            held,
            raced,
            superseded,
            allowed,
        };
        Self {
            progress,
            producer: (0, 0),
            pending: Vec::new(),
            unplaced: Records::default(),
            first_batch: Records::default(),
            is_past_first_batch: false,
            guarded_since: now,
            is_halted: false,
            has_met_faults: false,
            topic_ids: BTreeMap::new(),
            dead_letter_ends: None,
            server_request: None,
            log_ends: LogEnds::default(),
            latest_per_key: false,
        }
    }

    /// A pending batch is in its target.
    pub fn arrive(&mut self, batch: &Pending) {
        self.pending.retain(|one| !one.shares_partition(batch) || one.sequence != batch.sequence);
        self.progress.republished += batch.sources.count();
    }

    /// Whoever has undone a stop has seen what caused it, and that must not stop it again.
    pub fn carry_on(&mut self, now: Timestamp) {
        if std::mem::take(&mut self.is_halted) {
            (self.first_batch, self.is_past_first_batch, self.guarded_since) = (Records::default(), true, now);
        }
        (self.progress.state, self.progress.reason) = (ReplayState::Sending, None);
    }

    /// Takes over what a preflight has found. One that was skipped has found nothing.
    pub fn follow(&mut self, plan: &Preflight) {
        if !plan.carries_on {
            // A replay that was cut off has not looked for races after its last round, so its watch starts where it did.
            let was_cut_off = matches!(self.progress.state, ReplayState::Sending | ReplayState::Interrupted);
            if !was_cut_off || self.log_ends == LogEnds::default() {
                self.log_ends = plan.log_ends.clone();
            }
            self.progress.superseded.add(&plan.superseded);
        }
    }

    /// The request of a replay that a server drives, or drove until its process ended.
    pub fn unfinished_request(&self) -> Option<&ServerRequest> {
        self.server_request.as_ref().filter(|_| self.progress.state == ReplayState::Sending)
    }

    pub fn may_skip_preflight(&self, now: Timestamp) -> bool {
        matches!(self.progress.state, ReplayState::Sending | ReplayState::Interrupted)
            && self.log_ends != LogEnds::default()
            && now.seconds_since(self.progress.updated_at) < PREFLIGHT_VALID_SECONDS
    }

    pub fn progress_at(mut self, now: Timestamp) -> ReplayProgress {
        self.progress.in_doubt = self.pending.iter().map(|batch| batch.sources.count()).sum();
        match self.progress.state {
            ReplayState::Sending if now.seconds_since(self.progress.updated_at) > SILENCE.as_secs_f64() => {
                ReplayProgress {
                    state: ReplayState::Interrupted,
                    reason: Some("its process has ended, or hangs".into()),
                    ..self.progress
                }
            }
            _ => self.progress,
        }
    }
}
