//! A recovery run's decision log and checklist.

use anyhow::Result;
use kvouch_testbed::Postgres;
use serde_json::{Value, json};

use super::server::{Server, get};
use crate::harness::{HOLDS, VIOLATION};
use crate::recovery::incident::{Incident, changed, unmet};

/// More than a search reads at once.
const RECORDS: u64 = 2_100;

/// The offsets on every page.
fn search(server: &Server, run: &str, query: &[(&str, &str)]) -> Result<Value> {
    let (mut offsets, mut cursor) = (Vec::new(), None::<String>);
    loop {
        let query: Vec<_> = query.iter().copied().chain(cursor.as_deref().map(|cursor| ("cursor", cursor))).collect();
        let page = server.api(&format!("recoveries/{run}/decisions"), &query)?;
        offsets.extend(page["items"].as_array().into_iter().flatten().map(|item| item["offset"].clone()));
        let Some(next) = page["next"].as_str() else { return Ok(offsets.into()) };
        cursor = Some(next.into());
    }
}

fn decisions_are_searched(name: &'static str, store: Option<&str>) -> Result<()> {
    let incident = Incident::new(name, RECORDS)?;
    let shared = json!({ "store": store.map_or(json!(incident.files.path("kvouch.db")), Value::from), "key_hash_secret": "a secret of the test's own" });
    incident.configure(shared.clone())?;
    incident.start("plain", RECORDS, json!({}))?;
    let decision = |offset, outcome, changes| changed(incident.decision("plain", offset, outcome, 1), changes);
    incident.apply("plain", 2..RECORDS)?;
    incident.ingest([
        decision(0, "QUARANTINED", json!({ "reason": "ÉCHEC at 100%" })),
        decision(1, "FAILED_FINAL", json!({ "reason": "no_stock", "owner": "Billing", "attempt": 3 })),
        decision(9000, "APPLIED", json!({})),
        decision(9001, "APPLIED", json!({})),
    ])?;
    incident.ask(HOLDS, "assign plain --owner approver --all")?;
    incident.configure(changed(shared.clone(), json!({ "topics": { name: { "event_id": "key" } } })))?;
    incident.start("hashed", 3, json!({}))?;
    let by_key = |offset| json!({ "eventId": format!("secret-key-{offset}") });
    incident.ingest((0..3).map(|offset| changed(incident.decision("hashed", offset, "APPLIED", 0), by_key(offset))))?;
    let server = Server::start(&incident.config(shared).to_string(), &format!("-t {name}"))?;

    let all: Vec<Option<u64>> = (0..RECORDS).map(Some).chain([None, None]).collect();
    assert_eq!(search(&server, "plain", &[("limit", "700")])?, json!(all));
    for (text, offsets) in [
        ("échec", json!([0])),
        ("%", json!([0])),
        ("_", json!([1])),
        ("bILL", json!([1])),
        ("E-2099", json!([2099])),
        ("0:7", json!([7])),
        ("1:7", json!([])),
        ("e-900", json!([900, null, null])),
    ] {
        assert_eq!(search(&server, "plain", &[("q", text), ("limit", "1")])?, offsets, "{text}");
    }
    let failed = server.api("recoveries/plain/decisions", &[("outcome", "failed_final")])?;
    let expected = json!({
        "type": "decision", "partition": 0, "offset": 1, "event_id": "e-1", "outcome": "FAILED_FINAL", "reason": "no_stock",
        "owner": "Billing", "consumer_group": "sink", "attempt": 3, "decided_at": failed["items"][0]["decided_at"],
        "received_at": failed["items"][0]["received_at"], "logged_at": null,
    });
    assert_eq!((&failed["items"], &failed["clusters"][0]["cluster"]), (&json!([expected]), &json!("main")));
    assert_eq!(search(&server, "hashed", &[("q", "secret-key-2")])?, json!([2]));
    assert!(!server.api("recoveries/hashed/decisions", &[])?.to_string().contains("secret-"));
    assert_eq!(get(&server.url("/api/v1/recoveries/plain/decisions"), &[("outcome", "aplied")])?.0, 400);
    assert_eq!(get(&server.url("/api/v1/recoveries/absent/decisions"), &[])?.0, 404);
    Ok(())
}

#[test]
fn decisions_are_searched_in_sqlite() -> Result<()> {
    decisions_are_searched("searched-sqlite", None)
}

#[test]
fn decisions_are_searched_in_postgres() -> Result<()> {
    decisions_are_searched("searched-postgres", Some(&Postgres::start()?.url()))
}

#[test]
fn a_checklist_shows_checks_only_for_the_decisions_that_they_ran_on() -> Result<()> {
    let incident = Incident::new("checklist", 2)?;
    incident.sqlite("shop.db", "CREATE TABLE stock (amount); INSERT INTO stock VALUES (-1)")?;
    incident.configure(json!({
        "databases": { "shop": incident.files.path("shop.db") },
        "checks": { "not_negative": { "database": "shop", "query": "SELECT * FROM stock WHERE amount < 0 AND :recovery_run_id = 'mend'", "reveal": "amount" } },
    }))?;
    incident.start("mend", 2, json!({ "/reconciliation/checks": ["not_negative"] }))?;
    // Its config lacks the check, so it gives no verdict of its own.
    let config = incident.config(json!({ "store": incident.files.path("kvouch.db") }));
    let server = Server::start(&config.to_string(), "-t checklist")?;
    let checklist = |run: &str| server.api(&format!("recoveries/{run}/checklist"), &[]);
    let brief = || {
        let list = checklist("mend")?;
        anyhow::Ok(json!([list["verdict"]["verdict"], list["checks_ran_at"].is_string(), list["has_evidence"]]))
    };
    assert_eq!(brief()?, json!(["inconclusive", false, false]));
    incident.apply("mend", 0..2)?;
    assert_eq!(unmet(&checklist("mend")?["verdict"]), ["checks_passed inconclusive"]);

    incident.ask(VIOLATION, "verdict mend")?;
    assert_eq!(brief()?, json!(["failed", true, true]));
    assert_eq!(checklist("mend")?["verdict"]["checks"][0]["examples"][0]["actual"], json!({ "amount": "-1" }));
    incident.decide("mend", &[(0, "DUPLICATE_SUPPRESSED", 1)])?;
    assert_eq!(brief()?, json!(["inconclusive", false, true]));
    assert_eq!(checklist("mend")?["verdict"]["checks"][0]["reason"], "it was not run");

    incident.sqlite("shop.db", "UPDATE stock SET amount = 1")?;
    incident.ask(HOLDS, "close mend")?;
    incident.ask(HOLDS, "purge --older-than 1ms --execute")?;
    assert_eq!(brief()?, json!(["proven", true, true]));

    incident.start("shared", 2, json!({ "consumer_group": null }))?;
    let by = |group: &str| changed(incident.decision("shared", 0, "APPLIED", 0), json!({ "consumerGroup": group }));
    incident.ingest([by("one"), by("other")])?;
    let verdict = &checklist("shared")?["verdict"];
    assert!(verdict["verdict"] == "inconclusive" && verdict["checks"][0]["reason"].to_string().contains("--group"));
    Ok(())
}
