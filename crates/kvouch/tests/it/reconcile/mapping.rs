//! Which field each column is compared with, and the signs that this is wrong.

use anyhow::Result;
use kvouch_testbed::{Postgres, Record};

use super::{COLUMNS, Database, ONE, ONE_AGAIN, Sink, TWO, keyed, summary};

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
fn a_column_that_only_a_header_or_the_key_has_is_compared() -> Result<()> {
    let database = Database::sqlite()?;
    let columns = format!("{COLUMNS}, tenant_id TEXT, region TEXT");
    let sink = Sink::new("outside_value", &database, &columns, &[], "(1, 10, 'wrong', 'wrong')")?;
    sink.write_with_header((r#"{"id": 1, "region": "eu"}"#, ONE.1), ("Tenant-Id", "acme"))?;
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
fn a_column_that_no_record_fills_gets_no_pass_although_it_has_a_default() -> Result<()> {
    let database = Database::sqlite()?;
    let columns = format!("{COLUMNS}, paid_at DATETIME DEFAULT CURRENT_TIMESTAMP");
    let sink = Sink::new("forgotten_column", &database, &columns, &[ONE], "(1, 10, '2026-01-01')")?;
    assert_eq!([sink.brief("")?, sink.brief("--ignore paid_at")?], ["inconclusive columns", "equal"]);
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
fn a_field_that_has_moved_or_was_renamed_by_degrees_gets_no_pass() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [ONE, ("2", r#"{"id": 2, "n": 20, "total": 20}"#), ("3", r#"{"id": 3, "n": null, "total": 30}"#)];
    let sink = Sink::new("dual_write", &database, COLUMNS, &records, "(1, 10), (2, 20), (3, NULL)")?;
    assert_eq!(sink.brief("")?, "inconclusive columns");

    let sink = Sink::new("moved_to_header", &database, COLUMNS, &[ONE], "(1, 10), (2, NULL)")?;
    sink.write_with_header(("2", r#"{"id": 2}"#), ("n", "20"))?;
    assert_eq!(sink.brief("")?, "different, different 1 n");
    Ok(())
}

#[test]
fn a_twin_a_sibling_or_a_namesake_of_a_columns_field_gets_no_pass() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("1", r#"{"id": 1, "n": 10, "sum": 10}"#), ("2", r#"{"id": 2, "sum": 20}"#)];
    assert_eq!(
        Sink::new("twin_field", &database, COLUMNS, &records, "(1, 10), (2, NULL)")?.brief("")?,
        "inconclusive columns"
    );
    let keyless = Sink::new("twin_without_key", &database, "id INTEGER, n INTEGER", &records, "(1, 10), (2, NULL)")?;
    assert_eq!(keyless.brief("")?, "inconclusive columns");
    let records = [("1", r#"{"id": 1, "in": {"m": 10}}"#), ("2", r#"{"id": 2, "in": {"n": 20}}"#)];
    let sink = Sink::new("sibling_field", &database, COLUMNS, &records, "(1, NULL), (2, 20)")?;
    assert_eq!(sink.brief("--column n=value:/in/n")?, "inconclusive columns");
    let records = [("1", r#"{"id": 1, "n": 10, "audit": {"createdAt": "2026-01-01T00:00:00Z"}}"#)];
    let sink = Sink::new(
        "namesake",
        &database,
        &format!("{COLUMNS}, created_at DATETIME"),
        &records,
        "(1, 10, '1970-01-21')",
    )?;
    assert_eq!(sink.brief("")?, "inconclusive columns");
    assert_eq!(sink.brief("--column created_at=value:/audit/createdAt")?, "different, different 0 created_at");
    Ok(())
}

#[test]
fn a_header_is_read_in_any_letter_case() -> Result<()> {
    let database = Database::sqlite()?;
    let sink =
        Sink::new("header_case", &database, &format!("{COLUMNS}, tenant TEXT"), &[], "(1, 10, NULL), (2, 20, NULL)")?;
    sink.write_with_header(ONE, ("tenant", "x"))?;
    sink.write_with_header(super::TWO, ("Tenant", "x"))?;
    assert_eq!(sink.brief("")?, "different, different 0 tenant, different 1 tenant");
    Ok(())
}

#[test]
fn a_field_with_the_columns_own_spelling_beats_another() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("1", r#"{"id": 1, "user_id": 5, "userId": 6}"#), ("2", r#"{"id": 2, "userId": 6, "user_id": 5}"#)];
    let sink =
        Sink::new("own_spelling", &database, "id INTEGER PRIMARY KEY, user_id INTEGER", &records, "(1, 5), (2, 6)")?;
    assert_eq!(sink.brief("")?, "different records, different 1 user_id");
    database.sql("UPDATE own_spelling SET user_id = 5")?;
    assert_eq!([sink.brief("")?, sink.brief("--column user_id=value:/user_id")?], ["inconclusive records", "equal"]);
    Ok(())
}

fn filtered(sink: &Sink<'_>, flags: &str) -> Result<String> {
    let (name, url) = (sink.scene.name, sink.database.url());
    let check = format!("topic: {name}, group: {name}, database: shop, table: {name}, filter: {{'value:/type': sale}}");
    sink.files.write("kvouch.yaml", format!("databases: {{shop: 'sqlite:{url}'}}\nchecks: {{one: {{{check}}}}}"))?;
    super::brief(&sink.kvouch(&format!("reconcile one --config kvouch.yaml -o json --settle 0s {flags}"))?)
}

const SALES: [(&str, &str); 2] =
    [("1", r#"{"id": 1, "n": 1, "type": "sale"}"#), ("2", r#"{"id": 2, "n": 2, "type": "sale"}"#)];

#[test]
fn a_filters_field_that_is_renamed_in_a_few_records_gets_no_pass() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("filter_renamed", &database, COLUMNS, &SALES, "(1, 1), (2, 2)")?;
    sink.write(&[("beat", r#"{"heartbeat": 1}"#)])?;
    assert_eq!(filtered(&sink, "")?, "equal");
    sink.write(&[("3", r#"{"id": 3, "n": 3, "meta": {"category": "sale"}}"#)])?;
    sink.commit_all()?;
    assert_eq!(filtered(&sink, "")?, "inconclusive records");
    Ok(())
}

#[test]
fn a_row_that_has_passed_a_filter_is_seen_in_a_period_and_after_retention() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("filter_passed", &database, COLUMNS, &SALES, "(1, 1), (2, 2), (3, 3)")?;
    sink.write(&[("3", r#"{"id": 3, "n": 3, "type": "test"}"#)])?;
    sink.commit_all()?;
    assert_eq!(filtered(&sink, "--since 1h")?, "different, unexpected filtered");
    sink.scene.kafka.delete_records("filter_passed", 0, 1)?;
    assert_eq!(filtered(&sink, "")?, "inconclusive keys");
    Ok(())
}

#[test]
fn records_without_keys_that_overwrite_one_another_get_no_pass() -> Result<()> {
    let database = Database::sqlite()?;
    let sink = Sink::new("unkeyed_lines", &database, COLUMNS, &[], "(1, 20)")?;
    let line = |value: &str| Record { value: Some(value.into()), ..Record::default() };
    let lines = vec![line(r#"{"id": 1, "line": 1, "n": 10}"#), line(r#"{"id": 1, "line": 2, "n": 20}"#)];
    sink.scene.kafka.produce(keyed("unkeyed_lines", &[]).records(lines))?;
    sink.commit_all()?;
    assert_eq!([sink.brief("")?, sink.brief("--key id")?], ["inconclusive keys", "equal"]);
    Ok(())
}

#[test]
fn a_field_that_is_both_moved_and_renamed_gets_no_pass() -> Result<()> {
    let database = Database::sqlite()?;
    let (old, new) = (r#"{"id": 1, "n": 10, "more": {"by": "a"}}"#, r#"{"id": 2, "more": {"by": "b", "sum": 20}}"#);
    let sink = Sink::new("moved_renamed", &database, COLUMNS, &[("2", new), ("1", old)], "(1, 10), (2, NULL)")?;
    assert_eq!(sink.brief("")?, "inconclusive columns");
    Ok(())
}

#[test]
fn a_column_that_the_consumer_converts_in_its_own_way_is_no_finding() -> Result<()> {
    let database = Database::Postgres(Postgres::start()?);
    let columns = format!("{COLUMNS}, state SMALLINT, span INT4RANGE");
    let records = [
        ("1", r#"{"id": 1, "n": 10, "state": "PAID", "span": "[1,5]"}"#),
        ("2", r#"{"id": 2, "n": 20, "state": "OPEN", "span": "[1,2)"}"#),
    ];
    let sink = Sink::new("own_conversion", &database, &columns, &records, "(1, 10, 2, '[1,5]'), (2, 20, 1, '[1,2)')")?;
    assert_eq!([sink.brief("")?, sink.brief("--ignore state,span")?], ["inconclusive keys columns", "equal"]);
    database.sql("UPDATE own_conversion SET state = NULL WHERE id = 2")?;
    assert_eq!(sink.brief("")?, "different keys columns, different 1 state");
    Ok(())
}

#[test]
fn a_time_that_the_consumer_may_take_from_another_field_gets_no_pass() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("1", r#"{"id": 1, "n": 1, "meta": {"when": 1767225600}}"#)];
    let sink = Sink::new(
        "taken_time",
        &database,
        &format!("{COLUMNS}, created_at DATETIME"),
        &records,
        "(1, 1, '1970-01-21')",
    )?;
    assert_eq!(sink.brief("")?, "inconclusive columns");
    assert_eq!(sink.brief("--column created_at=value:/meta/when")?, "different, different 0 created_at");
    Ok(())
}
