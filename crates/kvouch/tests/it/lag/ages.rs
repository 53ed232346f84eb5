//! The age of the oldest waiting record, read from the log as Kafka's Java client wrote it.

use std::time::SystemTime;

use anyhow::Result;
use kvouch_testbed::wait_for;

use crate::harness::{HOLDS, HOUR, MINUTE, Scene, VIOLATION, shared};

/// A hundred records a minute apart in one batch, with the commit in its middle.
fn reads_the_age_from_mid_batch(name: &'static str, codec: &str) -> Result<()> {
    let scene = Scene::new(name, 1)?;
    let records = scene.records(100).keys(7).header("hop", "a").header("hop", "b").codec(codec);
    scene.kafka.produce(records.timestamps(SystemTime::now() - 2 * HOUR, MINUTE))?;
    scene.commit(&[(0, 57)])?;

    let segment = shared().node(1).data_dir().join(format!("{name}-0/{:020}.log", 0));
    let dump = shared().tool("org.apache.kafka.tools.DumpLogSegments", &["--files".as_ref(), segment.as_os_str()])?;
    assert!(dump.contains("baseOffset: 0 lastOffset: 99 "), "one batch holds them all: {dump}");
    assert!(dump.to_lowercase().contains(&format!("compresscodec: {codec} ")), "the broker kept the codec: {dump}");

    let run = scene.lag("")?;
    run.assert_age_is_that_of(run.only(HOLDS), scene.kafka.read(name, 0)?[57].timestamp_ms);
    Ok(())
}

#[test]
fn an_age_is_read_from_the_middle_of_a_plain_batch() -> Result<()> {
    reads_the_age_from_mid_batch("codec-none", "none")
}

#[test]
fn an_age_is_read_from_the_middle_of_a_gzip_batch() -> Result<()> {
    reads_the_age_from_mid_batch("codec-gzip", "gzip")
}

#[test]
fn an_age_is_read_from_the_middle_of_a_snappy_batch() -> Result<()> {
    reads_the_age_from_mid_batch("codec-snappy", "snappy")
}

#[test]
fn an_age_is_read_from_the_middle_of_an_lz4_batch() -> Result<()> {
    reads_the_age_from_mid_batch("codec-lz4", "lz4")
}

#[test]
fn an_age_is_read_from_the_middle_of_a_zstd_batch() -> Result<()> {
    reads_the_age_from_mid_batch("codec-zstd", "zstd")
}

#[test]
fn with_log_append_time_the_producers_clock_is_ignored() -> Result<()> {
    let scene = Scene::configured("append-time", 1, &[("message.timestamp.type", "LogAppendTime")])?;
    scene.kafka.produce(scene.records(20).timestamps(SystemTime::now() - 5 * HOUR, MINUTE))?;
    scene.commit(&[(0, 8)])?;

    let run = scene.lag("")?;
    let lag = run.only(HOLDS);
    run.assert_age_is_that_of(lag, scene.kafka.read(scene.name, 0)?[8].timestamp_ms);
    assert!(lag.oldest_unread_age_seconds < Some(HOUR.as_secs_f64()));
    Ok(())
}

#[test]
fn a_backlog_older_than_our_history_is_overdue_at_first_sight() -> Result<()> {
    let scene = Scene::new("old-backlog", 2)?;
    scene.kafka.produce(scene.records(10).partition(0).aged(MINUTE))?;
    scene.kafka.produce(scene.records(10).partition(1).aged(72 * HOUR))?;
    scene.commit(&[(0, 0), (1, 3)])?;

    let run = scene.lag("--sla 1h --sample 0s")?;
    let lag = run.only(VIOLATION);
    run.assert_age_is_that_of(lag, scene.kafka.read(scene.name, 1)?[3].timestamp_ms);
    assert_eq!(lag.at_risk, Some(true));
    assert!(lag.remaining_budget_seconds.is_some_and(|left| left <= 0.0));
    Ok(())
}

#[test]
fn a_caught_up_consumer_of_a_quiet_topic_is_no_time_behind() -> Result<()> {
    let scene = Scene::new("quiet-topic", 1)?;
    scene.kafka.produce(scene.records(3).timestamps(SystemTime::now() - 30 * HOUR, 8 * HOUR))?;
    scene.commit(&[(0, 3)])?;

    let run = scene.lag("--sla 1m --sample 0s")?;
    let lag = run.only(HOLDS);
    assert_eq!(lag.verdict(), ("caught_up", Some(false)));
    assert_eq!((lag.total_lag, lag.oldest_unread_age_seconds), (Some(0), Some(0.0)));
    Ok(())
}

#[test]
fn a_first_record_larger_than_a_fetch_is_read_on_every_partition() -> Result<()> {
    let scene = Scene::new("large-records", 3)?;
    for (partition, hours) in [(0, 1), (1, 3), (2, 2)] {
        scene.kafka.produce(scene.records(1).size(900_000).partition(partition).aged(hours * HOUR))?;
    }
    scene.commit(&[(0, 0), (1, 0), (2, 0)])?;

    let run = scene.lag("")?;
    run.assert_age_is_that_of(run.only(HOLDS), scene.kafka.read(scene.name, 1)?[0].timestamp_ms);
    Ok(())
}

#[test]
fn in_a_compacted_log_lag_is_an_upper_bound_and_holes_are_no_loss() -> Result<()> {
    let eager = [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    let scene = Scene::configured("compacted", 1, &eager)?;
    scene.kafka.produce(scene.records(1_000).keys(5).timestamps(SystemTime::now() - 20 * HOUR, MINUTE))?;
    scene.commit(&[(0, 100)])?;
    // Its later timestamp rolls the segment, which the cleaner may then take.
    scene.kafka.produce(scene.records(1).keys(1))?;
    let survivors = wait_for("the log is compacted", || {
        Ok(Some(scene.kafka.read(scene.name, 0)?).filter(|records| records.len() <= 6))
    })?;
    assert!(survivors[0].offset > 100, "the commit is in a hole");

    let run = scene.lag("")?;
    let lag = run.only(HOLDS);
    assert_eq!((lag.partition(0).offset_lag, lag.total_lag), (Some(901), Some(901)));
    assert_eq!((lag.upper_bound, lag.partition(0).upper_bound, lag.expired), (true, true, Some(0)));
    run.assert_age_is_that_of(lag, survivors[0].timestamp_ms);
    Ok(())
}
