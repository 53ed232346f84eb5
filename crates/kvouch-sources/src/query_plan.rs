//! Asks the databases whether two queries read the very same rows, as when a copied URL points both at one table.

use std::path::Path;

use rusqlite::types::Value;

use crate::database::Kind;
use crate::numbered_parameters::numbered;
use crate::postgres::{self, Literal};
use crate::rows::value_of;
use crate::{Parameters, Query, QueryError, sqlite};

impl Query {
    /// True only if one database has one plan for both, and that reads a table. MySQL's plans do not show enough.
    pub async fn has_plan_of(&self, other: &Self, parameters: &Parameters) -> bool {
        let plans = async { tokio::join!(self.plan(parameters), other.plan(parameters)) };
        matches!(tokio::time::timeout(self.timeout, plans).await, Ok((Ok(Some(own)), Ok(Some(other)))) if own == other)
    }

    async fn plan(&self, parameters: &Parameters) -> Result<Option<String>, QueryError> {
        match self.database.kind()? {
            Kind::Sqlite(path) => in_sqlite(path, self.statement()).await,
            Kind::Postgres(url) => in_postgres(url, self.statement(), parameters).await,
            Kind::Mysql(_) => Ok(None),
        }
    }
}

async fn in_sqlite(path: &Path, sql: &str) -> Result<Option<String>, QueryError> {
    let (file, sql) = (path.canonicalize().ok(), format!("EXPLAIN {sql}"));
    let explain = move |connection: &rusqlite::Connection| {
        let (mut statement, mut plan) = (connection.prepare(&sql)?, format!("{file:?}"));
        let (columns, mut steps) = (statement.column_count(), statement.raw_query());
        while let Some(step) = steps.next()? {
            plan += &format!("{:?}", (0..columns).map(|index| step.get(index)).collect::<Result<Vec<Value>, _>>()?);
        }
        Ok(plan.contains("OpenRead").then_some(plan))
    };
    sqlite::with_connection(path, explain).await
}

async fn in_postgres(url: &str, sql: &str, parameters: &Parameters) -> Result<Option<String>, QueryError> {
    let (sql, names) = numbered(sql);
    let values = names.iter().map(|name| value_of(parameters, name).map(Literal)).collect::<Result<Vec<_>, _>>()?;
    let client = postgres::session(url, None).await?;
    // The time of its start tells a server from any other, and from a restored copy of itself, and needs no privilege.
    let database = client.query_one("SELECT pg_postmaster_start_time()::text || current_database()", &[]).await?;
    let values = Vec::from_iter(values.iter().map(|value| value as _));
    let plan = client.query_one(&format!("EXPLAIN (VERBOSE, COSTS OFF, FORMAT YAML) {sql}"), &values).await?;
    let (database, plan): (&str, &str) = (database.try_get(0)?, plan.try_get(0)?);
    let steps =
        plan.lines().filter(|line| !["Alias:", "Query Identifier:"].iter().any(|name| line.trim().starts_with(name)));
    Ok(plan.contains("Relation Name:").then(|| steps.chain([database]).collect()))
}
