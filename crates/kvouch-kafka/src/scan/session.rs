//! Incremental fetch sessions, one for each broker, with full fetches to fall back on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use kacrab_protocol::KafkaUuid;
use kacrab_protocol::generated::fetch_request::ForgottenTopic;
use kacrab_protocol::generated::{ErrorCode, FetchRequestData, FetchResponseData};
use kvouch_core::Text;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::broker::Broker;
use crate::error::Result;
use crate::fetch::{self, Ask, BY_ID, CLOSING_EPOCH, Fetched};
use crate::wire::text;
use crate::{Cluster, Topology};

/// Asking for a session can evict a real consumer's, so a broker whose cache is full is left alone for this long.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(300);

type Key = (Text, KafkaUuid, i32);

#[derive(Debug, Default)]
struct Session {
    /// 0 where there is none.
    id: i32,
    epoch: i32,
    /// What the broker remembers that we asked.
    held: HashMap<Key, Ask>,
    denied_at: Option<Instant>,
}

/// Each means that a broker's cache of sessions is full, though a broker that restarts also forgets them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SessionFailures {
    pub refused: u64,
    pub evicted: u64,
}

#[derive(Debug, Default)]
pub struct Sessions {
    by_broker: Mutex<BTreeMap<i32, Arc<tokio::sync::Mutex<Session>>>>,
    refused: AtomicU64,
    evicted: AtomicU64,
}

impl Sessions {
    pub fn failures(&self) -> SessionFailures {
        SessionFailures { refused: self.refused.load(Relaxed), evicted: self.evicted.load(Relaxed) }
    }

    /// Frees our places in the brokers' caches.
    pub async fn close(&self, cluster: &Cluster) {
        let sessions = std::mem::take(&mut *self.by_broker.lock());
        let closing = sessions.into_iter().map(|(broker, session)| async move {
            let session_id = Some(session.lock().await.id).filter(|id| *id != 0)?;
            let request = |_| FetchRequestData { session_id, session_epoch: CLOSING_EPOCH, ..Default::default() };
            cluster.broker(broker).ok()?.call(0, request).await.ok()
        });
        join_all(closing.collect::<Vec<_>>()).await;
    }

    pub(super) async fn fetch(
        &self,
        id: i32,
        broker: &Broker,
        topology: &Topology,
        wanted: &[(usize, Ask)],
        most_bytes: usize,
        read_committed: bool,
    ) -> Result<Vec<Result<Fetched>>> {
        let session = self.by_broker.lock().entry(id).or_default().clone();
        let mut session = session.lock().await;
        while session.denied_at.is_none_or(|at| at.elapsed() >= TRY_AGAIN_AFTER) {
            let epoch = session.epoch;
            let response = session.exchange(broker, topology, wanted, most_bytes, read_committed).await?;
            let failure = match ErrorCode::from(response.error_code) {
                ErrorCode::FetchSessionIdNotFound => Some((&self.evicted, "evicted")),
                ErrorCode::InvalidFetchSessionEpoch | ErrorCode::FetchSessionTopicIdError if epoch > 0 => continue,
                // A broker that throttles a full fetch opens no session either.
                ErrorCode::None if response.session_id == 0 && response.throttle_time_ms == 0 => {
                    Some((&self.refused, "refused"))
                }
                _ => None,
            };
            if let Some((count, what)) = failure {
                count.fetch_add(1, Relaxed);
                *session = Session { denied_at: Some(Instant::now()), ..Session::default() };
                tracing::warn!(
                    broker = %broker.address,
                    "the fetch session was {what}, so full fetches are used. Unless the broker has restarted, its cache is \
                     full: see max.incremental.fetch.session.cache.slots"
                );
            }
            if failure.is_none() || response.error_code == 0 {
                return fetch::answers(topology, wanted, response, epoch > 0, read_committed);
            }
        }
        drop(session);
        fetch::fetch(broker, 0, topology, wanted, most_bytes, read_committed).await
    }
}

impl Session {
    /// Sends only what has changed. Until a good reply has come, the session counts as one that must be opened anew.
    async fn exchange(
        &mut self,
        broker: &Broker,
        topology: &Topology,
        wanted: &[(usize, Ask)],
        most_bytes: usize,
        read_committed: bool,
    ) -> Result<FetchResponseData> {
        let key = |index: usize| {
            let topic = topology.topic_of(index);
            (topic.name.clone(), topic.wire_id, topology.partitions[index].id)
        };
        let (session_epoch, mut forgotten) = (std::mem::take(&mut self.epoch), std::mem::take(&mut self.held));
        let changed: Vec<_> =
            wanted.iter().filter(|(index, ask)| forgotten.remove(&key(*index)) != Some(*ask)).copied().collect();
        let forget = |version: i16, (name, id, partition): &Key| {
            let listed = ForgottenTopic { partitions: vec![*partition], ..Default::default() };
            if version >= BY_ID {
                ForgottenTopic { topic_id: *id, ..listed }
            } else {
                ForgottenTopic { topic: text(name), ..listed }
            }
        };
        // Brokers before v7 have no sessions, and so refuse one.
        let request = |version: i16| match fetch::request(version, topology, &changed, most_bytes, read_committed) {
            full if version < 7 => full,
            listed => FetchRequestData {
                session_id: self.id,
                session_epoch,
                forgotten_topics_data: forgotten.keys().map(|key| forget(version, key)).collect(),
                ..listed
            },
        };
        let response = fetch::call(broker, 0, topology, request).await?;
        if response.error_code == 0 && response.session_id != 0 {
            (self.id, self.epoch) = (response.session_id, session_epoch.checked_add(1).unwrap_or(1));
            self.held = wanted.iter().map(|(index, ask)| (key(*index), *ask)).collect();
        }
        Ok(response)
    }
}
