//! Delivery audits: `kvouch audit`, and the continuous audits of a server.

mod chain;
pub mod command;
pub mod config;
mod continuous_json;
pub mod init;
pub mod json;
pub mod metrics;
mod records_json;
pub mod routes;
mod view;
