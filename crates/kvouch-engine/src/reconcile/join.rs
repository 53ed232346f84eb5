//! Joins two sides by key, a bucket at a time.

use std::ops::Range;
use std::sync::mpsc;
use std::thread::ScopedJoinHandle;

use kvouch_core::recovery::{CohortKeys, KeySet, Mismatch};
use kvouch_core::words;
use kvouch_sources::value::{Ambiguity, Cell, Reading, Survey, Tolerance, Unreadable};
use xxhash_rust::xxh3::xxh3_128;

use super::buckets::Buckets;
use super::covered_keys::covered_keys;
use super::hash_buckets::BUCKETS;
use super::packing::cells;
use super::{Comparison, Mismatches, Side};

const SIDES: [&str; 2] = ["expected", "actual"];
/// The search for the cohort's keys may fall this far behind, which takes 24 MiB.
const MOST_WAITING_BLOCKS: usize = 96;

/// Why two sides can't be compared.
#[derive(Debug, thiserror::Error)]
pub(crate) enum JoinError {
    #[error("the {} side lacks the column {}", .0, words::list_all(.1))]
    LacksColumns(&'static str, Vec<String>),
    #[error("{0} empty, so it compared nothing")]
    Empty(&'static str),
    #[error("the {0} side: {1}")]
    Ambiguous(&'static str, Ambiguity),
    #[error("the {side} side: column `{column}` {why}")]
    Unreadable { side: &'static str, column: String, why: Unreadable },
    #[error("the last row of the {0} side has no match, and looks like a row of totals: remove it")]
    Totals(&'static str),
}

/// A key's rows in a bucket. The ranges are in that bucket's bytes.
struct Pair {
    key: Range<usize>,
    /// Each side's first row.
    values: [Option<Range<usize>>; 2],
    rows: [u64; 2],
}

struct Joiner<'a> {
    names: &'a [String],
    key_columns: usize,
    readings: &'a [Vec<Reading>; 2],
    tolerances: Vec<Option<Tolerance>>,
    /// Whether the same bytes mean the same on both sides.
    is_verbatim: bool,
    found: &'a mut Mismatches,
}

/// Returns the cohort's keys that the expected side has.
pub(crate) fn join(mut sides: [Side; 2], cohort: &CohortKeys, found: &mut Mismatches) -> Result<KeySet, JoinError> {
    let names = shared_columns(&sides)?;
    let (comparison, hasher) = (found.comparison.clone(), found.hasher.clone());
    let (key_columns, readings) = (comparison.key.len(), readings(&sides, &comparison)?);
    let is_blank = |column: usize| sides.iter().all(|side| side.survey.is_blank(side.columns[column].1));
    let blank = Vec::from_iter(
        (key_columns..names.len()).filter(|column| is_blank(*column)).map(|column| names[column].clone()),
    );
    for (name, key) in &comparison.exceptions {
        let spelt = |(text, reading): (&String, &Reading)| {
            Some(reading.for_config().key(Cell::value(text.as_bytes())).ok()??.to_vec())
        };
        let parts: Option<Vec<Vec<u8>>> = key.iter().zip(&readings[0]).map(spelt).collect();
        found.exceptions.extend(parts.map(|parts| (hasher.hash(&parts.join(&0x1f)), name.clone())));
    }
    (found.report.mismatches, found.report.columns) = (Some(0), names[key_columns..].into());
    let tolerances = names.iter().map(|name| comparison.tolerance.get(name).cloned()).collect();
    let is_verbatim = readings[0].iter().zip(&readings[1]).all(|(one, other)| one.is_like(other));
    let ([expected, actual], (sender, blocks)) = (&mut sides, mpsc::sync_channel(MOST_WAITING_BLOCKS));
    let covered = std::thread::scope(|scope| {
        let covering = scope.spawn(|| covered_keys(blocks, (&readings[0], key_columns), cohort, &hasher));
        let actual = scope.spawn(|| Buckets::of(actual, &readings[1][..key_columns], drop));
        let expected = Buckets::of(expected, &readings[0][..key_columns], move |block| drop(sender.send(block)));
        let mut joiner = Joiner { names: &names, key_columns, readings: &readings, tolerances, is_verbatim, found };
        joiner.join_all(&mut [expected, finish(actual)]).map(|()| finish(covering))
    })?;
    let (tied, covered) = cohort.choose_column(names.iter().cloned().zip(covered).collect());
    found.report.gaps.extend(cohort.doubt_about(&tied).filter(|_| covered.count() > 0));
    if key_columns > 1 && covered.count() > 0 && !found.report.binds_run {
        let others = words::list_all(names[..key_columns].iter().filter(|name| **name != tied));
        found
            .report
            .gaps
            .push(format!("whether the rows are of the run's {others}: only {tied} is tied to the cohort"));
    }
    found.report.has_only_empty_values = !blank.is_empty() && blank.len() == names.len() - key_columns;
    if !blank.is_empty() {
        found
            .report
            .gaps
            .push(format!("any value of {}, which is empty in every row of both sides", words::list_all(&blank)));
    }
    Ok(covered)
}

fn finish<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn shared_columns(sides: &[Side; 2]) -> Result<Vec<String>, JoinError> {
    let [names, others] =
        sides.each_ref().map(|side| Vec::from_iter(side.columns.iter().map(|(name, _)| name.clone())));
    for (side, own, all) in [(SIDES[0], &names, &others), (SIDES[1], &others, &names)] {
        let lacking = Vec::from_iter(all.iter().filter(|name| !own.contains(name)).cloned());
        if !lacking.is_empty() {
            return Err(JoinError::LacksColumns(side, lacking));
        }
    }
    match (sides[0].rows, sides[1].rows) {
        (0, 0) => Err(JoinError::Empty("both sides are")),
        (0, _) => Err(JoinError::Empty("the expected side is")),
        (_, 0) => Err(JoinError::Empty("the actual side is")),
        _ => Ok(names),
    }
}

fn readings(sides: &[Side; 2], comparison: &Comparison) -> Result<[Vec<Reading>; 2], JoinError> {
    let common = |(column, (name, _)): (usize, &(String, usize))| {
        let surveys = sides.each_ref().map(|side| (&side.survey, side.columns[column].1));
        Survey::common_type(surveys, column < comparison.key.len(), comparison.tolerance.get(name))
    };
    let types = Vec::from_iter(sides[0].columns.iter().enumerate().map(common));
    let of = |side: usize| {
        let columns = Vec::from_iter(sides[side].columns.iter().map(|(_, index)| *index).zip(types.iter().copied()));
        sides[side].survey.readings(&columns).map_err(|why| JoinError::Ambiguous(SIDES[side], why))
    };
    Ok([of(0)?, of(1)?])
}

impl Joiner<'_> {
    fn join_all(&mut self, sides: &mut [Buckets; 2]) -> Result<(), JoinError> {
        let (mut bytes, mut pairs, mut compared) = (Vec::new(), Vec::<Pair>::new(), 0);
        let mut by_key = foldhash::HashMap::<u128, usize>::default();
        for bucket in 0..BUCKETS {
            bytes.clear();
            by_key.clear();
            let mut keep = |more: &[u8]| {
                bytes.extend_from_slice(more);
                bytes.len() - more.len()..bytes.len()
            };
            for (side, buckets) in sides.iter_mut().enumerate() {
                buckets.rows.visit(bucket, |key, values| {
                    let index = *by_key.entry(xxh3_128(key)).or_insert_with(|| {
                        pairs.push(Pair { key: keep(key), values: [None, None], rows: [0; 2] });
                        pairs.len() - 1
                    });
                    pairs[index].values[side].get_or_insert_with(|| keep(values));
                    pairs[index].rows[side] += 1;
                });
            }
            let hashes = |pair: &Pair| {
                Vec::from_iter(cells(&bytes[pair.key.clone()]).map(|cell| self.found.hasher.hash(cell.bytes)))
            };
            compared += match &self.found.only {
                Some(only) => u64::from(compared == 0 && pairs.iter().any(|pair| only.knows(&hashes(pair)))),
                None => pairs.len() as u64,
            };
            for Pair { key, values, rows } in pairs.drain(..) {
                self.judge(&bytes[key], values.map(|range| Some(&bytes[range?])), rows, sides)?;
            }
        }
        self.found.report.compared = Some(compared);
        self.found.report.examples.sort();
        Ok(())
    }

    fn judge(
        &mut self,
        key: &[u8],
        values: [Option<&[u8]>; 2],
        rows: [u64; 2],
        sides: &[Buckets; 2],
    ) -> Result<(), JoinError> {
        let (mut columns, mut doubt) = (Vec::new(), None);
        let kind = match values {
            _ if rows.iter().any(|rows| *rows > 1) => "repeated",
            [Some(one), Some(other)] if one == other && self.is_verbatim => return Ok(()),
            [Some(one), Some(other)] => {
                for (column, (one, other)) in (self.key_columns..).zip(cells(one).zip(cells(other))) {
                    let cells = [(&self.readings[0][column], one), (&self.readings[1][column], other)];
                    match Reading::are_equal(cells, self.tolerances[column].as_ref()) {
                        Ok(true) => continue,
                        Ok(false) => {}
                        Err((side, why)) => doubt = Some(self.unreadable(side, (column, why))),
                    }
                    columns.push(self.names[column].clone());
                }
                if columns.is_empty() {
                    return Ok(());
                }
                "different"
            }
            [expected, _] => {
                let totals = (0..2).find(|side| sides[*side].totals_key.as_deref() == Some(key));
                let unread = (0..2).find_map(|side| Some(self.unreadable(side, sides[side].unreadable?)));
                doubt = totals.map(|side| JoinError::Totals(SIDES[side])).or(unread);
                if expected.is_some() { "missing" } else { "unexpected" }
            }
        };
        let (names, repeats) = (self.names, rows.iter().map(|rows| rows.saturating_sub(1)).sum());
        let counts = self.found.note(&Vec::from_iter(cells(key).map(|cell| cell.bytes)), |found| {
            let [expected, actual] = values.map(|values| Some(found.revealed(names, cells(key).chain(cells(values?)))));
            Mismatch { kind: kind.into(), columns, expected, actual, repeated_rows: repeats, ..Mismatch::default() }
        });
        self.found.report.repeated_rows += if counts { repeats } else { 0 };
        doubt.filter(|_| counts).map_or(Ok(()), Err)
    }

    fn unreadable(&self, side: usize, (column, why): (usize, Unreadable)) -> JoinError {
        JoinError::Unreadable { side: SIDES[side], column: self.names[column].clone(), why }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Arc;

    use kvouch_core::recovery::CheckReport;
    use kvouch_core::spill::Spill;
    use kvouch_sources::Rows;
    use kvouch_sources::value::{Column, Heading, Type};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::reconcile::KeyHasher;
    use crate::scan::SpillFile;

    /// A key in two parts, and an amount in hundredths.
    type Row = (u8, u8, Option<i32>);

    fn joined(rows: [&[Row]; 2], tolerance: i32, padding: usize) -> CheckReport {
        let tolerance = [("amount".into(), format!("0.0{tolerance}").parse().unwrap())].into();
        let comparison = Comparison { key: vec!["a".into(), "b".into()], tolerance, ..Comparison::default() };
        let spill = Spill::new(Arc::new(SpillFile::new(std::env::temp_dir())));
        let columns = [("Amount", Type::Decimal), ("b", Type::Text), ("a", Type::Text), ("padding", Type::Text)];
        let columns = columns.map(|(name, declared)| Column { name: name.into(), declared }).into();
        let heading = Heading { columns, ..Heading::default() };
        let sides = [0, 1].map(|index| {
            let mut side = Side::new(&comparison, index, &spill);
            side.begin(&heading).unwrap();
            for (a, b, cents) in rows[index] {
                // The sides write amounts differently, and keys could run into each other.
                let amount = cents.map(|cents| [format!("{cents}e-2"), format!("{:.3}", f64::from(cents) / 100.0)]);
                let texts = ["x".repeat(usize::from(*b)), "x".repeat(usize::from(*a)), "-".repeat(padding)];
                let amount = amount.as_ref().map_or(Cell::NULL, |texts| Cell::value(texts[index].as_bytes()));
                side.row(&Vec::from_iter(
                    [amount].into_iter().chain(texts.iter().map(|text| Cell::value(text.as_bytes()))),
                ));
            }
            side
        });
        let mut found = Mismatches::new(&comparison, KeyHasher::new("secret"), CheckReport::new("check"));
        join(sides, &CohortKeys::default(), &mut found).unwrap();
        found.report
    }

    fn rows() -> impl Strategy<Value = Vec<Row>> {
        prop::collection::vec((0u8..4, 0u8..4, prop::option::of(-3i32..3)), 1..12)
    }

    proptest! {
        #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        /// With the padding, rows go to the disk.
        #[test]
        fn mismatches_are_those_of_nested_loops(expected in rows(), actual in rows(), tolerance in 0i32..3, padding in prop::sample::select(&[0, 70_000][..])) {
            let keys: BTreeSet<(u8, u8)> = expected.iter().chain(&actual).map(|row| (row.0, row.1)).collect();
            let amounts = |rows: &[Row], key: &(u8, u8)| rows.iter().filter(|row| (row.0, row.1) == *key).map(|row| row.2).collect::<Vec<_>>();
            let differs = |key: &&(u8, u8)| match (&amounts(&expected, key)[..], &amounts(&actual, key)[..]) {
                ([Some(one)], [Some(other)]) => (one - other).abs() > tolerance,
                ([None], [None]) => false,
                _ => true,
            };
            let report = joined([&expected, &actual], tolerance, padding);
            prop_assert_eq!((report.compared, report.mismatches), (Some(keys.len() as u64), Some(keys.iter().filter(differs).count() as u64)));
        }
    }
}
