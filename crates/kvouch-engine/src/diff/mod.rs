//! Is a topic's copy complete? Reads both for the rules of a comparison.

mod bounds;
mod compare;
mod deleted_copies;
mod differ;
mod likeness;
mod names;
mod visitors;

pub use self::bounds::{CutOver, Look};
pub use self::differ::{CopyError, CopyOptions, Differ};
pub use self::likeness::Likeness;
pub use self::names::MirrorNames;
pub(crate) use self::visitors::ChecksumVisitor;
