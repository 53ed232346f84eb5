//! Finds the top-level fields of a record's value that the mapping reads.

use std::ops::Range;

use foldhash::HashMap;
use kvouch_sources::json_fields::each_field;

use super::absences::RecordCounts;
use super::delete_signs::DeleteSign;
use super::origin::plain_name;
use super::{MappedColumn, Mapping, Origin};

/// A topic whose objects are maps could have any number of names.
pub(super) const MOST_FIELDS: usize = 1000;

pub(super) struct Field {
    pub name: String,
    /// The columns, filters and entries of `delete_when` that read it.
    pub readers: Vec<usize>,
    /// For a field without readers: the records in which it is not null.
    pub records: RecordCounts,
    /// Whether a column has just this name, so that it beats another spelling in the same record.
    is_exact: bool,
    /// Set only where no column keeps the field, and the check does not rule such deletes out.
    sign: Option<DeleteSign>,
}

/// The top-level fields that have been seen.
#[derive(Default)]
pub(super) struct FieldIndex {
    pub fields: Vec<Field>,
    by_name: HashMap<String, usize>,
    /// Which field came at each place in the last record. Most records have the same ones, in the same order.
    by_place: Vec<usize>,
    spare: Vec<usize>,
    /// The current value's fields that have no readers, and are not null.
    unread: Vec<usize>,
    /// Whether the current value has two fields for one column, with different values.
    pub has_two_spellings: bool,
    /// The strongest sign of a delete in the current value.
    pub delete_sign: Option<DeleteSign>,
    /// For each column, each filter and each of `delete_when`, where its field is in the current value.
    pub found: Vec<Option<Range<usize>>>,
}

impl FieldIndex {
    /// Returns whether the value is an object.
    #[inline]
    pub fn read(&mut self, mapping: &Mapping, json: &str) -> bool {
        self.found.clear();
        self.unread.clear();
        self.found.resize(mapping.columns.len() + mapping.conditions().count(), None);
        (self.delete_sign, self.has_two_spellings) = (None, false);
        let mut place = 0;
        each_field(json, |name, value| {
            let expected = self.by_place.get(place).copied().filter(|index| self.fields[*index].name == name);
            let (readers, is_exact) = match expected.or_else(|| self.learn(mapping, name, place)) {
                Some(index) => {
                    self.unread.extend((self.fields[index].readers.is_empty() && value != "null").then_some(index));
                    if self.delete_sign.is_none_or(|sign| !sign.is_proof()) {
                        self.delete_sign =
                            self.fields[index].sign.and_then(|sign| sign.given_by(value)).or(self.delete_sign);
                    }
                    (&self.fields[index].readers, self.fields[index].is_exact)
                }
                None => (&self.spare, true),
            };
            let start = value.as_ptr().addr() - json.as_ptr().addr();
            for reader in readers {
                self.has_two_spellings |= self.found[*reader].clone().is_some_and(|other| json[other] != *value);
                if is_exact || self.found[*reader].is_none() {
                    self.found[*reader] = Some(start..start + value.len());
                }
            }
            place += 1;
        })
    }

    pub fn is_unread(&self, name: &str) -> bool {
        self.by_name.get(name).is_none_or(|index| self.fields[*index].readers.is_empty())
    }

    /// `empty` is the set of columns for which the current value has nothing.
    #[inline]
    pub fn count_record(&mut self, empty: u64) {
        self.unread.iter().for_each(|index| self.fields[*index].records.note(empty));
    }

    #[cold]
    fn learn(&mut self, mapping: &Mapping, name: &str, place: usize) -> Option<usize> {
        if !self.by_name.contains_key(name) {
            let begins = |origin: &Origin| matches!(origin, Origin::Value(path) if path.first().is_some_and(|first| first == name));
            let reads = |one: &MappedColumn| {
                one.given.as_ref().map_or_else(|| plain_name(&one.column.name) == plain_name(name), begins)
            };
            let filters = |origin: &Origin| matches!(origin, Origin::Value(path) if path.first().is_some_and(|first| plain_name(first) == plain_name(name)));
            let all = mapping.columns.iter().map(reads).chain(mapping.conditions().map(|(origin, _)| filters(origin)));
            self.spare = all.enumerate().filter_map(|(index, reads)| reads.then_some(index)).collect();
            (self.fields.len() < MOST_FIELDS).then_some(())?;
            self.by_name.insert(name.into(), self.fields.len());
            let is_kept = mapping.columns.iter().any(reads) || mapping.leaves_out(name);
            let is_counter = mapping.counters.contains(&plain_name(name));
            let sign = Some(DeleteSign::of(name)).filter(|_| !is_kept && !is_counter && mapping.guesses_deletes);
            self.fields.push(Field {
                name: name.into(),
                readers: self.spare.clone(),
                records: RecordCounts::default(),
                is_exact: mapping.columns.iter().any(|one| one.column.name == name),
                sign,
            });
        }
        let index = self.by_name[name];
        self.by_place.resize(self.by_place.len().max(place + 1), index);
        self.by_place[place] = index;
        Some(index)
    }
}
