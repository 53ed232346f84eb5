//! The time that a query has, and the memory of a check.

use anyhow::Result;
use kvouch_testbed::{Postgres, SteadyClock, wait_until};
use serde_json::json;

use super::rigging::{Mute, gives_up, says, seconds};
use crate::harness::{COULD_NOT_RUN, HOLDS, INCONCLUSIVE, VIOLATION, Watch, kvouch, shared};
use crate::recovery::incident::Incident;

#[test]
fn a_query_has_2_minutes_or_5_seconds_for_an_sla() -> Result<()> {
    let (incident, mut mute) = (Incident::new("slow-queries", 1)?, Mute::start()?);
    let query = json!({ "database": "mute", "query": "SELECT 1" });
    incident.configure(json!({
        "databases": { "mute": Postgres::url_at(mute.address) },
        "checks": { "slow": query }, "selectors": { "slow": query }, "slas": [{ "deadline_query": query }],
    }))?;
    incident.start("run", 1, json!({ "/reconciliation/checks": ["slow"] }))?;
    incident.apply("run", 0..1)?;
    let file =
        incident.contract("selected", 1, json!({ "business_scope": { "key_type": "sku", "selector": "slow" } }))?;
    for (asked, (words, expected)) in
        [("verdict run -o json", INCONCLUSIVE), (&format!("plan {file}"), COULD_NOT_RUN)].into_iter().enumerate()
    {
        let (code, said) = gives_up(&mut incident.command(words), seconds(120), || Ok(mute.count() > asked))?;
        assert!(code == expected && said.contains("did not finish"), "{words}");
    }

    shared().driver().commit(incident.name, incident.name, &[(0, 1)])?;
    let (clock, mut command) = (SteadyClock::stopped()?, kvouch());
    command.args(["lag", "-g", incident.name, "--watch", "--poll-interval", "1h", "-o", "json", "--config"]);
    let watch = Watch::of(command.arg(incident.files.path("kvouch.yaml")).envs(clock.env()))?;
    wait_until("it has asked", || Ok(mute.count() > 2))?;
    clock.pass(seconds(5))?;
    let lag = watch.next()?;
    assert!(lag.at_risk.is_none() && lag.reason().contains("did not finish within 5"));
    Ok(())
}

#[test]
fn a_check_of_a_sqlite_file_that_stays_locked_is_inconclusive() -> Result<()> {
    let incident = Incident::new("locked-query", 1)?;
    let check = json!({ "database": "shop", "query": "SELECT * FROM stock" });
    incident.configure(json!({ "databases": { "shop": "sqlite:shop.db" }, "checks": { "locked": check } }))?;
    incident.start("run", 1, json!({ "/reconciliation/checks": ["locked"] }))?;
    incident.apply("run", 0..1)?;
    let writer = rusqlite::Connection::open(incident.files.path("shop.db"))?;
    writer.execute_batch("CREATE TABLE stock (amount); BEGIN EXCLUSIVE")?;
    let run = incident.run("verdict run -o json")?;
    assert!(run.code == INCONCLUSIVE && run.stdout.contains("database is locked") && run.took >= seconds(5));
    Ok(())
}

#[test]
fn rows_beyond_what_a_side_may_hold_go_to_a_temporary_file() -> Result<()> {
    let incident = Incident::new("large-sides", 1)?;
    incident.sqlite("shop.db", "CREATE TABLE unused (amount)")?;
    let configure = |mebibytes: u32| {
        let rows =
            format!("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {mebibytes} * 256)");
        let side = |order: &str| {
            let query = format!("{rows} SELECT i, '{}' AS note FROM n {order}", "x".repeat(4096));
            json!({ "database": "shop", "query": query })
        };
        let check = json!({ "key": "i", "expected": side(""), "actual": side("WHERE :recovery_run_id = 'run'") });
        incident.configure(json!({ "databases": { "shop": "sqlite:shop.db" }, "checks": { "large": check } }))
    };
    configure(1)?;
    incident.start("run", 1, json!({ "/reconciliation/checks": ["large"] }))?;
    incident.apply("run", 0..1)?;
    let cases = [
        // mebibytes a side, the folder for temporary files
        (6, "absent", HOLDS, r#""compared":1536"#),
        (33, "absent", INCONCLUSIVE, "cannot use a temporary file"),
        (130, "", HOLDS, r#""compared":33280"#),
    ];
    for (mebibytes, folder, code, what) in cases {
        configure(mebibytes)?;
        incident.ask(HOLDS, "amend run --check large --note larger")?;
        assert!(says(
            256,
            incident.command("verdict run -o json").env("TMPDIR", incident.files.path(folder)),
            code,
            what
        ));
    }
    Ok(())
}

#[test]
fn a_key_that_every_row_has_is_counted_in_little_memory() -> Result<()> {
    let incident = Incident::new("skewed-sides", 1)?;
    incident.sqlite("shop.db", "CREATE TABLE unused (amount)")?;
    let side = |key: &str| {
        let rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 40000)";
        json!({ "database": "shop", "query": format!("{rows} SELECT {key} AS k, '{}' AS note FROM n", "x".repeat(4096)) })
    };
    let check = json!({ "key": "k", "expected": side("NULL"), "actual": side("NULLIF(i, i)") });
    incident.configure(json!({ "databases": { "shop": "sqlite:shop.db" }, "checks": { "skewed": check } }))?;
    incident.start("run", 1, json!({ "/reconciliation/checks": ["skewed"] }))?;
    incident.apply("run", 0..1)?;
    assert!(says(192, &mut incident.command("verdict run -o json"), VIOLATION, "repeated in 79998 rows"));
    Ok(())
}
