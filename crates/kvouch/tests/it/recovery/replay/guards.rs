//! What paces a replay, and what stops it.

use anyhow::Result;
use serde_json::json;

use super::following::logged;
use super::{Incident, ends, to, wait_for_copies};
use crate::harness::{HOLDS, VIOLATION, shared};

#[test]
fn a_failure_in_the_first_batch_stops_the_replay_and_resume_goes_on() -> Result<()> {
    let (incident, repair) = Incident::with_repair("replay-first", 30)?;
    incident.start("first", 30, to(&repair, json!({ "first_batch": 3, "first_batch_wait": "1h" })))?;
    // An earlier failure is why the record is replayed, and no reason to stop.
    incident.decide("first", &[(0, "FAILED_FINAL", 0)])?;
    let mut replay = incident.in_background("replay first --execute")?;
    wait_for_copies(&mut replay, shared(), &repair, 3)?;
    incident.ingest(
        [(0, "APPLIED"), (2, "FAILED_FINAL")].map(|(offset, outcome)| logged("first", &repair, offset, outcome)),
    )?;
    assert_eq!(replay.wait()?.code(), Some(VIOLATION));
    let status = incident.ask(HOLDS, "status first")?;
    assert_eq!([&status["state"], &status["replay"]["left"]], [&json!("stopped"), &json!(27)]);
    let refused = incident.run("replay first --execute")?;
    assert!(refused.code == VIOLATION && refused.stderr.contains("failed on 1 record of the first batch, from 0:2 on"));
    assert_eq!(ends(shared(), &repair)?, [3]);
    incident.ask(HOLDS, "resume first")?;
    assert_eq!((&incident.replay(HOLDS, "first")?["republished"], ends(shared(), &repair)?), (&json!(30), vec![30]));
    Ok(())
}

#[test]
fn a_mismatch_stops_the_replay_only_on_a_key_whose_records_have_settled() -> Result<()> {
    // The business key of event N is N modulo 4. So the first batch has all of secret-2 and secret-3, and half of the others.
    let (incident, repair) = (Incident::new("replay-settled", 6)?, "replay-settled.repair".to_owned());
    shared().driver().create_topic(kvouch_testbed::Topic::new(&repair, 1))?;
    let side = |table: &str| json!({ "database": "shop", "query": format!("SELECT 'east' AS site, sku, amount FROM {table}") });
    incident.configure(json!({
        "databases": { "shop": incident.files.path("shop.db") },
        "checks": { "stock": { "key": ["site", "sku"], "expected": side("ledger"), "actual": side("stock") } },
    }))?;
    incident.sqlite(
        "shop.db",
        "CREATE TABLE ledger (sku, amount); CREATE TABLE stock (sku, amount);
         INSERT INTO ledger VALUES ('secret-0', 2), ('secret-1', 2), ('secret-2', 1), ('secret-3', 1), ('secret-other', 1);
         INSERT INTO stock VALUES ('secret-0', 1), ('secret-1', 1), ('secret-2', 1), ('secret-3', 1)",
    )?;
    let mut changes = to(&repair, json!({ "first_batch": 4, "first_batch_wait": "1h" }));
    (changes["/reconciliation/checks"], changes["/safety/stop_on_reconciliation_mismatch"]) =
        (json!(["stock"]), json!(true));
    let rehearse = |id: &str, first: u64| {
        incident.start(id, 6, changes.clone())?;
        let mut replay = incident.in_background(&format!("replay {id} --execute --allow replayed-before"))?;
        wait_for_copies(&mut replay, shared(), &repair, first + 4)?;
        incident.ingest((first..first + 4).map(|offset| logged(id, &repair, offset, "APPLIED")))?;
        Ok::<_, anyhow::Error>((replay.wait()?.code(), ends(shared(), &repair)?[0] - first))
    };
    assert_eq!(rehearse("unsettled", 0)?, (Some(HOLDS), 6));
    incident.sqlite("shop.db", "UPDATE stock SET amount = 9 WHERE sku = 'secret-3'")?;
    assert_eq!(rehearse("settled", 6)?, (Some(VIOLATION), 4));
    assert_eq!(
        incident.ask(HOLDS, "status settled")?["replay"]["reason"],
        "check stock differs on 1 key whose records have settled"
    );
    incident.ask(HOLDS, "resume settled --execute --allow replayed-before")?;
    assert_eq!(ends(shared(), &repair)?, [12]);
    incident.sqlite("shop.db", "UPDATE stock SET sku = upper(sku); UPDATE ledger SET sku = upper(sku)")?;
    assert_eq!(rehearse("blind", 12)?, (Some(VIOLATION), 4));
    assert!(incident.ask(HOLDS, "status blind")?["replay"]["reason"].to_string().contains("no check has a row"));
    Ok(())
}

#[test]
fn a_slow_replay_keeps_to_its_rate_and_is_halted_by_a_mismatch_or_by_stop() -> Result<()> {
    let (incident, repair) = Incident::with_repair("replay-slow", 4000)?;
    incident.configure(json!({
        "/topics/replay-slow/business_key": "value:/id",
        "databases": { "shop": incident.files.path("shop.db") },
        "checks": { "sound": { "key": ["id"], "database": "shop", "query": "SELECT id FROM broken" } },
    }))?;
    incident.sqlite("shop.db", "CREATE TABLE broken (id); INSERT INTO broken VALUES ('e-1'), ('e-3999')")?;
    let mut changes = to(&repair, json!({ "records_per_second": 10 }));
    (changes["/reconciliation/checks"], changes["/safety/stop_on_reconciliation_mismatch"]) =
        (json!(["sound"]), json!(true));
    incident.start("slow", 4000, changes)?;
    let mut replay = incident.in_background("replay slow --execute")?;
    wait_for_copies(&mut replay, shared(), &repair, 10)?;
    incident.ingest([logged("slow", &repair, 1, "APPLIED")])?;
    assert_eq!(replay.wait()?.code(), Some(VIOLATION));
    let stamps: Vec<i64> = shared().driver().read(&repair, 0)?.iter().map(|one| one.timestamp_ms).collect();
    // A copy may be stamped late in its round, but always before the next round begins.
    assert!(stamps[9] - stamps[0] >= 800, "eight gaps are at least this long at ten a second: {stamps:?}");

    let mut replay = incident.in_background("resume slow --execute")?;
    wait_for_copies(&mut replay, shared(), &repair, stamps.len() as u64 + 10)?;
    assert!(incident.run("close slow --unproven")?.error(VIOLATION).contains("is being replayed"));
    incident.ask(HOLDS, "stop slow")?;
    assert_eq!(replay.wait()?.code(), Some(VIOLATION));
    let progress = incident.ask(HOLDS, "status slow")?["replay"].take();
    assert_eq!(
        [&progress["reason"], &progress["republished"]],
        [&json!("somebody has stopped the run"), &json!(ends(shared(), &repair)?[0])]
    );
    Ok(())
}

#[test]
fn a_replay_that_was_killed_and_then_stopped_is_examined_again() -> Result<()> {
    let (incident, repair) = Incident::with_repair("replay-again", 4000)?;
    incident.start("again", 4000, to(&repair, json!({ "records_per_second": 10 })))?;
    let mut replay = incident.in_background("replay again --execute")?;
    wait_for_copies(&mut replay, shared(), &repair, 1)?;
    drop(replay);
    incident.ask(HOLDS, "stop again")?;
    shared().driver().commit("again-newcomer", &repair, &[(0, 0)])?;
    assert_eq!(incident.ask(VIOLATION, "resume again --execute")?["hazards"][0]["names"], json!(["again-newcomer"]));
    Ok(())
}
