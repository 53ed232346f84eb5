//! `kvouch reconcile`, on real Kafka and real databases.

mod capture;
mod config;
mod connect;
mod databases;
mod deletes;
mod evidence;
mod formats;
mod live;
mod mapping;
mod repair;
mod rules;
mod values;
mod watching;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use kvouch_testbed::{Mysql, Postgres, Produce, Record};
use serde_json::Value;

use crate::harness::{Files, Run, Scene, kvouch, run, shared};

const COLUMNS: &str = "id INTEGER PRIMARY KEY, n INTEGER";
const ONE: (&str, &str) = ("1", r#"{"id": 1, "n": 10}"#);
const ONE_AGAIN: (&str, &str) = ("1", r#"{"id": 1, "n": 11}"#);
const TWO: (&str, &str) = ("2", r#"{"id": 2, "n": 20}"#);

enum Database {
    Sqlite(Files),
    Postgres(Postgres),
    Mysql(Mysql),
}

impl Database {
    fn sqlite() -> Result<Self> {
        Files::new().map(Self::Sqlite)
    }

    fn url(&self) -> String {
        match self {
            Self::Sqlite(files) => files.path("shop.db").display().to_string(),
            Self::Postgres(server) => server.url(),
            Self::Mysql(server) => server.url(),
        }
    }

    fn sql(&self, sql: &str) -> Result<()> {
        match self {
            Self::Sqlite(_) => {
                let output = Command::new("sqlite3").args([&self.url(), sql]).output()?;
                ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
                Ok(())
            }
            Self::Postgres(server) => server.sql(sql).map(drop),
            Self::Mysql(server) => server.sql(sql).map(drop),
        }
    }
}

/// A topic, a group and a table of one name.
struct Sink<'a> {
    scene: Scene,
    database: &'a Database,
    files: Files,
}

/// An empty value stands for a tombstone.
fn keyed(topic: &str, records: &[(&str, &str)]) -> Produce {
    let record = |(key, value): &(&str, &str)| Record {
        key: Some(key.to_string()),
        value: (!value.is_empty()).then(|| value.to_string()),
        ..Record::default()
    };
    Produce::to(topic).partition(0).records(records.iter().map(record).collect())
}

impl<'a> Sink<'a> {
    /// The group has committed all of `records`. `rows` is SQL, and may be empty.
    fn new(
        name: &'static str,
        database: &'a Database,
        columns: &str,
        records: &[(&str, &str)],
        rows: &str,
    ) -> Result<Self> {
        let sink = Self { scene: Scene::new(name, 3)?, database, files: Files::new()? };
        database.sql(&format!("CREATE TABLE {name} ({columns})"))?;
        if !rows.is_empty() {
            database.sql(&format!("INSERT INTO {name} VALUES {rows}"))?;
        }
        sink.write(records)?;
        sink.commit_all().map(|()| sink)
    }

    fn write(&self, records: &[(&str, &str)]) -> Result<()> {
        if records.is_empty() { Ok(()) } else { self.scene.kafka.produce(keyed(self.scene.name, records)) }
    }

    fn write_with_header(&self, (key, value): (&str, &str), (name, text): (&str, &str)) -> Result<()> {
        let (key, value, headers) = (Some(key.into()), Some(value.into()), vec![(name.into(), text.into())]);
        self.scene.kafka.produce(keyed(self.scene.name, &[]).records(vec![Record {
            key,
            value,
            headers,
            ..Record::default()
        }]))?;
        self.commit_all()
    }

    fn commit_all(&self) -> Result<()> {
        let ends = self.scene.kafka.offsets(self.scene.name)?;
        self.scene.commit(&Vec::from_iter((0..).zip(ends.iter().map(|log| log.high_watermark))))
    }

    /// `words` are split at spaces.
    fn kvouch(&self, words: &str) -> Result<Run> {
        run(kvouch()
            .current_dir(self.files.path(""))
            .args(["-b", &shared().bootstrap()])
            .args(words.split_whitespace()))
    }

    fn reconcile(&self, flags: &str) -> Result<Run> {
        let (name, url) = (self.scene.name, self.database.url());
        self.kvouch(&format!("reconcile -t {name} -g {name} --table {name} --database {url} {flags}"))
    }

    fn brief(&self, flags: &str) -> Result<String> {
        brief(&self.reconcile(&format!("-o json --settle 0s {flags}"))?)
    }
}

fn summary(run: &Run) -> Result<Value> {
    run.objects()?.pop().context("there is no summary")
}

/// The verdict, each gap that blocks a pass, and each finding's kind, offset, cause and columns.
fn brief(run: &Run) -> Result<String> {
    let (objects, summary) = (run.objects()?, summary(run)?);
    let finding = |one: &Value| {
        let parts = [&one["kind"], &one["from"], &one["cause"]]
            .into_iter()
            .chain(one["columns"].as_array().into_iter().flatten());
        Vec::from_iter(parts.filter(|part| !part.is_null()).map(|part| part.to_string().replace('"', ""))).join(" ")
    };
    let mut findings = Vec::from_iter(objects.iter().filter(|one| one["type"] == "finding").map(finding));
    findings.sort();
    let gaps = summary["not_covered"].as_array().into_iter().flatten().filter(|gap| gap["blocks_pass"] == true);
    let words = [&summary["verdict"]].into_iter().chain(gaps.map(|gap| &gap["what"])).filter_map(Value::as_str);
    let code = ["equal", "different", "", "inconclusive"].iter().position(|verdict| summary["verdict"] == *verdict);
    assert_eq!(code, Some(run.code as usize));
    Ok([vec![Vec::from_iter(words).join(" ")], findings].concat().join(", "))
}
