//! When a row has its record's value.

use anyhow::Result;

use super::{COLUMNS, Database, ONE, Sink};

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
    database.sql("UPDATE spans SET span = '423 days 4.5 seconds' WHERE id = 2")?;
    assert_eq!(sink.brief("")?, "different, different 1 span, different 3 span at");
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
fn a_time_that_an_earlier_record_has_is_no_default() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("1", r#"{"id": 1, "n": 1, "paid": "2026-01-01T00:00:00Z"}"#), ("1", r#"{"id": 1, "n": 1}"#)];
    let columns = format!("{COLUMNS}, paid DATETIME DEFAULT CURRENT_TIMESTAMP");
    let sink = Sink::new("kept_time", &database, &columns, &records, "(1, 1, '2026-01-01T00:00:00Z')")?;
    assert_eq!(sink.brief("--partial-updates false")?, "different, stale 1");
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

#[test]
fn a_number_or_a_date_that_a_lenient_mariadb_has_altered_names_the_cause() -> Result<()> {
    let database = Database::Mysql(kvouch_testbed::Mysql::start_mariadb()?);
    let sink =
        Sink::new("cut_down", &database, "id int PRIMARY KEY, n tinyint", &[("1", r#"{"id": 1, "n": 300}"#)], "")?;
    database.sql("INSERT IGNORE INTO cut_down VALUES (1, 300)")?;
    assert_eq!(sink.brief("")?, "different, different 0 rounded n");
    let records = [("1", r#"{"id": 1, "paid": null}"#), ("2", r#"{"id": 2, "paid": "0000-00-00 00:00:00"}"#)];
    let sink = Sink::new("zero_date", &database, "id int PRIMARY KEY, paid datetime", &records, "")?;
    database.sql("INSERT IGNORE INTO zero_date VALUES (1, ''), (2, '')")?;
    assert_eq!(sink.brief("")?, "different, different 0 null paid");
    Ok(())
}

#[test]
fn a_zero_time_is_not_what_a_default_of_now_makes() -> Result<()> {
    let database = Database::sqlite()?;
    let records = [("1", r#"{"id": 1, "n": 1}"#), ("2", r#"{"id": 2, "n": 2, "paid": "2026-01-01T00:00:00Z"}"#)];
    let columns = format!("{COLUMNS}, paid DATETIME DEFAULT CURRENT_TIMESTAMP");
    let sink = Sink::new("zero_time", &database, &columns, &records, "(1, 1, '1970-01-01'), (2, 2, '2026-01-01')")?;
    assert_eq!(sink.brief("")?, "different, different 0 absent paid");
    Ok(())
}
