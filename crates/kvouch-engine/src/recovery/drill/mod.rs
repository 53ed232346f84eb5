//! Rehearses a recovery on a scratch topic.

mod consumer;
mod rehearsal;
mod sandbox;

pub use self::rehearsal::Drill;
