//! Backlogs and commits that vanish, which is not the same as being worked off.

use anyhow::Result;
use kvouch_testbed::{Cluster, Produce, Record, Topic, wait_until};

use crate::harness::{Files, HOLDS, INCONCLUSIVE, Scene, VIOLATION, lag, shared};
use crate::serve::server::Server;

#[test]
fn a_backlog_that_retention_deleted_is_a_violation() -> Result<()> {
    let scene = Scene::backlog("all-expired", 500, 120)?;
    scene.kafka.set_config("TOPIC", scene.name, "retention.ms", "1")?;
    wait_until("retention has emptied the log", || Ok(scene.kafka.offsets(scene.name)?[0].log_start == 500))?;

    let run = scene.lag("")?;
    let lag = run.only(VIOLATION);
    assert_eq!((lag.status.as_str(), lag.total_lag, lag.expired), ("expired", Some(0), Some(380)));
    let partition = lag.partition(0);
    assert_eq!((partition.offset_lag, partition.lag, partition.expired), (Some(380), Some(0), Some(380)));
    Ok(())
}

#[test]
fn what_expired_is_counted_apart_from_what_still_waits() -> Result<()> {
    let scene = Scene::backlog("partly-expired", 500, 120)?;
    scene.kafka.delete_records(scene.name, 0, 200)?;

    let run = scene.lag("")?;
    let lag = run.only(VIOLATION);
    assert_eq!((lag.total_lag, lag.expired, lag.partition(0).offset_lag), (Some(300), Some(80), Some(380)));
    Ok(())
}

/// Takes over a minute, which is the shortest time for which Kafka keeps commits.
#[test]
fn a_group_whose_commits_expired_is_not_found_rather_than_caught_up() -> Result<()> {
    let cluster = Cluster::builder()
        .property("offsets.retention.minutes", "1")
        .property("offsets.retention.check.interval.ms", "500")
        .start()?;
    let kafka = cluster.driver();
    kafka.create_topic(Topic::new("orders", 1))?;
    kafka.produce(Produce::to("orders").count(10))?;
    kafka.commit("billing", "orders", &[(0, 4)])?;
    assert_eq!(lag(cluster.bootstrap(), "--group billing")?.only(HOLDS).total_lag, Some(6));

    wait_until("the commits have expired", || Ok(kafka.commits("billing")?.is_empty()))?;
    let run = lag(cluster.bootstrap(), "--group billing")?;
    let lag = run.only(INCONCLUSIVE);
    assert_eq!((lag.status.as_str(), lag.total_lag), ("not_found", None));
    Ok(())
}

#[test]
fn a_backlog_that_is_larger_than_retention_bytes_allows_is_at_risk() -> Result<()> {
    // All records are in one segment, which the broker does not delete by size.
    let scene = Scene::configured("oversized", 1, &[("retention.bytes", "20000")])?;
    let record = Record { value: Some("x".repeat(1000)), ..Record::default() };
    scene.kafka.produce(scene.records(0).records(vec![record; 1500]))?;
    scene.commit(&[(0, 0)])?;
    assert_eq!(scene.lag("--sla 1h --sample 0s")?.only(INCONCLUSIVE).cause, None, "a segment takes 1 GiB");
    scene.kafka.set_config("TOPIC", scene.name, "segment.bytes", "1048576")?;
    wait_until("the new limit is read", || Ok(scene.lag("--sla 1h --sample 0s")?.code == VIOLATION))?;
    assert_eq!(scene.lag("--sla 1h --sample 0s")?.only(VIOLATION).cause.as_deref(), Some("retention"));
    Ok(())
}

#[test]
fn a_command_shows_the_loss_that_a_server_with_its_store_has_seen() -> Result<()> {
    let (scene, files) = (Scene::backlog("seen-expired", 500, 120)?, Files::new()?);
    let store = format!("--store {}", files.path("kvouch.db").display());
    let server = Server::start("", &format!("-b {} --cluster main -g seen-expired {store}", shared().bootstrap()))?;
    scene.kafka.delete_records(scene.name, 0, 500)?;
    server.until("lag", &[], |lag| lag["verdict"] == "violation")?;
    scene.commit(&[(0, 500)])?;
    server.until("lag", &[], |lag| lag["status"] == "caught_up")?;

    scene.lag("")?.only(HOLDS);
    assert!(scene.lag(&store)?.only(VIOLATION).reason().contains("offsets 120-499 of partition 0 expired"));
    assert_eq!(scene.lag("--store mistyped.db")?.code, INCONCLUSIVE);
    Ok(())
}
