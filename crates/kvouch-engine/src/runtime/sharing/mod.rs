//! Several instances on one PostgreSQL store: who holds each duty, and how the others learn its results.
//!
//! Kafka's assignment suggests who runs a job, and a PostgreSQL lock decides. Neither is trusted to fence: only the
//! epoch of the last claim can write.

mod config_alert;
mod exchange;
mod instance;
mod leases;
mod membership;
mod passed_duties;
mod scan_worker;

pub(super) use self::instance::Sharing;
