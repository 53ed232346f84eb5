//! Reads a table from MySQL or MariaDB.

use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};

use super::{ColumnDefault, Parameter, Reading, Relation, Shape, TableColumn, TableRows, quoted, subquery};
use crate::QueryError;
use crate::mysql::{declared, scalar, session};
use crate::value::{Printed, Scalar, Type};

const TABLE: &str =
    "SELECT table_schema, table_name, CAST(COALESCE(table_rows, 0) AS UNSIGNED) FROM information_schema.tables
    WHERE (table_schema = DATABASE() AND table_name = ?) OR CONCAT(table_schema, '.', table_name) = ?";
const COLUMNS: &str =
    "SELECT column_name, column_default, COALESCE(extra, ''), COALESCE(collation_name, ''), CAST(data_type AS CHAR)
    FROM information_schema.columns WHERE table_schema = ? AND table_name = ?";
const KEYS: &str = "SELECT index_name, column_name FROM information_schema.statistics
    WHERE table_schema = ? AND table_name = ? AND non_unique = 0 ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index";

pub(super) async fn describe(url: &str, relation: &Relation) -> Result<Shape, QueryError> {
    let (mut connection, mut shape) = (session(url, Some(super::DESCRIBE_TIME)).await?, Shape::default());
    let is_mariadb = connection.query_first("SELECT VERSION() LIKE '%MariaDB%'").await? == Some(true);
    let table = match relation {
        Relation::Query(sql) => {
            (shape.name, shape.from) = ("the query".into(), subquery(sql));
            None
        }
        Relation::Table(name) => {
            let found: Option<(String, String, u64)> = connection.exec_first(TABLE, (name, name)).await?;
            let (schema, table, rows) = found.ok_or_else(|| QueryError::NoTable(name.clone()))?;
            (shape.name, shape.estimated_rows) = (format!("{schema}.{table}"), rows);
            shape.from = [&schema, &table].map(|name| quoted(name, '`')).join(".");
            Some((schema, table))
        }
    };
    for column in connection.prep(format!("SELECT * FROM {}", shape.from)).await?.columns().iter() {
        let (name, mut declared) = (column.name_str(), declared(column));
        (declared.cuts_off_times, declared.cuts_down_numbers) = (is_mariadb, true);
        shape.columns.push(TableColumn::new(&name, declared, quoted(&name, '`')));
    }
    if let Some(table) = table {
        add_declarations(&mut connection, table, is_mariadb, &mut shape).await?;
    }
    connection.disconnect().await.ok();
    Ok(shape)
}

async fn add_declarations(
    connection: &mut Conn,
    table: (String, String),
    is_mariadb: bool,
    shape: &mut Shape,
) -> Result<(), QueryError> {
    for (name, default, extra, collation, kind) in
        connection.exec::<(String, Option<String>, String, String, String), _, _>(COLUMNS, table.clone()).await?
    {
        let Some(index) = shape.position(&name) else { continue };
        shape.columns[index].merges = collation.ends_with("_ci");
        // MariaDB sends a UUID as text.
        match &*kind {
            "uuid" => shape.columns[index].declared = Type::Uuid.into(),
            "enum" | "set" => shape.columns[index].declared.printed = Some(Printed::Members),
            _ => {}
        }
        // MariaDB shows a default as SQL, and MySQL shows a constant as it is.
        shape.columns[index].default = match default {
            _ if extra.contains("auto_increment") || extra.contains("GENERATED") => ColumnDefault::Generated,
            Some(sql) if is_mariadb => ColumnDefault::of(&sql),
            text => text.map(ColumnDefault::Constant).unwrap_or_default(),
        };
    }
    shape.set_keys(&connection.exec(KEYS, table).await?);
    Ok(())
}

/// A number that is bound as text may be compared as a float, and so miss its row.
fn bound(Parameter { declared, text }: Parameter) -> Value {
    match declared.kind {
        Type::Decimal => text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::UInt)).unwrap_or(text.into()),
        Type::Bytes => hex::decode(text.trim_start_matches("\\x")).unwrap_or_default().into(),
        Type::Instant => text.trim_end_matches('Z').into(),
        _ => text.into(),
    }
}

pub(super) async fn read<R: TableRows>(
    url: &str,
    timeout: Option<Duration>,
    mut reading: Reading<R>,
) -> Result<R, QueryError> {
    let (mut connection, mut text) = (session(url, timeout).await?, String::new());
    for (sql, parameters) in std::mem::take(&mut reading.statements) {
        let mut rows = connection.exec_iter(sql, Vec::from_iter(parameters.into_iter().map(bound))).await?;
        while let Some(row) = rows.next().await? {
            for (index, column) in reading.columns.iter().enumerate() {
                let value = match (row.as_ref(index), scalar(row.as_ref(index), &column.declared, &mut text)) {
                    // A lenient server stores a date of zeros for a value that it can't read, and queries don't take it for NULL.
                    (Some(Value::Date(..)), Scalar::Null) => Scalar::Text(column.declared.zero_date()),
                    (_, value) => value,
                };
                column.declared.spell(value, &mut reading.row);
            }
            if let Some(pause) = reading.end_row() {
                tokio::time::sleep(pause).await;
            }
        }
    }
    connection.disconnect().await.ok();
    Ok(reading.rows)
}
