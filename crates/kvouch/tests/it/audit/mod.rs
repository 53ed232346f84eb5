//! `kvouch audit`, on receipts from the Java interceptors in real clients.

mod clean;
mod content;
mod frameworks;
mod init;
mod latency;
mod lost;
mod partial;
pub mod pipeline;
pub mod report;
mod retention;
mod skipped;
mod transport;
mod usage;
