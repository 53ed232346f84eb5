//! Alerts, as every feature shows them.

pub mod json;
pub mod overview;
mod page_link;
pub mod routes;
pub mod view;
