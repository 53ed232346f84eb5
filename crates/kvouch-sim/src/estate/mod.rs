//! A cluster's topics and consumer groups: the truth, of which the server sees only samples.

mod cluster;
mod generate;
mod group;
mod topic;

pub use self::cluster::Estate;
pub use self::generate::{MOST_TOPICS, generate};
pub use self::group::{Group, Incident, Position};
pub use self::topic::{Log, Topic};
