//! Past lag reports, alerts, events and findings.

pub mod command;
mod kind;
pub mod routes;
