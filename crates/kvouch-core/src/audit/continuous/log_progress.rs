//! How far a partition's log is ready to be read.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::{Offset, Timestamp};

/// What is known of one partition's log, for all clients.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct LogProgress {
    /// Nothing before this is audited.
    pub origin: Offset,
    /// The last stable offset in recent rounds, the oldest first.
    pub seen: VecDeque<StableOffsetSample>,
    /// Since when an open transaction has blocked reading, and the high watermark at that time.
    pub held_back: Option<(Timestamp, Offset)>,
    pub has_holes: bool,
    pub uneven: bool,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct StableOffsetSample {
    pub at: Timestamp,
    pub last_stable: Offset,
    /// Every record written by this time lies below `last_stable`.
    pub covers_until: Timestamp,
}
