//! Compares a topic with the table that a consumer writes from it, while both are being written.
//!
//! `pipeline` adds what a connector's config says, and `pass` takes these steps:
//!
//! 1. `mapping` decides, from the table's declarations and a sample of records, where each column's value comes from.
//! 2. The topic (`extractor`) and the table (`rows`) are read at the same time into buckets, with each value in one spelling.
//! 3. `judge` joins the buckets, and sets the suspects aside: keys that seem wrong, or lack a record from before the start.
//! 4. After a pause those keys' rows are read again and the log to its new end, and `judge` reports what is still wrong.

mod absences;
mod bucket;
mod check;
mod column_gaps;
mod comparer;
mod dead_letters;
mod delete_signs;
mod entry;
mod extractor;
mod field_index;
mod filter_uses;
mod gaps;
mod judge;
mod key_rules;
mod log;
mod mapping;
mod origin;
mod pass;
mod pipeline;
mod pipeline_gaps;
mod record_reader;
mod renames;
mod repair;
mod report;
mod rows;
mod sample;
mod scanned;
mod soft_delete;
mod transformer;
mod versions;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::reconcile::Truth;
use kvouch_core::recovery::{CohortKeys, Records};
use kvouch_core::{Offset, Timestamp};
use kvouch_kafka::Cluster;
use kvouch_sources::{Decoder, Registry};

pub use self::check::{ReconcileError, TopicCheck};
pub use self::mapping::{MappedColumn, Mapping};
pub use self::origin::Origin;
use self::pass::Pass;
use self::pipeline::Pipeline;
pub use self::pipeline::sink_topics;
pub use self::repair::{Remedy, Repair, Unrepairable};
pub use self::report::{Finding, Recent, Reconciled, Tally};
use super::{Comparison, KeyHasher};
use crate::scan::Scanner;

/// How long after the table's snapshot a suspect is looked at again. Without a group, that is all the time a consumer gets.
const SETTLE_WITH_GROUP: Duration = Duration::from_secs(2);
const SETTLE_WITHOUT_GROUP: Duration = Duration::from_secs(10);
/// Where the table is the truth, the longest wait for the connector to show how far it is. Kafka Connect flushes once a minute.
const SETTLE_OF_CAPTURE: Duration = Duration::from_secs(75);
/// A truncate that a pass comes upon voids records that it has read, so it begins again.
const MOST_PASSES: usize = 3;

/// What a check is run with.
pub struct Surroundings<'a> {
    pub cluster: Arc<Cluster>,
    pub decoder: Arc<Decoder>,
    pub scanner: &'a Scanner,
    pub hasher: KeyHasher,
    /// Only keys with a record that is stamped from then on.
    pub since: Option<Timestamp>,
    /// The names of more exceptions than the check's own, by the hash of their key.
    pub exceptions: HashMap<String, String>,
    /// The kinds and key hashes of a recovery's earlier findings, which retention does not excuse.
    pub known_wrong: HashSet<(String, String)>,
    /// Set in a recovery, which asks how many of these keys were judged.
    pub cohort: Arc<CohortKeys>,
    /// Set in a recovery of this topic, which asks which of these records have right rows, and which the filter leaves out.
    pub cohort_records: Records,
}

impl<'a> Surroundings<'a> {
    /// For all keys, and outside any recovery.
    pub fn new(cluster: Arc<Cluster>, registry: Option<Registry>, scanner: &'a Scanner, hasher: KeyHasher) -> Self {
        let (since, exceptions, known_wrong, cohort, cohort_records) = Default::default();
        Self {
            cluster,
            decoder: Arc::new(Decoder::new(registry)),
            scanner,
            hasher,
            since,
            exceptions,
            known_wrong,
            cohort,
            cohort_records,
        }
    }
}

impl TopicCheck {
    pub fn settle(&self) -> Duration {
        self.settle.unwrap_or(match (self.truth, &self.group) {
            (Truth::Table, _) => SETTLE_OF_CAPTURE,
            (_, Some(_)) => SETTLE_WITH_GROUP,
            (_, None) => SETTLE_WITHOUT_GROUP,
        })
    }

    /// Reads the table's declarations and a sample of the records, and no row.
    pub async fn suggest(&self, comparison: &Comparison, around: &Surroundings<'_>) -> Result<Mapping, ReconcileError> {
        let pipeline = Pipeline::of(self, comparison, around).await?;
        Ok(Pass::prepare(&pipeline, around, None).await?.mapping())
    }

    /// Looks up the rows of the records that have become due since `place`. An empty one only asks how far they are due.
    pub async fn look_up_since(
        &self,
        comparison: &Comparison,
        around: &Surroundings<'_>,
        place: &[Option<Offset>],
    ) -> Result<Recent, ReconcileError> {
        let pipeline = Pipeline::of(self, comparison, around).await?;
        Box::pin(Pass::prepare(&pipeline, around, None).await?.run_since(place)).await
    }

    pub async fn reconcile(
        &self,
        comparison: &Comparison,
        around: &Surroundings<'_>,
    ) -> Result<Reconciled, ReconcileError> {
        let (pipeline, mut truncated_at) = (Pipeline::of(self, comparison, around).await?, None);
        for _ in 0..MOST_PASSES {
            let mut pass = Pass::prepare(&pipeline, around, truncated_at).await?;
            match (Box::pin(pass.run()).await?, pass.new_truncate()) {
                (Some(reconciled), None) => return Ok(reconciled),
                (_, newer) => truncated_at = newer,
            }
        }
        Err(ReconcileError::Truncating)
    }
}
