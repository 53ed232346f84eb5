//! A long-lived JVM that runs Kafka's own clients, so that a step costs no JVM start. Parallel tests can share it.

mod administration;
mod consumers;
mod events;
mod inspection;
mod producers;

use std::net::SocketAddr;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::administration::{Acl, Commit, Topic};
pub use self::consumers::{Consume, Consumer, ConsumerStatus, GroupKind};
pub use self::events::Events;
pub use self::inspection::{PartitionOffsets, ShareOffsets, StoredRecord};
pub use self::producers::{Header, Produce, Record, SteadyProducer, Transaction};
use crate::Scratch;
use crate::jvm::Jvm;
use crate::link::Link;

#[derive(Debug)]
pub struct Driver(Link);

impl Driver {
    pub(crate) fn start(scratch: &Scratch, jvm: &Jvm, bootstrap: SocketAddr) -> Result<Self> {
        Link::start(scratch, jvm.command("kvouch.testbed.Driver").arg(bootstrap.to_string()), "driver").map(Self)
    }

    fn call<T: DeserializeOwned>(&self, op: &str, args: impl Serialize) -> Result<T> {
        self.0.call(op, args)
    }
}
