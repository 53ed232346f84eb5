//! Consumer lag: will each group's backlog be processed before its deadline?
//!
//! A [`Monitor`] takes one [`GroupSample`] after another. It returns a [`TopicReport`] for each topic of the group, and
//! the alerts that changed. `docs/reference/lag.md` explains the rules to users. A sample goes through these steps:
//!
//! 1. `backlog` works out what waits on each partition, and `progress` what has changed since the last sample.
//! 2. `group` measures each member's `speed`, and divides it among the member's partitions (`sharing`).
//! 3. `judge` decides whether each partition is at risk, from a `forecast` of when its records will be reached.
//! 4. `roll_up`, `coverage` and `explain` make the report, and `alerting` updates the alerts.

mod alerting;
mod arrivals;
mod backlog;
mod config_mistakes;
mod coverage;
mod deadlines;
mod deletion;
mod explain;
mod first_commit;
mod forecast;
mod former_slas;
mod group;
mod hidden;
mod job_cycle;
mod judge;
mod judgement;
mod loss_detector;
mod meter;
mod monitor;
mod open_deadline;
mod policy;
mod progress;
mod report;
mod reset_search;
mod rhythm;
mod roll_up;
mod sample;
mod sharing;
mod size_limit;
mod skip_signs;
mod sla_limits;
mod speed;
mod stored_losses;
mod times;
mod topic;

pub use arrivals::{AgeSource, Arrivals, Mark};
pub use config_mistakes::{ConfigMistake, mistakes_in_route, mistakes_in_slas};
pub use deadlines::{Due, RecordDeadlines};
pub use first_commit::is_made_up;
pub use former_slas::KnownSlas;
pub use monitor::Monitor;
pub use policy::{CountFrom, Policies, Policy, Rule};
pub use report::{Cause, Eta, Findings, Loss, Miss, PartitionReport, Status, TopicReport, Verdict, words};
pub use reset_search::{LoggedCommit, ResetSearch};
pub use sample::{
    Commit, GroupSample, GroupType, Head, Hidden, Owner, PartitionSample, Presence, Reset, Retention, SizeLimit,
    TopicSample,
};
pub use sla_limits::SlaLimits;
pub use stored_losses::StoredLosses;
pub use times::{RecordTimes, credible};
