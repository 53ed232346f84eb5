//! What a server keeps: checkpoints, history, the trail, the outbox and recovery runs, in SQLite or PostgreSQL.
//!
//! Both databases run the same statements, so a backend knows only how to execute them. Names are stored as bytes: a
//! group may be called anything, and PostgreSQL's text can't hold a NUL.

mod backup;
mod decisions;
mod doubts;
mod duty;
mod error;
mod locks;
mod logged;
mod migrations;
mod points;
mod postgres;
mod purge;
mod read;
mod remote_scans;
mod replays;
mod rows;
mod runs;
mod snapshots;
mod sql;
mod sqlite;
mod store;
mod write;

pub use decisions::{LogCursor, LogRow, Unmatched};
pub use doubts::Doubts;
pub use duty::{Duty, Epoch};
pub use error::{StoreError, with_timeout};
pub use locks::{LockTable, Locks};
pub use logged::{LogKey, Logged};
pub use purge::RunRows;
pub use remote_scans::{RandomId, Reply};
pub use replays::{ReplayClaim, StoredReplay};
pub use rows::{Batch, Checkpoint, Notification, Point, TrailEntry, TrailKind, TrailQuery};
pub use runs::{CohortRow, Phase, RunChange, RunKey, RunPart};
pub use snapshots::SnapshotTimes;
pub use store::Store;
pub use write::UNDELIVERED_KEPT;
