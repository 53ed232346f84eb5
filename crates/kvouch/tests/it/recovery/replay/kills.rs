//! Whenever a replay is killed, its target ends with each record once.

use std::sync::Once;
use std::time::Duration;

use anyhow::Result;
use kvouch_testbed::{Cluster, Fault, Postgres, Produce, Signal, Topic, api, wait_until};
use rusqlite::Connection;
use serde_json::json;

use super::following::logged;
use super::{Incident, ends, kcat, to, wait_for_copies, write_events};
use crate::harness::{COULD_NOT_RUN, HOLDS, VIOLATION, shared};

/// The same records in the same order, for a reader at either isolation level.
pub(super) fn expect_each_once(cluster: &Cluster, source: &str, target: &str) -> Result<()> {
    for partition in 0..ends(cluster, source)?.len() {
        let read = |topic, level: &str| {
            let level = format!("isolation.level={level}");
            kcat(cluster, &["-C", "-e", "-t", topic, "-p", &partition.to_string(), "-X", &level, "-f", "%k %s\n"])
        };
        let originals = read(source, "read_committed")?;
        assert!(!originals.is_empty());
        for level in ["read_committed", "read_uncommitted"] {
            assert!(read(target, level)? == originals, "{target}/{partition} differs at {level}");
        }
    }
    Ok(())
}

fn kill_at_random(name: &'static str, store: &str, mut seed: u64) -> Result<()> {
    const RECORDS: u64 = 60_000;
    let (repair, kafka) = (format!("{name}.repair"), shared().driver());
    // So small that a round has several batches for each partition.
    kafka.create_topics(&[Topic::new(name, 3), Topic::new(&repair, 3).config("max.message.bytes", "16384")])?;
    write_events(shared(), name, 0..RECORDS)?;
    let mut incident = Incident::on(shared(), name)?;
    incident.flags = format!("--store {store}");
    incident.start_on("killed", &[RECORDS / 3; 3], to(&repair, json!({ "records_per_second": 8000 })))?;
    let mut cut_short = 0;
    for _ in 0..12 {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let before = ends(shared(), &repair)?.iter().sum::<u64>().min(RECORDS - 1);
        let mut replay = incident.in_background("replay killed --execute")?;
        // Some are killed while they find out what the last has left.
        if seed >> 62 > 0 {
            wait_for_copies(&mut replay, shared(), &repair, before + 1)?;
        }
        std::thread::sleep(Duration::from_millis((seed >> 32) % 200));
        replay.signal(Signal::KILL)?;
        cut_short += u32::from(replay.wait()?.code().is_none());
    }
    assert!(cut_short >= 3, "it was done before it had been killed often");
    // Of two at once, the later takes over.
    let mut rival = incident.in_background("replay killed --execute")?;
    let codes = [incident.run("replay killed --execute")?.code, rival.wait()?.code().unwrap_or(-1)];
    assert!(codes.contains(&HOLDS) && codes.iter().all(|code| [HOLDS, COULD_NOT_RUN].contains(code)), "{codes:?}");
    assert_eq!(incident.ask(HOLDS, "status killed")?["replay"]["republished"], RECORDS);
    expect_each_once(shared(), name, &repair)
}

#[test]
fn replays_killed_at_random_points_send_each_record_once() -> Result<()> {
    kill_at_random("replay-killed", "kvouch.db", 1)
}

#[test]
fn killed_replays_whose_store_is_postgresql_send_each_record_once() -> Result<()> {
    let postgres = Postgres::start()?;
    kill_at_random("replay-killed-shared", &postgres.url(), 2)
}

#[test]
fn a_replay_goes_on_through_a_change_of_leader_and_through_a_kill_during_one() -> Result<()> {
    let cluster = Cluster::builder().nodes(3).property("broker.session.timeout.ms", "6000").start()?;
    let (kafka, replicas): (_, &[&[i32]]) = (cluster.driver(), &[&[2, 3, 1], &[3, 2, 1]]);
    kafka.create_topics(&[Topic::assigned("moves", replicas), Topic::assigned("moves.repair", replicas)])?;
    write_events(&cluster, "moves", 0..20_000)?;
    let incident = Incident::on(&cluster, "moves")?;
    incident.start_on("moves", &[10_000; 2], to("moves.repair", json!({ "records_per_second": 1000 })))?;
    let mut replay = incident.in_background("replay moves --execute")?;
    wait_for_copies(&mut replay, &cluster, "moves.repair", 1)?;
    cluster.node(2).kill();
    wait_until("another leads", || Ok(kafka.leaders("moves.repair").is_ok_and(|leaders| leaders == [Some(3); 2])))?;
    let republished =
        || Ok::<_, anyhow::Error>(incident.ask(HOLDS, "status moves")?["replay"]["republished"].as_u64().unwrap_or(0));
    let before = republished()?;
    wait_until("it has gone on", || Ok(republished()? > before + 500))?;
    cluster.node(3).kill();
    assert!(replay.ended()?.is_none(), "it was over before the second change");
    replay.signal(Signal::KILL)?;
    replay.wait()?;
    assert_eq!(incident.replay(HOLDS, "moves")?["republished"], 20_000);
    expect_each_once(&cluster, "moves", "moves.repair")
}

#[test]
fn a_batch_without_an_answer_is_sent_once_whether_or_not_the_broker_remembers_its_producer() -> Result<()> {
    let cluster = Cluster::builder().proxied().property("producer.id.expiration.check.interval.ms", "100").start()?;
    let (kafka, proxy) = (cluster.driver(), cluster.node(1).proxy()?);
    kafka.create_topic(Topic::new("unanswered", 1))?;
    write_events(&cluster, "unanswered", 0..20)?;
    // Each case has its own store, in which no other run has replayed the cohort.
    let cut_off = |target: &str, fault| {
        let largest_batch = if target.starts_with("several") { "1000" } else { "1000000" };
        kafka.create_topic(Topic::new(target, 1).config("max.message.bytes", largest_batch))?;
        let incident = Incident::on(&cluster, "unanswered")?;
        incident.configure(json!({ "/clusters/main/bootstrap_servers": proxy.address() }))?;
        incident.start("run", 20, to(target, json!({})))?;
        proxy.spoil(api::PRODUCE, fault);
        proxy.take_counts();
        let mut replay = incident.in_background("replay run --execute")?;
        wait_until("it has tried", || Ok(proxy.take_counts().contains_key(&api::PRODUCE)))?;
        if fault == Fault::CutOff {
            wait_for_copies(&mut replay, &cluster, target, 1)?;
        }
        replay.signal(Signal::KILL)?;
        replay.wait()?;
        proxy.heal();
        Ok::<_, anyhow::Error>(incident)
    };
    let finish = |incident: &Incident, target| {
        incident.replay(HOLDS, "run").and_then(|_| expect_each_once(&cluster, "unanswered", target))
    };
    finish(&cut_off("never-arrived", Fault::Silence)?, "never-arrived")?;
    let several = cut_off("several", Fault::CutOff)?;
    assert_eq!(several.ask(HOLDS, "status run")?["replay"]["in_doubt"], 20);
    assert!(ends(&cluster, "several")?[0] < 20, "only the first batch has arrived");
    finish(&several, "several")?;
    let headless = cut_off("several-headless", Fault::Silence)?;

    // The tail can't show it, and so only the stored id and sequence keep it from being taken again.
    let remembered = cut_off("remembered", Fault::CutOff)?;
    kafka.produce(Produce::to("remembered"))?;
    kafka.delete_records("remembered", 0, 20)?;
    assert_eq!(
        (&remembered.replay(HOLDS, "run")?["republished"], ends(&cluster, "remembered")?),
        (&json!(20), vec![21])
    );

    let (forgotten, lost) = (cut_off("forgotten", Fault::CutOff)?, cut_off("lost", Fault::CutOff)?);
    forgotten.ingest((0..20).map(|offset| logged("run", "forgotten", offset, "APPLIED")))?;
    kafka.delete_records("lost", 0, 20)?;
    kafka.set_config("BROKER", "", "producer.id.expiration.ms", "1")?;
    wait_until("the broker has forgotten", || {
        let producers = |topic| {
            let args = [
                "--bootstrap-server",
                &cluster.bootstrap(),
                "describe-producers",
                "--topic",
                topic,
                "--partition",
                "0",
            ];
            cluster
                .tool("org.apache.kafka.tools.TransactionsCommand", &args)
                .map(|table| table.trim().lines().count() - 1)
        };
        Ok(producers("forgotten")? + producers("lost")? == 0)
    })?;
    finish(&forgotten, "forgotten")?;
    forgotten.ask(HOLDS, "verdict run")?;
    let refused = lost.run("replay run --execute")?;
    assert!(refused.code == VIOLATION && refused.stderr.contains("`--allow resend`"));
    assert_eq!(ends(&cluster, "lost")?, [20]);
    lost.replay(HOLDS, "run --allow resend")?;
    assert_eq!(ends(&cluster, "lost")?, [40]);

    // The first batch can't be made again, and the later ones must not overtake what is left of it.
    kafka.delete_records("unanswered", 0, 1)?;
    assert_eq!(headless.replay(VIOLATION, "run --allow gone")?["republished"], 19);
    expect_each_once(&cluster, "unanswered", "several-headless")?;
    Ok(())
}

#[test]
fn a_batch_that_a_later_one_follows_is_not_sent_again_when_all_else_is_forgotten() -> Result<()> {
    let cluster = Cluster::builder().proxied().start()?;
    let (kafka, proxy) = (cluster.driver(), cluster.node(1).proxy()?);
    kafka.create_topics(&[Topic::new("followed", 1), Topic::new("behind", 1).config("max.message.bytes", "1000")])?;
    write_events(&cluster, "followed", 0..20)?;
    let incident = Incident::on(&cluster, "followed")?;
    incident.configure(json!({ "/clusters/main/bootstrap_servers": proxy.address() }))?;
    incident.start("run", 20, to("behind", json!({})))?;
    // The store is put back to how it was before the first answer, as if the replay had been killed with all in doubt. To
    // lock it would end the replay, whenever a round is slow enough for acknowledgements to be stored during it.
    let (store, earlier, once) = (incident.files.path("kvouch.db"), incident.files.path("earlier.db"), Once::new());
    let (from, to) = (store.clone(), earlier.to_string_lossy().into_owned());
    proxy.tap(api::PRODUCE, move |_, _| {
        once.call_once(|| _ = Connection::open(&from).unwrap().execute("VACUUM INTO ?1", [&to]).unwrap())
    });
    proxy.spoil(api::PRODUCE, Fault::Delay(Duration::from_millis(300)));
    assert_eq!(incident.replay(HOLDS, "run")?["republished"], 20);
    proxy.heal();
    incident.sqlite("kvouch.db", "PRAGMA wal_checkpoint(TRUNCATE)")?;
    std::fs::rename(earlier, store)?;
    assert_eq!(incident.ask(HOLDS, "status run")?["replay"]["in_doubt"], 20);

    kafka.delete_records("behind", 0, 19)?;
    cluster.node(1).stop()?;
    cluster.node(1).restart()?;
    for _ in 0..2 {
        assert_eq!((&incident.replay(HOLDS, "run")?["republished"], ends(&cluster, "behind")?), (&json!(20), vec![20]));
    }
    Ok(())
}
