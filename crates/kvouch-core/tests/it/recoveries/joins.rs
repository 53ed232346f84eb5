//! The join of two sides, against nested loops.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use kvouch_core::recovery::CheckReport;
use kvouch_core::recovery::reconcile::{Cell, CellKind, Comparer, Comparison};
use kvouch_core::spill::Spill;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::disk::MemoryDisk;

/// A key in two parts, and an amount in hundredths.
type Row = (u8, u8, Option<i32>);

fn joined(sides: [&[Row]; 2], tolerance: i32, padding: usize) -> CheckReport {
    let tolerance = [("amount".into(), format!("0.0{tolerance}").parse().unwrap())].into();
    let comparison = Comparison { key: vec!["a".into(), "b".into()], tolerance, reveal: Vec::new() };
    let spill = Spill::new(Arc::new(MemoryDisk::default()));
    let [expected, actual] = [0, 1].map(|side| {
        let mut rows = comparison.side(&["Amount", "b", "a", "padding"].map(String::from), &spill).unwrap();
        for (a, b, amount) in sides[side] {
            // The sides write amounts differently, and keys could run into each other.
            let amount =
                amount.map(
                    |cents| if side == 0 { format!("{cents}e-2") } else { format!("{:.3}", f64::from(cents) / 100.0) },
                );
            let texts = ["x".repeat(usize::from(*b)), "x".repeat(usize::from(*a)), "-".repeat(padding)];
            let amount =
                amount.as_ref().map_or(Cell::NULL, |text| Cell { kind: CellKind::Number, bytes: text.as_bytes() });
            rows.1.add(
                &[amount]
                    .into_iter()
                    .chain(texts.iter().map(|text| Cell { kind: CellKind::Text, bytes: text.as_bytes() }))
                    .collect::<Vec<_>>(),
            );
        }
        rows
    });
    let mut report = CheckReport::new("check");
    Comparer {
        comparison: &comparison,
        hash: &|_| String::new(),
        exceptions: &HashMap::new(),
        only: None,
        report: &mut report,
    }
    .join(expected, actual);
    report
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
