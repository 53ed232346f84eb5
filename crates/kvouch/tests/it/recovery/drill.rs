//! `kvouch recovery drill`. Kafka's own client says what it has left behind.

use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use kvouch_testbed::{Cluster, Fault, Scratch, Signal, wait_until};
use serde_json::Value;

use crate::harness::{COULD_NOT_RUN, HOLDS, kvouch, run};

const PRODUCE: i16 = 0;
const DELETE_TOPICS: i16 = 20;
/// FindCoordinator, OffsetCommit, JoinGroup and ConsumerGroupHeartbeat.
const OF_GROUPS: [i16; 4] = [10, 8, 11, 68];

/// The drill's store, temporary files and working folder are all in `scratch`.
fn drill(cluster: &Cluster, scratch: &Scratch, flags: &str) -> Result<Command> {
    let (mut command, home) = (kvouch(), scratch.path().join("home"));
    std::fs::create_dir_all(&home)?;
    command.current_dir(&home).env("TMPDIR", &home).env("KVOUCH_STORE", home.join("own.db"));
    command
        .args(["recovery", "drill", "-b", &cluster.node(1).proxy()?.address().to_string()])
        .args(flags.split_whitespace());
    Ok(command)
}

fn files(scratch: &Scratch) -> Result<usize> {
    Ok(scratch.path().join("home").read_dir()?.count())
}

fn topics(cluster: &Cluster) -> Result<Vec<String>> {
    Ok(cluster.driver().topics()?.into_keys().collect())
}

#[test]
fn a_drill_writes_only_when_told_and_leaves_nothing_unless_told() -> Result<()> {
    let (cluster, scratch) = (Cluster::builder().proxied().start()?, Scratch::new()?);
    let planned = run(&mut drill(&cluster, &scratch, "")?)?;
    assert!(planned.stdout.starts_with("Plan: create kvouch-drill-") && planned.stderr.contains("--execute"));
    assert_eq!((planned.code, topics(&cluster)?.len()), (HOLDS, 0));

    cluster.node(1).proxy()?.take_counts();
    let table = run(&mut drill(&cluster, &scratch, "--execute")?)?;
    assert_eq!((table.code, table.stdout.lines().filter(|line| line.starts_with("yes")).count()), (HOLDS, 18));
    let asked = cluster.node(1).proxy()?.take_counts();
    assert!(asked.contains_key(&PRODUCE) && OF_GROUPS.iter().all(|key| !asked.contains_key(key)), "{asked:?}");
    wait_until("the topic is gone", || Ok(topics(&cluster)?.is_empty()))?;

    let kept = run(&mut drill(&cluster, &scratch, "--execute --keep -o json")?)?;
    let objects = kept.objects()?;
    let summary = objects.last().context("there is no output")?;
    assert_eq!((kept.code, &summary["agrees"], &summary["topic_deleted"]), (HOLDS, &true.into(), &false.into()));
    let verdicts = objects.iter().filter(|one| one["view"] == "verdict").map(|one: &Value| one["observed"].as_str());
    let verdicts: Vec<_> = verdicts.filter_map(|text| text?.split(':').next()).collect();
    assert_eq!(verdicts, ["proven", "failed", "inconclusive"]);
    let topic = summary["topic"].as_str().unwrap_or_default();
    assert_eq!(topics(&cluster)?, [topic]);
    let written: i64 = cluster.driver().offsets(topic)?.iter().map(|one| one.high_watermark).sum();
    assert_eq!(objects[0]["records"], written / 2, "each record of the plan, and its replay");
    assert_eq!((cluster.driver().groups()?.len(), files(&scratch)?), (0, 0));
    Ok(())
}

#[test]
fn a_drill_that_is_interrupted_or_fails_deletes_its_topic_or_says_so() -> Result<()> {
    let (cluster, scratch) = (Cluster::builder().proxied().start()?, Scratch::new()?);
    let proxy = cluster.node(1).proxy()?;
    proxy.spoil(PRODUCE, Fault::Silence);
    let mut stuck = scratch.spawn(drill(&cluster, &scratch, "--execute")?.stdout(Stdio::null()))?;
    wait_until("it tries to write", || Ok(proxy.take_counts().contains_key(&PRODUCE)))?;
    assert_eq!(topics(&cluster)?.len(), 1);
    stuck.signal(Signal::INT)?;
    assert_eq!((stuck.wait()?.code(), files(&scratch)?), (Some(COULD_NOT_RUN), 0));
    wait_until("the topic is gone", || Ok(topics(&cluster)?.is_empty()))?;

    proxy.heal();
    let failed = run(drill(&cluster, &scratch, "--execute")?.env("TMPDIR", scratch.path().join("absent")))?;
    assert!(failed.code == COULD_NOT_RUN && failed.stderr.contains("the good run: cannot write to"));
    wait_until("the topic is gone", || Ok(topics(&cluster)?.is_empty()))?;

    proxy.spoil(DELETE_TOPICS, Fault::Silence);
    let left = run(&mut drill(&cluster, &scratch, "--execute")?)?;
    assert!(left.code == COULD_NOT_RUN && left.stdout.contains("Every view agrees."));
    assert!(left.stderr.contains(&format!("topic {} may be left", topics(&cluster)?.concat())));
    Ok(())
}
