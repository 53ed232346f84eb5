//! Checks that `serve` runs.

use anyhow::Result;
use kvouch_testbed::{Browser, Postgres, Signal, Webhook, wait_until};
use serde_json::{Value, json};

use super::{COLUMNS, Database, ONE, ONE_AGAIN, Sink, TWO};
use crate::harness::shared;
use crate::page::{expect_fit_on_a_phone, expect_quiet};
use crate::serve::server::Server;

fn config(sink: &Sink<'_>, receiver: &Webhook, more: &str) -> String {
    let (name, url) = (sink.scene.name, sink.database.url());
    let check = format!("topic: {name}, group: {name}, database: shop, table: {name}, settle: 0s, {more}");
    format!(
        "key_hash_secret: ours\nnotify: [{{webhook: '{}'}}]\ndatabases: {{shop: '{url}'}}\nchecks: {{own: {{{check}}}}}",
        receiver.url()
    )
}

fn serve(sink: &Sink<'_>, config: &str, flags: &str) -> Result<Server> {
    Server::start(config, &format!("-b {} -t {} {flags}", shared().bootstrap(), sink.scene.name))
}

fn until(server: &Server, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
    server.until("tables", &[], wanted)
}

/// The alerts about tables, once there are so many.
fn told(receiver: &Webhook, count: usize) -> Result<Vec<String>> {
    let all = || {
        let posts = receiver.wait_for(0, true)?.into_iter().map(|post| post.body);
        let words = posts
            .map(|body| ["alert", "state", "outcome"].map(|key| body[key].as_str().unwrap_or_default().to_owned()));
        anyhow::Ok(Vec::from_iter(
            words.map(|words| words.join(" ").trim().to_owned()).filter(|words| words.starts_with("table_")),
        ))
    };
    wait_until("the receiver is told", || Ok(all()?.len() >= count)).and_then(|()| all())
}

#[test]
fn a_new_records_wrong_row_pages_without_a_full_pass_and_also_after_a_kill() -> Result<()> {
    let (database, receiver) = (Database::Postgres(Postgres::start()?), Webhook::start(None)?);
    let sink = Sink::new("watched_rows", &database, COLUMNS, &[ONE, TWO], "(1, 10), (2, 20)")?;
    let mut server = serve(&sink, &config(&sink, &receiver, "full_pass_every: 1h"), "")?;
    let first = until(&server, |table| table["verdict"] == "equal")?;
    database.sql("UPDATE watched_rows SET n = 11 WHERE id = 1")?;
    sink.write(&[ONE_AGAIN])?;
    sink.commit_all()?;
    let looked_up = r#"kvouch_table_looked_up_keys_total{cluster="default",topic="watched_rows",check="own"} 1"#;
    wait_until("the key is looked up", || Ok(server.metrics()?.contains(looked_up)))?;
    server.sweeps(2)?;
    assert_eq!(until(&server, |table| table["verdict"] == "equal")?["full_pass_at"], first["full_pass_at"]);

    server.end(Signal::KILL)?;
    sink.write(&[("3", r#"{"id": 3, "n": 30}"#), ("2", r#"{"id": 2, "n": 21}"#)])?;
    sink.commit_all()?;
    server.launch()?;
    assert_eq!(told(&receiver, 1)?, ["table_differs firing"]);
    let wrong = until(&server, |table| table["wrong"] == json!({ "missing": 1, "stale": 1 }))?;
    assert_eq!((&wrong["verdict"], &wrong["columns"]), (&json!("different"), &json!({ "n": 1 })));
    assert_eq!(wrong["history"][1]["wrong"], json!({ "missing": 1, "different": 1 }), "a look-up has found them first");
    assert!(server.metrics()?.contains(r#"check="own",kind="missing"} 1"#));

    let browser = Browser::start()?;
    browser.open(&server.url("/"))?;
    browser.see(".concern.bad", "2 wrong rows")?;
    browser.click(".concern.bad a")?;
    browser.see(".card", "--from-check own")?;
    browser.see(".legend", "stale")?;
    expect_fit_on_a_phone(&browser)?;
    expect_quiet(&browser, &server)?;

    database.sql("UPDATE watched_rows SET n = 21 WHERE id = 2; INSERT INTO watched_rows VALUES (3, 30)")?;
    assert_eq!(told(&receiver, 2)?, ["table_differs firing", "table_differs resolved recovered"]);
    Ok(())
}

#[test]
fn a_full_pass_finds_an_old_row_and_a_table_that_cannot_be_read_pages() -> Result<()> {
    let (database, receiver) = (Database::Postgres(Postgres::start()?), Webhook::start(None)?);
    let sink = Sink::new("watched_old", &database, COLUMNS, &[ONE, TWO], "(1, 10), (2, 20)")?;
    let server = serve(&sink, &config(&sink, &receiver, ""), "")?;
    until(&server, |table| table["verdict"] == "equal")?;
    database.sql("DELETE FROM watched_old WHERE id = 1")?;
    assert_eq!(told(&receiver, 1)?, ["table_differs firing"]);
    sink.scene.kafka.delete_records("watched_old", 0, 1)?;
    assert_eq!(told(&receiver, 2)?[1], "table_differs resolved unverified");
    database.sql("ALTER TABLE watched_old RENAME TO other")?;
    until(&server, |table| table["verdict"] == "inconclusive")?;
    assert!(!server.metrics()?.contains("kvouch_table_wrong_rows{"));
    assert_eq!(told(&receiver, 3)?[2], "table_unchecked firing");
    Ok(())
}

#[test]
fn a_row_that_a_late_record_has_overwritten_pages_before_the_scheduled_pass() -> Result<()> {
    let (database, receiver) = (Database::sqlite()?, Webhook::start(None)?);
    let sink = Sink::new("watched_late", &database, COLUMNS, &[ONE], "(1, 10)")?;
    let server = serve(&sink, &config(&sink, &receiver, "version: n, full_pass_every: 1h"), "")?;
    until(&server, |table| table["verdict"] == "equal")?;
    sink.write(&[("1", r#"{"id": 1, "n": 2}"#)])?;
    database.sql("UPDATE watched_late SET n = 2")?;
    sink.commit_all()?;
    assert_eq!(told(&receiver, 1)?, ["table_differs firing"]);
    Ok(())
}

#[test]
fn one_of_two_instances_runs_a_check_and_the_other_takes_it_over() -> Result<()> {
    let (database, store, receiver) =
        (Database::Postgres(Postgres::start()?), Postgres::start()?, Webhook::start(None)?);
    let sink = Sink::new("watched_shared", &database, COLUMNS, &[ONE], "(1, 10)")?;
    let start = || serve(&sink, &config(&sink, &receiver, ""), &format!("--store {} --share tables", store.url()));
    let mut servers = vec![start()?, start()?];
    servers.iter().try_for_each(|server| until(server, |table| table["verdict"] == "equal").map(drop))?;
    let holders = |servers: &[Server]| {
        let all = servers.iter().map(|server| Ok(server.metrics()?.contains("kvouch_table_up{")));
        all.collect::<Result<Vec<bool>>>()
    };
    let holder = kvouch_testbed::wait_for("one instance runs it", || {
        let holds = holders(&servers)?;
        Ok(holds.iter().position(|holds| *holds).filter(|_| holds[0] != holds[1]))
    })?;
    servers.remove(holder).end(Signal::TERM)?;
    sink.write(&[TWO])?;
    sink.commit_all()?;
    assert_eq!(told(&receiver, 1)?, ["table_differs firing"]);
    Ok(())
}
