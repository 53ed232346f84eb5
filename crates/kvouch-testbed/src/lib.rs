//! Real Apache Kafka on loopback, for tests, the demo and benchmarks.
//!
//! Nothing here uses kvouch's own Kafka code. Set-up and expected values go through Kafka's Java client and tools, so
//! that a mistake in kvouch cannot agree with itself.
//!
//! ```no_run
//! use kvouch_testbed::{Cluster, Produce, Topic};
//!
//! # fn main() -> anyhow::Result<()> {
//! let cluster = Cluster::builder().start()?;
//! let kafka = cluster.driver();
//! kafka.create_topic(Topic::new("orders", 1))?;
//! kafka.produce(Produce::to("orders").count(100))?;
//! kafka.commit("billing", "orders", &[(0, 40)])?;
//! println!("billing is 60 behind on {}", cluster.bootstrap());
//! # Ok(())
//! # }
//! ```

mod application;
mod browser;
mod cache;
mod cap;
mod checkout;
mod cluster;
mod connect;
mod controller;
mod driver;
mod firefox;
pub mod jars;
mod jvm;
mod link;
mod mysql;
mod nginx;
mod node;
pub mod plugin;
mod port;
mod postgres;
pub mod prerequisites;
mod proxy;
pub mod python;
mod relay;
mod schema_registry;
mod scratch;
mod steady_clock;
mod surroundings;
mod wait;
mod webhook;

pub use application::{Application, Receiver, Repairs, Seen, Sender, Settings, ShopClient, Streams};
pub use browser::{Browser, ENTER, TAB};
pub use cap::{CAP_MEBIBYTES, capped, capped_command};
pub use checkout::{cargo, root};
pub use cluster::{Cluster, ClusterBuilder};
pub use connect::Connect;
pub use driver::{
    Acl, Commit, Consume, Consumer, ConsumerStatus, Driver, Events, GroupKind, Header, PartitionOffsets, Produce,
    Record, ShareOffsets, SteadyProducer, StoredRecord, Topic, Transaction,
};
pub use firefox::Firefox;
pub use mysql::{Mysql, mysql_programs};
pub use nginx::Nginx;
pub use node::Node;
pub use port::Port;
pub use postgres::Postgres;
pub use proxy::{Fault, Proxy, api};
pub use relay::{Line, Relay};
pub use schema_registry::SchemaRegistry;
pub use scratch::{Process, Scratch, Signal};
pub use steady_clock::SteadyClock;
pub use surroundings::Surroundings;
pub use wait::{PATIENCE, wait_for, wait_until};
pub use webhook::{Post, Webhook};
