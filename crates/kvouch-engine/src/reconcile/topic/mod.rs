//! Compares a topic with the table that a consumer writes from it, while both are being written.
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
mod record_reader;
mod renames;
mod repair;
mod report;
mod rows;
mod sample;
mod scanned;
mod versions;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::Timestamp;
use kvouch_core::reconcile::Mode;
use kvouch_core::recovery::{CohortKeys, Records};
use kvouch_core::spill::Spill;
use kvouch_kafka::Cluster;
use kvouch_sources::table::Shape;
use kvouch_sources::value::{Packed, Tag};
use kvouch_sources::{Decoder, Registry, off_thread};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

pub use self::check::{ReconcileError, TopicCheck};
use self::judge::{Judge, Suspects};
use self::log::Log;
pub use self::mapping::{MappedColumn, Mapping};
pub use self::origin::Origin;
pub use self::repair::{Repair, Unrepairable};
pub use self::report::{Finding, Reconciled, Tally};
use self::rows::TableSide;
use super::hash_buckets::BUCKETS;
use super::{Comparison, KeyHasher};
use crate::scan::{Scanner, SpillFile};

/// How long after the table's snapshot a suspect is looked at again. Without a group, that is all the time a consumer gets.
const SETTLE_WITH_GROUP: Duration = Duration::from_secs(2);
const SETTLE_WITHOUT_GROUP: Duration = Duration::from_secs(10);
/// By default this spans two of a client's automatic commits.
const SETTLES_FOR_A_COMMIT: u32 = 5;
/// For more suspects than this, reading the table again costs less than looking each up.
const MOST_LOOKUPS: u64 = 50_000;
const FINDINGS_IN_MEMORY: usize = 1 << 16;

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
    /// Set in a recovery, which asks how many of these keys were judged.
    pub cohort: Arc<CohortKeys>,
    /// Set in a recovery of this topic, which asks which of these records have right rows, and which the filter leaves out.
    pub cohort_records: Records,
}

impl<'a> Surroundings<'a> {
    /// For all keys, and outside any recovery.
    pub fn new(cluster: Arc<Cluster>, registry: Option<Registry>, scanner: &'a Scanner, hasher: KeyHasher) -> Self {
        let (since, exceptions, cohort, cohort_records) = Default::default();
        Self {
            cluster,
            decoder: Arc::new(Decoder::new(registry)),
            scanner,
            hasher,
            since,
            exceptions,
            cohort,
            cohort_records,
        }
    }
}

impl TopicCheck {
    pub fn settle(&self) -> Duration {
        self.settle.unwrap_or(if self.group.is_some() { SETTLE_WITH_GROUP } else { SETTLE_WITHOUT_GROUP })
    }

    /// Reads the table's declarations and a sample of the records, and no row.
    pub async fn suggest(&self, comparison: &Comparison, around: &Surroundings<'_>) -> Result<Mapping, ReconcileError> {
        Ok(self.prepare(comparison, around).await?.2)
    }

    async fn prepare(
        &self,
        comparison: &Comparison,
        around: &Surroundings<'_>,
    ) -> Result<(Log, Shape, Mapping), ReconcileError> {
        let (log, shape) = tokio::join!(Log::open(self, around), self.table.describe());
        let (log, shape) = (log?, shape?);
        let mapping = Mapping::choose(self, comparison, &shape, &log.sample(around).await?)?;
        Ok((log, shape, mapping))
    }

    pub async fn reconcile(
        &self,
        comparison: &Comparison,
        around: &Surroundings<'_>,
    ) -> Result<Reconciled, ReconcileError> {
        let (mut log, shape, mapping) = self.prepare(comparison, around).await?;
        let (shape, mapping) = (Arc::new(shape), Arc::new(mapping));
        let spill = Spill::with_room_for(FINDINGS_IN_MEMORY, Arc::new(SpillFile::new(std::env::temp_dir())));
        let records = extractor::TopicSide::new(&mapping, around, &spill);
        let read_table = |counts_rows: bool| {
            let (table, shape, columns) = (self.table.clone(), shape.clone(), mapping.table_columns());
            let rows = TableSide::new(&mapping, &spill, counts_rows.then(|| around.scanner.meter.clone()));
            let task = JoinSet::from_iter([async move { table.read(&shape, &columns, rows).await }]);
            async { Ok::<_, ReconcileError>(task.join_all().await.remove(0)?) }
        };

        around.scanner.expect(log.offsets() + shape.estimated_rows);
        let first_look = Instant::now();
        let (rows, ()) = tokio::try_join!(read_table(true), log.read_on(around, &records))?;
        log.catch_up(around, &records).await?;
        let row_count = rows.count;
        let judge = Judge::new(comparison, around, &log, &records, &spill);
        let (mut tally, suspects) = off_thread(move || judge.screen(&rows.into_buckets())).await;

        let mut findings = spill.sorter();
        if suspects.count > 0 {
            sleep_until(first_look + self.settle()).await;
            log.allow_for_rewind().await?;
            let rows = match self.look_up(&shape, &mapping, &suspects, &spill).await {
                Some(rows) => rows,
                None => read_table(false).await?,
            };
            log.catch_up(around, &records).await?;
            let judge = Judge::new(comparison, around, &log, &records, &spill);
            let (confirmed, sorter) = off_thread(move || judge.confirm(&rows.into_buckets(), &suspects)).await;
            findings = sorter;
            tally.add(confirmed);
        }
        log.watch_commits(&tally.waiting_partitions, self.settle() * SETTLES_FOR_A_COMMIT).await?;
        spill.check().map_err(ReconcileError::Spill)?;
        let scanned = records.scanned();
        let mapping = mapping.as_scanned(&scanned);
        let coverage = gaps::coverage(self, &mapping, &log, &scanned, &tally, around);
        Ok(Reconciled {
            rounding_columns: column_gaps::rounding_amounts(&mapping, &tally),
            order_matters: mapping.mode == Mode::Latest || scanned.ignored_tombstones > 0 || log.may_be_compacted,
            mapping,
            records: scanned.records,
            filtered_out: scanned.filtered_of_cohort,
            rows: row_count,
            due_until: log.due_until,
            tally,
            coverage,
            findings: findings.sorted(),
            spill,
        })
    }

    /// None where the whole table must be read: no unique index has the key, two keys would find one row, or the database
    /// will not take one of the keys.
    async fn look_up(
        &self,
        shape: &Shape,
        mapping: &Arc<Mapping>,
        suspects: &Suspects,
        spill: &Spill,
    ) -> Option<TableSide> {
        (mapping.is_indexed && suspects.count <= MOST_LOOKUPS).then_some(())?;
        let (mut keys, mut has_merged_keys) = (Vec::new(), false);
        for bucket in 0..BUCKETS {
            suspects.keys.visit(bucket, |key, mark| {
                keys.push(key.to_vec());
                has_merged_keys |= mark.first() == Some(&1);
            });
        }
        (!has_merged_keys && keys.iter().flat_map(|key| Packed::all(key)).all(|value| value.tag == Tag::Typed))
            .then_some(())?;
        let rows = TableSide::new(mapping, spill, None);
        let found = self.table.look_up(shape, &mapping.table_columns(), &keys, rows).await;
        found.inspect_err(|error| tracing::debug!(%error, "the suspects could not be looked up by key")).ok()
    }
}
