//! Compares a topic with its copy, and names the records that differ. The rules say which offsets to read, and see only
//! hashes of the records. A [`Comparison`] goes through these steps:
//!
//! 1. The engine reads the target's bounds, then the source's, so that all that the target holds is in the source.
//! 2. A survey sums each partition's records by window of time (`digest`). It is left out if the partition counts
//!    differ, or if a server has little to read.
//! 3. A round collects the records of the unequal windows (`collect`), sorts them by hash, on disk if need be, and
//!    pairs them (`join`, or `last_values` for compacted topics). `explain` and `order` turn the result into findings.
//! 4. More rounds follow if that one read too little: the windows that a displaced record has crossed, or the source
//!    of a record that only the target seems to have.
//!
//! A server repeats this with a [`MirrorState`], so that each comparison reads only what the last one left open.

mod collect;
mod comparison;
mod deleted_copies;
mod digest;
mod entry;
mod explain;
mod headers;
mod input;
mod join;
mod key_order;
mod last_values;
mod mirror;
mod naming;
mod order;
mod pairing;
mod progress;
mod replays;
mod report;
mod scan;
mod side;
mod windows;

pub use self::collect::{Collector, RecordHashes};
pub use self::comparison::{Comparison, NextStep};
pub use self::deleted_copies::DeletedCopies;
pub use self::digest::Digest;
pub use self::headers::HeaderSketch;
pub use self::input::{DiffParams, Log};
pub use self::mirror::{MirrorReport, MirrorState, MirrorStatus, MirrorUpdate};
pub use self::naming::{Naming, NamingError, TopicNames, TopicPair, is_internal};
pub use self::progress::Progress;
pub use self::report::{Cause, ComparisonResult, Finding, Position};
pub use self::side::{Side, Sides};
