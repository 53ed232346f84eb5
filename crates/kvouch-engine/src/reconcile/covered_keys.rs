//! Finds which of a cohort's keys the expected side has. A keyed hash for each row is slow, so this runs beside the join.

use kvouch_core::recovery::{CohortKeys, KeySet};
use kvouch_sources::value::{Cell, Reading};

use super::KeyHasher;
use super::packing::take;

/// For each column of the key, the cohort's keys that are found there. `readings` are those of all the side's columns, of
/// which the first `key_columns` are the key.
pub(super) fn covered_keys(
    blocks: impl IntoIterator<Item = Vec<u8>>,
    (readings, key_columns): (&[Reading], usize),
    cohort: &CohortKeys,
    hasher: &KeyHasher,
) -> Vec<KeySet> {
    let mut covered = vec![KeySet::default(); key_columns];
    for block in blocks.into_iter().filter(|_| !cohort.is_empty()) {
        let (mut rest, mut sought) = (&block[..], Vec::new());
        while !rest.is_empty() {
            for (column, reading) in readings.iter().enumerate() {
                let cell = take(&mut rest).unwrap_or(Cell::NULL);
                let spelt = (column < key_columns).then(|| reading.key(cell).unwrap_or(Some(cell.bytes.into())));
                sought.extend(spelt.flatten().map(|spelt| (column, hasher.short_hash(&spelt), cell, spelt)));
            }
        }
        // In a loop of their own, the look-ups' misses of the processor's cache overlap.
        let positions = Vec::from_iter(sought.iter().map(|(_, hash, ..)| cohort.position(*hash)));
        for ((column, _, cell, spelt), position) in sought.into_iter().zip(positions) {
            let find = |spelling: &[u8]| cohort.position(hasher.short_hash(spelling));
            let other = || readings[column].other_spellings(cell, &spelt).find_map(|spelling| find(&spelling));
            covered[column].extend(position.or_else(other));
        }
    }
    covered
}
