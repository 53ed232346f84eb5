//! Did every record arrive, once and on time? Reads a topic, its groups and its receipts for the audit's rules.

mod auditor;
pub(crate) mod round;
mod visitors;

pub use self::auditor::{AuditFailure, Auditor, millis};
