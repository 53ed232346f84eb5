//! Compares one record's values with one row's.

use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::reconcile::{Cause, Truth};
use kvouch_sources::connect::debezium::PLACEHOLDER;
use kvouch_sources::value::{Likeness, Packed};

use super::delete_signs::DELETE_MARKS;
use super::origin::plain_name;
use super::record_reader::position_among;
use super::soft_delete::Mark;
use super::{Mapping, Origin};
use crate::reconcile::mismatches::shortened;

/// Sets of columns. Those from the 64th on share a bit.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Allowances {
    /// The row has the record's value as far as the column keeps it.
    pub rounded: u64,
    /// The record lacks the field, and the row has the column's default, or may have a value from before the retained log.
    pub defaulted: u64,
}

pub(super) fn bit(column: usize) -> u64 {
    1 << column.min(63)
}

/// Debezium's placeholder, alone or in an array or a map.
fn is_placeholder(value: Packed<'_>) -> bool {
    let start = value.bytes.iter().take(3).take_while(|byte| b"[{\"".contains(byte)).count();
    value.bytes[start..].starts_with(PLACEHOLDER.as_bytes())
}

enum Fit {
    Same,
    Rounded,
    Defaulted,
    Differs(Option<Cause>),
}

pub(super) struct Comparer {
    pub mapping: Arc<Mapping>,
    /// By column: whether it is compared, and its packed default unless that is generated.
    columns: Vec<(bool, Option<Vec<u8>>)>,
    /// A table with this column may hold other topics' rows too.
    topic_column: Option<usize>,
    /// Whether a row may have kept a value from a record that the log has lost.
    pub may_keep_older: bool,
}

/// Applies a record's values to those before it. Returns whether it lacks a field that had a value.
pub(super) fn accumulate(accumulated: &mut Vec<u8>, values: &[u8]) -> bool {
    let (earlier, mut drops_field) = (std::mem::take(accumulated), false);
    let mut earlier = Packed::all(&earlier);
    for own in Packed::all(values) {
        let kept = earlier.next().filter(|_| own == Packed::ABSENT);
        drops_field |= kept.is_some_and(|kept| !kept.is_nothing());
        kept.unwrap_or(own).put(accumulated);
    }
    drops_field
}

impl Comparer {
    pub fn new(mapping: Arc<Mapping>, has_column: &[bool], may_lack_records: bool) -> Self {
        let column = |index: usize| (has_column[index], mapping.columns[index].column.constant_default());
        Self {
            columns: (0..mapping.columns.len()).map(column).collect(),
            topic_column: mapping.columns.iter().position(|one| one.found == Some(Origin::Topic)),
            may_keep_older: may_lack_records && mapping.partial_updates == Some(true),
            mapping,
        }
    }

    /// `values` are those after the key.
    pub fn value<'a>(&self, values: &'a [u8], column: Option<usize>) -> Option<Packed<'a>> {
        Packed::all(values).nth(column?.checked_sub(self.mapping.key_columns)?)
    }

    #[inline]
    pub fn mark(&self, values: &[u8]) -> Option<Mark> {
        let column = self.mapping.soft_delete.as_ref()?;
        Some(column.mark(self.value(values, Some(column.index))?))
    }

    /// Whether the record has a value for the column that marks rows as deleted.
    pub fn has_mark(&self, record: &[u8]) -> bool {
        let column = self.mapping.soft_delete.as_ref().map(|mark| mark.index);
        self.value(record, column).is_some_and(|value| !value.is_nothing())
    }

    /// Whether a row that is marked as deleted has the values that such a record has.
    pub fn holds_marked(&self, record: &[u8], row: &[u8]) -> bool {
        self.fits(record, row, false)
            .all(|(_, fit)| !matches!(fit, Fit::Differs(cause) if !matches!(cause, Some(Cause::Absent | Cause::Null))))
    }

    /// Whether the row, unlike the record, has a column such as `deleted_at` set.
    pub fn seems_erased(&self, record: &[u8], row: &[u8]) -> bool {
        self.fits(record, row, false).any(|(index, fit)| {
            let column = &self.mapping.columns[index].column;
            matches!(fit, Fit::Differs(_))
                && DELETE_MARKS.contains(&&*plain_name(&column.name))
                && self.value(row, Some(index)).is_some_and(|value| column.declared.is_set(value))
        })
    }

    /// A number that orders the column's values.
    pub fn rank(&self, values: &[u8], column: Option<usize>) -> Option<i64> {
        let rank = self.mapping.columns[column?].column.declared.rank(self.value(values, column)?)?;
        Some(rank.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }

    #[inline]
    pub fn is_of_other_topic(&self, key: &[u8], values: &[u8]) -> bool {
        let topic = self.topic_column.and_then(|index| Packed::all(key).chain(Packed::all(values)).nth(index));
        topic.is_some_and(|topic| {
            !topic.bytes.is_empty() && !topic.bytes.eq_ignore_ascii_case(self.mapping.topic.as_bytes())
        })
    }

    #[inline]
    fn fits<'a>(&'a self, record: &'a [u8], row: &'a [u8], was_deleted: bool) -> impl Iterator<Item = (usize, Fit)> {
        let pairs = (self.mapping.key_columns..).zip(Packed::all(record).zip(Packed::all(row)));
        let unlike = pairs.filter(|(column, (own, held))| self.columns[*column].0 && own != held);
        unlike.map(move |(column, (own, held))| (column, self.fit(column, own, held, was_deleted)))
    }

    fn fit(&self, column: usize, own: Packed<'_>, held: Packed<'_>, was_deleted: bool) -> Fit {
        let (one, default) = (&self.mapping.columns[column], &self.columns[column].1);
        let is_default = || {
            default.as_ref().map_or(!one.column.declared.is_zero_value(held), |packed| {
                Packed::take(&mut &packed[..]).is_some_and(|own| !own.is_nothing() && own.bytes == held.bytes)
            })
        };
        match (own.is_nothing(), held.is_nothing()) {
            (true, true) => Fit::Same,
            _ if self
                .mapping
                .soft_delete
                .as_ref()
                .is_some_and(|mark| mark.index == column && !mark.compares(own, held)) =>
            {
                Fit::Same
            }
            // Debezium sends null for it.
            (true, false) if self.mapping.truth == Truth::Table && one.column.declared.is_zero_date(held) => Fit::Same,
            (_, false) if is_placeholder(held) => Fit::Differs(Some(Cause::Placeholder)),
            (true, false) if own == Packed::ABSENT && ((self.may_keep_older && !was_deleted) || is_default()) => {
                Fit::Defaulted
            }
            (true, false) => Fit::Differs(Some(if own == Packed::ABSENT { Cause::Absent } else { Cause::Null })),
            (false, true) => Fit::Differs(None),
            (false, false) => match one.column.declared.likeness(own, held, one.tolerance.as_ref()) {
                Likeness::Same => Fit::Same,
                Likeness::Rounded => Fit::Rounded,
                Likeness::Altered => Fit::Differs(Some(Cause::Rounded)),
                Likeness::LostZeros => Fit::Differs(Some(Cause::LeadingZeros)),
                Likeness::Truncated => Fit::Differs(Some(Cause::Truncated)),
                Likeness::Different => Fit::Differs(None),
            },
        }
    }

    /// Whether the row itself has a value that the filter leaves out, so that no record of any age can be its source.
    pub fn breaks_filter(&self, key: &[u8], values: &[u8]) -> bool {
        let cells = || Packed::all(key).chain(Packed::all(values)).zip(&self.mapping.columns);
        self.mapping.filter.iter().any(|(origin, wanted)| {
            // The filter compares texts, and a column of another type may spell a value otherwise.
            let cell =
                cells().find(|(_, one)| one.found.as_ref() == Some(origin) && one.column.declared.kind.is_text());
            cell.is_some_and(|(value, _)| position_among(wanted, value).is_none())
        })
    }

    /// Whether a set of columns has one whose default is an expression.
    pub fn has_generated(&self, columns: u64) -> bool {
        self.columns.iter().enumerate().any(|(index, (_, default))| default.is_none() && columns & bit(index) != 0)
    }

    /// None unless the row holds the record. `was_deleted` says that the log has an earlier delete of its key.
    #[inline]
    pub fn holds(&self, record: &[u8], row: &[u8], was_deleted: bool) -> Option<Allowances> {
        if record == row {
            return Some(Allowances::default());
        }
        self.fits(record, row, was_deleted).try_fold(Allowances::default(), |all, (column, fit)| match fit {
            Fit::Same => Some(all),
            Fit::Rounded => Some(Allowances { rounded: all.rounded | bit(column), ..all }),
            Fit::Defaulted => Some(Allowances { defaulted: all.defaulted | bit(column), ..all }),
            Fit::Differs(_) => None,
        })
    }

    /// Whether the row differs from the record only by having other values in a set of columns.
    pub fn differs_only_in(&self, columns: u64, record: &[u8], row: &[u8]) -> bool {
        let differing = self.fits(record, row, false).filter(|(_, fit)| matches!(fit, Fit::Differs(_)));
        let has_value = |values, column| self.value(values, Some(column)).is_some_and(|value| !value.is_nothing());
        let mut are_among = differing
            .map(|(column, _)| columns & bit(column) != 0 && has_value(record, column) && has_value(row, column));
        are_among.next() == Some(true) && are_among.all(|is_among| is_among)
    }

    /// The names of the columns that differ, and the cause if all have the same.
    pub fn differences(&self, record: &[u8], row: &[u8], was_deleted: bool) -> (Vec<String>, Option<Cause>) {
        let differing = self
            .fits(record, row, was_deleted)
            .filter_map(|(column, fit)| if let Fit::Differs(cause) = fit { Some((column, cause)) } else { None });
        let (columns, causes): (Vec<usize>, Vec<_>) = differing.unzip();
        let cause = causes.first().copied().flatten().filter(|first| causes.iter().all(|cause| *cause == Some(*first)));
        (columns.into_iter().map(|column| self.mapping.columns[column].column.name.clone()).collect(), cause)
    }

    pub fn key_texts(&self, key: &[u8]) -> Vec<String> {
        Packed::all(key)
            .zip(&self.mapping.columns)
            .map(|(value, one)| one.column.declared.text(value).unwrap_or_default())
            .collect()
    }

    pub fn revealed(&self, key: &[u8], values: &[u8]) -> BTreeMap<String, Option<String>> {
        let shown =
            Packed::all(key).chain(Packed::all(values)).zip(&self.mapping.columns).filter(|(_, one)| one.is_revealed);
        shown.map(|(value, one)| (one.column.name.clone(), one.column.declared.text(value).map(shortened))).collect()
    }
}
