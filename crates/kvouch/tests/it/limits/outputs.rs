//! How many ranges and examples are named, where all are counted.

use anyhow::Result;
use serde_json::{Value, json};

use super::rigging::length;
use crate::harness::VIOLATION;
use crate::recovery::incident::{Incident, changed};

/// The ranges of partition 0 in a table.
pub fn ranges_in(table: &str) -> usize {
    table.split_whitespace().filter(|word| word.starts_with("0:")).count()
}

#[test]
fn a_plan_a_status_and_a_report_name_so_many_ranges_and_count_the_rest() -> Result<()> {
    let incident = Incident::new("many-ranges", 410)?;
    let absent = (0..21).map(|index| json!({ "partition": 0, "from": 500 + 2 * index, "to": 500 + 2 * index }));
    let file = incident.contract("absent", 21, json!({ "/source/offsets": Vec::from_iter(absent) }))?;
    let plan = incident.ask(VIOLATION, &format!("plan {file}"))?;
    assert_eq!((length(&plan["unreadable"]), &plan["beyond_end"]), (20, &json!(21)));

    // Every other record has failed, with an owner of its own.
    incident.start("run", 410, json!({}))?;
    let failed = |offset| {
        changed(incident.decision("run", offset, "FAILED_FINAL", 0), json!({ "owner": format!("team-{offset}") }))
    };
    incident.ingest((0..410).step_by(2).map(failed))?;
    let status = incident.run("status run -o json")?.objects()?.remove(0);
    assert_eq!((length(&status["unaccounted_ranges"]), &status["unaccounted"]), (100, &json!(205)));
    assert_eq!(ranges_in(&incident.run("status run")?.stdout), 8);

    incident.run("verdict run --report report.html --evidence evidence.json")?;
    let read = |file| std::fs::read_to_string(incident.files.path(file));
    let (report, evidence) = (read("report.html")?, serde_json::from_str::<Value>(&read("evidence.json")?)?);
    let sets =
        Vec::from_iter(report.split("<tr>").map(|row| row.matches("<code>0:").count()).filter(|ranges| *ranges > 0));
    assert_eq!((sets.len(), sets.iter().max(), length(&evidence["evidence"]["records"])), (200, Some(&20), 206));
    Ok(())
}

#[test]
fn a_check_gives_100_examples_with_200_bytes_a_value_and_its_table_three() -> Result<()> {
    let incident = Incident::new("many-mismatches", 1)?;
    incident.sqlite("shop.db", "CREATE TABLE unused (amount)")?;
    let rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 101)";
    let check = json!({ "database": "shop", "query": format!("{rows} SELECT i, '{}' AS note FROM n", "x".repeat(201)), "reveal": ["note"] });
    incident.configure(json!({ "databases": { "shop": "sqlite:shop.db" }, "checks": { "wrong": check } }))?;
    incident.start("run", 1, json!({ "/reconciliation/checks": ["wrong"] }))?;
    incident.apply("run", 0..1)?;
    let check = incident.ask(VIOLATION, "verdict run")?["checks"][0].take();
    assert_eq!((length(&check["examples"]), &check["mismatches"]), (100, &json!(101)));
    assert_eq!(check["examples"][0]["actual"]["note"], "x".repeat(200));
    assert_eq!(incident.run("verdict run")?.stdout.matches("wrong: returned").count(), 3);
    Ok(())
}
