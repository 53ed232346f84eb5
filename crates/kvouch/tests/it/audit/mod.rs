//! `kvouch audit`, on receipts from real clients.

mod across_mirrors;
mod clean;
mod content;
mod coverage;
mod every_client;
mod frameworks;
mod init;
mod latency;
mod lost;
mod partial;
pub mod pipeline;
mod plugin;
mod python;
mod replays;
pub mod report;
mod retention;
mod script;
mod skipped;
mod transport;
mod usage;
