//! What a run does to the cluster: it changes nothing, and asks little.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::Result;
use kvouch_testbed::{Cluster, Commit, Consume, Driver, Produce, Topic, api};

use crate::harness::{HOLDS, INCONCLUSIVE, lag};

/// Every topic with its id and offsets, and every group with its state and commits.
fn everything(kafka: &Driver) -> Result<impl PartialEq + Debug + use<>> {
    let (topics, groups) = (kafka.topics()?, kafka.groups()?);
    let offsets = topics.keys().map(|topic| kafka.offsets(topic)).collect::<Result<Vec<_>>>()?;
    let commits = groups.keys().map(|group| kafka.commits(group)).collect::<Result<Vec<_>>>()?;
    Ok((topics, offsets, groups, commits))
}

#[test]
fn a_run_leaves_topics_groups_and_commits_as_they_were() -> Result<()> {
    let cluster = Cluster::builder().start()?;
    let kafka = cluster.driver();

    // On a new cluster, even asking who coordinates a group would create `__consumer_offsets`.
    assert_eq!(lag(cluster.bootstrap(), "--group ghost --topic phantom")?.code, INCONCLUSIVE);
    // The controller takes requests in order, so a creation that kvouch set off would show after this one.
    kafka.create_topic(Topic::new("orders", 2))?;
    assert_eq!(kafka.topics()?.into_keys().collect::<Vec<_>>(), ["orders"]);

    kafka.produce(Produce::to("orders").count(100))?;
    kafka.commit("idle", "orders", &[(0, 10)])?;
    let member = kafka.consume(Consume::new("live", "orders").paused())?;
    let member_before = member.wait_for_partitions(2)?.member_id;
    let before = everything(kafka)?;

    lag(cluster.bootstrap(), "--group ghost --group idle --topic phantom")?;
    assert_eq!(lag(cluster.bootstrap(), "--metadata-only")?.lags.len(), 2);
    assert_eq!(lag(cluster.bootstrap(), "--sla 1h --sample 3s")?.lags.len(), 2);
    assert_eq!(everything(kafka)?, before);
    assert_eq!(member.status()?.member_id, member_before);
    Ok(())
}

/// Adds a topic, and groups that are behind on each of its partitions.
fn add_load(kafka: &Driver, topic: &str, partitions: i32, groups: usize) -> Result<()> {
    kafka.create_topic(Topic::new(topic, partitions as usize))?;
    kafka.produce(Produce::to(topic).count(10 * partitions as u64))?;
    let commits = (0..groups).flat_map(|index| {
        (0..partitions).map(move |partition| Commit {
            group: format!("{topic}-{index}"),
            topic: topic.to_owned(),
            partition,
            offset: index as i64 % 10,
        })
    });
    kafka.commit_all(&commits.collect::<Vec<_>>())
}

/// The requests of one sweep by API key, without the handshake of each connection.
fn requests(cluster: &Cluster, flags: &str, groups: usize) -> Result<BTreeMap<i16, usize>> {
    let proxy = cluster.node(1).proxy()?;
    proxy.take_counts();
    let run = lag(proxy.address(), flags)?;
    assert_eq!((run.lags.len(), run.code), (groups, HOLDS));
    let mut counts = proxy.take_counts();
    counts.remove(&api::API_VERSIONS);
    Ok(counts)
}

/// Brokers before Kafka 3.0 take one group in each OffsetFetch, so the name lets `--skip kafka3` leave this out.
#[test]
fn from_kafka3_on_requests_do_not_grow_with_groups_or_partitions() -> Result<()> {
    let cluster = Cluster::builder().proxied().start()?;
    add_load(cluster.driver(), "small", 8, 8)?;
    let few = [requests(&cluster, "--metadata-only", 8)?, requests(&cluster, "", 8)?];
    assert!(few[0].contains_key(&api::OFFSET_FETCH), "the sweep went through the proxy");

    add_load(cluster.driver(), "wide", 60, 40)?;
    add_load(cluster.driver(), "crowded", 20, 40)?;
    assert_eq!([requests(&cluster, "--metadata-only", 88)?, requests(&cluster, "", 88)?], few);
    Ok(())
}

#[test]
fn metadata_only_reads_no_record() -> Result<()> {
    let cluster = Cluster::builder().proxied().start()?;
    add_load(cluster.driver(), "orders", 2, 1)?;
    assert!(requests(&cluster, "", 1)?.contains_key(&api::FETCH));
    assert!(!requests(&cluster, "--metadata-only", 1)?.contains_key(&api::FETCH));
    Ok(())
}
