//! PostgreSQL, over a pool of connections.

use std::time::Duration;

use deadpool_postgres::{Connect, Hook, HookError, Manager, Object, Pool, Runtime};
use futures_util::future::{BoxFuture, try_join_all};
use kvouch_net::postgres::Endpoint;
use tokio::task::JoinHandle;
use tokio_postgres::types::private::BytesMut;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config};

use crate::error::StoreError;
use crate::sql::{Failure, Outcome, Row, Statement, Value};

/// Enough that a server's jobs have two, however busy its API and its recovery runs are.
const CONNECTIONS: usize = 6;
const CONNECT_TIME: Duration = Duration::from_secs(10);
const TRANSACTION_TIME: Duration = Duration::from_secs(120);
const RUNS_IN_FLIGHT: usize = 1024;
/// PostgreSQL ends a session that holds locks and says nothing for so long, as that of a paused process does.
pub(crate) const SILENCE: &str = "10s";

pub(crate) struct Postgres {
    pub endpoint: Endpoint,
    pool: Pool,
}

/// Lets the pool connect as the endpoint does, with its second try where TLS is optional.
struct Connector(Endpoint);

impl Connect for Connector {
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), tokio_postgres::Error>> {
        Box::pin(self.0.connect_with_task())
    }
}

/// A connection that leaves the pool unless its transaction succeeds: one that failed or was abandoned may hang.
struct Lent(Option<Object>);

impl Drop for Lent {
    fn drop(&mut self) {
        self.0.take().map(Object::take);
    }
}

impl Postgres {
    pub fn new(url: &str) -> Result<Self, StoreError> {
        let endpoint = Endpoint::parse(url).map_err(|error| StoreError::BadInput(format!("the store's {error}")))?;
        let limit_idling = Hook::async_fn(|client, _| {
            let setting = format!("SET idle_in_transaction_session_timeout = '{SILENCE}'");
            Box::pin(async move { client.batch_execute(&setting).await.map_err(HookError::Backend) })
        });
        let pool = Pool::builder(Manager::from_connect(Config::new(), Connector(endpoint.clone()), Default::default()))
            .max_size(CONNECTIONS)
            .post_create(limit_idling)
            .create_timeout(Some(CONNECT_TIME))
            .runtime(Runtime::Tokio1)
            .build();
        Ok(Self { endpoint, pool: pool.expect("the pool has a runtime for its time-out") })
    }

    pub async fn transact(&self, statements: Vec<Statement>) -> Outcome {
        let done = async {
            let connection = self.pool.get().await.map_err(|error| match error {
                deadpool_postgres::PoolError::Backend(error) => Failure::from(error),
                error => error.into(),
            })?;
            let mut lent = Lent(None);
            let rows = transact(lent.0.insert(connection), statements).await;
            // What broke this connection, such as a restart, has broken the idle ones too.
            let rows = rows.inspect_err(|_| drop(self.pool.retain(|_, _| false)))?;
            drop(lent.0.take());
            Ok::<_, Failure>(rows)
        };
        tokio::time::timeout(TRANSACTION_TIME, done).await?
    }
}

pub(crate) async fn transact(
    client: &mut Client,
    statements: Vec<Statement>,
) -> Result<Option<Vec<Row>>, tokio_postgres::Error> {
    let transaction = client.transaction().await?;
    let mut found = Vec::new();
    for statement in statements.into_iter().filter(|statement| statement.is_counted || !statement.runs.is_empty()) {
        let prepared = transaction.prepare(&statement.sql).await?;
        found.clear();
        let mut changed = 0;
        for runs in statement.runs.chunks(RUNS_IN_FLIGHT) {
            let parameters: Vec<Vec<&(dyn ToSql + Sync)>> =
                runs.iter().map(|run| run.iter().map(|value| value as _).collect()).collect();
            if statement.is_counted {
                let running: Vec<_> =
                    parameters.iter().map(|parameters| transaction.execute(&prepared, parameters)).collect();
                changed += try_join_all(running).await?.into_iter().sum::<u64>();
                continue;
            }
            let mut running = Vec::new();
            for parameters in &parameters {
                running.push(transaction.query(&prepared, parameters));
            }
            for row in try_join_all(running).await?.into_iter().flatten() {
                found.push(values(&row)?);
            }
        }
        found.extend(statement.is_counted.then(|| vec![Value::Int(changed as i64)]));
        if statement.is_guard && found.is_empty() {
            return Ok(None);
        }
    }
    transaction.commit().await?;
    Ok(Some(found))
}

pub(crate) fn values(row: &tokio_postgres::Row) -> Result<Row, tokio_postgres::Error> {
    (0..row.len()).map(|column| value(row, column)).collect()
}

fn value(row: &tokio_postgres::Row, column: usize) -> Result<Value, tokio_postgres::Error> {
    Ok(match *row.columns()[column].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(column)?.into(),
        Type::TEXT => row.try_get::<_, Option<String>>(column)?.map_or(Value::Null, Value::Text),
        Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(column)?.map_or(Value::Null, Value::Bytes),
        _ => Value::Null,
    })
}

impl ToSql for Value {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Int(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
