//! What each database's types and collations do to a value.

use anyhow::Result;
use kvouch_testbed::{Mysql, Postgres};
use serde_json::json;

use super::{Database, Sink, brief};
use crate::harness::BAD_USAGE;

/// `value` is the record, `row` is how the database's own client writes it, and `changes` each spoil one column.
fn each_column_counts(
    name: &'static str,
    database: &Database,
    columns: &str,
    [value, row]: [&str; 2],
    changes: &[&str],
) -> Result<()> {
    let sink = Sink::new(name, database, columns, &[("1", value)], row)?;
    assert_eq!(sink.brief("")?, "equal");
    database.sql(&format!("UPDATE {name} SET {}", changes.join(", ")))?;
    let changed = changes.iter().filter_map(|change| change.split(' ').next());
    assert_eq!(sink.brief("")?, format!("different, different 0 {}", Vec::from_iter(changed).join(" ")));
    Ok(())
}

#[test]
fn postgres_types_are_read_in_binary() -> Result<()> {
    let database = Database::Postgres(Postgres::start()?);
    database.sql("CREATE TYPE state AS ENUM ('open', 'paid')")?;
    let columns =
        "id uuid PRIMARY KEY, big numeric, cents numeric(8, 2), weight real, paid boolean, day date, at timestamp(0),
                   doc jsonb, tags text[], state state, code char(5), small smallint";
    let value = r#"{"id": "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "big": 12345678901234567890.000001, "cents": "-0.125",
        "weight": 0.1, "paid": true, "day": "2026-02-28", "at": "2026-02-28T10:00:00.6Z", "doc": {"b": [1, 2.0], "a": null},
        "tags": ["x", "y z"], "state": "paid", "code": "ab", "small": -7}"#;
    let row = r#"('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 12345678901234567890.000001, -0.125, 0.1, true, '2026-02-28',
        '2026-02-28 10:00:00.6', '{"a":null,"b":[1,2.0]}', '{x,"y z"}', 'paid', 'ab', -7)"#;
    let changes = [
        "big = big + 0.000001",
        "cents = -0.11",
        "weight = 0.1001",
        "paid = false",
        "day = day + 1",
        "at = at + '1 s'",
        r#"doc = '{"b": [2, 1]}'"#,
        "tags = '{x}'",
        "state = 'open'",
        "code = 'aB'",
        "small = 7",
    ];
    each_column_counts("postgres_types", &database, columns, [value, row], &changes)?;

    let sink = Sink::new(
        "postgres_cut",
        &database,
        "id int PRIMARY KEY, note varchar(3), count int",
        &[("1", r#"{"id": 1, "note": "abcdef", "count": 1}"#), ("2", r#"{"id": 2, "note": "abc", "count": 2.4}"#)],
        "(1, 'abc', 1), (2, 'abc', 2.4)",
    )?;
    assert_eq!(sink.brief("")?, "different, different 0 truncated note, different 1 rounded count");
    let named =
        format!("reconcile -t postgres_cut --database {} --table x;DROP/**/TABLE/**/postgres_cut", database.url());
    assert_ne!(sink.kvouch(&named)?.code, 0);
    database.sql("SELECT FROM postgres_cut")
}

fn mysql_is_read([types, keys]: [&'static str; 2], database: &Database) -> Result<()> {
    let columns =
        "id BIGINT UNSIGNED PRIMARY KEY, cents DECIMAL(8, 2), weight FLOAT, paid BOOLEAN, day DATE, at DATETIME(3),
                   doc JSON, state ENUM('open', 'paid'), note TEXT";
    let value = r#"{"id": 18446744073709551615, "cents": 1.005, "weight": 0.1, "paid": true, "day": "2026-02-28",
        "at": 1772272800250, "doc": {"b": 1, "a": "é"}, "state": "paid", "note": "日本 🙂"}"#;
    let row = r#"(18446744073709551615, 1.005, 0.1, true, '2026-02-28', '2026-02-28 10:00:00.250', '{"a":"é","b":1}', 'paid', '日本 🙂')"#;
    let changes = [
        "cents = 1.03",
        "weight = 0.1001",
        "paid = false",
        "day = '2026-03-01'",
        "at = '2026-02-28 10:00:00.251'",
        "doc = '{}'",
        "state = 'open'",
        "note = '日本'",
    ];
    each_column_counts(types, database, columns, [value, row], &changes)?;

    let records = [("abc", r#"{"sku": "abc", "n": 1}"#), ("ABC", r#"{"sku": "ABC", "n": 2}"#)];
    let sink = Sink::new(
        keys,
        database,
        "sku VARCHAR(9) PRIMARY KEY, n INT",
        &records,
        "('abc', 1), ('ABC', 2) ON DUPLICATE KEY UPDATE n = 2",
    )?;
    assert_eq!(sink.brief("")?, "different, different 0 collation n, missing 1 collation");

    sink.files.write("truth.csv", "sku,n\nabc,2\nxyz,3\n")?;
    let query = |sql: String| json!({ "database": "shop", "query": sql });
    let checks = json!({
        "sides": { "key": "sku", "expected": { "file": "truth.csv" }, "actual": query(format!("SELECT * FROM {keys}")) },
        "writes": query(format!("DELETE FROM {keys}")),
    });
    sink.files
        .write("kvouch.yaml", json!({ "databases": { "shop": database.url() }, "checks": checks }).to_string())?;
    assert_eq!(brief(&sink.kvouch("--config kvouch.yaml reconcile writes -o json")?)?, "inconclusive rows");
    assert_eq!(brief(&sink.kvouch("--config kvouch.yaml reconcile sides -o json")?)?, "different, missing");
    assert!(sink.kvouch("--config kvouch.yaml reconcile typo")?.error(BAD_USAGE).contains("sides"));
    Ok(())
}

#[test]
fn mysql_types_and_collations_are_read_and_other_checks_use_it() -> Result<()> {
    mysql_is_read(["mysql_types", "mysql_keys"], &Database::Mysql(Mysql::start()?))
}

#[test]
fn mariadb_types_and_collations_are_read_and_other_checks_use_it() -> Result<()> {
    let database = Database::Mysql(Mysql::start_mariadb()?);
    let value = r#"{"id": "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "n": 1}"#;
    let row = "('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 1)";
    each_column_counts("mariadb_uuid", &database, "id UUID PRIMARY KEY, n INT", [value, row], &["n = 2"])?;
    mysql_is_read(["mariadb_types", "mariadb_keys"], &database)
}
