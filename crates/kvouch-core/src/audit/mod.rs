//! Joins a log with its clients' receipts, and names the records that were lost, skipped, repeated or late.
//!
//! Receipts are gathered into [`Evidence`]. The log is then read into stretches, cut wherever a receipt's run of offsets
//! begins or ends, so that all records of a stretch share one fate. The rules judge stretches, never single records.

mod checksum;
mod claims;
pub mod continuous;
mod delivery;
mod duplicates;
mod evidence;
mod findings;
mod judge;
mod latency;
pub mod pipeline;
mod production;
pub mod receipt;
mod remarks;
mod report;
mod roster;
mod session;
mod stretch;
mod witness;

pub use self::checksum::Sums;
pub use self::duplicates::Sighting;
pub use self::evidence::{Evidence, ReceiptCounts};
pub use self::findings::{Cause, Finding};
pub use self::judge::{Audit, Group, GroupCommit, Log, Terms};
pub use self::latency::{Latency, bucket_of};
pub use self::report::{ClientReport, GroupReport, Report, Window};
pub use self::roster::Roster;
pub use self::session::Role;
pub use self::stretch::{Standing, Tracer, Writer};

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error("there are more than {0} {1} to hold")]
    TooMany(String, &'static str),
    #[error(transparent)]
    Spill(#[from] crate::spill::SpillError),
}

impl AuditError {
    fn too_many(most: usize, what: &'static str) -> Self {
        Self::TooMany(crate::words::count(most as u64), what)
    }
}
