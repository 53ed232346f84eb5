//! Alerts, as every feature shows them.

pub mod overview;
pub mod routes;
pub mod view;
