//! Real MirrorMaker 2.

use std::fs::{self, File};
use std::process::Command;

use anyhow::Result;
use kvouch_testbed::{Cluster, Process, jars};

/// MirrorMaker copies `orders` to `A.orders`, with the interceptors on its class path and `more` settings.
pub fn start_mirror_maker(source: &Cluster, target: &Cluster, more: &str) -> Result<Process> {
    let single = [
        "",
        "checkpoints.topic.",
        "heartbeats.topic.",
        "offset-syncs.topic.",
        "offset.storage.",
        "status.storage.",
        "config.storage.",
    ];
    let settings = [
        "clusters=A,B",
        &format!("A.bootstrap.servers={}", source.bootstrap()),
        &format!("B.bootstrap.servers={}", target.bootstrap()),
        "A->B.enabled=true",
        "A->B.topics=orders",
        "emit.heartbeats.enabled=false",
        "emit.checkpoints.enabled=false",
        "offset.storage.partitions=1",
        "status.storage.partitions=1",
        // MirrorMaker is killed before it has stored any position, and its successor must not wait for it.
        "offset.flush.interval.ms=600000",
        "scheduled.rebalance.max.delay.ms=0",
        &single.map(|prefix| format!("{prefix}replication.factor=1")).join("\n"),
        more,
    ];
    let (scratch, file) = (target.scratch(), target.scratch().path().join("mirror.properties"));
    fs::write(&file, settings.join("\n"))?;
    let log = File::create(scratch.path().join("mirror.log"))?;
    let class_path = std::env::join_paths([jars::interceptors()?, jars::kafka(jars::DEFAULT_KAFKA)?])?;
    let mut java = Command::new("java");
    java.args(["-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp"]).arg(class_path);
    scratch
        .spawn(java.arg("org.apache.kafka.connect.mirror.MirrorMaker").stdout(log.try_clone()?).arg(file).stderr(log))
}
