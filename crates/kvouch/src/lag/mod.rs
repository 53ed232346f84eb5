//! Groups' backlogs against their deadlines.

pub mod command;
pub mod config;
pub mod deadlines;
pub mod metrics;
mod overview;
mod point_json;
pub mod reading;
pub mod routes;
mod table;
