//! Users' own databases, which are only ever read.

mod parameters;
mod postgres;
mod sqlite;

use std::path::PathBuf;
use std::time::Duration;

use kvouch_core::recovery::reconcile::Cell;
use kvouch_core::words;

#[derive(Clone)]
pub enum Database {
    Sqlite(PathBuf),
    /// A URL.
    Postgres(String),
}

/// A URL may hold a password.
impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Database")
    }
}

/// Is shown a result, row by row.
pub trait Rows: Send + 'static {
    fn begin(&mut self, columns: &[String]) -> Result<(), String>;
    fn row(&mut self, cells: &[Cell<'_>]);
}

/// Values for `:name` in a query.
pub type Parameters = Vec<(&'static str, Option<String>)>;

impl Database {
    /// `location` is as for a store.
    pub fn at(location: &str) -> Result<Self, String> {
        match location.split_once("://") {
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(location.into())),
            _ if !kvouch_net::postgres::is_path(location) => {
                Err("a database is sqlite:PATH, or a URL that starts with postgres://".into())
            }
            _ => Ok(Self::Sqlite(location.strip_prefix("sqlite:").unwrap_or(location).into())),
        }
    }

    /// No error quotes a value or a password.
    pub async fn query<R: Rows>(
        &self,
        sql: &str,
        parameters: &Parameters,
        timeout: Duration,
        rows: R,
    ) -> Result<R, String> {
        let sql = sql.trim().trim_end_matches(|c: char| c == ';' || c.is_whitespace());
        let asking = async {
            match self {
                Self::Sqlite(path) => sqlite::query(path, sql.into(), parameters.clone(), rows).await,
                Self::Postgres(url) => postgres::query(url, sql, parameters, timeout, rows).await,
            }
        };
        let late = |_| Err(format!("it did not finish within {}", words::duration(timeout.as_secs_f64())));
        tokio::time::timeout(timeout, asking).await.unwrap_or_else(late)
    }
}

fn value_of<'a>(parameters: &'a Parameters, name: &str) -> Result<Option<&'a str>, String> {
    let found = parameters.iter().find(|(known, _)| *known == name).map(|(_, value)| value.as_deref());
    let known = || {
        if parameters.is_empty() {
            "none".into()
        } else {
            words::list_all(parameters.iter().map(|(name, _)| format!(":{name}")))
        }
    };
    found.ok_or_else(|| format!("there is no parameter :{name}: this query has {}", known()))
}
