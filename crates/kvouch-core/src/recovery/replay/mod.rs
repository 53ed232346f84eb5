//! The rules of a replay: what is added to a record, what stands in its way, and how far it has got.

mod checkpoint;
pub mod headers;
mod held;
mod keys;
mod newer;
mod preflight;
mod settled;

pub use self::checkpoint::{Pending, Placement, ReplayCheckpoint, SILENCE, ServerRequest, Sources, WeakerEvidence};
pub use self::held::Holds;
pub use self::keys::{KeyId, RecordKeys};
pub use self::newer::{KeyMark, NewerKeys, Order, Overtaken};
pub use self::preflight::{Concern, LogEnds, Preflight, TopicCount, UnknownHazard};
pub use self::settled::SettledKeys;
