//! Runs in which nothing goes wrong, however eventful they are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kvouch_testbed::{Seen, Settings, Topic, wait_until};

use super::pipeline::{Pipeline, application, finish};
use super::report::Audit;
use crate::harness::{HOLDS, MINUTE, shared};

const WINDOW_MS: i64 = 15_000;

fn per_window(records: &[Seen]) -> BTreeMap<i64, u64> {
    let mut counts = BTreeMap::new();
    for record in records {
        *counts.entry(record.timestamp_ms / WINDOW_MS * WINDOW_MS).or_default() += 1;
    }
    counts
}

fn reported_per_window(audit: &Audit, key: &str) -> Result<BTreeMap<i64, u64>> {
    let mut counts = BTreeMap::new();
    for window in &audit.windows {
        let start: Timestamp = window["start"].as_str().context("a window has no start")?.parse()?;
        if let Some(count @ 1..) = window[key].as_u64() {
            assert_eq!(counts.insert(start.as_millisecond(), count), None, "a window is reported twice");
        }
    }
    Ok(counts)
}

fn rebalances_and_aborts(name: &'static str, protocol: impl Fn(Settings) -> Settings) -> Result<()> {
    let pipeline = Pipeline::on(shared(), name, Topic::new(name, 2))?;
    let start = SystemTime::now() - 10 * MINUTE;
    let records = |count, minute| pipeline.records(count).timestamps(start + minute * MINUTE, Duration::from_secs(2));
    let member = |id| {
        let settings = pipeline.consumer(id).with("isolation.level", "read_committed").with("max.poll.records", 7);
        pipeline.join(&protocol(settings.with("kvouch.interval.ms", 1000)))
    };
    let producer = application().producer(&pipeline.producer().with("transactional.id", name))?;
    let mut committed = producer.commit(records(40, 0))?;
    let mut aborted = producer.abort(records(20, 1))?;
    committed.extend(producer.commit(records(40, 2))?);

    // The first member leaves with records that it has not committed.
    let first = member("first")?;
    let mut received = first.take(10)?;
    first.commit()?;
    received.extend(first.take(10)?);
    first.close()?;

    let second = member("second")?;
    received.extend(second.take(10)?);
    let third = member("third")?;
    wait_until("the members share the partitions", || {
        received.extend([second.poll()?, third.poll()?].concat());
        Ok(second.positions()?.len() == 1 && third.positions()?.len() == 1)
    })?;
    committed.extend(producer.commit(records(30, 4))?);
    aborted.extend(producer.abort(records(10, 5))?);
    producer.close()?;
    pipeline.wait_for_markers()?;
    wait_until("every record is received", || {
        received.extend([second.poll()?, third.poll()?].concat());
        Ok(committed.iter().all(|record| received.contains(record)))
    })?;
    third.commit()?;
    finish(second, 0)?;
    third.close()?;

    let audit = pipeline.audit("")?;
    audit.expect_verdict(HOLDS);
    let mut once = BTreeSet::new();
    let repeated: BTreeSet<_> = received.iter().filter(|&record| !once.insert(record)).collect();
    assert!(repeated.len() >= 10 && audit.findings.iter().all(|one| one["kind"] == "redelivered"));
    assert_eq!(committed.iter().filter(|record| audit.names(record)).collect::<BTreeSet<_>>(), repeated);
    assert_eq!(audit.summary["redelivered"], repeated.len());
    assert_eq!(audit.totals(), [committed.len(), committed.len(), received.len()].map(Some));
    assert_eq!([&audit.summary["aborted"], &audit.summary["markers"]], [aborted.len(), 10]);
    for (key, records) in
        [("produced", &committed), ("logged", &committed), ("aborted", &aborted), ("consumed", &received)]
    {
        assert_eq!(reported_per_window(&audit, key)?, per_window(records), "{key}");
    }
    Ok(())
}

#[test]
fn rebalances_and_aborts_leave_only_true_redeliveries_and_windows_that_add_up() -> Result<()> {
    // Members learn of a rebalance from a heartbeat.
    rebalances_and_aborts("audit-classic", |settings| settings.with("heartbeat.interval.ms", 200))
}

#[test]
fn kafka4_rebalances_and_aborts_leave_only_true_redeliveries_under_the_consumer_protocol() -> Result<()> {
    rebalances_and_aborts("audit-modern", |settings| settings.with("group.protocol", "consumer"))
}

#[test]
fn a_group_that_starts_at_latest_has_not_skipped_earlier_records() -> Result<()> {
    let pipeline = Pipeline::new("audit-latest")?;
    let before = pipeline.write(pipeline.records(17))?;
    let consumer = pipeline.join(&pipeline.consumer("newcomer").with("auto.offset.reset", "latest"))?;
    wait_until("it stands at the end", || Ok(consumer.poll()?.is_empty() && !consumer.positions()?.is_empty()))?;
    let after = pipeline.write(pipeline.records(5))?;
    assert_eq!(finish(consumer, 5)?, after);

    let audit = pipeline.audit("")?;
    assert_eq!(audit.expect(HOLDS, &[]).totals(), [22, 22, 5].map(Some));
    assert!(audit.summary["notes"].to_string().contains(&before.len().to_string()), "a note counts what is left out");
    Ok(())
}
