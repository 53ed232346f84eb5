//! Kafka Connect: a JDBC sink's config, what its transforms make of a record, and Debezium's change events.

mod config;
pub mod debezium;
mod jdbc_url;
mod object;
mod sink;
mod transform;
mod transform_chain;

pub use config::{ConnectError, Connector};
pub use sink::{Coordinate, JdbcSink, SinkKey, SinkPlan};
pub use transform::{Fate, Message, Transforms};
