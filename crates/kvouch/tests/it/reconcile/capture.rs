//! `--truth table`, with Debezium's sources on PostgreSQL and MySQL.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use kvouch_testbed::{Connect, Mysql, Postgres, Settings, Topic, jars, wait_until};

use super::{COLUMNS, Database, Sink, brief};
use crate::harness::{Files, kvouch, run, shared};

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";
const UNWRAP: &str = "transforms=u transforms.u.type=io.debezium.transforms.ExtractNewRecordState \
    transforms.u.delete.tombstone.handling.mode=rewrite transforms.u.add.fields=op,source.ts_ms,source.snapshot,lsn";

/// A source table `items`, and the connectors that capture it, each to a topic of its own.
struct Capture {
    database: Database,
    files: Files,
    connectors: Vec<Settings>,
    topics: Vec<String>,
}

impl Capture {
    /// Each of `kinds` is a prefix for the topic, and settings with spaces between.
    fn new(database: Database, usual: &str, kinds: &[(&str, &str)]) -> Result<Self> {
        let schema = if matches!(database, Database::Postgres(_)) { "public" } else { "shop" };
        let topics = Vec::from_iter(kinds.iter().map(|(prefix, _)| format!("{prefix}.{schema}.items")));
        shared().driver().create_topics(&Vec::from_iter(topics.iter().map(|topic| Topic::new(topic, 3))))?;
        let connector = |(prefix, own): &(&str, &str)| {
            let all = format!(
                "name={prefix} topic.prefix={prefix} slot.name={prefix} table.include.list={schema}.items \
                 database.hostname=127.0.0.1 poll.interval.ms=50 {usual} {own}"
            );
            all.split_whitespace()
                .filter_map(|pair| pair.split_once('='))
                .fold(Settings::default(), |all, (name, value)| all.with(name, value))
        };
        Ok(Self { connectors: kinds.iter().map(connector).collect(), topics, database, files: Files::new()? })
    }

    fn start(&self) -> Result<Connect> {
        let worker = Settings::default()
            .with("bootstrap.servers", shared().bootstrap())
            .with("key.converter", JSON)
            .with("value.converter", JSON)
            .with("offset.storage.file.filename", self.files.path("offsets").display());
        Connect::with_plugin(jars::debezium_sources()?, &worker, &self.connectors)
    }

    fn brief(&self, topic: &str, flags: &str) -> Result<String> {
        let words = format!(
            "reconcile -t {topic} --truth table --table items --database {} -o json {flags}",
            self.database.url()
        );
        brief(&run(kvouch()
            .current_dir(self.files.path(""))
            .args(["-b", &shared().bootstrap()])
            .args(words.split_whitespace()))?)
    }

    /// Waits until each topic has a record with this text.
    fn wait_for(&self, connect: &mut Connect, text: &str) -> Result<()> {
        for topic in &self.topics {
            let has_it = || {
                connect.check_alive()?;
                let records =
                    (0..3).map(|partition| shared().driver().read(topic, partition)).collect::<Result<Vec<_>>>()?;
                Ok(records
                    .iter()
                    .flatten()
                    .any(|record| record.value.as_ref().is_some_and(|value| value.contains(text))))
            };
            wait_until(text, has_it).with_context(|| connect.log())?;
        }
        Ok(())
    }

    /// What each topic's check gives, while row 1 changes all the time.
    fn briefs_under_writes(&self) -> Result<Vec<String>> {
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    self.database.sql("UPDATE items SET n = n + 1 WHERE id = 1")?;
                }
                anyhow::Ok(())
            });
            let briefs = self.topics.iter().map(|topic| self.brief(topic, "")).collect();
            is_done.store(true, Ordering::Relaxed);
            writer.join().expect("the writer").and(briefs)
        })
    }
}

const LOSS: &str =
    "INSERT INTO items (id, n) VALUES (50, 0); UPDATE items SET price = 1 WHERE id = 2; DELETE FROM items WHERE id = 3";
const LOST: &str = "different, different not_captured price, missing not_captured, unexpected not_captured";

#[test]
fn postgresqls_topic_matches_until_its_slot_is_created_again() -> Result<()> {
    let postgres = Postgres::start()?;
    let usual = format!(
        "connector.class=io.debezium.connector.postgresql.PostgresConnector plugin.name=pgoutput database.user=tester \
         database.dbname=postgres database.port={} publication.name=everything offset.mismatch.strategy=trust_slot",
        postgres.address().port()
    );
    let bare = format!("skipped.operations=none value.converter={JSON} value.converter.schemas.enable=false");
    let kinds = [("pg_schema", "skipped.operations=none"), ("pg_bare", &bare), ("pg_unwrapped", UNWRAP)];
    let capture = Capture::new(Database::Postgres(postgres), &usual, &kinds)?;
    let (database, rows) = (
        &capture.database,
        "SELECT i, 0, i + 0.05, i / 7.0, '1969-12-30', '2026-03-01 10:00:00.123456', now(), '08:30', 'start', \
        repeat('x', 9000), '{\"a\": [1]}', gen_random_uuid(), '1 year 2 months 3 hours' FROM generate_series(1, 9) AS i",
    );
    database.sql(&format!(
        "CREATE TABLE items (id int PRIMARY KEY, n int, price numeric(9, 2), ratio numeric, born date, seen timestamp, paid timestamptz,
            opens time, note text, body text, more jsonb, token uuid, lasts interval);
         ALTER TABLE items ALTER body SET STORAGE EXTERNAL; CREATE PUBLICATION everything FOR ALL TABLES; INSERT INTO items {rows}"
    ))?;
    let mut connect = capture.start()?;
    capture.wait_for(&mut connect, "\"last\"")?;
    database.sql("DELETE FROM items WHERE id = 9; UPDATE items SET id = 80, body = 'short' WHERE id = 8; UPDATE items SET note = 'toasted' WHERE id < 5")?;
    capture.wait_for(&mut connect, "toasted")?;
    assert_eq!(capture.briefs_under_writes()?, ["equal"; 3]);

    connect.stop()?;
    database.sql(LOSS)?;
    assert_eq!(
        capture.brief(&capture.topics[0], "--settle 1s")?,
        "inconclusive keys",
        "the connector may only be behind"
    );
    for (slot, _) in kinds {
        database.sql(&format!(
            "SELECT pg_drop_replication_slot('{slot}'), pg_create_logical_replication_slot('{slot}', 'pgoutput')"
        ))?;
    }
    let mut connect = capture.start()?;
    database.sql("UPDATE items SET note = 'resumed' WHERE id = 1")?;
    capture.wait_for(&mut connect, "resumed")?;
    assert_eq!(capture.briefs_under_writes()?, [LOST; 3]);

    database.sql("TRUNCATE items; INSERT INTO items (id, n, note) VALUES (1, 0, 'truncated')")?;
    capture.wait_for(&mut connect, "truncated")?;
    let briefs = capture.briefs_under_writes()?;
    assert_eq!(briefs[..2], ["equal"; 2]);
    assert_eq!(briefs[2].matches("unexpected").count(), 7, "this connector skips truncates: {}", briefs[2]);
    Ok(())
}

#[test]
fn mysqls_topic_matches_until_changes_miss_the_binlog() -> Result<()> {
    let mysql = Mysql::start()?;
    let usual = format!(
        "connector.class=io.debezium.connector.mysql.MySqlConnector database.user=root database.port={} database.server.id=77 \
         database.connectionTimeZone=UTC include.schema.changes=false skipped.operations=none \
         schema.history.internal=io.debezium.relational.history.MemorySchemaHistory",
        mysql.port()
    );
    let capture = Capture::new(Database::Mysql(mysql), &usual, &[("my_schema", "")])?;
    let database = &capture.database;
    let row = |id: u32| {
        format!(
            "({id}, 0, {id}.05, '1969-12-30', '2026-03-01 10:00:00.123456', NOW(), '08:30', 'start', 'b', '{{\"a\": [1]}}', true)"
        )
    };
    database.sql(&format!(
        "CREATE TABLE items (id int PRIMARY KEY, n int, price decimal(9, 2), born date, seen datetime(6), paid timestamp, opens time,
            note text, size enum('a', 'b'), more json, is_open boolean); INSERT INTO items VALUES {}",
        Vec::from_iter((1..10).map(row)).join(", ")
    ))?;
    let mut connect = capture.start()?;
    capture.wait_for(&mut connect, "\"last\"")?;
    database.sql("DELETE FROM items WHERE id = 9; UPDATE items SET id = 80 WHERE id = 8; UPDATE items SET note = 'changed' WHERE id < 5")?;
    capture.wait_for(&mut connect, "changed")?;
    assert_eq!(capture.briefs_under_writes()?, ["equal"]);
    database.sql(&format!("SET sql_log_bin = 0; {LOSS}"))?;
    assert_eq!(capture.briefs_under_writes()?, [LOST]);
    database.sql("TRUNCATE items; INSERT INTO items (id, n, note) VALUES (1, 0, 'truncated')")?;
    capture.wait_for(&mut connect, "truncated")?;
    assert_eq!(capture.briefs_under_writes()?, ["equal"]);
    Ok(())
}

#[test]
fn a_snapshot_that_has_not_finished_is_unknown() -> Result<()> {
    let database = Database::sqlite()?;
    let event = r#"{"op": "r", "after": {"id": 1, "n": 10}, "source": {"snapshot": "first"}}"#;
    let sink = Sink::new("half_snapshot", &database, COLUMNS, &[(r#"{"id": 1}"#, event)], "(1, 10), (2, 20)")?;
    let words =
        format!("reconcile -t half_snapshot --table half_snapshot --database {} --truth table -o json", database.url());
    assert_eq!(brief(&sink.kvouch(&words)?)?, "inconclusive keys snapshot");
    Ok(())
}

#[test]
fn a_placeholder_that_has_reached_a_table_is_a_finding() -> Result<()> {
    let database = Database::sqlite()?;
    let records =
        [("1", r#"{"id": 1, "body": "long"}"#), ("1", r#"{"id": 1, "body": "__debezium_unavailable_value"}"#)];
    let sink = Sink::new(
        "toasted",
        &database,
        "id INTEGER PRIMARY KEY, body TEXT",
        &records,
        "(1, '__debezium_unavailable_value')",
    )?;
    assert_eq!(sink.brief("")?, "different, different 1 placeholder body");
    Ok(())
}

#[test]
fn a_column_that_the_topic_lacks_for_some_rows_gets_no_pass() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("1", r#"{"id": 1, "n": 10}"#), ("2", r#"{"id": 2, "n": 20, "tier": "gold"}"#)];
    let columns = format!("{COLUMNS}, tier TEXT DEFAULT 'gold', created_at DATETIME");
    let sink = Sink::new("migrated", &database, &columns, &records, "(1, 10, 'gold', NULL), (2, 20, 'gold', NULL)")?;
    let words = format!("reconcile -t migrated --table migrated --database {} --truth table -o json", database.url());
    let ignoring = |columns: &str| brief(&sink.kvouch(&format!("{words} --ignore {columns}"))?);
    assert_eq!([ignoring("tier")?, ignoring("created_at")?], ["inconclusive columns"; 2]);
    assert_eq!(ignoring("tier,created_at")?, "equal");
    Ok(())
}
