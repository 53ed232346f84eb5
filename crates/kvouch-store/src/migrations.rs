//! The tables, as a list of steps. A step that has been released never changes.

use crate::sql::{Statement, Value};

/// `SERIAL_KEY`, `BYTES`, `CLUSTERED` and `UNLOGGED` stand for what the two databases spell differently.
const MIGRATIONS: [&str; 7] = [
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
    include_str!("migrations/4.sql"),
    include_str!("migrations/5.sql"),
    include_str!("migrations/6.sql"),
    include_str!("migrations/7.sql"),
];
pub(crate) const LATEST: usize = MIGRATIONS.len();
/// Any number that no other program uses for an advisory lock.
const LOCK: i64 = 0x6b76_6f75_6368;

/// The tables of a store of this version, without the unlogged ones, whose rows need not last.
pub(crate) fn tables(version: usize) -> Vec<&'static str> {
    let definitions = MIGRATIONS.iter().take(version).flat_map(|script| script.split("CREATE TABLE ").skip(1));
    definitions.filter_map(|definition| definition.split_whitespace().next()).collect()
}

#[derive(Clone, Copy)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    /// Returns a row if the database has our tables.
    pub fn has_schema(self) -> Statement {
        let sql = match self {
            Self::Sqlite => "SELECT 1 FROM sqlite_master WHERE name = 'kvouch_schema'",
            Self::Postgres => "SELECT 1 WHERE to_regclass('kvouch_schema') IS NOT NULL",
        };
        Statement::once(sql, [])
    }

    /// The step to `version` from the one before.
    pub fn migration(self, version: usize) -> Vec<Statement> {
        let (spellings, lock) = match self {
            Self::Sqlite => (["INTEGER PRIMARY KEY AUTOINCREMENT", "BLOB", "WITHOUT ROWID", ""], None),
            Self::Postgres => {
                let lock = Statement::once("SELECT pg_advisory_xact_lock($1)", [Value::Int(LOCK)]);
                (["BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "BYTEA", "", "UNLOGGED"], Some(lock))
            }
        };
        let script = ["SERIAL_KEY", "BYTES", "CLUSTERED", "UNLOGGED"]
            .iter()
            .zip(spellings)
            .fold(MIGRATIONS[version - 1].to_owned(), |script, (word, own)| script.replace(word, own));
        let claim = Statement::once(
            "INSERT INTO kvouch_schema VALUES ($1) ON CONFLICT DO NOTHING RETURNING version",
            [Value::Int(version as i64)],
        );
        let schema = Statement::once("CREATE TABLE IF NOT EXISTS kvouch_schema (version BIGINT PRIMARY KEY)", []);
        let steps = script.split(';').map(str::trim).filter(|sql| !sql.is_empty()).map(|sql| Statement::once(sql, []));
        lock.into_iter().chain([schema, Statement { is_guard: true, ..claim }]).chain(steps).collect()
    }
}
