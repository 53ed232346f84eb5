//! The parts of Kafka's protocol that only unusual clusters need: leader epochs, quotas, topics without ids, tiered
//! storage, retries.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use kvouch_testbed::{Cluster, Line, Produce, Proxy, Topic, api, jars, wait_until};
use serde_json::Value;

use crate::harness::{Copies, Files, HOLDS, Scene, VIOLATION, diff, kvouch, lag, run, shared};

#[test]
fn kafka4_a_broker_that_is_cut_off_from_the_controller_is_named_and_not_believed() -> Result<()> {
    let cluster =
        Cluster::builder().nodes(2).with_controller_link().property("broker.session.timeout.ms", "12000").start()?;
    let kafka = cluster.driver();
    kafka.create_topics(&[
        Topic::assigned("__consumer_offsets", &[&[1], &[1]]).config("cleanup.policy", "compact"),
        Topic::assigned("orders", &[&[2, 1]]),
    ])?;
    kafka.produce(Produce::to("orders").count(10))?;
    kafka.commit("billing", "orders", &[(0, 10)])?;
    cluster.controller_link()?.set(Line::Cut);
    let leader_for = |node: i32| {
        let listed = Command::new("kcat")
            .args(["-LJ", "-t", "orders", "-b", &cluster.node(node).address().to_string()])
            .output()?;
        Ok::<_, anyhow::Error>(
            serde_json::from_slice::<Value>(&listed.stdout)?["topics"][0]["partitions"][0]["leader"].take(),
        )
    };
    wait_until("node 1 has taken over", || Ok(leader_for(1)? == 1))?;
    kafka.produce(Produce::to("orders").count(1000))?;
    assert_eq!(leader_for(2)?, 2, "node 2 still thinks that it leads");

    for node in [2, 1] {
        let seen = lag(cluster.node(node).address(), "")?;
        assert_eq!(seen.find("billing", "orders").total_lag, Some(1000));
        assert_eq!(
            seen.stderr.contains("cut off from the controller: broker 2"),
            node == 2,
            "only a bootstrap server is known"
        );
    }
    let replicas =
        run(kvouch().args(["replicas", "-t", "orders", "-o", "json", "-b", &cluster.node(2).address().to_string()]))?;
    let log = &replicas.objects()?[0];
    assert_eq!([&log["leader"], &log["high_watermark"]], [1, 1010]);
    assert!(replicas.stderr.contains("cut off from the controller: broker 2"));
    Ok(())
}

#[test]
fn topics_without_ids_are_read() -> Result<()> {
    let cluster =
        Cluster::builder().version("3.9.2").zookeeper().property("inter.broker.protocol.version", "2.7").start()?;
    let (kafka, events) = (cluster.driver(), Copies::new("without-ids")?);
    kafka.create_topics(&[Topic::new("orders", 1), Topic::new("A.orders", 1)])?;
    kafka.produce(events.events("orders", 0..10))?;
    kafka.produce(events.events("A.orders", (0..4).chain(5..10)))?;
    kafka.commit("billing", "orders", &[(0, 3)])?;
    diff(cluster.bootstrap(), "-t orders --target-prefix A.")?.expect(VIOLATION, &["missing source 0:4-4"]);
    let seen = lag(cluster.bootstrap(), "")?;
    seen.assert_age_is_that_of(seen.only(HOLDS), events.first_ms + 15_000);
    let features = run(kvouch().args(["doctor", "-o", "json", "-b", &cluster.bootstrap()]))?.objects()?;
    assert_eq!(features.iter().find(|one| one["feature"] == "topic_ids").map(|one| &one["status"]), Some(&"no".into()));
    Ok(())
}

#[test]
fn under_a_quota_a_comparison_is_slow_and_says_why() -> Result<()> {
    let copies = Copies::new("throttled")?;
    for topic in [&copies.source, &copies.target] {
        let records = (0..400).map(|id| kvouch_testbed::Record { value: Some("x".repeat(5000)), ..copies.event(id) });
        shared().driver().produce(Produce::to(topic).records(records.collect()))?;
    }
    let quota = "--alter --entity-type clients --entity-name throttled --add-config consumer_byte_rate=262144 --bootstrap-server";
    shared().tool("kafka.admin.ConfigCommand", &Vec::from_iter(quota.split(' ').chain([&*shared().bootstrap()])))?;
    let flags = ["diff", "-t", "throttled", "-X", "client.id=throttled", "-o", "json", "-b", &shared().bootstrap()];
    let done = run(kvouch().args(flags))?;
    assert_eq!((done.code, &done.objects()?[0]["target_records"]), (HOLDS, &400.into()));
    assert!(done.stderr.contains("a quota on the broker"));
    Ok(())
}

#[test]
fn kafka4_a_fetch_is_tried_again_after_the_errors_that_javas_client_retries() -> Result<()> {
    /// In a response of version 13 or later: where the first partition's error code is.
    const ERROR_CODE: usize = 41;
    let copies = Copies::new("retried")?;
    copies.write(0..10)?;
    copies.copy(0..10)?;
    for (name, code) in [("KAFKA_STORAGE_ERROR", 56), ("FENCED_LEADER_EPOCH", 74), ("UNKNOWN_LEADER_EPOCH", 75)] {
        let (proxy, fetches) = (Proxy::in_place_of(shared().node(1).address())?, AtomicUsize::new(0));
        proxy.tap(api::FETCH, move |_, reply| {
            if fetches.fetch_add(1, Relaxed) < 2 {
                reply[ERROR_CODE..][..2].copy_from_slice(&i16::to_be_bytes(code));
            }
        });
        assert_eq!(diff(proxy.address(), "-t retried")?.expect(HOLDS, &[]).records(), [10, 10], "{name}");
        assert!(proxy.take_counts()[&api::FETCH] >= 4, "{name}");
    }
    Ok(())
}

#[test]
fn a_named_group_that_the_service_does_not_list_is_asked_for_its_commits() -> Result<()> {
    let scene = Scene::backlog("unlisted", 10, 3)?;
    let proxy = Proxy::in_place_of(shared().node(1).address())?;
    proxy.tap(api::LIST_GROUPS, |_, reply| {
        let found = reply.windows(8).position(|bytes| bytes == b"unlisted");
        found.into_iter().for_each(|at| reply[at] = b'x');
    });
    assert_eq!(lag(proxy.address(), "-g unlisted")?.find(scene.name, scene.name).total_lag, Some(7));
    Ok(())
}

#[test]
fn kafka4_a_proxy_that_asks_for_a_new_bootstrap_is_obeyed() -> Result<()> {
    const REBOOTSTRAP_REQUIRED: i16 = 129;
    let scene = Scene::backlog("rebootstrapped", 10, 3)?;
    let (proxy, answers) = (Proxy::in_place_of(shared().node(1).address())?, AtomicUsize::new(0));
    proxy.tap(api::METADATA, move |_, reply| {
        if answers.fetch_add(1, Relaxed) == 0 {
            // In version 13, after the length and the header: no throttling, brokers, cluster id, controller or topics.
            reply.truncate(9);
            reply.extend([0, 0, 0, 0, 1, 0, 0xff, 0xff, 0xff, 0xff, 1]);
            reply.extend(REBOOTSTRAP_REQUIRED.to_be_bytes().into_iter().chain([0]));
            let length = reply.len() as u32 - 4;
            reply[..4].copy_from_slice(&length.to_be_bytes());
        }
    });
    assert_eq!(lag(proxy.address(), "-g rebootstrapped")?.find(scene.name, scene.name).total_lag, Some(7));
    Ok(())
}

#[test]
fn kafka4_tiered_records_are_compared_and_are_read_for_their_age_only_on_request() -> Result<()> {
    let (remote, events) = (Files::new()?, Copies::new("tiered")?);
    let cluster = Cluster::builder()
        .property("remote.log.storage.system.enable", "true")
        .property(
            "remote.log.storage.manager.class.name",
            "org.apache.kafka.server.log.remote.storage.LocalTieredStorage",
        )
        .property("remote.log.storage.manager.class.path", &jars::tiered_storage()?.to_string_lossy())
        .property("rsm.config.dir", &remote.path("tiered").to_string_lossy())
        .property("remote.log.metadata.manager.listener.name", "PLAINTEXT")
        .property("rlmm.config.remote.log.metadata.topic.replication.factor", "1")
        .property("rlmm.config.remote.log.metadata.topic.min.isr", "1")
        .property("rlmm.config.remote.log.metadata.topic.num.partitions", "1")
        .property("remote.log.manager.task.interval.ms", "500")
        .start()?;
    let kafka = cluster.driver();
    let tiered = Topic::new("orders", 1).config("remote.storage.enable", "true").config("local.retention.ms", "1");
    kafka.create_topics(&[tiered.config("segment.ms", "1"), Topic::new("A.orders", 1)])?;
    [0..5, 5..10].into_iter().try_for_each(|ids| kafka.produce(events.events("orders", ids)))?;
    kafka.produce(events.events("A.orders", (0..2).chain(3..10)))?;
    kafka.commit("billing", "orders", &[(0, 3)])?;
    let first_segment = cluster.node(1).data_dir().join("orders-0/00000000000000000000.log");
    wait_until("the first records are only in tiered storage", || Ok(!first_segment.exists()))?;

    diff(cluster.bootstrap(), "-t orders --target-topic A.orders")?.expect(VIOLATION, &["missing source 0:2-2"]);
    assert_eq!(lag(cluster.bootstrap(), "-g billing")?.only(HOLDS).oldest_unread_age_seconds, None);
    let seen = lag(cluster.bootstrap(), "-g billing --read-tiered")?;
    seen.assert_age_is_that_of(seen.only(HOLDS), events.first_ms + 15_000);
    Ok(())
}
