//! Reads a cluster's metadata from several brokers.
//!
//! A broker that is cut off from the controller goes on answering with what it last knew, and may still think that it
//! leads partitions which have moved. The others stop listing it, and have a newer leader epoch for those partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kacrab_protocol::generated::metadata_request::MetadataRequestTopic;
use kacrab_protocol::generated::{ErrorCode, MetadataRequestData, MetadataResponseData};
use kvouch_core::Text;
use tokio::time::{Instant, timeout_at};

use crate::broker::Broker;
use crate::cluster::HEAD_START;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::text;
use crate::{Cluster, Topology};

/// How many more brokers are asked, beside the one that answers first.
const MOST_OTHERS: usize = 4;

/// What one broker says of the cluster. A bootstrap server under another address than it advertises has no `id`.
struct View {
    id: Option<i32>,
    broker: Arc<Broker>,
    topology: Topology,
}

impl Cluster {
    /// The named topics or, without names, all that we may describe.
    pub async fn topology(&self, topics: Option<&[Text]>) -> Result<Topology> {
        let first = self.first_view(topics).await?;
        self.learn_brokers(&first.topology.brokers);
        // All topics make a large answer, and the lists of brokers are enough to show that views differ.
        let (others, still_cut_off) = self.other_views(&first, topics.unwrap_or_default()).await;
        let is_unconfirmed = others.is_empty() && first.topology.brokers.len() > 1;
        let mut views = Vec::from_iter([first].into_iter().chain(others));
        // We trust the broker that the fewest others omit from their lists.
        let omissions = |id: Option<i32>| {
            views.iter().filter(|view| id.is_some_and(|id| !view.topology.brokers.contains_key(&id))).count()
        };
        let rank =
            |view: &View| (omissions(view.id), view.id.is_none() && views.iter().any(|one| omissions(one.id) > 0));
        let trusted = (0..views.len()).min_by_key(|index| rank(&views[*index])).unwrap_or(0);
        let View { broker, mut topology, .. } = views.remove(trusted);
        if trusted > 0 && topics.is_none() {
            topology = read(broker.call(0, |_| request(None)).await?)?;
        }
        views.iter().for_each(|view| topology.take_newer_leaders(&view.topology));
        self.learn_brokers(&topology.brokers);
        let answering = views.into_iter().filter_map(|view| Some((view.id?, view.broker))).chain(still_cut_off);
        let cut_off: BTreeMap<_, _> = answering.filter(|(id, _)| !topology.brokers.contains_key(id)).collect();
        (topology.cut_off, topology.is_unconfirmed) = (cut_off.keys().copied().collect(), is_unconfirmed);
        *self.cut_off.lock() = cut_off;
        Ok(topology)
    }

    /// The current topology of the topics that these partitions of an `older` topology belong to.
    pub(crate) async fn refresh(&self, older: &Topology, partitions: Vec<usize>) -> Result<Topology> {
        let names: BTreeSet<Text> = partitions.into_iter().map(|index| older.topic_of(index).name.clone()).collect();
        self.topology(Some(&Vec::from_iter(names))).await
    }

    async fn first_view(&self, topics: Option<&[Text]>) -> Result<View> {
        let (mut broker, mut response) = self.first_answer(0, |_| request(topics)).await?;
        // A proxy says so once the cluster behind it has been replaced (KIP-1102).
        if response.error_code == ErrorCode::RebootstrapRequired.code() {
            self.learn_brokers(&BTreeMap::new());
            (broker, response) = self.first_answer(0, |_| request(topics)).await?;
        }
        let topology = read(response)?;
        let id = topology.brokers.iter().find(|(_, address)| **address == broker.address).map(|(id, _)| *id);
        Ok(View { id, broker, topology })
    }

    /// Waits for half of the others, and a moment for the rest. Also returns the brokers that were cut off and still
    /// answer, whose views don't count.
    async fn other_views(&self, first: &View, topics: &[Text]) -> (Vec<View>, Vec<(i32, Arc<Broker>)>) {
        let mut others = self.brokers();
        others.retain(|(id, broker)| Some(*id) != first.id && broker.outage().is_none());
        others.truncate(MOST_OTHERS);
        let mut cut_off = self.cut_off.lock().clone();
        cut_off.retain(|id, _| !first.topology.brokers.contains_key(id));
        let (enough, question) = (others.len().div_ceil(2), request(Some(topics)));
        // A task outlives our wait, so that a broker that hangs is found to be down, and is not waited for again.
        let ask = |(id, broker): (i32, Arc<Broker>)| {
            let question = question.clone();
            tokio::spawn(async move {
                let topology = read(broker.call(0, |_| question.clone()).await.ok()?).ok()?;
                Some(View { id: Some(id), broker, topology })
            })
        };
        let mut asking: FuturesUnordered<_> = others.into_iter().chain(cut_off.clone()).map(ask).collect();
        let (mut views, mut still_cut_off, mut until) = (Vec::new(), Vec::new(), None);
        loop {
            until = until.or((views.len() >= enough).then(|| Instant::now() + HEAD_START));
            let answer = match until {
                Some(until) => timeout_at(until, asking.next()).await.ok().flatten(),
                None => asking.next().await,
            };
            match answer.map(|answer| answer.ok().flatten()) {
                Some(Some(View { id: Some(id), broker, .. })) if cut_off.contains_key(&id) => {
                    still_cut_off.push((id, broker))
                }
                Some(view) => views.extend(view),
                None => return (views, still_cut_off),
            }
        }
    }
}

fn request(topics: Option<&[Text]>) -> MetadataRequestData {
    let topic = |name: &Text| MetadataRequestTopic { name: Some(text(name)), ..Default::default() };
    MetadataRequestData {
        topics: topics.map(|names| names.iter().map(topic).collect()),
        allow_auto_topic_creation: false,
        ..Default::default()
    }
}

fn read(response: MetadataResponseData) -> Result<Topology> {
    Error::check(response.error_code, "read the cluster's metadata", "no ACL")?;
    let topology = Topology::from_wire(response);
    match topology.brokers.is_empty() {
        true => Err(Error::new(ErrorKind::Moved, "the cluster lists no brokers: it may still be starting")),
        false => Ok(topology),
    }
}
