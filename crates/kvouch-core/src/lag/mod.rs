//! Will the backlog be done before its deadline?
//!
//! A [`Monitor`] is handed one [`GroupSample`] after another, and answers with a [`TopicReport`] for each topic of the
//! group and with the alerts that changed. `docs/lag.md` explains the rules to users.

mod arrivals;
mod backlog;
mod dues;
mod explain;
mod forecast;
mod group;
mod hidden;
mod judge;
mod meter;
mod monitor;
mod open_deadline;
mod paging;
mod policy;
mod progress;
mod report;
mod rhythm;
mod roll_up;
mod sample;
mod sharing;
mod speed;
mod topic;
mod vanishing;

pub use arrivals::{Arrivals, Mark};
pub use dues::Dues;
pub use monitor::{Findings, Monitor};
pub use policy::{Policies, Policy, Rule};
pub use report::{AgeSource, Cause, Eta, Loss, Miss, PartitionReport, Status, TopicReport, Verdict, words};
pub use sample::{
    Commit, GroupSample, GroupType, Head, Hidden, Owner, PartitionSample, Presence, Retention, TopicSample,
};
