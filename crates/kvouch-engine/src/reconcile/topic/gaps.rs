//! What the comparison of a topic with a table has not covered.

use kvouch_core::coverage::{Coverage, Gap, What, if_any};
use kvouch_core::reconcile::{Doubt, Mode, Truth};
use kvouch_core::words::{counted, duration, partitions};

use super::column_gaps::columns;
use super::extractor::OLD_SECONDS;
use super::log::Log;
use super::pipeline::Pipeline;
use super::pipeline_gaps::of_pipeline;
use super::scanned::{CountAndFirst, Scanned};
use super::{Mapping, Surroundings, Tally, TopicCheck};

pub(super) fn coverage(
    pipeline: &Pipeline,
    mapping: &Mapping,
    log: &Log,
    scanned: &Scanned,
    tally: &Tally,
    around: &Surroundings<'_>,
) -> Coverage {
    let (check, is_captured) = (&pipeline.check, mapping.truth == Truth::Table);
    let period = around.since.map(|since| {
        Gap::listed(What::Period, format!("keys with no record since {since:.0}, and rows with no record"))
    });
    let all = [
        records(scanned, log),
        deletes(mapping, log, scanned, tally),
        filter(mapping, scanned),
        keys(check, log, tally),
        // A topic that is written from the table is always a little behind it.
        if is_captured { Vec::new() } else { first_look(check, tally) },
        deletions(log, if is_captured { 0 } else { tally.unverifiable }, around),
        of_pipeline(pipeline, log, tally),
        rows(check, mapping, log, scanned, tally),
        columns(check, mapping, scanned, tally),
    ];
    all.into_iter().flatten().chain([held_back(check, log, scanned), period]).flatten().collect()
}

fn records(scanned: &Scanned, log: &Log) -> Vec<Option<Gap>> {
    let faulty = |CountAndFirst { count, first }: CountAndFirst, noun: &str, fault: &str| {
        let (partition, offset) = first?;
        if_any(count, || {
            Gap::blocking(What::Records, format!("{}, from {partition}:{offset} on, {fault}", counted(count, noun)))
        })
    };
    let remedy = if log.decoder.has_registry() {
        ""
    } else {
        " as JSON objects. If they are Avro or Protobuf, pass --schema-registry"
    };
    let foreign = if scanned.record_keys_differ { scanned.tombstones - scanned.reported_deletes } else { 0 };
    vec![
        faulty(scanned.undecodable, "record", &format!("could not be decoded{remedy}")),
        faulty(
            scanned.two_spellings,
            "record",
            "with two spellings of one field that differ: choose one with --column",
        ),
        faulty(scanned.keyless_values, "record", "without the key's fields: map those, or filter the records out"),
        faulty(
            scanned.keyless_tombstones,
            "tombstone",
            "whose key names no row: map the key's columns to `key:/FIELD`",
        ),
        if_any(foreign, || {
            let tombstones = counted(foreign, "tombstone");
            Gap::blocking(
                What::Records,
                format!(
                    "{tombstones}, since the records' keys are not the rows' keys: pass the column that holds those as --key"
                ),
            )
        }),
    ]
}

fn deletes(mapping: &Mapping, log: &Log, scanned: &Scanned, tally: &Tally) -> Vec<Option<Gap>> {
    let (rules, uses) = (&mapping.delete_when, &scanned.delete_uses);
    let CountAndFirst { count, first } = scanned.possible_deletes;
    let possible = first.and_then(|(partition, offset)| {
        let records = format!(
            "{} with a field or a header that suggests a delete, first at {partition}:{offset}",
            counted(count, "record")
        );
        let remedy = "name the deletes with --delete-when value:/FIELD=VALUE or header:NAME=VALUE; if there are no more, pass --guess-deletes false";
        if_any(count, || Gap::blocking(What::Records, format!("{records}: {remedy}")))
    });
    let slips = uses.slips().map(|(rule, position)| {
        format!("no record has the value `{}`, and some have one like it", rules[*rule].1[*position])
    });
    let absent = rules.iter().enumerate().filter(|(index, _)| !uses.seen.contains(index));
    let absent = absent.filter(|_| scanned.values.all > 0).map(|(_, (origin, _))| format!("no record has {origin}"));
    let variants = uses.variants.iter().map(|(rule, position)| {
        format!("some records have `{}` with a letter more or less", rules[*rule].1[*position])
    });
    let mistakes = slips
        .chain(variants)
        .chain(absent)
        .map(|why| Some(Gap::blocking(What::Records, format!("{why}: correct `delete_when`"))));
    let unused = (!rules.is_empty() && !uses.has_matched())
        .then(|| Gap::listed(What::Records, "deletes by `delete_when`, which matches no record"));
    let guessed = if_any(scanned.guessed_deletes, || {
        let records = format!(
            "the values of {}, which a field such as `op` or `deleted` marks as deletes",
            counted(scanned.guessed_deletes, "record")
        );
        match tally.lone_tombstones > 0 && !log.has_lost_start() && !log.may_be_compacted {
            true => Gap::blocking(
                What::Records,
                format!(
                    "{records}; some are for keys with no other record. If they are deletes, name them with --delete-when; if not, pass --guess-deletes false"
                ),
            ),
            false => Gap::listed(What::Records, format!("{records}, unless you pass --guess-deletes false")),
        }
    });
    let marked = if_any(tally.soft_deleted, || {
        Gap::listed(
            What::Rows,
            format!(
                "the rows of {}: after a tombstone they may be marked or gone, with any values",
                counted(tally.soft_deleted, "deleted key")
            ),
        )
    });
    mistakes.chain([possible, unused, guessed, marked]).collect()
}

fn filter(mapping: &Mapping, scanned: &Scanned) -> Vec<Option<Gap>> {
    let left_out = if_any(scanned.filtered, || {
        let lacking = match scanned.filter_uses.without_field.min(scanned.filtered) {
            0 => String::new(),
            count => format!(", {count} of them because they lack its field"),
        };
        // Where most records lack the field, it may have been renamed.
        let gap = if 2 * scanned.filter_uses.without_field > scanned.records { Gap::blocking } else { Gap::listed };
        gap(What::Records, format!("{} that the filter leaves out{lacking}", counted(scanned.filtered, "record")))
    });
    let slip = |&(filter, position): &(usize, usize)| {
        let value = &mapping.filter[filter].1[position];
        let detail =
            format!("no record has the filter's value `{value}`, and some have one like it: correct or remove it");
        Some(Gap::blocking(What::Records, detail))
    };
    let moved = scanned.filter_uses.other_fields.iter().map(|(filter, field)| {
        let origin = &mapping.filter[*filter].0;
        let detail = format!("records that lack {origin} have the filter's value in {field}, as after a renaming");
        Some(Gap::blocking(What::Records, format!("{detail}: compare the two kinds of record in a check each")))
    });
    scanned.filter_uses.slips().map(slip).chain(moved).chain([left_out]).collect()
}

/// `rows` is how many have no record.
fn deletions(log: &Log, rows: u64, around: &Surroundings<'_>) -> Vec<Option<Gap>> {
    let (deleted, expired) = (log.offsets_deleted(), log.offsets_expired_unread());
    let offsets = counted(deleted, "offset");
    vec![
        if_any(expired, || {
            Gap::blocking(
                What::Deleted,
                format!("{} expired before the group committed them", counted(expired, "offset")),
            )
        }),
        if_any(rows, || match rows > deleted {
            true => Gap::blocking(
                What::Deleted,
                format!("{} without a record, while the log has deleted only {offsets}", counted(rows, "row")),
            ),
            false => {
                Gap::listed(What::Deleted, format!("{} that may be older than the retained log", counted(rows, "row")))
            }
        }),
        if_any(deleted, || Gap::listed(What::Deleted, format!("{offsets} that the log has deleted")))
            .filter(|_| around.since.is_none()),
    ]
}

fn rows(check: &TopicCheck, mapping: &Mapping, log: &Log, scanned: &Scanned, tally: &Tally) -> Vec<Option<Gap>> {
    let is_guessed = mapping.mode == Mode::Multiset && check.mode.is_none();
    let (ignored, foreign, rounded) = (scanned.ignored_tombstones, tally.rows_of_other_topics, scanned.rounded_keys);
    vec![
        (is_guessed && (ignored > 0 || log.is_known_compacted)).then(|| {
            Gap::blocking(
                What::Keys,
                "the topic has tombstones or is compacted, and the table has no key: pass --key, or --mode multiset",
            )
        }),
        (mapping.mode == Mode::Latest && scanned.record_keys_differ && log.is_known_compacted && !mapping.is_key_confirmed).then(|| {
            Gap::blocking(
                What::Keys,
                "the topic is compacted by another key than the table's, so a row may be outdated: name the right one with --key",
            )
        }),
        if_any(ignored, || {
            Gap::listed(What::Records, format!("{}, which this mode does not apply", counted(ignored, "tombstone")))
        }),
        if_any(foreign, || Gap::listed(What::Rows, format!("{} of other topics", counted(foreign, "row")))),
        if_any(rounded, || {
            Gap::listed(
                What::Precision,
                format!("the digits that the key's types round away, in {}", counted(rounded, "record")),
            )
        }),
        if_any(scanned.copies * u64::from(mapping.is_keyed_by_offset()), || {
            let copies = counted(scanned.copies, "record");
            Gap::blocking(
                What::Keys,
                format!(
                    "a replay has copied {copies}, and a key of offsets can't show that each is in the table once: pass the event's id as --key"
                ),
            )
        }),
        if_any(tally.lone_tombstones * u64::from(!log.has_lost_start() && !log.may_be_compacted && mapping.truth == Truth::Topic), || {
            let keys = counted(tally.lone_tombstones, "key");
            // A healthy producer may delete a key that it never wrote, but not mostly.
            let is_doubtful = 2 * tally.lone_tombstones > scanned.tombstones
                && scanned.guessed_deletes == 0
                && !mapping.is_key_confirmed;
            let (gap, remedy): (fn(What, String) -> Gap, _) = if is_doubtful {
                (Gap::blocking, ": if not, pass the table's key as --key")
            } else {
                (Gap::listed, "")
            };
            gap(
                What::Records,
                format!(
                    "{keys} with a delete and no other record, which may be meant for a key that is spelt otherwise{remedy}"
                ),
            )
        }),
        mapping.may_hide_rows.then(|| Gap::listed(What::Rows, "the rows that row-level security hides from this role")),
    ]
}

/// A group that has committed past an open transaction should have the rows of the records behind it.
fn held_back(check: &TopicCheck, log: &Log, scanned: &Scanned) -> Option<Gap> {
    let count = log.offsets_held_back();
    let detail = format!("{} behind an open transaction", counted(count, "offset"));
    if_any(count, || {
        match scanned.has_old_undecided || (check.group.is_some() && log.has_commit_past_open_transaction()) {
            true => Gap::blocking(What::Pending, format!("{detail}: `kvouch replicas` names it")),
            false => Gap::listed(What::Pending, detail),
        }
    })
}

/// Rows that were wrong until a later record replaced them show that the consumer may have a bug.
fn first_look(check: &TopicCheck, tally: &Tally) -> Vec<Option<Gap>> {
    let gap = |count: u64, blocks: bool, what: &str| {
        let new = if blocks { Gap::blocking } else { Gap::listed };
        if_any(count, || new(What::EarlierValues, format!("{} {what}", counted(count, "row"))))
    };
    let remedy = if check.group.is_none() { ", or be behind, which --group would tell" } else { "" };
    vec![
        gap(
            tally.overwritten,
            true,
            "had values that no committed record has, until later records came: the consumer may write wrongly",
        ),
        gap(
            tally.overtaken,
            true,
            &format!("lacked a write until later records came: the consumer may lose writes{remedy}"),
        ),
        gap(tally.late, false, "missing or out of date at the first read, and right at the second"),
    ]
}

fn keys(check: &TopicCheck, log: &Log, tally: &Tally) -> Vec<Option<Gap>> {
    let (topic, consumer) =
        (&check.topic, check.group.as_ref().map_or("the consumer".into(), |group| format!("group {group}")));
    let has_no_commit = log.due_until.iter().all(Option::is_none);
    let has_judged_nothing = tally.matching == 0 && tally.faults.is_empty() && tally.excepted.is_empty();
    let pending = || format!("{} whose last records {consumer} has yet to apply", counted(tally.pending, "key"));
    let pending = || match tally.overdue {
        _ if has_no_commit => Gap::blocking(What::Pending, format!("{}: it has no commit on {topic}", pending())),
        1.. if check.group.is_some() => {
            Gap::blocking(What::Pending, format!("{}: it is more than {} behind", pending(), duration(OLD_SECONDS)))
        }
        _ if !log.stalled_partitions.is_empty() => {
            let stalled_partitions = partitions(&log.stalled_partitions);
            Gap::blocking(What::Pending, format!("{}: its commit has not moved on {stalled_partitions}", pending()))
        }
        _ if has_judged_nothing => Gap::blocking(What::Pending, pending()),
        _ => Gap::listed(What::Pending, pending()),
    };
    let unknown = tally.unknown.iter().map(|(doubt, count)| {
        let why = match doubt {
            Doubt::Partitions => {
                "with records in several partitions, which only distinct values in a --version-column could order"
            }
            Doubt::Copy => {
                "whose row holds a replay's copy from another topic, which may be old: pass --version-column"
            }
            Doubt::RecordKeys => {
                "whose records have different Kafka keys or none, and overwrite one another: if that is meant, pass the table's key as --key"
            }
            Doubt::Repeats => {
                "with more rows than the retained log has such records: pass --key, to tell repeats from older events"
            }
            Doubt::ReusedId => "with events that differ, of which the table has only one",
            Doubt::PartialUpdate => {
                "whose last record lacks a field that an earlier one has: say with --partial-updates whether the row keeps the value"
            }
            Doubt::Version => {
                "whose last record has a lower version than an earlier one: pass --version-column, or `--mode latest` if the last offset wins"
            }
            Doubt::Recreated => "with an old version in or after a delete, which may be a late record or a new row",
            Doubt::LostVersion => "whose row has a greater version than any retained record: the log has lost that record, or the consumer makes versions up",
            Doubt::PossibleDelete => "with no row, whose last record suggests a delete",
            Doubt::Marked => "whose last record is marked as deleted, and whose row is gone or has other values: if that is meant, name the mark with --delete-when too",
            Doubt::UnclearMark => "whose soft-delete column has a value that may mean a delete: name those that do, as in --soft-delete status=cancelled,void",
            Doubt::LeftFilter => "with no row, whose last record the filter leaves out: if such a record removes its row, name it with --delete-when",
            Doubt::Filtered => "with a row, although the filter leaves out all their retained records: the consumer may have let those through",
            Doubt::Spelling => "with differences only in columns whose values could not be read",
            Doubt::OtherTopic => "with a row and no record, which may come from another of the connector's topics",
            Doubt::Snapshot => "with differences, while the connector may be taking a snapshot",
            Doubt::Unfenced => "with differences, while nothing shows that the connector has caught up: it has sent no later change, and no replication slot has confirmed one. Is it running?",
            Doubt::Unreadable => "that may depend on a record that could not be read",
        };
        if_any(*count, || Gap::blocking(What::Keys, format!("{} {why}", counted(*count, "key"))))
    });
    let excepted = tally.excepted.values().sum();
    let own = [
        if_any(tally.pending, pending).filter(|gap| check.truth == Truth::Topic || gap.blocks_pass),
        (has_no_commit && tally.pending == 0)
            .then(|| Gap::listed(What::Progress, format!("{consumer}, which has no commit on {topic}"))),
        (has_judged_nothing && tally.pending == 0 && tally.unknown.is_empty())
            .then(|| Gap::blocking(What::Keys, format!("no record of {topic} was compared"))),
        log.has_commit_beyond_end().then(|| {
            Gap::blocking(
                What::Offsets,
                format!("{consumer} has a commit past the end of {topic}, which may have been created again"),
            )
        }),
        if_any(excepted, || {
            Gap::listed(What::Exceptions, format!("{} that the check lets differ", counted(excepted, "key")))
        }),
        (check.group.is_none() && check.truth == Truth::Topic && !tally.faults.is_empty()).then(|| {
            Gap::listed(
                What::Progress,
                format!(
                    "whether the consumer is merely behind: it was given {}, since no group is named",
                    duration(check.settle().as_secs_f64())
                ),
            )
        }),
    ];
    own.into_iter().chain(unknown).collect()
}
