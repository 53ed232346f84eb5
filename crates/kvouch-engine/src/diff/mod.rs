//! Is a topic's copy complete? Reads both for the rules of a comparison.

mod bounds;
mod compare;
mod differ;
mod visitors;

pub use self::bounds::{CutOver, Look};
pub use self::differ::{CopyError, CopyOptions, Differ, MirrorNames};
pub(crate) use self::visitors::ChecksumVisitor;
pub use self::visitors::Likeness;
