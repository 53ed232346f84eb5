//! What a comparison works with: two clusters, the user's options and a scanner.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::diff::{Side, Sides};
use kvouch_core::log::Period;

use super::Likeness;
use crate::scan::{Connection, Scanner};

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error("the {}: {error}", side.name())]
    Kafka { side: Side, error: kvouch_kafka::Error },
    #[error(transparent)]
    Decode(kvouch_sources::DecodeError),
    #[error("no topic of the source is known to match {0}")]
    NoMatch(kvouch_core::Text),
    #[error("cannot use a temporary file in {}: {cause}", folder.display())]
    Spill { folder: PathBuf, cause: String },
}

#[derive(Debug, Clone)]
pub struct CopyOptions {
    pub grace: Duration,
    pub period: Period,
    pub likeness: Arc<Likeness>,
    /// Overrides what the topics' settings say of compaction.
    pub by_key: Option<bool>,
    pub spill_folder: PathBuf,
}

#[derive(Clone)]
pub struct Differ {
    pub ends: Sides<Connection>,
    pub options: CopyOptions,
    pub scanner: Arc<Scanner>,
}
