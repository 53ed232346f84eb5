//! A user's Python application on a pipeline, audited by the wrapper or by the plug-in.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use kvouch_core::audit::receipt::Receipt;
use kvouch_testbed::prerequisites::KCAT;
use kvouch_testbed::{Cluster, Scratch, Seen, Topic, plugin, python};
use serde_json::{Value, json};

use super::pipeline::Pipeline;

const SECURITY: &str = "org.apache.kafka.common.security";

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

    /// For a [`secured`] pipeline. With `OAUTHBEARER`, a callback gives the token.
    pub fn logging_in_with(self, mechanism: &str) -> Result<Self> {
        let connected = self.with("bootstrap.servers", secured_cluster().node(1).listener("EXT")?.to_string());
        Ok(connected.with("security.protocol", "SASL_PLAINTEXT").with("sasl.mechanism", mechanism))
    }

    /// Steps are separated by commas: "take 5, seek 9, close".
    pub fn run(&self, steps: &str) -> Result<Vec<Seen>> {
        let seen: Vec<(i32, i64, i64)> = serde_json::from_slice(&stdout_of(&mut self.command(steps)?)?)?;
        Ok(seen.into_iter().map(|(partition, offset, timestamp_ms)| Seen { partition, offset, timestamp_ms }).collect())
    }

    pub fn command(&self, steps: &str) -> Result<Command> {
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

/// The output of a program that must succeed.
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

/// On a cluster with a listener that wants alice's password, or an unsigned token.
pub fn secured(name: &'static str) -> Result<Pipeline<'static>> {
    Pipeline::on(secured_cluster(), name, Topic::new(name, 1))
}

fn secured_cluster() -> &'static Cluster {
    static CLUSTER: LazyLock<Result<Cluster>> = LazyLock::new(|| {
        let users = format!(r#"{SECURITY}.plain.PlainLoginModule required user_alice="pw";"#);
        let tokens =
            format!(r#"{SECURITY}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="a";"#);
        Cluster::builder()
            .listener("EXT", "SASL_PLAINTEXT")
            .property("listener.name.ext.sasl.enabled.mechanisms", "PLAIN,OAUTHBEARER")
            .property("listener.name.ext.plain.sasl.jaas.config", &users)
            .property("listener.name.ext.oauthbearer.sasl.jaas.config", &tokens)
            .start()
    });
    CLUSTER.as_ref().unwrap_or_else(|error| panic!("Kafka did not start: {error:#}"))
}
