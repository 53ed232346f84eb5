//! What every command shares in talking to a cluster.

mod bad_endpoints;
mod broker_failures;
mod footprint;
mod protocol;
pub mod restricted;
