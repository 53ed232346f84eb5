//! The Python wrappers, around both libraries.

use anyhow::Result;
use kvouch_testbed::{Produce, Record};

use super::every_client;
use super::pipeline::Pipeline;
use super::report::span;
use super::script::Client::{Confluent, KafkaPython};
use super::script::{self, Script};
use crate::harness::{HOLDS, INCONCLUSIVE, VIOLATION};

#[test]
fn confluent_kafka_reads_what_java_wrote() -> Result<()> {
    every_client::reads_what_java_wrote("confluent-reads", Confluent)
}

#[test]
fn kafka_python_reads_what_java_wrote() -> Result<()> {
    every_client::reads_what_java_wrote("kafka-python-reads", KafkaPython)
}

#[test]
fn confluent_kafka_writes_what_java_reads() -> Result<()> {
    every_client::writes_what_java_reads("confluent-writes", Confluent)
}

#[test]
fn kafka_python_writes_what_java_reads() -> Result<()> {
    every_client::writes_what_java_reads("kafka-python-writes", KafkaPython)
}

#[test]
fn receipts_are_sent_under_the_applications_login() -> Result<()> {
    every_client::sends_receipts_under_its_login("confluent-sasl", Confluent)?;
    every_client::sends_receipts_under_its_login("kafka-python-sasl", KafkaPython)
}

#[test]
fn receipts_get_their_token_from_the_applications_callback() -> Result<()> {
    let pipeline = script::secured("confluent-oauth")?;
    Script::producer(&pipeline, Confluent, "alice").logging_in_with("OAUTHBEARER")?.run("send 4, close")?;
    assert_eq!(pipeline.audit("")?.expect(HOLDS, &[]).totals(), [Some(4), Some(4), None]);
    Ok(())
}

#[test]
fn an_application_goes_on_without_the_receipts_topic_and_tells_of_it_later() -> Result<()> {
    every_client::goes_on_without_the_receipts_topic_and_tells_of_it_later("confluent-outage", Confluent)?;
    every_client::goes_on_without_the_receipts_topic_and_tells_of_it_later("kafka-python-outage", KafkaPython)
}

#[test]
fn offsets_that_librdkafka_makes_up_are_not_reported() -> Result<()> {
    every_client::makes_up_no_offsets_without_acks("confluent-unacked", Confluent)
}

#[test]
fn a_record_that_fails_to_deserialize_was_not_received() -> Result<()> {
    let pipeline = Pipeline::new("confluent-poison")?;
    let record = |value: &str| Record { value: Some(value.to_owned()), ..Record::default() };
    let sent = pipeline.write(Produce::to(pipeline.name).records(["a", "poison", "b"].map(record).into()))?;
    Script::consumer(&pipeline, Confluent, "picky").style("serializing").run("take 2, close")?;
    pipeline.audit("")?.expect(VIOLATION, &[&format!("skipped {} jumped", span(&sent[1..2]))]);
    Ok(())
}

#[test]
fn a_client_that_is_open_at_exit_sends_its_receipts_but_is_not_marked_closed() -> Result<()> {
    let pipeline = Pipeline::new("python-exit")?;
    Script::producer(&pipeline, Confluent, "writer").run("send 6")?;
    Script::consumer(&pipeline, KafkaPython, "reader").run("take 6, commit")?;
    let audit = pipeline.audit("")?;
    assert_eq!(audit.expect(HOLDS, &[]).totals(), [Some(6); 3]);
    assert_eq!([&audit.client("writer")["closed"], &audit.client("reader")["closed"]], [false, false]);
    Ok(())
}

#[test]
fn sends_that_never_reached_the_log_or_a_receipt_leave_the_audit_in_doubt() -> Result<()> {
    let pipeline = Pipeline::new("python-unflushed")?;
    Script::producer(&pipeline, Confluent, "writer").with("linger.ms", 200_000).run("send 6, queue 3")?;
    assert_eq!(pipeline.audit("")?.expect(INCONCLUSIVE, &[]).client("writer")["unrecorded"], 3);
    Ok(())
}

#[test]
fn a_consumer_without_a_group_sends_nothing() -> Result<()> {
    let pipeline = Pipeline::new("python-groupless")?;
    pipeline.kafka.produce(pipeline.records(5))?;
    let loner = Script::consumer(&pipeline, KafkaPython, "loner").style("serializing").with("group.id", ());
    assert_eq!((loner.run("take 5, close")?.len(), pipeline.receipts_written()?), (5, 0));
    Ok(())
}

#[test]
fn a_send_that_the_library_refuses_at_once_has_failed() -> Result<()> {
    let pipeline = Pipeline::new("python-oversized")?;
    for (client, id) in [(Confluent, "one"), (KafkaPython, "other")] {
        Script::producer(&pipeline, client, id).run("send 2, oversized, close")?;
        assert_eq!(pipeline.audit("")?.expect(INCONCLUSIVE, &[]).client(id)["in_doubt"], 1);
    }
    let server = crate::serve::audits::serve(&pipeline, "", "")?;
    server
        .until("audits", &[], |audit| audit["reason"].as_str().is_some_and(|why| why.contains("sends that failed")))?;
    Ok(())
}
