//! Reads a contract's ranges, a part at a time, and picks out its cohort.

use std::sync::Arc;

use kvouch_core::log::{Bounds, Period, Read};
use kvouch_core::recovery::{
    Candidate, Cohort, Contract, DryRun, Filter, Frozen, LeftOut, Loss, Records, SourceRange, Tally, clean,
};
use kvouch_core::{Offset, OffsetRange, Timestamp, words};
use kvouch_kafka::records::Record;
use kvouch_kafka::{Cluster, Topology, Visitor};
use kvouch_sources::{DecodeError, Decoder, RecordFields};
use kvouch_store::{CohortRow, RunKey};

use super::catalogue::parameters;
use super::clusters::open_topic;
use super::runs::{Runs, now};
use super::selector::{Keys, read_keys};
use super::{BadInput, Catalogue, CouldNotRun, Result};
use crate::reconcile::KeyHasher;
use crate::scan::{Scanner, period_starts};

/// A part's rows are held in memory until they are stored.
const OFFSETS_AT_ONCE: u64 = 100_000;
const MOST_RANGES_NAMED: usize = 20;
/// A longer id or type counts as none.
const LONGEST_FIELD: usize = 256;

struct Selection {
    fields: RecordFields,
    period: Period,
    decoder: Decoder,
    filter: Filter,
    hasher: Option<KeyHasher>,
    keys: Option<Keys>,
}

struct CohortVisitor {
    selection: Arc<Selection>,
    partition: i32,
    found: Found,
    /// Whether the last record with a usable timestamp was in the period, and how many rows there were then.
    last_placed: Option<(bool, usize)>,
}

#[derive(Default)]
struct Found {
    /// The selected records, each with its key's place in the selector.
    rows: Vec<(CohortRow, Option<usize>)>,
    left_out: LeftOut,
    undecodable: u64,
    tombstones: Records,
    /// The records without a usable timestamp.
    unplaced: u64,
}

impl Visitor for CohortVisitor {
    fn visit(&mut self, record: &Record<'_>, aborted: bool) {
        let Selection { fields, period, decoder, filter, hasher, keys } = &*self.selection;
        if aborted {
            return;
        }
        let placed = record.timestamp.filter(|at| at.is_plausible()).map(|at| period.spans(at));
        self.found.unplaced += u64::from(placed.is_none() && *period != Period::default());
        placed.into_iter().for_each(|is_inside| self.found.place_with_neighbours(self.last_placed, is_inside));
        let found = fields.find(record, decoder);
        self.found.undecodable += u64::from(found.is_undecodable);
        let text = |bytes: &[u8]| (bytes.len() <= LONGEST_FIELD).then(|| clean(String::from_utf8_lossy(bytes)));
        let hash = |bytes: &[u8]| Some(hasher.as_ref()?.hash(bytes));
        let (event_type, business_key_hash) =
            (found.event_type.as_deref().and_then(text), found.business_key.as_deref().and_then(hash));
        let place = business_key_hash.as_ref().map(|hash| keys.as_ref()?.position(hash));
        let candidate = Candidate {
            at: record.timestamp,
            event_type: event_type.as_deref(),
            is_selected: place.map(|place| place.is_some()),
        };
        if filter.admits(&candidate, &mut self.found.left_out) {
            let event_id =
                found.event_id.as_deref().and_then(|id| if fields.hides_event_ids() { hash(id) } else { text(id) });
            let row = CohortRow {
                partition: self.partition,
                offset: record.offset,
                event_id,
                event_type,
                business_key_hash,
                at: record.timestamp,
            };
            self.found.rows.push((row, place.flatten()));
            if record.value.is_none() {
                self.found.tombstones.insert(self.partition, record.offset);
            }
        }
        self.last_placed = placed.map(|is_inside| (is_inside, self.found.rows.len())).or(self.last_placed);
    }
}

impl Found {
    /// The records without a usable timestamp since the last that has one are in the period if a neighbour is.
    fn place_with_neighbours(&mut self, last_placed: Option<(bool, usize)>, next_is_inside: bool) {
        let (was_inside, rows) = last_placed.unwrap_or((false, 0));
        if !was_inside && !next_is_inside {
            self.left_out.outside_period += self.rows.drain(rows..).count() as u64;
        }
    }
}

impl CohortVisitor {
    fn finish(mut self) -> Result<Found> {
        match self.last_placed {
            Some(_) => self.found.place_with_neighbours(self.last_placed, false),
            None if self.found.unplaced > 0 => {
                let (records, partition) = (words::counted(self.found.unplaced, "record"), self.partition);
                return Err(BadInput(format!(
                    "no period can place {records} of partition {partition} without a usable timestamp: give `offsets`"
                )));
            }
            None => {}
        }
        Ok(self.found)
    }
}

pub(super) struct Scanned {
    /// All of it that comes from the log.
    pub frozen: Frozen,
    pub cohort: Cohort,
}

/// With a run, the cohort's rows are stored.
pub(super) async fn scan(
    Runs { store, catalogue, .. }: &Runs,
    scanner: &Scanner,
    contract: &Contract,
    (name, cluster): (&str, &Arc<Cluster>),
    run: Option<RunKey>,
) -> Result<Scanned> {
    let (source, planned_at) = (&contract.source, now());
    let selection = Arc::new(read_selection(catalogue, contract, name).await?);
    let (topology, bounds) = open_topic(cluster, &source.topic).await?;
    let topic = topology.whole_topic(&source.topic)?;
    let deadline = contract.deadline.unwrap_or(planned_at.plus(catalogue.usual_deadline.as_secs_f64()));
    let retention = cluster.retention(&topic.name).await.ok();
    let mut report = DryRun {
        run_id: contract.id.clone(),
        cluster: name.into(),
        topic: source.topic.clone(),
        topic_id: topic.id.as_deref().map(String::from),
        planned_at,
        deadline,
        expected: contract.expectations.expected_record_count,
        tally: Tally::default(),
        event_types: Default::default(),
        unreadable: Vec::new(),
        retention: retention.map(|kept| Loss {
            first_at: None,
            records_before_deadline: 0,
            by_size: kept.by_size,
            by_compaction: kept.compacted,
        }),
        warnings: Vec::from_iter((deadline < planned_at).then(|| format!("the deadline, {deadline}, has passed"))),
    };
    let reads = plan_reads(contract, cluster, &topology, bounds, &mut report).await?;
    scanner.expect(reads.iter().map(|read| read.offsets.end.past(read.offsets.start)).sum());
    let (mut cohort, mut undecodable, mut unplaced) = (Cohort::default(), 0, 0);
    let (mut tombstones, mut keyless) = (Records::default(), 0);
    let mut is_seen = vec![false; selection.keys.as_ref().map_or(0, Keys::count)];
    for part in parts(reads) {
        let visitor = |read: &Read| CohortVisitor {
            selection: selection.clone(),
            partition: read.partition as i32,
            found: Found::default(),
            last_placed: None,
        };
        let scanned = scanner.scan(cluster, &topology, &part, None, visitor).await;
        match selection.decoder.take_failure() {
            Some(error @ DecodeError::TooManySchemas) => return Err(BadInput(error.to_string())),
            Some(error) => return Err(CouldNotRun(error.to_string())),
            None => {}
        }
        let mut rows = Vec::new();
        for (range, visitor) in scanned {
            if let Some(error) = range.failure {
                return Err(CouldNotRun(format!("partition {}: {error}", range.partition)));
            }
            let found = visitor.finish()?;
            if !range.read_committed {
                note_undecided(&found.rows, &mut report);
                continue;
            }
            let tally = &mut report.tally;
            tally.markers += range.scanned.markers;
            tally.aborted += range.scanned.aborted;
            tally.holes += range.scanned.holes;
            tally.add_left_out(found.left_out);
            (undecodable, unplaced) = (undecodable + found.undecodable, unplaced + found.unplaced);
            tombstones.add(&found.tombstones);
            for (row, place) in found.rows {
                keyless +=
                    u64::from(row.business_key_hash.is_none() && !tombstones.contains(row.partition, row.offset));
                place.into_iter().for_each(|place| is_seen[place] = true);
                cohort.insert(row.event_type.as_deref(), row.partition, row.offset);
                let kept = retention.and_then(|kept| kept.millis);
                let goes_at = row.at.zip(kept).map(|(at, millis)| at.plus(millis as f64 / 1000.0));
                note_selected(&row, goes_at, &mut report);
                rows.push(row);
            }
        }
        if let Some(run) = run {
            store.add_to_cohort(run, rows).await?;
        }
    }
    let types = cohort.types().filter(|_| selection.fields.event_type.is_some());
    report.event_types.extend(types.map(|(name, records)| (name.into(), records.count())));
    let unseen = is_seen.iter().filter(|is_seen| !**is_seen).count() as u64;
    let lacking_ids = selection.fields.event_id.as_ref().map_or(0, |_| report.tally.without_event_id);
    let keyless = selection.fields.business_key.as_ref().map_or(0, |_| keyless);
    let hint = if !selection.decoder.has_registry() { ": Avro needs the cluster's `schema_registry`" } else { "" };
    let [unread, unnamed] = [undecodable, lacking_ids].map(|count| words::counted(count, "record"));
    let warnings = [
        (undecodable, format!("the values of {unread} are neither JSON nor Avro that can be read{hint}")),
        (
            unplaced,
            format!(
                "without a usable timestamp, {} went with the neighbours in the log",
                words::counted(unplaced, "record")
            ),
        ),
        (unseen, format!("the cohort has no record for {} of the selector", words::counted(unseen, "key"))),
        (keyless, format!("no business key was found in {}", words::counted(keyless, "record"))),
        (lacking_ids, format!("no event id was found in {unnamed}, whose decisions must give their offsets")),
    ];
    report.warnings.extend(warnings.into_iter().filter(|(count, _)| *count > 0).map(|(_, warning)| warning));
    let fingerprint = |is_used: bool| selection.hasher.as_ref().filter(|_| is_used).map(KeyHasher::fingerprint);
    let frozen = Frozen {
        hashed_with: fingerprint(selection.fields.hides_event_ids()),
        keys_hashed_with: fingerprint(selection.fields.business_key.is_some()),
        tombstones: tombstones.among(&cohort.all()),
        ..Frozen::new(report)
    };
    Ok(Scanned { frozen, cohort })
}

async fn read_selection(catalogue: &Catalogue, contract: &Contract, cluster: &str) -> Result<Selection> {
    let fields = catalogue.fields.get(&contract.source.topic).cloned().unwrap_or_default();
    let needs_secret = fields.business_key.is_some() || fields.hides_event_ids();
    let (hasher, mut keys) = (needs_secret.then(|| catalogue.secret.hasher()).transpose()?, None);
    if let Some((scope, hasher)) = contract.business_scope.as_ref().zip(hasher.as_ref())
        && let Some(selector) = catalogue.selectors.get_key_value(&scope.selector)
    {
        keys = Some(read_keys(selector, &scope.key_type, &parameters(contract, None, None), hasher).await?);
    }
    let decoder = Decoder::new(catalogue.registries.get(cluster).cloned());
    let period = Period::new(contract.source.since, contract.source.until);
    Ok(Selection { fields, period, decoder, filter: Filter::of(contract), hasher, keys })
}

fn note_selected(row: &CohortRow, goes_at: Option<Timestamp>, report: &mut DryRun) {
    report.tally.selected += 1;
    report.tally.without_event_id += u64::from(row.event_id.is_none());
    if let Some((loss, at)) = report.retention.as_mut().zip(goes_at) {
        loss.first_at = Some(loss.first_at.map_or(at, |first| first.min(at)));
        loss.records_before_deadline += u64::from(at <= report.deadline);
    }
}

/// Counts records that would be in the cohort, if their transactions were to commit.
fn note_undecided(rows: &[(CohortRow, Option<usize>)], report: &mut DryRun) {
    let Some(((first, _), (last, _))) = rows.first().zip(rows.last()) else { return };
    (report.tally.undecided, report.tally.offsets) =
        (report.tally.undecided + rows.len() as u64, report.tally.offsets + rows.len() as u64);
    let range = OffsetRange { partition: first.partition, from: first.offset, to: last.offset };
    report.unreadable.extend((report.unreadable.len() < MOST_RANGES_NAMED).then(|| SourceRange::from(range)));
}

/// Finds what must be read, and counts the offsets that can't be.
async fn plan_reads(
    contract: &Contract,
    cluster: &Arc<Cluster>,
    topology: &Arc<Topology>,
    bounds: Vec<Result<Bounds, kvouch_kafka::Error>>,
    report: &mut DryRun,
) -> Result<Vec<Read>> {
    let source = &contract.source;
    let mut reads = Vec::new();
    for range in source.offsets.iter().copied().map(OffsetRange::from) {
        let absent = || {
            let count = words::counted(bounds.len() as u64, "partition");
            BadInput(format!("{} has {count}, and so no partition {}", source.topic, range.partition))
        };
        let Bounds { start, last_stable, high_watermark } =
            bounds.get(range.partition as usize).ok_or_else(absent)?.clone()?;
        let within = |from: Offset, end: Offset| range.from.max(from)..range.to.plus(1).min(end);
        let Tally { offsets, deleted, undecided, beyond_end, .. } = &mut report.tally;
        *offsets += range.count();
        for (count, part) in [
            (deleted, within(Offset::ZERO, start)),
            (undecided, within(last_stable, high_watermark)),
            (beyond_end, within(high_watermark, range.to.plus(1))),
        ] {
            let Some(part) = OffsetRange::until(range.partition, part.start, part.end) else { continue };
            *count += part.count();
            report.unreadable.extend((report.unreadable.len() < MOST_RANGES_NAMED).then(|| SourceRange::from(part)));
        }
        reads.push(Read { partition: range.partition as usize, offsets: within(start, last_stable), undecided: false });
    }
    let period = Period::new(source.since, source.until);
    let mut shortened = Vec::new();
    for ((partition, first), bounds) in
        period_starts(cluster, topology, &bounds, period.since).await.into_iter().enumerate().zip(bounds)
    {
        let Bounds { start, last_stable, high_watermark } = bounds?;
        let from = first?.offset;
        shortened.extend((from == start && start > Offset::ZERO).then_some(partition as i32));
        report.tally.offsets += last_stable.past(from);
        reads.push(Read { partition, offsets: from..last_stable, undecided: false });
        reads.push(Read { partition, offsets: last_stable..high_watermark, undecided: true });
    }
    if !shortened.is_empty() {
        let partitions = words::partitions(&shortened);
        report.warnings.push(format!("retention may have taken records of the period from {partitions}"));
    }
    if period.until > Some(report.planned_at) {
        report.warnings.push("the period is not over, and later records will not be in the cohort".into());
    }
    reads.retain(|read| !read.offsets.is_empty());
    reads.sort_by_key(|read| (read.partition, read.offsets.start));
    Ok(reads)
}

fn parts(reads: Vec<Read>) -> impl Iterator<Item = Vec<Read>> {
    let mut reads = std::collections::VecDeque::from(reads);
    std::iter::from_fn(move || {
        let (mut part, mut room) = (Vec::new(), OFFSETS_AT_ONCE);
        while let Some(read) = reads.front_mut().filter(|_| room > 0) {
            let offsets = read.offsets.start..read.offsets.end.min(read.offsets.start.plus(room));
            (room, read.offsets.start) = (room - offsets.end.past(offsets.start), offsets.end);
            part.push(Read { offsets, ..*read });
            reads.pop_front_if(|read| read.offsets.is_empty());
        }
        (!part.is_empty()).then_some(part)
    })
}
