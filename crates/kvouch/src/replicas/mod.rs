//! Written data that is still hidden from consumers.

pub mod command;
pub mod json;
pub mod metrics;
mod overview;
pub mod routes;
mod table;
