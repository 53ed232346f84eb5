//! `--watch`: history that carries from one poll to the next, and a clean end.

use anyhow::Result;
use kvouch_testbed::{Signal, Topic};

use crate::harness::Scene;

#[test]
fn a_paused_consumer_stalls_and_recovers_when_it_resumes() -> Result<()> {
    let scene = Scene::backlog("pause-and-resume", 300, 0)?;
    let consumer = scene.kafka.consume(scene.consumer().paused())?;
    consumer.wait_for_partitions(1)?;
    let watch = scene.watch("--sla 1h --stall-after 3s")?;

    assert_eq!(watch.next()?.verdict(), ("waiting", None));
    assert_eq!(watch.until("a verdict", |lag| lag.at_risk.is_some())?.verdict(), ("stalled", Some(true)));
    consumer.resume()?;
    let lag = watch.until("the end of the backlog", |lag| lag.total_lag == Some(0))?;
    assert_eq!(lag.verdict(), ("caught_up", Some(false)));
    assert!(lag.partition(0).last_progress_at.is_some());
    Ok(())
}

#[test]
fn history_starts_over_when_a_topic_is_deleted_and_created_again() -> Result<()> {
    let scene = Scene::backlog("reborn", 1_000, 100)?;
    let kafka = scene.kafka;
    // A request may be under way while kvouch is held still.
    let watch = scene.watch("--timeout 2m")?;
    let old_id = watch.next()?.topic_id;
    assert_eq!(old_id.as_ref(), kafka.topics()?.get(scene.name));
    scene.commit(&[(0, 200)])?;
    watch.until("progress", |lag| lag.partition(0).last_progress_at.is_some())?;

    // By name alone, the new topic would look like 500 more records done.
    watch.between_polls(|| {
        kafka.delete_topic(scene.name)?;
        kvouch_testbed::wait_until("the commits are gone", || Ok(kafka.commits(scene.name)?.is_empty()))?;
        // Under ZooKeeper the name stays taken for a moment after the topic has left the metadata.
        kvouch_testbed::wait_until("the name is free", || Ok(kafka.create_topic(Topic::new(scene.name, 1)).is_ok()))?;
        scene.produce(2_000)?;
        scene.commit(&[(0, 700)])
    })?;

    let lag = watch.until("the new topic", |lag| lag.topic_id != old_id && lag.total_lag == Some(1_300))?;
    assert_eq!(lag.topic_id.as_ref(), kafka.topics()?.get(scene.name));
    assert_eq!((lag.status.as_str(), &lag.partition(0).last_progress_at), ("waiting", &None));
    assert_eq!((lag.throughput_msgs_s.unwrap_or(0.0), lag.drain_eta_seconds), (0.0, None));
    Ok(())
}

#[test]
fn sigint_and_sigterm_end_a_watch_cleanly() -> Result<()> {
    let scene = Scene::backlog("interrupted", 10, 10)?;
    for signal in [Signal::INT, Signal::TERM] {
        let watch = scene.watch("")?;
        watch.next()?;
        watch.next()?;
        assert_eq!(watch.stop(signal)?.code(), Some(0), "{signal:?}");
    }
    Ok(())
}
