//! Tombstones, and records that report a delete.

use anyhow::Result;

use super::{COLUMNS, Database, ONE, Sink, TWO};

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
fn a_field_may_report_a_delete() -> Result<()> {
    let database = Database::sqlite()?;
    for (name, field) in [("by_op", r#""op": "DELETE""#), ("by_flag", r#""is_deleted": true"#)] {
        let delete = format!(r#"{{"id": 1, "n": 10, {field}}}"#);
        let sink = Sink::new(name, &database, COLUMNS, &[ONE, TWO, ("1", &delete)], "(1, 10), (2, 20)")?;
        assert_eq!(
            [sink.brief("")?, sink.brief("--guess-deletes false")?],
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
    assert_eq!(sink.brief("--delete-when value:/type=InvoiceDeleted --key id")?, "different, unexpected 1 not_deleted");
    assert_eq!(sink.brief("--delete-when value:/type=Deleted")?, "inconclusive records records", "a typo, and a sign");
    let sink = Sink::new("by_header", &database, COLUMNS, &[], "(1, 10)")?;
    sink.write_with_header(ONE, ("op", "d"))?;
    assert_eq!(sink.brief("")?, "inconclusive records");
    assert_eq!(sink.brief("--delete-when header:op=d")?, "different, unexpected 0 not_deleted");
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
    let records = [
        ONE,
        TWO,
        ("1", r#"{"id": 1, "n": 1, "state": "cancelled"}"#),
        ("2", r#"{"id": 2, "n": 2, "state": "canceled"}"#),
    ];
    let spellings = Sink::new("two_spellings", &database, COLUMNS, &records, "(2, 2)")?;
    assert_eq!(spellings.brief("--delete-when value:/state=cancelled")?, "inconclusive records");
    database.sql("UPDATE two_rules SET id = 1, n = 1")?;
    for typo in ["value:/state=canceled", "value:/stat=cancelled", "header:state=cancelled"] {
        assert!(sink.brief(&format!("--delete-when {typo}"))?.starts_with("inconclusive records"), "{typo}");
    }
    Ok(())
}

#[test]
fn a_debit_is_not_taken_for_a_delete_in_silence() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("1", r#"{"id": 1, "n": 1, "op": "C"}"#), ("2", r#"{"id": 2, "n": 2, "op": "D"}"#)];
    let sink = Sink::new("debits", &database, COLUMNS, &records, "(1, 1)")?;
    assert_eq!(
        [sink.brief("")?, sink.brief("--guess-deletes false")?],
        ["inconclusive records", "different, missing 1"]
    );
    Ok(())
}

#[test]
fn misspelt_tombstones_and_fields_get_no_pass() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("a", r#"{"id": "a", "n": 1}"#), ("A", "")];
    let sink = Sink::new("upper_tombstone", &database, "id TEXT PRIMARY KEY, n INTEGER", &records, "('a', 1)")?;
    assert_eq!([sink.brief("")?, sink.brief("--key id")?], ["inconclusive records", "equal"]);
    let records = [
        ("1", r#"{"id": 1, "in": {"N": 1}}"#),
        ("2", r#"{"id": 2, "in": [2]}"#),
        ("3", r#"{"id": 3, "in": {"n": 3}}"#),
    ];
    let sink = Sink::new("inner_spelling", &database, COLUMNS, &records, "(1, NULL), (2, NULL), (3, 3)")?;
    assert_eq!(sink.brief("--column n=value:/in/n")?, "different, different 0 n, different 1 n");
    let records = [("1", r#"{"id": 1, "n": 1, "mail": null, "mailAddress": "a"}"#)];
    let sink = Sink::new("always_null", &database, &format!("{COLUMNS}, mail TEXT"), &records, "(1, 1, NULL)")?;
    assert_eq!(sink.brief("")?, "inconclusive columns");
    Ok(())
}

#[test]
fn a_default_or_a_zero_time_marks_no_row_as_deleted() -> Result<()> {
    let database = Database::sqlite()?;
    let columns = format!("{COLUMNS}, deleted_at DATETIME NOT NULL DEFAULT '9999-01-01'");
    let rows = "(1, 10, '9999-01-01'), (2, 20, '0001-01-01')";
    let sink = Sink::new("sentinel", &database, &columns, &[ONE, TWO, ("2", "")], rows)?;
    assert_eq!(sink.brief("--soft-delete deleted_at")?, "different, unexpected 2 not_deleted");
    database.sql("UPDATE sentinel SET deleted_at = '2026-01-01' WHERE id = 2")?;
    assert_eq!(sink.brief("--soft-delete deleted_at")?, "equal");
    Ok(())
}

#[test]
fn a_mark_is_read_as_its_column_means_it_and_a_marked_record_needs_its_row() -> Result<()> {
    let database = Database::sqlite()?;
    let cases = [
        ("status TEXT", r#""status": "live""#, "(1, 99, 'live')", "different, different 1 n"),
        ("status TEXT", r#""status": "live""#, "(1, 10, 'held')", "different, different 1 status"),
        ("status TEXT", r#""status": "deleted""#, "(1, 10, 'deleted')", "equal"),
        ("is_active BOOLEAN", r#""is_active": true"#, "(1, 10, 1)", "equal"),
        ("is_active BOOLEAN", r#""is_active": true"#, "(1, 10, 0)", "different, missing 1 soft_deleted"),
        ("gone DATETIME", r#""gone": null"#, "(1, 10, '1970-01-01')", "different, different 1 null gone"),
        ("gone DATETIME", r#""other": 1"#, "(1, 10, '9999-12-31')", "equal"),
        ("gone BOOLEAN", r#""gone": false"#, "(1, 10, NULL)", "different, different 1 gone"),
        ("gone BOOLEAN", r#""gone": true"#, "(1, 99, 1)", "inconclusive keys"),
        ("gone BOOLEAN", r#""gone": true"#, "", "inconclusive keys"),
    ];
    for (index, (column, field, rows, expected)) in cases.into_iter().enumerate() {
        let (name, value) = (format!("marked_{index}").leak(), format!(r#"{{"id": 1, "n": 10, {field}}}"#));
        let earlier = value.replace(r#""gone": true"#, r#""gone": false"#);
        let sink =
            Sink::new(name, &database, &format!("{COLUMNS}, {column}"), &[("1", &earlier), ("1", &value)], rows)?;
        let flag = format!("--soft-delete {}", column.split(' ').next().unwrap());
        assert_eq!(sink.brief(&flag)?, expected, "{field} {rows}");
        if expected == "inconclusive keys" {
            assert_eq!(sink.brief(&format!("{flag} --delete-when value:/gone=true"))?, "equal");
        }
    }
    Ok(())
}

#[test]
fn a_mark_that_is_in_no_record_and_may_mean_a_delete_needs_an_answer() -> Result<()> {
    let database = Database::sqlite()?;
    let columns = format!("{COLUMNS}, status TEXT, del_flag TEXT, is_active BOOLEAN");
    let rows = "(1, 10, 'open', '', 1), (2, 20, 'void', 'X', NULL)";
    let sink = Sink::new("unclear_mark", &database, &columns, &[ONE, TWO], rows)?;
    for (flags, expected) in [
        ("status --ignore del_flag,is_active", "inconclusive keys"),
        ("status=lost,VOID --ignore del_flag,is_active", "different, missing 1 soft_deleted"),
        ("status=lost --ignore del_flag,is_active", "equal"),
        ("del_flag --ignore status,is_active", "different, missing 1 soft_deleted"),
        ("is_active --ignore status,del_flag", "inconclusive keys"),
        ("is_active=false,null --ignore status,del_flag", "different, missing 1 soft_deleted"),
    ] {
        assert_eq!(sink.brief(&format!("--soft-delete {flags}"))?, expected, "{flags}");
    }
    Ok(())
}

#[test]
fn a_counter_is_no_flag_and_earlier_junk_excuses_no_row() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("1", r#"{"id": 1, "n": 1, "deleted": 7}"#), ("1", r#"{"id": 1, "n": 1, "deleted": 1}"#)];
    assert_eq!(Sink::new("counter", &database, COLUMNS, &records, "")?.brief("")?, "different, missing 1");
    let sink = Sink::new("early_junk", &database, COLUMNS, &[ONE, ("", "test"), TWO], "(1, 11), (2, 21)")?;
    assert_eq!(sink.brief("")?, "different records keys, different 2 n", "the junk may be a later record of key 1");
    Ok(())
}

#[test]
fn a_debit_is_no_delete_and_a_version_without_a_column_may_go_back() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [ONE, TWO, ("2", r#"{"id": 2, "n": 19, "operation": "D"}"#)];
    assert_eq!(Sink::new("debit", &database, COLUMNS, &records, "(1, 10)")?.brief("")?, "inconclusive records keys");
    let records = [("1", r#"{"id": 1, "n": 2, "version": 2}"#), ("1", r#"{"id": 1, "n": 1, "version": 1}"#)];
    let sink = Sink::new("unkept_version", &database, COLUMNS, &records, "(1, 1)")?;
    assert_eq!([sink.brief("")?, sink.brief("--mode latest")?], ["inconclusive keys", "equal"]);
    Ok(())
}

#[test]
fn a_removal_may_be_business_and_is_neither_a_delete_nor_a_finding() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [ONE, TWO, ("2", r#"{"id": 2, "n": 19, "operation": "remove"}"#)];
    let sink = Sink::new("stock_removal", &database, COLUMNS, &records, "(1, 10)")?;
    assert_eq!(sink.brief("")?, "inconclusive records keys");
    assert_eq!(sink.brief("--guess-deletes false")?, "different, missing 2");
    assert_eq!(sink.brief("--delete-when value:/operation=remove")?, "equal");
    Ok(())
}

#[test]
fn a_version_that_begins_again_or_is_zero_hides_no_delete() -> Result<()> {
    let database = Database::sqlite()?;
    let (columns, fifth) = ("id INTEGER PRIMARY KEY, v INTEGER", ("1", r#"{"id": 1, "v": 5}"#));
    let zero = [fifth, ("1", r#"{"id": 1, "v": 0, "__deleted": "true"}"#)];
    let sink = Sink::new("zero_version", &database, columns, &zero, "(1, 5)")?;
    assert_eq!(sink.brief("--version-column v")?, "different, unexpected 1 not_deleted");
    let again = [fifth, ("1", r#"{"id": 1, "v": 5, "op": "d"}"#), ("1", r#"{"id": 1, "v": 1}"#)];
    let sink = Sink::new("version_again", &database, columns, &again, "")?;
    assert_eq!(sink.brief("--version-column v")?, "inconclusive keys");
    database.sql("INSERT INTO version_again VALUES (1, 1)")?;
    assert_eq!(sink.brief("--version-column v")?, "inconclusive keys");
    Ok(())
}

#[test]
fn a_delete_that_names_its_row_needs_no_kafka_key() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("event-1", ONE.1), ("event-2", TWO.1), ("event-3", r#"{"id": 1, "op": "d"}"#)];
    let sink = Sink::new("deleted_by_event", &database, COLUMNS, &records, "(1, 10), (2, 20)")?;
    assert_eq!(sink.brief("--key id")?, "different, unexpected 2 not_deleted");
    Ok(())
}
