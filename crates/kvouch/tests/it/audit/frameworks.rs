//! The interceptors in an older client, in Kafka Streams and in Kafka Connect.

use std::fs;

use anyhow::Result;
use kvouch_testbed::{Application, Connect, Settings, Topic, wait_until};

use super::pipeline::{Pipeline, application, finish, wrapped, write};
use super::report::Audit;
use crate::harness::{Files, HOLDS};

#[test]
fn the_interceptors_and_wrappers_work_with_clients_of_version_3() -> Result<()> {
    let (pipeline, older) = (Pipeline::new("audit-older")?, Application::start("3.9.2")?);
    assert_eq!(older.version()?, "3.9.2");
    let sent = write(&older, &wrapped(pipeline.producer()), pipeline.records(40).keys(3))?;
    let consumer = wrapped(pipeline.consumer("reader").with("max.poll.records", 15));
    assert_eq!(finish(older.consumer(pipeline.name, &consumer)?, 40)?, sent);

    let audit = pipeline.audit("")?;
    assert_eq!(audit.expect(HOLDS, &[]).totals(), [Some(40); 3]);
    // Before 4.1, a producer's interceptor is not shown the headers of what is acknowledged.
    assert_eq!(audit.summary["content_checked"], false);
    Ok(())
}

/// The settings of a framework, which chooses its clients' ids and group itself.
fn framework(pipeline: &Pipeline<'_>) -> Settings {
    let producer = pipeline.producer().without("client.id");
    let consumer = pipeline.consumer("").without("client.id").without("group.id");
    pipeline.cluster_settings().nested("producer", &producer).nested("consumer", &consumer)
}

fn streams(name: &'static str, guarantee: &str) -> Result<()> {
    let (pipeline, output) = (Pipeline::new(name)?, format!("{name}-output"));
    pipeline.kafka.create_topic(Topic::new(&output, 1))?;
    pipeline.write(pipeline.records(25))?;
    let settings = framework(&pipeline).with("application.id", name).with("processing.guarantee", guarantee);
    // A transaction that timed out for want of CPU would be aborted, and its input read again.
    let streams = application().streams(name, &output, &settings.with("producer.transaction.timeout.ms", 120_000))?;
    wait_until("all is copied", || Ok(pipeline.kafka.read(&output, 0)?.len() == 25))?;
    streams.close()?;
    wait_until("all is committed", || Ok(pipeline.kafka.committed(name)? == 25))?;

    assert_eq!(pipeline.audit(&format!("--group {name}"))?.expect(HOLDS, &[]).totals(), [Some(25); 3]);
    let audit = Audit::of(&mut pipeline.command(&output, ""))?;
    assert_eq!(audit.expect(HOLDS, &[]).totals(), [Some(25), Some(25), None]);
    Ok(())
}

#[test]
fn the_interceptors_work_in_kafka_streams() -> Result<()> {
    streams("audit-streams", "at_least_once")
}

#[test]
fn the_interceptors_work_in_kafka_streams_with_exactly_once() -> Result<()> {
    streams("audit-exactly-once", "exactly_once_v2")
}

#[test]
fn the_interceptors_work_in_the_sources_and_sinks_of_kafka_connect() -> Result<()> {
    let (pipeline, files) = (Pipeline::new("audit-connect")?, Files::new()?);
    let lines: String = (0..20).map(|number| format!("line {number}\n")).collect();
    let (input, output) = (files.write("input", &lines)?, files.write("output", "")?);
    let connector = |name: &str, class: &str| {
        Settings::default().with("name", name).with("connector.class", format!("org.apache.kafka.connect.file.{class}"))
    };
    let source = connector("audit-source", "FileStreamSourceConnector").with("file", input.display());
    let sink = connector("audit-sink", "FileStreamSinkConnector").with("file", output.display());
    let connectors = [source.with("topic", pipeline.name), sink.with("topics", pipeline.name)];
    let mut connect = Connect::start(&framework(&pipeline), &connectors)?;
    wait_until("the sink has committed every line", || {
        connect.check_alive()?;
        Ok(pipeline.kafka.committed("connect-audit-sink")? == 20)
    })?;
    connect.stop()?;
    assert_eq!(fs::read_to_string(output)?, lines);

    let audit = pipeline.audit("--group connect-audit-sink")?;
    assert_eq!(audit.expect(HOLDS, &[]).totals(), [Some(20); 3]);
    Ok(())
}
