//! The `mirrors` section.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use kvouch_core::diff::{Side, Sides};
use kvouch_core::finding::{Kind, Weights};
use kvouch_core::log::Period;
use kvouch_core::pattern::Pattern;
use kvouch_engine::diff::MirrorNames;
use kvouch_engine::diff::{CopyOptions, Likeness};
use kvouch_sources::Decoder;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{BaseConfig, FromText, List, Place, Value, filled, get, name_or};
use crate::exit::Failure;

pub const USUAL_GRACE: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Compare {
    /// Every record
    Records,
    /// Each key's last value, as compaction leaves a log
    LastValues,
}

impl FromText for Compare {
    fn from_text(text: &str) -> Result<Self, String> {
        Self::from_str(&text.trim().replace('_', "-"), true)
            .map_err(|_| format!("{text:?} can't be compared: write records or last-values"))
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mirror {
    /// Its `topic` may be a glob.
    source: Place,
    /// For a glob, its `topic` is a prefix followed by the same glob.
    target: Place,
    /// How long a record may take to be copied. The default is 5m.
    #[serde(default, deserialize_with = "filled")]
    pub grace: Option<Value<Duration>>,
    /// Kinds of findings that are only reported, such as duplicated.
    #[serde(default)]
    pub allow: List<Kind>,
    /// Kinds of findings that fail although they would not, such as unknown.
    #[serde(default)]
    pub deny: List<Kind>,
    /// Source topics that a glob leaves out.
    #[serde(default)]
    pub exclude_topics: List<Pattern>,
    /// Headers that need not arrive, each a name or a glob.
    #[serde(default)]
    pub ignore_headers: List<Pattern>,
    /// Headers that must be the same on both sides, so that the mirror may not add or rewrite them either.
    #[serde(default)]
    pub headers: List<Pattern>,
    /// records or last-values. The default is last-values where the source is compacted.
    pub compare: Option<Value<Compare>>,
}

/// A mirror with its defaults filled in.
#[derive(Clone)]
pub struct MirrorPlan {
    pub names: MirrorNames,
    pub options: CopyOptions,
    pub weights: Weights,
}

impl Mirror {
    /// `usual` is the cluster of a side that names none.
    pub fn names(&self, usual: &str) -> MirrorNames {
        MirrorNames {
            clusters: Sides::from_fn(|side| name_or(&self.place(side).cluster, usual)),
            topics: Sides::from_fn(|side| self.place(side).topic.value.trim().into()),
        }
    }

    /// The one pair of topics that has this topic on this side, if the mirror has such a pair.
    pub fn with_topic(&self, usual: &str, side: Side, topic: &str) -> Option<MirrorNames> {
        let is_excluded =
            |names: &MirrorNames| self.exclude_topics.0.iter().any(|one| one.matches(&names.topics.source));
        self.names(usual).with_topic(side, topic).filter(|names| !is_excluded(names))
    }

    pub fn plan(&self, config: &BaseConfig, names: MirrorNames) -> Result<MirrorPlan, Failure> {
        let options = self.options(config, &names.clusters.source)?(&names.topics.source);
        Ok(MirrorPlan { names, options, weights: Weights { allow: self.allow.0.clone(), deny: self.deny.0.clone() } })
    }

    /// Gives the options for a topic of the source's cluster.
    pub fn options(
        &self,
        config: &BaseConfig,
        cluster: &str,
    ) -> Result<impl Fn(&str) -> CopyOptions + Send + Sync + use<>, Failure> {
        let event_ids: BTreeMap<_, _> =
            config.topics.keys().map(|topic| (topic.clone(), config.event_id(topic))).collect();
        let (equal, ignored, registry) =
            (self.headers.0.clone(), self.ignore_headers.0.clone(), config.registry(cluster)?);
        let (grace, by_key) =
            (get(&self.grace).unwrap_or(USUAL_GRACE), get(&self.compare).map(|how| how == Compare::LastValues));
        Ok(move |topic: &str| {
            let (event_id, decoder) = (event_ids.get(topic).cloned().flatten(), Decoder::new(registry.clone()));
            let likeness = Arc::new(Likeness::new(event_id, equal.clone(), ignored.clone(), decoder.into()));
            CopyOptions { grace, period: Period::default(), likeness, by_key, spill_folder: std::env::temp_dir() }
        })
    }

    fn place(&self, side: Side) -> &Place {
        if side == Side::Source { &self.source } else { &self.target }
    }
}

pub fn check_mirrors(mirrors: &[Mirror], config: &BaseConfig) -> Result<(), Failure> {
    let mut targets = std::collections::BTreeSet::new();
    for mirror in mirrors {
        let names = mirror.names(config.default_cluster_name());
        for Place { cluster, topic } in [&mirror.source, &mirror.target] {
            // A glob must be able to match a topic's name.
            let example =
                if names.glob().is_some() { topic.value.replace(['*', '?'], "x") } else { topic.value.clone() };
            config.check_place(cluster, &Value { value: example, ..*topic })?;
        }
        let is_unlike = names.glob().is_some() && names.prefix().is_none_or(|prefix| prefix.contains(['*', '?']));
        let MirrorNames { clusters, topics } = names;
        let why = match mirror.allow.0.iter().find(|kind| mirror.deny.0.contains(kind)) {
            Some(kind) => format!("this mirror both allows and denies `{}`", kind.name()),
            None if is_unlike => format!(
                "the target must be a prefix followed by the source's glob, as in {}.{}",
                clusters.source, topics.source
            ),
            None if (&clusters.source, &topics.source) == (&clusters.target, &topics.target) => {
                "a topic can't be its own copy".into()
            }
            None if !targets.insert((clusters.target, topics.target)) => "another mirror has the same target".into(),
            None => continue,
        };
        return Err(config.refuse(&mirror.target.topic, why));
    }
    Ok(())
}
