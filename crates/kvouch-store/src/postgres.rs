//! PostgreSQL over one connection, which is made again after it breaks.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::Mutex;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::private::BytesMut;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::StoreError;
use crate::sql::{Outcome, Row, Statement, Value};

const CONNECT_TIME: Duration = Duration::from_secs(10);
const TRANSACTION_TIME: Duration = Duration::from_secs(120);
const RUNS_IN_FLIGHT: usize = 256;
/// PostgreSQL ends a session that holds locks and says nothing for so long, as that of a paused process does.
pub(crate) const SILENCE: &str = "10s";

pub(crate) type Failure = Box<dyn Error + Send + Sync>;

pub(crate) struct Postgres {
    pub name: String,
    config: Config,
    client: Mutex<Option<Client>>,
}

impl Postgres {
    pub fn new(url: &str) -> Result<Self, StoreError> {
        // We always verify, so libpq's two modes for that mean the same as `require`.
        let url = url.replace("sslmode=verify-full", "sslmode=require").replace("sslmode=verify-ca", "sslmode=require");
        // The cause could quote part of a password.
        let malformed = |_| {
            StoreError::BadInput("the store's URL is malformed: write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded".into())
        };
        let mut config: Config = url.parse().map_err(malformed)?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        config.application_name("kvouch");
        let host = match config.get_hosts().first() {
            Some(Host::Tcp(host)) => host.as_str(),
            _ => "",
        };
        Ok(Self {
            name: format!("postgres://{host}/{}", config.get_dbname().unwrap_or_default()),
            config,
            client: Mutex::default(),
        })
    }

    pub async fn transact(&self, statements: Vec<Statement>) -> Outcome {
        let mut slot = self.client.lock().await;
        // The connection is put back only after a success, so one that fails, hangs or is abandoned is dropped.
        let done = async {
            let mut client = match slot.take().filter(|client| !client.is_closed()) {
                Some(client) => client,
                None => {
                    let client = tokio::time::timeout(CONNECT_TIME, self.connect()).await??;
                    let limit = format!("SET idle_in_transaction_session_timeout = '{SILENCE}'");
                    tokio::time::timeout(CONNECT_TIME, client.batch_execute(&limit)).await??;
                    client
                }
            };
            let rows = tokio::time::timeout(TRANSACTION_TIME, transact(&mut client, statements)).await??;
            *slot = Some(client);
            Ok::<_, Failure>(rows)
        };
        done.await.map_err(|error| with_cause(&*error))
    }

    pub async fn connect(&self) -> Result<Client, Failure> {
        if self.config.get_ssl_mode() != SslMode::Require {
            let (client, connection) = self.config.connect(NoTls).await?;
            tokio::spawn(connection);
            return Ok(client);
        }
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let tls = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let (client, connection) = self.config.connect(MakeRustlsConnect::new(tls)).await?;
        tokio::spawn(connection);
        Ok(client)
    }
}

pub(crate) fn with_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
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
