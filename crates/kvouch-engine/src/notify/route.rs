//! Which alerts go to a receiver.

use kvouch_core::alert::{Alert, Severity};
use kvouch_core::pattern::Selection;

/// An empty part takes all.
#[derive(Debug, Clone, Default)]
pub struct Route {
    pub clusters: Selection,
    pub groups: Selection,
    pub topics: Selection,
    pub severities: Vec<Severity>,
}

impl Route {
    pub fn takes_every_page(&self) -> bool {
        [&self.clusters, &self.groups, &self.topics]
            .iter()
            .all(|part| part.include.iter().any(|one| one.to_string() == "*") || part.include.is_empty())
            && (self.severities.is_empty() || self.severities.contains(&Severity::Page))
    }

    /// An alert about a whole cluster, topic or group bears on all its parts, so no name that it lacks keeps it away.
    pub(crate) fn takes(&self, cluster: &str, alert: &Alert) -> bool {
        self.clusters.matches(cluster)
            && alert.subject.group_id.as_ref().is_none_or(|group| self.groups.matches(group))
            && alert.subject.topic.as_ref().is_none_or(|topic| self.topics.matches(topic))
            && (self.severities.is_empty() || self.severities.contains(&alert.details.severity))
    }
}
