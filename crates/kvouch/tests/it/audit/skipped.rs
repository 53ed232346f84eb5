//! Records that a group has committed past: `skipped` where the evidence is whole, and `unknown` where it is not.

use anyhow::Result;
use kvouch_testbed::jars::DEFAULT_KAFKA;
use kvouch_testbed::{Application, wait_until};

use super::pipeline::{INTERCEPTORS, Pipeline, finish};
use super::report::span;
use crate::harness::{HOLDS, INCONCLUSIVE, VIOLATION};

#[test]
fn a_consumer_that_seeks_past_records_is_named() -> Result<()> {
    let pipeline = Pipeline::new("audit-seek")?;
    let mut missed = pipeline.write(pipeline.records(40))?;
    let mut received = pipeline.read("careful", 5)?;
    let hasty = pipeline.join(&pipeline.consumer("hasty"))?;
    received.extend(hasty.take(7)?);
    hasty.seek(0, 29)?;
    received.extend(finish(hasty, 11)?);
    missed.retain(|record| !received.contains(record));

    let audit = pipeline.audit("")?;
    let finding = &audit.expect(VIOLATION, &[&format!("skipped {} jumped", span(&missed))]).findings[0];
    assert_eq!([&finding["client_id"], &finding["group_id"]], ["hasty", pipeline.name]);
    assert_eq!(finding["count"], missed.len());
    assert_eq!(pipeline.audit("--allow skipped")?.code, HOLDS);
    Ok(())
}

#[test]
fn records_that_an_operators_reset_passes_over_are_skipped() -> Result<()> {
    let pipeline = Pipeline::new("audit-reset")?;
    let sent = pipeline.write(pipeline.records(30))?;
    pipeline.read("before", 10)?;
    pipeline.kafka.commit(pipeline.name, pipeline.name, &[(0, 23)])?;
    let skipped = format!("skipped {} commit_moved", span(&sent[10..23]));
    pipeline.audit("")?.expect(VIOLATION, &[&skipped, &format!("pending {}", span(&sent[23..]))]);

    assert_eq!(pipeline.read("after", 7)?, sent[23..]);
    pipeline.audit("")?.expect(VIOLATION, &[&skipped]);
    Ok(())
}

#[test]
fn what_a_consumer_read_before_it_was_killed_is_unknown() -> Result<()> {
    let pipeline = Pipeline::new("audit-killed")?;
    pipeline.write(pipeline.records(30))?;
    pipeline.read("before", 10)?;
    // A static member's successor need not wait for its session to lapse.
    let member = |id| pipeline.consumer(id).with("group.instance.id", "only");
    let (doomed, receipts) = (Application::start(DEFAULT_KAFKA)?, pipeline.receipts_written()?);
    let victim = doomed.consumer(pipeline.name, &member("victim").with("kvouch.interval.ms", 600_000))?;
    let unreported = victim.take(8)?;
    victim.commit()?;
    wait_until("it has said hello", || Ok(pipeline.receipts_written()? > receipts))?;
    doomed.kill()?;
    finish(pipeline.join(&member("successor"))?, 12)?;

    let audit = pipeline.audit("")?;
    audit.expect(INCONCLUSIVE, &[&format!("unknown {} receipt_missing", span(&unreported))]);
    assert_eq!([&audit.client("victim")["closed"], &audit.client("successor")["closed"]], [false, true]);
    Ok(())
}

#[test]
fn what_a_member_without_the_interceptor_read_is_unknown() -> Result<()> {
    let pipeline = Pipeline::new("audit-silent")?;
    pipeline.write(pipeline.records(30))?;
    pipeline.read("audited", 10)?;
    let silent = pipeline.join(&pipeline.consumer("silent").without(INTERCEPTORS))?;
    let unknown = format!("unknown {} member_without_receipts", span(&silent.take(20)?));
    silent.commit()?;
    pipeline.audit("")?.expect(INCONCLUSIVE, &[&unknown]);

    silent.close()?;
    pipeline.audit("")?.expect(INCONCLUSIVE, &[&unknown]);
    Ok(())
}

/// Its commit is overwritten, and its client id is that of the others.
fn a_member_without_the_interceptor_comes_and_goes(name: &'static str, protocol: &str) -> Result<()> {
    let pipeline = Pipeline::new(name)?;
    let member = || pipeline.consumer("worker").with("group.protocol", protocol);
    pipeline.write(pipeline.records(30))?;
    finish(pipeline.join(&member())?, 10)?;
    let unreported = finish(pipeline.join(&member().without(INTERCEPTORS))?, 12)?;
    finish(pipeline.join(&member())?, 8)?;
    let audit = pipeline.audit("")?;
    audit.expect(INCONCLUSIVE, &[&format!("unknown {} member_without_receipts", span(&unreported))]);
    assert_eq!(audit.findings[0]["client_id"], "worker");
    Ok(())
}

#[test]
fn what_a_member_without_the_interceptor_read_is_unknown_after_it_has_left() -> Result<()> {
    a_member_without_the_interceptor_comes_and_goes("audit-departed", "classic")
}

#[test]
fn kafka4_a_member_without_the_interceptor_is_noticed_under_the_consumer_protocol() -> Result<()> {
    a_member_without_the_interceptor_comes_and_goes("audit-departed-848", "consumer")
}
