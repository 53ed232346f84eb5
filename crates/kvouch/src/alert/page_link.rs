//! Which view of the web page explains an alert.

use kvouch_core::alert::Alert;
use kvouch_core::alert::AlertKind::*;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Relative to the page's own address.
pub fn page_link(cluster: &str, alert: &Alert) -> String {
    let number = alert.complaint.partition.map(|partition| partition.to_string());
    let (group, topic) = (("group", alert.subject.group_id.as_deref()), ("topic", alert.subject.topic.as_deref()));
    let view = match alert.kind {
        BacklogAtRisk | Stalled | OffsetsUnreadable | CommitBeyondEnd | OffsetsExpired | CommitJumped
        | CommitsVanished | OpenDeadline | DeadlineUnreadable => Some(("group", [group, topic])),
        PartitionOffline | UnderMinIsr | WatermarkFrozen | TransactionStuck | UnderReplicated | IsrFlapping
        | LogTruncated => Some(("partition", [topic, ("partition", number.as_deref())])),
        CopyDiffers | MirrorStalled | MirrorUnreadable | DeliveryViolated | DeliveryUnknown | AuditBlind => {
            Some(("delivery", [topic, group]))
        }
        RecoveryOverdue | RecoveryMismatch | RecoveryStalled => Some(("recovery", [topic, group])),
        ClusterUnreachable | StoreUnavailable | Test => None,
    };
    // A view can show nothing without its first name.
    let (path, names) = view.filter(|(_, [(_, first), _])| first.is_some()).unwrap_or_default();
    let parameters = [("cluster", Some(cluster))].into_iter().chain(names);
    let parameters: Vec<String> =
        parameters.filter_map(|(key, name)| Some(format!("{key}={}", utf8_percent_encode(name?, ENCODED)))).collect();
    format!("#/{path}?{}", parameters.join("&"))
}
