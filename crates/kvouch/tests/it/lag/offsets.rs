//! The arithmetic of commits and watermarks.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use kvouch_testbed::Cluster;
use kvouch_testbed::Produce;

use crate::harness::{HOLDS, Scene, VIOLATION, lag, shared};

/// The commit, the high watermark and their difference, by group and partition.
type Table = BTreeMap<(String, i32), [Option<i64>; 3]>;

pub fn kafkas_own_table(cluster: &Cluster, groups: &[&str]) -> Result<Table> {
    let bootstrap = cluster.bootstrap();
    let mut args = vec!["--bootstrap-server", &bootstrap, "--describe", "--timeout", "60000"];
    args.extend(groups.iter().flat_map(|group| ["--group", group]));
    let printed = cluster.tool("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", &args)?;
    println!("{printed}");
    let rows = printed.lines().filter_map(|line| {
        let [group, _topic, partition, commit, end, lag, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(((group.to_owned(), partition.parse().ok()?), [commit, end, lag].map(|cell| cell.parse().ok())))
    });
    Ok(rows.collect())
}

#[test]
fn offset_lag_is_what_consumer_group_command_prints_on_every_partition() -> Result<()> {
    let scene = Scene::new("oracle", 5)?;
    let kafka = scene.kafka;
    for (partition, count) in [(0, 100), (1, 37), (2, 250)] {
        kafka.produce(scene.records(count).partition(partition))?;
    }
    kafka.delete_records("oracle", 2, 120)?;
    let transaction = kafka.begin_transaction("oracle")?;
    transaction.produce(Produce::to("oracle").partition(3).count(8))?;
    transaction.commit()?;
    kafka.commit("oracle-behind", "oracle", &[(0, 13), (1, 0), (2, 200), (3, 2), (4, 0)])?;
    kafka.commit("oracle-done", "oracle", &[(0, 100), (1, 37), (2, 250), (3, 8), (4, 0)])?;
    kafka.commit("oracle-astray", "oracle", &[(0, 140), (1, 36), (2, 50), (3, 9), (4, 7)])?;
    scene.commit(&[(1, 20)])?;
    let member = kafka.consume(scene.consumer().paused())?;
    member.wait_for_partitions(5)?;

    let expected = kafkas_own_table(shared(), &["oracle", "oracle-behind", "oracle-done", "oracle-astray"])?;
    let mut reported = Table::new();
    for lag in lag(shared().bootstrap(), "--group oracle*")?.lags {
        for partition in lag.partitions {
            let figures = [partition.committed, partition.high_watermark, partition.offset_lag];
            reported.insert((lag.group_id.clone(), partition.partition), figures);
        }
    }
    assert_eq!(expected.len(), 4 * 5, "the tool's table was read in full");
    assert_eq!(reported, expected);
    Ok(())
}

#[test]
fn records_produced_and_committed_during_a_sweep_never_make_lag_negative() -> Result<()> {
    let scene = Scene::new("racing", 2)?;
    let _producer = scene.kafka.produce_steadily(scene.records(1).config("linger.ms", "0"), 200.0)?;
    let _consumer = scene.kafka.consume(scene.consumer().commit_interval(Duration::ZERO))?;
    scene.wait_for_commits(10)?;

    // Only a sweep that the consumer has overtaken since the last one shows that the race was on.
    let (mut raced, mut last_commit) = (0, None);
    let started = std::time::Instant::now();
    while raced < 25 {
        assert!(started.elapsed() < kvouch_testbed::PATIENCE, "the consumer stopped committing");
        let run = scene.lag("")?;
        let lag = run.only(HOLDS);
        for partition in lag.partitions.iter().filter(|partition| partition.committed.is_some()) {
            assert!(partition.offset_lag >= Some(0) && partition.lag >= Some(0), "{partition:?}");
        }
        raced += usize::from(lag.partition(0).committed > last_commit);
        last_commit = lag.partition(0).committed;
    }
    Ok(())
}

#[test]
fn partitions_without_a_commit_are_shown_with_what_they_retain() -> Result<()> {
    let scene = Scene::new("one-commit-of-three", 3)?;
    for (partition, count) in [(0, 10), (1, 20), (2, 30)] {
        scene.kafka.produce(scene.records(count).partition(partition))?;
    }
    scene.commit(&[(0, 6)])?;

    let run = scene.lag("")?;
    let lag = run.only(HOLDS);
    assert_eq!((lag.partition(0).lag, lag.partition(0).upper_bound), (Some(4), false));
    for (index, retained) in [(1, 20), (2, 30)] {
        let partition = lag.partition(index);
        assert_eq!(partition.status, "never_committed");
        assert_eq!((partition.committed, partition.offset_lag), (None, None));
        assert_eq!((partition.lag, partition.upper_bound), (Some(retained), true));
    }
    assert_eq!((lag.total_lag, lag.upper_bound, lag.partial), (Some(54), true, false));
    Ok(())
}

#[test]
fn without_a_commit_lag_counts_from_the_log_start() -> Result<()> {
    let scene = Scene::new("late-log-start", 2)?;
    scene.kafka.produce(scene.records(5_300).partition(1))?;
    scene.kafka.delete_records(scene.name, 1, 5_000)?;
    scene.commit(&[(0, 0)])?;

    let run = scene.lag("")?;
    let partition = run.only(HOLDS).partition(1);
    assert_eq!((partition.log_start, partition.lag), (Some(5_000), Some(300)));
    assert_eq!(partition.expired.unwrap_or(0), 0, "nothing shows that the group was meant to read those");
    Ok(())
}

#[test]
fn a_commit_beyond_the_end_is_a_violation_and_not_clamped() -> Result<()> {
    let run = Scene::backlog("beyond-the-end", 10, 25)?.lag("")?;
    let lag = run.only(VIOLATION);
    assert_eq!(lag.status, "beyond_end");
    assert_eq!((lag.partition(0).offset_lag, lag.partition(0).lag), (Some(-15), None));
    Ok(())
}
