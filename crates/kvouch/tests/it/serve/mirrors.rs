//! Mirrors that a server compares continuously.

use anyhow::Result;
use kvouch_testbed::{Cluster, Postgres, Produce, Record, Signal, Topic, Webhook, wait_until};
use serde_json::Value;

use super::server::Server;
use crate::harness::{Copies, brief, now_ms, shared};

fn until(server: &Server, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
    server.until("mirrors", &[], wanted)
}

fn has_line(server: &Server, line: &str) -> Result<bool> {
    Ok(server.metrics()?.lines().any(|found| found == line))
}

#[test]
fn each_fault_is_told_once_although_the_server_is_killed() -> Result<()> {
    let (copies, receiver, postgres) = (Copies::new("followed")?, Webhook::start(None)?, Postgres::start()?);
    copies.write(0..10)?;
    copies.copy(0..10)?;
    let notify = format!("notify: [{{webhook: '{}'}}]", receiver.url());
    let mirror =
        "mirrors: [{source: {topic: followed}, target: {topic: A.followed}, grace: GRACE, allow: [duplicated]}]";
    let config = |grace: &str| format!("{notify}\n{}", mirror.replace("GRACE", grace));
    let mut server =
        Server::start(&config("1h"), &format!("-b {} -t followed --store {}", shared().bootstrap(), postgres.url()))?;
    assert_eq!(until(&server, |mirror| mirror["status"] == "caught_up")?["verdict"], "equal");

    copies.write(10..20)?;
    copies.copy(8..15)?;
    let copying = until(&server, |mirror| mirror["verified_records"] == 15)?;
    assert_eq!([&copying["status"], &copying["verdict"]], ["copying", "equal"], "old timestamps are not overdue");
    assert_eq!([&copying["waiting_records"], &copying["totals"]["duplicated"]], [5, 2]);
    until(&server, |mirror| mirror["delay_seconds"].as_f64().is_some_and(|delay| (2.0..600.0).contains(&delay)))?;

    server.write_config(&config("2s"))?;
    server.signal(Signal::HUP)?;
    assert_eq!(receiver.wait_for(1, true)?[0].body["alert"], "mirror_stalled");
    let labels = r#"cluster="default",topic="A.followed",source_cluster="default",source_topic="followed""#;
    assert!(has_line(&server, &format!("kvouch_mirror_stalled{{{labels}}} 1"))?);
    server.sweeps(1)?;
    server.end(Signal::KILL)?;
    copies.copy([15, 17, 18, 19])?;
    server.launch()?;
    let posts = receiver.wait_for(3, true)?;
    let told =
        posts.iter().map(|post| ["alert", "state", "outcome"].map(|key| post.body[key].as_str().unwrap_or_default()));
    let expected =
        [["mirror_stalled", "firing", ""], ["copy_differs", "firing", ""], ["mirror_stalled", "resolved", "vanished"]];
    assert_eq!(told.collect::<Vec<_>>(), expected);
    assert_eq!(until(&server, |mirror| mirror["status"] == "caught_up")?["verdict"], "different");
    assert!(has_line(&server, &format!(r#"kvouch_mirror_finding_records_total{{{labels},kind="missing"}} 1"#))?);
    assert!(has_line(&server, &format!("kvouch_mirror_verified_records_total{{{labels}}} 19"))?);
    let trail = server.api("trail", &[("type", "finding")])?;
    let findings: Vec<String> = trail["items"].as_array().into_iter().flatten().map(brief).collect();
    assert_eq!(findings, ["duplicated target 0:10-11", "missing source 0:16-16"]);
    assert_eq!(server.api("alerts", &[("is", "copy_differs")])?["items"][0]["topic"], "A.followed");

    server.write_config(&notify)?;
    server.signal(Signal::HUP)?;
    assert_eq!(receiver.wait_for(4, true)?[3].body["outcome"], "vanished");
    assert!(!server.metrics()?.contains(labels));
    Ok(())
}

#[test]
fn a_refused_or_evicted_fetch_session_is_reported_and_the_scan_goes_on() -> Result<()> {
    let (copies, full) = (
        Copies::new("sessions")?,
        Cluster::builder().property("max.incremental.fetch.session.cache.slots", "0").start()?,
    );
    let roomy = Cluster::builder().start()?;
    let clusters = [("full", &full), ("roomy", &roomy)];
    clusters.iter().try_for_each(|(_, cluster)| cluster.driver().create_topic(Topic::new("sessions", 2)))?;
    let listed =
        clusters.map(|(name, cluster)| format!("{name}: {{bootstrap_servers: '{}'}}", cluster.bootstrap())).join(", ");
    let mirror = "{source: {cluster: full, topic: sessions}, target: {cluster: roomy, topic: sessions}}";
    let server = Server::start(&format!("clusters: {{{listed}}}\nmirrors: [{mirror}]"), "")?;
    let step = |first: i64, count: i64| {
        clusters
            .iter()
            .try_for_each(|(_, cluster)| cluster.driver().produce(copies.events("sessions", first..first + count)))?;
        until(&server, |mirror| mirror["verified_records"] == first + count && mirror["verdict"] == "equal").map(drop)
    };
    let failures = |cluster: &str, cause: &str, count: u32| {
        has_line(
            &server,
            &format!(r#"kvouch_fetch_session_failures_total{{cluster="{cluster}",cause="{cause}"}} {count}"#),
        )
    };
    until(&server, |mirror| mirror["status"] == "caught_up")?;
    // The partitions that a session holds change from one fetch to the next.
    [(0, 4), (4, 1), (5, 2)].into_iter().try_for_each(|(first, count)| step(first, count))?;
    assert!(failures("full", "refused", 1)? && failures("roomy", "refused", 0)? && failures("roomy", "evicted", 0)?);
    assert!(server.log().contains("max.incremental.fetch.session.cache.slots"));

    roomy.node(1).stop()?;
    assert_eq!(until(&server, |mirror| mirror["status"] == "unknown")?["verdict"], "inconclusive");
    wait_until("the delay has no series", || Ok(!server.metrics()?.contains("kvouch_mirror_delay_seconds{")))?;
    roomy.node(1).restart()?;
    step(7, 2)?;
    assert!(failures("roomy", "evicted", 1)?);
    Ok(())
}

#[test]
fn a_glob_watches_each_topic_that_matches_also_one_that_is_created_later() -> Result<()> {
    let (first, _left_out) = (Copies::new("fleet.cars")?, Copies::new("fleet.tests")?);
    first.write(0..3)?;
    first.copy(0..3)?;
    let config = "mirrors: [{source: {topic: 'fleet.*'}, target: {topic: 'A.fleet.*'}, exclude_topics: ['*.tests']}]";
    let server = Server::start(config, &format!("-b {} -t fleet.cars", shared().bootstrap()))?;
    until(&server, |mirror| mirror["topic"] == "A.fleet.cars" && mirror["verdict"] == "equal")?;
    let later = Copies::new("fleet.vans")?;
    later.write(0..3)?;
    later.copy([0, 2])?;
    server.until("mirrors", &[("topic", "A.fleet.vans")], |mirror| mirror["totals"]["missing"] == 1)?;
    assert_eq!(server.api("mirrors", &[])?["items"].as_array().map(Vec::len), Some(2));

    let (doomed, named) = (Copies::new("fleet.bikes")?, [("topic", "A.fleet.bikes")]);
    doomed.write(0..3)?;
    let waiting = server.until("mirrors", &named, |mirror| mirror["waiting_records"] == 3)?;
    assert_eq!(waiting["status"], "copying", "a backfill's old timestamps are not overdue");
    shared().driver().delete_topic(&doomed.source)?;
    server.sweeps(10)?;
    assert_eq!(server.api("mirrors", &named)?["items"][0]["status"], "unknown");

    shared().driver().delete_topic(&first.source)?;
    wait_until("a mirror that had caught up goes with its topic", || {
        Ok(server.api("mirrors", &[("topic", "A.fleet.cars")])?["items"][0].is_null())
    })?;
    Ok(())
}

#[test]
fn a_target_that_lost_its_tail_and_was_refilled_between_two_polls_is_compared_anew() -> Result<()> {
    let (cluster, events) = (Cluster::builder().start()?, Copies::new("refilled")?);
    let (kafka, node) = (cluster.driver(), cluster.node(1));
    kafka.create_topics(&[Topic::new("orders", 1), Topic::new("A.orders", 1)])?;
    kafka.produce(events.events("orders", 0..10))?;
    kafka.produce(events.events("A.orders", 0..6))?;
    let segment = node.data_dir().join("A.orders-0/00000000000000000000.log");
    let flushed = segment.metadata()?.len();
    kafka.produce(events.events("A.orders", 6..10))?;
    let config = "mirrors: [{source: {topic: orders}, target: {topic: A.orders}}]";
    let server = Server::start(config, &format!("-b {}", cluster.bootstrap()))?;
    until(&server, |mirror| mirror["verified_records"] == 10)?;

    // A power cut loses what was not flushed.
    server.signal(Signal::STOP)?;
    node.kill();
    std::fs::File::options().write(true).open(segment)?.set_len(flushed)?;
    node.restart()?;
    ["orders", "A.orders"].into_iter().try_for_each(|topic| kafka.produce(events.events(topic, 10..20)))?;
    server.signal(Signal::CONT)?;
    let found = until(&server, |mirror| mirror["verdict"] == "different")?["findings"].take();
    assert_eq!(Vec::from_iter(found.as_array().into_iter().flatten().map(brief)), ["missing source 0:6-9"]);
    Ok(())
}

#[test]
fn keys_that_move_between_two_polls_and_records_that_go_with_their_topic_are_found() -> Result<()> {
    let copies = Copies::shaped("moving-keys", |name| Topic::new(name, 1), |name| Topic::new(name, 2))?;
    let kafka = shared().driver();
    let config = "mirrors: [{source: {topic: moving-keys}, target: {topic: A.moving-keys}, grace: 30d}]";
    let server = Server::start(config, &format!("-b {} -t moving-keys", shared().bootstrap()))?;
    for id in 0..2 {
        let update = || vec![Record { key: Some("one".into()), ..copies.event(id) }];
        kafka.produce(Produce::to(&copies.source).records(update()))?;
        kafka.produce(Produce::to(&copies.target).partition(id as i32).records(update()))?;
        until(&server, |mirror| mirror["verified_records"] == id + 1)?;
    }
    until(&server, |mirror| mirror["totals"]["reordered"] == 1)?;

    copies.write(2..7)?;
    until(&server, |mirror| mirror["waiting_records"] == 5)?;
    kafka.delete_topic(&copies.source)?;
    kafka.create_topic(Topic::new(&copies.source, 1))?;
    let mirror = until(&server, |mirror| mirror["totals"]["expired"] == 5)?;
    assert_eq!(mirror["totals"]["unexpected"], 0, "the copies of the deleted topic's records are accounted for");
    Ok(())
}

#[test]
fn copies_that_the_target_deletes_while_the_source_keeps_them_are_told() -> Result<()> {
    let (mut copies, receiver) = (Copies::new("emptied")?, Webhook::start(None)?);
    copies.first_ms = now_ms() - 7_200_000;
    copies.write(0..10)?;
    copies.copy(0..10)?;
    let config = format!(
        "notify: [{{webhook: '{}'}}]\nmirrors: [{{source: {{topic: emptied}}, target: {{topic: A.emptied}}}}]",
        receiver.url()
    );
    let server = Server::start(&config, &format!("-b {} -t emptied", shared().bootstrap()))?;
    until(&server, |mirror| mirror["verified_records"] == 10)?;
    let kafka = shared().driver();
    kafka.delete_records(&copies.target, 0, 6)?;
    let page = &receiver.wait_for(1, true)?[0].body;
    assert_eq!([&page["alert"], &page["severity"]], ["copy_differs", "page"]);
    until(&server, |mirror| mirror["verdict"] == "different")?;

    kafka.delete_records(&copies.source, 0, 6)?;
    until(&server, |mirror| mirror["verdict"] == "equal")?;
    kafka.set_config("TOPIC", &copies.target, "retention.ms", "3600000")?;
    until(&server, |mirror| mirror["verdict"] == "inconclusive" && mirror["status"] == "caught_up")?;
    Ok(())
}

#[test]
fn a_target_that_stamps_anew_or_alone_is_compacted_does_not_lose_copies_in_silence() -> Result<()> {
    let shaped = |name, key, value| {
        Copies::shaped(name, |name| Topic::new(name, 1), move |name| Topic::new(name, 1).config(key, value))
    };
    let stamped = shaped("lossy.stamped", "message.timestamp.type", "LogAppendTime")?;
    for copies in [&stamped, &shaped("lossy.compacted", "cleanup.policy", "compact")?] {
        copies.write(0..10)?;
        copies.copy(0..10)?;
    }
    let config = "mirrors: [{source: {topic: 'lossy.*'}, target: {topic: 'A.lossy.*'}}]";
    let server = Server::start(config, &format!("-b {} -t lossy.stamped", shared().bootstrap()))?;
    let is = |topic: &str, verdict: &str| {
        server.until("mirrors", &[("topic", topic)], |one| one["verified_records"] == 10 && one["verdict"] == verdict)
    };
    is("A.lossy.compacted", "inconclusive")?;
    is("A.lossy.stamped", "equal")?;
    shared().driver().delete_records(&stamped.target, 0, 5)?;
    is("A.lossy.stamped", "inconclusive").map(drop)
}
