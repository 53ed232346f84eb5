//! Reads a table from SQLite. It enforces no type, so a column's declared name only says how its values are compared.

use std::path::Path;

use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, OptionalExtension, params_from_iter};

use super::{ColumnDefault, Parameter, Reading, Relation, Shape, TableColumn, TableRows, quoted, subquery};
use crate::QueryError;
use crate::sqlite::with_connection;
use crate::value::{ColumnType, Scalar, Type};

const TABLE: &str = "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name = ?1 COLLATE NOCASE";
const KEYS: &str = "SELECT 0, 0, 'primary', name, pk FROM pragma_table_info(?1) WHERE pk > 0
    UNION ALL SELECT 1, list.seq, list.name, part.name, part.seqno FROM pragma_index_list(?1) AS list, pragma_index_info(list.name) AS part
    WHERE list.\"unique\" AND NOT list.partial AND list.origin <> 'pk' ORDER BY 1, 2, 5";
const MERGING: &str = "SELECT part.name FROM pragma_index_list(?1) AS list, pragma_index_xinfo(list.name) AS part
    WHERE part.coll <> 'BINARY' AND part.name IS NOT NULL";

fn kind(declared: &str) -> Type {
    let kinds = [
        (&["BOOL"][..], Type::Boolean),
        (&["INT", "DEC", "NUM"], Type::Decimal),
        (&["REAL", "FLOA", "DOUB"], Type::Float64),
        (&["DATETIME", "TIMESTAMP"], Type::Instant),
        (&["DATE"], Type::Date),
        (&["TIME"], Type::TimeOfDay),
        (&["JSON"], Type::Json),
        (&["BLOB"], Type::Bytes),
        (&["CHAR", "CLOB", "TEXT"], Type::SqliteText),
    ];
    let found = kinds.iter().find(|(words, _)| words.iter().any(|word| declared.to_uppercase().contains(word)));
    found.map_or(Type::Undeclared, |(_, kind)| *kind)
}

pub(super) async fn describe(path: &Path, relation: Relation) -> Result<Shape, QueryError> {
    with_connection(path, move |connection| {
        let (name, from) = match &relation {
            Relation::Query(sql) => (None, subquery(sql)),
            Relation::Table(name) => {
                let found: Option<String> = connection.query_row(TABLE, [name], |row| row.get(0)).optional()?;
                let name = found.ok_or_else(|| QueryError::NoTable(name.clone()))?;
                (Some(name.clone()), quoted(&name, '"'))
            }
        };
        let column = |one: rusqlite::Column<'_>| {
            let kind = kind(one.decl_type().unwrap_or_default());
            // A `DATE` keeps a time of day too.
            let declared = ColumnType { scale: (kind == Type::Date).then_some(9), ..kind.into() };
            TableColumn::new(one.name(), declared, quoted(one.name(), '"'))
        };
        let columns = connection.prepare(&format!("SELECT * FROM {from}"))?.columns().map(column).collect();
        let mut shape = Shape { name: name.clone().unwrap_or("the query".into()), columns, from, ..Shape::default() };
        name.map_or(Ok(()), |name| add_declarations(connection, &name, &mut shape)).map(|()| shape)
    })
    .await
}

fn add_declarations(connection: &Connection, table: &str, shape: &mut Shape) -> Result<(), QueryError> {
    let mut keys = connection.prepare(KEYS)?;
    shape.set_keys(&keys.query_map([table], |row| Ok((row.get(2)?, row.get(3)?)))?.collect::<Result<Vec<_>, _>>()?);
    let merging: Vec<String> =
        connection.prepare(MERGING)?.query_map([table], |row| row.get(0))?.collect::<Result<_, _>>()?;
    let mut declarations = connection
        .prepare("SELECT dflt_value, pk = 1 AND upper(type) = 'INTEGER' FROM pragma_table_xinfo(?1) WHERE name = ?2")?;
    let has_row_id = shape.keys.first().is_some_and(|key| key.len() == 1);
    for column in &mut shape.columns {
        let (default, is_integer_key): (Option<String>, bool) =
            declarations.query_row([table, &column.name], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let default = default.as_deref().map(ColumnDefault::of).unwrap_or_default();
        column.default = if is_integer_key && has_row_id { ColumnDefault::Generated } else { default };
        column.merges = merging.contains(&column.name);
    }
    Ok(())
}

/// Where one value has several forms, a look-up could miss its row, and so fails.
fn bound(Parameter { declared, text }: &Parameter) -> Result<Value, QueryError> {
    match declared.kind {
        Type::Decimal | Type::SqliteText => Ok(Value::Text(text.clone())),
        _ => Err(QueryError::Failed("a key of this type can't be looked up".into())),
    }
}

pub(super) async fn read<R: TableRows>(path: &Path, mut reading: Reading<R>) -> Result<R, QueryError> {
    with_connection(path, move |connection| {
        connection.execute_batch("BEGIN")?;
        for (sql, parameters) in std::mem::take(&mut reading.statements) {
            let mut statement = connection.prepare(&sql)?;
            let mut rows =
                statement.query(params_from_iter(parameters.iter().map(bound).collect::<Result<Vec<_>, _>>()?))?;
            while let Some(row) = rows.next()? {
                for (index, column) in reading.columns.iter().enumerate() {
                    let value = match row.get_ref(index)? {
                        ValueRef::Null => Scalar::Null,
                        ValueRef::Integer(number) => Scalar::Whole(number),
                        ValueRef::Real(number) => Scalar::Float(number),
                        ValueRef::Text(bytes) => Scalar::stored_text(bytes, column.declared.kind),
                        ValueRef::Blob(bytes) => Scalar::Bytes(bytes),
                    };
                    column.declared.spell(value, &mut reading.row);
                }
                reading.end_row().into_iter().for_each(std::thread::sleep);
            }
        }
        Ok(reading.rows)
    })
    .await
}
