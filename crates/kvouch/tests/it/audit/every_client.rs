//! What must hold alike for the plug-in and for both Python wrappers.

use std::fs::{self, File};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use kvouch_core::audit::receipt::{GOODBYE, HELLO, Receipt};
use kvouch_testbed::{PATIENCE, Scratch, Topic, wait_until};
use serde_json::json;

use super::pipeline::{Pipeline, application, finish, wrapped, write};
use super::report::span;
use super::script::{Client, Script, receipts_of, secured};
use crate::harness::{HOLDS, VIOLATION};

/// Each consumer stops short of what it has fetched, and reports only what it was handed.
pub fn reads_what_java_wrote(name: &'static str, client: Client) -> Result<()> {
    let pipeline = Pipeline::new(name)?;
    let java = |count| write(application(), &wrapped(pipeline.producer()), pipeline.records(count).keys(3));
    let (sent, mut received) = (java(30)?, Vec::new());
    for style in ["single", "batch", "serializing"] {
        received.extend(Script::consumer(&pipeline, client, style).style(style).run("take 10, close")?);
    }
    assert_eq!(received, sent);
    let audit = pipeline.audit("--deny redelivered")?;
    assert_eq!(audit.expect(HOLDS, &[]).totals(), [Some(30); 3]);
    assert_eq!([&audit.summary["content_checked"], &audit.client("batch")["closed"]], [true, true]);

    let mut missed = java(30)?;
    let hasty = Script::consumer(&pipeline, client, "hasty").with("enable.auto.commit", false);
    let received = hasty.run("take 7, seek 49, take 11, commit, fail_to_commit 3, close")?;
    missed.retain(|record| !received.contains(record));
    let audit = pipeline.audit("")?;
    let finding = &audit.expect(VIOLATION, &[&format!("skipped {} jumped", span(&missed))]).findings[0];
    assert_eq!((&finding["client_id"], &finding["count"]), (&json!("hasty"), &json!(12)));

    let (own, javas) = (receipts_of(&pipeline, "hasty")?, receipts_of(&pipeline, "writer")?);
    let (first, last) = own.first().zip(own.last()).context("there are no receipts")?;
    assert_eq!((first.kind, last.kind), (HELLO, GOODBYE));
    assert_eq!(Some(&last.cluster_id), javas.last().map(|receipt| &receipt.cluster_id));
    assert_eq!((last.read_committed, last.starts_at_latest), (client != Client::KafkaPython, false));
    let commits = |receipts: &[Receipt]| {
        receipts.iter().flat_map(|one| &one.topics).flat_map(|topic| &topic.commits).last().map(|one| one.offset)
    };
    assert_eq!(commits(&own), Some(60), "the commit that failed is left out");
    assert_eq!(commits(&receipts_of(&pipeline, "single")?), Some(10), "the commit of a close is reported");
    Ok(())
}

pub fn writes_what_java_reads(name: &'static str, client: Client) -> Result<()> {
    let pipeline = Pipeline::new(name)?;
    let java = |id| pipeline.join(&wrapped(pipeline.consumer(id)));
    let mut sent = Script::producer(&pipeline, client, "closed").run("send 12, close")?;
    sent.extend(Script::producer(&pipeline, client, "forgotten").style("serializing").run("send 8, forget")?);
    assert_eq!(finish(java("careful")?, 20)?, sent);
    let audit = pipeline.audit("")?;
    assert_eq!(audit.expect(HOLDS, &[]).totals(), [Some(20); 3]);
    assert_eq!([&audit.summary["content_checked"], &audit.client("closed")["closed"]], [true, true]);
    let entries = receipts_of(&pipeline, "closed")?.into_iter().flat_map(|one| one.topics).flat_map(|one| one.entries);
    let latencies: Vec<i64> = entries.flat_map(|entry| entry.run_latencies).collect();
    assert!(!latencies.is_empty() && latencies.iter().all(|millis| (0..PATIENCE.as_millis() as i64).contains(millis)));
    let cluster_of = |id| anyhow::Ok(receipts_of(&pipeline, id)?.pop().context("there are no receipts")?.cluster_id);
    assert_eq!(cluster_of("closed")?, cluster_of("careful")?);

    let sent = Script::producer(&pipeline, client, "later").run("send 10, close")?;
    let hasty = java("hasty")?;
    hasty.take(2)?;
    hasty.seek(0, sent[6].offset)?;
    finish(hasty, 4)?;
    pipeline.audit("")?.expect(VIOLATION, &[&format!("skipped {} jumped", span(&sent[2..6]))]);
    Ok(())
}

/// librdkafka numbers such a batch from -1001, so its later records seem to have offsets.
pub fn makes_up_no_offsets_without_acks(name: &'static str, client: Client) -> Result<()> {
    let pipeline = Pipeline::new(name)?;
    let producer = Script::producer(&pipeline, client, "careless").with("acks", 0).with("linger.ms", 60_000);
    // The flush may cut the records into several batches, of which one must have over 1,000.
    let told = producer.run("send 6000, close")?;
    assert!(told.iter().any(|record| record.offset >= 0), "librdkafka has made up no offset");
    let audit = pipeline.audit("")?;
    assert_eq!([&audit.client("careless")["without_offset"], &audit.summary["lost"]], [6000, 0]);
    Ok(())
}

pub fn sends_receipts_under_its_login(name: &'static str, client: Client) -> Result<()> {
    let (pipeline, prefix) = (secured(name)?, if client == Client::KafkaPython { "sasl.plain" } else { "sasl" });
    Script::producer(&pipeline, client, "alice")
        .logging_in_with("PLAIN")?
        .with(&format!("{prefix}.username"), "alice")
        .with(&format!("{prefix}.password"), "pw")
        .run("send 9, close")?;
    assert_eq!(pipeline.audit("")?.expect(HOLDS, &[]).totals(), [Some(9), Some(9), None]);
    Ok(())
}

/// The broker would create the topic, if it were asked to.
pub fn goes_on_without_the_receipts_topic_and_tells_of_it_later(name: &'static str, client: Client) -> Result<()> {
    let (pipeline, scratch) = (Pipeline { receipts: format!("{name}-late"), ..Pipeline::new(name)? }, Scratch::new()?);
    let patience = if client == Client::KafkaPython { "max.block.ms" } else { "topic.metadata.propagation.max.ms" };
    let refresh =
        if client == Client::KafkaPython { "metadata.max.age.ms" } else { "topic.metadata.refresh.interval.ms" };
    let producer = Script::producer(&pipeline, client, "cut-off")
        .with("kvouch.interval.ms", 250)
        .with(&format!("kvouch.receipts.{patience}"), 250)
        .with(&format!("kvouch.receipts.{refresh}"), 500);
    let (mut command, log) = (producer.command("send 5, pause, send 4, close")?, scratch.path().join("log"));
    let mut process = scratch.spawn(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(File::create(&log)?))?;

    wait_until("its records are written", || Ok(pipeline.kafka.offsets(name)?[0].high_watermark == 5))?;
    let warning = format!("send receipts to {}", pipeline.receipts);
    wait_until("it is warned", || Ok(fs::read_to_string(&log)?.contains(&warning)))?;
    pipeline.kafka.create_topic(Topic::new(&pipeline.receipts, 1))?;
    wait_until("receipts arrive", || Ok(pipeline.receipts_written()? >= 2))?;
    drop(process.take_stdin()?);
    ensure!(process.wait()?.success(), "{}", fs::read_to_string(&log)?);

    let audit = pipeline.audit("")?;
    let client = audit.client("cut-off");
    assert!(client["dropped_receipts"].as_u64() > Some(0) && client["records"].as_u64() >= Some(4));
    assert_eq!(client["dropped_receipts"], client["missing_receipts"]);
    Ok(())
}
