//! The kinds of group that came with Kafka 4.

use anyhow::Result;
use kvouch_testbed::{GroupKind, wait_for, wait_until};

use crate::harness::{HOLDS, Scene, lag, shared};
use crate::lag::groups::shows_members_and_owners;

/// The classic request calls such a group `Dead`.
#[test]
fn a_group_on_the_consumer_protocol_is_shown_with_its_members() -> Result<()> {
    shows_members_and_owners("new-protocol", GroupKind::Consumer, "consumer")
}

#[test]
fn a_streams_group_is_shown_with_its_member() -> Result<()> {
    let scene = Scene::new("streams-app", 2)?;
    scene.produce(30)?;
    let application = scene.kafka.consume(scene.consumer().kind(GroupKind::Streams).client_id("topology"))?;
    wait_until("the application is done", || application.status().and(Ok(scene.kafka.committed(scene.name)? == 30)))?;

    let run = scene.lag("")?;
    let lag = run.only(HOLDS);
    assert_eq!((lag.group_type.as_deref(), lag.members), (Some("streams"), Some(1)));
    assert_eq!((lag.status.as_str(), lag.total_lag), ("caught_up", Some(0)));
    for partition in &lag.partitions {
        assert!(partition.owner.as_ref().is_some_and(|owner| owner.client_id.starts_with("topology")));
    }

    drop(application);
    scene.produce(12)?;
    assert_eq!(scene.lag("")?.only(HOLDS).total_lag, Some(12));
    Ok(())
}

#[test]
fn a_share_group_has_the_lag_that_the_broker_gives() -> Result<()> {
    let scene = Scene::new("shared-queue", 1)?;
    scene.produce(30)?;
    let member = scene.kafka.consume(scene.consumer().kind(GroupKind::Share).stuck_after(30))?;
    wait_until("the member is done", || Ok(member.status()?.consumed == 30))?;
    scene.produce(45)?;
    let brokers_own = wait_for("the broker has stored the acknowledgements", || {
        Ok(scene.kafka.share_offsets(scene.name, scene.name)?.remove(&0).filter(|offsets| offsets.lag == Some(45)))
    })?;

    // By name, and found through a listing.
    for run in [scene.lag("")?, lag(shared().bootstrap(), "--group shared-queu?")?] {
        let lag = run.only(HOLDS);
        assert_eq!((lag.group_type.as_deref(), lag.members), (Some("share"), Some(1)));
        assert_eq!((lag.total_lag, lag.partition(0).lag), (brokers_own.lag, brokers_own.lag));
    }
    Ok(())
}
