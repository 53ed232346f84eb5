//! What an audit has not seen is said, and does not pass for delivered.

use std::time::Duration;

use anyhow::Result;
use kvouch_testbed::Topic;

use super::pipeline::{Pipeline, finish};
use crate::harness::{HOLDS, HOUR, INCONCLUSIVE};

#[test]
fn a_group_without_receipts_blocks_a_pass_unless_groups_are_chosen() -> Result<()> {
    let pipeline = Pipeline::new("unaudited")?;
    pipeline.write(pipeline.records(10))?;
    pipeline.read("reader", 10)?;
    let clean = pipeline.audit("")?;
    assert!(clean.expect(HOLDS, &[]).gaps().contains(&"processing".into()) && clean.cannot_know("process"));

    pipeline.kafka.commit("unaudited-reset", pipeline.name, &[(0, 10)])?;
    assert_eq!(pipeline.audit("")?.expect(INCONCLUSIVE, &[]).gaps()[0], "groups!");
    for chosen in ["--group unaudited", "--exclude-group *-reset"] {
        assert!(pipeline.audit(chosen)?.expect(HOLDS, &[]).gaps().contains(&"groups".into()));
    }
    Ok(())
}

#[test]
fn receipts_from_before_a_topic_was_created_again_prove_no_loss() -> Result<()> {
    let pipeline = Pipeline::new("audited-anew")?;
    pipeline.write(pipeline.records(10))?;
    pipeline.kafka.delete_topic(pipeline.name)?;
    pipeline.kafka.create_topic(Topic::new(pipeline.name, 1))?;
    pipeline.audit("")?.expect(INCONCLUSIVE, &["unknown 0:0-9 recreated"]);
    pipeline.write(pipeline.records(4))?;
    assert_eq!(pipeline.audit("")?.expect_verdict(INCONCLUSIVE).summary["lost"], 0);
    Ok(())
}

#[test]
fn records_before_a_groups_first_receipt_block_a_pass() -> Result<()> {
    let pipeline = Pipeline::new("begun-late")?;
    pipeline.write(pipeline.records(10))?;
    pipeline.kafka.commit(pipeline.name, pipeline.name, &[(0, 3)])?;
    pipeline.read("reader", 7)?;
    assert_eq!(pipeline.audit("")?.expect(INCONCLUSIVE, &[]).gaps()[0], "before_start!");
    Ok(())
}

#[test]
fn a_period_does_not_pass_over_a_skipped_backfill_among_its_records() -> Result<()> {
    let pipeline = Pipeline::new("backfill-skipped")?;
    for age in [Duration::ZERO, 24 * HOUR, Duration::ZERO] {
        pipeline.write(pipeline.records(5).aged(age))?;
    }
    let hasty = pipeline.join(&pipeline.consumer("hasty"))?;
    hasty.take(5)?;
    hasty.seek(0, 10)?;
    finish(hasty, 5)?;
    assert_eq!(pipeline.audit("--since 1h")?.expect(INCONCLUSIVE, &[]).gaps()[0], "period!");

    pipeline.kafka.commit(pipeline.name, pipeline.name, &[(0, 5)])?;
    pipeline.read("again", 10)?;
    pipeline.audit("--since 1h")?.expect_verdict(HOLDS);
    Ok(())
}
