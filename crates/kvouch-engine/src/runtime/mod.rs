//! Runs a server's jobs for months: their timing, their checkpoints and alerts, and their division among instances.

mod abandoned;
mod cache;
mod cluster_ids;
mod context;
mod discovery;
mod ending;
mod firing_file;
mod grants;
mod history_marker;
mod job;
mod job_state;
mod moved_jobs;
mod open_alerts;
mod plan;
mod removed_jobs;
mod restore;
mod sharing;
mod snapshot;
mod spool;
mod stranded;
mod supervisor;
mod task;
mod threads;
mod unsaved;
mod writer;

pub use self::cache::{JobId, SnapshotCache};
pub use self::cluster_ids::{CLUSTER_ID_KEY, LastSweep, SweptCluster, kafka_id, swept_clusters};
pub(crate) use self::context::CONFIG_TROUBLE_IN_POLLS;
pub use self::context::{Context, InstanceStatus, ServerOptions};
pub use self::discovery::JobFinder;
pub use self::job::{History, Job, Tick};
pub use self::plan::{JobSpec, Plan};
pub use self::snapshot::Snapshot;
pub use self::supervisor::{StopError, Supervisor};
