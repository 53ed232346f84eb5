//! `kvouch recovery replay`. What a target holds is read with the Java client and with kcat.

mod clocks;
mod dead_letters;
mod fidelity;
mod following;
mod guards;
mod kills;
mod live;
mod preflight;
mod resumption;

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use kvouch_testbed::{Cluster, Process, Produce, Record, Scratch, Topic, wait_until};
use serde_json::{Value, json};

pub use self::preflight::expect_mirror_in_preflight;
use super::incident::{self, Incident, changed};
use crate::harness::shared;

impl Incident {
    /// An incident on a topic that exists already.
    fn on(cluster: &Cluster, name: &'static str) -> Result<Self> {
        let incident = Self::blank(name)?;
        incident.configure(json!({ "/clusters/main/bootstrap_servers": cluster.bootstrap() })).map(|()| incident)
    }

    /// One partition of events, none of which replaces another.
    fn distinct(name: &'static str, events: u64) -> Result<Self> {
        let incident = Self::new(name, 0)?;
        write_events(shared(), name, 0..events).map(|()| incident)
    }

    /// One partition of events, and an empty topic `NAME.repair`.
    fn with_repair(name: &'static str, events: u64) -> Result<(Self, String)> {
        let repair = format!("{name}.repair");
        shared().driver().create_topic(Topic::new(&repair, 1))?;
        Ok((Self::distinct(name, events)?, repair))
    }

    /// Starts a run whose cohort is the first `counts` offsets of each partition.
    fn start_on(&self, id: &str, counts: &[u64], changes: Value) -> Result<()> {
        let range = |(partition, count): (usize, &u64)| json!({ "partition": partition, "from": 0, "to": count - 1 });
        let offsets: Vec<Value> = counts.iter().enumerate().filter(|(_, count)| **count > 0).map(range).collect();
        let mut all = changes;
        all["/source/offsets"] = offsets.into();
        self.start(id, counts.iter().sum(), all)
    }

    /// The progress after a replay that must end with `code`.
    #[track_caller]
    fn replay(&self, code: i32, words: &str) -> Result<Value> {
        Ok(self.ask(code, &format!("replay {words} --execute"))?["replay"].take())
    }

    fn in_background(&self, words: &str) -> Result<Process> {
        Scratch::new()?.spawn(self.command(words).stdout(Stdio::null()))
    }
}

/// An event with a business key of its own.
fn event(id: u64) -> Record {
    let value = json!({ "id": format!("e-{id}"), "sku": format!("secret-{id}") });
    Record { value: Some(value.to_string()), ..incident::event(id) }
}

fn to(topic: &str, more: Value) -> Value {
    json!({ "replay": changed(json!({ "to": { "topic": topic } }), more) })
}

fn write_events(cluster: &Cluster, topic: &str, ids: std::ops::Range<u64>) -> Result<()> {
    cluster.driver().produce(Produce::to(topic).records(ids.map(event).collect()))
}

fn ends(cluster: &Cluster, topic: &str) -> Result<Vec<u64>> {
    Ok(cluster.driver().offsets(topic)?.iter().map(|one| one.high_watermark as u64).collect())
}

/// Fails at once if the replay ends with fewer, since no more could come.
fn wait_for_copies(replay: &mut Process, cluster: &Cluster, topic: &str, count: u64) -> Result<()> {
    wait_until(&format!("{topic} has {count} records"), || {
        let ended = replay.ended()?;
        let sent = ends(cluster, topic).map(|ends| ends.iter().sum::<u64>());
        ensure!(
            ended.is_none() || sent.as_ref().is_ok_and(|sent| *sent >= count),
            "the replay ended with {ended:?}: {sent:?}"
        );
        Ok(sent.is_ok_and(|sent| sent >= count))
    })
}

fn kcat(cluster: &Cluster, args: &[&str]) -> Result<Vec<u8>> {
    let mut kcat = Command::new("kcat");
    let output = cluster
        .scratch()
        .output(kcat.args(["-q", "-b", &cluster.bootstrap(), "-X", "fetch.wait.max.ms=50"]).args(args))?;
    ensure!(output.status.success(), "kcat: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

/// As "too_large 0:3-3".
fn held(progress: &Value) -> Vec<String> {
    let each = progress["held"].as_array().into_iter().flatten();
    each.map(|one| format!("{} {}", one["reason"].as_str().unwrap_or_default(), ranges(one))).collect()
}

fn ranges(of: &Value) -> String {
    let each = of["ranges"].as_array().into_iter().flatten();
    each.map(|range| format!("{}:{}-{}", range["partition"], range["from"], range["to"])).collect::<Vec<_>>().join(" ")
}

/// A test whose group commits needs a group of its own, since a preflight reads all that the group does.
fn of_group(group: &str, mut changes: Value) -> Value {
    changes["consumer_group"] = group.into();
    changes
}
