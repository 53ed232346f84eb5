//! Copies into which a recovery has replayed records, or into whose source it has.

use kvouch_core::diff::{DiffParams, Sides};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::logs::{Event, Partition, brief, compare, event, named, params};

pub fn replayed(id: u64, run: u64, second: i64) -> Event {
    Event { replay: Some(run << 32 | id), ..event(id, second) }
}

fn log(ids: impl IntoIterator<Item = u64>, replays: &[Event]) -> Partition {
    Partition::of(ids.into_iter().map(|id| event(id, id as i64 * 10)).chain(replays.iter().copied()))
}

/// The source's replays; the target's copies and replays; what is found, and why.
type Scenario<'a> = (&'a [Event], &'a [u64], &'a [Event], &'a str, &'a str);

#[test]
fn replayed_records_fill_gaps_but_hide_no_other_fault() {
    let (one, other) = (replayed(1, 1, 500), replayed(1, 2, 600));
    let (whole, holed): (&[u64], &[u64]) = (&[0, 1, 2], &[0, 2]);
    let cases: [Scenario<'_>; 12] = [
        (&[], whole, &[one, other], "", "two runs replay what the target has"),
        (&[], whole, &[replayed(9, 1, 500)], "unexpected 0:3-3", "the source has no such record"),
        (&[one], whole, &[Event { content: 7, ..one }], "altered 0:3-3", "the mirror has spoilt it"),
        (&[one], holed, &[Event { millis: 700_000, ..one }], "missing 0:1-1", "nor where timestamps change"),
        (&[], whole, &[one, one], "duplicated 0:4-4", "one run wrote it twice"),
        (&[], holed, &[one], "", "it fills a gap"),
        (&[], holed, &[Event { content: 7, ..one }], "altered 0:1-1, reordered 0:1-1", "other content fills none"),
        (&[one], whole, &[one], "", "it is mirrored onward"),
        (&[one], whole, &[Event { replay: None, ..one }], "", "the mirror drops headers"),
        (&[one], whole, &[one, one], "duplicated 0:4-4", "the mirror sent it twice"),
        (&[one, other], whole, &[other], "missing 0:3-3", "the mirror owes it like any other"),
        (&[one], holed, &[one], "missing 0:1-1", "one copy does not stand for two records"),
    ];
    for (source, copies, target, expected, why) in cases {
        let topics = Sides { source: vec![log(0..3, source)], target: vec![log(copies.iter().copied(), target)] };
        assert_eq!(brief(compare(&topics, params(9000), None).findings), expected, "{why}");
    }
}

#[test]
fn a_replay_of_an_old_value_leaves_a_compacted_target_stale() {
    let source = Partition::of([event(1, 0), Event { content: 2, ..event(1, 10) }]);
    let mut target = source.clone();
    target.offsets.push(Some(replayed(1, 1, 500)));
    let topics = Sides { source: vec![source], target: vec![target] };
    let found = compare(&topics, DiffParams { by_key: Some(true), ..params(9000) }, None).findings;
    assert_eq!(brief(found), "altered 0:1-1 rolled_back");
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(128) })]

    #[test]
    fn only_the_gaps_that_no_replay_has_filled_are_missing(
        // For each record: whether the mirror dropped it, and the partition that it is replayed to.
        fates in prop::collection::vec((any::<bool>(), prop::option::of(0..2usize)), 1..40),
        keeps_timestamps: bool,
        until in prop::option::of(Just(450)),
    ) {
        let last = fates.len() as u64;
        let copied = (0..).zip(&fates).filter(|(_, fate)| !fate.0).map(|(id, _)| id).chain([last]);
        let mut topics = Sides { source: vec![log(0..=last, &[]), log([], &[])], target: vec![log(copied, &[]), log([], &[])] };
        for (id, partition) in (0..).zip(&fates).filter_map(|(id, fate)| Some((id, fate.1?))) {
            topics.target[partition].offsets.push(Some(replayed(id, 1, if keeps_timestamps { id as i64 * 10 } else { 800 })));
        }
        let mut params = params(9000);
        params.period.until = until.map(|second| self::params(second).now);
        let lost = (0..).zip(&fates).filter(|(_, fate)| **fate == (true, None)).map(|(id, _)| ("missing", 0, id));
        prop_assert_eq!(named(&topics, compare(&topics, params, None).findings), lost.collect());
    }
}
