//! What every command shares in talking to a cluster.

mod bad_endpoints;
mod broker_failures;
mod footprint;
pub mod restricted;
