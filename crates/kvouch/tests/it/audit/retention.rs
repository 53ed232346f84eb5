//! Records that the broker has removed.

use anyhow::Result;
use kvouch_testbed::{Topic, wait_for};

use super::pipeline::{Pipeline, finish};
use super::report::span;
use crate::harness::{HOLDS, HOUR, VIOLATION, shared};

#[test]
fn compacted_records_are_no_finding_whether_or_not_they_were_read() -> Result<()> {
    let name = "audit-compacted";
    let topic = Topic::new(name, 1).config("segment.ms", "600000").config("min.cleanable.dirty.ratio", "0");
    let pipeline = Pipeline::on(shared(), name, topic)?;
    pipeline.write(pipeline.records(30).keys(5).aged(HOUR))?;
    // Its timestamp closes the segment.
    pipeline.write(pipeline.records(1).keys(1))?;
    pipeline.read("early", 31)?;
    let slow = pipeline.consumer("slow").with("group.id", "audit-compacted-slow");
    finish(pipeline.join(&slow)?, 3)?;

    pipeline.kafka.set_config("TOPIC", name, "cleanup.policy", "compact")?;
    let left = wait_for("the log is compacted", || Ok(Some(pipeline.kafka.read(name, 0)?.len()).filter(|&n| n < 31)))?;
    finish(pipeline.join(&slow)?, left)?;

    let audit = pipeline.audit("")?;
    assert_eq!(audit.expect(HOLDS, &[]).summary["logged"], left);
    assert_eq!(audit.summary["groups"].as_array().map(Vec::len), Some(2));
    Ok(())
}

#[test]
fn deleted_records_are_expired_only_if_they_were_not_read() -> Result<()> {
    let pipeline = Pipeline::new("audit-deleted")?;
    pipeline.write(pipeline.records(10))?;
    pipeline.read("reader", 10)?;
    pipeline.kafka.delete_records(pipeline.name, 0, 6)?;
    pipeline.audit("")?.expect(HOLDS, &[]);

    let sent = pipeline.write(pipeline.records(20))?;
    let (gone, left) = sent.split_at(8);
    pipeline.kafka.delete_records(pipeline.name, 0, left[0].offset)?;
    let expired = format!("expired {}", span(gone));
    pipeline.audit("")?.expect(VIOLATION, &[&expired, &format!("pending {}", span(left))]);

    assert_eq!(pipeline.read("reader", left.len())?, left);
    assert_eq!(pipeline.audit("")?.expect(VIOLATION, &[&expired]).findings[0]["group_id"], pipeline.name);
    Ok(())
}
