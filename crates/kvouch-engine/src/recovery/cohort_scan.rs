//! Reads a contract's ranges, a part at a time, and picks out its cohort.

use std::collections::BTreeSet;
use std::sync::Arc;

use kvouch_core::log::{Bounds, Period, Read};
use kvouch_core::recovery::{Cohort, Contract, DryRun, Filter, Frozen, Loss, Records, SourceRange, Tally};
use kvouch_core::{Offset, OffsetRange, Timestamp, words};
use kvouch_kafka::{Cluster, Topology};
use kvouch_sources::{DecodeError, Decoder};
use kvouch_store::{CohortRow, RunKey};

use super::catalogue::parameters;
use super::clusters::open_topic;
use super::cohort_visitor::{CohortVisitor, MOST_ORIGINS, Selection};
use super::runs::{Runs, now};
use super::selector::{Keys, read_keys};
use super::{BadInput, Catalogue, CouldNotRun, Result};
use crate::reconcile::KeyHasher;
use crate::scan::{Scanner, period_starts};

/// The rows of two parts are in memory at once: one is stored while the next is read.
const OFFSETS_AT_ONCE: u64 = 100_000;
const MOST_RANGES_NAMED: usize = 20;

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
    let selection = Arc::new(read_selection(catalogue, contract, name, run.is_some()).await?);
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
    let log_ends = bounds.iter().map(|one| one.as_ref().map_or(u64::MAX, |one| one.high_watermark.get())).collect();
    let reads = plan_reads(contract, cluster, &topology, bounds, &mut report).await?;
    scanner.expect(reads.iter().map(|read| read.offsets.end.past(read.offsets.start)).sum());
    let (mut cohort, mut undecodable, mut undecodable_left_out, mut unplaced) = (Cohort::default(), 0, 0, 0);
    let (mut tombstones, mut keyless, mut last_record_at) = (Records::default(), 0, None);
    let mut is_seen = vec![false; selection.keys.as_ref().map_or(0, Keys::count)];
    let store_rows = async |rows: Vec<CohortRow>| match run.filter(|_| !rows.is_empty()) {
        Some(run) => store.add_to_cohort(run, rows).await,
        None => Ok(()),
    };
    let (mut rows, mut origin_topics) = (Vec::new(), BTreeSet::new());
    for part in parts(reads) {
        let visitor = |read: &Read| CohortVisitor::new(selection.clone(), read.partition as i32);
        let (stored, scanned) =
            tokio::join!(store_rows(std::mem::take(&mut rows)), scanner.scan(cluster, &topology, &part, None, visitor));
        stored?;
        match selection.decoder.take_failure() {
            Some(error @ DecodeError::TooManySchemas) => return Err(BadInput(error.to_string())),
            Some(error) => return Err(CouldNotRun(error.to_string())),
            None => {}
        }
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
            undecodable_left_out += found.undecodable_left_out;
            tombstones.add(&found.tombstones);
            origin_topics.extend(found.origin_topics.into_iter().take(MOST_ORIGINS - origin_topics.len()));
            for (row, place) in found.rows {
                keyless +=
                    u64::from(row.business_key_hash.is_none() && !tombstones.contains(row.partition, row.offset));
                place.into_iter().for_each(|place| is_seen[place] = true);
                cohort.insert(row.event_type.as_deref(), row.partition, row.offset);
                let kept = retention.and_then(|kept| kept.millis);
                let goes_at = row.at.zip(kept).map(|(at, millis)| at.plus(millis as f64 / 1000.0));
                note_selected(&row, goes_at, &mut report);
                last_record_at = last_record_at.max(row.at.filter(|at| *at <= planned_at));
                rows.extend(run.map(|_| row));
            }
        }
    }
    store_rows(rows).await?;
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
        last_record_at,
        log_ends,
        origin_topics,
        undecodable_left_out,
        ..Frozen::new(report)
    };
    Ok(Scanned { frozen, cohort })
}

async fn read_selection(
    catalogue: &Catalogue,
    contract: &Contract,
    cluster: &str,
    is_stored: bool,
) -> Result<Selection> {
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
    let origin_headers = contract.replay.as_ref().and_then(|replay| replay.origin_headers.clone());
    let needs_hashes = is_stored || keys.is_some();
    Ok(Selection { fields, period, decoder, filter: Filter::of(contract), hasher, keys, origin_headers, needs_hashes })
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
