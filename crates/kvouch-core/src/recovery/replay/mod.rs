//! The rules of a replay: what is added to a record, what stands in its way, and how far it has got.

mod checkpoint;
pub mod headers;
mod held;
mod newer;
mod preflight;
mod settled;

pub use self::checkpoint::{Pending, Placement, ReplayCheckpoint, SILENCE, ServerRequest, Sources, WeakerEvidence};
pub use self::held::Holds;
pub use self::newer::{KeyMark, NewerKeys};
pub use self::preflight::{Concern, Preflight, TopicCount, UnknownHazard};
pub use self::settled::SettledKeys;
