//! Compares one record's values with one row's.

use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::reconcile::Cause;
use kvouch_sources::value::{Likeness, Packed};

use super::Mapping;
use crate::reconcile::mismatches::shortened;

/// Sets of columns. Those from the 64th on share a bit.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Allowances {
    /// The row has the record's value as far as the column keeps it.
    pub rounded: u64,
    /// The record lacks the field, and the row has the column's default.
    pub defaulted: u64,
}

pub(super) fn bit(column: usize) -> u64 {
    1 << column.min(63)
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
}

impl Comparer {
    pub fn new(mapping: Arc<Mapping>, has_column: &[bool]) -> Self {
        let column = |index: usize| {
            (has_column[index] && Some(index) != mapping.soft_delete, mapping.columns[index].column.constant_default())
        };
        Self { columns: (0..mapping.columns.len()).map(column).collect(), mapping }
    }

    /// `values` are those after the key.
    pub fn value<'a>(&self, values: &'a [u8], column: Option<usize>) -> Option<Packed<'a>> {
        Packed::all(values).nth(column?.checked_sub(self.mapping.key_columns)?)
    }

    pub fn is_soft_deleted(&self, values: &[u8]) -> bool {
        let column = self.mapping.soft_delete;
        column
            .zip(self.value(values, column))
            .is_some_and(|(index, value)| self.mapping.columns[index].column.declared.is_set(value))
    }

    pub fn version(&self, values: &[u8]) -> Option<i64> {
        let rank = self.mapping.columns[self.mapping.version?]
            .column
            .declared
            .rank(self.value(values, self.mapping.version)?)?;
        Some(rank.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }

    #[inline]
    fn fits<'a>(&'a self, record: &'a [u8], row: &'a [u8]) -> impl Iterator<Item = (usize, Fit)> {
        let pairs = (self.mapping.key_columns..).zip(Packed::all(record).zip(Packed::all(row)));
        let unlike = pairs.filter(|(column, (own, held))| self.columns[*column].0 && own != held);
        unlike.map(|(column, (own, held))| (column, self.fit(column, own, held)))
    }

    fn fit(&self, column: usize, own: Packed<'_>, held: Packed<'_>) -> Fit {
        let (one, default) = (&self.mapping.columns[column], &self.columns[column].1);
        let is_default = || {
            default.as_ref().is_none_or(|packed| {
                Packed::take(&mut &packed[..]).is_some_and(|own| !own.is_nothing() && own.bytes == held.bytes)
            })
        };
        match (own.is_nothing(), held.is_nothing()) {
            (true, true) => Fit::Same,
            (true, false) if own == Packed::ABSENT && is_default() => Fit::Defaulted,
            (true, false) => Fit::Differs(Some(if own == Packed::ABSENT { Cause::Absent } else { Cause::Null })),
            (false, true) => Fit::Differs(None),
            (false, false) => match one.column.declared.likeness(own, held, one.tolerance.as_ref()) {
                Likeness::Same => Fit::Same,
                Likeness::Rounded => Fit::Rounded,
                Likeness::LostFraction => Fit::Differs(Some(Cause::Rounded)),
                Likeness::LostZeros => Fit::Differs(Some(Cause::LeadingZeros)),
                Likeness::Truncated => Fit::Differs(Some(Cause::Truncated)),
                Likeness::Different => Fit::Differs(None),
            },
        }
    }

    /// None unless the row holds the record.
    #[inline]
    pub fn holds(&self, record: &[u8], row: &[u8]) -> Option<Allowances> {
        if record == row {
            return Some(Allowances::default());
        }
        self.fits(record, row).try_fold(Allowances::default(), |all, (column, fit)| match fit {
            Fit::Same => Some(all),
            Fit::Rounded => Some(Allowances { rounded: all.rounded | bit(column), ..all }),
            Fit::Defaulted => Some(Allowances { defaulted: all.defaulted | bit(column), ..all }),
            Fit::Differs(_) => None,
        })
    }

    /// The names of the columns that differ, and the cause if all have the same.
    pub fn differences(&self, record: &[u8], row: &[u8]) -> (Vec<String>, Option<Cause>) {
        let differing = self
            .fits(record, row)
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
