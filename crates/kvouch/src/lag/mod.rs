//! Groups' backlogs against their deadlines.

pub mod command;
pub mod config;
pub mod deadlines;
pub mod event_json;
pub mod json;
pub mod metrics;
mod overview;
mod point_json;
pub mod reading;
pub mod routes;
mod table;
