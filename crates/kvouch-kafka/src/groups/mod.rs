//! Consumer groups of every kind: which there are, who is in them, and what they have committed.

mod commits;
mod coordinator_log;
pub(crate) mod heartbeat;
mod listed;
mod listing;
mod members;
mod resets;
mod roster;
pub(crate) mod state;

pub(crate) use commits::{Commits, Committed};
pub(crate) use listed::Listed;
pub(crate) use members::Membership;
