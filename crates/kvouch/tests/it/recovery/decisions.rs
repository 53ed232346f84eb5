//! The ways in which decisions come.

use std::io::Write;
use std::process::Stdio;

use anyhow::Result;
use kvouch_testbed::{Produce, Record, Signal, Topic, wait_until};
use serde_json::json;

use super::incident::{Incident, changed};
use crate::harness::{BAD_USAGE, HOLDS, shared};

#[test]
fn bad_lines_are_named_and_the_good_ones_are_kept() -> Result<()> {
    let incident = Incident::new("lines", 9)?;
    incident.start("run", 9, json!({}))?;
    let good = |offset| incident.decision("run", offset, "APPLIED", 0);
    let bad = |changes| changed(good(8), changes).to_string();
    let lines = [
        good(0).to_string(),
        String::new(),
        bad(json!({ "outcome": "DONE" })),
        good(8).to_string()[..60].into(),
        "secret-text".into(),
        bad(json!({ "recoveryRunId": "ran" })),
        bad(json!({ "decidedAt": "2026-01-01T00:00:00" })),
        changed(good(1), json!({ "offset": "1", "outcome": "applied" })).to_string(),
    ];
    incident.files.write("mixed.jsonl", format!("\u{feff}{}", lines.join("\r\n")))?;
    let run = incident.run("ingest mixed.jsonl -o json")?;
    let mut objects = run.objects()?;
    assert_eq!((run.code, objects.pop().map(|summary| summary["accepted"].clone())), (BAD_USAGE, Some(json!(2))));
    assert_eq!(objects.iter().map(|one| &one["line"]).collect::<Vec<_>>(), [3, 4, 5, 6, 7]);
    assert!(
        run.stderr.contains("mixed.jsonl:4: its JSON is cut off") && run.stderr.contains("mixed.jsonl:7: `decidedAt`")
    );

    let marked = |offset| format!("kafka_recovery_decision={}", good(offset));
    let log = format!(
        "INFO starting\n12:00 INFO {} took=3ms\n{}\n{{\"level\":\"info\"}}\n",
        marked(2),
        json!({ "level": "info", "message": marked(3) })
    );
    incident.files.write(
        "app.log",
        [0xfeff].into_iter().chain(log.encode_utf16()).flat_map(u16::to_le_bytes).collect::<Vec<u8>>(),
    )?;
    let summary = incident.ask(HOLDS, "ingest app.log")?;
    assert_eq!([&summary["accepted"], &summary["passed_over"]], [2, 2]);

    let (kafka, record) =
        (shared().driver(), |offset| Record { value: Some(format!("{:#}", good(offset))), ..Record::default() });
    kafka.create_topic(Topic::new("lines-decided", 2))?;
    kafka.produce(Produce::to("lines-decided").records((4..8).map(record).collect()))?;
    let aborted = kafka.begin_transaction("lines")?;
    aborted.produce(Produce::to("lines-decided").records(vec![record(8)]))?;
    aborted.abort()?;
    assert_eq!(incident.ask(HOLDS, "ingest --topic lines-decided")?["accepted"], 4);
    assert_eq!(
        incident.ask(HOLDS, "status run")?["unaccounted_ranges"],
        json!([{ "partition": 0, "from": 8, "to": 8 }])
    );
    assert!(!incident.store_has("secret-"));
    Ok(())
}

#[test]
fn a_start_or_an_ingest_that_is_killed_is_made_whole_by_the_next() -> Result<()> {
    const RECORDS: u64 = 120_000;
    let incident = Incident::new("killed-ingest", 0)?;
    shared().driver().produce(Produce::to("killed-ingest").count(RECORDS).size(10))?;
    let file = incident.contract("run", RECORDS, json!({}))?;
    let mut starting = shared().scratch().spawn(&mut incident.command(&format!("start {file}")))?;
    wait_until("it has stored a part", || {
        Ok(std::fs::metadata(incident.files.path("kvouch.db-wal")).is_ok_and(|file| file.len() > 1 << 20)
            || starting.ended()?.is_some())
    })?;
    drop(starting);
    assert_eq!(incident.ask(HOLDS, &format!("start {file}"))?["expected"], RECORDS);

    let lines: Vec<String> = (0..RECORDS)
        .map(|offset| format!(r#"{{"partition":0,"offset":{offset},"outcome":"APPLIED"}}"#) + "\n")
        .collect();
    let mut ingesting = shared().scratch().spawn(incident.command("ingest --run run").stdin(Stdio::piped()))?;
    let mut pipe = ingesting.take_stdin()?;
    pipe.write_all(lines[..1000].concat().as_bytes())?;
    wait_until("an open pipe's lines are stored", || {
        Ok(incident.ask(HOLDS, "status run")?["outcomes"]["applied"] == 1000)
    })?;
    pipe.write_all(lines[1000..60_000].concat().as_bytes())?;
    ingesting.signal(Signal::KILL)?;
    ingesting.wait()?;
    let kept = incident.ask(HOLDS, "status run")?["outcomes"]["applied"].as_u64();
    incident.files.write("all.jsonl", lines.concat())?;
    assert!(kept >= Some(1000) && incident.ask(HOLDS, "ingest all.jsonl --run run")?["repeated"].as_u64() == kept);
    assert_eq!(incident.ask(HOLDS, "verdict run")?["outcomes"]["applied"], RECORDS);
    Ok(())
}
