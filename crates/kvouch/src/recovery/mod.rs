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
mod drill_view;
pub mod files;
mod ingest;
mod json;
pub mod metrics;
mod preflight_view;
mod replay;
mod report;
pub mod routes;
mod sign_off;
mod sign_off_view;
mod unwatched;
mod view;
