//! Latency, made by stamping records in the past or the future.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::pipeline::{Pipeline, application};
use super::report::span;
use crate::harness::{HOLDS, HOUR, MINUTE, VIOLATION, now_ms};

#[test]
fn late_records_are_named() -> Result<()> {
    let pipeline = Pipeline::new("audit-late")?;
    let producer = application().producer(&pipeline.producer())?;
    producer.send(pipeline.records(10))?;
    let late = producer.send(pipeline.records(4).aged(HOUR))?;
    producer.send(pipeline.records(10))?;
    producer.close()?;
    pipeline.read("reader", 24)?;
    let at_most = (now_ms() - late[0].timestamp_ms) as f64 / 1000.0;

    let audit = pipeline.audit("--latency-objective 30m")?;
    let finding = &audit.expect(VIOLATION, &[&format!("late {}", span(&late))]).findings[0];
    assert_eq!((finding["client_id"].as_str(), finding["upper_bound"].as_bool()), (Some("reader"), Some(false)));
    assert!((3600.0..=at_most).contains(&finding["latency_seconds"].as_f64().context("no latency")?));
    assert_eq!(audit.summary["clock_skew"], false);
    pipeline.audit("--latency-objective 2h")?.expect(HOLDS, &[]);
    pipeline.audit("--latency-objective 30m --since 30m")?.expect(HOLDS, &[]);
    Ok(())
}

#[test]
fn negative_latency_is_counted_and_flagged_and_not_clamped() -> Result<()> {
    let pipeline = Pipeline::new("audit-skew")?;
    pipeline.write(pipeline.records(5))?;
    let early = pipeline.write(pipeline.records(7).timestamps(SystemTime::now() + 30 * MINUTE, Duration::ZERO))?;
    pipeline.read("reader", 12)?;
    let at_most = (now_ms() - early[0].timestamp_ms) as f64 / 1000.0;

    let audit = pipeline.audit("")?;
    assert_eq!(audit.expect(HOLDS, &[]).summary["clock_skew"], true);
    let last_window = audit.windows.last().context("no window")?;
    for latency in [&audit.summary["groups"][0]["latency"], &audit.client("reader")["latency"], &last_window["latency"]]
    {
        assert_eq!(latency["negative"], early.len());
        assert!((-1800.0..=at_most).contains(&latency["min_seconds"].as_f64().context("no latency")?), "{latency}");
    }
    Ok(())
}
