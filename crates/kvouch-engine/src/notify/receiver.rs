//! A receiver of notifications, and what sets each kind of receiver apart.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use kvouch_core::alert::{Alert, AlertState, Resolution, Severity};
use kvouch_core::{Text, Timestamp};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::alertmanager::ListedAlert;
use super::name_clashes::NameClashes;
use super::notification::Notification;
use super::route::Route;
use super::transport::{DeliveryError, HttpTransport, SetupError, Transport};
use super::{alertmanager, slack};

/// Stored by position: add new kinds at the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Webhook,
    Slack,
    Alertmanager,
}

/// How the notifications that wait for a receiver are put into messages.
#[derive(Clone, Copy)]
pub(super) enum Batching {
    /// A message each, and so many messages under way at once.
    Separate { at_once: usize },
    /// One message for all that changed at the same moment, for a person to read, and then a pause.
    Digest { pause: Duration },
    /// So many in a message. The firing alerts are sent again now and then, since the receiver forgets them.
    List { longest: usize },
}

impl Kind {
    pub(super) fn batching(self) -> Batching {
        match self {
            Self::Webhook => Batching::Separate { at_once: 8 },
            // Slack takes one message a second on a webhook.
            Self::Slack => Batching::Digest { pause: Duration::from_secs(1) },
            Self::Alertmanager => Batching::List { longest: 100 },
        }
    }
}

/// How likely a receiver that takes pages is to wake somebody, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// A Slack channel that takes tickets too.
    Chat,
    /// One that takes tickets too may be a pager, a chat or an archive.
    Webhook,
    /// A Slack channel for pages alone.
    OnCallChannel,
    Pager,
}

impl Role {
    pub fn of(kind: Kind, route: &Route) -> Self {
        match (kind, route.takes_severity(Severity::Ticket)) {
            (Kind::Alertmanager, _) | (Kind::Webhook, false) => Self::Pager,
            (Kind::Slack, false) => Self::OnCallChannel,
            (Kind::Webhook, true) => Self::Webhook,
            (Kind::Slack, true) => Self::Chat,
        }
    }
}

/// The name and fingerprint that a receiver had when a notification was addressed to it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Destination {
    pub name: Text,
    pub fingerprint: u64,
}

impl Destination {
    /// The receiver that stands for this one now: that with the same URL, whatever its name, or else that with the name.
    pub fn among<'a>(&self, receivers: &'a [Arc<Receiver>]) -> Option<&'a Arc<Receiver>> {
        let likeness = |one: &&Arc<Receiver>| (one.fingerprint == self.fingerprint, one.name == self.name);
        receivers.iter().max_by_key(likeness).filter(|one| likeness(one) != (false, false))
    }
}

pub struct Receiver {
    pub name: Text,
    pub kind: Kind,
    pub route: Route,
    /// Differs if the URL or a header does. It is stored, and those are secrets, so the hash is a cryptographic one.
    pub fingerprint: u64,
    /// That of the URL alone. A token in a header may be renewed daily, and still leads to the same people.
    pub url_fingerprint: u64,
    pub transport: Arc<dyn Transport>,
}

impl Receiver {
    pub fn new(name: Text, kind: Kind, url: &str, headers: &[(&str, &str)], route: Route) -> Result<Self, SetupError> {
        let path = if kind == Kind::Alertmanager { alertmanager::PATH } else { "" };
        let transport = Arc::new(HttpTransport::new(url, path, headers)?);
        let secrets =
            headers.iter().fold(url.trim().to_owned(), |text, (name, value)| format!("{text}\n{name}: {value}"));
        let hash = |text: &str| {
            digest(&SHA256, text.as_bytes()).as_ref()[..8].iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
        };
        Ok(Self { name, kind, route, fingerprint: hash(&secrets), url_fingerprint: hash(url.trim()), transport })
    }

    /// Whether its kind and route show that it wakes somebody.
    pub fn is_pager(&self) -> bool {
        Role::of(self.kind, &self.route) == Role::Pager && self.route.takes_severity(Severity::Page)
    }

    pub(crate) fn destination(&self) -> Destination {
        Destination { name: self.name.clone(), fingerprint: self.fingerprint }
    }

    /// Alertmanager takes two servers' alerts about one fault for one. A server that merely stops seeing a fault must
    /// not end the page of one that still does.
    pub(super) fn could_end_another_servers_alert(&self, alert: &Alert) -> bool {
        let has_vanished = alert.state == AlertState::Resolved(Resolution::Vanished);
        self.kind == Kind::Alertmanager && has_vanished && alert.subject.topic.is_some() && !alert.kind.is_event()
    }

    /// The alerts about a cluster that fire there. Only Alertmanager can tell, and only if it answers.
    pub(crate) async fn listed_alerts(&self, cluster: &str) -> Option<Vec<ListedAlert>> {
        (self.kind == Kind::Alertmanager).then_some(())?;
        alertmanager::listed_alerts(&self.transport.get(("filter", format!("cluster={cluster:?}"))).await?)
    }

    /// Makes one attempt to send these as one message. A webhook's message has exactly one.
    pub async fn send(
        &self,
        message: &[&Notification],
        page_url: &str,
        clashes: &NameClashes,
        now: Timestamp,
    ) -> Result<(), DeliveryError> {
        let body = match self.kind {
            Kind::Webhook => message.iter().map(|one| one.json(page_url)).collect(),
            Kind::Slack => slack::message(message, page_url).to_string(),
            Kind::Alertmanager => alertmanager::message(message, page_url, clashes, now).to_string(),
        };
        let key = match message {
            [only] => only.key.clone(),
            _ => format!("{:032x}", message.iter().fold(0, |sum, one| sum ^ xxh3_128(one.key.as_bytes()))),
        };
        self.transport.post(key, body).await
    }
}
