//! Retention takes a closed run's cohort and decisions, and nothing else.

use std::fs;

use anyhow::Result;
use kvouch_testbed::{Postgres, wait_until};
use serde_json::{Value, json};

use super::incident::{Incident, changed};
use super::sign_off::make_key;
use crate::harness::{BAD_USAGE, COULD_NOT_RUN, HOLDS};
use crate::serve::server::Server;

/// More than one step deletes.
const RECORDS: u64 = 10_050;

/// `count` runs a query for one number on the store.
fn purges(mut incident: Incident, store: &str, count: impl Fn(&str) -> Result<u64>) -> Result<()> {
    let rows = |run: &str| {
        let of = |view| count(&format!("SELECT COUNT(*) FROM kafka_recovery_{view} WHERE recovery_run_id = '{run}'"));
        anyhow::Ok([of("cohort_event")?, of("decision_log")?])
    };
    make_key(&incident, "key")?;
    let key = incident.files.path("key.pem");
    let keeping = |retention| json!({ "store": store, "recovery": { "retention": retention, "signing_key": key } });
    incident.configure(keeping(Value::Null))?;
    for (run, records) in [("old", RECORDS), ("open", 3), ("later", 4)] {
        incident.start(run, records, json!({}))?;
        incident.apply(run, 0..records)?;
    }
    incident.decide("old", &[(0, "DUPLICATE_SUPPRESSED", 1)])?;
    let closed = incident.ask(HOLDS, "close old --evidence before.json")?;

    assert!(incident.run("purge --execute")?.error(BAD_USAGE).contains("for ever"));
    incident.configure(keeping(json!("1h")))?;
    assert_eq!(incident.run("purge --execute")?.stdout, "no run to purge\n");
    let shown = incident.ask(HOLDS, "purge --older-than 1ms")?;
    assert_eq!(
        json!([shown["run_id"], shown["records"], shown["decisions"], shown["purged"]]),
        json!(["old", RECORDS, RECORDS + 1, false])
    );
    assert_eq!(rows("old")?, [RECORDS, RECORDS + 1]);
    assert_eq!(incident.ask(HOLDS, "purge --older-than 1ms --execute")?, changed(shown, json!({ "purged": true })));
    assert_eq!([rows("old")?, rows("open")?, rows("later")?], [[0, 0], [3, 3], [4, 4]]);
    assert_eq!(incident.run("purge --older-than 1ms -o json")?.stdout, "");

    let still_works = |incident: &Incident| {
        let status = incident.ask(HOLDS, "status old")?;
        assert!(status["purged_at"].is_string());
        assert_eq!(changed(status, json!({ "purged_at": null })), closed);
        assert_eq!(incident.run("status -o json")?.objects()?.len(), 3);
        incident.ask(HOLDS, "verdict old --evidence after.json")?;
        assert_eq!(fs::read(incident.files.path("after.json"))?, fs::read(incident.files.path("before.json"))?);
        assert_eq!(incident.ask(HOLDS, "verify after.json")?["signer_trusted"], true);
        incident.files.write("late.jsonl", incident.decision("old", 1, "SKIPPED", 2).to_string())?;
        assert!(incident.run("ingest late.jsonl")?.stderr.contains("run old is closed"));
        assert_eq!(incident.ask(HOLDS, "start old.yaml")?["state"], "closed");
        assert_eq!(rows("old")?, [0, 0]);
        anyhow::Ok(())
    };
    still_works(&incident)?;

    let server = Server::start(&incident.config(keeping(json!("1s"))).to_string(), &format!("-t {}", incident.name))?;
    incident.flags = format!("--server {}", server.url(""));
    incident.ask(HOLDS, "close later")?;
    server.until("recoveries", &[], |first| first["run_id"] == "later" && first["purged_at"].is_string())?;
    assert_eq!([rows("later")?, rows("open")?], [[0, 0], [3, 3]]);
    still_works(&incident)?;
    wait_until("the counters have all three runs", || {
        let metrics = server.metrics()?;
        let series = metrics.lines().filter(|line| line.starts_with("kafka_recovery_records_terminal_total"));
        Ok(series.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum::<u64>() == RECORDS + 3 + 4)
    })
}

#[test]
fn retention_purges_closed_runs_in_sqlite() -> Result<()> {
    let incident = Incident::new("purged-sqlite", RECORDS)?;
    let store = incident.files.path("kvouch.db");
    purges(incident, &store.to_string_lossy(), |sql| {
        Ok(rusqlite::Connection::open(&store)?.query_row(sql, [], |row| row.get::<_, u32>(0))?.into())
    })
}

#[test]
fn retention_purges_closed_runs_in_postgres() -> Result<()> {
    let postgres = Postgres::start()?;
    purges(Incident::new("purged-postgres", RECORDS)?, &postgres.url(), |sql| Ok(postgres.sql(sql)?.trim().parse()?))
}

#[test]
fn a_run_that_has_lost_its_evidence_keeps_its_decisions_and_holds_up_no_other() -> Result<()> {
    let incident = Incident::new("purged-damaged", 2)?;
    for run in ["damaged", "sound"] {
        incident.start(run, 2, json!({}))?;
        incident.apply(run, 0..2)?;
        incident.ask(HOLDS, &format!("close {run}"))?;
    }
    incident.sqlite("kvouch.db", "DELETE FROM kvouch_run_part WHERE name = 'evidence' AND run = 1")?;
    assert_eq!(incident.ask(COULD_NOT_RUN, "purge --older-than 1ms --execute")?["run_id"], "sound");
    assert_eq!(incident.ask(HOLDS, "status damaged")?["purged_at"], Value::Null);
    Ok(())
}
