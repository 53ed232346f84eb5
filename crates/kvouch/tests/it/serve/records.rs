//! From a window of an audit to its records and a contract.

use anyhow::{Context, Result};
use jiff::Timestamp;
use kvouch_testbed::{Produce, Record};
use serde_json::{Value, json};

use super::audits::serve;
use super::server::get;
use crate::audit::pipeline::{Pipeline, finish};
use crate::harness::{Files, HOLDS, kvouch, run};

fn spans(items: &Value) -> Vec<Value> {
    items.as_array().into_iter().flatten().map(|one| json!([one["from"], one["to"], one["count"]])).collect()
}

#[test]
fn a_window_leads_to_its_records_and_to_a_contract_that_can_be_planned() -> Result<()> {
    let (pipeline, files) = (Pipeline::new("windowed")?, Files::new()?);
    let server = serve(&pipeline, "", "")?;
    let began = (Timestamp::now().as_second() - 1800) / 15 * 15;
    // A record a second, but offsets 13 and 16 have each other's time, and so each other's window.
    let record = |second: i64| Record {
        key: Some("secret-key".into()),
        value: Some("secret-value".into()),
        headers: Vec::new(),
        timestamp_ms: Some((began + second) * 1000),
    };
    let mut records: Vec<Record> = (0..120).map(record).collect();
    records.swap(13, 16);
    pipeline.write(Produce::to("windowed").records(records))?;
    let consumer = pipeline.join(&pipeline.consumer("hasty"))?;
    consumer.take(10)?;
    consumer.seek(0, 20)?;
    consumer.take(25)?;
    // These are more findings than an audit shows.
    for offset in (46..=104).step_by(2) {
        consumer.seek(0, offset)?;
        consumer.take(1)?;
    }
    finish(consumer, 15)?;
    server.until("audits", &[], |audit| audit["totals"]["skipped"] == 40 && audit["groups"][0]["consumed"] == 80)?;

    let ask = |group: &str, from: i64, to: i64| {
        let (since, until) =
            (Timestamp::from_second(began + from)?.to_string(), Timestamp::from_second(began + to)?.to_string());
        get(
            &server.url("/api/v1/records"),
            &[("topic", "windowed"), ("group", group), ("since", &since), ("until", &until)],
        )
    };
    let window = |from, to| {
        let (status, body) = ask("windowed", from, to)?;
        assert!(status == 200 && !body.contains("secret-"), "{body}");
        anyhow::Ok(serde_json::from_str::<Value>(&body)?)
    };
    let planned = |window: &Value| {
        files.write("contract.yaml", window["contract"].as_str().context("no contract")?)?;
        let mut command = kvouch();
        command.args(["recovery", "plan", "contract.yaml", "-o", "json", "-b", &pipeline.bootstrap]);
        let plan = run(command.current_dir(files.path("")))?;
        assert_eq!(plan.code, HOLDS);
        anyhow::Ok(plan.objects()?[0]["expected"].clone())
    };

    let first = window(0, 15)?;
    assert_eq!(spans(&first["ranges"]), [json!([0, 12, 13]), json!([14, 14, 1]), json!([16, 16, 1])]);
    assert_eq!(spans(&first["findings"]), [json!([10, 12, 3]), json!([14, 14, 1]), json!([16, 16, 1])]);
    assert_eq!(planned(&first)?, 5);
    assert_eq!(planned(&window(0, 120)?)?, 40);

    let clean = window(30, 45)?;
    assert_eq!((spans(&clean["ranges"]), &clean["findings"]), (vec![json!([30, 44, 15])], &json!([])));
    assert!(clean["contract_reason"].to_string().contains("all of the window's 15 records"));
    assert_eq!(planned(&clean)?, 15);
    assert_eq!(window(120, 135)?["contract"], Value::Null);
    assert_eq!([ask("window", 0, 15)?.0, ask("windowed", 15, 15)?.0], [404, 400]);

    // The audit shows 20 of these findings. The others are sought among the trail's first 10,000.
    let store = rusqlite::Connection::open(server.scratch.path().join("kvouch.db"))?;
    store.execute_batch(
        "BEGIN IMMEDIATE; UPDATE kvouch_trail SET position = position + 1000000;
         WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10000)
         INSERT INTO kvouch_trail SELECT i, i, cluster, at_millis, kind, group_id, topic, '{}'
         FROM n, (SELECT * FROM kvouch_trail WHERE kind = 'finding' LIMIT 1); COMMIT",
    )?;
    assert!(window(0, 120)?["contract_reason"].to_string().contains("not all can be named"));
    store.execute("DELETE FROM kvouch_trail WHERE position <= 100", [])?;
    assert!(!window(0, 120)?["contract_reason"].to_string().contains("not all can be named"));
    Ok(())
}
