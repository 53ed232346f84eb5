//! How kvouch talks to Kafka. It commits nothing, and joins no group but its own. Only `create.rs`, `produce.rs`,
//! `scratch.rs` and `groups/heartbeat.rs` change a cluster.
//!
//! Kafka's message types and its "-1 for unknown" end at this crate's edge.

mod address;
mod broker;
mod cluster;
mod configs;
mod connect;
mod create;
pub mod doctor;
mod epochs;
mod error;
mod fetch;
mod groups;
mod heads;
mod metadata;
mod offsets;
mod produce;
mod properties;
pub mod records;
mod replicas;
mod scan;
mod scratch;
mod security;
mod settings;
mod sweep;
mod topology;
mod wire;

pub use address::{Address, AddressError};
pub use cluster::Cluster;
pub use configs::Storage;
pub use create::NewTopic;
pub use error::{Error, ErrorKind};
pub use groups::heartbeat::{HeartbeatReply, Member};
pub use groups::state::GroupCommits;
pub use heads::{HeadReader, ReadLimits};
pub use offsets::Found;
pub use produce::{Appended, ProducerId};
pub use properties::{Properties, PropertyError};
pub use replicas::ReplicaSweep;
pub use scan::{Meter, ScanOptions, ScanRange, SessionFailures, Sessions, Visitor, split_range};
pub use scratch::ScratchTopic;
pub use settings::Settings;
pub use sweep::{Behind, Notice, Scope, Sweep};
pub use topology::{Partition, Topic, Topology};
