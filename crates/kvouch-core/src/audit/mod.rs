//! Delivery audits: compares a log with its clients' receipts, and names the records that were lost, skipped, repeated
//! or late.
//!
//! A receipt is a client's periodic report of the offsets that it has produced or received (`docs/reference/formats.md`). An
//! audit goes through these steps:
//!
//! 1. The engine reads the groups' commits and members, then the receipts, then the members that have left, then the
//!    log. In this order, each is later than what it must explain.
//! 2. The receipts are gathered in [`TopicReceipts`]. Each entry of a receipt becomes a claim on some offsets.
//! 3. A [`RunBuilder`] reduces the log to offset runs, cut wherever a claim begins or ends, so that all records of a
//!    run share one result. The rules judge runs, never single records.
//! 4. `claims` checks each claim's checksums against the log. `production` then judges the producers, and `delivery`
//!    each group.
//!
//! [`Audit`] does this once. A server applies the same rules in rounds, in [`continuous`].

mod checksum;
mod claims;
pub mod continuous;
mod delivery;
mod duplicates;
mod error;
mod evidence;
mod findings;
mod gap_bound;
mod input;
mod judge;
mod latency;
mod offset_run;
pub mod pipeline;
mod production;
pub mod receipt;
mod remarks;
mod report;
mod roster;
mod session;

pub use self::checksum::Sums;
pub use self::duplicates::EventOccurrence;
pub use self::error::AuditError;
pub use self::evidence::{ReceiptCounts, TopicReceipts};
pub use self::findings::{Cause, Finding};
pub use self::input::{AuditParams, Group, GroupCommit, Log};
pub use self::judge::Audit;
pub use self::latency::{Latency, bucket_of};
pub use self::offset_run::{RecordState, RunBuilder, Writer};
pub use self::remarks::{cannot_know, notes};
pub use self::report::{ClientReport, GroupReport, Report, Window};
pub use self::roster::Roster;
pub use self::session::Role;
