//! Reads a result from PostgreSQL, with every value as text, so that no decimal passes through a float.

use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use kvouch_core::recovery::reconcile::{Cell, CellKind};
use kvouch_net::postgres::Endpoint;
use kvouch_net::with_causes;
use tokio_postgres::types::private::BytesMut;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::numbered_parameters::numbered;
use crate::rows::value_of;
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

fn kind(of: &Type) -> CellKind {
    match *of {
        Type::INT2 | Type::INT4 | Type::INT8 | Type::NUMERIC | Type::FLOAT4 | Type::FLOAT8 => CellKind::Number,
        Type::BOOL => CellKind::Boolean,
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME => CellKind::Text,
        _ => CellKind::Loose,
    }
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
        rows.begin(&described.columns().iter().map(|column| column.name().into()).collect::<Vec<_>>())?;
        let kinds: Vec<CellKind> = described.columns().iter().map(|column| kind(column.type_())).collect();
        let list = |suffix: fn(CellKind) -> &'static str| {
            Vec::from_iter(kinds.iter().enumerate().map(|(index, kind)| format!("c{index}{}", suffix(*kind))))
                .join(", ")
        };
        let as_text = list(|kind| if kind == CellKind::Boolean { "::int::text" } else { "::text" });
        let wrapped = format!("SELECT {as_text} FROM (\n{sql}\n) AS result ({})", list(|_| ""));
        let statement = client.prepare_typed(&wrapped, described.params()).await?;
        let mut stream = std::pin::pin!(client.query_raw(&statement, values).await?);
        while let Some(row) = stream.try_next().await? {
            let cell = |(index, kind): (usize, &CellKind)| {
                Ok(row
                    .try_get::<_, Option<Raw<'_>>>(index)?
                    .map_or(Cell::NULL, |Raw(bytes)| Cell { kind: *kind, bytes }))
            };
            rows.row(&kinds.iter().enumerate().map(cell).collect::<Result<Vec<_>, QueryError>>()?);
        }
        Ok(rows)
    })
}
