//! Records that a leader acknowledged, and took with it.

use anyhow::Result;
use kvouch_testbed::{Cluster, Topic, wait_for, wait_until};

use super::pipeline::{Pipeline, application};
use super::report::span;
use crate::harness::VIOLATION;

#[test]
fn records_acknowledged_by_a_leader_alone_are_lost_with_it_even_once_their_offsets_are_taken() -> Result<()> {
    // The follower stays in sync, in the controller's eyes, for as long as the test takes.
    let cluster = Cluster::builder().nodes(2).property("replica.lag.time.max.ms", "120000").start()?;
    let pipeline = Pipeline::on(&cluster, "ledger", Topic::assigned("ledger", &[&[2, 1]]))?;
    let (kafka, leader, follower) = (pipeline.kafka, cluster.node(2), cluster.node(1));
    let producer = application().producer(&pipeline.producer().with("acks", 1).with("enable.idempotence", false))?;
    let mut sent = producer.send(pipeline.records(10))?;
    wait_until("the follower has them", || Ok(kafka.offsets("ledger")?[0].high_watermark == 10))?;

    follower.pause()?;
    // A fetch that was waiting may still carry off the first of these, but no second fetch follows.
    for _ in 0..4 {
        sent.extend(producer.send(pipeline.records(5))?);
    }
    leader.kill();
    follower.resume()?;
    kafka.force_leader("ledger", 0, follower.id())?;
    producer.close()?;
    let end = wait_for("the new leader answers", || Ok(kafka.offsets("ledger").ok()))?[0].high_watermark;
    let lost = &sent[end as usize..];

    let audit = pipeline.audit("")?;
    let finding = &audit.expect(VIOLATION, &[&format!("lost {} beyond_end", span(lost))]).findings[0];
    assert_eq!((finding["client_id"].as_str(), &finding["count"]), (Some("writer"), &lost.len().into()));

    // Records of the same size, from a producer that sends no receipts.
    kafka.produce(pipeline.records(3).acks("1"))?;
    let (replaced, beyond) = lost.split_at(3);
    pipeline.audit("")?.expect(
        VIOLATION,
        &[&format!("lost {} replaced", span(replaced)), &format!("lost {} beyond_end", span(beyond))],
    );

    kafka.produce(pipeline.records(30).acks("1"))?;
    let audit = pipeline.audit("")?;
    assert_eq!(audit.expect(VIOLATION, &[&format!("lost {} replaced", span(lost))]).findings[0]["client_id"], "writer");
    Ok(())
}
