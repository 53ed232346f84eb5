//! Checks that pass, and could not have seen the damage.

use anyhow::Result;
use kvouch_testbed::{Postgres, Produce, Record, Topic};
use serde_json::{Value, json};

use super::incident::{Incident, event};
use super::proofs::{checked, compare, judged, shop};
use crate::harness::{HOLDS, INCONCLUSIVE, VIOLATION, shared};

/// Checks a topic against the shop's table `latest`.
fn against_topic(incident: &Incident, topic: &str, filter: Value) -> Result<()> {
    let check = json!({ "topic": topic, "database": "shop", "table": "latest", "settle": "0s", "filter": filter });
    incident.configure(json!({ "databases": { "shop": "sqlite:shop.db" }, "checks": { "stock": check } }))
}

fn latest(incident: &Incident, ids: [u64; 4]) -> Result<()> {
    let rows = ids.map(|id| format!("('secret-{}', 'e-{id}')", id % 4)).join(", ");
    incident.sqlite(
        "shop.db",
        &format!("CREATE TABLE latest (sku TEXT PRIMARY KEY, id TEXT); INSERT INTO latest VALUES {rows}"),
    )
}

fn write(topic: &str, ids: std::ops::Range<u64>, headers: &[(&str, &str)]) -> Result<()> {
    let headers = Vec::from_iter(headers.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    let records = ids.map(|id| Record { key: None, headers: headers.clone(), ..event(id) });
    shared().driver().produce(Produce::to(topic).records(records.collect()))
}

#[test]
fn a_check_of_another_topic_counts_only_if_the_cohort_has_come_from_there() -> Result<()> {
    let (incident, other) = (Incident::new("blind-topic", 0)?, "blind-topic-other");
    shared().driver().create_topic(Topic::new(other, 1))?;
    write(other, 0..4, &[])?;
    latest(&incident, [0, 1, 2, 3])?;
    against_topic(&incident, other, json!({}))?;
    write(incident.name, 0..2, &[])?;
    write(incident.name, 2..4, &[("__connect.errors.topic", other), ("__connect.errors.partition", "0")])?;
    for (run, count, code, expected) in
        [("plain", 2, INCONCLUSIVE, "inconclusive state"), ("letters", 4, HOLDS, "proven")]
    {
        incident.start(run, count, checked())?;
        incident.apply(run, 0..count)?;
        assert_eq!(judged(&incident, code, run)?, expected);
    }
    Ok(())
}

#[test]
fn a_filter_may_leave_out_only_what_the_consumer_has_skipped() -> Result<()> {
    let incident = Incident::new("blind-filter", 0)?;
    write(incident.name, 0..4, &[("type", "created")])?;
    write(incident.name, 4..5, &[("type", "corrected")])?;
    latest(&incident, [0, 1, 2, 3])?;
    against_topic(&incident, incident.name, json!({ "header:type": ["created"] }))?;
    for (run, outcome, code, expected) in
        [("applied", "APPLIED", INCONCLUSIVE, "inconclusive keys"), ("skipped", "SKIPPED", HOLDS, "proven")]
    {
        incident.start(run, 5, checked())?;
        incident.apply(run, 0..4)?;
        incident.decide(run, &[(4, outcome, 0)])?;
        assert_eq!(judged(&incident, code, run)?, expected);
    }
    Ok(())
}

#[test]
fn one_table_under_two_names_is_not_its_own_truth() -> Result<()> {
    let (incident, postgres) = (shop("blind-same")?, Postgres::start()?);
    postgres.sql(
        "CREATE TABLE stock AS SELECT 'secret-' || n AS sku, n AS amount FROM generate_series(0, 3) n;
         CREATE TABLE ledger AS SELECT * FROM stock; CREATE SCHEMA truth; CREATE TABLE truth.stock AS TABLE stock;
         ALTER TABLE stock ADD billed int; UPDATE stock SET billed = amount",
    )?;
    let databases = json!({ "one": postgres.url(), "other": postgres.url().replace("127.0.0.1", "localhost"), "shop": "sqlite:shop.db" });
    let cases = [
        ("postgres", ["one", "other"], "public.stock", INCONCLUSIVE),
        ("sqlite", ["shop", "shop"], "main.stock", INCONCLUSIVE),
        (
            "wrong-alias",
            ["one", "one"],
            "(SELECT l.sku, s.amount FROM ledger l JOIN stock s USING (sku)) own",
            INCONCLUSIVE,
        ),
        ("summed", ["one", "other"], "(SELECT sku, sum(amount) AS amount FROM stock GROUP BY 1) own", INCONCLUSIVE),
        ("other-schema", ["one", "one"], "truth.stock", HOLDS),
        ("other-column", ["one", "one"], "(SELECT sku, billed AS amount FROM stock) own", HOLDS),
        ("two-tables", ["one", "other"], "ledger", HOLDS),
    ];
    for (run, [first, second], table, code) in cases {
        let side = |database, table| json!({ "database": database, "query": format!("SELECT sku, amount FROM {table} WHERE sku <> :recovery_run_id") });
        let check = json!({ "key": "sku", "expected": side(first, "stock"), "actual": side(second, table) });
        incident.configure(json!({ "databases": databases, "checks": { "stock": check } }))?;
        incident.start(run, 4, checked())?;
        incident.apply(run, 0..4)?;
        let reason = incident.ask(code, &format!("verdict {run}"))?["checks"][0]["reason"].to_string();
        assert_eq!(reason.contains("the same rows"), code == INCONCLUSIVE, "{run}");
    }
    Ok(())
}

#[test]
fn a_check_that_picks_its_rows_by_key_does_not_show_that_a_deleted_one_is_gone() -> Result<()> {
    let incident = shop("blind-deleted")?;
    shared().driver().produce(Produce::to(incident.name).records(vec![Record { value: None, ..event(9) }]))?;
    incident.sqlite("shop.db", "INSERT INTO stock VALUES ('kept', 9)")?;
    for (run, from, code, expected) in [
        ("picked", "stock WHERE sku LIKE 'secret%'", INCONCLUSIVE, "inconclusive keys"),
        ("by-run", "stock WHERE amount < 9 AND :recovery_run_id <> ''", INCONCLUSIVE, "inconclusive keys"),
        ("whole", "stock WHERE amount > 0 ORDER BY sku", VIOLATION, "failed"),
    ] {
        compare(&incident, "ledger.csv", from)?;
        incident.start(run, 5, checked())?;
        incident.apply(run, 0..5)?;
        assert_eq!(judged(&incident, code, run)?, expected);
    }
    Ok(())
}

#[test]
fn amounts_that_a_column_has_rounded_need_a_tolerance() -> Result<()> {
    let (incident, postgres) = (Incident::new("blind-rounded", 0)?, Postgres::start()?);
    let record = Record { value: Some(json!({ "sku": "a", "amount": 10.55 }).to_string()), ..Record::default() };
    shared().driver().produce(Produce::to(incident.name).records(vec![record]))?;
    postgres.sql(
        "CREATE TABLE latest (sku text PRIMARY KEY, amount numeric(12,1)); INSERT INTO latest VALUES ('a', 10.55)",
    )?;
    for (run, tolerance, code) in [("exact", json!({}), INCONCLUSIVE), ("tolerant", json!({ "amount": 0.05 }), HOLDS)] {
        let check = json!({ "topic": incident.name, "database": "shop", "table": "latest", "tolerance": tolerance });
        incident.configure(json!({ "databases": { "shop": postgres.url() }, "checks": { "stock": check } }))?;
        incident.start(run, 1, checked())?;
        incident.apply(run, 0..1)?;
        let reason = incident.ask(code, &format!("verdict {run}"))?["checks"][0]["reason"].to_string();
        assert_eq!(reason.contains("has rounded"), code == INCONCLUSIVE, "{run}");
    }
    Ok(())
}

#[test]
fn another_check_does_not_make_up_for_rows_that_a_join_has_dropped() -> Result<()> {
    let (incident, postgres) = (shop("blind-joined")?, Postgres::start()?);
    postgres.sql(
        "CREATE TABLE ledger AS SELECT 'secret-' || n AS sku, n AS amount, 'EUR' AS currency FROM generate_series(0, 3) n;
         CREATE TABLE stock AS SELECT sku, amount FROM ledger WHERE amount < 2;
         CREATE TABLE prices AS SELECT sku, currency FROM ledger;
         CREATE VIEW stocked AS SELECT l.* FROM ledger l, stock s WHERE l.sku = s.sku",
    )?;
    let check = |column: &str, truth: &str, table: &str| {
        let side = |table| json!({ "database": "shop", "query": format!("SELECT sku, {column} FROM {table}") });
        json!({ "key": "sku", "expected": side(truth), "actual": side(table) })
    };
    let checks =
        json!({ "stock": check("amount", "stocked", "stock"), "prices": check("currency", "ledger", "prices") });
    incident.configure(json!({ "databases": { "shop": postgres.url() }, "checks": checks }))?;
    incident.start("run", 4, json!({ "/reconciliation/checks": ["stock", "prices"] }))?;
    incident.apply("run", 0..4)?;
    assert_eq!(judged(&incident, INCONCLUSIVE, "run")?, "inconclusive keys");
    Ok(())
}

#[test]
fn a_record_that_cannot_be_decoded_does_not_drop_out_of_the_proof() -> Result<()> {
    let incident = shop("blind-undecodable")?;
    shared()
        .driver()
        .produce(Produce::to(incident.name).records(vec![Record { value: Some("{\"id\": ".into()), ..event(4) }]))?;
    let mut config: Value = serde_json::from_slice(&std::fs::read(incident.files.path("kvouch.yaml"))?)?;
    config["topics"][incident.name]["event_type"] = "value:/id".into();
    incident.files.write("kvouch.yaml", config.to_string())?;
    let changes = json!({ "/reconciliation/checks": ["stock"], "/source/event_types": ["e-0", "e-4"], "/expectations/expected_record_count": 1 });
    incident.start("run", 5, changes)?;
    incident.apply("run", 0..1)?;
    assert_eq!(judged(&incident, INCONCLUSIVE, "run")?, "inconclusive keys");
    Ok(())
}

#[test]
fn an_event_that_the_topic_has_twice_is_neither_replayed_unasked_nor_proven_by_that_topic() -> Result<()> {
    let incident = Incident::new("blind-twice", 0)?;
    write(incident.name, 0..4, &[])?;
    write(incident.name, 3..4, &[])?;
    latest(&incident, [0, 1, 2, 3])?;
    against_topic(&incident, incident.name, json!({}))?;
    for (run, outcome, code, expected) in [
        ("twice", "APPLIED", INCONCLUSIVE, "inconclusive repeated_decisions"),
        ("once", "DUPLICATE_SUPPRESSED", HOLDS, "proven"),
    ] {
        incident.start(
            run,
            5,
            json!({ "/reconciliation/checks": ["stock"], "replay": { "to": { "topic": incident.name } } }),
        )?;
        assert!(incident.ask(VIOLATION, &format!("replay {run}"))?["hazards"].to_string().contains("comes twice"));
        incident.apply(run, 0..4)?;
        incident.ingest([json!({ "recoveryRunId": run, "partition": 0, "offset": 4, "outcome": outcome })])?;
        assert_eq!(judged(&incident, code, run)?, expected);
    }
    Ok(())
}

#[test]
fn a_check_of_empty_values_or_of_a_truth_that_still_has_a_deleted_key_proves_nothing() -> Result<()> {
    let incident = shop("blind-empty")?;
    incident.files.write("empty.csv", "sku,amount\nsecret-0,\nsecret-1,\nsecret-2,\nsecret-3,\n")?;
    compare(&incident, "empty.csv", "(SELECT sku, NULL AS amount FROM stock)")?;
    incident.start("empty", 4, checked())?;
    incident.apply("empty", 0..4)?;
    assert_eq!(judged(&incident, INCONCLUSIVE, "empty")?, "inconclusive keys");

    let incident = Incident::new("blind-kept", 0)?;
    incident.sqlite("shop.db", "CREATE TABLE stock AS SELECT 'a' AS sku, 1 AS amount")?;
    let ledger = std::fs::File::options().write(true).open(incident.files.write("ledger.csv", "sku,amount\na,1\n")?)?;
    ledger.set_modified(std::time::SystemTime::now() - std::time::Duration::from_secs(30))?;
    shared()
        .driver()
        .produce(Produce::to(incident.name).records(vec![Record { key: Some("a".into()), ..Record::default() }]))?;
    let check = json!({ "key": "sku", "expected": { "file": "ledger.csv" }, "actual": { "database": "shop", "query": "SELECT * FROM stock" } });
    let topics = json!({ incident.name: { "business_key": "key" } });
    incident.configure(
        json!({ "topics": topics, "databases": { "shop": "sqlite:shop.db" }, "checks": { "stock": check } }),
    )?;
    incident.start("kept", 1, checked())?;
    incident.apply("kept", 0..1)?;
    assert!(incident.ask(INCONCLUSIVE, "verdict kept")?.to_string().contains("export the source of truth again"));
    Ok(())
}

#[test]
fn a_table_that_a_verdict_has_found_right_is_not_replayed_into_unasked() -> Result<()> {
    let incident = shop("blind-right")?;
    incident.start(
        "run",
        4,
        json!({ "/reconciliation/checks": ["stock"], "replay": { "to": { "topic": incident.name } } }),
    )?;
    incident.ask(HOLDS, "replay run")?;
    incident.ask(INCONCLUSIVE, "verdict run")?;
    assert!(incident.ask(INCONCLUSIVE, "replay run")?["hazards"][0]["reason"].to_string().contains("rows right"));
    Ok(())
}
