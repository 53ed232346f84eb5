//! From a check's findings to a closed run, with no decision from the consumer.

use anyhow::Result;
use serde_json::{Value, json};

use super::{COLUMNS, Database, ONE, ONE_AGAIN, Sink, TWO};
use crate::harness::Run;

const THREE: (&str, &str) = ("3", r#"{"id": 3, "n": 30}"#);
const START: &str = "start --from-check own --id fix --reason deploy";

impl Sink<'_> {
    /// Writes a config whose check `own` has these settings too.
    pub(super) fn configure(&self, more: &str) -> Result<()> {
        let (name, url) = (self.scene.name, self.database.url());
        let check = format!("topic: {name}, group: {name}, database: shop, table: {name}, settle: 0s, {more}");
        let url = if url.contains("://") { url } else { format!("sqlite:{url}") };
        self.files.write("kvouch.yaml", format!("databases: {{shop: '{url}'}}\nchecks: {{own: {{{check}}}}}")).map(drop)
    }

    fn recovery(&self, words: &str, code: i32) -> Result<Run> {
        let run = self.kvouch(&format!("recovery {words} --config kvouch.yaml --store runs.db"))?;
        assert_eq!(run.code, code, "{words}: {}{}", run.stdout, run.stderr);
        Ok(run)
    }

    fn last(&self, words: &str, code: i32) -> Result<Value> {
        Ok(self.recovery(&format!("{words} -o json"), code)?.objects()?.pop().unwrap_or_default())
    }

    /// The keys of the replays' copies, with `-` after that of a tombstone.
    fn copies(&self) -> Result<Vec<String>> {
        let all = self.scene.kafka.read(self.scene.name, 0)?.into_iter();
        let copies = all.filter(|record| record.headers.iter().any(|(name, _)| name == "kvouch-run"));
        Ok(copies
            .map(|copy| format!("{}{}", copy.key.unwrap_or_default(), if copy.value.is_none() { "-" } else { "" }))
            .collect())
    }
}

#[test]
fn three_commands_mend_a_table_and_prove_it() -> Result<()> {
    let database = Database::sqlite()?;
    let records =
        [ONE, TWO, THREE, ONE_AGAIN, ("3", ""), ("4", r#"{"id": 4, "n": 40}"#), ("5", r#"{"id": 5, "n": 50}"#)];
    let sink = Sink::new("mended", &database, COLUMNS, &records, "(1, 10), (3, 30), (4, 4), (5, 50)")?;
    sink.configure("")?;
    assert_eq!(sink.last(START, 0)?["expected"], 4);
    assert!(sink.files.path("fix.yaml").exists());
    sink.recovery("replay fix --execute", 0)?;
    assert_eq!(sink.copies()?, ["2", "1", "3-", "4"]);
    assert_eq!(sink.last("verdict fix", 3)?["verdict"], "inconclusive", "the group has yet to read the copies");

    database.sql("REPLACE INTO mended VALUES (1, 11), (2, 20); DELETE FROM mended WHERE id = 3")?;
    sink.commit_all()?;
    let failed = sink.last("verdict fix", 1)?;
    assert_eq!((&failed["outcomes"]["observed"], &failed["unaccounted"]), (&json!(3), &json!(1)));
    sink.recovery("close fix", 1)?;

    database.sql("REPLACE INTO mended VALUES (4, 40)")?;
    sink.recovery("close fix --evidence fix.json --report fix.html", 0)?;
    let file: Value = serde_json::from_slice(&std::fs::read(sink.files.path("fix.json"))?)?;
    let (verdict, before) = (&file["evidence"]["verdict"], &file["evidence"]["earlier_verdicts"][0]["checks"][0]);
    assert_eq!((&verdict["verdict"], &verdict["checks"][0]["mismatches"]), (&json!("proven"), &json!(0)));
    assert_eq!((&before["mismatches"], before["examples"].as_array().map(Vec::len)), (&json!(4), Some(4)));
    assert!(sink.recovery("verify fix.json", 0)?.stdout.contains("by observation"));
    assert!(std::fs::read_to_string(sink.files.path("fix.html"))?.contains("Before the repair"));
    Ok(())
}

#[test]
fn a_key_that_is_erased_or_mended_after_the_start_is_not_sent() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("erased_since", &database, COLUMNS, &[ONE, TWO, THREE], "")?;
    sink.configure("")?;
    sink.recovery(START, 0)?;
    sink.write(&[("1", "")])?;
    database.sql("INSERT INTO erased_since VALUES (2, 20)")?;
    sink.recovery("replay fix --execute --allow newer-records", 0)?;
    assert_eq!(sink.copies()?, ["3"]);
    database.sql("INSERT INTO erased_since VALUES (3, 30)")?;
    sink.commit_all()?;
    assert_eq!(sink.last("close fix", 0)?["verdict"], "proven");
    Ok(())
}

#[test]
fn a_surplus_row_needs_an_owner_and_other_groups_are_named() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("surplus", &database, COLUMNS, &[ONE, TWO], "(1, 10), (9, 90)")?;
    sink.scene.kafka.commit("surplus-mailer", "surplus", &[(0, 2)])?;
    sink.configure("")?;
    assert!(sink.recovery(START, 0)?.stderr.contains("no replay mends the rows of 1 key"));
    assert!(sink.recovery("replay fix --execute", 1)?.stdout.contains("surplus-mailer"));
    sink.recovery("replay fix --execute --allow other-groups", 0)?;
    database.sql("INSERT INTO surplus VALUES (2, 20)")?;
    sink.commit_all()?;
    sink.recovery("close fix", 1)?;
    sink.recovery("assign fix --all --owner billing", 0)?;
    let verdict = sink.last("verdict fix", 0)?;
    assert_eq!(verdict["checks"][0]["excepted"], json!({ "no replay mends it, and billing owns it": 1 }));
    Ok(())
}

#[test]
fn no_run_starts_where_a_replay_would_not_help_or_could_do_harm() -> Result<()> {
    let database = Database::sqlite()?;
    let by_offset = "kafka_partition INTEGER, kafka_offset INTEGER, id INTEGER, n INTEGER, PRIMARY KEY (kafka_partition, kafka_offset)";
    let cases = [
        ("repair_right", COLUMNS, &[ONE][..], "(1, 10)", 0, "no wrong row"),
        ("repair_surplus", COLUMNS, &[ONE], "(1, 10), (2, 20)", 1, "no record would mend"),
        ("repair_offsets", by_offset, &[ONE, TWO], "(0, 0, 1, 10)", 1, "keyed by offset"),
        ("repair_unread", COLUMNS, &[ONE, TWO, ("nobody's", "{")], "(1, 10)", 1, "could not be decoded"),
    ];
    for (name, columns, records, rows, code, words) in cases {
        let sink = Sink::new(name, &database, columns, records, rows)?;
        sink.configure("")?;
        assert!(sink.recovery(START, code)?.stderr.contains(words), "{name}");
        sink.recovery("status fix", 2)?;
    }
    Ok(())
}

#[test]
fn events_of_one_kafka_key_are_sent_to_a_table_of_events() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("account", ONE.1), ("account", TWO.1), ("account", THREE.1)];
    let sink = Sink::new("repair_events", &database, COLUMNS, &records, "(2, 20), (3, 30)")?;
    sink.configure("mode: append")?;
    sink.recovery(START, 0)?;
    sink.recovery("replay fix --execute", 0)?;
    assert_eq!(sink.copies()?, ["account"]);
    Ok(())
}

#[test]
fn saved_findings_make_the_same_contract() -> Result<()> {
    let database = Database::sqlite()?;
    let sink =
        Sink::new("repair_saved", &database, COLUMNS, &[ONE, TWO, THREE, ONE_AGAIN], "(1, 10), (3, 30), (9, 9)")?;
    sink.configure("")?;
    for format in ["json", "csv"] {
        sink.files.write(format, sink.kvouch(&format!("reconcile own --config kvouch.yaml -o {format}"))?.stdout)?;
        let drafted = sink.recovery(&format!("plan --from-findings {format} {format}.yaml"), 0)?;
        assert!(drafted.stderr.contains("unexpected that no replay mends"), "{}", drafted.stderr);
        sink.recovery(&format!("plan {format}.yaml"), 0)?;
    }
    sink.files.write("grouped", "kind;topic;partition;from;to;columns\nmissing;t;0;1;1;\nstale;t;0;1,234;1,234;n")?;
    assert!(sink.recovery("plan --from-findings grouped", 2)?.stderr.contains("line 3"));
    let status = sink.last("start csv.yaml", 0)?;
    let ranges = json!([{ "partition": 0, "from": 1, "to": 1 }, { "partition": 0, "from": 3, "to": 3 }]);
    assert_eq!((&status["observed_by"], &status["unaccounted_ranges"]), (&json!("own"), &ranges));
    Ok(())
}

#[test]
fn records_that_expire_before_the_replay_prove_nothing() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("repair_expired", &database, COLUMNS, &[ONE, TWO], "(2, 20)")?;
    sink.configure("")?;
    sink.recovery(START, 0)?;
    sink.scene.kafka.delete_records("repair_expired", 0, 1)?;
    assert!(sink.recovery("replay fix --execute", 1)?.stdout.contains("gone: "));
    sink.recovery("replay fix --execute --allow gone", 1)?;
    assert_eq!(sink.last("verdict fix", 3)?["unaccounted"], 1);
    Ok(())
}

#[test]
fn a_record_that_would_leave_its_row_wrong_or_doubled_is_not_sent() -> Result<()> {
    let database = Database::sqlite()?;
    let patches = [("1", r#"{"id": 1, "n": 1, "v": 1}"#), ("1", r#"{"id": 1, "v": 2}"#)];
    let live = [("1", r#"{"id": 1, "n": 1, "deleted": false}"#)];
    let (keyed, unkeyed) = ("id INTEGER PRIMARY KEY, n INTEGER, v INTEGER", "id INTEGER, n INTEGER, v INTEGER");
    let cases = [
        ("repair_patch", keyed, &patches[..], "", "partial_updates: true", "no record would mend"),
        ("repair_filtered", keyed, &patches[..], "(1, 5, 1)", "filter: {'value:/v': [1]}", "no record would mend"),
        (
            "repair_erased",
            "id INTEGER PRIMARY KEY, n INTEGER, deleted BOOLEAN",
            &live[..],
            "(1, 1, 1)",
            "",
            "no record would mend",
        ),
        ("repair_newer", keyed, &patches[..1], "(1, 5, 2)", "version: v", "no record would mend"),
        ("repair_insert", unkeyed, &patches[..1], "(1, 5, 1)", "mode: append, key: id", "no record would mend"),
        ("repair_keyless", unkeyed, &patches[..1], "(1, 5, 1)", "", "delete the unexpected rows first"),
        (
            "repair_by_event",
            keyed,
            &[("event-1", patches[0].1)],
            "",
            "key: id",
            "business_key` in the config, as in value:/id",
        ),
    ];
    for (name, columns, records, rows, settings, words) in cases {
        let sink = Sink::new(name, &database, columns, records, rows)?;
        sink.configure(settings)?;
        assert!(sink.recovery(START, 1)?.stderr.contains(words), "{name}");
    }
    Ok(())
}

#[test]
fn a_key_whose_tombstone_is_in_an_open_transaction_is_not_sent() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("repair_open", &database, COLUMNS, &[ONE, TWO], "")?;
    sink.configure("")?;
    sink.recovery(START, 0)?;
    let transaction = sink.scene.kafka.begin_transaction("repair_open")?;
    transaction.produce(super::keyed("repair_open", &[("1", "")]))?;
    sink.recovery("replay fix --execute", 0)?;
    transaction.commit()?;
    assert_eq!(sink.copies()?, ["2"]);
    Ok(())
}

#[test]
fn the_groups_other_topics_and_tables_hold_a_replay_back() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("repair_wider", &database, COLUMNS, &[ONE], "(1, 99)")?;
    let ledger = "}, ledger: {topic: repair_wider, group: repair_wider, database: shop, table: ledger";
    database.sql("CREATE TABLE ledger (id INTEGER, n INTEGER)")?;
    sink.configure(ledger)?;
    crate::harness::Scene::new("repair_shipments", 1)?.kafka.commit("repair_wider", "repair_shipments", &[(0, 0)])?;
    sink.recovery(START, 0)?;
    let hazards = sink.last("replay fix", 1)?["hazards"].take();
    assert_eq!([&hazards[0]["names"], &hazards[1]["hazard"]], [&json!(["ledger"]), &json!("newer_records")]);
    Ok(())
}

#[test]
fn another_writer_holds_a_replay_back_and_a_dropped_column_proves_nothing() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("1", r#"{"id": 1, "n": 10, "m": 1}"#)];
    let sink = Sink::new("repair_dropped", &database, &format!("{COLUMNS}, m INTEGER"), &records, "(1, 99, 1)")?;
    sink.configure("}, refunds: {topic: refunds, group: refunding, database: shop, table: repair_dropped")?;
    sink.recovery(START, 0)?;
    assert_eq!(sink.last("replay fix", 3)?["hazards"][0]["hazard"], "newer_records");
    database.sql("ALTER TABLE repair_dropped DROP COLUMN n")?;
    assert!(sink.last("verdict fix", 3)?.to_string().contains("the column n, which"));
    Ok(())
}

#[test]
fn a_row_that_is_deleted_after_the_start_stays_so_and_retention_excuses_no_known_row() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("repair_hidden", &database, COLUMNS, &[ONE, TWO, ONE_AGAIN], "(1, 11), (2, 99), (9, 9)")?;
    sink.configure("")?;
    sink.recovery(START, 0)?;
    database.sql("DELETE FROM repair_hidden WHERE id = 2")?;
    sink.kvouch("recovery replay fix --execute --config kvouch.yaml --store runs.db")?;
    assert_eq!(sink.scene.kafka.read("repair_hidden", 0)?.len(), 3);
    database.sql("INSERT INTO repair_hidden VALUES (2, 20)")?;
    sink.scene.kafka.delete_records("repair_hidden", 0, 1)?;
    assert_eq!(sink.last("verdict fix", 1)?["verdict"], "failed");
    database.sql("DELETE FROM repair_hidden WHERE id = 9")?;
    assert_eq!(sink.last("verdict fix", 0)?["verdict"], "proven");
    Ok(())
}

#[test]
fn a_row_that_is_deleted_during_a_large_repair_stays_so() -> Result<()> {
    let database = Database::sqlite()?;
    let records = Vec::from_iter((0..120).map(|id| (id.to_string(), format!(r#"{{"id": {id}, "n": 1}}"#))));
    let records = Vec::from_iter(records.iter().map(|(key, value)| (&**key, &**value)));
    let rows = Vec::from_iter((0..120).map(|id| format!("({id}, 2)"))).join(", ");
    let sink = Sink::new("repair_large", &database, COLUMNS, &records, &rows)?;
    sink.configure("")?;
    sink.recovery(START, 0)?;
    database.sql("DELETE FROM repair_large WHERE id = 119")?;
    assert_eq!(sink.last("replay fix", 0)?["to_send"], 119);
    sink.recovery("assign fix --all --owner privacy", 0)?;
    Ok(())
}

#[test]
fn a_table_that_keeps_timestamps_or_offsets_gets_the_right_ones() -> Result<()> {
    let database = Database::sqlite()?;
    for (name, origin) in [("repair_stamped", "timestamp"), ("repair_placed", "offset")] {
        let sink = Sink::new(name, &database, &format!("{COLUMNS}, at INTEGER"), &[ONE, ("2", "{")], "")?;
        sink.configure(&format!("columns: {{at: {origin}}}"))?;
        sink.recovery(START, 0)?;
        sink.recovery("replay fix --execute", 0)?;
        let records = sink.scene.kafka.read(name, 0)?;
        let at = if origin == "offset" { records[2].offset } else { records[2].timestamp_ms };
        assert_eq!(records[0].timestamp_ms == records[2].timestamp_ms, origin == "timestamp");
        database.sql(&format!("INSERT INTO {name} VALUES (1, 10, {at})"))?;
        sink.commit_all()?;
        assert_eq!(
            sink.last("verdict fix", 3)?["outcomes"]["observed"],
            1,
            "only the undecodable record is in the way"
        );
    }
    Ok(())
}
