//! From a window with skipped records to their contract, and from there to a recovery and its evidence.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use kvouch_testbed::{Browser, Produce, Record, Topic, wait_until};
use serde_json::json;

use super::{expect_fit_on_a_phone, expect_quiet, number_of};
use crate::audit::pipeline::{Pipeline, finish};
use crate::harness::{Files, HOLDS, VIOLATION, kvouch, run, shared};
use crate::serve::server::Server;

#[test]
fn a_window_leads_to_its_records_their_contract_and_a_recovery_with_its_evidence() -> Result<()> {
    let (pipeline, files, browser) = (Pipeline::new("page-orders")?, Files::new()?, Browser::start()?);
    pipeline.kafka.create_topic(Topic::new("page-copy", 1))?;
    let at = |minutes: u64| SystemTime::now() - Duration::from_secs(60 * minutes);
    for minutes in [12, 9] {
        pipeline.write(pipeline.records(20).timestamps(at(minutes), Duration::ZERO))?;
    }
    let consumer = pipeline.join(&pipeline.consumer("hasty"))?;
    consumer.take(25)?;
    consumer.seek(0, 32)?;
    finish(consumer, 8)?;
    // This group has committed past every record, and has no receipt for any.
    pipeline.kafka.commit("page-blind", pipeline.name, &[(0, 40)])?;
    let copies = pipeline.kafka.read(pipeline.name, 0)?.into_iter().map(|one| Record {
        key: one.key,
        value: one.value,
        headers: one.headers,
        timestamp_ms: Some(one.timestamp_ms),
    });
    pipeline.kafka.produce(Produce::to("page-copy").records(copies.collect()))?;

    let [ledger, stock] = ["ledger.csv", "stock.csv"].map(|name| files.path(name));
    files.write("ledger.csv", "sku,amount\na,1\nb,2\n")?;
    files.write("stock.csv", "sku,amount\na,1\nb,<b>20</b>\n")?;
    let config = json!({
        "audits": [{ "topic": pipeline.name, "groups": [pipeline.name, "page-blind"], "receipts": { "topic": pipeline.receipts } }],
        "mirrors": [{ "source": { "topic": pipeline.name }, "target": { "topic": "page-copy" } }],
        "checks": { "stock": { "key": ["sku"], "expected": { "file": ledger }, "actual": { "file": stock }, "reveal": ["amount"] } },
    });
    let server = Server::start(&config.to_string(), &format!("-b {} -t page-orders", shared().bootstrap()))?;
    browser.open(&server.url("/#/?range=15m"))?;
    assert!(browser.see(".concern.bad", "Delivery of page-orders")?.ends_with("7 skipped"));
    browser.click(".concern.bad a[href*=delivery]")?;
    browser.see(".hops", "40 verified")?;
    browser.see(".hops", "40 unknown")?;
    let hops = browser.texts(".hops .tile")?;
    assert!(hops[0].starts_with("Producers to page-orders ✓ delivered 40 sent"), "{hops:?}");
    assert!(hops[1].contains("page-copy") && hops[1].contains("equal") && hops[3].contains("violated"), "{hops:?}");
    let windows =
        "all('.window').map((one) => [one.classList[1], one.querySelector('.veil').getAttribute('fill')].join(' '))";
    let expect_windows = |group: &str, expected: [&str; 2]| {
        browser.click(&format!(".hops [href$='group={group}']"))?;
        wait_until("each window has its verdict", || Ok(browser.evaluate(windows)? == json!(expected)))
    };
    expect_windows("page-blind", ["unknown url(#unknown)"; 2])?;
    expect_windows(pipeline.name, ["good none", "bad none"])?;
    let latencies = browser.evaluate("all('path.tail')[0].getAttribute('d').split('M').length - 1")?;
    assert_eq!(latencies, 2, "windows that are apart are not joined");

    browser.open(&server.url("/#/delivery?topic=page-orders&group=mistyped"))?;
    browser.see(".blank", "is not audited on page-orders")?;
    browser.open(&server.url("/#/delivery?topic=page-orders&range=15m"))?;
    browser.click("td a[href$='25-31']")?;
    browser.see("#window", "Offsets 25–31 of partition 0")?;
    browser.see("#window", "for the range's 7 skipped records")?;
    browser.see(".verdict .gaps", "Not covered")?;
    browser.click(".window.bad")?;
    browser.see("#window", "The window from")?;
    assert!(browser.evaluate("location.hash")?.to_string().contains("group=page-orders"));
    let chosen = browser.see("#window", "A recovery contract")?;
    assert!(chosen.contains("0 20–39 20") && chosen.contains("skipped 0 25–31 7"), "{chosen}");
    expect_fit_on_a_phone(&browser)?;
    browser.click("[data-action=contract]")?;
    let contract = std::fs::read_to_string(browser.download("contract.yaml")?)?;
    let contract = contract.replace("no_missing_decision_events", "stock");
    files.write("contract.yaml", contract)?;
    let ask = |code: i32, words: &str| {
        let mut command = kvouch();
        command.current_dir(files.path("")).args(["recovery", "--server", &server.url(""), "-o", "json"]);
        let done = run(command.args(words.split_whitespace()))?;
        assert_eq!(done.code, code, "{words}");
        Ok::<_, anyhow::Error>(done.objects()?.remove(0))
    };
    assert_eq!(ask(HOLDS, "plan contract.yaml")?["selected"], 7);
    let id = ask(HOLDS, "start contract.yaml")?["run_id"].as_str().unwrap_or_default().to_owned();

    browser.click(".brand")?;
    browser.click(".concern a[href*=recovery]")?;
    browser.see(".card", "0 of 7 records have an outcome")?;
    browser.see(".checklist li", "? inconclusive Every record has an outcome")?;
    assert_eq!(number_of(&browser, "[data-action=evidence]:disabled")?, 1);
    let decision = |offset| json!({ "recoveryRunId": id, "partition": 0, "offset": offset, "outcome": if offset == 27 { "SKIPPED" } else { "APPLIED" }, "reason": format!("<i>100%</i> no. {offset}") });
    files.write("decisions.jsonl", (25..32).map(|offset| format!("{}\n", decision(offset))).collect::<String>())?;
    ask(HOLDS, "ingest decisions.jsonl")?;
    ask(VIOLATION, &format!("verdict {id}"))?;
    assert!(browser.see(".card", "Mismatches of stock")?.contains("amount = 2 amount = <b>20</b>"));
    browser.see(".checklist li", "✕ fail The checks pass")?;
    browser.see(".legend", "6 applied 1 skipped 0 with no decision")?;
    browser.click("[name=find]")?;
    browser.press("%</I> no. 27")?;
    wait_until("one decision is left", || Ok(browser.texts("td[data-name=Record]")? == ["0:27"]))?;
    expect_fit_on_a_phone(&browser)?;

    files.write("stock.csv", "sku,amount\na,1\nb,2\n")?;
    ask(HOLDS, &format!("verdict {id}"))?;
    browser.see(".verdict .badge.good", "proven")?;
    browser.click("[data-action=evidence]")?;
    let evidence = browser.download(&format!("{id}.evidence.json"))?;
    assert_eq!(ask(HOLDS, &format!("verify {}", evidence.display()))?["verdict"], "proven");

    let conflict =
        json!({ "recoveryRunId": id, "partition": 0, "offset": 26, "outcome": "FAILED_FINAL", "owner": "on-call" });
    files.write("decisions.jsonl", conflict.to_string())?;
    ask(HOLDS, "ingest decisions.jsonl")?;
    browser.see(".card", "With conflicting decisions: 0:26")?;
    browser.see(".verdict .badge.bad", "failed")?;
    browser.see(".verdict", "It holds the verdict \"failed\" of")?;
    browser.click(".brand")?;
    assert!(browser.see(".concern.bad", &format!("Recovery {id}"))?.contains("failed"));
    expect_quiet(&browser, &server)
}
