//! How receipts travel: under the application's login, to another cluster, or not at all.

use std::sync::LazyLock;

use anyhow::Result;
use kvouch_testbed::{Cluster, Fault, Settings, Topic, wait_until};

use super::pipeline::{Pipeline, application, finish, write};
use crate::harness::{HOLDS, INCONCLUSIVE};

const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";

/// A second cluster, with a listener that wants a password and one behind a proxy.
fn remote() -> &'static Cluster {
    static CLUSTER: LazyLock<Result<Cluster>> = LazyLock::new(|| {
        Cluster::builder()
            .proxied()
            .listener("EXT", "SASL_PLAINTEXT")
            .property("listener.name.ext.sasl.enabled.mechanisms", "PLAIN")
            .property("listener.name.ext.plain.sasl.jaas.config", &format!(r#"{PLAIN} user_alice="pw";"#))
            .start()
    });
    CLUSTER.as_ref().unwrap_or_else(|error| panic!("Kafka did not start: {error:#}"))
}

#[test]
fn receipts_are_sent_under_the_applications_login() -> Result<()> {
    let pipeline = Pipeline::on(remote(), "audit-sasl", Topic::new("audit-sasl", 1))?;
    let listener = remote().node(1).listener("EXT")?;
    let login = |settings: Settings| {
        settings
            .with("bootstrap.servers", listener)
            .with("security.protocol", "SASL_PLAINTEXT")
            .with("sasl.mechanism", "PLAIN")
            .with("sasl.jaas.config", format!(r#"{PLAIN} username="alice" password="pw";"#))
    };
    write(application(), &login(pipeline.producer()), pipeline.records(9))?;
    finish(pipeline.join(&login(pipeline.consumer("reader")))?, 9)?;

    assert_eq!(pipeline.audit("")?.expect(HOLDS, &[]).totals(), [Some(9); 3]);
    Ok(())
}

#[test]
fn receipts_may_be_on_another_cluster() -> Result<()> {
    let pipeline = Pipeline::new("audit-elsewhere")?;
    remote().driver().create_topic(Topic::new(&pipeline.receipts, 1))?;
    let elsewhere = |settings: Settings| settings.with("kvouch.receipts.bootstrap.servers", remote().bootstrap());
    write(application(), &elsewhere(pipeline.producer()), pipeline.records(9))?;
    finish(pipeline.join(&elsewhere(pipeline.consumer("reader")))?, 9)?;

    assert_eq!(pipeline.receipts_written()?, 0);
    let audit = pipeline.audit(&format!("--receipts-bootstrap-server {}", remote().bootstrap()))?;
    assert_eq!(audit.expect(HOLDS, &[]).totals(), [Some(9); 3]);
    Ok(())
}

#[test]
fn an_application_goes_on_while_receipts_cannot_be_sent_and_tells_of_them_later() -> Result<()> {
    let pipeline = Pipeline::on(remote(), "audit-outage", Topic::new("audit-outage", 1))?;
    let proxy = remote().node(1).proxy()?;
    let sent = pipeline.write(pipeline.records(30))?;
    let mut received = pipeline.read("before", 10)?;

    proxy.spoil_all(Fault::CutOff);
    let settings = pipeline
        .consumer("cut-off")
        .with("kvouch.interval.ms", 250)
        .with("kvouch.receipts.bootstrap.servers", proxy.address())
        .with("kvouch.receipts.reconnect.backoff.max.ms", 100)
        .with("kvouch.receipts.max.block.ms", 250);
    let consumer = pipeline.join(&settings)?;
    received.extend(consumer.take(20)?);
    consumer.commit()?;
    assert_eq!(received, sent);
    let warning = format!("Cannot send receipts to {}", pipeline.receipts);
    wait_until("the application is warned", || Ok(application().log()?.contains(&warning)))?;
    proxy.take_counts();
    let mut attempts = 0;
    wait_until("it has tried again and again", || {
        attempts += proxy.take_counts().values().sum::<usize>();
        Ok(attempts >= 15)
    })?;

    let receipts = pipeline.receipts_written()?;
    proxy.heal();
    wait_until("receipts arrive", || Ok(pipeline.receipts_written()? >= receipts + 2))?;
    consumer.close()?;

    let audit = pipeline.audit("")?;
    let client = audit.client("cut-off");
    assert!(client["dropped_receipts"].as_u64() > Some(0) && client["missing_receipts"].as_u64() > Some(0));
    // Which receipts were dropped is a matter of timing. Whatever they held is unknown, and never skipped.
    assert!([HOLDS, INCONCLUSIVE].contains(&audit.code));
    assert!(audit.findings.iter().all(|one| one["kind"] == "unknown" && one["cause"] == "receipt_missing"));
    assert_eq!(audit.summary["unknown"].as_u64().zip(client["records"].as_u64()).map(|(a, b)| a + b), Some(20));
    Ok(())
}
