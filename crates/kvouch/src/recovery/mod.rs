//! Recovery runs: contracts, replays, decisions and evidence.

pub mod args;
mod command;
pub mod config;
pub mod context;
mod contracts;
mod counter;
mod decision_json;
mod drill;
mod drill_view;
pub mod files;
mod ingest;
pub mod metrics;
mod replay;
mod replay_view;
mod report;
pub mod routes;
mod sign_off;
mod sign_off_view;
mod unwatched;
mod view;
