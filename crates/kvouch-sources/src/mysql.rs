//! Reads a result from MySQL or MariaDB, in a transaction that can't write.

use std::time::Duration;

use mysql_async::consts::ColumnType as Wire;
use mysql_async::prelude::Queryable;
use mysql_async::{Column as WireColumn, Conn, Params, Value};

use crate::numbered_parameters::numbered;
use crate::rows::value_of;
use crate::value::{Cell, Column, ColumnType, Heading, Packed, SECOND, Scalar, Type};
use crate::{Parameters, QueryError, Rows};

/// The character set that stands for bytes.
const BINARY: u16 = 63;
/// The session's character set takes up to this many bytes for a character.
const CHARACTER_BYTES: u32 = 4;

impl From<mysql_async::Error> for QueryError {
    fn from(error: mysql_async::Error) -> Self {
        Self::Failed(match error {
            // The messages of these classes can quote the value at fault.
            mysql_async::Error::Server(error)
                if ["22", "45", "HY"].iter().any(|class| error.state.starts_with(class)) =>
            {
                format!("it failed with error {} (SQLSTATE {})", error.code, error.state)
            }
            mysql_async::Error::Server(error) => error.message,
            mysql_async::Error::Io(error) => error.to_string(),
            _ => "the server's answer could not be read".into(),
        })
    }
}

pub(crate) async fn session(url: &str, timeout: Option<Duration>) -> Result<Conn, QueryError> {
    let database = kvouch_net::mysql::Endpoint::parse(url)?;
    let unreachable =
        |error: mysql_async::Error| QueryError::Unreachable { server: database.name.clone(), cause: error.to_string() };
    let mut connection = database.connect().await.map_err(unreachable)?;
    // The server ends the query itself, a little after we have given up. Each product has its own setting for that.
    if let Some(seconds) = timeout.map(|timeout| timeout.as_secs().min(1_000_000) + 2)
        && connection.query_drop(format!("SET max_execution_time = {seconds}000")).await.is_err()
    {
        connection.query_drop(format!("SET max_statement_time = {seconds}")).await?;
    }
    for setting in [
        "SET NAMES utf8mb4",
        "SET time_zone = '+00:00', net_write_timeout = 3600",
        "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
        "START TRANSACTION WITH CONSISTENT SNAPSHOT",
    ] {
        connection.query_drop(setting).await?;
    }
    Ok(connection)
}

pub(crate) fn declared(column: &WireColumn) -> ColumnType {
    let scaled = |kind: Type| ColumnType { scale: Some(column.decimals().into()), ..kind.into() };
    match column.column_type() {
        Wire::MYSQL_TYPE_FLOAT => Type::Float32.into(),
        Wire::MYSQL_TYPE_DOUBLE => Type::Float64.into(),
        Wire::MYSQL_TYPE_BIT => ColumnType { is_integer: true, ..scaled(Type::Decimal) },
        wire if wire.is_numeric_type() || wire == Wire::MYSQL_TYPE_YEAR => scaled(Type::Decimal),
        Wire::MYSQL_TYPE_DATE => Type::Date.into(),
        Wire::MYSQL_TYPE_TIME => scaled(Type::TimeOfDay),
        Wire::MYSQL_TYPE_DATETIME => scaled(Type::LocalTime),
        Wire::MYSQL_TYPE_TIMESTAMP => scaled(Type::Instant),
        Wire::MYSQL_TYPE_JSON => Type::Json.into(),
        Wire::MYSQL_TYPE_NULL => Type::Undeclared.into(),
        _ if column.character_set() == BINARY => Type::Bytes.into(),
        wire => {
            let kind = if wire == Wire::MYSQL_TYPE_STRING { Type::PaddedText } else { Type::Text };
            ColumnType { length: Some(column.column_length() / CHARACTER_BYTES), ..kind.into() }
        }
    }
}

/// A date of zeros is NULL, as MySQL's own drivers and Debezium read it.
pub(crate) fn scalar<'a>(value: Option<&'a Value>, declared: &ColumnType, text: &'a mut String) -> Scalar<'a> {
    let clock = |[hours, minutes, seconds]: [u8; 3], micros: u32| {
        ((i128::from(hours) * 60 + i128::from(minutes)) * 60 + i128::from(seconds)) * SECOND + i128::from(micros) * 1000
    };
    let mut number = |number: u64| *text = number.to_string();
    match value {
        None | Some(Value::NULL) => return Scalar::Null,
        Some(Value::Bytes(bits)) if declared.is_integer => {
            number(bits.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
        }
        Some(Value::UInt(whole)) => number(*whole),
        Some(Value::Bytes(bytes)) => return Scalar::stored_text(bytes, declared.kind),
        Some(Value::Int(whole)) => return Scalar::Whole(*whole),
        Some(Value::Float(float)) => return Scalar::Float((*float).into()),
        Some(Value::Double(float)) => return Scalar::Float(*float),
        Some(&Value::Date(year, month, day, hours, minutes, seconds, micros)) => {
            let date = jiff::civil::Date::new(year as i16, month as i8, day as i8).ok();
            let midnight = date.map(|date| date.duration_since(jiff::civil::date(1970, 1, 1)).as_nanos());
            return midnight
                .map_or(Scalar::Null, |nanos| Scalar::Nanos(nanos + clock([hours, minutes, seconds], micros)));
        }
        Some(&Value::Time(is_negative, days, hours, minutes, seconds, micros)) => {
            let nanos = i128::from(days) * 86_400 * SECOND + clock([hours, minutes, seconds], micros);
            return Scalar::Nanos(if is_negative { -nanos } else { nanos });
        }
    }
    Scalar::Number(text)
}

pub(crate) async fn read<R: Rows>(
    url: &str,
    sql: &str,
    parameters: &Parameters,
    timeout: Duration,
    mut rows: R,
) -> Result<R, QueryError> {
    let named = numbered(sql).1.into_iter().map(|name| Ok((name, Value::from(value_of(parameters, name)?))));
    let named = named.collect::<Result<Vec<_>, QueryError>>()?;
    let mut connection = session(url, Some(timeout)).await?;
    let statement = connection.prep(sql).await?;
    if statement.columns().is_empty() {
        return Err(QueryError::NotAQuery);
    }
    let mut result =
        connection.exec_iter(statement, if named.is_empty() { Params::Empty } else { named.into() }).await?;
    let types = Vec::from_iter(result.columns_ref().iter().map(declared));
    let column = |(column, declared): (&WireColumn, &ColumnType)| Column {
        name: column.name_str().into(),
        declared: declared.kind,
    };
    rows.begin(&Heading {
        columns: result.columns_ref().iter().zip(&types).map(column).collect(),
        ..Heading::default()
    })?;
    let (mut packed, mut digits) = (Vec::new(), String::new());
    while let Some(row) = result.next().await? {
        packed.clear();
        types
            .iter()
            .enumerate()
            .for_each(|(index, own)| own.spell(scalar(row.as_ref(index), own, &mut digits), &mut packed));
        let texts = Vec::from_iter(Packed::all(&packed).zip(&types).map(|(value, declared)| declared.text(value)));
        rows.row(&Vec::from_iter(
            texts.iter().map(|text| text.as_ref().map_or(Cell::NULL, |text| Cell::value(text.as_bytes()))),
        ));
    }
    connection.disconnect().await.ok();
    Ok(rows)
}
