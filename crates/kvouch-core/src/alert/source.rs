//! Which check raises each kind of alert.

use super::kind::AlertKind::{self, *};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AlertSource {
    Lag,
    Replicas,
    Mirror,
    Audit,
    Recovery,
    Table,
    /// Alerts about a whole cluster, or about the server that watches it.
    Cluster,
}

impl AlertSource {
    pub fn of(kind: AlertKind) -> Self {
        match kind {
            BacklogAtRisk | Stalled | OffsetsUnreadable | CommitBeyondEnd | OffsetsExpired | CommitJumped
            | CommitsVanished | OpenDeadline | DeadlineUnreadable | NeverCommitted => Self::Lag,
            PartitionOffline | UnderMinIsr | WatermarkFrozen | TransactionStuck | UnderReplicated | IsrFlapping
            | LogTruncated => Self::Replicas,
            CopyDiffers | MirrorStalled | MirrorUnreadable => Self::Mirror,
            DeliveryViolated | DeliveryUnknown | AuditBlind => Self::Audit,
            TableDiffers | TableUnchecked => Self::Table,
            RecoveryOverdue | RecoveryMismatch | RecoveryStalled => Self::Recovery,
            ClusterUnreachable | StoreUnavailable | ConfigsDiffer | ConfigSuspect | ClusterChanged | NotWatched
            | ReceiverFailing | ReloadFailed | PagingReduced | Test => Self::Cluster,
        }
    }
}
