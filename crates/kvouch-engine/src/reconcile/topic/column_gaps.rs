//! The columns and fields that the comparison has not covered, and the signs that its mapping is incomplete.

use kvouch_core::coverage::{Gap, What, if_any};
use kvouch_core::reconcile::{Doubt, Mode, Truth};
use kvouch_core::words::{counted, list_some};
use kvouch_sources::table::ColumnDefault;
use kvouch_sources::value::Type;

use super::comparer::bit;
use super::delete_signs::DELETE_MARKS;
use super::origin::plain_name;
use super::scanned::Scanned;
use super::{MappedColumn, Mapping, Origin, Tally, TopicCheck};

/// A field whose name begins as a column's does, as `paidOn` and `paid_at`, is likely to be meant for it.
const STEM_LETTERS: usize = 4;
const MOST_NAMES: usize = 8;
/// A column of times whose name begins with one of these is likely to say when the row was written.
const BOOKKEEPING: [&str; 9] = ["creat", "updat", "modif", "insert", "load", "ingest", "sync", "process", "receiv"];
const TIME_ENDINGS: [&str; 5] = ["edat", "edon", "time", "timestamp", "ts"];
const ARCHIVE_MARKS: [&str; 3] = ["archived", "isarchived", "archivedat"];

/// As in "the columns a and b are".
fn named<'a>(noun: &str, names: impl Iterator<Item = &'a String>, [one, several]: [&str; 2]) -> Option<String> {
    match &Vec::from_iter(names)[..] {
        [] => None,
        [name] => Some(format!("the {noun} {name} {one}")),
        names => Some(format!("the {noun}s {} {several}", list_some(names, MOST_NAMES))),
    }
}

fn is_bookkeeping(one: &MappedColumn) -> bool {
    let name = plain_name(&one.column.name);
    let is_serial = one.column.default == ColumnDefault::Generated && one.column.declared.kind.is_number();
    let is_time = one.column.declared.kind.is_time() || TIME_ENDINGS.iter().any(|ending| name.ends_with(ending));
    is_serial || (is_time && BOOKKEEPING.iter().any(|stem| name.trim_start_matches("last").starts_with(stem)))
}

pub(super) fn columns(check: &TopicCheck, mapping: &Mapping, scanned: &Scanned, tally: &Tally) -> Vec<Option<Gap>> {
    let others = || {
        mapping
            .columns
            .iter()
            .enumerate()
            .skip(mapping.key_columns)
            .filter(|(index, _)| !mapping.is_soft_delete(*index))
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
    let compares_no_value = mapping.mode != Mode::Multiset
        && others().all(|(_, one)| one.found.is_none() || one.is_coordinate())
        && (others().count() > 0 || mapping.key_columns == 1);
    let unread = scanned.unread_fields.keys().filter(|field| !mapping.leaves_out(field));
    // A multiset's columns are chosen from the sample, which may have lacked a field.
    let is_late = |column: &&String| {
        !is_ignored(column) && scanned.unread_fields.keys().any(|field| plain_name(field) == plain_name(column))
    };
    let without_field = || others().map(|(_, one)| one).filter(|one| one.found.is_none() && one.given.is_none());
    let is_mark = |one: &&MappedColumn| {
        DELETE_MARKS.iter().chain(&ARCHIVE_MARKS).any(|mark| *mark == plain_name(&one.column.name))
    };
    let unused_mark = without_field()
        .find(is_mark)
        .filter(|_| mapping.soft_delete.is_none() && mapping.mode == Mode::Latest && mapping.truth == Truth::Topic);
    let has_like_field = |one: &MappedColumn| {
        let stem = |name: &str| String::from_iter(plain_name(name).chars().take(STEM_LETTERS));
        let may_be_time =
            |field: &&String| !["by", "id", "user", "count"].iter().any(|ending| plain_name(field).ends_with(ending));
        let is_time = |field: &&String| !one.column.declared.kind.is_time() || may_be_time(field);
        // Unless the database makes the time up, the consumer may take it from any of the record's.
        (mapping.has_unread_time && one.column.default != ColumnDefault::Generated)
            || unread
                .clone()
                .filter(is_time)
                .any(|field| stem(field).len() > 2 && stem(&one.column.name).starts_with(&stem(field)))
    };
    let unmapped = without_field()
        .filter(|one| mapping.truth == Truth::Table || (!is_mark(one) && (!is_bookkeeping(one) || has_like_field(one))))
        .map(|one| &one.column.name);
    let unfilled = mapping.unfilled.iter().filter(|one| !is_bookkeeping(one) && !is_late(&&one.column.name));
    let unmapped = Vec::from_iter(unmapped.chain(unfilled.map(|one| &one.column.name)));
    let receding = unread.clone().filter(|field| mapping.receding_fields.contains(field));
    let mut gaps = vec![
        named("field", receding, ["goes", "go"]).map(|fields| {
            let remedy = "pass `--mode latest` if the last offset wins, or keep the version in a column";
            Gap::blocking(What::Keys, format!("{fields} back within a key, so a late record may have overwritten a row: {remedy}"))
        }),
        unused_mark.map(|one| {
            let remedy = "pass it to --soft-delete or --ignore";
            Gap::blocking(What::Columns, format!("the column {} may mark rows as deleted: {remedy}", one.column.name))
        }),
        named("column", unmapped.iter().copied().filter(|_| has_values && !compares_no_value), ["is", "are"]).map(
            |columns| {
                Gap::blocking(
                    What::Columns,
                    format!("{columns} in no record: map with --column, or leave out with --ignore"),
                )
            },
        ),
        (compares_no_value && has_values).then(|| {
            Gap::blocking(
                What::Columns,
                "no column besides the key is in the records, so no value was compared: map one, as in --column amount=value:/after/amount",
            )
        }),
        named("column", unseen(true).filter(|_| has_values), ["is", "are"])
            .map(|names| Gap::blocking(What::Columns, format!("{names} in no record: check the mapping"))),
        named(
            "column",
            unseen(false)
                .chain(mapping.left_out.iter().filter(|name| !is_ignored(name) && !is_late(name)))
                .filter(|name| compares_no_value || !unmapped.contains(name)),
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
        named("field", unread, ["has", "have"]).map(|names| match check.connector {
            Some(_) => Gap::blocking(What::Columns, format!("{names} no column, although the connector writes every field: if that is meant, pass --ignore")),
            None => Gap::listed(What::Columns, format!("{names} no column")),
        }),
    ];
    let unreadable = others().filter(|(index, _)| scanned.unreadable_columns() & bit(*index) != 0);
    let unreadable =
        unreadable.map(|(_, one)| &one.column.name).filter(|_| tally.unknown.contains_key(&Doubt::Spelling));
    gaps.push(named("column", unreadable, ["has", "have"]).map(|columns| {
        let remedy = "compare a view that spells them as the records do, or leave out with --ignore";
        Gap::blocking(What::Columns, format!("{columns} a type as which no record's value reads: {remedy}"))
    }));
    gaps.extend(mapping.columns.iter().filter(|one| one.found.is_some()).map(unit_gap));
    for (index, one) in mapping.columns.iter().enumerate() {
        let is_value = index >= mapping.key_columns && !mapping.is_soft_delete(index);
        let own = if is_value { of_one_column((index, one), mapping.truth, scanned, tally) } else { Vec::new() };
        let name = &one.column.name;
        // One cause is told once.
        let is_told = compares_no_value || unmapped.contains(&name) || own.iter().flatten().any(|gap| gap.blocks_pass);
        gaps.extend(own.into_iter().chain([other_place_gap(mapping, name).filter(|_| !is_told)]));
    }
    gaps
}

fn other_place_gap(mapping: &Mapping, column: &str) -> Option<Gap> {
    let (_, origin) = mapping.other_places.iter().find(|(name, _)| name == column)?;
    let remedy = "map the column to it, or compare the two kinds of record in a check each, or ignore the column";
    Some(Gap::blocking(
        What::Columns,
        format!("{origin} may hold {column} in records where nothing is read for that: {remedy}"),
    ))
}

fn of_one_column(
    (index, one): (usize, &MappedColumn),
    truth: Truth,
    scanned: &Scanned,
    tally: &Tally,
) -> Vec<Option<Gap>> {
    let mut gaps = Vec::new();
    let [rounded, defaulted] =
        [&tally.rounded, &tally.defaulted].map(|counts| counts.get(&bit(index)).copied().unwrap_or(0));
    let name = &one.column.name;
    let apart = scanned.unread_fields.iter().find(|(field, records)| {
        let (field, column) = (plain_name(field), plain_name(name));
        records.takes_place_of(index, &scanned.values, field.contains(&column) || column.contains(&field))
    });
    gaps.push(apart.filter(|_| one.given.is_none() && matches!(one.found, Some(Origin::Value(_)))).map(
        |(field, _)| {
            let origin = one.found.as_ref().map(Origin::to_string).unwrap_or_default();
            let remedy = format!("if it is something else, say so with --column {name}={origin}");
            Gap::blocking(
                What::Columns,
                format!("the field {field} comes where {name} is empty, as after a renaming: {remedy}"),
            )
        },
    ));
    gaps.push(one.tolerance.as_ref().map(|most| {
        Gap::listed(What::Precision, format!("differences of up to {most} in {name}, which the check tolerates"))
    }));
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
            format!(
                "the {} that the type of {name} rounds away, in {}",
                if one.column.declared.kind == Type::Date { "time of day" } else { "digits" },
                counted(rounded, "row")
            ),
        )
    }));
    let kind = one.column.declared.kind;
    // A time or an id that the database makes up may be anything. Another expression has one right result, which we can't work out.
    let is_computed = one.column.default == ColumnDefault::Generated && !kind.is_time() && kind != Type::Uuid;
    gaps.push(if_any(defaulted, || {
        let rows = counted(defaulted, "row");
        if truth == Truth::Table {
            let remedy = "have the connector take a snapshot, or --ignore the column";
            return Gap::blocking(
                What::Columns,
                format!("{name} in {rows}, for which the topic has no value: {remedy}"),
            );
        } else if is_computed {
            return Gap::blocking(
                What::Columns,
                format!(
                    "{name} in {rows} for which the field is absent, since its default is an expression: --ignore it"
                ),
            );
        }
        Gap::listed(
            What::Columns,
            format!(
                "{name} in {} whose records lack the field, and which may have a default or an older value",
                counted(defaulted, "row")
            ),
        )
    }));
    gaps
}

/// A consumer that takes a number in the wrong unit may have made the same guess as we.
fn unit_gap(one: &MappedColumn) -> Option<Gap> {
    let name = &one.column.name;
    one.column.declared.has_doubtful_unit().then(|| {
        Gap::blocking(
            What::Columns,
            format!("the numbers for {name} do not show their unit: give it, as in --epoch {name}=millis"),
        )
    })
}

pub(super) fn rounding_amounts(mapping: &Mapping, tally: &Tally) -> Vec<String> {
    let rounding = mapping.columns.iter().enumerate().filter(|(index, one)| {
        matches!(one.column.declared.kind, Type::Decimal | Type::Money) && tally.rounded.get(&bit(*index)) > Some(&0)
    });
    rounding.map(|(_, one)| one.column.name.clone()).collect()
}
