//! Reads a result from PostgreSQL, with every value as text, so that no decimal passes through a float.

use std::time::Duration;

use futures_util::TryStreamExt;
use kvouch_net::postgres::Endpoint;
use kvouch_net::with_causes;
use tokio_postgres::types::private::BytesMut;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::numbered_parameters::numbered;
use crate::rows::value_of;
use crate::value::{self, Cell, Column, Heading};
use crate::{Parameters, QueryError, Rows};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A parameter that the server reads as whatever type the query needs.
#[derive(Debug)]
pub(crate) struct Literal<'a>(pub Option<&'a str>);

impl ToSql for Literal<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        self.0.to_sql(&Type::TEXT, out)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

pub(crate) struct Raw<'a>(pub &'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Failure> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// A column's type, and the expression that writes it as an export would.
fn declared(of: &Type, column: &str) -> (value::Type, String) {
    let kind = match *of {
        Type::BOOL => return (value::Type::Boolean, format!("{column}::int::text")),
        Type::MONEY => return (value::Type::Money, format!("{column}::numeric::text")),
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID | Type::NUMERIC => value::Type::Decimal,
        Type::FLOAT4 => value::Type::Float32,
        Type::FLOAT8 => value::Type::Float64,
        Type::TEXT | Type::VARCHAR | Type::NAME => value::Type::Text,
        Type::BPCHAR => value::Type::PaddedText,
        Type::JSON | Type::JSONB => value::Type::Json,
        Type::BYTEA => value::Type::Bytes,
        Type::UUID => value::Type::Uuid,
        Type::TIME => value::Type::TimeOfDay,
        Type::DATE => value::Type::Date,
        Type::TIMESTAMP => value::Type::LocalTime,
        Type::TIMESTAMPTZ => value::Type::Instant,
        // A cast may write more than an export does, as it adds /32 to an address.
        _ => return (value::Type::Text, format!("CASE WHEN num_nulls({column}) = 0 THEN format('%s', {column}) END")),
    };
    (kind, format!("{column}::text"))
}

impl From<tokio_postgres::Error> for QueryError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Failed(match error.as_db_error() {
            // The messages of these classes quote the value at fault.
            Some(error) if ["22", "P0"].contains(&&error.code().code()[..2]) => {
                format!("a value made it fail, with SQLSTATE {}", error.code().code())
            }
            Some(error) => error.message().into(),
            None => with_causes(&error),
        })
    }
}

/// A transaction that can't write, and sees one snapshot.
pub(crate) async fn session(url: &str, timeout: Option<Duration>) -> Result<tokio_postgres::Client, QueryError> {
    let database = Endpoint::parse(url)?;
    let unreachable = |error| QueryError::Unreachable { server: database.name.clone(), cause: with_causes(&error) };
    let client = database.connect().await.map_err(unreachable)?;
    // The server ends the query itself, a little after we have given up.
    let limit = timeout.map(|timeout| {
        format!("SET LOCAL statement_timeout = {};", (timeout.as_millis() + 1000).min(i32::MAX as u128))
    });
    let settings = format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; {} SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 1; SET LOCAL bytea_output = 'hex'",
        limit.unwrap_or_default()
    );
    client.batch_execute(&settings).await?;
    Ok(client)
}

pub(crate) async fn read<R: Rows>(
    url: &str,
    sql: &str,
    parameters: &Parameters,
    timeout: Duration,
    mut rows: R,
) -> Result<R, QueryError> {
    let (sql, names) = numbered(sql);
    let values = names.iter().map(|name| value_of(parameters, name).map(Literal)).collect::<Result<Vec<_>, _>>()?;
    let client = session(url, Some(timeout)).await?;
    let described = client.prepare(&sql).await?;
    if described.columns().is_empty() {
        return Err(QueryError::NotAQuery);
    }
    let (mut heading, mut aliases, mut texts) = (Heading::default(), Vec::new(), Vec::new());
    for (index, column) in described.columns().iter().enumerate() {
        aliases.push(format!("c{index}"));
        let (declared, text) = declared(column.type_(), &aliases[index]);
        heading.columns.push(Column { name: column.name().into(), declared });
        texts.push(text);
    }
    rows.begin(&heading)?;
    let wrapped = format!("SELECT {} FROM (\n{sql}\n) AS result ({})", texts.join(", "), aliases.join(", "));
    let statement = client.prepare_typed(&wrapped, described.params()).await?;
    let mut stream = std::pin::pin!(client.query_raw(&statement, values).await?);
    while let Some(row) = stream.try_next().await? {
        let cell =
            |index| Ok(row.try_get::<_, Option<Raw<'_>>>(index)?.map_or(Cell::NULL, |Raw(bytes)| Cell::value(bytes)));
        rows.row(&(0..row.len()).map(cell).collect::<Result<Vec<_>, QueryError>>()?);
    }
    Ok(rows)
}
