//! Newer records that their timestamps or their keys make look otherwise.

use anyhow::Result;
use kvouch_testbed::{Record, Topic};
use serde_json::json;

use super::live::{update, write};
use super::preflight::hazards;
use super::{Incident, held, to};
use crate::harness::{HOLDS, INCONCLUSIVE, VIOLATION, now_ms, shared};

fn stamped(sku: &str, seconds_ago: i64) -> Record {
    Record { timestamp_ms: Some(now_ms() - seconds_ago * 1000), ..update(sku, 1) }
}

fn two_partitions(name: &'static str) -> Result<Incident> {
    shared().driver().create_topic(Topic::new(name, 2))?;
    Incident::on(shared(), name)
}

#[test]
fn a_record_that_comes_after_the_start_is_newer_whatever_its_timestamp() -> Result<()> {
    let (incident, name) = (two_partitions("clock-after-start")?, "clock-after-start");
    write(name, 1, vec![stamped("b", 900)])?;
    write(name, 0, vec![stamped("a", 60), stamped("b", 60)])?;
    incident.start("run", 2, to(name, json!({})))?;
    incident.ask(HOLDS, "replay run")?;
    write(name, 1, vec![stamped("a", 600)])?;
    assert_eq!(hazards(&incident.ask(VIOLATION, "replay run")?), ["newer_records 0:0-0"]);
    assert_eq!(held(&incident.replay(HOLDS, "run --latest-per-key")?), ["superseded 0:0-0"]);
    Ok(())
}

#[test]
fn a_timestamp_that_goes_backwards_in_another_partition_is_not_trusted() -> Result<()> {
    let (incident, name) = (two_partitions("clock-slow")?, "clock-slow");
    write(name, 0, vec![stamped("a", 60)])?;
    write(name, 1, vec![stamped("a", 90), stamped("other", 30), stamped("another", 600)])?;
    incident.start("honest", 1, to(name, json!({})))?;
    incident.ask(HOLDS, "replay honest")?;
    write(name, 1, vec![stamped("a", 600)])?;
    incident.start("slow", 1, to(name, json!({})))?;
    for flags in ["", "--latest-per-key"] {
        let preflight = incident.ask(INCONCLUSIVE, &format!("replay slow {flags}"))?;
        assert!(preflight["hazards"][0]["reason"].to_string().contains("go backwards"));
    }
    let offsets = json!([{ "partition": 0, "from": 0, "to": 0 }, { "partition": 1, "from": 1, "to": 3 }]);
    let mut both = to(name, json!({}));
    both["/source/offsets"] = offsets;
    incident.start("both", 4, both)?;
    incident.ask(INCONCLUSIVE, "replay both --latest-per-key").map(drop)
}

#[test]
fn an_event_id_that_is_given_as_the_business_key_leaves_the_guard_to_the_kafka_key() -> Result<()> {
    let (incident, name) = (Incident::new("clock-event-key", 0)?, "clock-event-key");
    incident.configure(json!({ "topics": { name: { "event_id": "value:/sku", "business_key": "value:/sku" } } }))?;
    write(name, 0, ["e-1", "e-2"].map(|id| Record { key: Some("account".into()), ..update(id, 1) }).into())?;
    incident.start("run", 1, to(name, json!({})))?;
    assert_eq!(hazards(&incident.ask(VIOLATION, "replay run")?), ["newer_records 0:0-0"]);
    Ok(())
}

#[test]
fn a_later_record_with_the_same_kafka_key_is_in_doubt_unless_a_check_is_by_the_business_key() -> Result<()> {
    let (incident, name) = (Incident::new("clock-coarse-key", 0)?, "clock-coarse-key");
    write(name, 0, ["a", "b"].map(|sku| Record { key: Some("order".into()), ..update(sku, 1) }).into())?;
    for (key, code) in [("order_id", INCONCLUSIVE), ("sku", HOLDS)] {
        let check = json!({ "key": key, "expected": { "file": "ledger.csv" }, "actual": { "file": "shop.csv" } });
        incident.configure(json!({ "checks": { "stock": check } }))?;
        let mut changes = to(name, json!({}));
        changes["/reconciliation/checks"] = json!(["stock"]);
        incident.start(key, 1, changes)?;
        incident.ask(code, &format!("replay {key}"))?;
    }
    Ok(())
}
