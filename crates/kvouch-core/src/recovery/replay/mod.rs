//! The rules of a replay: what is added to a record, what stands in its way, and how far it has got.

pub mod headers;
mod held;
mod ledger;
mod newer;
mod preflight;
mod settled;

pub use self::held::{Held, Hold, Holds};
pub use self::ledger::{Ledger, Pending, Placement, ReplayProgress, ReplayState, Sources, WeakerEvidence};
pub use self::newer::{KeyMark, NewerKeys};
pub use self::preflight::{Concern, Hazard, Preflight, Share};
pub use self::settled::SettledKeys;

use super::{Records, SourceRange};

const MOST_RANGES: usize = 1000;

fn first_ranges(records: &Records) -> Vec<SourceRange> {
    records.ranges().take(MOST_RANGES).map(Into::into).collect()
}
