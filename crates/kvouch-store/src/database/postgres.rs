//! Reads a result from PostgreSQL, with every value as text, so that no decimal passes through a float.

use std::time::Duration;

use futures_util::TryStreamExt;
use kvouch_core::recovery::reconcile::{Cell, CellKind};
use tokio_postgres::types::private::BytesMut;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};

use super::parameters::numbered;
use super::{Parameters, Rows, value_of};
use crate::postgres::Failure;
use kvouch_net::postgres::Endpoint;
use kvouch_net::with_causes;

/// The server reads it as whatever type the query needs.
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

fn explain(error: tokio_postgres::Error) -> String {
    match error.as_db_error() {
        // These quote the value at fault.
        Some(error) if ["22", "P0"].contains(&&error.code().code()[..2]) => {
            format!("a value made it fail, with SQLSTATE {}", error.code().code())
        }
        Some(error) => error.message().into(),
        None => with_causes(&error),
    }
}

pub(super) async fn query<R: Rows>(
    url: &str,
    sql: &str,
    parameters: &Parameters,
    timeout: Duration,
    mut rows: R,
) -> Result<R, String> {
    let (sql, names) = numbered(sql);
    let values = names.iter().map(|name| value_of(parameters, name).map(Literal)).collect::<Result<Vec<_>, _>>()?;
    let database =
        Endpoint::parse(url).map_err(|_| "its URL is malformed: write postgres://USER:PASSWORD@HOST:PORT/DATABASE")?;
    let client = database
        .connect()
        .await
        .map_err(|error| format!("cannot connect to {}: {}", database.name, with_causes(&error)))?;
    // The server ends the query itself, a little after we have given up.
    let millis = (timeout.as_millis() + 1000).min(i32::MAX as u128);
    let settings = format!(
        "BEGIN READ ONLY; SET LOCAL statement_timeout = {millis}; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 1; SET LOCAL bytea_output = 'hex'"
    );
    client.batch_execute(&settings).await.map_err(explain)?;
    let described = client.prepare(&sql).await.map_err(explain)?;
    if described.columns().is_empty() {
        return Err("it is not a query that returns rows".into());
    }
    rows.begin(&described.columns().iter().map(|column| column.name().into()).collect::<Vec<_>>())?;
    let kinds: Vec<CellKind> = described.columns().iter().map(|column| kind(column.type_())).collect();
    let list = |suffix: fn(CellKind) -> &'static str| {
        kinds
            .iter()
            .enumerate()
            .map(|(index, kind)| format!("c{index}{}", suffix(*kind)))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let as_text = list(|kind| if kind == CellKind::Boolean { "::int::text" } else { "::text" });
    let wrapped = format!("SELECT {as_text} FROM (\n{sql}\n) AS result ({})", list(|_| ""));
    let statement = client.prepare_typed(&wrapped, described.params()).await.map_err(explain)?;
    let mut stream = std::pin::pin!(client.query_raw(&statement, values).await.map_err(explain)?);
    while let Some(row) = stream.try_next().await.map_err(explain)? {
        let cell = |(index, kind): (usize, &CellKind)| {
            Ok(row.try_get::<_, Option<Raw<'_>>>(index)?.map_or(Cell::NULL, |Raw(bytes)| Cell { kind: *kind, bytes }))
        };
        rows.row(&kinds.iter().enumerate().map(cell).collect::<Result<Vec<_>, _>>().map_err(explain)?);
    }
    Ok(rows)
}
