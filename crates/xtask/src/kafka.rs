//! `cargo xtask kafka`: a broker to try kvouch on.

use anyhow::Result;
use kvouch_testbed::Cluster;

pub fn run(port: u16) -> Result<()> {
    let cluster = Cluster::builder().port(port).start()?;
    println!("Kafka {} is ready on {}", cluster.version(), cluster.bootstrap());
    crate::hold_until_interrupted()
}
