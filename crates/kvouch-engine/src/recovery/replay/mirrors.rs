//! Finds the mirrors that would copy a replay onward: those of the config, and MirrorMaker's, which join no group.

use std::collections::BTreeSet;
use std::sync::Arc;

use kvouch_core::Text;
use kvouch_core::diff::Side;
use kvouch_core::recovery::Hazard;
use kvouch_core::recovery::replay::Concern;
use kvouch_kafka::records::Record;
use kvouch_kafka::{Cluster, Error, ScanRange, Visitor};

use super::setup::ReplaySetup;
use crate::recovery::clusters::unmetered;

/// MirrorMaker keeps `mm2-offset-syncs.TARGET.internal` on its source, unless told otherwise.
const SYNCS: (&str, &str) = ("mm2-offset-syncs.", ".internal");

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
    let error = mirror_makers(&setup.target, topics, &mut names).await.err();
    let unknown = error.map(|error| Concern::unknown(Hazard::Mirrors, format!("MirrorMaker may copy it: {error}")));
    Concern::of_names(Hazard::Mirrors, names, ("mirror", "would copy it")).into_iter().chain(unknown).collect()
}

async fn mirror_makers(cluster: &Arc<Cluster>, topics: &[Text], names: &mut Vec<String>) -> Result<(), Error> {
    let topology = Arc::new(cluster.topology(None).await?);
    for syncs in &topology.topics {
        let Some(alias) = syncs.name.strip_prefix(SYNCS.0).and_then(|name| name.strip_suffix(SYNCS.1)) else {
            continue;
        };
        let mut ranges = Vec::new();
        for (index, bounds) in syncs.partitions.clone().zip(cluster.log_bounds(&topology, syncs).await) {
            let (bounds, visitor) = (bounds?, SyncVisitor { topics: topics.into(), found: BTreeSet::new() });
            ranges.push((ScanRange::new(index, bounds.start..bounds.high_watermark, false), visitor));
        }
        for (range, visitor) in cluster.scan(&topology, ranges, &unmetered(cluster)).await {
            names.extend(visitor.found.iter().map(|topic| format!("{topic} to {alias} by MirrorMaker")));
            range.failure.map_or(Ok(()), Err)?;
        }
    }
    Ok(())
}
