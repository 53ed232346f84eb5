//! Finds the mirrors that would copy a replay onward: those of the config, and MirrorMaker's, which join no group.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::diff::Side;
use kvouch_core::recovery::Hazard;
use kvouch_core::recovery::replay::Concern;
use kvouch_core::{Text, words};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Cluster, Error, ScanRange, Visitor};

use super::setup::ReplaySetup;
use crate::recovery::clusters::unmetered;

/// How long another cluster of the config may take to answer.
const PATIENCE: Duration = Duration::from_secs(20);

/// The cluster's alias in a name such as `mm2-offset-syncs.ALIAS.internal`. MirrorMaker's separator may be any.
fn alias<'a>(topic: &'a str, kind: &str) -> Option<&'a str> {
    let between = topic.strip_prefix("mm2-")?.strip_prefix(kind)?.strip_suffix("internal")?;
    Some(between.trim_matches(|c: char| !c.is_ascii_alphanumeric()))
}

struct SyncVisitor {
    topics: Vec<Text>,
    found: BTreeSet<Text>,
}

impl Visitor for SyncVisitor {
    /// A key is a topic behind its length, and a partition.
    fn visit(&mut self, record: &Record<'_>, _aborted: bool) {
        let name = record.key.and_then(|key| key.get(2..key.len().checked_sub(4)?));
        self.found.extend(self.topics.iter().find(|topic| Some(topic.as_bytes()) == name).cloned());
    }
}

pub(super) async fn mirrors(setup: &ReplaySetup, topics: &[Text]) -> Vec<Concern> {
    let configured = setup.runs.catalogue.mirrors.iter();
    let mut names: Vec<String> = configured
        .filter(|mirror| *mirror.clusters.source == setup.to_cluster)
        .flat_map(|mirror| topics.iter().filter_map(|topic| mirror.with_topic(Side::Source, topic)))
        .map(|mirror| format!("{} to {} on {}", mirror.topics.source, mirror.topics.target, mirror.clusters.target))
        .collect();
    let mut doubts = Vec::new();
    match mirror_maker(&setup.target, topics).await {
        Ok(Traces { synced, unexplained }) => {
            names.extend(synced.iter().map(|(topic, alias)| format!("{topic} to {alias} by MirrorMaker")));
            doubts.extend((!unexplained.is_empty()).then(|| {
                format!("this cluster has its {}, and its offset syncs are elsewhere", words::list(unexplained))
            }));
        }
        Err(error) => doubts.push(error.to_string()),
    }
    // With `offset-syncs.topic.location=target`, MirrorMaker may leave no trace on its source.
    for (name, cluster) in Vec::from_iter(setup.clusters.0.iter().filter(|(name, _)| ***name != *setup.to_cluster)) {
        match tokio::time::timeout(PATIENCE, mirror_maker(cluster, topics)).await {
            Ok(Ok(Traces { synced, .. })) => {
                doubts
                    .extend(synced.iter().map(|(topic, _)| format!("its offset syncs on cluster {name} name {topic}")));
            }
            Ok(Err(error)) => doubts.push(format!("cluster {name}: {error}")),
            Err(_) => doubts.push(format!("cluster {name} does not answer")),
        }
    }
    let unknown = (!doubts.is_empty()).then(|| format!("MirrorMaker may copy it: {}", doubts.join("; ")));
    let found = Concern::of_names(Hazard::Mirrors, names, ("mirror", "would copy it"));
    found.into_iter().chain(unknown.map(|reason| Concern::unknown(Hazard::Mirrors, reason))).collect()
}

/// What MirrorMaker has left on a cluster.
struct Traces {
    /// Each of our topics that offset syncs name, with the alias of the other cluster.
    synced: BTreeSet<(Text, String)>,
    /// Its topics for which this cluster has no offset syncs.
    unexplained: Vec<Text>,
}

async fn mirror_maker(cluster: &Arc<Cluster>, topics: &[Text]) -> Result<Traces, Error> {
    let (topology, mut synced, mut aliases) = (Arc::new(cluster.topology(None).await?), BTreeSet::new(), Vec::new());
    for syncs in &topology.topics {
        let Some(alias) = alias(&syncs.name, "offset-syncs") else { continue };
        let mut ranges = Vec::new();
        for (index, bounds) in syncs.partitions.clone().zip(cluster.log_bounds(&topology, syncs).await) {
            let (bounds, visitor) = (bounds?, SyncVisitor { topics: topics.into(), found: BTreeSet::new() });
            ranges.push((ScanRange::new(index, bounds.start..bounds.high_watermark, false), visitor));
        }
        for (range, visitor) in cluster.scan(&topology, ranges, &unmetered(cluster)).await {
            synced.extend(visitor.found.into_iter().map(|topic| (topic, alias.into())));
            range.failure.map_or(Ok(()), Err)?;
        }
        aliases.push(alias);
    }
    let is_unexplained = |name: &Text| match alias(name, "configs") {
        Some(alias) => !aliases.contains(&alias),
        None => &**name == "heartbeats" && aliases.is_empty(),
    };
    Ok(Traces {
        synced,
        unexplained: topology.topics.iter().map(|topic| topic.name.clone()).filter(is_unexplained).collect(),
    })
}
