//! Recovery runs: contracts, replays, decisions and evidence.

pub mod args;
mod client;
mod command;
mod common_args;
pub mod config;
pub mod context;
mod contracts;
mod decision_json;
mod drill;
pub mod drill_view;
pub mod files;
mod ingest;
pub mod json;
pub mod metrics;
mod mismatches;
mod preflight_view;
mod repair;
mod replay;
pub mod report;
mod report_checks;
pub mod routes;
pub mod sign_off;
mod sign_off_view;
mod view;
