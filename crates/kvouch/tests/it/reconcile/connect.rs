//! `--connector`, with Debezium's JDBC sink in a real worker.

use anyhow::{Context, Result};
use kvouch_testbed::{Connect, Postgres, Settings, Topic, jars, wait_until};
use serde_json::{Value, json};

use super::{brief, keyed};
use crate::harness::{Files, Run, kvouch, run, shared};

const PASSWORD: &str = "hunter2-of-the-sink";
const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";

fn key(id: u32) -> String {
    let schema = json!({ "type": "struct", "fields": [{ "field": "id", "type": "int32" }] });
    json!({ "schema": schema, "payload": { "id": id } }).to_string()
}

/// The total is 12.34, and the day 2026-01-01.
fn order(state: &str) -> String {
    let fields = json!([
        { "field": "state", "type": "string" },
        { "field": "total", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "version": 1, "parameters": { "scale": "2" } },
        { "field": "day", "type": "int32", "name": "org.apache.kafka.connect.data.Date", "version": 1 },
        { "field": "to", "type": "struct", "fields": [{ "field": "city", "type": "string" }] },
    ]);
    let payload = json!({ "state": state, "total": "BNI=", "day": 20454, "to": { "city": "Bonn" } });
    json!({ "schema": { "type": "struct", "fields": fields }, "payload": payload }).to_string()
}

fn connector(name: &str, postgres: &Postgres, settings: &str) -> Settings {
    let usual = Settings::default()
        .with("name", name)
        .with("connector.class", "io.debezium.connector.jdbc.JdbcSinkConnector")
        .with("connection.url", format!("jdbc:postgresql://{}/postgres", postgres.address()))
        .with("connection.username", "tester")
        .with("connection.password", PASSWORD)
        .with("schema.evolution", "basic");
    let flat = "transforms.flat.type=K:Flatten$Value transforms.flat.delimiter=_";
    let all = format!("{flat} {settings}").replace("K:", "org.apache.kafka.connect.transforms.");
    all.split_whitespace()
        .filter_map(|pair| pair.split_once('='))
        .fold(usual, |all, (name, value)| all.with(name, value))
}

fn summaries(run: &Run) -> Result<Vec<String>> {
    let all = run.objects()?.into_iter().filter(|one| one["type"] == "summary");
    Ok(all.map(|one| format!("{} {} {}", one["table"], one["verdict"], one["keys"]).replace('"', "")).collect())
}

#[test]
fn a_sinks_config_gives_the_whole_check() -> Result<()> {
    let (postgres, kafka, files) = (Postgres::start()?, shared().driver(), Files::new()?);
    kafka.create_topics(&["jdbc.orders", "jdbc.returns", "jdbc-dead"].map(|name| Topic::new(name, 1)))?;
    let records = [(1, order("open")), (2, order("open")), (3, order("open")), (1, order("paid")), (2, String::new())];
    let records = records.map(|(id, value)| (key(id), value));
    for topic in ["jdbc.orders", "jdbc.returns"] {
        kafka.produce(keyed(topic, &records.each_ref().map(|(key, value)| (&**key, &**value))))?;
    }
    let upsert = "insert.mode=upsert primary.key.mode=record_key";
    let connectors = [
        (
            "jdbc-latest",
            format!(
                "{upsert} delete.enabled=true topics.regex=jdbc[.].* transforms=flat,name,route,stamp \
                 transforms.name.type=K:ReplaceField$Value transforms.name.renames=state:status \
                 transforms.route.type=K:RegexRouter transforms.route.regex=jdbc[.](.*) transforms.route.replacement=$1_now \
                 transforms.stamp.type=K:InsertField$Value transforms.stamp.offset.field=seen_at transforms.stamp.topic.field=via \
                 errors.tolerance=all errors.deadletterqueue.topic.name=jdbc-dead errors.deadletterqueue.context.headers.enable=true"
            ),
        ),
        (
            "jdbc-events",
            "topics=jdbc.returns primary.key.mode=kafka transforms=flat collection.name.format=all_${topic}".into(),
        ),
        ("jdbc-keeping", format!("{upsert} topics=jdbc.returns transforms=flat")),
        ("jdbc-typo", format!("{upsert} topics=jdbc.orders delete.enabled=true transforms=flat field.include.list=id,total,stat")),
        (
            "jdbc-collapsed",
            "insert.mode=upsert primary.key.mode=record_value primary.key.fields=to_city topics=jdbc.returns transforms=flat \
             collection.name.format=by_city".into(),
        ),
        (
            "jdbc-daily",
            format!("{upsert} topics=jdbc.returns transforms=flat,daily transforms.daily.type=K:TimestampRouter"),
        ),
    ];
    let worker = Settings::default()
        .with("bootstrap.servers", shared().bootstrap())
        .with("key.converter", JSON)
        .with("value.converter", JSON);
    let connectors = connectors.map(|(name, settings)| connector(name, &postgres, &settings));
    let mut connect = Connect::with_plugin(jars::debezium_sink()?, &worker, &connectors)?;
    let url = connect.url();
    let mut wait_for = |group: &str, offsets: i64| {
        let waiting = wait_until(group, || connect.check_alive().and_then(|()| Ok(kafka.committed(group)? == offsets)));
        waiting.with_context(|| connect.log())
    };
    [("latest", 10), ("events", 5), ("keeping", 5), ("typo", 5), ("collapsed", 5), ("daily", 5)]
        .into_iter()
        .try_for_each(|(name, offsets)| wait_for(&format!("connect-jdbc-{name}"), offsets))?;
    let kvouch = |words: &str| {
        let done = run(kvouch()
            .current_dir(files.path(""))
            .env("KVOUCH_DATABASE", "of-another-check.db")
            .args(["-b", &shared().bootstrap(), "-vv"])
            .args(words.split_whitespace()))?;
        assert!(!format!("{}{}", done.stdout, done.stderr).contains(PASSWORD));
        anyhow::Ok(done)
    };
    let reconcile =
        |name: &str, flags: &str| kvouch(&format!("reconcile --connect {url} --connector jdbc-{name} {flags}"));

    assert_eq!(
        summaries(&reconcile("latest", "-o json")?)?,
        ["public.orders_now equal 3", "public.returns_now equal 3"]
    );
    assert_eq!(brief(&reconcile("events", "-o json --allow-ignored-deletes")?)?, "equal");
    assert_eq!(brief(&reconcile("keeping", "-o json")?)?, "inconclusive transforms", "it has kept a deleted key's row");
    assert_eq!(brief(&reconcile("typo", "-o json")?)?, "inconclusive columns");
    assert_eq!(brief(&reconcile("collapsed", "-o json --allow-ignored-deletes")?)?, "inconclusive keys");
    postgres.sql("ALTER TABLE jdbc_returns DROP COLUMN day")?;
    assert_eq!(brief(&reconcile("keeping", "-o json --allow-ignored-deletes")?)?, "inconclusive columns");
    assert_eq!(brief(&reconcile("keeping", "-o json --allow-ignored-deletes --ignore day")?)?, "equal");
    let unknown = reconcile("daily", "")?;
    assert!(unknown.code == 3 && unknown.stdout.contains("TimestampRouter"), "{}", unknown.stdout);
    assert_eq!(reconcile("absent", "")?.code, 2);

    postgres.sql(
        "UPDATE returns_now SET total = 12.3 WHERE id = 3; DELETE FROM all_jdbc_returns WHERE __connect_offset = 1",
    )?;
    assert_eq!(brief(&reconcile("latest", "-o json -t jdbc.returns")?)?, "different, different 2 total");
    assert_eq!(brief(&reconcile("events", "-o json --allow-ignored-deletes")?)?, "different, missing 1");

    let without_schema = json!({ "state": "open", "total": 1, "day": "2026-01-01", "to": { "city": "Ulm" } });
    kafka.produce(keyed("jdbc.orders", &[(&key(4), &without_schema.to_string())]))?;
    wait_until("it is a dead letter", || Ok(kafka.offsets("jdbc-dead")?[0].high_watermark == 1))?;
    let finding: Value = reconcile("latest", "-o json -t jdbc.orders")?.objects()?.remove(0);
    let said = ["kind", "cause", "exception"].map(|name| finding[name].as_str().unwrap_or_default());
    assert_eq!(said, ["missing", "dead_lettered", "org.apache.kafka.connect.errors.DataException"]);

    let config = reconcile("latest", "--suggest")?.stdout.replace("${KVOUCH_SINK_DATABASE}", &postgres.url());
    files.write("kvouch.yaml", config)?;
    for words in [
        "start --from-check jdbc.returns --id fix --reason edit",
        "replay fix --execute --allow other-groups",
        "close fix",
    ] {
        let done = run(crate::harness::kvouch()
            .current_dir(files.path(""))
            .args(format!("recovery {words} --config kvouch.yaml").split(' ')))?;
        assert_eq!(done.code, 0, "{words}");
    }
    assert_eq!(postgres.sql("SELECT total FROM returns_now WHERE id = 3")?.trim(), "12.34");
    Ok(())
}
