//! How the values of `filter` or `delete_when` have fared. A typo in one changes what is compared.

use std::collections::{BTreeMap, BTreeSet};

/// Shorter words that differ by a letter are often different words.
const SHORTEST_VARIANT: usize = 6;

/// A value is known by its filter's position, and its own in that filter.
#[derive(Debug, Clone, Default)]
pub(super) struct FilterUses {
    matched: BTreeSet<(usize, usize)>,
    nearly_matched: BTreeSet<(usize, usize)>,
    /// The values that some record spells with a letter more or less, as `canceled` for `cancelled`.
    pub variants: BTreeSet<(usize, usize)>,
    /// The filters whose field some record has.
    pub seen: BTreeSet<usize>,
    /// Records that were left out because they lack a filter's field.
    pub without_field: u64,
    /// By filter: a field without a column that has one of its values in such a record.
    pub other_fields: BTreeMap<usize, String>,
}

impl FilterUses {
    /// `found` is the position of the record's `value` among those that are `wanted`.
    pub fn note(&mut self, filter: usize, wanted: &[String], found: Option<usize>, value: &[u8]) {
        self.seen.insert(filter);
        if let Some(position) = found {
            self.matched.insert((filter, position));
            return;
        }
        for (position, one) in wanted.iter().enumerate().filter(|(at, _)| !self.matched.contains(&(filter, *at))) {
            let slips = (one.len() / 4).min(2);
            let value = || String::from_utf8_lossy(value).to_lowercase();
            if strsim::osa_distance(&one.to_lowercase(), &value()) <= slips
                || (one.len() >= SHORTEST_VARIANT && value().contains(&one.to_lowercase()))
            {
                self.nearly_matched.insert((filter, position));
            }
        }
    }

    /// For a `value` that is none of those `wanted`.
    pub fn note_variants(&mut self, filter: usize, wanted: &[String], value: &[u8]) {
        let is_variant = |one: &String| {
            one.len() >= SHORTEST_VARIANT
                && one.len().abs_diff(value.len()) == 1
                && strsim::osa_distance(&one.to_lowercase(), &String::from_utf8_lossy(value).to_lowercase()) == 1
        };
        self.variants.extend(wanted.iter().position(is_variant).map(|position| (filter, position)));
    }

    pub fn add(&mut self, other: Self) {
        self.variants.extend(other.variants);
        self.other_fields.extend(other.other_fields);
        self.seen.extend(other.seen);
        self.matched.extend(other.matched);
        self.nearly_matched.extend(other.nearly_matched);
        self.without_field += other.without_field;
    }

    pub fn has_matched(&self) -> bool {
        !self.matched.is_empty()
    }

    /// The values that no record has, while some record has one that is spelt nearly alike.
    pub fn slips(&self) -> impl Iterator<Item = &(usize, usize)> {
        self.nearly_matched.difference(&self.matched)
    }
}
