//! Which check raises an alert, and so which view of the web page explains it.

use kvouch_core::alert::AlertKind::*;
use kvouch_core::alert::{Alert, AlertKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The part of kvouch that raises an alert.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Check {
    Lag,
    Replicas,
    Mirror,
    Audit,
    Recovery,
    Cluster,
}

impl Check {
    pub fn of(kind: AlertKind) -> Self {
        match kind {
            BacklogAtRisk | Stalled | OffsetsUnreadable | CommitBeyondEnd | OffsetsExpired | CommitJumped
            | CommitsVanished | OpenDeadline | DeadlineUnreadable => Self::Lag,
            PartitionOffline | UnderMinIsr | WatermarkFrozen | TransactionStuck | UnderReplicated | IsrFlapping
            | LogTruncated => Self::Replicas,
            CopyDiffers | MirrorStalled | MirrorUnreadable => Self::Mirror,
            DeliveryViolated | DeliveryUnknown | AuditBlind => Self::Audit,
            RecoveryOverdue | RecoveryMismatch | RecoveryStalled => Self::Recovery,
            ClusterUnreachable | StoreUnavailable | Test => Self::Cluster,
        }
    }
}

/// The link is relative to the page's own address.
pub fn page_link(cluster: &str, alert: &Alert) -> String {
    let number = alert.details.partition.map(|partition| partition.to_string());
    let (group, topic) = (("group", alert.subject.group_id.as_deref()), ("topic", alert.subject.topic.as_deref()));
    let view = match Check::of(alert.kind) {
        Check::Lag => Some(("group", [group, topic])),
        Check::Replicas => Some(("partition", [topic, ("partition", number.as_deref())])),
        Check::Mirror | Check::Audit => Some(("delivery", [topic, group])),
        Check::Recovery => Some(("recovery", [topic, group])),
        Check::Cluster => None,
    };
    // A view can show nothing without its first name.
    let (path, names) = view.filter(|(_, [(_, first), _])| first.is_some()).unwrap_or_default();
    link(path, cluster, &names)
}

pub fn overview_link(cluster: &str) -> String {
    link("", cluster, &[])
}

fn link(path: &str, cluster: &str, names: &[(&str, Option<&str>)]) -> String {
    let parameters = [("cluster", Some(cluster))].into_iter().chain(names.iter().copied());
    let parameters: Vec<String> =
        parameters.filter_map(|(key, name)| Some(format!("{key}={}", utf8_percent_encode(name?, ENCODED)))).collect();
    format!("#/{path}?{}", parameters.join("&"))
}
