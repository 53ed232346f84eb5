//! What the engine tells a comparison of its settings and the logs.

use super::Side;
use crate::lag::Commit;
use crate::log::{Bounds, Leadership, Period};
use crate::{Offset, Text, Timestamp};

/// The offsets of one partition of either side.
#[derive(Debug, Clone)]
pub struct Log {
    pub bounds: Result<Bounds, Text>,
    /// The timestamp of the partition's first record.
    pub first_at: Option<Timestamp>,
    /// The offset at which reading starts, since earlier records are too old for the period.
    pub read_from: Offset,
    /// The commit of the group that is to move from the source to the target.
    pub commit: Commit,
    /// Since a server's last comparison.
    pub leadership: Leadership,
}

#[derive(Debug, Clone, Copy)]
pub struct DiffParams {
    /// A time just before the target's bounds were read.
    pub now: Timestamp,
    /// How long a record may wait for its copy before it counts as missing.
    pub grace_seconds: f64,
    pub period: Period,
    /// Whether only each key's last value counts, as on a compacted topic. If none, compacted offsets in the source decide.
    pub by_key: Option<bool>,
    /// Whether the target is known to set its own timestamps, as with `LogAppendTime`.
    pub restamps: bool,
    /// Whether to check what a group would skip or read again if it moved to the target.
    pub cut_over: bool,
}

impl DiffParams {
    /// The period by a side's own timestamps. A target that stamps records anew may have got them at any later time.
    pub(super) fn period_of(&self, side: Side) -> Period {
        Period { until: self.period.until.filter(|_| side == Side::Source || !self.restamps), ..self.period }
    }
}
