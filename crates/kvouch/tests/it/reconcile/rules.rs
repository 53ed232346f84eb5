//! What counts as a finding, and what keeps a result from being `equal`.

use anyhow::Result;
use kvouch_testbed::Record;

use super::{Database, Sink, keyed, summary};
use crate::harness::{BAD_USAGE, VIOLATION, now_ms};

const COLUMNS: &str = "id INTEGER PRIMARY KEY, n INTEGER";
const ONE: (&str, &str) = ("1", r#"{"id": 1, "n": 10}"#);
const ONE_AGAIN: (&str, &str) = ("1", r#"{"id": 1, "n": 11}"#);
const TWO: (&str, &str) = ("2", r#"{"id": 2, "n": 20}"#);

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
fn an_absent_field_may_have_the_default_and_a_null_may_not() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [ONE, ("2", r#"{"id": 2}"#), ("3", r#"{"id": 3}"#), ("4", r#"{"id": 4, "n": null}"#)];
    let sink =
        Sink::new("absent", &database, &format!("{COLUMNS} DEFAULT 5"), &records, "(1, 10), (2, 5), (3, 6), (4, 5)")?;
    assert_eq!(sink.brief("")?, "different, different 2 absent n, different 3 null n");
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
fn a_mapping_that_seems_incomplete_gives_no_pass() -> Result<()> {
    let database = Database::sqlite()?;
    let nested = [("1", r#"{"id": 1, "n": 10, "address": {"city": "Bonn"}}"#)];
    let sink = Sink::new("nested", &database, &format!("{COLUMNS}, city TEXT"), &nested, "(1, 10, 'wrong')")?;
    assert_eq!([sink.brief("")?, sink.brief("--ignore city")?], ["inconclusive columns", "equal"]);
    let sink = Sink::new(
        "renamed_field",
        &database,
        COLUMNS,
        &[ONE, ("2", r#"{"id": 2, "number": 20}"#)],
        "(1, 10), (2, NULL)",
    )?;
    assert_eq!([sink.brief("")?, sink.brief("--column n=value:/n")?], ["inconclusive columns", "equal"]);
    let sink = Sink::new(
        "placed",
        &database,
        "id INTEGER PRIMARY KEY, kafka_offset INTEGER, body TEXT",
        &[ONE],
        "(1, 0, 'wrong')",
    )?;
    assert_eq!(sink.brief("")?, "inconclusive columns");
    Ok(())
}

#[test]
fn a_key_that_takes_two_things_for_one_gives_no_pass() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("two_tenants", &database, COLUMNS, &[("a:1", ONE.1), ("b:1", ONE_AGAIN.1)], "(1, 11)")?;
    assert_eq!([sink.brief("")?, sink.brief("--key id")?], ["inconclusive keys", "equal"]);
    assert_eq!(sink.brief("--key id --mode append")?, "inconclusive keys");
    Ok(())
}

#[test]
fn debeziums_deletes_are_deletes() -> Result<()> {
    let database = Database::sqlite()?;
    let changes =
        [("1", r#"{"op": "c", "after": {"n": 1}}"#), ("1", r#"{"op": "d", "before": {"n": 1}, "after": null}"#)];
    let sink = Sink::new("enveloped", &database, COLUMNS, &changes, "")?;
    assert_eq!(sink.brief("--column n=value:/after/n")?, "equal");
    database.sql("INSERT INTO enveloped VALUES (1, NULL)")?;
    assert!(sink.brief("--column n=value:/after/n")?.starts_with("different, unexpected 1 not_deleted"));
    let sink = Sink::new(
        "flattened",
        &database,
        COLUMNS,
        &[ONE, ("1", r#"{"id": 1, "n": 10, "__deleted": "true"}"#)],
        "(1, 10)",
    )?;
    assert!(sink.brief("")?.starts_with("different, unexpected 1 not_deleted"));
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
fn only_the_tables_own_bookkeeping_may_go_without_a_field() -> Result<()> {
    let database = Database::sqlite()?;
    let record = [("1", r#"{"id": 1, "n": 10, "dob": "1980-01-01"}"#)];
    for (name, column, verdict) in [
        ("own_time", "updated_at DATETIME", "equal"),
        ("other_time", "birth_date DATE", "inconclusive columns"),
        ("delete_mark", "is_deleted BOOLEAN", "inconclusive columns"),
    ] {
        let sink = Sink::new(name, &database, &format!("{COLUMNS}, {column}"), &record, "(1, 10, 1)")?;
        assert_eq!(sink.brief("")?, verdict, "{column}");
    }
    let nested = [("1", r#"{"id": 1, "address": {"n": 10, "zip": "1"}}"#)];
    let sink = Sink::new("sibling", &database, &format!("{COLUMNS}, zip TEXT"), &nested, "(1, 10, 'wrong')")?;
    assert_eq!(sink.brief("--column n=value:/address/n")?, "inconclusive columns");
    Ok(())
}

#[test]
fn intervals_and_times_with_a_zone_are_compared_by_value() -> Result<()> {
    let database = Database::Postgres(kvouch_testbed::Postgres::start()?);
    let values = [
        ("PT90M", "10:00:00Z"),
        ("P1Y2M3DT4.5S", "10:00:00+02:00"),
        ("-1 day 02:00:00", "23:30:00-01"),
        ("PT1H", "09:00:00Z"),
    ];
    let records = Vec::from_iter(
        (1..)
            .zip(values)
            .map(|(id, (span, at))| (id.to_string(), format!(r#"{{"id": {id}, "span": "{span}", "at": "{at}"}}"#))),
    );
    let rows = Vec::from_iter((1..).zip(values).map(|(id, (span, at))| format!("({id}, '{span}', '{at}')"))).join(", ");
    let records = Vec::from_iter(records.iter().map(|(key, value)| (&**key, &**value)));
    let sink = Sink::new("spans", &database, "id int PRIMARY KEY, span interval, at timetz", &records, &rows)?;
    assert_eq!(sink.brief("")?, "equal");
    database.sql("UPDATE spans SET span = span + '1 second', at = at + interval '1 hour' WHERE id = 4")?;
    assert_eq!(sink.brief("")?, "different, different 3 span at");
    Ok(())
}

#[test]
fn a_typo_in_a_filter_gets_no_pass() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("1", r#"{"id": 1, "n": 1, "type": "created"}"#), ("2", r#"{"id": 2, "n": 2, "type": "paid"}"#)];
    let sink = Sink::new("filter_typo", &database, COLUMNS, &records, "(1, 1)")?;
    let brief = |other: &str| {
        let check = format!(
            "topic: filter_typo, group: filter_typo, database: shop, table: filter_typo, filter: {{'value:/type': [created, {other}]}}"
        );
        sink.files.write(
            "kvouch.yaml",
            format!("databases: {{shop: 'sqlite:{}'}}\nchecks: {{one: {{{check}}}}}", database.url()),
        )?;
        super::brief(&sink.kvouch("reconcile one --config kvouch.yaml -o json --settle 0s")?)
    };
    assert_eq!([brief("payd")?, brief("refunded")?], ["inconclusive records", "equal"]);
    Ok(())
}

#[test]
fn what_a_guessed_mapping_or_retention_hides_gets_no_pass() -> Result<()> {
    let database = Database::sqlite()?;
    let keyless = Sink::new("keyless_tombstone", &database, "id INTEGER, n INTEGER", &[ONE, ("1", "")], "(1, 10)")?;
    assert_eq!([keyless.brief("")?, keyless.brief("--mode multiset")?], ["inconclusive keys", "equal"]);

    let tenants = [(r#"{"tenant": "a", "id": 1}"#, ONE.1), (r#"{"tenant": "b", "id": 1}"#, ONE_AGAIN.1)];
    assert_eq!(Sink::new("wider_keys", &database, COLUMNS, &tenants, "(1, 11)")?.brief("")?, "inconclusive keys");

    let expired = Sink::new("expired_unread", &database, COLUMNS, &[ONE, ONE_AGAIN, TWO], "(2, 20)")?;
    expired.scene.kafka.delete_records("expired_unread", 0, 2)?;
    assert!(
        summary(&expired.reconcile("-o json")?)?["not_covered"]
            .to_string()
            .contains("2 offsets that the log has deleted")
    );
    database.sql("INSERT INTO expired_unread VALUES (7, 7), (8, 8), (9, 9)")?;
    assert_eq!(expired.brief("")?, "inconclusive deleted");
    database.sql("DELETE FROM expired_unread WHERE id > 2")?;
    expired.scene.commit(&[(0, 0)])?;
    assert_eq!(expired.brief("")?, "inconclusive deleted");
    Ok(())
}

#[test]
fn a_document_that_is_encoded_twice_differs_and_a_rounded_key_merges_nothing_in_silence() -> Result<()> {
    let database = Database::Postgres(kvouch_testbed::Postgres::start()?);
    let records = [
        ("1", r#"{"id": 1, "doc": {"a": 1}}"#),
        ("2", r#"{"id": 2, "doc": "{\"a\": 1}"}"#),
        ("3", r#"{"id": 3, "doc": "{\"a\": 1}"}"#),
    ];
    let rows = r#"(1, to_jsonb('{"a": 1}'::text)), (2, to_jsonb('{"a": 1}'::text)), (3, '{"a": 1}')"#;
    let sink = Sink::new("encoded_twice", &database, "id int PRIMARY KEY, doc jsonb", &records, rows)?;
    assert_eq!(sink.brief("")?, "different, different 0 doc");

    let records = [
        ("1", r#"{"id": 1, "at": "2026-01-01T00:00:00.1Z", "n": 1}"#),
        ("1", r#"{"id": 1, "at": "2026-01-01T00:00:00.2Z", "n": 2}"#),
    ];
    let columns = "id int, at timestamptz(0), n int, PRIMARY KEY (id, at)";
    let sink = Sink::new("rounded_key", &database, columns, &records, "(1, '2026-01-01T00:00:00Z', 2)")?;
    assert_eq!(sink.brief("")?, "inconclusive keys");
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
fn a_nested_field_that_is_renamed_and_repeats_behind_retention_get_no_pass() -> Result<()> {
    let database = Database::sqlite()?;
    let values =
        [1, 2, 3, 4].map(|id| format!(r#"{{"id": {id}, "in": {{"{}": 1}}}}"#, if id == 1 { "n" } else { "m" }));
    let records = Vec::from_iter(["1", "2", "3", "4"].into_iter().zip(values.iter().map(String::as_str)));
    let sink = Sink::new("nested_renamed", &database, COLUMNS, &records, "(1, 1), (2, NULL), (3, NULL), (4, NULL)")?;
    assert_eq!(sink.brief("--column n=value:/in/n")?, "inconclusive columns");

    let sink = Sink::new("trimmed_repeats", &database, "id INTEGER, n INTEGER", &[ONE, TWO], "(2, 20), (2, 20)")?;
    sink.scene.kafka.delete_records("trimmed_repeats", 0, 1)?;
    assert_eq!(sink.brief("")?, "inconclusive keys");
    Ok(())
}

#[test]
fn a_code_that_loses_its_leading_zeros_differs() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("1", r#"{"id": 1, "n": "01230"}"#), ("2", r#"{"id": 2, "n": "1230"}"#)];
    let sink = Sink::new("zeros", &database, COLUMNS, &records, "(1, 1230), (2, 1230)")?;
    assert_eq!(sink.brief("")?, "different, different 0 leading_zeros n");
    let records = [("007", r#"{"id": "007", "n": 1}"#), ("7", r#"{"id": "7", "n": 2}"#)];
    assert_eq!(Sink::new("zeros_in_key", &database, COLUMNS, &records, "(7, 2)")?.brief("")?, "inconclusive keys");
    Ok(())
}

#[test]
fn a_column_that_only_a_header_or_the_key_has_is_compared() -> Result<()> {
    let database = Database::sqlite()?;
    let columns = format!("{COLUMNS}, tenant_id TEXT, region TEXT");
    let sink = Sink::new("outside_value", &database, &columns, &[], "(1, 10, 'wrong', 'wrong')")?;
    let (key, value) = (Some(r#"{"id": 1, "region": "eu"}"#.into()), Some(ONE.1.into()));
    let record = Record { key, value, headers: vec![("Tenant-Id".into(), "acme".into())], ..Record::default() };
    sink.scene.kafka.produce(keyed("outside_value", &[]).records(vec![record]))?;
    sink.commit_all()?;
    assert_eq!(sink.brief("")?, "different, different 0 tenant_id region");
    database.sql("UPDATE outside_value SET tenant_id = 'acme', region = 'eu'")?;
    assert_eq!(sink.brief("")?, "equal");
    Ok(())
}

#[test]
fn a_generated_key_is_not_taken_for_the_column_that_the_records_are_keyed_by() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [7, 8, 7, 9, 8].map(|customer| (customer.to_string(), format!(r#"{{"customer": {customer}}}"#)));
    let records = Vec::from_iter(records.iter().map(|(key, value)| (&**key, &**value)));
    let rows = "(1, 7), (2, 8), (3, 7), (4, 9), (5, 8)";
    let sink = Sink::new("serial_key", &database, "id INTEGER PRIMARY KEY, customer INTEGER", &records, rows)?;
    assert_eq!(sink.brief("")?, "equal");
    database.sql("DELETE FROM serial_key WHERE id = 4")?;
    assert_eq!(sink.brief("")?, "different, missing 3");
    Ok(())
}

#[test]
fn a_time_close_to_1970_has_the_unit_of_its_fields_other_values() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [
        ("1", r#"{"id": 1, "born": 631152000000}"#),
        ("2", r#"{"id": 2, "born": 946684800000}"#),
        ("3", r#"{"id": 3, "born": 31536000000}"#),
    ];
    let rows = "(1, '1990-01-01'), (2, '2000-01-01'), (3, '1971-01-01')";
    let sink = Sink::new("born", &database, "id INTEGER PRIMARY KEY, born DATETIME", &records, rows)?;
    assert_eq!(sink.brief("")?, "equal");
    Ok(())
}

#[test]
fn a_column_that_no_record_fills_gets_no_pass_although_it_has_a_default() -> Result<()> {
    let database = Database::sqlite()?;
    let columns = format!("{COLUMNS}, paid_at DATETIME DEFAULT CURRENT_TIMESTAMP");
    let sink = Sink::new("forgotten_column", &database, &columns, &[ONE], "(1, 10, '2026-01-01')")?;
    assert_eq!([sink.brief("")?, sink.brief("--ignore paid_at")?], ["inconclusive columns", "equal"]);
    Ok(())
}

#[test]
fn a_field_may_report_a_delete() -> Result<()> {
    let database = Database::sqlite()?;
    for (name, field) in [("by_op", r#""op": "DELETE""#), ("by_flag", r#""is_deleted": true"#)] {
        let delete = format!(r#"{{"id": 1, "n": 10, {field}}}"#);
        let sink = Sink::new(name, &database, COLUMNS, &[ONE, TWO, ("1", &delete)], "(1, 10), (2, 20)")?;
        assert_eq!(
            [sink.brief("")?, sink.brief("--delete-when none")?],
            ["different, unexpected 2 not_deleted", "equal"]
        );
    }
    let records = [TWO, ("1", r#"{"id": 1, "n": 10, "type": "InvoiceDeleted"}"#)];
    let abbreviated = [("1", r#"{"id": 1, "n": 10, "op_type": "D"}"#)];
    assert_eq!(
        Sink::new("by_op_type", &database, COLUMNS, &abbreviated, "(1, 10)")?.brief("")?,
        "inconclusive records"
    );
    let sink = Sink::new("by_type", &database, COLUMNS, &records, "(1, 10), (2, 20)")?;
    assert_eq!(sink.brief("")?, "inconclusive records");
    assert_eq!(sink.brief("--delete-when value:/type=InvoiceDeleted")?, "different, unexpected 1 not_deleted");
    assert_eq!(sink.brief("--delete-when value:/type=Deleted")?, "inconclusive records", "a typo");
    let sink = Sink::new("by_header", &database, COLUMNS, &[], "(1, 10)")?;
    let (key, value, headers) = (Some("1".into()), Some(ONE.1.into()), vec![("op".into(), "d".into())]);
    sink.scene.kafka.produce(keyed("by_header", &[]).records(vec![Record {
        key,
        value,
        headers,
        ..Record::default()
    }]))?;
    sink.commit_all()?;
    assert_eq!(sink.brief("")?, "inconclusive records");
    assert_eq!(sink.brief("--delete-when header:op=d")?, "different, unexpected 0 not_deleted");
    Ok(())
}

#[test]
fn the_user_says_whether_a_field_that_a_later_record_lacks_is_kept() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("1", r#"{"id": 1, "n": 1, "mail": "a"}"#), ("1", r#"{"id": 1, "n": 2}"#)];
    let sink = Sink::new("patches", &database, &format!("{COLUMNS}, mail TEXT"), &records, "(1, 2, NULL)")?;
    let briefs = || ["", "--partial-updates true", "--partial-updates false"].map(|flags| sink.brief(flags).unwrap());
    assert_eq!(briefs(), ["inconclusive keys", "different, different 1 mail", "equal"]);
    database.sql("UPDATE patches SET mail = 'a'")?;
    assert_eq!(briefs(), ["inconclusive keys", "equal", "different, different 1 absent mail"]);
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
fn a_shifted_date_a_value_rounded_to_nothing_and_a_doubtful_unit_get_no_pass() -> Result<()> {
    let database = Database::Postgres(kvouch_testbed::Postgres::start()?);
    let records = [("1", r#"{"id": 1, "due": "2026-03-01T00:00:00+01:00", "rate": 0.0042, "born": 2592000000}"#)];
    let columns = "id int PRIMARY KEY, due date, rate numeric(10, 2), born timestamptz";
    let sink =
        Sink::new("misread", &database, columns, &records, "(1, '2026-02-28', 0.0042, to_timestamp(2592000000))")?;
    assert_eq!(sink.brief("--ignore born")?, "different, different 0 due rate");
    database.sql("UPDATE misread SET due = '2026-03-01T00:00:00+01:00'")?;
    assert_eq!(sink.brief("--ignore rate")?, "inconclusive columns");
    assert_eq!(sink.brief("--ignore rate --epoch born=millis")?, "different, different 0 born");
    Ok(())
}

#[test]
fn addresses_are_compared_by_value_and_a_computed_default_excuses_nothing() -> Result<()> {
    let database = Database::Postgres(kvouch_testbed::Postgres::start()?);
    let records = [("1", r#"{"id": 1, "ip": "2001:DB8:0::1", "tax": 7}"#), ("2", r#"{"id": 2, "ip": "10.0.0.1"}"#)];
    let columns = "id int PRIMARY KEY, ip inet, tax numeric DEFAULT (0.1 + 0.1)";
    let sink = Sink::new("computed", &database, columns, &records, "(1, '2001:db8::1', 7), (2, '10.0.0.1', 7)")?;
    assert_eq!([sink.brief("")?, sink.brief("--ignore tax")?], ["inconclusive columns", "equal"]);
    database.sql("UPDATE computed SET ip = ip + 1 WHERE id = 2")?;
    assert_eq!(sink.brief("--ignore tax")?, "different, different 1 ip");
    Ok(())
}

#[test]
fn a_field_that_has_moved_or_was_renamed_by_degrees_gets_no_pass() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [ONE, ("2", r#"{"id": 2, "n": 20, "total": 20}"#), ("3", r#"{"id": 3, "n": null, "total": 30}"#)];
    let sink = Sink::new("dual_write", &database, COLUMNS, &records, "(1, 10), (2, 20), (3, NULL)")?;
    assert_eq!([sink.brief("")?, sink.brief("--column n=value:/n")?], ["inconclusive columns", "equal"]);

    let sink = Sink::new("moved_to_header", &database, COLUMNS, &[ONE], "(1, 10), (2, NULL)")?;
    let (key, value, headers) = (Some("2".into()), Some(r#"{"id": 2}"#.into()), vec![("n".into(), "20".into())]);
    sink.scene.kafka.produce(keyed("moved_to_header", &[]).records(vec![Record {
        key,
        value,
        headers,
        ..Record::default()
    }]))?;
    sink.commit_all()?;
    assert_eq!(sink.brief("")?, "different, different 1 n");
    Ok(())
}

#[test]
fn a_partial_update_keeps_nothing_from_before_a_tombstone() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [TWO, ONE, ("1", ""), ("1", r#"{"id": 1}"#), ("2", r#"{"id": 2}"#)];
    let sink = Sink::new("patch_after_delete", &database, COLUMNS, &records, "(1, 10), (2, 20)")?;
    sink.scene.kafka.delete_records("patch_after_delete", 0, 1)?;
    assert_eq!(sink.brief("--partial-updates true")?, "different, stale 3 n");
    Ok(())
}

#[test]
fn a_delete_has_its_own_version_and_a_tombstone_has_none() -> Result<()> {
    let database = Database::sqlite()?;
    let (columns, first) = ("id INTEGER PRIMARY KEY, v INTEGER", ("1", r#"{"id": 1, "v": 1}"#));
    let sink = Sink::new(
        "late_version",
        &database,
        columns,
        &[first, ("1", r#"{"id": 1, "v": 3, "op": "d"}"#), first],
        "(1, 1)",
    )?;
    assert_eq!(sink.brief("--version-column v")?, "different, unexpected 1 not_deleted");
    database.sql("DELETE FROM late_version")?;
    assert_eq!(sink.brief("--version-column v")?, "equal");
    let sink = Sink::new("after_tombstone", &database, columns, &[first, ("1", ""), first], "(1, 1)")?;
    assert_eq!(sink.brief("--version-column v")?, "inconclusive keys");
    Ok(())
}

#[test]
fn a_delete_rule_adds_to_the_usual_ones_and_a_typo_in_it_gets_no_pass() -> Result<()> {
    let database = Database::sqlite()?;
    let records =
        [ONE, TWO, ("1", r#"{"id": 1, "n": 1, "state": "cancelled"}"#), ("2", r#"{"id": 2, "n": 2, "op": "d"}"#)];
    let sink = Sink::new("two_rules", &database, COLUMNS, &records, "(2, 2)")?;
    assert_eq!(sink.brief("--delete-when value:/state=cancelled")?, "different, unexpected 3 not_deleted");
    database.sql("UPDATE two_rules SET id = 1, n = 1")?;
    for typo in ["state=canceled", "stat=cancelled"] {
        assert!(sink.brief(&format!("--delete-when value:/{typo}"))?.starts_with("inconclusive records"), "{typo}");
    }
    Ok(())
}

#[test]
fn a_time_that_an_earlier_record_has_is_no_default() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("1", r#"{"id": 1, "n": 1, "paid": "2026-01-01T00:00:00Z"}"#), ("1", r#"{"id": 1, "n": 1}"#)];
    let columns = format!("{COLUMNS}, paid DATETIME DEFAULT CURRENT_TIMESTAMP");
    let sink = Sink::new("kept_time", &database, &columns, &records, "(1, 1, '2026-01-01T00:00:00Z')")?;
    assert_eq!(sink.brief("--partial-updates false")?, "different, stale 1");
    Ok(())
}

#[test]
fn a_debit_is_not_taken_for_a_delete_in_silence() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("1", r#"{"id": 1, "n": 1, "op": "C"}"#), ("2", r#"{"id": 2, "n": 2, "op": "D"}"#)];
    let sink = Sink::new("debits", &database, COLUMNS, &records, "(1, 1)")?;
    assert_eq!([sink.brief("")?, sink.brief("--delete-when none")?], ["inconclusive records", "different, missing 1"]);
    Ok(())
}

#[test]
fn arrays_are_compared_by_the_type_of_their_elements() -> Result<()> {
    let database = Database::Postgres(kvouch_testbed::Postgres::start()?);
    let records = [("1", r#"{"id": 1, "times": ["2026-01-01T01:00:00+01:00"], "rates": ["1.5"]}"#)];
    let columns = "id int PRIMARY KEY, times timestamptz[], rates numeric(5, 2)[]";
    let sink = Sink::new("typed_arrays", &database, columns, &records, "(1, '{2026-01-01T00:00:00Z}', '{1.5}')")?;
    assert_eq!(sink.brief("")?, "equal");
    database.sql("UPDATE typed_arrays SET rates = '{1.51}'")?;
    assert_eq!(sink.brief("")?, "different, different 0 rates");
    Ok(())
}
