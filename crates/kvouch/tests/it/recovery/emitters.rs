//! The decisions that the Java jar and the Python package write.

use std::process::Command;

use anyhow::{Result, ensure};
use kvouch_testbed::{jars, python};
use serde_json::json;

use super::incident::Incident;
use crate::harness::{HOLDS, in_repository, shared};

const REASON: &str = "said \"no\" \\ twice\r\n\tkafka_recovery_decision={} \u{2028} é 📦";
/// In the order in which both libraries list them.
const OUTCOMES: [&str; 7] =
    ["APPLIED", "UPDATED", "SKIPPED", "DUPLICATE_SUPPRESSED", "FAILED_RETRYABLE", "FAILED_FINAL", "QUARANTINED"];

#[test]
fn lines_from_java_and_python_are_ingested_with_every_field() -> Result<()> {
    let incident = Incident::new("emitted", 14)?;
    incident.start("run", 14, json!({}))?;
    let programs = in_repository("crates/kvouch/tests/it/recovery/emitters");
    let reason = incident.files.write("reason.txt", REASON)?;

    let mut java = Command::new("java");
    java.arg("-cp").arg(std::env::join_paths([jars::interceptors()?, jars::kafka(jars::DEFAULT_KAFKA)?])?);
    java.arg(programs.join("Decide.java")).arg(incident.name).arg(&reason);
    let mut python = python::interpreter()?;
    python.arg(programs.join("decide.py")).arg(incident.name).arg(&reason).arg(shared().bootstrap());
    for (mut program, log) in [(java, "java.log"), (python, "python.log")] {
        let output = shared().scratch().output(&mut program)?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        incident.files.write(log, output.stdout)?;
        let summary = incident.ask(HOLDS, &format!("ingest {log}"))?;
        assert_eq!([&summary["accepted"], &summary["outside_cohort"], &summary["passed_over"]], [7, 0, 0], "{log}");
    }
    assert_eq!(incident.ask(HOLDS, "ingest java.log python.log")?["repeated"], 14);

    let store = rusqlite::Connection::open(incident.files.path("kvouch.db"))?;
    let mut select = store.prepare(
        "SELECT outcome, reason FROM kvouch_decision WHERE consumer_group = 'sink' AND attempt = 2 \
         AND owner = 'logistics' AND event_id = 'e-' || kafka_offset AND event_type = 'Moved' \
         AND business_key_hash = '17be' AND schema_version = 'v2' AND logged_at IS NULL \
         AND received_at_millis - decided_at_millis BETWEEN 0 AND 600000 ORDER BY kafka_offset",
    )?;
    let stored: Vec<(String, String)> = select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    // Both programs end the reason with half a surrogate pair.
    let each = OUTCOMES.map(|outcome| (outcome.to_owned(), format!("{REASON}\u{fffd}")));
    assert_eq!(stored, [each.clone(), each].concat());
    Ok(())
}
