//! Alerts, as every feature shows them.

pub mod json;
mod page_link;
pub mod routes;
pub mod view;
