//! For each feature: whether it works here and, if not, the ACL or the broker version that it needs.

use kacrab_protocol::generated::{ApiKey, DescribeClusterRequestData};
use kvouch_core::words::{self, counted};
use kvouch_core::{Text, Timestamp};

use super::Contact;
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{Ask, fetch};
use crate::offsets::Bound;
use crate::{Cluster, Scope, Sweep, Topology};

/// The bit for Describe among a resource's authorized operations.
const DESCRIBE: i32 = 1 << 8;
const TRANSACTION_RELEASE: &str = "Kafka 3.0 or later";

/// What depends only on the brokers' version: the feature, what it is for, and the request that it needs.
const BY_VERSION: [(&str, &str, ApiKey, i16, &str); 5] = [
    ("topic_ids", "telling a topic from an earlier one of the same name", ApiKey::Metadata, 10, "2.8"),
    (
        "batched_commits",
        "reading all groups' commits in one request; without it a sweep is slower",
        ApiKey::OffsetFetch,
        8,
        "3.0",
    ),
    ("consumer_protocol", "groups with group.protocol=consumer", ApiKey::ConsumerGroupDescribe, 1, "4.0"),
    ("share_groups", "the lag of share groups", ApiKey::DescribeShareGroupOffsets, 1, "4.2"),
    ("streams_groups", "the members of groups with group.protocol=streams", ApiKey::StreamsGroupDescribe, 0, "4.2"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Works {
    Yes,
    Partly,
    No,
    /// There was nothing to try it on.
    Unknown,
}

#[derive(Debug)]
pub struct Feature {
    pub name: &'static str,
    pub works: Works,
    pub reason: String,
    /// Each an ACL, such as "Read on topic orders", or a version, such as "Kafka 4.2 or later".
    pub needs: Vec<String>,
}

impl Feature {
    fn of_attempt(name: &'static str, purpose: &str, needs: &[&str], attempt: Result<()>) -> Self {
        let needs = needs.iter().map(ToString::to_string).collect();
        match attempt {
            Ok(()) => Self { name, works: Works::Yes, reason: purpose.into(), needs: Vec::new() },
            Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported) => {
                Self { name, works: Works::No, reason: purpose.into(), needs }
            }
            Err(error) => Self { name, works: Works::No, reason: format!("{purpose}: {error}"), needs: Vec::new() },
        }
    }

    /// Sums up one attempt for each of some resources. `right` completes an ACL, as in "Read on topic".
    pub(super) fn of_attempts(
        name: &'static str,
        purpose: &str,
        right: &str,
        attempts: Vec<(Text, Result<()>)>,
    ) -> Self {
        let failed: Vec<(&Text, &Error)> =
            attempts.iter().filter_map(|(name, result)| Some((name, result.as_ref().err()?))).collect();
        let denied = failed.iter().filter(|(_, error)| error.kind() == ErrorKind::Denied);
        let needs: Vec<String> = denied.map(|(name, _)| format!("{right} {name}")).collect();
        let kind = right.rsplit(' ').next().unwrap_or_default();
        let (works, tried) = match failed.len() {
            _ if attempts.is_empty() => (Works::Unknown, format!("there is no {kind} to try it on")),
            0 => (Works::Yes, format!("tried on {}", counted(attempts.len() as u64, kind))),
            some if some < attempts.len() => {
                (Works::Partly, format!("fails on {some} of {}", counted(attempts.len() as u64, kind)))
            }
            _ => (Works::No, format!("fails on {}", words::list(failed.iter().map(|(name, _)| name)))),
        };
        let other =
            failed.iter().find(|(_, error)| error.kind() != ErrorKind::Denied).map(|(_, error)| format!(" ({error})"));
        Self { name, works, reason: format!("{purpose}: {tried}{}", other.unwrap_or_default()), needs }
    }
}

impl Cluster {
    pub(super) async fn check_features(&self, scope: &Scope, sweep: &Sweep, contacts: &[&Contact]) -> Vec<Feature> {
        let topology = &sweep.topology;
        let chosen = || {
            topology.topics.iter().filter(|topic| {
                scope.topics.matches(&topic.name) && (!topic.internal || scope.topics.names(&topic.name))
            })
        };
        let names: Vec<Text> =
            chosen().filter(|topic| topic.problem.is_none()).map(|topic| topic.name.clone()).collect();
        // One partition stands for its topic, since rights are given by topic.
        let partitions: Vec<usize> = chosen()
            .filter_map(|topic| topic.partitions.clone().find(|index| topology.partitions[*index].leader.is_some()))
            .collect();
        let name_of = |index: &usize| topology.topic_of(*index).name.clone();

        let ends = self.bounds(topology, &partitions, Bound::HighWatermark, 0).await;
        let mut offsets: Vec<_> =
            partitions.iter().zip(&ends).map(|(index, end)| (name_of(index), end.clone().map(drop))).collect();
        offsets.extend(chosen().filter_map(|topic| Some((topic.name.clone(), Err(topic.problem.clone()?)))));

        // A fetch far past the end is checked for its right, and then refused for its offset.
        let past_the_end =
            |index: &usize| (*index, Ask { offset: kvouch_core::Offset::new(u64::MAX / 4), most_bytes: 1 });
        let wanted: Vec<(usize, Ask)> = partitions.iter().map(past_the_end).collect();
        let reads = self
            .ask_leaders(topology, &wanted, |broker, share| async move {
                fetch(&broker, 0, topology, &share, 1, false).await
            })
            .await;
        let allowed = |read: Result<_>| {
            read.map(drop).or_else(|error| if error.kind() == ErrorKind::OutOfRange { Ok(()) } else { Err(error) })
        };
        let reads = partitions.iter().map(name_of).zip(reads.into_iter().map(allowed)).collect();

        let wanted: Vec<_> = partitions.iter().map(|index| (*index, Timestamp::LAST)).collect();
        let lookups = partitions
            .iter()
            .map(name_of)
            .zip(self.offsets_at(topology, &wanted).await.into_iter().map(|found| found.map(drop)))
            .collect();

        let configs = self.topic_configs(&names, 0).await;
        let config = |name: &Text| {
            configs
                .as_ref()
                .map_err(Error::clone)?
                .get(name)
                .cloned()
                .unwrap_or_else(|| Err(Error::omitted()))
                .map(drop)
        };
        let configs = names.iter().map(|name| (name.clone(), config(name))).collect();

        let mut features = vec![
            Feature::of_attempts("commits", "lag needs groups' commits", "Describe on group", commit_attempts(sweep)),
            Feature::of_attempts("offsets", "lag needs the ends of logs", "Describe on topic", offsets),
            self.check_listing(sweep).await,
            check_members(sweep),
            Feature::of_attempts(
                "records",
                "exact ages, telling markers from records, and deadlines in records",
                "Read on topic",
                reads,
            ),
            Feature::of_attempts("timestamp_lookups", "estimated ages", "Describe on topic", lookups),
            Feature::of_attempts(
                "topic_settings",
                "retention as a deadline, compaction, and min.insync.replicas",
                "DescribeConfigs on topic",
                configs,
            ),
        ];
        features.extend(self.check_visibility(topology, &partitions).await);
        features.extend(BY_VERSION.iter().map(|&(name, purpose, key, version, release)| {
            let offering = contacts.iter().filter(|contact| contact.versions.offer(key, version)).count();
            if name == "topic_ids" && offering > 0 && topology.lacks_ids() {
                let needs = vec!["inter.broker.protocol.version 2.8 or later".into()];
                return Feature { name, works: Works::No, reason: purpose.into(), needs };
            }
            let works = match offering {
                _ if offering == contacts.len() => Works::Yes,
                0 => Works::No,
                _ => Works::Partly,
            };
            let needs = (works != Works::Yes).then(|| format!("Kafka {release} or later"));
            Feature { name, works, reason: purpose.into(), needs: needs.into_iter().collect() }
        }));
        features
    }

    async fn check_visibility(&self, topology: &Topology, partitions: &[usize]) -> [Feature; 4] {
        let by_topic = |results: Vec<Result<()>>| {
            partitions.iter().map(|index| topology.topic_of(*index).name.clone()).zip(results).collect()
        };
        let ends =
            self.bounds(topology, partitions, Bound::LogEnd, 0).await.into_iter().map(|end| end.map(drop)).collect();
        let producers =
            self.oldest_transactions(topology, partitions).await.into_iter().map(|found| found.map(drop)).collect();
        let producers = Feature::of_attempts(
            "producers",
            "naming the producer of an open transaction",
            "Read on topic",
            by_topic(producers),
        );
        let limit = async {
            self.max_follower_lag_seconds(*topology.brokers.keys().next().ok_or_else(Error::omitted)?).await.map(drop)
        }
        .await;
        let sees_all = self.sees_every_transaction().await;
        let needs = if sees_all.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
            &[TRANSACTION_RELEASE][..]
        } else {
            &["Describe on transactional id *", "Describe on topic __transaction_state", "Describe on the cluster"]
        };
        [
            Feature::of_attempts("log_ends", "records above the high watermark", "Describe on topic", by_topic(ends)),
            Feature::of_attempt(
                "follower_lag_limit",
                "when a slow follower will be dropped",
                &["DescribeConfigs on the cluster"],
                limit,
            ),
            producers,
            Feature::of_attempt(
                "hanging_transactions",
                "telling a hanging transaction from an open one",
                needs,
                sees_all,
            ),
        ]
    }

    /// Without Describe on the cluster, a listing silently leaves out the groups that we may not describe.
    async fn check_listing(&self, sweep: &Sweep) -> Feature {
        let request =
            |_| DescribeClusterRequestData { include_cluster_authorized_operations: true, ..Default::default() };
        let rights = self
            .ask_any(0, request)
            .await
            .ok()
            .map(|reply| reply.cluster_authorized_operations)
            .filter(|bits| *bits >= 0);
        let (works, finding, needs) = match (&sweep.listing_problem, rights) {
            (Some(problem), _) => (Works::Partly, problem.to_string(), None),
            (None, Some(bits)) if bits & DESCRIBE != 0 => (Works::Yes, "every group is listed".into(), None),
            (None, Some(_)) => (
                Works::Partly,
                "only those that we may describe are listed".into(),
                Some("Describe on the cluster".into()),
            ),
            (None, None) => (Works::Unknown, "the cluster does not say whether we may see them all".into(), None),
        };
        Feature {
            name: "all_groups",
            works,
            reason: format!("finding groups without naming them: {finding}"),
            needs: needs.into_iter().collect(),
        }
    }
}

fn commit_attempts(sweep: &Sweep) -> Vec<(Text, Result<()>)> {
    let listed = sweep
        .groups
        .iter()
        .map(|group| (group.listed.id.clone(), group.topics.as_ref().map(drop).map_err(Error::clone)));
    let absent = || Error::new(ErrorKind::NotFound, "there is no such group");
    listed
        .chain(sweep.unlisted.iter().map(|(id, problem)| (id.clone(), Err(problem.clone().unwrap_or_else(absent)))))
        .collect()
}

fn check_members(sweep: &Sweep) -> Feature {
    let attempts = sweep
        .groups
        .iter()
        .map(|group| (group.listed.id.clone(), group.membership.as_ref().map(drop).map_err(Error::clone)));
    Feature::of_attempts(
        "members",
        "owners, and partitions that share a member",
        "Describe on every topic of group",
        attempts.collect(),
    )
}
