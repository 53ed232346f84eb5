//! The `audits` section.

use std::collections::BTreeSet;
use std::time::Duration;

use kvouch_core::Text;
use kvouch_core::diff::Side;
use kvouch_core::finding::{Kind, Weights};
use kvouch_core::pattern::{Pattern, Selection};
use kvouch_engine::diff::MirrorNames;
use kvouch_engine::jobs::AuditPlan;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{BaseConfig, List, Value, filled, get, name_or};
use crate::diff::config::Mirror;
use crate::exit::Failure;

pub const USUAL_RECEIPTS_TOPIC: &str = "_kvouch-receipts";

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Audit {
    /// One of `clusters`. It may be left out where there is only one.
    cluster: Option<Value<String>>,
    /// An exact name.
    topic: Value<String>,
    /// Names or globs. The default is every group of the topic.
    #[serde(default)]
    groups: List<Pattern>,
    /// Groups to leave out, such as those that send no receipts.
    #[serde(default)]
    exclude_groups: List<Pattern>,
    /// A record that is received later than this after its timestamp is late. It holds for the topic's copies too.
    #[serde(default, deserialize_with = "filled")]
    latency_objective: Option<Value<Duration>>,
    /// Kinds of findings that are only reported, such as late.
    #[serde(default)]
    allow: List<Kind>,
    /// Kinds of findings that fail although they would not, such as redelivered.
    #[serde(default)]
    deny: List<Kind>,
    /// Nothing before this instant is audited.
    #[serde(default, deserialize_with = "filled")]
    since: Option<Value<kvouch_core::Timestamp>>,
    /// Where the receipts are, if they are elsewhere.
    #[serde(default)]
    receipts: Receipts,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Receipts {
    /// One of `clusters`. The default is the audited topic's.
    cluster: Option<Value<String>>,
    /// The default is _kvouch-receipts.
    topic: Option<Value<String>>,
}

impl Audit {
    /// `usual` is its cluster if it names none.
    pub fn plan(&self, usual: &str) -> AuditPlan {
        let cluster = name_or(&self.cluster, usual);
        AuditPlan {
            topic: self.topic.value.trim().into(),
            groups: Selection { include: self.groups.0.clone(), exclude: self.exclude_groups.0.clone() },
            latency_objective: get(&self.latency_objective),
            since: get(&self.since),
            weights: Weights { allow: self.allow.0.clone(), deny: self.deny.0.clone() },
            receipts_cluster: name_or(&self.receipts.cluster, &cluster),
            receipts_topic: name_or(&self.receipts.topic, USUAL_RECEIPTS_TOPIC),
            cluster,
        }
    }
}

/// A topic's own objective, or else that of the topic which it is a copy of: a record is no less late for being copied.
pub fn latency_objective(audits: &[Audit], mirrors: &[Mirror], usual: &str, place: (Text, Text)) -> Option<Duration> {
    let source_of = |(cluster, topic): &(Text, Text)| {
        let mut into = mirrors.iter().filter_map(|mirror| mirror.with_topic(usual, Side::Target, topic));
        into.find(|names| names.clusters.target == *cluster).map(|names| (names.clusters.source, names.topics.source))
    };
    let own = |(cluster, topic): (Text, Text)| {
        let mut plans = audits.iter().map(|audit| audit.plan(usual));
        plans.find(|plan| plan.cluster == cluster && plan.topic == topic)?.latency_objective
    };
    // Mirrors may form a ring.
    std::iter::successors(Some(place), source_of).take(mirrors.len() + 1).find_map(own)
}

/// The copies of an audited topic that have no audit of their own.
pub fn unaudited_copies(audits: &[Audit], mirrors: &[Mirror], usual: &str, plan: &AuditPlan) -> Vec<String> {
    let is_audited = |names: &MirrorNames| {
        let mut plans = audits.iter().map(|audit| audit.plan(usual));
        plans.any(|plan| plan.cluster == names.clusters.target && plan.topic == names.topics.target)
    };
    let copies = mirrors.iter().filter_map(|mirror| mirror.with_topic(usual, Side::Source, &plan.topic));
    let unaudited = copies.filter(|names| names.clusters.source == plan.cluster && !is_audited(names));
    unaudited.map(|names| format!("{}/{}", names.clusters.target, names.topics.target)).collect()
}

pub fn check_audits(audits: &[Audit], config: &BaseConfig) -> Result<(), Failure> {
    let mut topics = BTreeSet::new();
    for audit in audits {
        config.check_place(&audit.cluster, &audit.topic)?;
        config.check_cluster(&audit.receipts.cluster)?;
        audit.receipts.topic.iter().try_for_each(|topic| config.check_topic(topic))?;
        let AuditPlan { cluster, topic, .. } = audit.plan(config.default_cluster_name());
        let why = match audit.allow.0.iter().find(|kind| audit.deny.0.contains(kind)) {
            Some(kind) => format!("this audit both allows and denies `{}`", kind.name()),
            None if !topics.insert((cluster, topic)) => "another audit has the same topic".into(),
            None => continue,
        };
        return Err(config.refuse(&audit.topic, why));
    }
    Ok(())
}
