//! A table equals its own exports, and differs from them once a cell changes.

use anyhow::{Context, Result};
use kvouch_testbed::Postgres;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rusqlite::types::Value as Sqlite;
use serde_json::{Value, json};

use super::incident::{Incident, changed};
use crate::harness::{HOLDS, INCONCLUSIVE, VIOLATION};

const TABLES: usize = 3;
const ROWS: usize = 30;
const TEXT: &str = "[ab ,;\"'\\\\\n é0+.-]{0,5}|NULL|null|\\+1555010[0-9]|00[0-9]|1e[0-9]|1\\.[0-9]0|2026-01-0[1-9]";
const DAY: &str = "(19[7-9][0-9]|20[0-9]{2})-0[1-9]-[12][0-8]";
const TIME: &str = "[01][0-9]:[0-5][0-9]:[0-5][0-9](\\.[0-9]{1,6})?";
const UUID: &str = "[0-9A-F]{8}-0000-4000-8000-[0-9a-f]{12}";

/// Each column's type, the pattern of its literals, and the type of its copy in SQLite. The first five are the key.
fn columns() -> Vec<(&'static str, String, &'static str)> {
    let (local, zoned) = (format!("{DAY} {TIME}"), format!("{DAY} {TIME}[+-]0[0-9]|9999-12-31 10:59:59Z|infinity"));
    let all = [
        ("numeric(12,2)", "[1-9][0-9]{0,8}\\.[0-9]0", "TEXT"),
        ("timestamp(3)", &local, "TEXT"),
        ("uuid", UUID, "TEXT"),
        ("timestamptz", &zoned, "TEXT"),
        ("text", TEXT, "TEXT"),
        ("text", TEXT, "TEXT"),
        ("varchar(20)", TEXT, "TEXT"),
        ("char(4)", "[ab0]{0,4}", "TEXT"),
        ("smallint", "-?[0-9]{1,4}", "INTEGER"),
        ("bigint", "-?[1-8][0-9]{0,18}", "INTEGER"),
        ("numeric", "-?[0-9]{1,30}\\.[0-9]{0,20}|NaN", "TEXT"),
        ("numeric(9,3)", "[1-9]\\.000", "TEXT"),
        ("money", "-?[0-9]{1,9}\\.[0-9]{2}", "TEXT"),
        ("real", "-?[1-9]\\.[0-9]{1,7}e-?[0-2][0-9]|Infinity", "REAL"),
        ("float8", "-?[1-9]\\.[0-9]{1,17}e-?[0-2][0-9]{2}|0\\.1", "REAL"),
        ("boolean", "true|false", "INTEGER"),
        ("date", DAY, "TEXT"),
        ("time", TIME, "TEXT"),
        ("timestamp", &local, "TEXT"),
        ("timestamptz", &zoned, "TEXT"),
        ("interval", "[0-9]{1,2} days [0-9]{1,3} minutes", "TEXT"),
        ("jsonb", r#"\{"b": [1-9][0-9]{20}, "a": \[1\.[0-9]0, "é", null\]\}|null|"x""#, "TEXT"),
        ("json", r#"\{ "b":[1-9], "a":true\}"#, "TEXT"),
        ("bytea", "\\\\x([0-9a-f]{2}){0,4}", "BLOB"),
        ("inet", "10\\.0\\.0\\.[1-9](/24)?", "TEXT"),
        ("int[]", "\\{[0-9](,[0-9]){0,2}\\}", "TEXT"),
    ];
    all.into_iter().map(|(kind, pattern, copy)| (kind, pattern.to_owned(), copy)).collect()
}

fn literal(pattern: &str, runner: &mut TestRunner) -> Result<String> {
    let text = prop::option::weighted(0.85, prop::string::string_regex(pattern)?);
    let text = text.new_tree(runner).ok().context("no value fits")?.current();
    Ok(text.map_or("NULL".into(), |text| format!("'{}'", text.replace('\'', "''"))))
}

/// As an application would copy it: in JSON's spellings, and SQLite's own types.
fn copy_to_sqlite(postgres: &Postgres, incident: &Incident) -> Result<()> {
    let as_text = |(index, (kind, ..)): (usize, &(&str, String, &str))| match *kind {
        "money" => format!("c{index}::numeric::text"),
        "boolean" => format!("c{index}::int::text"),
        "bytea" => format!("encode(c{index}, 'hex')"),
        "uuid" => format!("upper(c{index}::text)"),
        "jsonb" => format!("jsonb_pretty(c{index})"),
        "json" | "int[]" => format!("c{index}::text"),
        _ => format!("to_json(c{index}) #>> '{{}}'"),
    };
    let (columns, copy) = (columns(), rusqlite::Connection::open(incident.files.path("copy.db"))?);
    let texts = Vec::from_iter(columns.iter().enumerate().map(as_text)).join(", ");
    let rows: Vec<Vec<Option<String>>> =
        serde_json::from_str(&postgres.sql(&format!("SELECT json_agg(json_build_array(id::text, {texts})) FROM t"))?)?;
    let declared =
        Vec::from_iter(columns.iter().enumerate().map(|(index, (.., kind))| format!("c{index} {kind}"))).join(", ");
    copy.execute_batch(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id INTEGER, {declared})"))?;
    for row in rows {
        let value = |(text, kind): (Option<String>, &str)| {
            anyhow::Ok(match (text, kind) {
                (None, _) => Sqlite::Null,
                (Some(text), "REAL") => Sqlite::Real(text.parse()?),
                (Some(hex), "BLOB") => Sqlite::Blob(copy.query_row("SELECT unhex(?)", [hex], |row| row.get(0))?),
                (Some(text), _) => Sqlite::Text(text),
            })
        };
        let kinds = ["INTEGER"].into_iter().chain(columns.iter().map(|(.., kind)| *kind));
        let values = row.into_iter().zip(kinds).map(value).collect::<Result<Vec<_>>>()?;
        copy.execute(
            &format!("INSERT INTO t VALUES ({})", vec!["?"; values.len()].join(", ")),
            rusqlite::params_from_iter(values),
        )?;
    }
    Ok(())
}

#[test]
fn a_table_equals_its_csv_export_and_its_copy_in_sqlite_until_any_cell_changes() -> Result<()> {
    let (incident, postgres, columns) = (Incident::new("typed-tables", 1)?, Postgres::start()?, columns());
    postgres.sql("ALTER DATABASE postgres SET timezone = 'Asia/Kolkata'")?;
    let against = |expected: Value| {
        let actual = json!({ "database": "pg", "query": "SELECT * FROM t" });
        json!({ "key": ["id", "c0", "c1", "c2", "c3", "c4"], "expected": expected, "actual": actual })
    };
    incident.configure(json!({
        "databases": { "pg": postgres.url(), "lite": "sqlite:copy.db" },
        "checks": { "csv": against(json!({ "file": "t.csv" })), "lite": against(json!({ "database": "lite", "query": "SELECT * FROM t" })) },
    }))?;
    incident.start(
        "run",
        1,
        json!({ "/reconciliation/checks": ["csv", "lite"], "waive": { "state": "the keys are made up" } }),
    )?;
    incident.apply("run", 0..1)?;
    let results = |code| {
        let checks = incident.ask(code, "verdict run")?["checks"].take();
        anyhow::Ok([checks[0]["result"].clone(), checks[1]["result"].clone()])
    };
    let mut runner =
        TestRunner::new(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() });
    for table in 0..TABLES {
        let declared =
            Vec::from_iter(columns.iter().enumerate().map(|(index, (kind, ..))| format!("c{index} {kind}"))).join(", ");
        let mut sql = format!("DROP TABLE IF EXISTS t, kept; CREATE TABLE t (id int, {declared});");
        for id in 0..ROWS {
            let row =
                columns.iter().map(|(_, pattern, _)| literal(pattern, &mut runner)).collect::<Result<Vec<_>>>()?;
            sql += &format!("INSERT INTO t VALUES ({id}, {});", row.join(", "));
        }
        postgres.sql(&format!("{sql} CREATE TABLE kept AS TABLE t"))?;
        incident.files.write("t.csv", postgres.sql("COPY t TO STDOUT WITH (FORMAT csv, HEADER)")?)?;
        copy_to_sqlite(&postgres, &incident)?;
        assert_eq!(results(HOLDS)?, ["pass", "pass"]);
        for (index, (kind, pattern, _)) in columns.iter().enumerate() {
            let (id, compared) = ((index + 7 * table) % ROWS, if *kind == "json" { "jsonb" } else { kind });
            let mut change = || {
                let value = literal(pattern, &mut runner)?;
                let sql = format!(
                    "UPDATE t SET c{index} = {value} WHERE id = {id} AND c{index}::{compared} IS DISTINCT FROM {value}::{compared}"
                );
                anyhow::Ok(postgres.sql(&sql)?.contains("UPDATE 1"))
            };
            while !change()? {}
            assert_eq!(results(VIOLATION)?, ["fail", "fail"], "{kind}");
            postgres.sql("TRUNCATE t; INSERT INTO t TABLE kept")?;
        }
    }
    Ok(())
}

#[test]
fn a_file_as_people_save_it_is_read_rightly_or_says_why_not() -> Result<()> {
    let (incident, postgres) = (Incident::new("typed-files", 1)?, Postgres::start()?);
    let configure = |rows: &str, settings: Value| {
        let actual = json!({ "database": "pg", "query": format!("SELECT * FROM (VALUES {rows}) AS t (k, v)") });
        let check = json!({ "key": "k", "expected": changed(json!({ "file": "t.csv" }), settings), "actual": actual });
        incident.configure(json!({ "databases": { "pg": postgres.url() }, "checks": { "file": check } }))
    };
    let (none, comma) = (json!({}), json!({ "decimal_mark": "comma" }));
    let cases = [
        // the file, the table, the file's settings, the exit code, part of the reason
        ("k,v\na,+15550100\n", "('a', '15550100')", &none, VIOLATION, ""),
        ("k,v\na,\"\"\n", "('a', NULL::text)", &none, VIOLATION, ""),
        ("k,v\na,\n", "('a', '')", &none, VIOLATION, ""),
        ("\"k\",\"v\"\n\"a\",\"\"\n", "('a', NULL::text)", &none, INCONCLUSIVE, "quotes every field"),
        ("\"k\",\"v\"\n\"a\",\"\"\n", "('a', '')", &none, HOLDS, ""),
        ("k,v\na,NULL\nb,\\N\n", "('a', NULL::int), ('b', NULL)", &none, HOLDS, ""),
        ("k;v\na;5.000\nb;1,5\n", "('a', 5.000), ('b', 1.5)", &none, VIOLATION, "1 mismatch"),
        ("k;v\na;5.000\nb;1,5\n", "('a', 5000), ('b', 1.5)", &none, HOLDS, ""),
        ("k;v\na;5.000\n", "('a', 5)", &none, INCONCLUSIVE, "`decimal_mark`"),
        ("k;v\na;5.000\n", "('a', 5000)", &comma, HOLDS, ""),
        ("k,v\n7.50,1\n", "(7.5, 1)", &none, HOLDS, ""),
        ("k,v\n2026-02-03 09:00:00.000,1\n", "(TIMESTAMP '2026-02-03 09:00', 1)", &none, HOLDS, ""),
        ("k,v\na,9999-12-31T23:59:59Z\n", "('a', TIMESTAMPTZ '9999-12-31 23:59:59Z')", &none, HOLDS, ""),
        ("k,v\na,\"1,234.75\"\n", "('a', 1234.75)", &none, HOLDS, ""),
        ("k,v\na,13/01/2026\nb,1/2/2026\n", "('a', DATE '2026-01-13'), ('b', '2026-02-01')", &none, HOLDS, ""),
        ("k,v\nb,1/2/2026\n", "('b', DATE '2026-02-01')", &none, INCONCLUSIVE, "`date_order`"),
        (
            "k,v\nb,1/2/2026 1:05 PM\n",
            "('b', TIMESTAMP '2026-01-02 13:05')",
            &json!({ "date_order": "month_first" }),
            HOLDS,
            "",
        ),
        ("k,v\na,2026-01-02 10:00\n", "('a', TIMESTAMPTZ '2026-01-02 09:00Z')", &none, INCONCLUSIVE, "`time_zone`"),
        (
            "k,v\na,2026-01-02 10:00\n",
            "('a', TIMESTAMPTZ '2026-01-02 09:00Z')",
            &json!({ "time_zone": "Europe/Berlin" }),
            HOLDS,
            "",
        ),
        ("v, k\nx, a\ny, \"b, c\"\n", "('a', 'x'), ('b, c', 'y')", &none, HOLDS, ""),
        ("k,v\na,1\nb,2\nTotal,3\n", "('a', 1), ('b', 2)", &none, INCONCLUSIVE, "totals"),
        ("k,v\na,5 EUR\n", "('a', 5)", &none, INCONCLUSIVE, "column `v` has a value that is not a number"),
        ("k,v\na,\"1\nb,2\n", "('a', 1)", &none, INCONCLUSIVE, "line 2 has a quote"),
    ];
    for (number, (file, rows, settings, code, reason)) in cases.into_iter().enumerate() {
        let run = format!("run-{number}");
        configure(rows, settings.clone())?;
        incident.files.write("t.csv", file)?;
        incident.start(
            &run,
            1,
            json!({ "/reconciliation/checks": ["file"], "waive": { "state": "the keys are made up" } }),
        )?;
        incident.apply(&run, 0..1)?;
        let verdict = incident.ask(code, &format!("verdict {run}")).context(file)?;
        assert!(verdict["checks"][0]["reason"].to_string().contains(reason), "{file}");
    }
    Ok(())
}
