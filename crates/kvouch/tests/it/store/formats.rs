//! What a release has stored still opens, whole. The files in `tests/formats` never change.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use kvouch_core::audit::receipt::Receipt;
use kvouch_testbed::{Postgres, Webhook};
use serde_json::{Value, json};

use crate::harness::{Files, HOLDS, VIOLATION, backtest, in_repository, kvouch, run};
use crate::serve::server::Server;

fn fixture(name: &str) -> PathBuf {
    in_repository("crates/kvouch/tests/formats/0.1.0").join(name)
}

/// The store's cluster is gone, so all that the server says comes from the store.
fn expect_whole(store: &str) -> Result<()> {
    let (webhook, added) = (Webhook::start(None)?, Webhook::start(None)?);
    let config = json!({
        "clusters": { "main": { "bootstrap_servers": "127.0.0.1:1" } }, "store": store, "retention": "36000d",
        "audits": [{ "topic": "orders" }], "mirrors": [{ "source": { "topic": "stock" }, "target": { "topic": "A.stock" } }],
        "notify": [{ "name": "pager", "webhook": webhook.url() }, { "name": "added", "webhook": added.url() }],
    });
    let server = Server::start(&config.to_string(), "--sla 1h")?;
    for alert in ["copy_differs", "delivery_violated", "backlog_at_risk"] {
        webhook.wait_for_alert(&[("alert", alert), ("state", "firing")])?;
    }
    let items = |route: &str, query: &[(&str, &str)]| anyhow::Ok(server.api(route, query)?["items"].take());
    let audit = items("audits", &[])?;
    assert_eq!(
        [&audit[0]["logged"], &audit[0]["totals"]["skipped"], &items("mirrors", &[])?[0]["totals"]["missing"]],
        [10, 3, 2]
    );
    let ever = ("since", "2026-01-01T00:00:00Z");
    assert_eq!(items("windows", &[("topic", "orders"), ever])?[0]["consumed"], 7);
    assert_eq!(items("history", &[("group", "sink"), ("topic", "movements"), ever])?[0]["total_lag"], 4);
    assert_eq!(items("trail", &[("type", "finding")])?.as_array().map(Vec::len), Some(2));
    assert_eq!(items("lag", &[("group", "sink")])?[0]["topic"], "movements");
    // The decisions of both runs are dated before their starts, which 0.1.0 let count.
    let closed = server.api("recoveries/closed", &[])?;
    assert_eq!((&closed["verdict"], &closed["outcomes"]["applied"]), (&json!("proven"), &json!(3)));
    assert_eq!(server.api("recoveries/open", &[])?["before_start"], 4);
    let waiver = json!({ "action": "waive", "gap": "earlier_decisions", "note": "they are this run's" });
    server.post("/api/v1/recoveries/open/actions")?.send(waiver.to_string())?;
    let open = server.api("recoveries/open", &[])?;
    assert_eq!([&open["outcomes"]["applied"], &open["unaccounted"], &open["replay"]["republished"]], [4, 2, 6]);
    let evidence: Value = serde_json::from_slice(&fs::read(fixture("evidence.json"))?)?;
    assert_eq!(server.api("recoveries/closed/evidence", &[])?, evidence);
    assert!(!server.log().contains("a checkpoint could not be read"));
    added.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")])?;
    server.sweeps(1)?;
    let sent = webhook.posts(true).into_iter().filter(|post| post.body["alert"] == "backlog_at_risk");
    assert_eq!(sent.count(), 1, "a page that was firing is not sent a second time");
    Ok(())
}

#[test]
fn a_released_store_opens_as_it_is_and_in_postgresql() -> Result<()> {
    let (files, postgres) = (Files::new()?, Postgres::start()?);
    let store = files.write("kvouch.db", fs::read(fixture("store.db"))?)?;
    assert_eq!(run(kvouch().args(["store", "copy", &postgres.url(), "--store"]).arg(&store))?.code, HOLDS);
    expect_whole(&store.to_string_lossy())?;
    expect_whole(&postgres.url())
}

#[test]
fn a_released_recording_is_judged() -> Result<()> {
    let judged = run(&mut backtest(fixture("recording.jsonl"), "--sla 1h --stall-after 3s"))?;
    assert_eq!((judged.code, &judged.objects()?[0]["alert"]), (VIOLATION, &json!("backlog_at_risk")));
    assert!(judged.stderr.contains("in 17 samples"));
    Ok(())
}

#[test]
fn released_receipts_are_read() -> Result<()> {
    let mut told = Vec::new();
    for number in 0..4 {
        let receipt = Receipt::parse(&fs::read(fixture(&format!("receipt-{number}.bin")))?).expect("it is no garbage");
        let records: u64 = receipt.topics.iter().flat_map(|topic| &topic.entries).map(|entry| entry.count).sum();
        told.push(format!("{} {records}", receipt.client_id));
    }
    assert_eq!(told, ["writer 0", "writer 10", "hasty 0", "hasty 7"]);
    Ok(())
}

#[test]
fn released_evidence_is_verified() -> Result<()> {
    let verified = run(kvouch().args(["recovery", "verify", "-o", "json"]).arg(fixture("evidence.json")))?;
    assert_eq!((verified.code, &verified.objects()?[0]["verdict"]), (HOLDS, &json!("proven")));
    Ok(())
}
