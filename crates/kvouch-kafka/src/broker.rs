//! One broker: a few connections to it, retries, and whether it is down.

use std::sync::Arc;
use std::time::Duration;

use kacrab_protocol::generated::{ErrorCode, MetadataRequestData, SaslHandshakeRequestData};
use kvouch_core::words;
use parking_lot::Mutex;

use crate::error::{Error, ErrorKind, Result};
use crate::wire::{Connection, Request};
use crate::{Address, Settings, connect};

/// A broker serves one connection's requests one at a time, so work that can overlap takes different slots,
/// each of which holds one connection.
pub(crate) const SLOTS: usize = 4;
/// A scan takes more slots. A connection is opened when its slot is first used.
const MOST_SLOTS: usize = 8;
/// The pauses before each further try.
pub(crate) const BACKOFF: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];

pub(crate) struct Broker {
    pub address: Address,
    name: Arc<str>,
    settings: Arc<Settings>,
    slots: [tokio::sync::Mutex<Option<Arc<Connection>>>; MOST_SLOTS],
    /// While this is set, calls fail at once. So a dead broker costs a sweep one time-out, not one for each request.
    down: Mutex<Option<Error>>,
}

impl Broker {
    /// A bootstrap server has no `id`.
    pub fn new(id: Option<i32>, address: Address, settings: Arc<Settings>) -> Arc<Self> {
        let name = id.map_or_else(|| address.to_string(), |id| format!("broker {id} at {address}"));
        Arc::new(Self { address, name: name.into(), settings, slots: Default::default(), down: Mutex::default() })
    }

    /// Sends the request that `build` makes for the version that this broker takes.
    pub async fn call<R: Request>(&self, slot: usize, build: impl Fn(i16) -> R) -> Result<R::Response> {
        let build = &build;
        self.with_connection(slot, |connection| async move { connection.call(build).await }).await
    }

    pub async fn version<R: Request>(&self) -> Result<i16> {
        self.with_connection(0, |connection| async move { connection.version::<R>() }).await
    }

    pub async fn ping(&self) -> Result<()> {
        let no_topics = |_| MetadataRequestData {
            topics: Some(Vec::new()),
            allow_auto_topic_creation: false,
            ..Default::default()
        };
        self.call(0, no_topics).await.map(drop)
    }

    pub async fn opened(&self) -> Result<Arc<Connection>> {
        self.with_connection(0, |connection| async move { Ok(connection) }).await
    }

    pub fn outage(&self) -> Option<Error> {
        self.down.lock().clone()
    }

    /// Tries a broker that is down once more, and counts it as up if it answers.
    pub async fn reconnect(&self) {
        if let Ok(mut slot) = self.slots[0].try_lock() {
            let opened = connect::open(&self.address, self.name.clone(), &self.settings).await;
            self.set_outage(opened.as_ref().err().cloned());
            *slot = opened.ok().map(Arc::new);
        }
    }

    /// Takes over the bootstrap connection, which spares a handshake.
    pub fn inherit(&self, other: &Self) {
        if let (Ok(mut own), Ok(mut theirs)) = (self.slots[0].try_lock(), other.slots[0].try_lock()) {
            *own = theirs.take();
        }
    }

    pub fn set_outage(&self, error: Option<Error>) {
        *self.down.lock() = error;
    }

    pub async fn with_connection<T, F>(&self, slot: usize, attempt: impl Fn(Arc<Connection>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut pauses = BACKOFF.iter();
        loop {
            let error = match self.connection(slot).await {
                Ok(connection) => match attempt(connection).await {
                    Ok(value) => return Ok(value),
                    Err(error) if error.kind() == ErrorKind::Unreachable && pauses.len() == 0 => {
                        self.wants_sasl().await.unwrap_or(error)
                    }
                    Err(error) => error,
                },
                Err(error) => error,
            };
            match (error.kind(), pauses.next()) {
                (ErrorKind::Unreachable, Some(pause)) if self.outage().is_none() => tokio::time::sleep(*pause).await,
                (ErrorKind::Unreachable | ErrorKind::TimedOut | ErrorKind::Security, _) => {
                    self.set_outage(Some(error.clone()));
                    return Err(error);
                }
                _ => return Err(error),
            }
        }
    }

    /// A listener that wants SASL just hangs up on a client that sends none. Asked for a mechanism that it lacks, it
    /// names those that it has.
    async fn wants_sasl(&self) -> Option<Error> {
        if self.settings.security.sasl.is_some() {
            return None;
        }
        let connection = connect::open(&self.address, self.name.clone(), &self.settings).await.ok()?;
        let reply = connection.call(|_| SaslHandshakeRequestData::default()).await.ok()?;
        let protocol = if self.settings.security.tls.is_some() { "SASL_SSL" } else { "SASL_PLAINTEXT" };
        (reply.error_code == ErrorCode::UnsupportedSaslMechanism.code()).then(|| {
            let message =
                format!("{} wants SASL authentication, and offers {}", self.name, words::list_all(&reply.mechanisms));
            Error::security(
                message,
                format!("give a client.properties with -F, in which security.protocol is {protocol}"),
            )
        })
    }

    async fn connection(&self, slot: usize) -> Result<Arc<Connection>> {
        self.outage().map_or(Ok(()), Err)?;
        let mut slot = self.slots[slot % MOST_SLOTS].lock().await;
        if let Some(connection) = slot.as_ref().filter(|connection| connection.is_usable()) {
            return Ok(connection.clone());
        }
        // Whoever held the slot before us may just have spent the time-out on it.
        self.outage().map_or(Ok(()), Err)?;
        let opened = connect::open(&self.address, self.name.clone(), &self.settings).await;
        if let Some(error) = opened.as_ref().err().filter(|error| error.kind() != ErrorKind::Unreachable) {
            self.set_outage(Some(error.clone()));
        }
        Ok(slot.insert(Arc::new(opened?)).clone())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;
    use std::sync::mpsc::channel;

    use futures_util::future::join_all;
    use kacrab_protocol::generated::ApiKey;

    use super::*;
    use crate::Properties;

    /// After the length: the first correlation id, no error, no requests, no throttling and no tags.
    const NO_VERSIONS: [u8; 16] = [0, 0, 0, 12, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0];

    fn settings() -> Settings {
        Settings { timeout: kvouch_testbed::PATIENCE, ..Settings::from_properties(Properties::default()).unwrap() }
    }

    fn block_on(test: impl Future<Output = ()>) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test);
    }

    #[test]
    fn a_scans_twelve_fetches_share_eight_connections() {
        kvouch_testbed::capped(32, || {
            let (listener, (keep, kept)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
            let address = listener.local_addr().unwrap().to_string().parse().unwrap();
            std::thread::spawn(move || {
                for mut client in listener.incoming().flatten() {
                    client.read_exact(&mut [0; 4]).unwrap();
                    keep.send(client.try_clone().unwrap()).unwrap();
                    client.write_all(&NO_VERSIONS).unwrap();
                }
            });
            block_on(async {
                let broker = Broker::new(None, address, Arc::new(settings()));
                assert!(join_all((0..12).map(|slot| broker.connection(slot))).await.iter().all(Result::is_ok));
            });
            assert_eq!(kept.try_iter().count(), 8);
        });
    }

    #[test]
    fn the_33rd_request_on_a_connection_waits_for_an_answer() {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};

        let test = async {
            let (ours, mut theirs) = tokio::io::duplex(1 << 16);
            let connection =
                Arc::new(Connection::new(Box::new(ours), "broker".into(), "kvouch", kvouch_testbed::PATIENCE));
            for connection in vec![connection; 40] {
                tokio::spawn(async move { connection.exchange(ApiKey::ApiVersions, 0, |_| Ok(())).await });
            }
            for (expected, answer) in [(32, &NO_VERSIONS[..]), (1, &[])] {
                // There is one thread, and no socket, so all that can be sent is then there.
                for _ in 0..1000 {
                    tokio::task::yield_now().await;
                }
                let mut sent = vec![0; 1 << 16];
                let length = theirs.read(&mut sent).await.unwrap();
                assert_eq!(length / (4 + usize::from(sent[3])), expected);
                theirs.write_all(answer).await.unwrap();
            }
        };
        kvouch_testbed::capped(32, || block_on(test));
    }
}
