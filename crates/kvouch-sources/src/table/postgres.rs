//! Reads a table from PostgreSQL in its binary format, which costs the server least.

use std::time::Duration;

use futures_util::TryStreamExt;
use tokio_postgres::Column;
use tokio_postgres::types::{Kind, Type as Pg};

use super::{ColumnDefault, Reading, Relation, Shape, TableColumn, TableRows, quoted, subquery};
use crate::QueryError;
use crate::postgres::{Literal, Raw, session};
use crate::value::{ColumnType, DAY, Printed, Scalar, Type};

/// PostgreSQL counts from 2000.
const EPOCH_NANOS: i128 = 10_957 * DAY;
/// A modifier of a number or a text has the size of a value's header added.
const HEADER_BYTES: i32 = 4;
/// A binary COPY begins with a signature, flags and the length of an extension.
const COPY_HEADER_BYTES: usize = 19;

const TABLE: &str =
    "SELECT c.oid, n.nspname::text, c.relname::text, greatest(c.reltuples, 0)::int8, row_security_active(c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = coalesce(to_regclass(quote_ident($1)), to_regclass($1))";
const COLUMNS: &str =
    "SELECT a.attname::text, CASE WHEN a.attidentity <> '' THEN 'identity' ELSE pg_get_expr(d.adbin, d.adrelid) END,
        coalesce(NOT c.collisdeterministic, false)
    FROM pg_attribute a LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    LEFT JOIN pg_collation c ON c.oid = a.attcollation WHERE a.attrelid = $1";
const KEYS: &str = "SELECT i.indexrelid::text, a.attname::text
    FROM pg_index i CROSS JOIN unnest(i.indkey) WITH ORDINALITY AS k (number, place)
    LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, k.number)
    WHERE i.indrelid = $1 AND i.indisunique AND i.indpred IS NULL AND k.place <= i.indnkeyatts
    ORDER BY i.indisprimary DESC, i.indexrelid, k.place";

fn column(of: &Column) -> TableColumn {
    let (name, modifier) = (quoted(of.name(), '"'), of.type_modifier());
    let size = u32::try_from(modifier - HEADER_BYTES).ok();
    let time =
        |kind: Type| (ColumnType { scale: Some(u32::try_from(modifier).unwrap_or(6)), ..kind.into() }, name.clone());
    let number = |scale: Option<u32>| ColumnType { scale, ..Type::Decimal.into() };
    let printed = |kind: Printed| (ColumnType { printed: Some(kind), ..Type::Text.into() }, format!("{name}::text"));
    let array = |kind: Type| {
        (ColumnType { printed: Some(Printed::Array(kind)), ..Type::Json.into() }, format!("to_json({name})::text"))
    };
    let (declared, selected) = match *of.type_() {
        Pg::BOOL => (Type::Boolean.into(), name),
        Pg::INT2 | Pg::INT4 | Pg::INT8 => (ColumnType { is_integer: true, ..number(Some(0)) }, name),
        // A negative scale has the eleventh bit set, and is not allowed for.
        Pg::NUMERIC => (number(size.map(|size| size & 0x7ff).filter(|scale| *scale < 0x400)), name),
        Pg::MONEY => (number(Some(2)), format!("{name}::numeric")),
        Pg::FLOAT4 => (Type::Float32.into(), name),
        Pg::FLOAT8 => (Type::Float64.into(), name),
        Pg::TEXT | Pg::VARCHAR | Pg::NAME => (ColumnType { length: size, ..Type::Text.into() }, name),
        Pg::BPCHAR => (ColumnType { length: size, ..Type::PaddedText.into() }, name),
        Pg::JSON | Pg::JSONB => (Type::Json.into(), format!("{name}::text")),
        Pg::BYTEA => (Type::Bytes.into(), name),
        Pg::UUID => (Type::Uuid.into(), name),
        Pg::DATE => (Type::Date.into(), name),
        Pg::TIME => time(Type::TimeOfDay),
        Pg::TIMESTAMP => time(Type::LocalTime),
        Pg::TIMESTAMPTZ => time(Type::Instant),
        Pg::INTERVAL => printed(Printed::Interval),
        Pg::INET | Pg::CIDR | Pg::MACADDR | Pg::MACADDR8 => printed(Printed::Address),
        Pg::TIMETZ => printed(Printed::ZonedTimeOfDay),
        Pg::BIT | Pg::VARBIT | Pg::POINT | Pg::LINE | Pg::LSEG | Pg::BOX | Pg::PATH | Pg::POLYGON | Pg::CIRCLE => {
            printed(Printed::Opaque)
        }
        _ if matches!(of.type_().kind(), Kind::Range(_) | Kind::Multirange(_)) => printed(Printed::Opaque),
        Pg::UUID_ARRAY => array(Type::Uuid),
        Pg::NUMERIC_ARRAY => array(Type::Decimal),
        Pg::TIMESTAMP_ARRAY => array(Type::LocalTime),
        Pg::TIMESTAMPTZ_ARRAY => array(Type::Instant),
        _ if matches!(of.type_().kind(), Kind::Array(_) | Kind::Composite(_)) || of.type_().name() == "hstore" => {
            (Type::Json.into(), format!("to_json({name})::text"))
        }
        _ => (Type::Text.into(), format!("CASE WHEN num_nulls({name}) = 0 THEN format('%s', {name}) END")),
    };
    TableColumn { merges: of.type_().name() == "citext", ..TableColumn::new(of.name(), declared, selected) }
}

pub(super) async fn describe(url: &str, relation: &Relation) -> Result<Shape, QueryError> {
    let (client, mut shape) = (session(url, Some(super::DESCRIBE_TIME)).await?, Shape::default());
    let id: Option<u32> = match relation {
        Relation::Query(sql) => {
            (shape.name, shape.from) = ("the query".into(), subquery(sql));
            None
        }
        Relation::Table(name) => {
            let row = client.query_opt(TABLE, &[name]).await?.ok_or_else(|| QueryError::NoTable(name.clone()))?;
            let names: [&str; 2] = [row.try_get(1)?, row.try_get(2)?];
            (shape.name, shape.from) = (names.join("."), names.map(|name| quoted(name, '"')).join("."));
            shape.estimated_rows = row.try_get::<_, i64>(3)?.unsigned_abs();
            shape.may_hide_rows = row.try_get(4)?;
            Some(row.try_get(0)?)
        }
    };
    shape.columns =
        client.prepare(&format!("SELECT * FROM {}", shape.from)).await?.columns().iter().map(column).collect();
    for row in client.query(COLUMNS, &[&id]).await? {
        if let Some(index) = shape.position(row.try_get(0)?) {
            shape.columns[index].default =
                row.try_get::<_, Option<&str>>(1)?.map(ColumnDefault::of).unwrap_or_default();
            shape.columns[index].merges |= row.try_get::<_, bool>(2)?;
        }
    }
    let parts = client.query(KEYS, &[&id]).await?.into_iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?)));
    shape.set_keys(&parts.collect::<Result<Vec<_>, QueryError>>()?);
    Ok(shape)
}

pub(super) async fn read<R: TableRows>(
    url: &str,
    timeout: Option<Duration>,
    mut reading: Reading<R>,
) -> Result<R, QueryError> {
    let (client, mut digits) = (session(url, timeout).await?, String::new());
    let damaged = || QueryError::Failed("the server has sent a value that is not of its type".into());
    for (sql, parameters) in std::mem::take(&mut reading.statements) {
        if parameters.is_empty() {
            // COPY takes no parameters, and costs less than a query on both ends. Each message is one row.
            let mut messages =
                std::pin::pin!(client.copy_out(&format!("COPY ({sql}) TO STDOUT (FORMAT binary)")).await?);
            let mut header = COPY_HEADER_BYTES;
            while let Some(message) = messages.try_next().await? {
                let tuple = message.get(std::mem::take(&mut header)..).and_then(<[u8]>::split_first_chunk);
                let (count, mut fields) = tuple.ok_or_else(damaged)?;
                if i16::from_be_bytes(*count) < 0 {
                    continue;
                }
                for column in &reading.columns {
                    let value = next_field(&mut fields).and_then(|bytes| scalar(&column.declared, bytes, &mut digits));
                    column.declared.spell(value.ok_or_else(damaged)?, &mut reading.row);
                }
                if let Some(pause) = reading.end_row() {
                    tokio::time::sleep(pause).await;
                }
            }
            continue;
        }
        let mut rows =
            std::pin::pin!(client.query_raw(&sql, parameters.iter().map(|one| Literal(Some(&one.text)))).await?);
        while let Some(row) = rows.try_next().await? {
            for (index, column) in reading.columns.iter().enumerate() {
                let bytes = row.try_get::<_, Option<Raw<'_>>>(index)?.map(|Raw(bytes)| bytes);
                column
                    .declared
                    .spell(scalar(&column.declared, bytes, &mut digits).ok_or_else(damaged)?, &mut reading.row);
            }
            if let Some(pause) = reading.end_row() {
                tokio::time::sleep(pause).await;
            }
        }
    }
    Ok(reading.rows)
}

#[inline]
fn next_field<'a>(fields: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let length = i32::from_be_bytes(fields.split_off(..4)?.try_into().ok()?);
    usize::try_from(length).map_or(Some(None), |length| fields.split_off(..length).map(Some))
}

#[inline]
fn scalar<'a>(declared: &ColumnType, bytes: Option<&'a [u8]>, digits: &'a mut String) -> Option<Scalar<'a>> {
    let Some(bytes) = bytes else { return Some(Scalar::Null) };
    let whole = || match *bytes {
        [a, b] => Some(i16::from_be_bytes([a, b]).into()),
        [a, b, c, d] => Some(i32::from_be_bytes([a, b, c, d]).into()),
        _ => bytes.try_into().ok().map(i64::from_be_bytes),
    };
    let time = |(least, most): (i64, i64), unit: i128| {
        Some(match whole()? {
            count if count == least => Scalar::Text("-infinity"),
            count if count == most => Scalar::Text("infinity"),
            count => Scalar::Nanos(i128::from(count) * unit + EPOCH_NANOS),
        })
    };
    Some(match declared.kind {
        Type::Boolean => Scalar::Boolean(bytes != [0]),
        Type::Decimal if declared.is_integer => Scalar::Whole(whole()?),
        Type::Decimal => Scalar::Number(numeric(bytes, digits)?),
        Type::Float32 => Scalar::Float(f32::from_be_bytes(bytes.try_into().ok()?).into()),
        Type::Float64 => Scalar::Float(f64::from_be_bytes(bytes.try_into().ok()?)),
        Type::Json => Scalar::Json(str::from_utf8(bytes).ok()?),
        Type::PaddedText => Scalar::Text(str::from_utf8(bytes).ok()?),
        Type::TimeOfDay => Scalar::Nanos(i128::from(whole()?) * 1000),
        Type::Date => time((i32::MIN.into(), i32::MAX.into()), DAY)?,
        Type::LocalTime | Type::Instant => time((i64::MIN, i64::MAX), 1000)?,
        _ => Scalar::Bytes(bytes),
    })
}

/// A `numeric` is the count of its digits, the weight of the first, a sign and a scale, and then digits in base 10,000.
fn numeric<'a>(bytes: &[u8], text: &'a mut String) -> Option<&'a str> {
    let ([_, weight, sign, _], digits) = bytes.as_chunks::<2>().0.split_first_chunk()?;
    let weight = i32::from(i16::from_be_bytes(*weight));
    text.clear();
    match u16::from_be_bytes(*sign) {
        0 => {}
        0x4000 => text.push('-'),
        0xd000 => return Some("Infinity"),
        0xf000 => return Some("-Infinity"),
        _ => return Some("NaN"),
    }
    let mut buffer = itoa::Buffer::new();
    for power in ((weight + 1 - digits.len() as i32).min(0)..=weight.max(0)).rev() {
        let digit = usize::try_from(weight - power).ok().and_then(|index| digits.get(index));
        let digit = u32::from(digit.map_or(0, |digit| u16::from_be_bytes(*digit)));
        text.push_str(if power == -1 { "." } else { "" });
        text.push_str(if power == weight.max(0) { buffer.format(digit) } else { &buffer.format(10_000 + digit)[1..] });
    }
    Some(text)
}
