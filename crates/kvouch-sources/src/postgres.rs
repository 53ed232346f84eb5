//! Reads a result from PostgreSQL, with every value as text, so that no decimal passes through a float.

use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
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
struct Literal<'a>(Option<&'a str>);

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

struct Raw<'a>(&'a [u8]);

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

pub(crate) fn read<'a, R: Rows>(
    url: &'a str,
    sql: &'a str,
    parameters: &'a Parameters,
    timeout: Duration,
    mut rows: R,
) -> BoxFuture<'a, Result<R, QueryError>> {
    Box::pin(async move {
        let (sql, names) = numbered(sql);
        let values = names.iter().map(|name| value_of(parameters, name).map(Literal)).collect::<Result<Vec<_>, _>>()?;
        let database = Endpoint::parse(url)?;
        let unreachable = |error| QueryError::Unreachable { server: database.name.clone(), cause: with_causes(&error) };
        let client = database.connect().await.map_err(unreachable)?;
        // The server ends the query itself, a little after we have given up.
        let millis = (timeout.as_millis() + 1000).min(i32::MAX as u128);
        let settings = format!(
            "BEGIN READ ONLY; SET LOCAL statement_timeout = {millis}; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 1; SET LOCAL bytea_output = 'hex'"
        );
        client.batch_execute(&settings).await?;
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
            let cell = |index| {
                Ok(row.try_get::<_, Option<Raw<'_>>>(index)?.map_or(Cell::NULL, |Raw(bytes)| Cell::value(bytes)))
            };
            rows.row(&(0..row.len()).map(cell).collect::<Result<Vec<_>, QueryError>>()?);
        }
        Ok(rows)
    })
}
