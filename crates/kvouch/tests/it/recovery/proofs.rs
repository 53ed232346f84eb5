//! The ordinary mistakes by which a run could pass over a wrong table.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};

use super::incident::{Incident, changed};
use crate::harness::{BAD_USAGE, HOLDS, INCONCLUSIVE, VIOLATION, shared};
use crate::serve::server::Server;

/// The verdict, and the gaps that block it.
pub fn judged(incident: &Incident, code: i32, run: &str) -> Result<String> {
    let verdict = incident.ask(code, &format!("verdict {run}"))?;
    let blocking = verdict["not_covered"].as_array().into_iter().flatten().filter(|gap| gap["blocks_pass"] == true);
    let words = [&verdict["verdict"]].into_iter().chain(blocking.map(|gap| &gap["what"])).filter_map(Value::as_str);
    Ok(Vec::from_iter(words).join(" "))
}

/// Four records with a key each, a ledger, and a shop that agrees with it.
pub fn shop(name: &'static str) -> Result<Incident> {
    let incident = Incident::new(name, 4)?;
    incident.files.write("ledger.csv", "sku,amount\nsecret-0,1\nsecret-1,2\nsecret-2,3\nsecret-3,4\n")?;
    incident.sqlite(
        "shop.db",
        "CREATE TABLE stock (sku TEXT, amount); CREATE TABLE old_stock AS SELECT 'other' AS sku, 1 AS amount;
         INSERT INTO stock VALUES ('secret-0', 1), ('secret-1', 2), ('secret-2', 3), ('secret-3', 4)",
    )?;
    compare(&incident, "ledger.csv", "stock").map(|()| incident)
}

pub fn compare(incident: &Incident, file: &str, from: &str) -> Result<()> {
    let actual = json!({ "database": "shop", "query": format!("SELECT sku, amount FROM {from}") });
    let check = json!({ "key": "sku", "expected": { "file": file }, "actual": actual });
    incident.configure(json!({ "databases": { "shop": "sqlite:shop.db" }, "checks": { "stock": check } }))
}

pub fn checked() -> Value {
    json!({ "/reconciliation/checks": ["stock"] })
}

#[test]
fn decisions_from_before_the_run_are_kept_and_do_not_count() -> Result<()> {
    let incident = shop("proof-early")?;
    let dated = |run, minutes: i64| {
        let at = json!({ "decidedAt": (incident.since - jiff::SignedDuration::from_mins(minutes)).to_string() });
        incident.ingest((0..4).map(|offset| changed(incident.decision(run, offset, "APPLIED", 0), at.clone())))
    };
    incident.start("old", 4, checked())?;
    assert_eq!(dated("old", 30 * 24 * 60)?["accepted"], 4);
    let verdict = incident.ask(INCONCLUSIVE, "verdict old")?;
    assert_eq!([&verdict["unaccounted"], &verdict["before_start"]], [4, 4]);
    incident.ask(HOLDS, "waive old --gap earlier-decisions --note repaired-by-hand")?;
    assert!(incident.run("verdict old")?.stdout.contains("proven (1 waiver)"));

    incident.start("skewed", 4, checked())?;
    dated("skewed", 1)?;
    assert_eq!(judged(&incident, HOLDS, "skewed")?, "proven");
    Ok(())
}

#[test]
fn a_run_without_a_check_of_the_state_is_at_best_accounted() -> Result<()> {
    let incident = Incident::new("proof-unchecked", 1)?;
    incident.start("run", 1, json!({ "waive": {} }))?;
    incident.decide("run", &[(0, "SKIPPED", 0)])?;
    assert_eq!(judged(&incident, INCONCLUSIVE, "run")?, "inconclusive state");
    assert!(incident.run("close run")?.error(VIOLATION).contains("stays open"));
    assert!(incident.run("waive run --gap everything --note why")?.error(BAD_USAGE).contains("choose from"));
    incident.ask(HOLDS, "waive run --gap state --note no-table")?;
    assert_eq!(incident.ask(HOLDS, "close run --evidence run.json --report run.html")?["verdict"], "accounted");
    for words in ["status run", "verdict run", "verify run.json"] {
        let said = incident.run(words)?.stdout;
        assert!(
            said.contains("accounted") && said.contains("`state` is waived: no-table") && !said.contains("proven"),
            "{words}"
        );
    }
    assert!(fs::read_to_string(incident.files.path("run.html"))?.contains("was not proven"));
    Ok(())
}

#[test]
fn a_check_must_have_the_cohorts_keys_or_name_the_run() -> Result<()> {
    let incident = shop("proof-tied")?;
    incident.files.write("old.csv", "sku,amount\nother,1\n")?;
    incident.files.write("part.csv", "sku,amount\nsecret-0,1\nsecret-1,2\nsecret-3,4\n")?;
    let cases = [
        ("old", "old.csv", "old_stock", INCONCLUSIVE, "inconclusive state", 0),
        ("part", "part.csv", "stock WHERE amount <> 3", INCONCLUSIVE, "inconclusive keys", 3),
        ("named", "old.csv", "old_stock WHERE :recovery_run_id = 'named'", HOLDS, "proven", 0),
        ("remark", "old.csv", "old_stock -- :recovery_run_id", INCONCLUSIVE, "inconclusive state", 0),
        ("whole", "ledger.csv", "stock", HOLDS, "proven", 4),
    ];
    for (run, file, from, code, expected, keys) in cases {
        compare(&incident, file, from)?;
        incident.start(run, 4, checked())?;
        incident.apply(run, 0..4)?;
        assert_eq!(judged(&incident, code, run)?, expected, "{run}");
        assert_eq!(incident.ask(code, &format!("verdict {run}"))?["checks"][0]["cohort_keys"], keys, "{run}");
    }
    let side = |query: &str| json!({ "database": "shop", "query": query });
    let same =
        json!({ "key": "sku", "expected": side("SELECT * FROM stock"), "actual": side("select *\nfrom stock;") });
    incident.configure(json!({ "databases": { "shop": "sqlite:shop.db" }, "checks": { "stock": same } }))?;
    assert!(incident.run("verdict whole")?.error(BAD_USAGE).contains("the same rows"));
    Ok(())
}

#[test]
fn the_evidence_shows_what_was_checked_before_and_after_a_change() -> Result<()> {
    let incident = shop("proof-amended")?;
    incident.sqlite(
        "shop.db",
        "CREATE TABLE mended AS SELECT * FROM stock; UPDATE stock SET amount = 0 WHERE amount > 2",
    )?;
    incident.start("run", 4, checked())?;
    incident.apply("run", 0..4)?;
    incident.ask(VIOLATION, "verdict run")?;
    compare(&incident, "ledger.csv", "mended")?;
    assert!(incident.ask(INCONCLUSIVE, "verdict run")?["checks"][0]["reason"].to_string().contains("has changed"));
    incident.ask(HOLDS, "amend run --check stock --note renamed")?;
    incident.ask(HOLDS, "close run --evidence run.json --report run.html")?;

    let evidence = serde_json::from_slice::<Value>(&fs::read(incident.files.path("run.json"))?)?["evidence"].take();
    let check = &evidence["verdict"]["checks"][0];
    let queries = [&evidence["frozen"]["checks"]["stock"], &evidence["amendments"][0]["definition"], &check["checked"]];
    assert_eq!(
        queries.map(|one| one["sources"][1]["query"].as_str().unwrap_or_default().rsplit(' ').next()),
        ["stock", "mended", "mended"].map(Some)
    );
    assert!(check["checked"]["sources"][1]["location"].to_string().ends_with("/shop.db\""));
    let summed = crate::harness::run(std::process::Command::new("sha256sum").arg(incident.files.path("ledger.csv")))?;
    assert_eq!(check["file_digests"]["expected"], summed.stdout[..64]);
    assert_eq!([&evidence["earlier_verdicts"][0]["checks"][0]["mismatches"], &evidence["keys"]["covered"]], [2, 4]);
    let report = fs::read_to_string(incident.files.path("run.html"))?;
    for text in ["FROM stock", "FROM mended", "was changed after the run began", "2 mismatches", &summed.stdout[..64]] {
        assert!(report.contains(text), "{text}");
    }

    incident.start("other", 4, checked())?;
    for flag in ["--evidence run.json", "--report run.html", "--evidence ledger.csv"] {
        assert!(
            incident.run(&format!("close other --unproven {flag}"))?.error(BAD_USAGE).contains("is not of run other")
        );
    }
    assert_eq!(incident.ask(HOLDS, "status other")?["state"], "active");
    incident.ask(HOLDS, "verify run.json").map(drop)
}

#[test]
fn a_rejected_decision_blocks_the_proof_until_it_is_sent_again() -> Result<()> {
    let incident = Incident::new("proof-rejected", 2)?;
    incident.start("run", 2, json!({ "/expectations/max_failed": 1 }))?;
    incident.apply("run", 0..1)?;
    incident.decide("run", &[(1, "DUPLICATE_SUPPRESSED", 0)])?;
    let failure = changed(incident.decision("run", 1, "FAILED_FINAL", 1), json!({ "owner": "billing" }));
    let misdated = changed(failure.clone(), json!({ "decidedAt": "31/12/2026 09:00" })).to_string();
    let server = Server::start(
        &incident.config(json!({ "store": incident.files.path("kvouch.db") })).to_string(),
        "-t proof-rejected",
    )?;
    assert_eq!(server.post("/api/v1/decisions")?.send(&misdated)?.status(), 422);
    assert_eq!(judged(&incident, INCONCLUSIVE, "run")?, "inconclusive rejected_decisions");
    incident.decide("run", &[(1, "DUPLICATE_SUPPRESSED", 0)])?;
    assert_eq!(incident.ask(HOLDS, "status run")?["rejected"], 1, "another outcome does not stand for it");
    incident.ingest([failure])?;
    assert_eq!(server.post("/api/v1/decisions")?.send(&misdated)?.status(), 422);
    assert_eq!(incident.ask(HOLDS, "verdict run --evidence run.json")?["outcomes"]["failed_final"], 1);
    let evidence: Value = serde_json::from_slice(&fs::read(incident.files.path("run.json"))?)?;
    assert_eq!(
        [&evidence["evidence"]["rejections"][0]["count"], &evidence["evidence"]["rejections"][0]["open"]],
        [1, 0]
    );
    Ok(())
}

#[test]
fn a_record_that_one_input_calls_applied_twice_may_have_been_booked_twice() -> Result<()> {
    let incident = Incident::new("proof-twice", 2)?;
    let line = |offset: &str| {
        format!("INFO kafka_recovery_decision={{\"partition\":0,\"offset\":{offset},\"outcome\":\"APPLIED\"}}\n")
    };
    let between = "INFO nothing has happened\n".repeat(200_000);
    let cases = [
        ("once", [line("0.0"), line("\"1\"")].concat(), HOLDS, "accounted"),
        ("twice", [line("0"), line("1"), line("0")].concat(), INCONCLUSIVE, "inconclusive repeated_decisions"),
        (
            "far-apart",
            [line("0"), line("1"), between, line("0")].concat(),
            INCONCLUSIVE,
            "inconclusive repeated_decisions",
        ),
    ];
    for (run, log, code, expected) in cases {
        incident.start(run, 2, json!({}))?;
        incident.files.write("app.log", log)?;
        incident.ask(HOLDS, &format!("ingest app.log app.log --run {run}"))?;
        assert_eq!(judged(&incident, code, run)?, expected, "{run}");
    }
    Ok(())
}

#[test]
fn offsets_in_a_topic_that_was_created_again_prove_nothing() -> Result<()> {
    let (incident, repair, kafka) = (Incident::new("proof-recreated", 2)?, "proof-recreated.repair", shared().driver());
    kafka.create_topic(kvouch_testbed::Topic::new(repair, 1))?;
    incident.start("run", 2, json!({ "replay": { "to": { "topic": repair } } }))?;
    incident.ask(HOLDS, "replay run --execute")?;
    let decision = |offset| json!({ "recoveryRunId": "run", "topic": repair, "partition": 0, "offset": offset, "outcome": "APPLIED" });
    incident.ingest((0..2).map(decision))?;
    assert_eq!(judged(&incident, HOLDS, "run")?, "accounted");
    kafka.delete_topic(repair)?;
    kvouch_testbed::wait_until("the topic is created again", || {
        Ok(kafka.create_topic(kvouch_testbed::Topic::new(repair, 1)).is_ok())
    })?;
    assert_eq!(judged(&incident, INCONCLUSIVE, "run")?, "inconclusive topic_ids");
    Ok(())
}

#[test]
fn every_mismatch_can_be_listed_also_through_a_server() -> Result<()> {
    let mut incident = shop("proof-listed")?;
    let rows: String = (0..20_000).map(|number| format!("sku-{number},1\n")).collect();
    incident.files.write("ledger.csv", format!("sku,amount\n{rows}"))?;
    incident.start("run", 4, checked())?;
    let paths = json!({
        "store": incident.files.path("kvouch.db"),
        "/databases/shop": incident.files.path("shop.db"),
        "/checks/stock/expected/file": incident.files.path("ledger.csv"),
    });
    let config: Value = serde_json::from_slice(&fs::read(incident.files.path("kvouch.yaml"))?)?;
    let server = Server::start(&changed(config, paths).to_string(), "-t proof-listed")?;
    for flags in [String::new(), format!("--server {}", server.url(""))] {
        incident.flags = flags;
        let listed = kvouch_testbed::Scratch::new()?.output(&mut incident.command("mismatches run -o json"))?;
        let count =
            |kind: &str| String::from_utf8_lossy(&listed.stdout).matches(&format!("\"kind\":\"{kind}\"")).count();
        assert_eq!((listed.status.code(), count("missing"), count("unexpected")), (Some(VIOLATION), 20_000, 4));
    }
    Ok(())
}

#[test]
fn a_plan_prints_the_count_that_a_start_asks_for() -> Result<()> {
    let incident = shop("proof-counted")?;
    let contract = |expectations: &str| {
        let text = format!(
            "recovery_run:\n  id: run\n  reason: r\n  owner: o\n  run_type: t\n  {expectations}\n  \
             source: {{ topic: proof-counted, offsets: [{{ partition: \"0\", from: 0.0, to: 2 }}] }}\n  \
             reconciliation: {{ source_of_truth: ledger, checks: [stock] }}\n"
        );
        incident.files.write("run.yaml", text)
    };
    contract("")?;
    let plan = incident.run("plan run.yaml")?;
    assert!(plan.code == HOLDS && plan.stdout.contains("expected_record_count: 3"));
    assert!(incident.run("start run.yaml")?.error(BAD_USAGE).contains("the last dry run found 3"));
    contract("expectations: { expected_record_count: 3 }")?;
    let warns = |words| Ok::<_, anyhow::Error>(incident.run(words)?.stderr.contains("no server watches"));
    assert_eq!(
        [warns("start run.yaml")?, warns("status run")?, warns("verdict run")?, warns("stop run")?],
        [true, true, false, false]
    );
    Ok(())
}

#[test]
fn neither_an_old_export_nor_a_check_of_keys_alone_completes_a_proof() -> Result<()> {
    let incident = shop("proof-shortcuts")?;
    let query = |sql: &str| json!({ "database": "shop", "query": sql });
    let sides = |file: &str, actual: Value| json!({ "key": "sku", "expected": { "file": file }, "actual": actual });
    incident.files.write("part.csv", "sku,amount\nsecret-0,1\n")?;
    incident.files.write("keys.csv", "sku\nsecret-0\nsecret-1\nsecret-2\nsecret-3\n")?;
    let export = incident.files.write("export.csv", fs::read(incident.files.path("ledger.csv"))?)?;
    fs::File::options()
        .write(true)
        .open(export)?
        .set_modified(std::time::SystemTime::now() - std::time::Duration::from_hours(1))?;
    let checks = json!({
        "part": sides("part.csv", query("SELECT sku, amount FROM stock WHERE amount = 1")),
        "keys": sides("keys.csv", query("SELECT sku FROM stock")),
        "export": sides("ledger.csv", json!({ "file": "export.csv" })),
    });
    incident.configure(json!({ "databases": { "shop": "sqlite:shop.db" }, "checks": checks }))?;
    for (run, checks, said) in [
        ("mixed", json!(["part", "keys"]), "3 of the cohort's 4 keys"),
        ("old", json!(["export"]), "before the run began"),
    ] {
        incident.start(run, 4, json!({ "/reconciliation/checks": checks }))?;
        incident.apply(run, 0..4)?;
        assert!(incident.ask(INCONCLUSIVE, &format!("verdict {run}"))?.to_string().contains(said), "{run}");
    }
    Ok(())
}

#[test]
fn the_column_with_the_business_keys_name_ties_a_check_and_what_it_leaves_open_is_listed() -> Result<()> {
    let incident = shop("proof-columns")?;
    incident.sqlite("shop.db", "CREATE TABLE copy AS SELECT * FROM stock")?;
    let verdict = |code, run: &str, columns: &str| {
        let side = |table| json!({ "database": "shop", "query": format!("SELECT {columns}, amount FROM {table}") });
        let check = json!({ "key": ["sku", "line"], "expected": side("stock"), "actual": side("copy"), "tolerance": { "amount": 0.5 } });
        incident.configure(json!({ "databases": { "shop": "sqlite:shop.db" }, "checks": { "stock": check } }))?;
        incident.start(run, 4, checked())?;
        incident.decide(run, &Vec::from_iter((0..4).map(|offset| (offset, "APPLIED", 0))))?;
        anyhow::Ok(incident.ask(code, &format!("verdict {run}"))?["not_covered"].to_string())
    };
    assert!(verdict(INCONCLUSIVE, "swapped", "'other' AS sku, sku AS line")?.contains("no check is tied"));
    let gaps = verdict(HOLDS, "tied", "sku, 1 AS line")?;
    assert!(gaps.contains("only sku is tied") && gaps.contains("0.5 in amount"), "{gaps}");
    Ok(())
}

#[test]
fn a_source_of_truth_that_was_exported_before_the_cohorts_records_proves_nothing() -> Result<()> {
    let incident = shop("proof-old-truth")?;
    let ledger = fs::File::options().write(true).open(incident.files.path("ledger.csv"))?;
    ledger.set_modified(std::time::SystemTime::now() - std::time::Duration::from_hours(24))?;
    incident.start("run", 4, checked())?;
    incident.apply("run", 0..4)?;
    assert!(incident.ask(INCONCLUSIVE, "verdict run")?.to_string().contains("before the cohort's last record"));
    ledger.set_modified(std::time::SystemTime::now())?;
    incident.ask(HOLDS, "verdict run").map(drop)
}

#[test]
fn a_waiver_does_not_grow_with_its_gap() -> Result<()> {
    let incident = shop("proof-waived")?;
    let lose = |amount: u64| {
        let rows: String = (1..amount).map(|kept| format!("secret-{},{kept}\n", kept - 1)).collect();
        incident.files.write("ledger.csv", format!("sku,amount\n{rows}"))?;
        incident.sqlite("shop.db", &format!("DELETE FROM stock WHERE amount >= {amount}"))
    };
    incident.start("run", 4, checked())?;
    incident.apply("run", 0..4)?;
    lose(4)?;
    assert_eq!(judged(&incident, INCONCLUSIVE, "run")?, "inconclusive keys");
    incident.ask(HOLDS, "waive run --gap keys --note erased")?;
    assert_eq!(judged(&incident, HOLDS, "run")?, "proven");
    lose(2)?;
    assert_eq!(judged(&incident, INCONCLUSIVE, "run")?, "inconclusive keys");
    incident.ask(HOLDS, "waive run --gap keys --note erased-too")?;

    let reject = |offset| {
        let misdated = changed(incident.decision("run", offset, "FAILED_FINAL", 1), json!({ "decidedAt": "today" }));
        incident.files.write("bad.jsonl", misdated.to_string())?;
        incident.run("ingest bad.jsonl").map(drop)
    };
    reject(0)?;
    incident.ask(HOLDS, "waive run --gap rejected_decisions --note a-test-line")?;
    assert_eq!(judged(&incident, HOLDS, "run")?, "proven");
    reject(1)?;
    assert_eq!(judged(&incident, INCONCLUSIVE, "run")?, "inconclusive rejected_decisions");
    incident.ask(INCONCLUSIVE, "verdict run --evidence run.json")?;
    incident.ask(HOLDS, "verify run.json").map(drop)
}
