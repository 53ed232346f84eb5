//! While a producer and a consumer run: no finding without a fault, and then exactly the faults that were planted.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;

use anyhow::Result;
use kvouch_testbed::{Mysql, Postgres, python, wait_for};
use serde_json::{Value, json};

use super::{Database, Sink, summary};
use crate::harness::{Files, HOLDS, Scene, VIOLATION, shared};

fn finds_just_the_faults(name: &'static str, database: &Database, seed: &str) -> Result<()> {
    let sink = Sink { scene: Scene::new(name, 3)?, database, files: Files::new()? };
    let planted = sink.files.path("planted.json");
    let mut script = python::script("sink.py")?;
    script
        .args([&shared().bootstrap(), &database.url(), name, seed])
        .stdin(Stdio::piped())
        .stdout(File::create(&planted)?);
    let mut pipeline = shared().scratch().spawn(&mut script)?;
    sink.scene.wait_for_commits(600)?;

    let mut records = BTreeSet::new();
    for _ in 0..20 {
        let run = sink.reconcile("-o json")?;
        assert_eq!((run.code, run.objects()?.len()), (HOLDS, 1));
        records.insert(summary(&run)?["records"].as_u64());
    }
    assert!(records.len() > 1, "nothing was written meanwhile");

    pipeline.take_stdin()?.write_all(b"\n")?;
    let planted =
        wait_for("the faults are planted", || Ok(serde_json::from_slice::<Vec<Value>>(&fs::read(&planted)?).ok()))?;
    let run = sink.reconcile("-o json")?;
    let findings = run.objects()?.into_iter().filter(|one| one["type"] == "finding");
    let mut found = Vec::from_iter(findings.map(|one| json!([one["kind"], one["partition"], one["from"]]).to_string()));
    found.sort();
    assert_eq!(found, Vec::from_iter(BTreeSet::from_iter(planted.iter().map(Value::to_string))));
    assert_eq!(run.code, VIOLATION);
    Ok(())
}

#[test]
fn on_sqlite() -> Result<()> {
    finds_just_the_faults("live_sqlite", &Database::sqlite()?, "1")
}

#[test]
fn on_postgres() -> Result<()> {
    finds_just_the_faults("live_postgres", &Database::Postgres(Postgres::start()?), "2")
}

#[test]
fn on_mysql() -> Result<()> {
    finds_just_the_faults("live_mysql", &Database::Mysql(Mysql::start()?), "3")
}

#[test]
fn on_mariadb() -> Result<()> {
    finds_just_the_faults("live_mariadb", &Database::Mysql(Mysql::start_mariadb()?), "4")
}
