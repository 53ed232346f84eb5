//! Checks of the state, in SQLite, PostgreSQL and CSV files.

use anyhow::Result;
use kvouch_testbed::{Postgres, wait_until};
use serde_json::{Value, json};

use super::incident::{Incident, changed};
use crate::harness::{HOLDS, INCONCLUSIVE, VIOLATION};

/// A run whose records are all applied, and which has the one check `state`.
fn applied(name: &'static str) -> Result<Incident> {
    let incident = Incident::new(name, 3)?;
    incident.configure(json!({ "checks": { "state": { "database": "kvouch", "query": "SELECT 1" } } }))?;
    incident.start(
        "run",
        3,
        json!({ "/reconciliation/checks": ["state"], "waive": { "state": "the keys are made up" } }),
    )?;
    incident.apply("run", 0..3)?;
    incident.sqlite("own.db", "CREATE TABLE stock (sku TEXT, amount TEXT, run TEXT)").map(|()| incident)
}

fn judged(incident: &Incident, postgres: &str, check: Value) -> Result<Value> {
    incident.configure(json!({ "databases": { "lite": "sqlite:own.db", "gone": "sqlite:gone.db", "pg": postgres }, "checks": { "state": check } }))?;
    incident.run("amend run --check state --note next")?;
    let run = incident.run("verdict run -o json")?;
    let check = run.objects()?[0]["checks"][0].clone();
    let code = [("pass", HOLDS), ("fail", VIOLATION), ("inconclusive", INCONCLUSIVE)]
        .into_iter()
        .find(|(result, _)| check["result"] == *result);
    assert_eq!(Some(run.code), code.map(|(_, code)| code));
    Ok(check)
}

/// `rows` are VALUES of a key and an amount.
fn side(database: &str, rows: &str) -> Value {
    json!({ "database": database, "query": format!("SELECT column1 AS K, column2 AS amount FROM (VALUES {rows}) AS v;") })
}

#[test]
fn values_are_compared_for_what_they_mean_across_databases() -> Result<()> {
    let (incident, mut postgres) = (applied("compared")?, Postgres::start()?);
    postgres.sql("ALTER DATABASE postgres SET timezone = 'Asia/Tokyo'; CREATE TABLE kept (n int)")?;
    let url = postgres.url();
    const LONG: &str = "1234567890123456789012345678901234567";
    let cases = [
        ("('a', NULL::int)", "('a', NULL)", ""),
        ("('a', NULL::int)", "('a', 0)", "different"),
        ("('a', 0), ('b', 1)", "('b', 1)", "missing"),
        ("('a', 0)", "('a', 0), ('b', 0)", "unexpected"),
        ("('a', 1)", "('a', 1), ('a', 1)", "repeated"),
        (&format!("('a', {LONG}.8)"), &format!("('a', '{LONG}.80')"), ""),
        (&format!("('a', {LONG}.8)"), &format!("('a', '{LONG}.9')"), "different"),
        ("('a', 1.50), ('b', -0.19), (NULL, 1e3)", "('b', -0.19), ('a', 1.5), (NULL, 1000)", ""),
        ("('a', -0.19)", "('a', 0.19)", "different"),
        ("('a', '007')", "('a', '7')", "different"),
        ("('a', TIMESTAMPTZ '2026-03-01 09:00:00.5+09')", "('a', '2026-02-28T19:00:00.500-05:00')", ""),
        ("('a', TIMESTAMPTZ '2026-03-01 09:00:00+09')", "('a', '2026-03-01T09:00:00Z')", "different"),
        ("('a', true), ('B', false), ('A', true)", "('A', 1), ('B', 0), ('a', 1)", ""),
        ("(1.0, 1), (2.50, 1)", "(1, 1), (2.5, 1)", ""),
    ];
    for (expected, actual, kind) in cases {
        let check = judged(
            &incident,
            &url,
            json!({ "key": "k", "expected": side("pg", expected), "actual": side("lite", actual) }),
        )?;
        assert_eq!(
            (check["mismatches"].as_u64(), check["examples"][0]["kind"].as_str().unwrap_or_default()),
            (Some(u64::from(!kind.is_empty())), kind),
            "{expected}"
        );
    }

    // The counts are right, and an amount is not.
    postgres.sql("CREATE TABLE ledger AS VALUES ('secret-a', 10.00), ('secret-b', 5)")?;
    incident.sqlite("own.db", "CREATE TABLE ledger AS VALUES ('secret-a', 10.01), ('secret-b', 7)")?;
    let ledger =
        |database| json!({ "database": database, "query": "SELECT column1 AS K, column2 AS amount FROM ledger" });
    let wrong = json!({ "key": ["k"], "expected": ledger("pg"), "actual": ledger("lite"), "reveal": ["amount"] });
    let with = |changes| judged(&incident, &url, changed(wrong.clone(), changes));
    assert_eq!(with(json!({}))?["mismatches"], 2);
    let check = with(json!({ "tolerance": { "amount": 0.01 } }))?;
    let example = &check["examples"][0];
    assert_eq!(
        [&check["mismatches"], &example["expected"], &example["actual"]],
        [&json!(1), &json!({ "amount": "5" }), &json!({ "amount": "7" })]
    );
    let exception = json!([{ "name": "rounding", "key": ["secret-a"] }]);
    incident.ask(
        HOLDS,
        &format!(
            "except run --check state --name stocktake --key-hash {}",
            example["key_hash"].as_str().unwrap_or_default()
        ),
    )?;
    assert_eq!(with(json!({ "exceptions": exception }))?["excepted"], json!({ "rounding": 1, "stocktake": 1 }));
    assert!(!incident.store_has("secret-"));

    incident.files.write("export.csv", "\u{feff}Stock on 1 March\r\n\r\nAmount;K\r\n\"1,50\";a\r\n\r\n;b\r\n")?;
    let export =
        json!({ "key": "k", "expected": { "file": "export.csv" }, "actual": side("pg", "('a', 1.5), ('b', NULL)") });
    assert_eq!(judged(&incident, &url, export.clone())?["result"], "pass");
    incident.files.write("export.csv", "k,amount\na,1,5\n")?;
    assert!(judged(&incident, &url, export)?["reason"].to_string().contains("line 2 has 3 fields"));

    let one = |database: &str, sql: &str| json!({ "database": database, "query": sql });
    let nothing = one("lite", "SELECT sku AS k, amount FROM stock WHERE run = :recovery_run_id");
    let doubtful = [
        (
            json!({ "key": "k", "expected": one("pg", "SELECT n AS k, n AS amount FROM kept"), "actual": nothing }),
            "both sides are empty",
        ),
        (json!({ "key": "k", "expected": side("pg", "(1, 1)"), "actual": nothing }), "the actual side is empty"),
        (
            json!({ "key": "k", "expected": side("pg", "(1, 1)"), "actual": one("lite", "SELECT 1 AS k") }),
            "side lacks the column amount",
        ),
        (changed(nothing.clone(), json!({ "coverage": "SELECT COUNT(*) FROM stock" })), "compared nothing"),
        (one("gone", "SELECT 1"), "no database at"),
        (one("lite", "SELECT * FROM absent"), "no such table"),
        (one("lite", "SELECT sku FROM stock WHERE \"amuont\" < 0"), "no such column"),
        (one("lite", "DELETE FROM stock RETURNING sku"), "only reads"),
        (one("pg", "WITH gone AS (INSERT INTO kept VALUES (1) RETURNING n) SELECT * FROM gone"), "database pg"),
        (one("pg", "SELECT column1::int FROM ledger"), "SQLSTATE 22P02"),
        (one("pg", "SELECT :run"), "no parameter :run"),
        (changed(one("pg", "SELECT pg_sleep(60)"), json!({ "timeout": "200ms" })), "did not finish"),
        (
            changed(
                one("lite", "WITH RECURSIVE n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n) SELECT MAX(i) FROM n"),
                json!({ "timeout": "200ms" }),
            ),
            "did not finish",
        ),
    ];
    for (check, reason) in doubtful {
        let check = judged(&incident, &url, check)?;
        assert!(check["result"] == "inconclusive" && check["reason"].to_string().contains(reason), "{reason}");
    }
    assert_eq!(postgres.sql("SELECT COUNT(*) FROM kept")?.trim(), "0");
    let bound =
        one("pg", "SELECT 1 WHERE :recovery_run_id <> 'run' OR :started_at > now() + interval '1h' -- :comment");
    assert_eq!(judged(&incident, &url, bound.clone())?["result"], "pass");
    postgres.stop()?;
    assert!(judged(&incident, &url, bound)?["reason"].to_string().contains("cannot connect"));

    let undecided = "SELECT c.event_id FROM kafka_recovery_cohort_event c LEFT JOIN kafka_recovery_decision_log d ON d.recovery_run_id = c.recovery_run_id \
                     AND d.event_id = c.event_id AND d.kafka_offset < 2 WHERE c.recovery_run_id = :recovery_run_id AND d.outcome IS NULL";
    assert_eq!(
        judged(&incident, &url, changed(one("kvouch", undecided), json!({ "reveal": "event_id" })))?["examples"][0]["actual"],
        json!({ "event_id": "e-2" })
    );
    Ok(())
}

#[test]
fn a_late_sink_is_waited_for_within_the_settle_time_and_fails_outside_it() -> Result<()> {
    let incident = applied("settling")?;
    let sink =
        json!({ "database": "lite", "query": "SELECT sku AS k, amount FROM stock WHERE run = :recovery_run_id" });
    let result = |settle: &str| {
        judged(
            &incident,
            "sqlite:none",
            json!({ "key": "k", "expected": side("lite", "('a', 1), ('b', 2)"), "actual": sink, "settle": settle }),
        )
    };
    incident.sqlite("own.db", "INSERT INTO stock VALUES ('b', '2', 'run')")?;
    assert!(result("1h")?["reason"].to_string().contains("may converge"));
    wait_until("the settle time is over", || Ok(result("1s")?["result"] == "fail"))?;
    incident.sqlite("own.db", "INSERT INTO stock VALUES ('a', '1.0', 'run')")?;
    assert_eq!([&result("1h")?["result"], &result("1s")?["result"]], ["pass", "pass"]);
    Ok(())
}
