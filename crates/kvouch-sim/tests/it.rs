//! The seeds that every run of the tests tries. `cargo xtask sim` tries others.

use std::collections::BTreeSet;
use std::ops::Range;

use clap::ValueEnum;
use kvouch_sim::{Exercised, Options, simulate};

const SEEDS: Range<u64> = 0..38;
/// In these a cluster leaves the config and comes back, and a receiver drops repeated keys.
const RARE_SEEDS: [u64; 2] = [69, 104];

#[test]
fn the_fixed_seeds_keep_every_property_and_meet_every_kind_of_estate_and_fault() {
    let mut exercised = BTreeSet::new();
    for seed in SEEDS.chain(RARE_SEEDS) {
        exercised.extend(simulate(seed, &Options::default()).unwrap_or_else(|failure| panic!("{failure}")));
    }
    let missed: Vec<_> = Exercised::value_variants().iter().filter(|what| !exercised.contains(what)).collect();
    assert!(missed.is_empty(), "no seed met {missed:?}");
}
