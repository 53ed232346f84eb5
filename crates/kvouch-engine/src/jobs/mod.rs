//! Everything that `serve` watches: one file for each kind of job.

mod audit;
mod history;
mod last_config;
mod mirror;
mod mirror_glob;
mod mistake_finder;
mod reconcile;
mod recovery;
mod server_alerts;
mod suspect_alerts;
mod sweep;
mod table_passes;

use kvouch_core::Text;

pub use self::audit::{AuditJob, AuditJobSettings, AuditPlan, AuditReport, AuditSnapshot};
pub use self::last_config::{LAST_CONFIG_KEY, LastConfig};
pub use self::mirror::{MirrorJob, MirrorSettings, MirrorSnapshot, MirrorStatusReport};
pub use self::mirror_glob::MirrorGlob;
pub use self::reconcile::{ReconcileJob, ReconcileReport, ReconcileSettings, TableReport};
pub use self::recovery::{RecoveryJob, RecoveryReport, RecoverySettings};
pub use self::sweep::{
    ClusterReport, ClusterSnapshot, KafkaObserver, Observation, Observer, PLAN_KEY_PREFIX, SweepJob, SweepSettings,
};
pub use self::table_passes::WatchedCheck;
use crate::runtime::JobSpec;

/// The job that has stored a checkpoint under this key.
pub fn owner_of(cluster: &Text, key: &str) -> Option<JobSpec> {
    let kinds = [
        JobSpec::owning::<SweepJob>,
        JobSpec::owning::<RecoveryJob>,
        JobSpec::owning::<AuditJob>,
        JobSpec::owning::<MirrorJob>,
        JobSpec::owning::<ReconcileJob>,
    ];
    kinds.iter().find_map(|owning| owning(cluster, key))
}
