//! A cluster's brokers, and the routing of requests to whichever will answer or to each partition's leader.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryFutureExt};
use kvouch_core::Text;
use parking_lot::Mutex;

use crate::broker::{BACKOFF, Broker};
use crate::error::{Error, ErrorKind, Result};
use crate::wire::Request;
use crate::{Address, Settings, Topology};

/// How long one broker has to itself before the next is asked too.
pub(crate) const HEAD_START: Duration = Duration::from_millis(500);
/// How long a sweep waits for a broker that was down in the sweep before. The attempt goes on in the background.
const RECONNECT_WAIT: Duration = Duration::from_secs(1);

pub struct Cluster {
    settings: Arc<Settings>,
    seeds: Vec<Arc<Broker>>,
    brokers: Mutex<BTreeMap<i32, Arc<Broker>>>,
    /// The brokers that answer, although the others no longer list them.
    pub(crate) cut_off: Mutex<BTreeMap<i32, Arc<Broker>>>,
    /// By topic and partition number, the leader epochs at the last sweep of replicas.
    pub(crate) swept_epochs: Mutex<foldhash::HashMap<Text, Vec<Option<i32>>>>,
}

impl Cluster {
    /// Connects to nothing until it is asked something.
    pub fn new(settings: Settings) -> Self {
        let settings = Arc::new(settings);
        let seeds =
            settings.bootstrap.iter().map(|address| Broker::new(None, address.clone(), settings.clone())).collect();
        Self { settings, seeds, brokers: Mutex::default(), cut_off: Mutex::default(), swept_epochs: Mutex::default() }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Gives the brokers that were down another chance. Call it before each sweep.
    pub async fn reconnect(&self) {
        self.seeds.iter().for_each(|seed| seed.set_outage(None));
        let down = self.brokers().into_iter().filter(|(_, broker)| broker.outage().is_some());
        let attempts: Vec<_> = down.map(|(_, broker)| tokio::spawn(async move { broker.reconnect().await })).collect();
        tokio::time::timeout(RECONNECT_WAIT, join_all(attempts)).await.ok();
    }

    /// Pings every broker at once. Returns whether one was newly found to be down.
    pub(crate) async fn ping_all(&self) -> Result<bool> {
        let up: Vec<Arc<Broker>> =
            self.brokers().into_iter().map(|(_, broker)| broker).filter(|broker| broker.outage().is_none()).collect();
        let answers = join_all(up.iter().map(|broker| broker.ping()).collect::<Vec<_>>()).await;
        self.check_any_is_up()?;
        Ok(answers.iter().any(Result::is_err))
    }

    /// A bootstrap server may answer although none of the brokers that it names does.
    pub(crate) fn check_any_is_up(&self) -> Result<()> {
        let outages: Option<Vec<_>> =
            self.brokers().iter().map(|(_, broker)| Some((broker.address.clone(), broker.outage()?))).collect();
        outages
            .into_iter()
            .flatten()
            .next()
            .map_or(Ok(()), |(address, error)| Err(self.hint_at_advertised_listeners(&address, error)))
    }

    pub(crate) fn seeds(&self) -> &[Arc<Broker>] {
        &self.seeds
    }

    /// We have reached the cluster, so a broker that we can't reach may be telling us the wrong address.
    pub(crate) fn hint_at_advertised_listeners(&self, address: &Address, error: Error) -> Error {
        if !matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::TimedOut)
            || self.settings.bootstrap.contains(address)
        {
            return error;
        }
        error.with_hint(format!(
            "the cluster sent us to {address}. Unless that broker is down, its advertised.listeners names an address that \
             can't be reached from here, as is common with containers, NAT and port forwarding"
        ))
    }

    /// The brokers, as last listed.
    pub fn addresses(&self) -> BTreeMap<i32, Address> {
        self.brokers.lock().iter().map(|(id, broker)| (*id, broker.address.clone())).collect()
    }

    pub(crate) fn brokers(&self) -> Vec<(i32, Arc<Broker>)> {
        self.brokers.lock().iter().map(|(id, broker)| (*id, broker.clone())).collect()
    }

    pub(crate) fn broker(&self, id: i32) -> Result<Arc<Broker>> {
        self.brokers
            .lock()
            .get(&id)
            .cloned()
            .ok_or_else(|| Error::new(ErrorKind::Moved, format!("broker {id} is offline")))
    }

    /// Asks one broker, and more of them if it fails or is slow. The first answer counts.
    pub(crate) async fn ask_any<R: Request>(&self, slot: usize, build: impl Fn(i16) -> R) -> Result<R::Response> {
        self.first_answer(slot, build).await.map(|(_, response)| response)
    }

    pub(crate) async fn first_answer<R: Request>(
        &self,
        slot: usize,
        build: impl Fn(i16) -> R,
    ) -> Result<(Arc<Broker>, R::Response)> {
        let mut candidates: Vec<Arc<Broker>> = self.brokers.lock().values().cloned().collect();
        let seeds: Vec<_> =
            self.seeds.iter().filter(|seed| candidates.iter().all(|known| known.address != seed.address)).collect();
        candidates.extend(seeds.into_iter().cloned());
        let mut waiting = candidates.iter();
        let mut asked = FuturesUnordered::new();
        let mut failure: Option<Error> = None;
        loop {
            asked.extend(
                waiting.next().map(|broker| broker.call(slot, &build).map_ok(|response| (broker.clone(), response))),
            );
            match tokio::time::timeout(HEAD_START, asked.next()).await {
                Ok(Some(Ok(response))) => return Ok(response),
                // A refused login tells the user more than a broker that is down.
                Ok(Some(Err(error))) if failure.is_none() || error.kind() == ErrorKind::Security => {
                    failure = Some(error)
                }
                Ok(Some(Err(_))) | Err(_) => {}
                Ok(None) => return Err(failure.unwrap_or_else(|| Error::new(ErrorKind::Other, "no broker was named"))),
            }
        }
    }

    /// Asks each leader about its share of `wanted`, which pairs an index of `topology.partitions` with a question.
    /// `ask` answers in the order in which it is asked. A partition whose leader has moved is asked about again.
    pub(crate) async fn ask_leaders<Q: Copy, A, F>(
        &self,
        topology: &Topology,
        wanted: &[(usize, Q)],
        ask: impl Fn(Arc<Broker>, Vec<(usize, Q)>) -> F,
    ) -> Vec<Result<A>>
    where
        F: Future<Output = Result<Vec<Result<A>>>>,
    {
        let leaderless = Error::new(ErrorKind::Other, "there is no leader");
        let mut answers: Vec<Result<A>> = wanted.iter().map(|_| Err(leaderless.clone())).collect();
        let mut open: Vec<usize> = (0..wanted.len()).collect();
        let mut newer: Option<Topology> = None;
        let mut pauses = BACKOFF.iter();
        loop {
            let mut shares: BTreeMap<i32, Vec<usize>> = BTreeMap::new();
            for position in open {
                let index = wanted[position].0;
                let leader =
                    newer.as_ref().map_or(topology.partitions[index].leader, |newer| newer.leader_of(topology, index));
                if let Some(leader) = leader {
                    shares.entry(leader).or_default().push(position);
                }
            }
            let ask = &ask;
            let asking = shares.iter().map(|(leader, share)| async move {
                ask(self.broker(*leader)?, share.iter().map(|position| wanted[*position]).collect()).await
            });
            let replies = join_all(asking.collect::<Vec<_>>()).await;
            for (share, reply) in shares.values().zip(replies) {
                match reply {
                    Ok(replies) => share.iter().zip(replies).for_each(|(position, answer)| answers[*position] = answer),
                    Err(error) => share.iter().for_each(|position| answers[*position] = Err(error.clone())),
                }
            }
            let is_transient = |error: &Error| {
                error.kind() == ErrorKind::Moved || (newer.is_none() && error.kind() == ErrorKind::Unreachable)
            };
            open = (0..wanted.len()).filter(|position| answers[*position].as_ref().is_err_and(is_transient)).collect();
            let Some(pause) = pauses.next().filter(|_| !open.is_empty()) else { return answers };
            tokio::time::sleep(*pause).await;
            let partitions = open.iter().map(|position| wanted[*position].0).collect();
            let Ok(refreshed) = self.refresh(topology, partitions).await else { return answers };
            newer = Some(refreshed);
        }
    }

    pub(crate) fn learn_brokers(&self, listed: &BTreeMap<i32, Address>) {
        let mut known = self.brokers.lock();
        known.retain(|id, broker| listed.get(id) == Some(&broker.address));
        for (id, address) in listed {
            known.entry(*id).or_insert_with(|| {
                let broker = Broker::new(Some(*id), address.clone(), self.settings.clone());
                self.seeds.iter().filter(|seed| seed.address == *address).take(1).for_each(|seed| broker.inherit(seed));
                broker
            });
        }
    }
}
