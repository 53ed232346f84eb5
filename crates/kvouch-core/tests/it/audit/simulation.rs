//! Clients that skip, rewind, hand over and lose records, with receipts that are reordered, repeated and dropped. The
//! reference keeps a set of offsets for everything.

use std::collections::BTreeSet;

use kvouch_core::audit::Finding;
use kvouch_core::audit::receipt::{GOODBYE, PRODUCER, REPORT};
use kvouch_core::finding::Kind;
use proptest::prelude::*;

use super::world::{STEP_MILLIS, Step, World, audit, delivered};

fn offsets(findings: &[Finding], kind: Kind) -> impl Iterator<Item = u64> {
    findings.iter().filter(move |one| one.kind == kind).flat_map(|one| one.range.from.get()..=one.range.to.get())
}

pub fn step() -> impl Strategy<Value = Step> {
    let drops = || prop::bool::weighted(0.2);
    prop_oneof![
        4 => (1u64..9).prop_map(Step::Write),
        1 => (1u64..4).prop_map(Step::Abort),
        6 => (1u64..6).prop_map(Step::Read),
        1 => (1u64..4).prop_map(Step::Skip),
        1 => (1u64..6).prop_map(Step::Rewind),
        4 => drops().prop_map(Step::Report),
        1 => drops().prop_map(Step::HandOver),
    ]
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn findings_on_random_deliveries_agree_with_what_really_happened(steps in prop::collection::vec(step(), 1..50), seed: u64) {
        let world = World::play(&steps);
        let (report, findings) = audit(&world, &delivered(&world, seed));
        let records: BTreeSet<u64> = world.committed().collect();
        let named = |kind| offsets(&findings, kind).filter(|offset| records.contains(offset)).collect::<BTreeSet<u64>>();
        let (skipped, unknown, commit) = (named(Kind::Skipped), named(Kind::Unknown), world.commit.unwrap());
        let unreported = || records.iter().copied().filter(|offset| !world.reported.contains_key(offset));
        let start = world.reported.keys().next().map_or(commit, |first| commit.min(*first));
        let owed: BTreeSet<u64> = unreported().filter(|offset| (start..commit).contains(offset)).collect();

        prop_assert_eq!(named(Kind::Redelivered), world.reported.iter().filter(|(_, times)| **times > 1).map(|(offset, _)| *offset).collect());
        prop_assert_eq!(named(Kind::Pending), unreported().filter(|offset| *offset >= commit).collect());
        prop_assert!(skipped.is_subset(&owed) && skipped.is_subset(&world.jumped), "a false skip in {:?}", skipped);
        prop_assert!(owed.iter().all(|offset| skipped.contains(offset) || unknown.contains(offset)), "a record is passed over");
        if world.dropped == 0 {
            prop_assert_eq!(skipped, owed);
            prop_assert!(unknown.iter().all(|offset| *offset < start && world.jumped.contains(offset)), "a false doubt in {:?}", unknown);
        }
        prop_assert_eq!([Kind::Lost, Kind::Altered].map(|kind| report.counts[kind]), [0, 0]);
        prop_assert_eq!((report.scanned.records, report.produced().unwrap_or(0)), (records.len() as u64, records.len() as u64));
        prop_assert_eq!(report.groups["billing"].consumed().unwrap_or(0), world.reported.values().sum::<usize>() as u64);
        prop_assert_eq!(report.receipts.repeated, world.receipts.len().div_ceil(3) as u64);
    }

    /// A new leader lacks the end of the log. Then the same producer, another, or one without receipts writes on.
    #[test]
    fn acknowledged_records_that_a_new_leader_lacks_are_lost(
        before in prop::collection::vec((1u64..9, any::<bool>()), 1..8), cut: prop::sample::Index,
        after in prop::collection::vec((1u64..9, 0usize..3), 0..6), seed: u64,
    ) {
        let mut world = World { now: 1_000_000, ..World::default() };
        let mut producers = [world.open(PRODUCER), world.open(PRODUCER)];
        for (count, reports) in before {
            world.now += STEP_MILLIS;
            world.write(Some(&mut producers[0]), count, false);
            if reports {
                world.send(&mut producers[0], REPORT, false);
            }
        }
        let lost = cut.index(world.log.len() + 1) as u64..world.log.len() as u64;
        world.log.truncate(lost.start as usize);
        world.writer.leader_epoch += 1;
        let has_written_on = after.iter().any(|(_, writer)| *writer == 0);
        for (count, writer) in after {
            world.now += STEP_MILLIS;
            world.write(producers.get_mut(writer), count, false);
        }
        producers.iter_mut().for_each(|producer| world.send(producer, GOODBYE, false));
        let (report, findings) = audit(&world, &delivered(&world, seed));
        let named: BTreeSet<u64> = offsets(&findings, Kind::Lost).chain(offsets(&findings, Kind::Unknown)).collect();
        prop_assert!(lost.clone().all(|offset| named.contains(&offset)), "a loss is passed over: {:?}", findings);
        prop_assert_eq!((report.counts[Kind::Lost] > 0, !findings.is_empty()), (!lost.is_empty(), !lost.is_empty()));
        // Where one checksum covers both what was lost and what its producer wrote next, a finding says that it is unsure.
        let is_true = |one: &Finding| lost.contains(&one.range.from.get()) && lost.contains(&one.range.to.get());
        let is_unsure = |one: &Finding| one.upper_bound || one.kind == Kind::Unknown;
        prop_assert!(findings.iter().all(|one| if is_unsure(one) { has_written_on } else { is_true(one) }), "{:?}", findings);
    }
}
