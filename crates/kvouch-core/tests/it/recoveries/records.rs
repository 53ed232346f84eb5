//! Sets of records, against a plain set.

use std::collections::BTreeSet;

use kvouch_core::Offset;
use kvouch_core::recovery::Records;
use proptest::collection::btree_set;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Close to the edges of Roaring's containers and bitmaps.
fn offsets() -> impl Strategy<Value = u64> {
    (prop::sample::select(vec![3u64, 1 << 16, 1 << 32, 2 << 32]), 0..6u64).prop_map(|(edge, step)| edge - 3 + step)
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn ranges_are_the_longest_runs_and_survive_json(set in btree_set((0..2i32, offsets()), 0..40)) {
        let mut records = Records::default();
        set.iter().for_each(|(partition, offset)| records.insert(*partition, Offset::new(*offset)));
        let ranges = Vec::from_iter(records.ranges());
        let named = ranges.iter().flat_map(|range| (range.from.get()..=range.to.get()).map(|one| (range.partition, one)));
        prop_assert_eq!(&BTreeSet::from_iter(named), &set);
        let ends = set.iter().filter(|(partition, offset)| !set.contains(&(*partition, offset + 1)));
        prop_assert_eq!(ranges.len(), ends.count());
        prop_assert_eq!(serde_json::from_str::<Records>(&serde_json::to_string(&records)?)?, records);
    }
}
