//! A monitor with no history of its own learns from the broker when each part of a backlog was written.

use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::harness::{HOUR, Lag, MINUTE, Scene};

/// The first verdict, under an SLA of 10 hours, on a backlog whose head has half an hour left and is done in minutes.
/// Behind it waits a burst that takes 100 minutes.
fn verdict_on_a_burst(name: &'static str, burst_age: Duration) -> Result<Lag> {
    let scene = Scene::new(name, 1)?;
    let head_at = SystemTime::now() - 10 * HOUR + 30 * MINUTE;
    scene.kafka.produce(scene.records(1_000).timestamps(head_at, Duration::from_secs(1)))?;
    scene.kafka.produce(scene.records(60_000).size(10).aged(burst_age))?;
    scene.produce(100)?;
    let _consumer = scene.kafka.consume(scene.consumer().rate(10.0))?;
    scene.wait_for_commits(1)?;

    let lag = scene.watch("--sla 10h")?.until("a verdict", |lag| lag.at_risk.is_some())?;
    assert!(lag.remaining_budget_seconds > Some(600.0), "the head is in time");
    assert!(lag.drain_eta_seconds > lag.remaining_budget_seconds, "the head's deadline can't tell the cases apart");
    Ok(lag)
}

#[test]
fn an_old_burst_deep_in_the_backlog_is_at_risk_while_the_head_is_in_time() -> Result<()> {
    let lag = verdict_on_a_burst("old-burst", 9 * HOUR + 10 * MINUTE)?;
    assert_eq!((lag.at_risk, lag.cause.as_deref()), (Some(true), Some("too_slow")));
    Ok(())
}

#[test]
fn a_recent_burst_deep_in_the_backlog_is_in_time() -> Result<()> {
    assert_eq!(verdict_on_a_burst("recent-burst", 10 * MINUTE)?.verdict(), ("draining", Some(false)));
    Ok(())
}
