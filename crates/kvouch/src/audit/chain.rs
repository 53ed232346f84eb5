//! The topics that the config's mirrors link with the audited one, and the comparison of each with its source.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::diff::config::MirrorPlan;
use kvouch_core::Text;
use kvouch_core::audit::pipeline::Copied;
use kvouch_core::coverage::{Coverage, Gap, What};
use kvouch_core::diff::{Finding, Side, Sides, TopicPair};
use kvouch_core::finding::Counts;
use kvouch_core::log::Period;
use kvouch_core::spill::Queue;
use kvouch_engine::diff::MirrorNames;
use kvouch_engine::diff::{CopyOptions, Differ};
use kvouch_engine::scan::Connection;
use kvouch_engine::scan::Scanner;
use kvouch_kafka::Cluster;

use super::config::Audit;
use crate::config::BaseConfig;
use crate::console::progress::with_progress;
use crate::diff::command::compare;
use crate::diff::config::Mirror;
use crate::diff::view::Compared;
use crate::exit::Failure;
use crate::flags::connect::ConnectArgs;
use crate::flags::judging::WeightArgs;

pub struct ChainedTopic {
    pub cluster: Text,
    pub topic: Text,
    /// The index of this topic's source in the chain, and the mirror that copies it.
    pub mirror: Option<(usize, MirrorPlan)>,
}

pub struct MirrorChain<'a> {
    /// Each topic comes after its source.
    pub topics: Vec<ChainedTopic>,
    /// The index of the topic that was named.
    pub asked: usize,
    /// The cluster of a topic for which the config names none.
    pub default_cluster: Text,
    flags: &'a ConnectArgs,
    config: &'a BaseConfig,
    clusters: BTreeMap<Text, Arc<Cluster>>,
}

fn end(names: &MirrorNames, side: Side) -> (Text, Text) {
    (names.clusters[side].clone(), names.topics[side].clone())
}

/// The mirrors that lead to or from a topic, directly or not, each with exact names. A glob is followed only once.
fn linked_mirrors(mirrors: &[Mirror], asked: &(Text, Text), config: &BaseConfig) -> Result<Vec<MirrorPlan>, Failure> {
    let (mut left, mut places, mut plans) = (Vec::from_iter(mirrors), vec![asked.clone()], Vec::new());
    let link = |mirror: &Mirror, (cluster, topic): &(Text, Text)| {
        let at = |side| mirror.with_topic(&asked.0, side, topic).filter(|names| names.clusters[side] == *cluster);
        at(Side::Target).or_else(|| at(Side::Source))
    };
    while let Some((index, names)) = left
        .iter()
        .enumerate()
        .find_map(|(index, mirror)| Some((index, places.iter().find_map(|place| link(mirror, place))?)))
    {
        places.extend(Side::BOTH.map(|side| end(&names, side)));
        plans.push(left.remove(index).plan(config, names)?);
    }
    Ok(plans)
}

impl<'a> MirrorChain<'a> {
    pub fn of(
        topic: Text,
        follows_mirrors: bool,
        flags: &'a ConnectArgs,
        config: &'a BaseConfig,
        mirrors: &[Mirror],
        audits: &[Audit],
    ) -> Result<Self, Failure> {
        let default_cluster = config.default_cluster_name();
        let ends = |mirror: &Mirror| {
            Side::BOTH.map(|side| Some(end(&mirror.with_topic(default_cluster, side, &topic)?, side)))
        };
        let mirrored = mirrors.iter().flat_map(ends).flatten();
        let audited = audits.iter().map(|audit| audit.plan(default_cluster)).map(|plan| (plan.cluster, plan.topic));
        let mut clusters_with_topic: Vec<Text> =
            mirrored.chain(audited).filter(|(_, name)| *name == topic).map(|(cluster, _)| cluster).collect();
        clusters_with_topic.dedup();
        let target = match &clusters_with_topic[..] {
            [only] if !flags.names_a_cluster() => flags.with_flags(config, only)?,
            _ => flags.target(config)?,
        };
        if !clusters_with_topic.is_empty() {
            target.require_configured(config, "mirrors and audits")?;
        }
        let asked: (Text, Text) = (target.name.into(), topic);
        let default_cluster = asked.0.clone();
        let mut mirrors = linked_mirrors(if follows_mirrors { mirrors } else { &[] }, &asked, config)?;
        // Mirrors may form a ring.
        let mut upstream = vec![asked.clone()];
        let source_of = |place: &(Text, Text)| {
            mirrors.iter().find(|one| end(&one.names, Side::Target) == *place).map(|one| end(&one.names, Side::Source))
        };
        while let Some(source) = upstream.last().and_then(source_of) {
            if upstream.contains(&source) {
                upstream.truncate(1);
                break;
            }
            upstream.push(source);
        }
        let mut topics =
            Vec::from_iter(upstream.pop().map(|(cluster, topic)| ChainedTopic { cluster, topic, mirror: None }));
        let index = |topics: &[ChainedTopic], place: (Text, Text)| {
            topics.iter().position(|chained| (&chained.cluster, &chained.topic) == (&place.0, &place.1))
        };
        let next = |topics: &[ChainedTopic], one: &MirrorPlan| {
            index(topics, end(&one.names, Side::Source))
                .filter(|_| index(topics, end(&one.names, Side::Target)).is_none())
        };
        while let Some((position, source)) =
            mirrors.iter().enumerate().find_map(|(position, one)| Some((position, next(&topics, one)?)))
        {
            let plan = mirrors.remove(position);
            let (cluster, topic) = end(&plan.names, Side::Target);
            topics.push(ChainedTopic { cluster, topic, mirror: Some((source, plan)) });
        }
        let clusters = BTreeMap::from([(default_cluster.clone(), Arc::new(Cluster::new(target.settings)))]);
        Ok(Self { asked: index(&topics, asked).unwrap_or(0), topics, default_cluster, flags, config, clusters })
    }

    /// The flags' credentials go only to the cluster of the topic that was named.
    pub fn connect(&mut self, name: &Text) -> Result<Arc<Cluster>, Failure> {
        if let Some(cluster) = self.clusters.get(name) {
            return Ok(cluster.clone());
        }
        let cluster = Arc::new(Cluster::new(self.flags.configured(self.config, name)?.settings));
        Ok(self.clusters.entry(name.clone()).or_insert(cluster).clone())
    }

    pub async fn compare(
        &mut self,
        (source, plan): &(usize, MirrorPlan),
        period: Period,
        weights: &WeightArgs,
        scanner: &Arc<Scanner>,
    ) -> Result<(Copied, Option<Queue<Finding>>), Failure> {
        let MirrorNames { clusters, topics } = &plan.names;
        let mut end =
            |name: &Text| self.connect(name).map(|cluster| Connection { name: name.clone(), cluster, sessions: None });
        let ends = Sides { source: end(&clusters.source)?, target: end(&clusters.target)? };
        let differ = Differ { ends, options: CopyOptions { period, ..plan.options.clone() }, scanner: scanner.clone() };
        let pair = TopicPair { source: topics.source.clone(), target: Some(topics.target.clone()) };
        let (source, weights, notes) = (*source, weights.over(Some(plan.weights.clone()))?, Vec::new());
        let unknown = Copied {
            source,
            counts: Counts::default(),
            verified: None,
            coverage: Coverage::default(),
            notes,
            weights,
            restamps: false,
        };
        Ok(match with_progress(&topics.target, scanner, compare(&differ, &pair, None)).await {
            Ok(Compared { outcome, restamps, .. }) => {
                let (counts, verified) = (outcome.counts, Some(outcome.verified));
                (
                    Copied { counts, verified, coverage: outcome.coverage, notes: outcome.notes, restamps, ..unknown },
                    Some(outcome.findings),
                )
            }
            Err(error) => (
                Copied { coverage: Coverage::from_iter([Gap::blocking(What::Offsets, error.to_string())]), ..unknown },
                None,
            ),
        })
    }
}
