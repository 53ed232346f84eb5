//! A topic, a store, a config and a contract for one test.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use kvouch_testbed::{Produce, Record, Topic};
use serde_json::{Value, json};

use crate::harness::{Files, HOLDS, Run, kvouch, run, shared};

pub struct Incident {
    /// The topic's name.
    pub name: &'static str,
    pub files: Files,
    /// Added to every command.
    pub flags: String,
    /// Decisions are dated from here on.
    pub since: jiff::Timestamp,
}

/// A record whose id is `e-N`, and whose key and value must never be shown or stored.
pub fn event(id: u64) -> Record {
    let value = json!({ "id": format!("e-{id}"), "sku": format!("secret-{}", id % 4) }).to_string();
    let kind = if id % 5 == 4 { "Noted" } else { "Moved" };
    Record {
        key: Some(format!("secret-key-{id}")),
        value: Some(value),
        headers: vec![("type".into(), kind.into())],
        timestamp_ms: None,
    }
}

/// Sets each of `changes` at its JSON pointer, whose parent must exist.
pub fn changed(mut object: Value, changes: Value) -> Value {
    for (pointer, value) in changes.as_object().into_iter().flatten() {
        let (parent, key) = pointer.rsplit_once('/').unwrap_or(("", pointer));
        object.pointer_mut(parent).expect("the parent exists")[key] = value.clone();
    }
    object
}

impl Incident {
    pub fn blank(name: &'static str) -> Result<Self> {
        Ok(Self { name, files: Files::new()?, flags: String::new(), since: jiff::Timestamp::now() })
    }

    /// One partition, with this many events.
    pub fn new(name: &'static str, events: u64) -> Result<Self> {
        let (kafka, incident) = (shared().driver(), Self::blank(name)?);
        kafka.create_topic(Topic::new(name, 1))?;
        if events > 0 {
            kafka.produce(Produce::to(name).records((0..events).map(event).collect()))?;
        }
        incident.configure(json!({})).map(|()| incident)
    }

    pub fn config(&self, changes: Value) -> Value {
        let fields = json!({ "event_id": "value:/id", "event_type": "header:type", "business_key": "value:/sku" });
        changed(
            json!({ "clusters": { "main": { "bootstrap_servers": shared().bootstrap() } }, "topics": { self.name: fields } }),
            changes,
        )
    }

    pub fn configure(&self, changes: Value) -> Result<()> {
        self.files.write("kvouch.yaml", self.config(changes).to_string()).map(drop)
    }

    /// Writes a contract for the first `count` offsets to `ID.yaml`. One without a check or `waive` waives the state.
    pub fn contract(&self, id: &str, count: u64, changes: Value) -> Result<String> {
        let contract = json!({
            "id": id, "reason": "a <b>bad</b> deploy", "owner": "on-call", "run_type": "repair", "consumer_group": "sink",
            "source": { "topic": self.name, "offsets": [{ "partition": 0, "from": 0, "to": count - 1 }] },
            "expectations": { "expected_record_count": count },
            "reconciliation": { "source_of_truth": "ledger", "checks": ["no_missing_decision_events", "no_unowned_final_failures"] },
            "safety": { "dry_run_required": false, "max_retry_attempts": 3 },
        });
        let (file, mut contract) = (format!("{id}.yaml"), changed(contract, changes));
        let is_built_in = |check: &Value| check.as_str().is_some_and(|name| name.starts_with("no_"));
        if contract["waive"].is_null()
            && contract["reconciliation"]["checks"].as_array().into_iter().flatten().all(is_built_in)
        {
            contract["waive"] = json!({ "state": "only the decisions matter here" });
        }
        self.files.write(&file, json!({ "recovery_run": contract }).to_string()).map(|_| file)
    }

    pub fn start(&self, id: &str, count: u64, changes: Value) -> Result<()> {
        self.ask(HOLDS, &format!("start {}", self.contract(id, count, changes)?)).map(drop)
    }

    /// `words` are split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = kvouch();
        command
            .current_dir(self.files.path(""))
            .env("USER", "tester")
            .env("KVOUCH_CONFIG", "kvouch.yaml")
            .arg("recovery");
        command.args(words.split_whitespace()).args(self.flags.split_whitespace());
        command
    }

    pub fn run(&self, words: &str) -> Result<Run> {
        let run = run(&mut self.command(words))?;
        assert!(!run.stdout.contains("secret-") && !run.stderr.contains("secret-"), "a payload has left the process");
        Ok(run)
    }

    /// The last object of a command that must end with `code`.
    #[track_caller]
    pub fn ask(&self, code: i32, words: &str) -> Result<Value> {
        let run = self.run(&format!("{words} -o json"))?;
        ensure!(run.code == code, "`{words}` ended with {}, not {code}", run.code);
        run.objects()?.pop().context("it printed nothing")
    }

    /// Each decision is an offset, an outcome, and the second at which it was decided.
    pub fn decide(&self, id: &str, decisions: &[(u64, &str, u64)]) -> Result<Value> {
        self.ingest(decisions.iter().map(|(offset, outcome, second)| self.decision(id, *offset, outcome, *second)))
    }

    pub fn apply(&self, id: &str, offsets: std::ops::Range<u64>) -> Result<Value> {
        self.ingest(offsets.map(|offset| self.decision(id, offset, "APPLIED", 0)))
    }

    pub fn decision(&self, id: &str, offset: u64, outcome: &str, second: u64) -> Value {
        json!({
            "recoveryRunId": id, "eventId": format!("e-{offset}"), "topic": self.name, "partition": 0, "offset": offset,
            "outcome": outcome, "consumerGroup": "sink", "decidedAt": (self.since + std::time::Duration::from_secs(second)).to_string(), "email": "secret-address",
        })
    }

    pub fn ingest(&self, decisions: impl IntoIterator<Item = Value>) -> Result<Value> {
        self.files.write("decisions.jsonl", decisions.into_iter().map(|one| format!("{one}\n")).collect::<String>())?;
        self.ask(HOLDS, "ingest decisions.jsonl")
    }

    pub fn sqlite(&self, file: &str, sql: &str) -> Result<()> {
        Ok(rusqlite::Connection::open(self.files.path(file))?.execute_batch(sql)?)
    }

    /// Whether any of the store's files has this text.
    pub fn store_has(&self, text: &str) -> bool {
        let has = |file| {
            std::fs::read(self.files.path(file))
                .unwrap_or_default()
                .windows(text.len())
                .any(|some| some == text.as_bytes())
        };
        has("kvouch.db") || has("kvouch.db-wal")
    }
}

/// The conditions that have not passed, as "failures_owned fail".
pub fn unmet(verdict: &Value) -> Vec<String> {
    let conditions = verdict["definition_of_done"].as_array().into_iter().flatten();
    let unmet = conditions.filter(|one| one["result"] == "fail" || one["result"] == "inconclusive");
    unmet.map(|one| format!("{} {}", one["name"], one["result"]).replace('"', "")).collect()
}
