//! Judges a run from the estate's truth, the published JSON and the bodies that receivers got. It uses no rule's code.

mod delivery;
mod expected;
mod figures;
mod judge;
mod messages;
mod objects;
mod sentence;
mod verdicts;

pub use self::judge::Oracle;
pub use self::objects::Published;
