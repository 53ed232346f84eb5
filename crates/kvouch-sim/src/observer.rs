//! Stands where the sweep would read Kafka, and gives samples of an estate.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use kvouch_core::alert::Severity;
use kvouch_core::lag::{
    Arrivals, Commit, GroupSample, GroupType, Head, Mark, Monitor, Owner, PartitionSample, Policies, Policy, Presence,
    RecordTimes, Rule, TopicSample,
};
use kvouch_core::replicas::{self, LogSample, ReplicaSample};
use kvouch_core::{Offset, Text, Timestamp};
use kvouch_engine::Clock;
use kvouch_engine::jobs::{Observation, Observer};
use kvouch_engine::lag::{GroupSweep, LagOptions, Samples};
use kvouch_engine::replicas::ReplicaSweep;
use kvouch_kafka::{Cluster, Error, Properties, ReadLimits, Scope, Settings};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::coverage::{Coverage, Exercised};
use crate::estate::{Estate, Group, Incident, Log, Position, Topic};
use crate::time::{Millis, duration, moment, timestamp};

/// Long enough that reloads and stops fall into sweeps.
const SWEEP_TIME: Millis = 1500;
const MOST_LOOKUPS: usize = 12;
/// The share of the SLA to within which a record's time is looked up.
const LOOKUP_TOLERANCE: f64 = 0.04;

pub struct EstateObserver {
    pub cluster: usize,
    pub estate: Arc<Mutex<Estate>>,
    /// Is sent `cluster` after each sweep. The job publishes the sweep's snapshot before it next yields.
    pub swept: mpsc::UnboundedSender<usize>,
    pub coverage: Coverage,
}

/// The config's SLAs: one for each group.
pub fn lag_options(estate: &Estate) -> LagOptions {
    let rule = |(index, group): (usize, &Group)| Rule {
        group: Some(format!("{}-g{index}-*", estate.name).parse().expect("this is a glob")),
        topic: None,
        is_shared: false,
        policy: Policy {
            within: Some(format!("{}s", group.sla / 1000).parse().expect("this is a duration")),
            stall_after: group.stall_after.map(duration),
            stall_severity: if group.stall_is_ticket { Severity::Ticket } else { Severity::Page },
            ..Policy::default()
        },
    };
    LagOptions {
        scope: Scope::default(),
        policies: Policies { rules: estate.groups.iter().enumerate().map(rule).collect(), ..Policies::default() },
        metadata_only: estate.is_metadata_only,
        limits: ReadLimits { bytes_per_sweep: usize::MAX, tiered: false },
        decoder: Default::default(),
        deadline_queries: Vec::new(),
        once: false,
    }
}

impl Observer for EstateObserver {
    fn observe<'a: 'b, 'b>(
        &'a mut self,
        _: &'b mut LagOptions,
        monitor: &'b mut Monitor,
        clock: &'b mut Clock,
    ) -> BoxFuture<'b, Observation<'a>> {
        Box::pin(async move {
            tokio::time::sleep(duration(SWEEP_TIME)).await;
            let at = clock.now();
            let is_cut_off = self.estate.lock().outage.contains(&moment(at));
            let outage = if is_cut_off { outage_error().await } else { None };
            let mut estate = self.estate.lock();
            estate.advance_to(moment(at), &self.coverage);
            let (groups, topics) = if let Some(error) = outage {
                self.coverage.note(Exercised::ClusterOutage);
                (Err(error.clone()), Err(error))
            } else {
                let topics = estate.topics.iter().map(|topic| replica_sample(topic, at)).collect();
                (Ok(one_by_one(self.group_samples(&estate, monitor, at))), Ok(one_by_one(topics)))
            };
            self.swept.send(self.cluster).ok();
            Observation {
                groups: GroupSweep {
                    at,
                    notices: Vec::new(),
                    cluster_id: None,
                    has_all_groups: groups.is_ok(),
                    samples: groups,
                },
                replicas: ReplicaSweep { at, notices: Vec::new(), samples: topics },
                brokers: BTreeMap::new(),
            }
        })
    }
}

/// Only the Kafka client makes its errors. A client that is given no broker fails at once, and opens no socket.
async fn outage_error() -> Option<Error> {
    let settings = Settings::from_properties(Properties::default()).expect("no properties are valid ones");
    Cluster::new(settings).topology(None).await.err()
}

fn one_by_one<T: Send + 'static>(samples: Vec<T>) -> Samples<'static, T> {
    Box::new(move |take| samples.into_iter().for_each(take))
}

impl EstateObserver {
    fn group_samples(&self, estate: &Estate, monitor: &mut Monitor, at: Timestamp) -> Vec<GroupSample> {
        let (mut samples, known) = (Vec::new(), Vec::<Text>::from_iter(monitor.groups().cloned()));
        for group in &estate.groups {
            if !group.is_deleted {
                samples.push(self.group_sample(estate, group, monitor, at));
            } else if known.contains(&group.name) {
                self.coverage.note(Exercised::DeletedGroup);
                samples.push(GroupSample::without_topics(at, group.name.clone(), Presence::Absent));
            }
        }
        samples
    }

    fn group_sample(&self, estate: &Estate, group: &Group, monitor: &mut Monitor, at: Timestamp) -> GroupSample {
        let state = match group.incident {
            Some(Incident::EndlessRebalance) => "PreparingRebalance",
            _ if group.has_members => "Stable",
            _ => "Empty",
        };
        let owner = Owner { consumer_id: "member".into(), client_id: None, host: None };
        let (owner, mut topics) = ((state == "Stable").then(|| Arc::new(owner)), Vec::new());
        for (topic, positions) in &group.topics {
            let (topic, mut partitions) = (&estate.topics[*topic], Vec::new());
            for (partition, log) in (0..).zip(&topic.logs) {
                let sample = self.partition_sample(partition, log, positions.get(partition as usize), estate);
                self.date_backlog(&sample, log, group, monitor.arrivals_mut(&topic.name, None, partition), at);
                let times = (!topic.backfill.is_empty()).then(|| self.record_times(&sample, log, at));
                let is_assigned = positions.get(partition as usize).is_some_and(|one| one.unassigned_until.is_none());
                partitions.push(PartitionSample { owner: owner.clone().filter(|_| is_assigned), times, ..sample });
            }
            let subscribed = group.has_members.then_some(true);
            topics.push(TopicSample { subscribed, ..TopicSample::new(topic.name.clone(), partitions) });
        }
        GroupSample {
            group_type: Some(GroupType::Classic),
            state: Some(state.into()),
            members: Some(group.has_members.into()),
            topics,
            ..GroupSample::without_topics(at, group.name.clone(), Presence::Found)
        }
    }

    fn partition_sample(
        &self,
        partition: i32,
        log: &Log,
        position: Option<&Position>,
        estate: &Estate,
    ) -> PartitionSample {
        let offset = position.and_then(|position| position.commit);
        let (commit, from) =
            (offset.map_or(Commit::Never, |offset| Commit::At(Offset::new(offset))), offset.unwrap_or(0));
        self.coverage.note_if(log.is_offline, Exercised::OfflinePartition);
        self.coverage.note_if(log.open_from.is_some(), Exercised::OpenTransaction);
        if log.is_offline {
            return PartitionSample { commit, ..PartitionSample::unread(partition, Some("it has no leader".into())) };
        }
        let head = match log.after(from).first() {
            _ if estate.is_metadata_only || from >= log.end => Head::Unknown,
            Some(batch) => {
                Head::Record { offset: Some(Offset::new(from.max(batch.start))), at: Some(timestamp(batch.stamped)) }
            }
            None => Head::Nothing,
        };
        self.coverage.note_if(head == Head::Nothing, Exercised::TransactionMarkers);
        PartitionSample {
            commit,
            log_start: Some(Offset::ZERO),
            last_stable: Some(Offset::new(log.last_stable())),
            high_watermark: Some(Offset::new(log.end)),
            head,
            commit_has_epoch: position.is_some_and(|position| position.is_by_consumer),
            ..PartitionSample::unread(partition, None)
        }
    }

    fn record_times(&self, sample: &PartitionSample, log: &Log, now: Timestamp) -> Arc<RecordTimes> {
        let (position, mut times) = (sample.commit.offset().unwrap_or(Offset::ZERO), RecordTimes::default());
        for (place, batch) in log.after(position.get()).iter().enumerate() {
            self.coverage.note_if(place > 0 && batch.stamped < batch.at, Exercised::Backfill);
            for offset in [batch.start.max(position.get()), batch.end - 1] {
                times.push(Offset::new(offset), Some(timestamp(batch.stamped)), now);
            }
        }
        times.note_read(position..Offset::new(log.last_stable()));
        times.into()
    }

    /// Answers the monitor's questions from the time index, as the reader of a real cluster does.
    fn date_backlog(
        &self,
        sample: &PartitionSample,
        log: &Log,
        group: &Group,
        arrivals: &mut Arrivals,
        now: Timestamp,
    ) {
        let (position, end) = (sample.commit.offset().unwrap_or(Offset::ZERO), Offset::new(log.end));
        if log.is_offline || position >= end || sample.head == Head::Nothing {
            return;
        }
        arrivals.observe(now, sample.log_start, end);
        let before_now = |at: Timestamp| at.min(now.plus(-0.001));
        let head_at = if let Head::Record { at, .. } = sample.head { at } else { None };
        if let Some(at) = head_at.filter(|_| !arrivals.covers(position)) {
            arrivals.mark(Mark { offset: position, at: before_now(at) });
        }
        let tolerance = duration(group.sla).as_secs_f64() * LOOKUP_TOLERANCE;
        for _ in 0..MOST_LOOKUPS {
            let Some(asked) = arrivals.wanted_lookup(now, position, head_at.is_some(), tolerance) else { return };
            self.coverage.note(Exercised::TimestampLookup);
            let found = log.first_since(moment(asked));
            let offset = found.map_or(end, |batch| Offset::new(batch.start));
            let times =
                [(asked != Timestamp::EPOCH).then_some(asked), found.map(|batch| before_now(timestamp(batch.stamped)))];
            times.into_iter().flatten().for_each(|at| arrivals.mark(Mark { offset, at }));
        }
    }
}

fn replica_sample(topic: &Topic, at: Timestamp) -> replicas::TopicSample {
    let sample = |(partition, log): (i32, &Log)| {
        let read = |offset: u64| (!log.is_offline).then_some(Offset::new(offset));
        LogSample {
            partition,
            leader: (!log.is_offline).then_some(1),
            log_start: read(0),
            last_stable: read(log.last_stable()),
            high_watermark: read(log.end),
            replicas: vec![ReplicaSample { broker: 1, in_sync: true, log_end: read(log.end), silent: log.is_offline }],
            ..LogSample::default()
        }
    };
    let partitions = (0..).zip(&topic.logs).map(sample).collect();
    replicas::TopicSample { at, topic: topic.name.clone(), topic_id: None, min_isr: Some(1), partitions }
}
