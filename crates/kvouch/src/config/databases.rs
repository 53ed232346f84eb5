//! The `databases` section, and the rows that other sections take from a database or a file.

use std::time::Duration;

use jiff::tz::TimeZone;
use kvouch_core::words;
use kvouch_engine::recovery::STORE;
use kvouch_sources::value::{DateOrder, DecimalMark, Notation};
use kvouch_sources::{Database, Query, Rowset};
use schemars::JsonSchema;
use serde::Deserialize;

use super::base::BaseConfig;
use super::value::{Interval, Value, get};
use crate::exit::Failure;

/// A CSV file, or a database and a query.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// A relative path starts at this file's folder.
    file: Option<Value<String>>,
    /// For a selector: whether it holds keyed hashes in place of keys.
    pub hashed: Option<bool>,
    /// One of `databases`, or kvouch for the store.
    database: Option<Value<String>>,
    /// SQL, which is run read-only.
    query: Option<String>,
    /// How long the query may take.
    timeout: Option<Value<Interval>>,
    /// For a side of a check: point or comma, where its numbers leave that open.
    decimal_mark: Option<Value<DecimalMark>>,
    /// For a side of a check: day_first or month_first, where its dates leave that open.
    date_order: Option<Value<DateOrder>>,
    /// For a side of a check: the zone of its times that have none.
    time_zone: Option<Value<TimeZone>>,
}

impl Source {
    pub fn notation(&self) -> Notation {
        Notation {
            decimal_mark: get(&self.decimal_mark),
            date_order: get(&self.date_order),
            time_zone: get(&self.time_zone),
        }
    }
}

impl BaseConfig {
    pub fn check_databases(&self) -> Result<(), Failure> {
        for (name, location) in &self.databases {
            let why = Database::at(location.value.reveal())
                .err()
                .map(|error| error.to_string())
                .or((name == STORE).then(|| "that name stands for the store".into()));
            why.map_or(Ok(()), |why| Err(self.refuse_in("database", name, &why)))?;
        }
        Ok(())
    }

    /// Without a `store`, that is not among the databases.
    pub fn rowset(&self, source: &Source, store: Option<&str>, timeout: Duration) -> Result<Rowset, String> {
        match (&source.file, &source.database, &source.query) {
            (Some(file), None, None) => Ok(Rowset::File(self.beside(&file.value))),
            (None, Some(database), Some(sql)) => {
                self.query(database, sql, store, get(&source.timeout).map_or(timeout, |span| span.0)).map(Rowset::Query)
            }
            _ => Err("give either a `file`, or a `database` and a `query`".into()),
        }
    }

    pub fn database(&self, name: &str) -> Option<Result<Database, kvouch_sources::QueryError>> {
        Some(Database::at(self.databases.get(name)?.value.reveal()).map(|database| match database {
            Database::Sqlite(path) => Database::Sqlite(self.beside(&path.to_string_lossy())),
            other => other,
        }))
    }

    pub fn query(
        &self,
        name: &Value<String>,
        sql: &str,
        store: Option<&str>,
        timeout: Duration,
    ) -> Result<Query, String> {
        let database = match (self.database(&name.value), store.filter(|_| name.value == STORE)) {
            (Some(database), _) => database.map_err(|error| error.to_string())?,
            (None, Some(store)) => Database::at(store).map_err(|error| error.to_string())?,
            (None, None) => {
                let known: Vec<&str> = self.databases.keys().map(String::as_str).chain(store.map(|_| STORE)).collect();
                let known = if known.is_empty() { "none".into() } else { words::list_all(known) };
                return Err(format!("there is no database `{}` for line {}: there is {known}", name.value, name.line));
            }
        };
        Ok(Query { name: name.value.clone(), database, sql: sql.into(), timeout })
    }
}
