//! Rates, ETAs and the verdict against a deadline, with real consumers at work.

use anyhow::Result;

use crate::harness::{HOLDS, INCONCLUSIVE, Scene, VIOLATION};

#[test]
fn half_a_million_records_that_drain_fast_with_a_day_left_are_not_at_risk() -> Result<()> {
    let scene = Scene::new("large-and-fast", 1)?;
    scene.kafka.produce(scene.records(500_000).size(10))?;
    scene.commit(&[(0, 0)])?;
    let consumer = scene.kafka.consume(scene.consumer().rate(50_000.0).paused())?;
    consumer.wait_for_partitions(1)?;

    // The backlog lasts ten seconds, so kvouch is watching before the consumer starts.
    let watch = scene.watch("--sla 24h")?;
    assert_eq!(watch.next()?.total_lag, Some(500_000));
    consumer.resume()?;
    let lag = watch.until("a verdict", |lag| lag.at_risk.is_some())?;
    assert_eq!(lag.verdict(), ("draining", Some(false)));
    assert!(lag.total_lag > Some(0) && lag.throughput_msgs_s > Some(0.0));
    assert!(lag.drain_eta_seconds.is_some() && lag.drain_eta_seconds < lag.remaining_budget_seconds);

    watch.until("the end of the backlog", |lag| {
        assert_eq!(lag.at_risk, Some(false));
        lag.status == "caught_up"
    })?;
    Ok(())
}

#[test]
fn five_thousand_records_that_do_not_move_are_at_risk_with_no_eta() -> Result<()> {
    let scene = Scene::new("small-and-stuck", 1)?;
    scene.produce(5_100)?;
    let _consumer = scene.kafka.consume(scene.consumer().stuck_after(100))?;
    scene.wait_for_commits(100)?;

    let run = scene.lag("--sla 24h --sample 5s --stall-after 2s")?;
    let lag = run.only(VIOLATION);
    assert_eq!(lag.verdict(), ("stalled", Some(true)));
    assert_eq!((lag.total_lag, lag.drain_eta_seconds, lag.members), (Some(5_000), None, Some(1)));
    Ok(())
}

#[test]
fn a_sample_too_short_to_tell_is_unknown_and_not_stalled() -> Result<()> {
    let scene = Scene::backlog("first-sample", 5_000, 0)?;
    for sample in ["0s", "2s"] {
        let run = scene.lag(&format!("--sla 24h --sample {sample}"))?;
        let lag = run.only(INCONCLUSIVE);
        assert_eq!(lag.verdict(), ("waiting", None));
        assert_eq!((lag.total_lag, lag.drain_eta_seconds), (Some(5_000), None));
        assert_ne!(lag.reason(), "");
    }
    Ok(())
}

#[test]
fn without_a_deadline_a_backlog_is_reported_and_not_judged() -> Result<()> {
    let run = Scene::backlog("no-deadline", 50, 20)?.lag("")?;
    let lag = run.only(HOLDS);
    assert_eq!(lag.verdict(), ("waiting", None));
    assert_eq!((lag.total_lag, lag.throughput_msgs_s), (Some(30), None));
    Ok(())
}

#[test]
fn the_same_slow_consumer_meets_one_deadline_and_misses_another() -> Result<()> {
    let scene = Scene::new("slow-consumer", 1)?;
    scene.produce(40_000)?;
    let _consumer = scene.kafka.consume(scene.consumer().rate(20.0))?;
    scene.wait_for_commits(1)?;

    // The consumer needs over half an hour.
    let run = scene.lag("--sla 15m --sample 6s")?;
    assert_eq!(run.only(VIOLATION).verdict(), ("draining", Some(true)));
    let run = scene.lag("--sla 24h --sample 6s")?;
    assert_eq!(run.only(HOLDS).verdict(), ("draining", Some(false)));
    Ok(())
}

#[test]
fn a_deadline_that_has_passed_fails_a_backlog_but_not_an_empty_one() -> Result<()> {
    let scene = Scene::backlog("past-deadline", 10, 9)?;
    let flags = "--deadline 2020-01-01T00:00:00Z --sample 0s";
    assert_eq!(scene.lag(flags)?.only(VIOLATION).at_risk, Some(true));
    scene.commit(&[(0, 10)])?;
    assert_eq!(scene.lag(flags)?.only(HOLDS).at_risk, Some(false));
    Ok(())
}

#[test]
fn a_consumer_slower_than_its_producer_drains_what_waits_but_never_catches_up() -> Result<()> {
    let scene = Scene::new("outpaced", 1)?;
    scene.produce(1_000)?;
    let _producer = scene.kafka.produce_steadily(scene.records(1), 200.0)?;
    let _consumer = scene.kafka.consume(scene.consumer().rate(20.0))?;
    scene.wait_for_commits(1)?;

    let run = scene.lag("--sample 6s")?;
    let lag = run.only(HOLDS);
    assert!(lag.produce_msgs_s > lag.throughput_msgs_s && lag.throughput_msgs_s > Some(0.0));
    assert!(lag.drain_eta_seconds > Some(0.0));
    assert_eq!(lag.catch_up_eta_seconds, None);
    Ok(())
}

#[test]
fn the_eta_is_that_of_the_one_slow_partition() -> Result<()> {
    const SLOW: (u64, f64) = (10_000, 10.0);
    const FAST: (u64, f64) = (60_000, 1_000.0);
    let scene = Scene::new("one-slow-partition", 3)?;
    let workloads = [FAST, SLOW, FAST];
    let mut members = Vec::new();
    for (partition, (records, _)) in (0..).zip(workloads) {
        scene.kafka.produce(scene.records(records).size(10).partition(partition))?;
        members.push(scene.kafka.consume(scene.consumer().paused())?);
    }
    let held = members.iter().map(|member| member.wait_for_partitions(1)).collect::<Result<Vec<_>>>()?;
    for (member, held) in members.iter().zip(held) {
        member.set_rate(workloads[held.partitions[0] as usize].1)?;
        member.resume()?;
    }
    kvouch_testbed::wait_until("each member has committed", || Ok(scene.kafka.commits(scene.name)?.len() == 3))?;

    // The slow partition needs 1,000 s. The total backlog over the total rate would be 65 s.
    let run = scene.lag("--sla 8m --sample 8s")?;
    let lag = run.only(VIOLATION);
    let eta = lag.drain_eta_seconds.expect("an ETA");
    assert!((600.0..3_000.0).contains(&eta), "{eta}");
    assert_eq!(lag.at_risk, Some(true));
    Ok(())
}
