//! One comparison of the topic with the table: a first look at every key, and a second at the suspects.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use kvouch_core::Offset;
use kvouch_core::reconcile::{Doubt, Truth};
use kvouch_core::spill::{Sorter, Spill};
use kvouch_sources::connect::debezium::LogPosition;
use kvouch_sources::off_thread;
use kvouch_sources::table::Shape;
use kvouch_sources::value::{Packed, Tag};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::dead_letters::{self, DeadLetters};
use super::extractor::TopicSide;
use super::judge::{Judge, Suspects};
use super::log::Log;
use super::pipeline::Pipeline;
use super::rows::TableSide;
use super::{Finding, Mapping, Recent, ReconcileError, Reconciled, Surroundings, Tally, column_gaps, gaps};
use crate::Clock;
use crate::reconcile::hash_buckets::HashBuckets;
use crate::scan::SpillFile;

/// By default this spans two of a client's automatic commits.
const SETTLES_FOR_A_COMMIT: u32 = 5;
/// For more suspects than this, reading the table again costs less than looking each up.
const MOST_LOOKUPS: u64 = 50_000;
/// The keys of so many records are held in memory.
const MOST_RECENT_OFFSETS: u64 = 1_000_000;
const FINDINGS_IN_MEMORY: usize = 1 << 16;
/// Also the time in which the records that were sent before a fence reach their partitions.
const BETWEEN_FENCE_READS: Duration = Duration::from_secs(2);

type Confirmed = (Tally, Sorter<Finding>);

pub(super) struct Pass<'a> {
    pipeline: &'a Pipeline,
    around: &'a Surroundings<'a>,
    log: Log,
    shape: Arc<Shape>,
    mapping: Arc<Mapping>,
    records: Arc<TopicSide>,
    spill: Spill,
}

impl<'a> Pass<'a> {
    pub async fn prepare(
        pipeline: &'a Pipeline,
        around: &'a Surroundings<'a>,
        truncated_at: Option<LogPosition>,
    ) -> Result<Self, ReconcileError> {
        let opening = Log::open(pipeline, pipeline.transformer(truncated_at), around);
        let (log, shape) = tokio::join!(opening, pipeline.check.table.describe());
        let (log, shape) = (log?, Arc::new(shape?));
        let mut mapping = Mapping::choose(&pipeline.check, &pipeline.comparison, &shape, &log.sample().await?)?;
        mapping.is_key_confirmed &= !pipeline.is_key_from_connector || pipeline.check.version.is_some();
        let mapping = Arc::new(mapping);
        let spill = Spill::with_room_for(FINDINGS_IN_MEMORY, Arc::new(SpillFile::new(std::env::temp_dir())));
        let records = TopicSide::new(&mapping, log.visitors_decoder(), around, &spill);
        Ok(Self { pipeline, around, log, shape, mapping, records, spill })
    }

    pub fn mapping(&self) -> Mapping {
        Mapping::clone(&self.mapping)
    }

    pub fn new_truncate(&self) -> Option<LogPosition> {
        self.log.transformer.as_ref()?.new_truncate()
    }

    /// None if it has come upon a truncate.
    pub async fn run(&mut self) -> Result<Option<Reconciled>, ReconcileError> {
        let around = self.around;
        around.scanner.expect(self.log.offsets() + self.shape.estimated_rows);
        let first_look = Instant::now();
        let (rows, ()) = tokio::try_join!(self.read_table(true), self.log.read_on(around, &self.records))?;
        self.judge_all(rows, first_look).await
    }

    /// Judges only the keys of the records that have become due since `place`.
    pub async fn run_since(&mut self, place: &[Option<Offset>]) -> Result<Recent, ReconcileError> {
        let due_until = self.log.due_until.clone();
        // A change that was never captured has no record to begin with.
        let offsets = self.log.begin_at(place).filter(|_| self.pipeline.check.truth == Truth::Topic);
        if place.is_empty() || offsets == Some(0) {
            return Ok(Recent::Nothing(due_until));
        } else if offsets.is_none() || !self.mapping.is_indexed || self.log.offsets() > MOST_RECENT_OFFSETS {
            return Ok(Recent::NeedsFullPass(due_until));
        }
        self.log.read_on(self.around, &self.records).await?;
        let (records, first_look) = (self.records.clone(), Instant::now());
        let keys = off_thread(move || records.distinct_keys()).await;
        let judged = match self.look_up(keys).await {
            Some(rows) => self.judge_all(rows, first_look).await?,
            None => None,
        };
        Ok(judged.map_or(Recent::NeedsFullPass(due_until), |reconciled| Recent::Judged(reconciled.into())))
    }

    /// `rows` began to be read at `first_look`.
    async fn judge_all(&mut self, rows: TableSide, first_look: Instant) -> Result<Option<Reconciled>, ReconcileError> {
        let (check, around, reading_time) = (&self.pipeline.check, self.around, first_look.elapsed());
        self.log.catch_up(around, &self.records).await?;
        if self.new_truncate().is_some() {
            return Ok(None);
        }
        let (row_count, judge) = (rows.count, self.judge());
        let (mut tally, suspects) = off_thread(move || judge.screen(&rows.into_buckets())).await;

        let mut findings = self.spill.sorter();
        if suspects.count > 0 {
            let confirmed;
            (confirmed, findings) = match check.truth {
                Truth::Topic => self.look_again(suspects.into(), first_look + check.settle()).await?,
                Truth::Table => self.look_behind_fence(suspects.into()).await?,
            };
            tally.add(confirmed);
        }
        self.log.watch_commits(&tally.waiting_partitions, check.settle() * SETTLES_FOR_A_COMMIT).await?;
        self.spill.check().map_err(ReconcileError::Spill)?;
        let (scanned, log) = (self.records.scanned(), &self.log);
        let mapping = self.mapping.as_scanned(&scanned);
        Ok(Some(Reconciled {
            coverage: gaps::coverage(self.pipeline, &mapping, log, &scanned, &tally, around),
            rounding_columns: column_gaps::rounding_amounts(&mapping, &tally),
            may_erase_by_key: scanned.ignored_tombstones + log.transformed().ignored_deletes > 0
                || log.may_be_compacted,
            has_keyed_undecodable: scanned.undecodable.count > 0
                && !scanned.has_keyless_undecodable
                && !scanned.record_keys_differ,
            is_keyed_by_row: !scanned.record_keys_differ && !scanned.has_records_without_key,
            mapping,
            group: check.group.clone(),
            records: scanned.records,
            filtered_out: scanned.filtered_of_cohort,
            rows: row_count,
            due_until: log.due_until.clone(),
            starts: log.starts.clone(),
            reading_time,
            tally,
            findings: findings.sorted(),
            spill: self.spill.clone(),
        }))
    }

    fn judge(&self) -> Judge {
        Judge::new(self.pipeline, self.around, &self.log, &self.records, &self.spill)
    }

    /// Begins at once, on a task of its own.
    fn read_table(&self, counts_rows: bool) -> impl Future<Output = Result<TableSide, ReconcileError>> + use<> {
        let (table, shape, columns) =
            (self.pipeline.check.table.clone(), self.shape.clone(), self.mapping.table_columns());
        let rows = TableSide::new(&self.mapping, &self.spill, counts_rows.then(|| self.around.scanner.meter.clone()));
        let task = JoinSet::from_iter([async move { table.read(&shape, &columns, rows).await }]);
        async { Ok(task.join_all().await.remove(0)?) }
    }

    async fn look_again(&mut self, suspects: Arc<Suspects>, when: Instant) -> Result<Confirmed, ReconcileError> {
        sleep_until(when).await;
        self.log.allow_for_rewind().await?;
        let dead_letters = self.dead_letters().await;
        self.log.pass_over(&dead_letters);
        let rows = self.rows_of(&suspects).await?;
        self.confirm(rows, suspects, dead_letters).await
    }

    /// The topic is wrong only if it still differs once it has every change that was made before the rows were read.
    async fn look_behind_fence(&mut self, suspects: Arc<Suspects>) -> Result<Confirmed, ReconcileError> {
        let (check, rows) = (&self.pipeline.check, self.rows_of(&suspects).await?);
        let (fence, give_up, mut is_fenced) = (check.table.position().await?, Instant::now() + check.settle(), false);
        loop {
            let (mut tally, findings) = self.confirm(rows.clone(), suspects.clone(), DeadLetters::new()).await?;
            let seen = self.log.transformed();
            let doubt = match seen.may_be_in_snapshot(Clock::default().now()) {
                _ if tally.faults.is_empty() || self.new_truncate().is_some() => return Ok((tally, findings)),
                true => Some(Doubt::Snapshot),
                false if is_fenced => return Ok((tally, findings)),
                false => {
                    is_fenced = fence.millis.is_some_and(|millis| seen.changed_until_millis > Some(millis))
                        || check.table.has_slot_passed(check.slot.as_deref(), &fence).await?;
                    (!is_fenced && Instant::now() >= give_up).then_some(Doubt::Unfenced)
                }
            };
            if let Some(doubt) = doubt {
                tally.doubt_faults(doubt);
                return Ok((tally, self.spill.sorter()));
            }
            sleep(BETWEEN_FENCE_READS).await;
        }
    }

    async fn confirm(
        &mut self,
        rows: Arc<HashBuckets>,
        suspects: Arc<Suspects>,
        dead_letters: DeadLetters,
    ) -> Result<Confirmed, ReconcileError> {
        self.log.catch_up(self.around, &self.records).await?;
        let judge = self.judge();
        Ok(off_thread(move || judge.confirm(&rows, &suspects, &dead_letters)).await)
    }

    /// These mostly explain findings, so a queue that can't be read stops nothing.
    async fn dead_letters(&self) -> DeadLetters {
        let Pipeline { check, dead_letter_topic, .. } = self.pipeline;
        let Some((queue, connector)) = dead_letter_topic.as_ref().zip(check.connector.as_ref()) else {
            return DeadLetters::new();
        };
        let read = dead_letters::read(&self.around.cluster, queue, &check.topic, &connector.name).await;
        read.inspect_err(|error| tracing::warn!(%error, "the dead-letter topic could not be read")).unwrap_or_default()
    }

    async fn rows_of(&self, suspects: &Suspects) -> Result<Arc<HashBuckets>, ReconcileError> {
        let keys =
            (suspects.count <= MOST_LOOKUPS && self.mapping.is_indexed).then(|| suspects.distinct_keys()).flatten();
        let rows = match OptionFuture::from(keys.map(|keys| self.look_up(keys))).await.flatten() {
            Some(rows) => rows,
            None => self.read_table(false).await?,
        };
        Ok(rows.into_buckets().into())
    }

    /// None where the database will not take one of the keys.
    async fn look_up(&self, keys: Vec<Vec<u8>>) -> Option<TableSide> {
        keys.iter().flat_map(|key| Packed::all(key)).all(|value| value.tag == Tag::Typed).then_some(())?;
        let rows = TableSide::new(&self.mapping, &self.spill, None);
        let found = self.pipeline.check.table.look_up(&self.shape, &self.mapping.table_columns(), &keys, rows).await;
        found.inspect_err(|error| tracing::debug!(%error, "rows could not be looked up by key")).ok()
    }
}
