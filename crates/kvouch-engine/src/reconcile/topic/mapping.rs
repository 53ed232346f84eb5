//! Chooses a table's key, and where in a record each column's value is.

use kvouch_core::Text;
use kvouch_core::reconcile::{Mode, Truth};
use kvouch_sources::table::{ColumnDefault, Shape, TableColumn};
use kvouch_sources::value::{ColumnType, EpochUnit, Factor, Packed, Printed, Tolerance, Type};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use xxhash_rust::xxh3::xxh3_64;

use super::delete_signs::DELETE_MARKS;
use super::origin::plain_name;
use super::renames::{has_unread_time, other_places};
use super::sample::{Sample, VERSION_NAMES};
use super::scanned::Scanned;
use super::soft_delete::{SoftDelete, column_and_values};
use super::{Origin, ReconcileError, TopicCheck};
use crate::reconcile::Comparison;

#[derive(Debug, Clone)]
pub struct MappedColumn {
    pub column: TableColumn,
    /// As the user gave it.
    pub given: Option<Origin>,
    /// Where the records have it. None if no record that was read has.
    pub found: Option<Origin>,
    /// Where the records that lack its field may have it.
    pub(super) fallback: Option<Origin>,
    pub factor: Option<Factor>,
    pub tolerance: Option<Tolerance>,
    pub is_revealed: bool,
    /// Whether the records have its numbers as Debezium writes them without a schema.
    pub(super) has_packed_decimals: bool,
}

impl MappedColumn {
    /// Whether it holds where or when the record was written, and nothing of its content.
    pub(super) fn is_coordinate(&self) -> bool {
        matches!(self.found, Some(Origin::Topic | Origin::Partition | Origin::Offset | Origin::Timestamp))
    }
}

#[derive(Debug, Clone)]
pub struct Mapping {
    pub topic: Text,
    pub table: String,
    pub mode: Mode,
    pub truth: Truth,
    /// The key's columns come first.
    pub columns: Vec<MappedColumn>,
    pub key_columns: usize,
    pub(super) is_indexed: bool,
    /// Whether the user has said that a row is for several Kafka keys, by naming a key that the table has, or a version.
    pub(super) is_key_confirmed: bool,
    /// Whether the records' keys have more fields than the table's key has columns.
    pub(super) has_wider_record_keys: bool,
    pub(super) may_hide_rows: bool,
    /// An index of `columns`.
    pub version: Option<usize>,
    pub soft_delete: Option<SoftDelete>,
    pub filter: Vec<(Origin, Vec<String>)>,
    pub delete_when: Vec<(Origin, Vec<String>)>,
    pub(super) guesses_deletes: bool,
    /// The plain names of the fields such as `deleted` that count something in the sample, and so are no flags.
    pub(super) counters: Vec<String>,
    pub(super) partial_updates: Option<bool>,
    /// A column that is named like a version, where the user has not said what orders a key's records.
    pub(super) likely_version: Option<usize>,
    /// Fields with such a name that go back in the sample, on the same condition.
    pub(super) receding_fields: Vec<String>,
    /// Whether the sample has a time that no column reads.
    pub(super) has_unread_time: bool,
    /// Columns whose values the sample seems to have in a place that is not read.
    pub(super) other_places: Vec<(String, Origin)>,
    /// The table's columns that are not read, and the ignored fields that have no column.
    pub left_out: Vec<String>,
    /// Those of them that are not ignored. In a multiset, they are the ones that no record of the sample has.
    pub(super) unfilled: Vec<MappedColumn>,
}

fn position(shape: &Shape, name: &str) -> Result<usize, ReconcileError> {
    let names = || shape.columns.iter().map(|column| &column.name);
    let found = names()
        .position(|own| own == name)
        .or_else(|| names().position(|own| own.to_lowercase() == name.trim().to_lowercase()));
    found.ok_or_else(|| ReconcileError::NoColumn {
        table: shape.name.clone(),
        column: name.into(),
        known: names().cloned().collect(),
    })
}

/// What Debezium's numbers count for a column of this type. Those for a timestamp depend on its settings, and show it by their size.
fn captured_unit(declared: &ColumnType) -> Option<EpochUnit> {
    match (declared.kind, declared.printed) {
        (Type::Date, _) => Some(EpochUnit::Days),
        (_, Some(Printed::Interval)) => Some(EpochUnit::Micros),
        _ => None,
    }
}

/// Every column of the table, with what the user says of it.
fn described(
    check: &TopicCheck,
    comparison: &Comparison,
    shape: &Shape,
    sample: &Sample,
) -> Result<Vec<MappedColumn>, ReconcileError> {
    let mapped = |column: &TableColumn| {
        let field = sample.field_for(&column.name).map(|name| Origin::Value(vec![name.into()]));
        let found = field.or_else(|| Origin::coordinate(&column.name, false));
        let mut column = column.clone();
        column.declared.zone = check.time_zone.clone();
        column.declared.usual_magnitude = sample.median_magnitude(&column.name);
        let is_captured = check.truth == Truth::Table;
        if is_captured {
            column.declared.epoch_unit = captured_unit(&column.declared);
        }
        let is_decimal = column.declared.kind == Type::Decimal && !column.declared.is_integer;
        let has_packed_decimals = is_captured && is_decimal && !sample.has_only_numbers(&column.name);
        let (given, fallback, factor, tolerance) = Default::default();
        MappedColumn { column, given, found, fallback, factor, tolerance, is_revealed: false, has_packed_decimals }
    };
    let mut all = Vec::from_iter(shape.columns.iter().map(mapped));
    for (name, origin) in &check.columns {
        let one = &mut all[position(shape, name)?];
        (one.given, one.found) = (Some(origin.clone()), Some(origin.clone()));
        one.column.declared.usual_magnitude = match origin {
            Origin::Value(path) => sample.median_magnitude(&path.join("/")),
            _ => None,
        };
    }
    for (name, factor) in &check.scale {
        all[position(shape, name)?].factor = Some(factor.clone());
    }
    for (name, unit) in &check.epoch {
        all[position(shape, name)?].column.declared.epoch_unit = Some(*unit);
    }
    for (name, tolerance) in &comparison.tolerance {
        all[position(shape, name)?].tolerance = Some(tolerance.clone());
    }
    for name in &comparison.reveal {
        all[position(shape, name)?].is_revealed = true;
    }
    Ok(all)
}

/// The field of the record's key, or else the header, that has the column's name.
fn outside_value(column: &TableColumn, sample: &Sample) -> Option<Origin> {
    let name = plain_name(&column.name);
    let in_key = sample.key_fields.get(&name).map(|field| Origin::Key(vec![field.clone()]));
    in_key
        .or_else(|| sample.headers.get(&name).cloned().map(Origin::Header))
        .filter(|_| column.default != ColumnDefault::Generated)
}

/// Where each of a key's columns is, or else the first that is nowhere.
fn key_origins(key: &[usize], all: &[MappedColumn], sample: &Sample) -> Result<Vec<Origin>, usize> {
    let origin = |index: &usize| {
        let name = &all[*index].column.name;
        let only_field = sample.key_fields.values().next().filter(|_| key.len() == 1 && sample.key_fields.len() == 1);
        let in_key =
            sample.key_fields.get(&plain_name(name)).or(only_field).map(|field| Origin::Key(vec![field.clone()]));
        let whole_key = (key.len() == 1 && sample.plain_keys > 0).then(|| Origin::Key(Vec::new()));
        all[*index].found.clone().or(Origin::coordinate(name, true)).or(in_key).or(whole_key).ok_or(*index)
    };
    key.iter().map(origin).collect()
}

/// The primary key, unless the table makes that up and the records have another. None for a table without a key.
fn usual_key(shape: &Shape, all: &[MappedColumn], sample: &Sample) -> Option<Vec<usize>> {
    let primary = shape.keys.first()?;
    let is_generated = primary.iter().any(|index| all[*index].column.default == ColumnDefault::Generated);
    let is_in_values = |key: &&Vec<usize>| key.iter().all(|index| all[*index].found.is_some());
    let is_in_records = key_origins(primary, all, sample).is_ok();
    if is_in_values(&primary) || (is_in_records && !is_generated) {
        return Some(primary.clone());
    } else if let Some(unique) = shape.keys.iter().find(is_in_values) {
        return Some(unique.clone());
    }
    // A generated number is not what records are keyed by, if their keys are text or another column's values.
    let is_keyed_otherwise = all.iter().any(|one| one.found.is_some() && sample.is_keyed_by(&one.column.name))
        || (sample.text_keys > 0 && all[primary[0]].column.declared.kind.is_number());
    let may_be_record_key = is_in_records && !is_keyed_otherwise;
    (may_be_record_key || !is_generated || sample.decoded == 0).then(|| primary.clone())
}

impl Mapping {
    pub(super) fn choose(
        check: &TopicCheck,
        comparison: &Comparison,
        shape: &Shape,
        sample: &Sample,
    ) -> Result<Self, ReconcileError> {
        let mut all = described(check, comparison, shape, sample)?;
        let positions =
            |names: &[String]| names.iter().map(|name| position(shape, name)).collect::<Result<Vec<_>, _>>();
        let (fields, columns): (Vec<String>, Vec<_>) = check
            .ignore
            .iter()
            .cloned()
            .partition(|name| position(shape, name).is_err() && sample.field_for(name).is_some());
        let (named, ignored) = (positions(&comparison.key)?, positions(&columns)?);
        let (mark, mark_values) = check.soft_delete.as_deref().map(column_and_values).unzip();
        let mark = mark.map(String::from);
        let needed = positions(&Vec::from_iter(check.version.iter().chain(&mark).cloned()))?;
        if let Some(index) = needed.iter().chain(&named).find(|index| ignored.contains(index)) {
            return Err(ReconcileError::NeededColumn(all[*index].column.name.clone()));
        }
        let key = match check.mode {
            Some(Mode::Multiset) => None,
            _ if named.is_empty() => usual_key(shape, &all, sample),
            _ => Some(named),
        };
        for index in (0..all.len()).filter(|index| key.as_ref().is_none_or(|key| !key.contains(index))) {
            let one = &mut all[index];
            one.fallback = outside_value(&one.column, sample);
            one.found = one.found.take().or(one.fallback.clone());
        }
        let (mode, key) = match (key, check.mode) {
            (Some(key), mode) => {
                let origins = match key_origins(&key, &all, sample) {
                    Err(index) if sample.decoded > 0 => {
                        let fields = sample
                            .value_fields
                            .values()
                            .map(|name| Origin::Value(vec![name.clone()]).to_string())
                            .collect();
                        return Err(ReconcileError::KeyNotInRecords { column: all[index].column.name.clone(), fields });
                    }
                    origins => origins.unwrap_or_default(),
                };
                let has_offset = origins.contains(&Origin::Offset);
                key.iter().zip(origins).for_each(|(index, origin)| all[*index].found = Some(origin));
                (mode.unwrap_or(if has_offset { Mode::Append } else { Mode::Latest }), key)
            }
            (None, Some(mode @ (Mode::Latest | Mode::Append))) => {
                return Err(ReconcileError::NoKey { mode, table: shape.name.clone() });
            }
            (None, _) => (Mode::Multiset, whole_row(check, &all, &ignored, shape)?),
        };
        let is_read = |index: &usize| !key.contains(index) && !ignored.contains(index) && mode != Mode::Multiset;
        let order = Vec::from_iter(key.iter().copied().chain((0..all.len()).filter(is_read)));
        let place = |name: &Option<String>| {
            let index = name.as_deref().map(|name| position(shape, name)).transpose()?;
            Ok::<_, ReconcileError>(index.and_then(|index| order.iter().position(|own| *own == index)))
        };
        let is_indexed =
            shape.keys.iter().any(|unique| unique.iter().all(|index| key.contains(index))) && mode != Mode::Multiset;
        let columns = Vec::from_iter(order.iter().map(|index| all[*index].clone()));
        let is_order_assumed = mode == Mode::Latest && check.mode.is_none() && check.version.is_none();
        Ok(Self {
            receding_fields: sample.receding_fields.iter().filter(|_| is_order_assumed).cloned().collect(),
            has_unread_time: has_unread_time(&columns, &check.ignore, &sample.records),
            other_places: other_places(&columns, &sample.records),
            topic: check.topic.clone(),
            table: shape.name.clone(),
            mode,
            truth: check.truth,
            columns,
            key_columns: key.len(),
            is_indexed,
            has_wider_record_keys: sample.key_fields.len() > key.len(),
            may_hide_rows: shape.may_hide_rows,
            is_key_confirmed: check.version.is_some()
                || check.truth == Truth::Table
                || (!comparison.key.is_empty() && (is_indexed || shape.keys.is_empty())),
            version: place(&check.version)?,
            soft_delete: place(&mark)?
                .zip(mark_values)
                .map(|(index, values)| SoftDelete::new(index, &all[order[index]].column, values)),
            filter: check.filter.clone(),
            guesses_deletes: check.guesses_deletes && mode == Mode::Latest,
            counters: DELETE_MARKS.into_iter().filter(|name| sample.is_counter(name)).map(String::from).collect(),
            delete_when: check.delete_when.clone(),
            partial_updates: check.partial_updates,
            likely_version: VERSION_NAMES
                .iter()
                .find_map(|name| {
                    (key.len()..order.len()).find(|place| {
                        all[order[*place]].found.is_some() && plain_name(&all[order[*place]].column.name) == *name
                    })
                })
                .filter(|_| is_order_assumed),
            unfilled: (0..all.len())
                .filter(|index| !order.contains(index) && !ignored.contains(index))
                .map(|index| all[index].clone())
                .collect(),
            left_out: (0..all.len())
                .filter(|index| !order.contains(index))
                .map(|index| all[index].column.name.clone())
                .chain(fields)
                .collect(),
        })
    }

    pub(super) fn is_soft_delete(&self, column: usize) -> bool {
        self.soft_delete.as_ref().is_some_and(|mark| mark.index == column)
    }

    pub fn reads(&self, origin: &Origin) -> bool {
        self.columns.iter().any(|one| one.found.as_ref() == Some(origin))
    }

    pub fn is_keyed_by_offset(&self) -> bool {
        self.columns[..self.key_columns].iter().any(|one| one.found == Some(Origin::Offset))
    }

    /// Whether a record that comes again would add a second row.
    pub fn adds_row_for_copy(&self) -> bool {
        self.is_keyed_by_offset() || (self.mode != Mode::Latest && !self.is_indexed)
    }

    pub(super) fn conditions(&self) -> impl Iterator<Item = &(Origin, Vec<String>)> {
        self.filter.iter().chain(&self.delete_when)
    }

    /// Whether the field has a column that is not read.
    pub(super) fn leaves_out(&self, field: &str) -> bool {
        self.left_out.iter().any(|column| plain_name(column) == plain_name(field))
    }

    pub(super) fn table_columns(&self) -> Vec<TableColumn> {
        self.columns.iter().map(|one| one.column.clone()).collect()
    }

    /// The sample is replaced by what all records have shown.
    pub(super) fn as_scanned(&self, scanned: &Scanned) -> Self {
        let mut mapping = self.clone();
        for (index, one) in mapping.columns.iter_mut().enumerate().skip(self.key_columns) {
            let late = scanned.fields.iter().find(|name| plain_name(name) == plain_name(&one.column.name));
            let found = one.found.take().or(late.map(|name| Origin::Value(vec![name.clone()])));
            one.found = found.filter(|_| scanned.has_column[index]);
        }
        mapping
    }

    pub(super) fn takes_whole_values(&self) -> bool {
        self.columns.iter().any(|one| matches!(&one.given, Some(Origin::Value(path)) if path.is_empty()))
    }

    pub(super) fn merges_keys(&self) -> bool {
        self.columns[..self.key_columns].iter().any(|one| one.column.merges)
    }

    /// Keys that a collation may take for one have the same hash: it ignores case, accents and trailing spaces.
    #[inline]
    pub(super) fn hash(&self, key: &[u8]) -> u64 {
        if !self.merges_keys() {
            return xxh3_64(key);
        }
        let mut folded = String::new();
        for value in Packed::all(key) {
            let text = String::from_utf8_lossy(value.bytes);
            folded.extend(
                text.trim_end_matches(' ')
                    .nfd()
                    .filter(|c| !is_combining_mark(*c))
                    .flat_map(char::to_lowercase)
                    .chain(['\0']),
            );
        }
        xxh3_64(folded.as_bytes())
    }
}

/// In a multiset, all that the records have is the key.
fn whole_row(
    check: &TopicCheck,
    all: &[MappedColumn],
    ignored: &[usize],
    shape: &Shape,
) -> Result<Vec<usize>, ReconcileError> {
    let settings = [
        (all.iter().any(|one| one.tolerance.is_some()), "a tolerance"),
        (check.version.is_some(), "a version column"),
        (check.soft_delete.is_some(), "a soft-delete column"),
    ];
    settings.iter().find(|(is_set, _)| *is_set).map_or(Ok(()), |(_, what)| Err(ReconcileError::NeedsKey(what)))?;
    let key = Vec::from_iter((0..all.len()).filter(|index| all[*index].found.is_some() && !ignored.contains(index)));
    if key.is_empty() { Err(ReconcileError::NothingInCommon(shape.name.clone())) } else { Ok(key) }
}
