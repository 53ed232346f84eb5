//! What counts as a finding, and what keeps a result from being `equal`.

use anyhow::Result;
use kvouch_testbed::Record;

use super::{COLUMNS, Database, ONE, ONE_AGAIN, Sink, TWO, keyed, summary};
use crate::harness::{BAD_USAGE, VIOLATION, now_ms};

#[test]
fn each_kind_names_the_record_that_would_mend_it_and_no_value_shows_unasked() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [ONE, ONE_AGAIN, TWO, ("3", r#"{"id": 3, "n": 30}"#), ("4", r#"{"id": 4, "n": 40}"#), ("4", "")];
    let sink = Sink::new("kinds", &database, COLUMNS, &records, "(1, 10), (3, 7654321), (4, 40), (5, 50)")?;
    assert_eq!(sink.brief("")?, "different, different 3 n, missing 2, stale 1 n, unexpected, unexpected 5 not_deleted");
    for format in ["table", "json", "csv"] {
        let [plain, revealed] =
            ["", "--reveal n"].map(|flags| sink.reconcile(&format!("--settle 0s -o {format} {flags}")));
        assert!(!plain?.stdout.contains("7654321") && revealed?.stdout.contains("7654321"), "{format}");
    }
    let csv = sink.reconcile("--settle 0s -o csv")?;
    assert_eq!((csv.code, csv.stdout.lines().count()), (VIOLATION, 6));
    Ok(())
}

#[test]
fn a_record_past_the_commit_is_pending_and_a_row_may_be_ahead() -> Result<()> {
    let database = Database::sqlite()?;
    let sink =
        Sink::new("ahead", &database, COLUMNS, &[ONE, TWO, ("4", r#"{"id": 4, "n": 4}"#)], "(1, 10), (2, 20), (4, 4)")?;
    sink.write(&[ONE_AGAIN, ("3", r#"{"id": 3, "n": 30}"#)])?;
    let pending = || summary(&sink.reconcile("-o json --settle 0s")?).map(|summary| summary["pending"].clone());
    assert_eq!((sink.brief("")?, pending()?), ("inconclusive pending".into(), 2.into()), "the group stands still");
    database.sql("UPDATE ahead SET n = 11 WHERE id = 1")?;
    assert_eq!(pending()?, 1);
    sink.commit_all()?;
    assert_eq!(sink.brief("")?, "different, missing 4");
    database.sql("INSERT INTO ahead VALUES (3, 30)")?;
    sink.scene.commit(&[(0, 3)])?;
    assert_eq!(sink.brief("")?, "equal");
    Ok(())
}

#[test]
fn a_consumer_that_is_far_behind_gets_no_pass() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("far_behind", &database, COLUMNS, &[ONE], "(1, 10)")?;
    let old = Record {
        key: Some("2".into()),
        value: Some(TWO.1.into()),
        timestamp_ms: Some(now_ms() - 3_600_000),
        ..Record::default()
    };
    sink.scene.kafka.produce(keyed("far_behind", &[]).records(vec![old]))?;
    assert_eq!(sink.brief("")?, "inconclusive pending");
    assert_eq!(sink.brief("--since 10m")?, "inconclusive pending", "a backfill is in the period");
    Ok(())
}

#[test]
fn since_leaves_out_the_keys_that_have_only_earlier_records() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("since_rows", &database, COLUMNS, &[], "(1, 10)")?;
    let (key, value, timestamp_ms) = (Some("2".into()), Some(TWO.1.into()), Some(now_ms() - 3_600_000));
    sink.scene.kafka.produce(keyed("since_rows", &[]).records(vec![Record {
        key,
        value,
        timestamp_ms,
        ..Record::default()
    }]))?;
    sink.write(&[ONE])?;
    sink.commit_all()?;
    assert_eq!([sink.brief("")?, sink.brief("--since 10m")?], ["different, missing 0", "equal"]);
    Ok(())
}

#[test]
fn a_row_that_is_older_than_the_log_is_not_unexpected() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("older", &database, COLUMNS, &[ONE, TWO], "(1, 10), (2, 20)")?;
    sink.scene.kafka.delete_records("older", 0, 1)?;
    assert_eq!(sink.brief("")?, "equal");
    assert!(sink.reconcile("")?.stdout.contains("1 row that may be older"));
    sink.scene.kafka.delete_records("older", 0, 2)?;
    assert_eq!(sink.brief("")?, "inconclusive keys");
    Ok(())
}

#[test]
fn a_key_in_two_partitions_needs_a_version() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("two_partitions", &database, COLUMNS, &[ONE_AGAIN, TWO], "(1, 10), (2, 20)")?;
    sink.scene.kafka.produce(keyed("two_partitions", &[ONE]).partition(1))?;
    sink.commit_all()?;
    assert_eq!(sink.brief("")?, "inconclusive keys");
    assert_eq!(sink.brief("--version-column n")?, "different, stale 0 n");
    Ok(())
}

#[test]
fn a_row_from_an_aborted_record_is_said_to_be() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("aborted_rows", &database, COLUMNS, &[ONE], "(1, 10)")?;
    let transaction = sink.scene.kafka.begin_transaction("aborted_rows")?;
    transaction.produce(keyed("aborted_rows", &[ONE_AGAIN, TWO]))?;
    assert!(sink.reconcile("")?.stdout.contains("2 offsets behind an open transaction"));
    sink.commit_all()?;
    assert_eq!(sink.brief("")?, "inconclusive pending");
    transaction.abort()?;
    kvouch_testbed::wait_until("the abort is in the log", || {
        Ok(sink.scene.kafka.offsets("aborted_rows")?[0].last_stable == 4)
    })?;
    sink.commit_all()?;
    assert_eq!(sink.brief("")?, "equal");
    database.sql("REPLACE INTO aborted_rows VALUES (1, 11), (2, 20)")?;
    assert_eq!(sink.brief("")?, "different, different 0 aborted n, unexpected aborted");
    Ok(())
}

#[test]
fn what_could_not_be_compared_is_never_equal() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("garbled", &database, COLUMNS, &[ONE, ("2", "{\"id\": 2, ")], "(1, 10)")?;
    assert!(sink.brief("")?.starts_with("inconclusive records"));
    assert!(sink.reconcile("--ignore typo")?.error(BAD_USAGE).contains("no column `typo`"));
    assert!(sink.reconcile("--ignore n --version-column N")?.error(BAD_USAGE).contains("can't be ignored"));
    let values = Vec::from_iter((0..300).map(|index| if index == 150 { ONE } else { ("", r#"{"id": 1}"#) }));
    let rare =
        Sink::new("rare_field", &database, "id INTEGER, n INTEGER", &values, &vec!["(1, NULL)"; 300].join(", "))?;
    assert_eq!(rare.brief("")?, "inconclusive columns");
    let sink = Sink::new("unmatched", &database, "id INTEGER PRIMARY KEY, other INTEGER", &[ONE], "(1, 10)")?;
    assert_eq!(sink.brief("")?, "inconclusive columns");
    assert_eq!(sink.brief("--column other=value:/n")?, "equal");
    assert!(sink.brief("--column other=value:/typo")?.starts_with("inconclusive columns"));
    sink.scene.commit(&[(0, 500)])?;
    assert_eq!(sink.brief("--column other=value:/n")?, "inconclusive offsets");
    assert_eq!(Sink::new("no_records", &database, COLUMNS, &[], "")?.brief("")?, "inconclusive keys");
    Ok(())
}

#[test]
fn events_are_counted_by_id_by_coordinates_or_without_a_key() -> Result<()> {
    let database = Database::sqlite()?;
    let by_id = Sink::new("by_id", &database, "id INTEGER, n INTEGER", &[ONE, TWO], "(1, 10), (1, 10), (2, 20)")?;
    assert_eq!(by_id.brief("--key id --mode append")?, "different, repeated");
    let columns =
        "kafka_partition INTEGER, kafka_offset INTEGER, n INTEGER, PRIMARY KEY (kafka_partition, kafka_offset)";
    let by_place = Sink::new("by_place", &database, columns, &[ONE, ONE, TWO], "(0, 0, 10), (0, 2, 20)")?;
    assert_eq!(by_place.brief("")?, "different, missing 1");
    let keyless =
        Sink::new("keyless", &database, "id INTEGER, n INTEGER", &[ONE, ONE, TWO], "(1, 10), (2, 20), (2, 20)")?;
    assert_eq!(keyless.brief("")?, "different, missing 1, repeated");
    Ok(())
}

#[test]
fn a_location_with_a_password_is_not_taken_for_a_file() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("no_scheme", &database, COLUMNS, &[], "")?;
    let run = sink.kvouch("reconcile -t no_scheme --table t --database shop:hunter2@tcp(127.0.0.1:1)/shop")?;
    assert!(!run.error(BAD_USAGE).contains("hunter2"));
    Ok(())
}

#[test]
fn a_row_for_a_replays_copy_beside_that_of_its_original_is_repeated() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("booked_twice", &database, "id INTEGER, n INTEGER", &[ONE], "(1, 10)")?;
    let headers =
        [("kvouch-run", "fix"), ("kvouch-origin", "booked_twice:0:0")].map(|(name, value)| (name.into(), value.into()));
    let copy =
        Record { key: Some("1".into()), value: Some(ONE.1.into()), headers: headers.into(), ..Record::default() };
    sink.scene.kafka.produce(keyed("booked_twice", &[]).records(vec![copy]))?;
    sink.commit_all()?;
    assert_eq!(sink.brief("")?, "equal");
    database.sql("INSERT INTO booked_twice VALUES (1, 10)")?;
    assert_eq!(sink.brief("")?, "different, repeated");
    Ok(())
}

#[test]
fn a_version_that_goes_back_needs_a_choice() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("1", r#"{"id": 1, "version": 2}"#), ("1", r#"{"id": 1, "version": 1}"#)];
    let sink = Sink::new("regressed", &database, "id INTEGER PRIMARY KEY, version INTEGER", &records, "(1, 1)")?;
    assert_eq!([sink.brief("")?, sink.brief("--mode latest")?], ["inconclusive keys", "equal"]);
    assert_eq!(sink.brief("--version-column version")?, "different, stale 0 version");
    Ok(())
}

#[test]
fn a_row_that_names_another_topic_is_judged_if_its_key_has_a_record() -> Result<()> {
    let database = Database::sqlite()?;
    let (columns, rows) =
        (format!("{COLUMNS}, kafka_topic TEXT"), "(1, 10, 'shared_table'), (2, 20, 'old'), (3, 30, 'old')");
    let sink = Sink::new("shared_table", &database, &columns, &[ONE, TWO, ("2", "")], rows)?;
    assert_eq!(sink.brief("")?, "different, unexpected 2 not_deleted");
    Ok(())
}

#[test]
fn a_repeated_key_is_wrong_at_any_age() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("old_repeat", &database, "id INTEGER, n INTEGER", &[ONE, TWO], "(1, 10), (1, 10), (2, 20)")?;
    sink.scene.kafka.delete_records("old_repeat", 0, 1)?;
    assert_eq!(sink.brief("--key id")?, "different, repeated");
    Ok(())
}

#[test]
fn retention_may_have_taken_the_greatest_version_but_excuses_no_row_that_breaks_the_filter() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("lost_version", &database, COLUMNS, &[ONE_AGAIN, ONE, TWO], "(1, 11), (2, 20)")?;
    sink.scene.kafka.delete_records("lost_version", 0, 1)?;
    assert_eq!([sink.brief("--version-column n")?, sink.brief("")?], ["inconclusive keys", "different, different 1 n"]);

    let paid = ("1", r#"{"id": 1, "type": "paid"}"#);
    let records = [paid, paid, ("2", r#"{"id": 2, "type": "test"}"#)];
    let sink =
        Sink::new("leaked", &database, "id INTEGER PRIMARY KEY, type TEXT", &records, "(1, 'paid'), (2, 'test')")?;
    sink.scene.kafka.delete_records("leaked", 0, 1)?;
    let check = "topic: leaked, group: leaked, database: shop, table: leaked, filter: {'value:/type': paid}";
    sink.files.write(
        "kvouch.yaml",
        format!("databases: {{shop: 'sqlite:{}'}}\nchecks: {{one: {{{check}}}}}", database.url()),
    )?;
    let run = sink.kvouch("reconcile one --config kvouch.yaml -o json --settle 0s")?;
    assert_eq!(super::brief(&run)?, "different, unexpected filtered");
    Ok(())
}

#[test]
fn only_what_the_log_has_really_lost_excuses_a_row() -> Result<()> {
    let database = Database::sqlite()?;
    let columns = format!("{COLUMNS}, kafka_partition INTEGER");
    let sink = Sink::new("other_partition", &database, &columns, &[ONE, ONE], "(1, 10, 0), (7, 7, 1)")?;
    sink.scene.kafka.delete_records("other_partition", 0, 1)?;
    assert_eq!(sink.brief("")?, "different, unexpected");
    Ok(())
}
