//! What the comparison of a topic with a table has not covered.

use kvouch_core::coverage::{Coverage, Gap, What};
use kvouch_core::reconcile::{Doubt, Mode};
use kvouch_core::words::{counted, duration, list_some};
use kvouch_sources::table::ColumnDefault;

use super::comparer::bit;
use super::extractor::{Faulty, OLD_SECONDS, Scanned};
use super::log::Log;
use super::origin::plain_name;
use super::{MappedColumn, Mapping, Origin, Surroundings, Tally, TopicCheck};

/// A field whose name begins as a column's does, as `paidOn` and `paid_at`, is likely to be meant for it.
const STEM_LETTERS: usize = 4;
const MOST_NAMES: usize = 8;
/// A column with one of these in its name is likely to say when the row was written.
const BOOKKEEPING: [&str; 9] = ["creat", "updat", "modif", "insert", "load", "ingest", "sync", "process", "receiv"];
const DELETE_MARKS: [&str; 10] = [
    "deleted",
    "isdeleted",
    "deletedat",
    "deletedon",
    "removed",
    "isremoved",
    "removedat",
    "archived",
    "isarchived",
    "archivedat",
];

fn if_any(count: u64, gap: impl FnOnce() -> Gap) -> Option<Gap> {
    (count > 0).then(|| gap().counting(count))
}

/// As in "the columns a and b are".
fn named<'a>(noun: &str, names: impl Iterator<Item = &'a String>, [one, several]: [&str; 2]) -> Option<String> {
    match &Vec::from_iter(names)[..] {
        [] => None,
        [name] => Some(format!("the {noun} {name} {one}")),
        names => Some(format!("the {noun}s {} {several}", list_some(names, MOST_NAMES))),
    }
}

pub(super) fn coverage(
    check: &TopicCheck,
    mapping: &Mapping,
    log: &Log,
    scanned: &Scanned,
    tally: &Tally,
    around: &Surroundings<'_>,
) -> Coverage {
    let period = around.since.map(|since| {
        Gap::listed(What::Period, format!("keys with no record since {since:.0}, and rows with no record"))
    });
    let all = [
        records(scanned, around),
        filter(mapping, scanned),
        keys(check, log, tally),
        deletions(log, tally, around),
        rows(check, mapping, log, scanned, tally),
        columns(check, mapping, scanned, tally),
    ];
    all.into_iter().flatten().chain([held_back(check, log, scanned), period]).flatten().collect()
}

fn records(scanned: &Scanned, around: &Surroundings<'_>) -> Vec<Option<Gap>> {
    let faulty = |Faulty { count, first }: Faulty, noun: &str, fault: &str| {
        let (partition, offset) = first?;
        if_any(count, || {
            Gap::blocking(What::Records, format!("{}, from {partition}:{offset} on, {fault}", counted(count, noun)))
        })
    };
    let remedy = if around.decoder.has_registry() {
        ""
    } else {
        " as JSON objects. If they are Avro or Protobuf, name the Schema Registry"
    };
    let foreign = if scanned.record_keys_differ { scanned.tombstones } else { 0 };
    vec![
        faulty(scanned.undecodable, "record", &format!("could not be decoded{remedy}")),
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
                    "{tombstones}, since the records' keys are not the rows' keys: name the column that holds those as the key"
                ),
            )
        }),
    ]
}

fn filter(mapping: &Mapping, scanned: &Scanned) -> Vec<Option<Gap>> {
    let left_out = if_any(scanned.filtered, || {
        let lacking = match scanned.filter_uses.without_field {
            0 => String::new(),
            count => format!(", {count} of them because they lack its field"),
        };
        Gap::listed(
            What::Records,
            format!("{} that the filter leaves out{lacking}", counted(scanned.filtered, "record")),
        )
    });
    let slip = |&(filter, position): &(usize, usize)| {
        let value = &mapping.filter[filter].1[position];
        let detail =
            format!("no record has the filter's value `{value}`, and some have one like it: correct or remove it");
        Some(Gap::blocking(What::Records, detail))
    };
    scanned.filter_uses.slips().map(slip).chain([left_out]).collect()
}

fn deletions(log: &Log, tally: &Tally, around: &Surroundings<'_>) -> Vec<Option<Gap>> {
    let (deleted, expired, rows) = (log.offsets_deleted(), log.offsets_expired_unread(), tally.unverifiable);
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
                format!(
                    "{} without a record, which is more than the log's {offsets} deleted can explain",
                    counted(rows, "row")
                ),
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
    let is_by_offset = mapping.columns[..mapping.key_columns].iter().any(|one| one.found == Some(Origin::Offset));
    let is_guessed = mapping.mode == Mode::Multiset && check.mode.is_none();
    let (ignored, foreign, rounded) = (scanned.ignored_tombstones, tally.rows_of_other_topics, scanned.rounded_keys);
    vec![
        (is_guessed && (ignored > 0 || log.is_known_compacted)).then(|| {
            Gap::blocking(
                What::Keys,
                "the topic has tombstones or is compacted, and the table has no key: name the key, or the mode",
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
        if_any(scanned.copies * u64::from(is_by_offset), || {
            let copies = counted(scanned.copies, "record");
            Gap::blocking(
                What::Keys,
                format!(
                    "a replay has copied {copies}, and a key of offsets can't show that each is in the table once: name the event's id as the key"
                ),
            )
        }),
        if_any(tally.lone_tombstones * u64::from(!log.has_lost_start() && !log.is_compacted), || {
            let keys = counted(tally.lone_tombstones, "key");
            Gap::listed(
                What::Records,
                format!(
                    "{keys} with a tombstone and no other record, which may be meant for a key that is spelt otherwise"
                ),
            )
        }),
        mapping.may_hide_rows.then(|| Gap::listed(What::Rows, "the rows that row-level security hides from this role")),
    ]
}

fn is_bookkeeping(one: &MappedColumn) -> bool {
    let name = plain_name(&one.column.name);
    one.column.default == ColumnDefault::Generated || BOOKKEEPING.iter().any(|stem| name.contains(stem))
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

fn columns(check: &TopicCheck, mapping: &Mapping, scanned: &Scanned, tally: &Tally) -> Vec<Option<Gap>> {
    let others = || {
        mapping
            .columns
            .iter()
            .enumerate()
            .skip(mapping.key_columns)
            .filter(|(index, _)| Some(*index) != mapping.soft_delete)
    };
    let unseen = |is_needed: bool| {
        let wanted = others().filter(move |(index, one)| {
            one.found.is_none() && (one.given.is_some() || Some(*index) == mapping.version) == is_needed
        });
        wanted.map(|(_, one)| &one.column.name)
    };
    let is_ignored = |name: &&String| check.ignore.iter().any(|own| own.eq_ignore_ascii_case(name));
    let has_values = scanned.records > scanned.tombstones + scanned.filtered;
    // A table of nothing but its key has no other column to compare.
    let is_blind = mapping.mode != Mode::Multiset
        && others().all(|(_, one)| one.found.is_none() || one.is_coordinate())
        && (others().count() > 0 || mapping.key_columns == 1);
    let is_left_out = |field: &&String| mapping.left_out.iter().any(|column| plain_name(column) == plain_name(field));
    let unread = scanned.unread_fields.keys().filter(|field| !is_left_out(field));
    // A multiset's columns are chosen from the sample, which may have lacked a field.
    let is_late = |column: &&String| {
        !is_ignored(column) && scanned.unread_fields.keys().any(|field| plain_name(field) == plain_name(column))
    };
    let without_field = || others().map(|(_, one)| one).filter(|one| one.found.is_none() && one.given.is_none());
    let is_mark = |one: &&MappedColumn| DELETE_MARKS.contains(&&*plain_name(&one.column.name));
    let unused_mark =
        without_field().find(is_mark).filter(|_| mapping.soft_delete.is_none() && mapping.mode == Mode::Latest);
    let has_like_field = |one: &MappedColumn| {
        let stem = |name: &str| String::from_iter(plain_name(name).chars().take(STEM_LETTERS));
        unread.clone().any(|field| stem(field).len() > 2 && stem(&one.column.name).starts_with(&stem(field)))
    };
    let unmapped = without_field()
        .filter(|one| !is_mark(one) && (!is_bookkeeping(one) || has_like_field(one)))
        .map(|one| &one.column.name);
    let has_nested =
        mapping.columns.iter().any(|one| matches!(&one.given, Some(Origin::Value(path)) if path.len() > 1));
    let spare =
        named("field", unread.clone(), ["has", "have"]).or(has_nested.then(|| "a nested field may have".into()));
    let unmapped = named("column", unmapped, ["is", "are"]).zip(spare);
    let mut gaps = vec![
        unused_mark.map(|one| {
            let remedy = "name it as the soft-delete column, or ignore it";
            Gap::blocking(What::Columns, format!("the column {} may mark rows as deleted: {remedy}", one.column.name))
        }),
        unmapped.filter(|_| !is_blind).map(|(columns, fields)| {
            Gap::blocking(
                What::Columns,
                format!("{columns} in no record, while {fields} no column: map the columns, or ignore them"),
            )
        }),
        (is_blind && has_values).then(|| {
            Gap::blocking(
                What::Columns,
                "no column besides the key is in the records, so no value was compared: map one",
            )
        }),
        named("column", unseen(true).filter(|_| has_values), ["is", "are"])
            .map(|names| Gap::blocking(What::Columns, format!("{names} in no record: check the mapping"))),
        named(
            "column",
            unseen(false).chain(mapping.left_out.iter().filter(|name| !is_ignored(name) && !is_late(name))),
            ["is", "are"],
        )
        .map(|names| Gap::listed(What::Columns, format!("{names} in no record"))),
        named("column", mapping.left_out.iter().filter(is_ignored), ["is", "are"])
            .map(|names| Gap::listed(What::Columns, format!("{names} ignored"))),
        named("column", mapping.left_out.iter().filter(is_late), ["is", "are"]).map(|names| {
            Gap::blocking(
                What::Columns,
                format!("{names} in so few records that the mapping has missed it: map or ignore it"),
            )
        }),
        named("field", unread, ["has", "have"]).map(|names| Gap::listed(What::Columns, format!("{names} no column"))),
    ];
    for (index, one) in others() {
        let [rounded, defaulted] =
            [&tally.rounded, &tally.defaulted].map(|counts| counts.get(&bit(index)).copied().unwrap_or(0));
        let name = &one.column.name;
        let apart = scanned.unread_fields.iter().find(|(_, seen_with)| *seen_with & bit(index) == 0);
        gaps.push(apart.filter(|_| one.given.is_none() && matches!(one.found, Some(Origin::Value(_)))).map(
            |(field, _)| {
                let remedy = "if that is meant, map the column to its field";
                Gap::blocking(
                    What::Columns,
                    format!("the field {field} is only in records that lack {name}, as after a renaming: {remedy}"),
                )
            },
        ));
        let absent = scanned.absences.counts.get(index).copied().filter(|_| one.found.is_some()).unwrap_or(0);
        gaps.push(if_any(absent, || {
            let records = counted(absent, "record");
            match scanned.absences.has_gone(index) {
                true => Gap::blocking(What::Columns, format!("{name} is in none of the last {records}, as after a renaming: if that is meant, ignore the column")),
                false => Gap::listed(What::Columns, format!("{name} in {records} without its field")),
            }
        }).filter(|gap| gap.blocks_pass || defaulted == 0));
        gaps.push(if_any(rounded, || {
            Gap::listed(
                What::Precision,
                format!("the digits that the type of {name} rounds away, in {}", counted(rounded, "row")),
            )
        }));
        gaps.push(if_any(defaulted, || {
            Gap::listed(
                What::Columns,
                format!(
                    "{name} in {} for which the field is absent, and the column has a default",
                    counted(defaulted, "row")
                ),
            )
        }));
    }
    gaps
}

fn keys(check: &TopicCheck, log: &Log, tally: &Tally) -> Vec<Option<Gap>> {
    let (topic, consumer) =
        (&check.topic, check.group.as_ref().map_or("the consumer".into(), |group| format!("group {group}")));
    let has_no_commit = log.due_until.iter().all(Option::is_none);
    let is_blind = tally.matching == 0 && tally.faults.is_empty() && tally.excepted.is_empty();
    let pending = || format!("{} whose last records {consumer} has yet to apply", counted(tally.pending, "key"));
    let pending = || match tally.overdue {
        _ if has_no_commit => Gap::blocking(What::Pending, format!("{}: it has no commit on {topic}", pending())),
        1.. if check.group.is_some() => {
            Gap::blocking(What::Pending, format!("{}: it is more than {} behind", pending(), duration(OLD_SECONDS)))
        }
        _ if log.is_group_gone => Gap::blocking(What::Pending, format!("{}: it has no members", pending())),
        _ if is_blind => Gap::blocking(What::Pending, pending()),
        _ => Gap::listed(What::Pending, pending()),
    };
    let unknown = tally.unknown.iter().map(|(doubt, count)| {
        let why = match doubt {
            Doubt::Partitions => {
                "with records in several partitions, which only distinct values in a version column could order"
            }
            Doubt::Copy => {
                "whose row holds a replay's copy from another topic, which may be old: name a version column"
            }
            Doubt::RecordKeys => {
                "whose records have different keys, and overwrite one another: if that is meant, name the table's key"
            }
            Doubt::Repeats => {
                "with more rows than the retained log has such records: name the key, to tell repeats from older events"
            }
            Doubt::ReusedId => "with events that differ, of which the table has only one",
            Doubt::Unreadable => "that may depend on a record that could not be read",
        };
        if_any(*count, || Gap::blocking(What::Keys, format!("{} {why}", counted(*count, "key"))))
    });
    let excepted = tally.excepted.values().sum();
    let own = [
        if_any(tally.pending, pending),
        (has_no_commit && tally.pending == 0)
            .then(|| Gap::listed(What::Progress, format!("{consumer}, which has no commit on {topic}"))),
        (is_blind && tally.pending == 0 && tally.unknown.is_empty())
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
        (check.group.is_none() && !tally.faults.is_empty()).then(|| {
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
