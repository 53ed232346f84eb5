//! `kvouch replicas` on three real brokers. Before Kafka 3.7 a watermark does not freeze under `min.insync.replicas`.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use kvouch_testbed::{Cluster, Consume, Produce, Topic, wait_for, wait_until};
use serde_json::{Value, json};

use crate::harness::{HOLDS, INCONCLUSIVE, Run, VIOLATION, Watch, kvouch, lag, run};
use crate::lag::offsets::kafkas_own_table;

pub fn objects(run: &Run) -> Vec<Value> {
    run.stdout.lines().map(|line| serde_json::from_str(line).expect("JSON")).collect()
}

pub fn replicas(cluster: &Cluster, flags: &str) -> Result<(i32, Vec<Value>)> {
    let run =
        run(kvouch().args(["replicas", "-b", &cluster.bootstrap(), "-o", "json"]).args(flags.split_whitespace()))?;
    Ok((run.code, objects(&run)))
}

/// Where a replica's log ends, by its files.
fn dumped_log_end(cluster: &Cluster, node: i32, topic: &str) -> Result<u64> {
    let files = fs::read_dir(cluster.node(node).data_dir().join(format!("{topic}-0")))?;
    let segment =
        files.flatten().map(|file| file.path()).find(|path| path.extension().is_some_and(|kind| kind == "log"));
    let dump =
        cluster.tool("org.apache.kafka.tools.DumpLogSegments", &["--files".into(), segment.context("no segment")?])?;
    let (_, last) = dump.rsplit_once("lastOffset: ").context("no batch")?;
    Ok(last.split(' ').next().context("no offset")?.parse::<u64>()? + 1)
}

/// Three brokers are dear, so one story covers it: healthy under load, a follower paused, dropped, and resumed.
#[test]
fn records_that_a_paused_follower_hides_are_shown_and_explained() -> Result<()> {
    // The session outlasts the checks on a follower that is paused and still in sync.
    let cluster = Cluster::builder()
        .nodes(3)
        .property("broker.session.timeout.ms", "45000")
        .property("replica.lag.time.max.ms", "120000")
        .start()?;
    let kafka = cluster.driver();
    kafka.create_topics(&[
        Topic::assigned("__consumer_offsets", &[&[1], &[1]]).config("cleanup.policy", "compact"),
        Topic::assigned("ledger", &[&[1, 2, 3]]).config("min.insync.replicas", "3"),
        Topic::assigned("busy", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]).config("min.insync.replicas", "2"),
    ])?;
    kafka.produce(Produce::to("ledger").count(10).acks("all"))?;
    let _consumer = kafka.consume(Consume::new("reader", "ledger"))?;
    wait_until("the consumer has caught up", || Ok(kafka.committed("reader")? == 10))?;

    let load = kafka.produce_steadily(Produce::to("busy").acks("1"), 500.0)?;
    wait_until("the load has begun", || Ok(kafka.offsets("busy")?.iter().all(|one| one.high_watermark > 0)))?;
    for flags in ["", "", "", "--sample 4s"] {
        let (code, partitions) = replicas(&cluster, flags)?;
        assert_eq!(code, HOLDS);
        assert!(partitions.len() >= 4 && partitions.iter().all(|one| one["status"] == "healthy"));
    }
    drop(load);

    cluster.node(3).pause()?;
    // The producer may ask the paused broker for metadata first, and must give up on it well within its session.
    kafka.produce(Produce::to("ledger").count(7).acks("1").config("request.timeout.ms", "5000"))?;
    let (code, partitions) = replicas(&cluster, "-t ledger --timeout 3s")?;
    let (ledger, reason) = (&partitions[0], partitions[0]["reason"].as_str().context("no reason")?);
    assert_eq!((code, &ledger["status"]), (VIOLATION, &json!("frozen_watermark")));
    assert_eq!(
        [&ledger["high_watermark"], &ledger["log_end"], &ledger["unreplicated"], &ledger["lost_on_leader_failure"]],
        [10, 17, 7, 7]
    );
    assert!(reason.contains("held by broker 3") && reason.contains("replica.lag.time.max.ms of 2 min"), "{reason}");
    assert_eq!((&ledger["visibility_delay_at_least"], &ledger["replicas"][2]["log_end"]), (&json!(true), &Value::Null));

    let looked = lag(cluster.bootstrap(), "-g reader --sla 1h --sample 0s --timeout 3s")?;
    assert_eq!(looked.only(INCONCLUSIVE).verdict(), ("hidden", None));
    assert_eq!(looked.lags[0].total_lag, Some(0));
    let watch = Watch::start(cluster.bootstrap(), "-g reader --sla 4s --timeout 3s")?;
    assert!(
        watch.alert("backlog_at_risk", "firing")?["reason"].as_str().is_some_and(|reason| reason.contains("hidden"))
    );

    let ledger = wait_for("the follower is dropped", || {
        std::thread::sleep(Duration::from_secs(1));
        Ok(replicas(&cluster, "-t ledger --timeout 3s")?.1.pop().filter(|ledger| ledger["isr"] == json!([1, 2])))
    })?;
    assert_eq!((&ledger["status"], &ledger["unreplicated"]), (&json!("under_min_isr"), &json!(7)));
    for node in [1, 2] {
        assert_eq!(ledger["replicas"][node as usize - 1]["log_end"], dumped_log_end(&cluster, node, "ledger")?);
    }
    assert_eq!(dumped_log_end(&cluster, 3, "ledger")?, 10);
    let (code, busy) = replicas(&cluster, "-t busy --timeout 3s")?;
    assert_eq!((code, &busy[0]["status"]), (HOLDS, &json!("at_min_isr")));
    let table = run(kvouch().args(["replicas", "-b", &cluster.bootstrap(), "--timeout", "3s"]))?.stdout;
    assert!(
        table.contains("ledger/0: broker 3 is out of sync") && table.lines().all(|line| line.chars().count() <= 100)
    );
    // A new client knows only the live brokers. The driver's own may ask the paused one, and would wait for ever.
    let [committed, ..] = kafkas_own_table(&cluster, &["reader"])?[&("reader".into(), 0)];
    assert_eq!(committed, Some(10), "the consumer has seen none of the hidden records");

    cluster.node(3).resume()?;
    wait_until("the consumer sees them", || Ok(kafka.committed("reader")? == 17))?;
    assert_eq!(watch.alert("backlog_at_risk", "resolved")?["outcome"], "recovered");
    let ledger = wait_for("all is well", || {
        Ok(replicas(&cluster, "-t ledger")?.1.pop().filter(|ledger| ledger["status"] == "healthy"))
    })?;
    assert_eq!(ledger["replicas"][2]["log_end"], dumped_log_end(&cluster, 3, "ledger")?);
    Ok(())
}
