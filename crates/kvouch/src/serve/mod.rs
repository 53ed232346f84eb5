//! `kvouch serve`, which runs every feature continuously.

mod command;
mod greeting;
mod last_routing;
mod last_store;
mod metrics;
mod paging;
mod plan;
mod router;
pub mod setup;
mod site;
mod takeover;
