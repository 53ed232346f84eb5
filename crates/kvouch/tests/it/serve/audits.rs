//! Topics that a server audits continuously.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use kvouch_testbed::{Cluster, Postgres, Signal, Topic, Webhook, wait_until};
use serde_json::Value;

use super::server::{Server, get};
use crate::audit::pipeline::{Pipeline, application, finish};
use crate::audit::report::span;
use crate::harness::{brief, shared};

const QUICK: &str = "kvouch.interval.ms";

pub fn serve(pipeline: &Pipeline<'_>, config: &str, flags: &str) -> Result<Server> {
    let config =
        format!("audits: [{{topic: {}, receipts: {{topic: {}}}}}]\n{config}", pipeline.name, pipeline.receipts);
    Server::start(&config, &format!("-b {} -t {} {flags}", pipeline.bootstrap, pipeline.name))
}

fn until(server: &Server, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
    server.until("audits", &[], wanted)
}

fn windows(server: &Server, topic: &str) -> Result<Vec<Value>> {
    let (mut all, mut cursor) = (Vec::new(), None::<String>);
    loop {
        let query = [("topic", topic), ("since", "1970-01-01T00:00:00Z"), ("limit", "7")];
        let query: Vec<_> = query.into_iter().chain(cursor.as_deref().map(|cursor| ("cursor", cursor))).collect();
        let page = server.api("windows", &query)?;
        all.extend(page["items"].as_array().into_iter().flatten().cloned());
        let Some(next) = page["next"].as_str() else { return Ok(all) };
        cursor = Some(next.into());
    }
}

#[test]
fn a_server_that_is_killed_ends_with_the_windows_of_one_left_alone() -> Result<()> {
    let pipeline = Pipeline::on(shared(), "served", Topic::new("served", 1))?;
    let (receiver, postgres) = (Webhook::start(None)?, Postgres::start()?);
    let calm = serve(&pipeline, "", "")?;
    let mut killed = serve(
        &pipeline,
        &format!("notify: [{{webhook: '{}'}}]", receiver.url()),
        &format!("--store {}", postgres.url()),
    )?;
    let producer = application().producer(&pipeline.producer().with(QUICK, 300))?;
    let consumer = pipeline.join(&pipeline.consumer("hasty").with(QUICK, 300))?;
    let (began, mut missed) = (SystemTime::now() - Duration::from_secs(1800), Vec::new());
    for turn in 0..6 {
        let sent = producer
            .send(pipeline.records(40).timestamps(began + turn * Duration::from_secs(40), Duration::from_secs(1)))?;
        consumer.take(10)?;
        if turn == 3 {
            consumer.seek(0, sent[25].offset)?;
            missed = sent[10..25].to_vec();
        }
        consumer.take(if turn == 3 { 15 } else { 30 })?;
        consumer.commit()?;
        // Every other time, it has got into the middle of these records.
        until(&killed, |audit| turn % 2 == 0 || audit["logged"].as_u64() > Some(40 * u64::from(turn)))?;
        killed.end(Signal::KILL)?;
        killed.launch()?;
    }
    consumer.seek(0, 230)?;
    finish(consumer, 10)?;
    producer.close()?;

    let mut expected = pipeline.audit("")?.windows;
    for server in [&calm, &killed] {
        let audit = until(server, |audit| audit["groups"][0]["consumed"] == 235 && audit["produced"] == 240)?;
        assert_eq!([&audit["logged"], &audit["totals"]["skipped"], &audit["totals"]["redelivered"]], [240, 15, 10]);
        assert_eq!(audit["verdict"], "violated");
    }
    let stored = windows(&killed, "served")?;
    assert_eq!(stored, windows(&calm, "served")?);
    assert_eq!(stored.iter().filter_map(|one| one["skipped"].as_u64()).sum::<u64>(), 15);
    assert_eq!(stored.len(), expected.len());
    for (stored, single) in stored.iter().zip(&mut expected) {
        single.as_object().into_iter().flatten().for_each(|(key, value)| assert_eq!(stored[key], *value, "{key}"));
        assert_eq!(stored["verdict"], if stored["skipped"] == 0 { "delivered" } else { "violated" });
    }

    let trail = killed.api("trail", &[("type", "finding")])?;
    let told = trail["items"].as_array().into_iter().flatten().filter(|one| one["kind"] == "skipped");
    assert_eq!(told.map(brief).collect::<Vec<_>>(), [format!("skipped  {} jumped", span(&missed))]);
    let posts = receiver.wait_for(1, true)?;
    assert_eq!([&posts[0].body["alert"], &posts[0].body["group_id"]], ["delivery_violated", "served"]);
    let metrics = killed.metrics()?;
    let labels = r#"cluster="default",topic="served",group="served""#;
    for line in [
        format!(r#"kvouch_audit_finding_records{{{labels},kind="skipped"}} 15"#),
        format!(r#"kvouch_audit_latency_seconds_bucket{{{labels},le="4194.303"}} 235"#),
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line}");
    }
    assert_eq!(get(&killed.url("/api/v1/windows"), &[("topic", "served"), ("group", "serve")])?.0, 404);

    killed.write_config(&format!("notify: [{{webhook: '{}'}}]", receiver.url()))?;
    killed.signal(Signal::HUP)?;
    wait_until("its alert has ended", || {
        Ok(receiver.wait_for(1, true)?.iter().any(|post| post.body["outcome"] == "vanished"))
    })?;
    assert!(!killed.metrics()?.contains("kvouch_audit_up{"));
    Ok(())
}

#[test]
fn a_late_receipt_corrects_its_window_and_a_backfill_opens_only_one() -> Result<()> {
    let pipeline = Pipeline::new("corrected")?;
    let server = serve(&pipeline, "", "")?;
    pipeline.write(pipeline.records(10).aged(Duration::from_secs(600)))?;
    pipeline.read("prompt", 4)?;
    until(&server, |audit| audit["totals"]["pending"] == 6 && audit["groups"][0]["consumed"] == 4)?;

    // Its receipts go astray, and are passed on later.
    let astray = Pipeline::new("corrected-astray")?;
    finish(pipeline.join(&pipeline.consumer("slow").with("kvouch.receipts.topic", &astray.receipts))?, 6)?;
    assert_eq!(until(&server, |audit| audit["totals"]["unknown"] == 6)?["verdict"], "inconclusive");
    let summary = |window: &Value| ["verdict", "consumed", "unknown"].map(|key| window[key].to_string());
    assert_eq!(summary(&windows(&server, "corrected")?[0]), [r#""inconclusive""#, "4", "6"]);
    let kcat = |args: &[&str]| {
        shared().scratch().output(std::process::Command::new("kcat").args(["-b", &pipeline.bootstrap]).args(args))
    };
    for offset in 0..astray.receipts_written()? {
        let file = server.scratch.path().join("receipt");
        std::fs::write(
            &file,
            kcat(&["-C", "-t", &astray.receipts, "-o", &offset.to_string(), "-c", "1", "-f", "%s"])?.stdout,
        )?;
        assert!(kcat(&["-P", "-t", &pipeline.receipts, &file.to_string_lossy()])?.status.success());
    }
    until(&server, |audit| audit["verdict"] == "delivered")?;
    assert_eq!(summary(&windows(&server, "corrected")?[0]), [r#""delivered""#, "10", "0"]);

    pipeline.write(
        pipeline.records(3000).timestamps(UNIX_EPOCH + Duration::from_secs(86_400), Duration::from_secs(86_400)),
    )?;
    until(&server, |audit| audit["produced"] == 3010)?;
    let all = windows(&server, "corrected")?;

    assert_eq!((all.len(), &all[0]["end"], &all[0]["logged"]), (2, &Value::Null, &3000.into()));

    server.write_config("audits: [{topic: corrected, groups: 'corected*', receipts: {topic: corrected-receipts}}]")?;
    server.signal(Signal::HUP)?;
    let mistyped = until(&server, |audit| audit["reason"].to_string().contains("no group of this topic matches"))?;
    assert_eq!(mistyped["verdict"], "inconclusive");
    Ok(())
}

#[test]
fn a_replay_needs_no_producers_receipt_and_a_group_must_not_skip_it() -> Result<()> {
    let pipeline = Pipeline::new("served-replay")?;
    let server = serve(&pipeline, "", "")?;
    pipeline.write(pipeline.records(4).aged(Duration::from_secs(900)))?;
    let replay = pipeline.records(2).header("kvouch-run", "first").header("kvouch-origin", "orders:0:0");
    pipeline.kafka.produce(replay.clone().aged(Duration::from_secs(600)))?;
    pipeline.kafka.produce(replay)?;
    let audit = until(&server, |audit| audit["logged"] == 8 && audit["verdict"] == "delivered")?;
    assert_eq!([&audit["produced"], &audit["unattributed"]], [4, 0]);
    let second = &windows(&server, pipeline.name)?[1];
    assert!(second["produced"].is_null() && second["verdict"] == "delivered", "{second}");

    let hasty = pipeline.join(&pipeline.consumer("hasty"))?;
    hasty.take(5)?;
    hasty.seek(0, 7)?;
    finish(hasty, 1)?;
    assert_eq!(until(&server, |audit| audit["totals"]["skipped"] == 2)?["verdict"], "violated");
    Ok(())
}

#[test]
fn an_audit_covers_the_backlog_that_still_waited_when_it_began() -> Result<()> {
    let pipeline = Pipeline::new("older-backlog")?;
    let long_ago = SystemTime::now() - Duration::from_secs(3 * 3600);
    pipeline.kafka.produce(pipeline.records(300).timestamps(long_ago, Duration::from_secs(1)))?;
    pipeline.kafka.commit(pipeline.name, pipeline.name, &[(0, 0)])?;
    let consumer = pipeline.join(&pipeline.consumer("hasty").with(QUICK, 300))?;
    consumer.take(50)?;
    consumer.commit()?;
    let server = serve(&pipeline, "", "")?;
    until(&server, |audit| audit["totals"]["pending"] == 250)?;
    consumer.seek(0, 250)?;
    finish(consumer, 50)?;
    assert_eq!(until(&server, |audit| audit["verdict"] == "violated")?["totals"]["skipped"], 200);

    // No window of the last hours has these records, so the finding itself leads to their contract.
    let finding =
        [("topic", pipeline.name), ("group", pipeline.name), ("partition", "0"), ("from", "50"), ("to", "249")];
    let contract = server.api("records", &finding)?["contract"].take();
    assert!(contract.as_str().is_some_and(|text| text.contains("expected_record_count: 200")), "{contract}");
    Ok(())
}

#[test]
fn a_group_that_is_deleted_and_comes_back_at_the_end_has_skipped() -> Result<()> {
    let pipeline = Pipeline::new("wiped")?;
    pipeline.write(pipeline.records(40))?;
    pipeline.read("first", 20)?;
    let server = serve(&pipeline, "", "")?;
    until(&server, |audit| audit["totals"]["pending"] == 20)?;
    pipeline.kafka.delete_groups(&[pipeline.name.into()])?;
    server.sweeps(5)?;
    pipeline.kafka.commit(pipeline.name, pipeline.name, &[(0, 40)])?;
    pipeline.write(pipeline.records(5))?;
    pipeline.read("second", 5)?;
    assert_eq!(until(&server, |audit| audit["verdict"] == "violated")?["totals"]["skipped"], 20);
    Ok(())
}

#[test]
fn a_log_that_lost_its_tail_and_was_refilled_between_two_polls_has_lost_records() -> Result<()> {
    let cluster = Cluster::builder().start()?;
    let (pipeline, node) = (Pipeline::on(&cluster, "ledger", Topic::new("ledger", 1))?, cluster.node(1));
    pipeline.write(pipeline.records(6))?;
    let segment = node.data_dir().join("ledger-0/00000000000000000000.log");
    let flushed = segment.metadata()?.len();
    pipeline.write(pipeline.records(4))?;
    let server = serve(&pipeline, "", "")?;
    until(&server, |audit| audit["produced"] == 10 && audit["verdict"] == "delivered")?;

    // A power cut loses what was not flushed.
    server.signal(Signal::STOP)?;
    node.kill();
    std::fs::File::options().write(true).open(segment)?.set_len(flushed)?;
    node.restart()?;
    pipeline.write(pipeline.records(10))?;
    server.signal(Signal::CONT)?;
    let found = until(&server, |audit| audit["verdict"] == "violated")?["findings"].take();
    let spans = found.as_array().into_iter().flatten().filter(|one| one["kind"] == "lost");
    let spans: Vec<_> =
        spans.map(|one| [&one["from"], &one["to"], &one["cause"]].map(Value::to_string).join(" ")).collect();
    assert_eq!(spans, [r#"6 9 "truncated""#]);
    Ok(())
}

#[test]
fn a_group_that_was_reset_before_its_first_receipt_has_not_been_delivered_to() -> Result<()> {
    let pipeline = Pipeline::new("reset-early")?;
    let server = serve(&pipeline, "", "")?;
    pipeline.write(pipeline.records(20))?;
    pipeline.kafka.commit(pipeline.name, pipeline.name, &[(0, 10)])?;
    pipeline.read("reader", 10)?;
    let audit = until(&server, |audit| audit["groups"][0]["consumed"] == 10 && audit["logged"] == 20)?;
    assert_eq!((&audit["verdict"], &audit["totals"]["unknown"]), (&"inconclusive".into(), &10.into()));
    Ok(())
}
