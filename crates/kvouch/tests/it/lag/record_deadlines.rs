//! `--deadline-field`: the deadline that each record carries, and the offsets that will miss it.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp, tz};
use kvouch_testbed::{Cluster, Produce, Record, Topic, api};
use serde_json::json;

use crate::harness::{HOUR, Lag, Scene, VIOLATION, Watch};

const BY_HEADER: &str = "--deadline-field header:due-at --sla 24h";

/// A whole second, so that every way to write it means the same instant.
fn in_hours(hours: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(Timestamp::now().as_second() + hours * 3600)
}

fn due_in(hours: i64, records: Produce) -> Produce {
    records.header("due-at", &in_hours(hours).to_string())
}

/// Each miss as its partition, and its first and last offset.
fn misses(lag: &Lag) -> Vec<(i32, u64, u64)> {
    let mut misses: Vec<_> = lag.misses.iter().map(|miss| (miss.partition, miss.from, miss.to)).collect();
    misses.sort_unstable();
    misses
}

#[test]
fn a_deadline_is_read_from_a_header_the_key_or_the_value_as_rfc_3339_or_epoch_time() -> Result<()> {
    let scene = Scene::new("deadline-forms", 2)?;
    let (past, future) = (in_hours(-2), in_hours(100));
    // Each field makes other offsets late, and alternates between the forms.
    let record = |offset: u64| {
        let due = |late: [u64; 2]| if late.contains(&offset) { past } else { future };
        let (header, key, value) = (due([2, 3]), due([4, 5]), due([7, 8]));
        let (header, key, value) = match offset % 2 {
            0 => (header.to_string(), key.as_millisecond().to_string(), json!(value.as_second())),
            _ => (
                header.as_second().to_string(),
                key.display_with_offset(tz::offset(9)).to_string(),
                json!(value.to_string()),
            ),
        };
        let value = json!({ "request": { "due": value } }).to_string();
        Record { key: Some(key), value: Some(value), headers: vec![("due-at".into(), header)], timestamp_ms: None }
    };
    scene.kafka.produce(scene.records(0).records((0..10).map(record).collect()).partition(1).codec("zstd"))?;
    scene.commit(&[(0, 0), (1, 1)])?;

    for (field, from, to) in [("header:due-at", 2, 3), ("key", 4, 5), ("value:/request/due", 7, 8)] {
        let run = scene.lag(&format!("--deadline-field {field} --sample 0s"))?;
        let lag = run.only(VIOLATION);
        assert_eq!(misses(lag), [(1, from, to)], "{field}");
        assert_eq!((lag.records_missing_deadline, lag.records_without_deadline), (Some(2), Some(0)), "{field}");
        assert_eq!(lag.misses[0].due_at, past);
        let late_by = 7200.0..=Timestamp::now().duration_since(past).as_secs_f64() + 1.0;
        assert!(late_by.contains(&lag.misses[0].late_by_seconds), "{field}");
    }
    Ok(())
}

#[test]
fn an_urgent_record_behind_a_long_backlog_is_named_before_it_is_late() -> Result<()> {
    let scene = Scene::new("urgent-request", 1)?;
    scene.kafka.produce(due_in(500, scene.records(60_000).size(10)))?;
    scene.kafka.produce(due_in(1, scene.records(1)))?;
    scene.kafka.produce(due_in(500, scene.records(100)))?;
    let _consumer = scene.kafka.consume(scene.consumer().rate(5.0))?;
    scene.wait_for_commits(1)?;

    // The consumer needs over three hours, and has one.
    let lag = scene.watch(BY_HEADER)?.until("a verdict", |lag| lag.at_risk.is_some())?;
    assert_eq!((lag.at_risk, misses(&lag)), (Some(true), vec![(0, 60_000, 60_000)]));
    assert!(lag.misses[0].due_at > Timestamp::now() && lag.misses[0].late_by_seconds > 0.0);
    Ok(())
}

#[test]
fn only_an_absent_deadline_falls_back_to_the_sla() -> Result<()> {
    let scene = Scene::new("deadline-fallback", 1)?;
    let old = |count| scene.records(count).aged(30 * HOUR);
    let batches = [
        due_in(100, old(2)),                             // 0-1: past the SLA, but their own deadline beats it
        old(3),                                          // 2-4
        old(1).header("due-at", "next Tuesday"),         // 5: unreadable, and so not known to be late
        scene.records(4),                                // 6-9: within the SLA
        scene.records(1).header("due-at", "2020-01-01"), // 10: a bare date is not guessed at
    ];
    batches.into_iter().try_for_each(|batch| scene.kafka.produce(batch))?;
    scene.commit(&[(0, 0)])?;

    let run = scene.lag(&format!("{BY_HEADER} --sample 0s"))?;
    let lag = run.only(VIOLATION);
    assert_eq!((misses(lag), lag.records_without_deadline), (vec![(0, 2, 4)], Some(9)));
    Ok(())
}

#[test]
fn aborted_records_have_no_deadline_to_miss() -> Result<()> {
    let scene = Scene::new("deadline-aborted", 1)?;
    scene.kafka.produce(due_in(100, scene.records(2)))?;
    let aborted = scene.kafka.begin_transaction("deadline-aborted")?;
    aborted.produce(due_in(-1, scene.records(3)))?;
    aborted.produce(scene.records(2))?;
    aborted.abort()?;
    let committed = scene.kafka.begin_transaction("deadline-committed")?;
    committed.produce(due_in(-1, scene.records(2)))?;
    committed.commit()?;
    scene.commit(&[(0, 0)])?;

    // Offsets 2-6 were aborted, and 7 is their marker.
    let run = scene.lag(&format!("{BY_HEADER} --sample 0s"))?;
    let lag = run.only(VIOLATION);
    assert_eq!(misses(lag), [(0, 8, 9)]);
    assert_eq!((lag.records_missing_deadline, lag.records_without_deadline), (Some(2), Some(0)));
    Ok(())
}

#[test]
fn the_backlog_is_read_once_and_then_only_what_is_new() -> Result<()> {
    let cluster = Cluster::builder().proxied().start()?;
    let (kafka, proxy) = (cluster.driver(), cluster.node(1).proxy()?);
    let fetches = || proxy.take_counts().get(&api::FETCH).copied().unwrap_or(0);
    kafka.create_topic(Topic::new("requests", 1))?;
    // More than one Fetch can hold, so that reading it again would show in the count.
    kafka.produce(due_in(100, Produce::to("requests").count(2_000).size(20_000)))?;
    kafka.produce(due_in(-1, Produce::to("requests")))?;
    kafka.commit("erasure", "requests", &[(0, 0)])?;

    let watch = Watch::start(proxy.address(), BY_HEADER)?;
    let stays_unread = |expected: &[(i32, u64, u64)]| -> Result<()> {
        for _ in 0..3 {
            assert_eq!(misses(&watch.next()?), expected);
        }
        assert_eq!(fetches(), 0, "nothing is new");
        Ok(())
    };
    watch.until("the last record is read", |lag| !lag.misses.is_empty())?;
    let for_the_backlog = fetches();
    assert!(for_the_backlog > 2, "{for_the_backlog}");
    stays_unread(&[(0, 2_000, 2_000)])?;

    kafka.produce(due_in(-1, Produce::to("requests").count(5)))?;
    watch.until("the new records are read", |lag| lag.records_missing_deadline == Some(6))?;
    assert_eq!(fetches(), 1, "one batch is new");
    stays_unread(&[(0, 2_000, 2_005)])
}
