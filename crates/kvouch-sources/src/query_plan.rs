//! Asks a database what a query reads. That shows a join, and two queries that a copied URL points at one table.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rusqlite::types::Value;
use tokio_postgres::Column;

use crate::database::Kind;
use crate::numbered_parameters::numbered;
use crate::postgres::{self, Literal};
use crate::rows::value_of;
use crate::{Parameters, Query, QueryError, sqlite};

/// What a database would do for a query.
pub struct Plan {
    database: String,
    steps: String,
    /// The names of the tables that it reads. Only PostgreSQL gives them.
    tables: BTreeSet<String>,
    /// By column of the result: the table and the column that it is taken from, if it is not computed.
    origins: BTreeMap<String, Option<(u32, i16)>>,
}

impl Plan {
    /// The conditions of a plan from PostgreSQL.
    fn conditions(&self) -> Vec<&str> {
        self.steps.lines().map(str::trim).filter(|line| line.contains("Filter:") || line.contains("Cond:")).collect()
    }

    /// The names of the columns, tables and functions in the result of a plan from PostgreSQL.
    fn output_names(&self) -> BTreeSet<&str> {
        let lines = self.steps.lines().map(str::trim).skip_while(|line| !line.starts_with("Output:")).skip(1);
        let words = lines
            .take_while(|line| line.starts_with('-'))
            .flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_'));
        words.filter(|word| !word.is_empty()).collect()
    }

    /// Whether this computes its result from the very rows and columns that the other returns, as a sum or a view may.
    fn derives_from(&self, other: &Self) -> bool {
        self.tables.len() == 1
            && self.tables == other.tables
            && self.conditions() == other.conditions()
            && self.output_names().is_superset(&other.output_names())
    }

    /// Whether both are one plan, read the same cells, or take values from the same columns while one only joins a further table.
    /// `key` names the columns that are not values.
    pub fn repeats(&self, other: &Self, key: &[String]) -> bool {
        let is_value = |name: &String| !key.iter().any(|key| key.eq_ignore_ascii_case(name));
        let values = Vec::from_iter(self.origins.iter().filter(|(name, _)| is_value(name)));
        let is_same =
            |(name, origin): &(&String, &Option<_>)| origin.is_some() && other.origins.get(*name) == Some(origin);
        // Two joins may well share a column of a third table.
        let has_same_values = match self.tables.len().min(other.tables.len()) {
            1 => values.iter().any(is_same),
            _ => !values.is_empty() && values.iter().all(is_same),
        };
        self.database == other.database
            && (self.steps == other.steps
                || self.derives_from(other)
                || other.derives_from(self)
                || (has_same_values && self.tables != other.tables))
    }
}

impl Query {
    /// None for a query that reads no table or can't be explained, and in MySQL, whose plans do not show enough.
    pub async fn plan(&self, parameters: &Parameters) -> Option<Plan> {
        let explaining = async {
            match self.database.kind()? {
                Kind::Sqlite(path) => in_sqlite(path, self.statement()).await,
                Kind::Postgres(url) => in_postgres(url, self.statement(), parameters).await,
                Kind::Mysql(_) => Ok(None),
            }
        };
        tokio::time::timeout(self.timeout, explaining).await.ok()?.ok()?
    }

    /// A plan shows a join inside a view too.
    pub fn has_join(&self, plan: Option<&Plan>) -> bool {
        plan.is_some_and(|plan| plan.steps.contains("Join Type:"))
            || self.sql.split_whitespace().any(|word| word.eq_ignore_ascii_case("join"))
    }
}

async fn in_sqlite(path: &Path, sql: &str) -> Result<Option<Plan>, QueryError> {
    let (file, sql) = (path.canonicalize().ok(), format!("EXPLAIN {sql}"));
    let explain = move |connection: &rusqlite::Connection| {
        let (mut statement, mut plan) = (connection.prepare(&sql)?, String::new());
        let (columns, mut steps) = (statement.column_count(), statement.raw_query());
        while let Some(step) = steps.next()? {
            plan += &format!("{:?}", (0..columns).map(|index| step.get(index)).collect::<Result<Vec<Value>, _>>()?);
        }
        let (database, (tables, origins)) = (format!("{file:?}"), Default::default());
        Ok(plan.contains("OpenRead").then_some(Plan { database, steps: plan, tables, origins }))
    };
    sqlite::with_connection(path, explain).await
}

async fn in_postgres(url: &str, sql: &str, parameters: &Parameters) -> Result<Option<Plan>, QueryError> {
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
    // A table's schema is on the line after its name.
    let lines = Vec::from_iter(plan.lines().map(str::trim));
    let tables = BTreeSet::from_iter(
        lines.windows(2).filter(|pair| pair[0].starts_with("Relation Name:")).map(|pair| pair.concat()),
    );
    let origin = |column: &Column| (column.name().to_lowercase(), column.table_oid().zip(column.column_id()));
    let origins = client.prepare(&sql).await?.columns().iter().map(origin).collect();
    Ok((!tables.is_empty()).then(|| Plan {
        database: database.into(),
        steps: Vec::from_iter(steps).join("\n"),
        tables,
        origins,
    }))
}
