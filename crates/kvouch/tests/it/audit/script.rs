//! A user's Python application on a pipeline, audited by the wrapper or the plug-in, and what must hold for each.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use kvouch_core::audit::receipt::{GOODBYE, HELLO, Receipt};
use kvouch_testbed::prerequisites::KCAT;
use kvouch_testbed::{Cluster, PATIENCE, Scratch, Seen, Topic, plugin, python, wait_until};
use serde_json::{Value, json};

use super::pipeline::{Pipeline, application, finish, wrapped, write};
use super::report::span;
use crate::harness::{HOLDS, VIOLATION};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    /// confluent-kafka with the plug-in, and none of kvouch's Python.
    Plugin,
    Confluent,
    KafkaPython,
}

/// Settings are spelled as in librdkafka, whichever the client.
pub struct Script<'a> {
    pipeline: &'a Pipeline<'a>,
    client: Client,
    role: &'static str,
    style: &'a str,
    settings: BTreeMap<String, Value>,
}

impl<'a> Script<'a> {
    pub fn producer(pipeline: &'a Pipeline<'a>, client: Client, id: &str) -> Self {
        Self { pipeline, client, role: "producer", style: "single", settings: BTreeMap::new() }
            .with("bootstrap.servers", &*pipeline.bootstrap)
            .with("client.id", id)
    }

    pub fn consumer(pipeline: &'a Pipeline<'a>, client: Client, id: &str) -> Self {
        Self { role: "consumer", ..Self::producer(pipeline, client, id) }.with("group.id", pipeline.name)
    }

    /// `single`, `batch` or `serializing`.
    pub fn style(self, style: &'a str) -> Self {
        Self { style, ..self }
    }

    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.settings.insert(name.to_owned(), value.into());
        self
    }

    /// Steps are separated by commas: "take 5, seek 9, close".
    pub fn run(&self, steps: &str) -> Result<Vec<Seen>> {
        let seen: Vec<(i32, i64, i64)> = serde_json::from_slice(&stdout_of(&mut self.command(steps)?)?)?;
        Ok(seen.into_iter().map(|(partition, offset, timestamp_ms)| Seen { partition, offset, timestamp_ms }).collect())
    }

    fn command(&self, steps: &str) -> Result<Command> {
        let (mut config, mut audited) = (json!({}), json!({ "receipts_topic": self.pipeline.receipts }));
        let spelled =
            |name: &str| if self.client == Client::KafkaPython { name.replace('.', "_") } else { name.into() };
        for (name, value) in &self.settings {
            let place = match (name.strip_prefix("kvouch.receipts."), name.strip_prefix("kvouch.")) {
                (Some(name), _) if self.client != Client::Plugin => &mut audited["receipts"][spelled(name)],
                (_, Some(name)) if self.client != Client::Plugin => &mut audited[name.replace('.', "_")],
                _ => &mut config[spelled(name)],
            };
            *place = value.clone();
        }
        if self.client == Client::Plugin {
            config["plugin.library.paths"] = json!(plugin::library()?);
            config["kvouch.receipts.topic"] = audited.take()["receipts_topic"].take();
        }
        let plan = json!({
            "library": if self.client == Client::KafkaPython { "kafka-python" } else { "confluent-kafka" },
            "role": self.role,
            "style": self.style,
            "topic": self.pipeline.name,
            "config": config,
            "audited": audited,
            "steps": steps.split(", ").collect::<Vec<_>>(),
        });
        let mut script = python::script("application.py")?;
        script.arg(plan.to_string());
        Ok(script)
    }
}

/// Of a program that must succeed.
pub fn stdout_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = Scratch::new()?.output(command)?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && !stderr.contains("panicked"), "{command:?}: {}\n{stderr}", output.status);
    Ok(output.stdout)
}

pub fn kcat(pipeline: &Pipeline<'_>) -> Result<Command> {
    KCAT.ensure()?;
    let mut kcat = Command::new("kcat");
    kcat.args(["-q", "-b", &pipeline.bootstrap, "-X", "fetch.wait.max.ms=50"]);
    Ok(kcat)
}

/// All that a client has sent, for what an audit does not show.
pub fn receipts_of(pipeline: &Pipeline<'_>, client_id: &str) -> Result<Vec<Receipt>> {
    let printed = stdout_of(kcat(pipeline)?.args(["-C", "-e", "-t", &pipeline.receipts, "-f", "%R%s"]))?;
    let (mut rest, mut receipts) = (printed.as_slice(), Vec::new());
    while let Some((size, more)) = rest.split_first_chunk() {
        let value;
        (value, rest) = more.split_at(u32::from_be_bytes(*size) as usize);
        receipts.push(Receipt::parse(value).context("a receipt is garbage")?);
    }
    receipts.retain(|receipt| receipt.client_id == client_id);
    Ok(receipts)
}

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
    let told = producer.run("send 1500, close")?;
    assert!(told.iter().any(|record| record.offset >= 0), "librdkafka has made up no offset");
    let audit = pipeline.audit("")?;
    assert_eq!([&audit.client("careless")["without_offset"], &audit.summary["lost"]], [1500, 0]);
    Ok(())
}

pub fn sends_receipts_under_its_login(name: &'static str, client: Client) -> Result<()> {
    static CLUSTER: LazyLock<Result<Cluster>> = LazyLock::new(|| {
        let users = r#"org.apache.kafka.common.security.plain.PlainLoginModule required user_alice="pw";"#;
        Cluster::builder()
            .listener("EXT", "SASL_PLAINTEXT")
            .property("listener.name.ext.sasl.enabled.mechanisms", "PLAIN")
            .property("listener.name.ext.plain.sasl.jaas.config", users)
            .start()
    });
    let cluster = CLUSTER.as_ref().unwrap_or_else(|error| panic!("Kafka did not start: {error:#}"));
    let pipeline = Pipeline::on(cluster, name, Topic::new(name, 1))?;
    let prefix = if client == Client::KafkaPython { "sasl.plain" } else { "sasl" };
    Script::producer(&pipeline, client, "alice")
        .with("bootstrap.servers", cluster.node(1).listener("EXT")?.to_string())
        .with("security.protocol", "SASL_PLAINTEXT")
        .with("sasl.mechanism", "PLAIN")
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
