//! One look at every replica of the chosen topics.

mod transactions;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use futures_util::future::join_all;
use kvouch_core::pattern::Selection;
use kvouch_core::replicas::{LogSample, ReplicaSample, TopicSample};
use kvouch_core::{Offset, Text, Timestamp};
use tokio::join;

use crate::error::{Error, ErrorKind, Result};
use crate::sweep::Log;
use crate::{Cluster, Notice, Topology};

#[derive(Debug)]
pub struct ReplicaSweep {
    pub notices: Vec<Notice>,
    topics: Vec<TopicSample>,
}

impl ReplicaSweep {
    /// In the order of the topics' names.
    pub fn into_samples(self, at: Timestamp) -> impl Iterator<Item = TopicSample> {
        self.topics.into_iter().map(move |topic| TopicSample { at, ..topic })
    }
}

impl Cluster {
    /// Fails only if no broker can be reached. Brokers that are down stay so until [`Cluster::reconnect`] is called.
    pub async fn sweep_replicas(&self, selection: &Selection) -> Result<ReplicaSweep> {
        let named: Vec<Text> = selection.named().map(Text::from).collect();
        let names = selection.is_exact().then_some(named.as_slice());
        let mut topology = self.topology(names).await?;
        // A broker that hangs costs its time-out here, not between two offsets that are compared. By then the cluster
        // may have moved on without it.
        if self.ping_all().await? {
            topology = self.topology(names).await?;
        }
        let unlisted: Vec<Text> = named.iter().filter(|name| topology.topic(name).is_none()).cloned().collect();
        if !unlisted.is_empty() {
            topology.extend(self.topology(Some(&unlisted)).await?);
        }
        let chosen: BTreeSet<usize> =
            (0..topology.topics.len()).filter(|index| selection.matches(&topology.topics[*index].name)).collect();
        let partitions = topology.partitions_of(&chosen);

        let mut logs = vec![Log::default(); topology.partitions.len()];
        let ends = async {
            self.read_ends(&topology, &partitions, &mut logs).await;
            self.replica_ends(&topology, &partitions).await
        };
        let (ends, starts) = join!(ends, self.read_starts(&topology, chosen.clone()));
        let mut configs = vec![None; topology.topics.len()];
        starts.store(&topology, &mut logs, &mut configs);
        let mut samples: Vec<LogSample> =
            partitions.iter().map(|index| sample(&topology, *index, &logs[*index], &ends)).collect();
        self.add_cuts(&topology, &partitions, &mut samples).await;
        self.add_lag_limits(&mut samples).await;
        self.add_transactions(&topology, &partitions, &mut samples).await;

        let mut notices = Vec::from_iter(topology.warning());
        let (mut samples, mut topics) = (samples.into_iter(), Vec::new());
        for index in chosen {
            let topic = &topology.topics[index];
            notices.extend(
                topic.problem.as_ref().map(|problem| Notice { message: problem.to_string(), incomplete: true }),
            );
            let partitions: Vec<LogSample> = samples.by_ref().take(topic.partitions.len()).collect();
            if !partitions.is_empty() {
                let min_isr = configs[index].and_then(|config| config.min_isr);
                topics.push(TopicSample {
                    at: Timestamp::EPOCH,
                    topic: topic.name.clone(),
                    topic_id: topic.id.clone(),
                    min_isr,
                    partitions,
                });
            }
        }
        let unmatched = selection.unmatched(topology.topics.iter().map(|topic| &*topic.name));
        notices.extend(unmatched.into_iter().filter(|pattern| pattern.exact().is_none()).map(|glob| Notice {
            message: format!("no topic matches {glob}, among those that we may describe"),
            incomplete: true,
        }));
        if topics.is_empty() && notices.is_empty() {
            notices.push(Notice {
                message: "no topic was found, among those that we may describe".into(),
                incomplete: true,
            });
        }
        topics.sort_by(|one, other| one.topic.cmp(&other.topic));
        Ok(ReplicaSweep { notices, topics })
    }

    /// Each replica's own log end, by partition and broker. Followers go first, so that none seems ahead of its leader.
    async fn replica_ends(&self, topology: &Topology, partitions: &[usize]) -> HashMap<(usize, i32), Result<Offset>> {
        let mut ends = HashMap::default();
        for of_leaders in [false, true] {
            let mut shares: BTreeMap<i32, Vec<usize>> = BTreeMap::new();
            for index in partitions {
                let partition = &topology.partitions[*index];
                for broker in
                    partition.replicas.iter().filter(|broker| (partition.leader == Some(**broker)) == of_leaders)
                {
                    shares.entry(*broker).or_default().push(*index);
                }
            }
            let asking = shares.iter().map(|(broker, share)| self.own_log_ends(*broker, topology, share));
            for ((broker, share), answers) in shares.iter().zip(join_all(asking.collect::<Vec<_>>()).await) {
                ends.extend(share.iter().map(|index| (*index, *broker)).zip(answers));
            }
        }
        ends
    }

    /// Asks where each log ended under the epoch of the last sweep, if the metadata shows another epoch.
    async fn add_cuts(&self, topology: &Topology, partitions: &[usize], samples: &mut [LogSample]) {
        let before = std::mem::take(&mut *self.swept_epochs.lock());
        let key = |index: usize| topology.topic_of(index).id.as_ref().unwrap_or(&topology.topic_of(index).name);
        let earlier = |index: usize| *before.get(key(index))?.get(topology.partitions[index].id as usize)?;
        let mut changed = partitions.to_vec();
        changed.retain(|index| earlier(*index).is_some() && earlier(*index) < topology.partitions[*index].leader_epoch);
        let asked: HashMap<_, _> = changed.iter().zip(self.leaderships(topology, &changed, earlier).await).collect();
        let mut epochs = self.swept_epochs.lock();
        for (index, sample) in partitions.iter().zip(samples) {
            let epoch = match asked.get(index) {
                Some(Ok(leadership)) if sample.high_watermark.is_some() => {
                    sample.previous_epoch_end = leadership.previous_epoch_end;
                    leadership.epoch
                }
                Some(_) => earlier(*index),
                None => sample.leader_epoch.max(earlier(*index)),
            };
            epochs.entry(key(*index).clone()).or_default().push(epoch);
        }
    }

    async fn add_lag_limits(&self, samples: &mut [LogSample]) {
        let leaders: BTreeSet<i32> =
            samples.iter().filter(|one| one.unreplicated() > Some(0)).filter_map(|one| one.leader).collect();
        let limits =
            join_all(leaders.iter().map(|leader| self.max_follower_lag_seconds(*leader)).collect::<Vec<_>>()).await;
        let limits: BTreeMap<i32, f64> =
            leaders.into_iter().zip(limits).filter_map(|(leader, limit)| Some((leader, limit.ok()?))).collect();
        for sample in samples {
            sample.max_follower_lag_seconds = sample.leader.and_then(|leader| limits.get(&leader).copied());
        }
    }
}

fn sample(topology: &Topology, index: usize, log: &Log, ends: &HashMap<(usize, i32), Result<Offset>>) -> LogSample {
    let partition = &topology.partitions[index];
    let failure = |broker: i32| ends.get(&(index, broker))?.as_ref().err();
    let replica = |&broker: &i32| ReplicaSample {
        broker,
        in_sync: partition.in_sync.contains(&broker),
        log_end: ends.get(&(index, broker)).and_then(|end| end.as_ref().ok().copied()),
        silent: !topology.brokers.contains_key(&broker)
            || failure(broker)
                .is_some_and(|error| matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Unreachable)),
    };
    LogSample {
        partition: partition.id,
        leader: partition.leader,
        leader_epoch: log.leader_epoch,
        log_start: log.start,
        last_stable: log.last_stable,
        high_watermark: log.high_watermark,
        replicas: partition.replicas.iter().map(replica).collect(),
        problem: log.problem.as_ref().or(partition.leader.and_then(failure)).map(Error::message),
        ..LogSample::default()
    }
}
