//! Runs that a server takes commands and decisions for, and watches.

use anyhow::Result;
use kvouch_testbed::{Postgres, Produce, Record, Signal, Topic, Webhook, wait_until};
use serde_json::{Value, json};

use super::incident::{Incident, changed};
use crate::harness::{COULD_NOT_RUN, HOLDS, INCONCLUSIVE, VIOLATION, run, shared};
use crate::serve::server::Server;

const TOKEN: &str = "a-token-that-may-write";

fn wait_for_series(server: &Server, lines: &[String]) -> Result<()> {
    wait_until(&format!("there is {lines:?}"), || {
        server.metrics().map(|text| lines.iter().all(|line| text.lines().any(|found| found == line)))
    })
}

#[test]
fn every_command_works_through_a_server_which_pages_for_a_mismatch_and_for_a_missed_deadline() -> Result<()> {
    let (mut incident, receiver, kafka) = (Incident::new("served-run", 4)?, Webhook::start(None)?, shared().driver());
    kafka.create_topic(Topic::new("served-decisions", 1))?;
    incident.sqlite("shop.db", "CREATE TABLE stock (amount); INSERT INTO stock VALUES (-1)")?;
    let config = incident.config(json!({
        "databases": { "shop": incident.files.path("shop.db") },
        "checks": { "not_negative": { "database": "shop", "query": "SELECT * FROM stock WHERE amount < 0 AND :recovery_run_id = 'fresh'" } },
        "recovery": { "decision_topics": [{ "topic": "served-decisions" }] },
        "notify": [{ "webhook": receiver.url() }],
    }));
    let mut server = Server::start(&config.to_string(), "-t served-run")?;
    incident.flags = format!("--server {}", server.url(""));
    let labels = r#"cluster="main",topic="served-run",event_type="Moved",run_type="repair""#;
    let series = |name: &str, more: &str, value: u64| format!("kafka_recovery_{name}{{{labels}{more}}} {value}");

    let file = incident.contract(
        "fresh",
        4,
        json!({ "/reconciliation/checks": ["not_negative"], "/safety/dry_run_required": true }),
    )?;
    incident.ask(HOLDS, &format!("plan {file}"))?;
    server.sweeps(1)?;
    let started = incident.run(&format!("start {file}"))?;
    assert_eq!((started.code, &*started.stderr), (HOLDS, ""));
    incident.start("late", 2, json!({ "deadline": "2020-01-01T00:00:00Z", "consumer_group": "other" }))?;
    wait_for_series(
        &server,
        &[series("records_unaccounted", "", 6), series("deadline_reached", "", 1), series("run_active", "", 1)],
    )?;
    assert!(
        receiver.wait_for(1, true)?[0].body["reason"]
            .to_string()
            .contains("run late of on-call has 2 records unaccounted")
    );
    incident.ingest(
        (0..2).map(|offset| json!({ "recoveryRunId": "late", "partition": 0, "offset": offset, "outcome": "SKIPPED" })),
    )?;
    // One run is past its deadline, and only the other has work left.
    wait_for_series(&server, &[series("records_unaccounted", "", 4), series("deadline_reached", "", 0)])?;

    incident.decide("fresh", &[(0, "FAILED_RETRYABLE", 0), (0, "QUARANTINED", 1)])?;
    assert_eq!(incident.ask(HOLDS, "assign fresh --owner billing --all")?["unowned"], 0);
    incident.decide("fresh", &[(0, "APPLIED", 2)])?;
    assert_eq!(
        [&incident.ask(HOLDS, "stop fresh")?["state"], &incident.ask(HOLDS, "resume fresh")?["state"]],
        ["stopped", "active"]
    );
    incident.ask(INCONCLUSIVE, "verdict fresh")?;
    assert_eq!(
        server.post("/api/v1/decisions")?.send(incident.decision("fresh", 1, "APPLIED", 0).to_string())?.status(),
        200
    );
    wait_until("the first page has ended", || Ok(receiver.posts(true).len() == 2))?;
    server.sweeps(1)?;
    server.end(Signal::KILL)?;
    let record = |offset| Record {
        value: Some(incident.decision("fresh", offset, "APPLIED", 0).to_string()),
        ..Record::default()
    };
    kafka.produce(Produce::to("served-decisions").records(vec![record(2), record(3)]))?;
    assert_eq!(incident.run("status fresh")?.code, COULD_NOT_RUN);
    server.launch()?;

    let counted = [
        series("records_decision_total", r#",outcome="APPLIED""#, 4),
        series("records_terminal_total", r#",outcome="APPLIED""#, 3),
        series("records_terminal_total", r#",outcome="QUARANTINED""#, 1),
        series("reconciliation_mismatches", r#",check="not_negative""#, 1),
    ];
    wait_for_series(&server, &counted)?;
    receiver.wait_for(3, true)?;
    incident.ask(VIOLATION, "verdict fresh")?;
    incident.sqlite("shop.db", "UPDATE stock SET amount = 1")?;
    assert_eq!(incident.ask(HOLDS, "close fresh")?["verdict"], "proven");
    let told = |body: &Value| ["alert", "state", "outcome"].map(|key| body[key].as_str().unwrap_or_default()).join(" ");
    let expected = [
        "recovery_overdue firing ",
        "recovery_overdue resolved recovered",
        "recovery_mismatch firing ",
        "recovery_mismatch resolved recovered",
    ];
    assert_eq!(receiver.wait_for(4, true)?.iter().map(|post| told(&post.body)).collect::<Vec<_>>(), expected);
    wait_for_series(&server, &counted[..3])?;
    assert_eq!(
        incident.run("status -o json")?.objects()?.iter().map(|one| &one["state"]).collect::<Vec<_>>(),
        ["closed", "accounted"]
    );
    assert!(!server.metrics()?.contains("fresh\""));

    server.write_config(
        &json!({ "clusters": config["clusters"], "notify": config["notify"], "auth": { "write_tokens": TOKEN } })
            .to_string(),
    )?;
    server.signal(Signal::HUP)?;
    wait_until("it wants a token", || Ok(incident.run("status late")?.stderr.contains("KVOUCH_TOKEN")))?;
    assert_eq!(run(incident.command("verdict late").env("KVOUCH_TOKEN", TOKEN))?.code, HOLDS);
    Ok(())
}

#[test]
fn a_record_that_is_applied_twice_pages_before_the_deadline() -> Result<()> {
    let (incident, receiver) = (Incident::new("served-twice", 2)?, Webhook::start(None)?);
    incident.start("run", 2, json!({}))?;
    incident.decide("run", &[(0, "APPLIED", 0), (0, "APPLIED", 1)])?;
    let config = incident
        .config(json!({ "store": incident.files.path("kvouch.db"), "notify": [{ "webhook": receiver.url() }] }));
    let _server = Server::start(&config.to_string(), "-g none -t served-twice")?;
    let page = &receiver.wait_for(1, true)?[0].body;
    assert!(page["alert"] == "recovery_mismatch" && page["reason"].to_string().contains("no_conflict (1)"), "{page}");
    Ok(())
}

#[test]
fn a_run_that_cannot_be_read_keeps_its_page_open_and_spoils_no_other_run() -> Result<()> {
    let (incident, receiver, kafka) = (Incident::new("served-damaged", 2)?, Webhook::start(None)?, shared().driver());
    kafka.create_topic(Topic::new("served-damaged.decisions", 1))?;
    let late = |run: &str| incident.start(run, 2, json!({ "deadline": "2020-01-01T00:00:00Z", "consumer_group": run }));
    let config = incident.config(json!({
        "store": incident.files.path("kvouch.db"),
        "recovery": { "decision_topics": [{ "topic": "served-damaged.decisions" }] },
        "notify": [{ "webhook": receiver.url() }],
    }));
    late("damaged")?;
    let mut server = Server::start(&config.to_string(), "-g none -t served-damaged")?;
    receiver.wait_for(1, true)?;
    let damage = |edit: &str| {
        let sql = format!("UPDATE kvouch_run SET document = {edit}, revision = revision + 1 WHERE id = 'damaged'");
        incident.sqlite("kvouch.db", &sql)
    };
    let decide = |runs: &[&str]| {
        let decision =
            |run, offset| json!({ "recoveryRunId": run, "partition": 0, "offset": offset, "outcome": "SKIPPED" });
        let decisions = runs.iter().flat_map(|run| [0, 1].map(|offset| decision(run, offset)));
        let records = decisions.map(|decision| Record { value: Some(decision.to_string()), ..Record::default() });
        kafka.produce(Produce::to("served-damaged.decisions").records(records.collect()))
    };

    damage("'x' || document")?;
    late("sound")?;
    receiver.wait_for(2, true)?;
    assert!(server.log().contains("run damaged: a run's document can't be read"));
    // After a restart, nothing is known of the damaged run but its id.
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    server.launch()?;
    decide(&["damaged", "sound"])?;
    receiver.wait_for(3, true)?;
    server.until("recoveries", &[], |first| first["run_id"] == "sound" && first["verdict"] == "accounted")?;
    wait_for_series(&server, &["kvouch_recoveries_up 0".into()])?;
    server.until("alerts", &[("group", "damaged")], |alert| alert["state"] == "firing")?;

    damage("substr(document, 2)")?;
    decide(&["damaged"])?;
    let told = |body: &Value| ["group_id", "state"].map(|key| body[key].as_str().unwrap_or_default()).join(" ");
    assert_eq!(
        Vec::from_iter(receiver.wait_for(4, true)?.iter().map(|post| told(&post.body))),
        ["damaged firing", "sound firing", "sound resolved", "damaged resolved"]
    );
    wait_for_series(&server, &["kvouch_recoveries_up 1".into()])
}

#[test]
fn a_run_whose_log_is_slow_to_count_holds_up_no_other_runs_page() -> Result<()> {
    let (incident, receiver, postgres) = (Incident::new("served-slow", 2)?, Webhook::start(None)?, Postgres::start()?);
    let changes = json!({ "store": postgres.url(), "notify": [{ "webhook": receiver.url() }] });
    incident.configure(changes.clone())?;
    incident.start("slow", 2, json!({}))?;
    incident.apply("slow", 0..1)?;
    incident.start("late", 2, json!({ "deadline": "2020-01-01T00:00:00Z" }))?;
    postgres.sql(
        "ALTER TABLE kvouch_decision RENAME TO decisions;
         CREATE VIEW kvouch_decision AS SELECT * FROM decisions WHERE CASE WHEN run = 1 THEN pg_sleep(600) IS NULL END",
    )?;
    let server = Server::start(&incident.config(changes).to_string(), "-g none -t served-slow")?;
    assert!(receiver.wait_for(1, true)?[0].body["reason"].to_string().contains("run late of on-call"));
    assert!(server.log().contains("run slow: its first count is under way"));
    Ok(())
}

#[test]
fn a_mebibyte_of_bad_decisions_gets_a_short_answer_and_the_command_still_names_each_line() -> Result<()> {
    let mut incident = Incident::new("served-rejections", 1)?;
    incident.start("run", 1, json!({}))?;
    let config = incident.config(json!({ "store": incident.files.path("kvouch.db") }));
    let server = Server::start(&config.to_string(), "-g none -t served-rejections")?;
    let body = server.post("/api/v1/decisions")?.send("{\n".repeat(1 << 19))?.body_mut().read_to_string()?;
    let answer: Value = serde_json::from_str(&body)?;
    assert!(body.len() < 64 << 10, "{} bytes", body.len());
    assert_eq!((&answer["rejected"], answer["rejections"].as_array().map(Vec::len)), (&json!(1 << 19), Some(1000)));

    incident
        .files
        .write("bad.jsonl", format!("{}\n{}", incident.decision("run", 0, "APPLIED", 0), "{\nx\n".repeat(1250)))?;
    for (flags, accepted) in [(format!("--server {}", server.url("")), 1), (String::new(), 0)] {
        incident.flags = flags;
        let mut objects = incident.run("ingest bad.jsonl -o json")?.objects()?;
        let total = objects.pop().unwrap_or_default();
        assert_eq!([&total["accepted"], &total["repeated"], &total["rejected"]], [accepted, 1 - accepted, 2500]);
        assert!(objects.iter().map(|one| one["line"].as_u64()).eq((2..=2501).map(Some)));
        assert!(incident.run("ingest bad.jsonl")?.stdout.contains("2,500 rejected"));
    }
    Ok(())
}

#[test]
fn a_run_whose_check_can_not_be_run_pages_after_its_deadline_although_every_record_has_an_outcome() -> Result<()> {
    let (mut incident, receiver) = (Incident::new("served-unproven", 1)?, Webhook::start(None)?);
    incident.sqlite("shop.db", "CREATE TABLE renamed (amount)")?;
    let config = incident.config(json!({
        "databases": { "shop": incident.files.path("shop.db") },
        "checks": { "stock": { "database": "shop", "query": "SELECT * FROM stock WHERE :recovery_run_id = 'late'" } },
        "notify": [{ "webhook": receiver.url() }],
    }));
    let server = Server::start(&config.to_string(), "-t served-unproven")?;
    incident.flags = format!("--server {}", server.url(""));
    incident.start("late", 1, json!({ "deadline": "2020-01-01T00:00:00Z", "/reconciliation/checks": ["stock"] }))?;
    incident.decide("late", &[(0, "APPLIED", 0)])?;
    let is_told = |alert: &Value| alert["state"] == "firing" && alert["reason"].to_string().contains("(inconclusive)");
    server.until("alerts", &[("is", "recovery_overdue")], is_told)?;
    receiver.wait_for_alert(&[("alert", "recovery_overdue"), ("severity", "page")]).map(drop)
}

#[test]
fn a_run_that_has_another_name_for_the_cluster_is_watched_and_an_empty_table_pages() -> Result<()> {
    let (incident, receiver) = (Incident::new("served-renamed", 1)?, Webhook::start(None)?);
    incident.sqlite(
        "shop.db",
        "CREATE TABLE stock (sku, amount); CREATE TABLE ledger AS SELECT 'secret-0' AS sku, 1 AS amount",
    )?;
    let side = |table: &str| json!({ "database": "shop", "query": format!("SELECT * FROM {table}") });
    let common = json!({
        "store": incident.files.path("kvouch.db"),
        "databases": { "shop": incident.files.path("shop.db") },
        "checks": { "stock": { "key": "sku", "expected": side("ledger"), "actual": side("stock") } },
        "notify": [{ "webhook": receiver.url() }],
    });
    let config = incident.config(common);
    let own = changed(config.clone(), json!({ "clusters": { "prod": config["clusters"]["main"] } }));
    incident.files.write("kvouch.yaml", own.to_string())?;
    incident.start("run", 1, json!({ "/reconciliation/checks": ["stock"] }))?;
    incident.apply("run", 0..1)?;
    // Makes the run and its decision ten minutes old.
    let earlier = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(10);
    incident.sqlite(
        "kvouch.db",
        &format!(
            "UPDATE kvouch_run SET document = json_set(document, '$.frozen.scan.planned_at', '{earlier}');
             UPDATE kvouch_decision SET received_at_millis = {0}, decided_at_millis = {0}",
            earlier.as_millisecond()
        ),
    )?;
    let _server = Server::start(&config.to_string(), "-t served-renamed")?;
    let page = &receiver.wait_for(1, true)?[0].body;
    assert!(page["alert"] == "recovery_mismatch" && page["reason"].to_string().contains("check stock"), "{page}");
    Ok(())
}
