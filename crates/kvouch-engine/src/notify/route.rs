//! Which alerts go to a receiver.

use kvouch_core::alert::{Alert, AlertKind, Severity, Subject};
use kvouch_core::pattern::Selection;
use serde::{Deserialize, Serialize};

/// An empty part takes all. Stored by position: add new parts at the end.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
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
            && self.takes_severity(Severity::Page)
    }

    /// A page that fits none of `all` the routes must still reach somebody, since the cause may be a typo. It goes to
    /// every receiver that takes pages or, if there is none, to all.
    pub(crate) fn takes<'a>(
        &self,
        cluster: &str,
        alert: &Alert,
        mut all: impl Iterator<Item = &'a Self> + Clone,
    ) -> bool {
        if matches!(alert.kind, AlertKind::ReceiverFailing | AlertKind::PagingReduced) {
            // A receiver or its route may be the very fault that these pages tell of.
            return true;
        }
        let is_stray_page =
            alert.details.severity == Severity::Page && !all.clone().any(|one| one.fits(cluster, alert));
        match is_stray_page {
            true => self.takes_severity(Severity::Page) || !all.any(|one| one.takes_severity(Severity::Page)),
            false => self.fits(cluster, alert),
        }
    }

    pub fn takes_severity(&self, severity: Severity) -> bool {
        self.severities.is_empty() || self.severities.contains(&severity)
    }

    /// An alert about a whole cluster, topic or group bears on all its parts, so no name that it lacks keeps it away.
    pub(crate) fn takes_names(&self, Subject { group_id, topic }: &Subject) -> bool {
        group_id.as_ref().is_none_or(|group| self.groups.matches(group))
            && topic.as_ref().is_none_or(|topic| self.topics.matches(topic))
    }

    fn fits(&self, cluster: &str, alert: &Alert) -> bool {
        let Alert { kind, subject, details, .. } = alert;
        self.clusters.matches(cluster)
            && (self.takes_names(subject) || (*kind == AlertKind::ConfigSuspect && self.may_mean(subject)))
            && self.takes_severity(details.severity)
    }

    /// The page about a mistyped route names only the group or the topic that was meant, and is for that route's receiver.
    fn may_mean(&self, subject: &Subject) -> bool {
        let resembles = |part: &Selection, name: &str| part.include.iter().any(|pattern| pattern.resembles(name));
        match (&subject.group_id, &subject.topic) {
            (Some(group), None) => resembles(&self.groups, group),
            (None, Some(topic)) => resembles(&self.topics, topic),
            _ => false,
        }
    }
}
