//! Which groups are swept, by which deadlines they are judged, and how much may be read to date their backlogs.

use std::sync::Arc;

use kvouch_core::lag::Policies;
use kvouch_kafka::{ReadLimits, Scope};
use kvouch_sources::{Decoder, Query};

#[derive(Debug, Clone)]
pub struct LagOptions {
    pub scope: Scope,
    pub policies: Policies,
    /// Reads no record at all.
    pub metadata_only: bool,
    pub limits: ReadLimits,
    pub decoder: Arc<Decoder>,
    /// Each with the index of its rule.
    pub deadline_queries: Vec<(usize, Query)>,
    /// Set where no second poll will come, so that no history need be kept.
    pub once: bool,
}
