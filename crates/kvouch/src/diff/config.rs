//! The `mirrors` section.

use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use kvouch_core::diff::{Side, Sides};
use kvouch_core::finding::{Kind, Weights};
use kvouch_core::log::Period;
use kvouch_core::pattern::Pattern;
use kvouch_engine::diff::MirrorNames;
use kvouch_engine::diff::{CopyOptions, Likeness};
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
    source: Place,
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
    /// The headers to compare too, each a name or a glob.
    #[serde(default)]
    pub headers: List<Pattern>,
    /// records or last-values. The default is last-values where either topic is compacted.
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

    pub fn plan(&self, config: &BaseConfig, usual_cluster: &str) -> MirrorPlan {
        let names = self.names(usual_cluster);
        let options = CopyOptions {
            grace: get(&self.grace).unwrap_or(USUAL_GRACE),
            period: Period::default(),
            likeness: Arc::new(Likeness::new(config.event_id(&names.topics.source), self.headers.0.clone())),
            by_key: get(&self.compare).map(|compare| compare == Compare::LastValues),
            spill_folder: std::env::temp_dir(),
        };
        MirrorPlan { names, options, weights: Weights { allow: self.allow.0.clone(), deny: self.deny.0.clone() } }
    }

    fn place(&self, side: Side) -> &Place {
        if side == Side::Source { &self.source } else { &self.target }
    }
}

pub fn check_mirrors(mirrors: &[Mirror], config: &BaseConfig) -> Result<(), Failure> {
    let mut targets = std::collections::BTreeSet::new();
    for mirror in mirrors {
        [&mirror.source, &mirror.target]
            .iter()
            .try_for_each(|place| config.check_place(&place.cluster, &place.topic))?;
        let MirrorNames { clusters, topics } = mirror.names(config.default_cluster_name());
        let why = match mirror.allow.0.iter().find(|kind| mirror.deny.0.contains(kind)) {
            Some(kind) => format!("this mirror both allows and denies `{}`", kind.name()),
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
