//! The two ends of a mirror. In a config they may be globs: the target's is then the source's behind a prefix.

use kvouch_core::Text;
use kvouch_core::diff::{Side, Sides, is_internal};
use kvouch_core::pattern::Pattern;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MirrorNames {
    pub clusters: Sides<Text>,
    pub topics: Sides<Text>,
}

impl MirrorNames {
    pub fn glob(&self) -> Option<Pattern> {
        self.topics.source.parse::<Pattern>().ok().filter(|pattern| pattern.exact().is_none())
    }

    /// What the copies' names have before their sources'.
    pub fn prefix(&self) -> Option<&str> {
        self.topics.target.strip_suffix(&*self.topics.source)
    }

    /// The one pair of topics that has this topic on this side, if the mirror has such a pair.
    pub fn with_topic(&self, side: Side, topic: &str) -> Option<Self> {
        let Some(glob) = self.glob() else { return (*self.topics[side] == *topic).then(|| self.clone()) };
        let prefix = self.prefix()?;
        let source = if side == Side::Source { topic } else { topic.strip_prefix(prefix)? };
        let is_a_copy = self.clusters.source == self.clusters.target && source.starts_with(prefix);
        let topics = Sides { source: source.into(), target: format!("{prefix}{source}").into() };
        (glob.matches(source) && !is_internal(source) && !is_a_copy)
            .then(|| Self { clusters: self.clusters.clone(), topics })
    }
}
