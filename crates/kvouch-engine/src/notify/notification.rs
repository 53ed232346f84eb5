//! The news that an alert has fired or resolved.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::future::BoxFuture;
use kvouch_core::Text;
use kvouch_core::alert::{Alert, AlertState, Severity};
use serde::{Deserialize, Serialize};

use crate::json::{AlertJson, page_link, to_text};

#[derive(Serialize, Deserialize)]
pub struct Notification {
    /// Names this news in the store, and is its `Idempotency-Key`.
    pub key: String,
    pub cluster: Text,
    pub alert: Alert,
    /// Set once the store has the notification. Only then can its delivery be noted there.
    #[serde(skip)]
    pub(crate) is_stored: AtomicBool,
}

/// The job from which notifications come.
pub(crate) trait Origin: Send + Sync {
    /// Whether another instance is known to have taken the job over, and with it what is still to be sent.
    fn is_fenced(&self) -> BoxFuture<'_, bool>;
    /// Notes that a receiver needs no further try.
    fn settle(&self, receiver: &Text, notification: &Arc<Notification>);
}

/// The origin of notifications of which the store will never hear.
pub(crate) struct Unstored;

impl Origin for Unstored {
    fn is_fenced(&self) -> BoxFuture<'_, bool> {
        Box::pin(async { false })
    }

    fn settle(&self, _: &Text, _: &Arc<Notification>) {}
}

impl Notification {
    pub fn new(cluster: Text, alert: Alert) -> Self {
        let key = format!("{}-{}", alert.id(&cluster), alert.state.name());
        Self { key, cluster, alert, is_stored: false.into() }
    }

    /// For all but an alert's first firing. An alert can end and fire again under its id, as when its cluster leaves the
    /// config and comes back, and a receiver would drop that news under a key that it has seen.
    pub(crate) fn with_own_key(self) -> Self {
        Self { key: format!("{}-{}", self.key, self.alert.at.millis()), ..self }
    }

    pub(super) fn is_page(&self) -> bool {
        self.alert.state == AlertState::Firing && self.alert.details.severity == Severity::Page
    }

    /// The `alert` object.
    pub(crate) fn json(&self, page_url: &str) -> String {
        to_text(&AlertJson::new(Some(&self.cluster), &self.alert).linked(page_url))
    }

    pub(super) fn url(&self, page_url: &str) -> String {
        format!("{page_url}{}", page_link(&self.cluster, &self.alert))
    }

    /// Such as "FIRING page stalled".
    pub(super) fn what(&self) -> String {
        let state = match self.alert.state {
            AlertState::Resolved(outcome) => format!("Resolved ({})", outcome.name()),
            state => state.name().to_uppercase(),
        };
        format!("{state} {} {}", self.alert.details.severity.name(), self.alert.kind.name())
    }

    /// The group, topic and cluster, as far as the alert has them.
    pub(super) fn names(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let subject = &self.alert.subject;
        let names = [
            ("group", subject.group_id.as_deref()),
            ("topic", subject.topic.as_deref()),
            ("cluster", Some(&*self.cluster)),
        ];
        names.into_iter().filter_map(|(kind, name)| Some((kind, name?)))
    }

    pub(super) fn headline(&self) -> String {
        let names: Vec<String> = self.names().map(|(kind, name)| format!("{kind} {name}")).collect();
        format!("{}: {}", self.what(), names.join(", "))
    }
}
