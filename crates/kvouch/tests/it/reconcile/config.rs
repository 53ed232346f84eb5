//! A topic's check in the config.

use anyhow::Result;
use serde_json::json;

use super::{Database, Sink, brief};
use crate::harness::{HOLDS, VIOLATION};

#[test]
fn a_check_maps_scales_filters_and_allows_a_tolerance() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [
        ("a", r#"{"type": "paid", "total": {"cents": 1050}, "rate": 0.501}"#),
        ("b", r#"{"type": "paid", "total": {"cents": 5}, "rate": 1}"#),
        ("b", ""),
        ("c", r#"{"type": "viewed"}"#),
    ];
    let columns = "code TEXT PRIMARY KEY, euros NUMERIC, rate REAL, gone BOOLEAN";
    let sink = Sink::new("mapped", &database, columns, &records, "('a', 10.5, 0.5, 0), ('b', 0.05, 1, 1)")?;
    let check = json!({
        "topic": "mapped", "group": "mapped", "database": "shop", "query": "SELECT * FROM mapped", "key": "code", "settle": "0s",
        "columns": { "code": "key", "euros": "value:/total/cents" }, "scale": { "euros": 0.01 }, "tolerance": { "rate": 0.01 },
        "filter": { "value:/Type": ["PAID"] }, "soft_delete": "gone",
    });
    sink.files.write(
        "kvouch.yaml",
        json!({ "databases": { "shop": database.url() }, "checks": { "paid": check } }).to_string(),
    )?;
    let result = || brief(&sink.kvouch("--config kvouch.yaml reconcile paid -o json")?);
    assert_eq!(result()?, "equal");
    database.sql("UPDATE mapped SET euros = 1050, gone = 0")?;
    assert_eq!(result()?, "different, different 0 euros, unexpected 2 not_deleted");
    Ok(())
}

#[test]
fn the_suggested_config_gives_the_same_result_alone_and_in_a_recovery() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("1", r#"{"orderId": 1, "netAmount": 5}"#), ("2", r#"{"orderId": 2, "netAmount": 7}"#)];
    let sink =
        Sink::new("suggested", &database, "order_id INTEGER PRIMARY KEY, net_amount INTEGER", &records, "(1, 5)")?;
    let suggested = sink.reconcile("--suggest")?.stdout;
    sink.files.write("kvouch.yaml", format!("{suggested}topics:\n  suggested: {{ business_key: key }}\n"))?;
    let kvouch = |words: &str| sink.kvouch(&format!("--config kvouch.yaml {words}"));
    assert_eq!(brief(&kvouch("reconcile suggested -o json --settle 0s")?)?, "different, missing 1");

    let contract = json!({ "recovery_run": {
        "id": "run", "reason": "a lost row", "owner": "on-call", "run_type": "repair",
        "source": { "topic": "suggested", "offsets": [{ "partition": 0, "from": 1, "to": 1 }] },
        "expectations": { "expected_record_count": 1 },
        "reconciliation": { "source_of_truth": "the topic", "checks": ["suggested"] },
    } });
    sink.files.write("contract.yaml", contract.to_string())?;
    assert_eq!(kvouch("recovery plan contract.yaml")?.code, HOLDS);
    assert_eq!(kvouch("recovery start contract.yaml")?.code, HOLDS);
    let decision = json!({
        "recoveryRunId": "run", "topic": "suggested", "partition": 0, "offset": 1, "outcome": "APPLIED",
        "decidedAt": jiff::Timestamp::now().to_string(),
    });
    sink.files.write("decisions.jsonl", format!("{decision}\n"))?;
    assert_eq!(kvouch("recovery ingest decisions.jsonl")?.code, HOLDS);
    assert_eq!(kvouch("recovery verdict run")?.code, VIOLATION);
    database.sql("INSERT INTO suggested VALUES (2, 7)")?;
    assert_eq!(kvouch("recovery verdict run")?.code, HOLDS);
    Ok(())
}
