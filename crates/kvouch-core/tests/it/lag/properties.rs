//! What must hold of any timeline.

use std::collections::HashSet;

use kvouch_core::Offset;
use kvouch_core::alert::AlertState;
use kvouch_core::lag::{Commit, GroupSample, Head, PartitionSample, Presence, Verdict};
use proptest::prelude::*;
use proptest::test_runner::Config;

use super::simulation::{MonitorRun, SimulatedGroup, at, group, owner, within};

const BLANKS: [fn(&mut GroupSample, usize); 10] = [
    |sample, index| sample.topics[0].partitions[index].commit = Commit::Unknown,
    |sample, index| sample.topics[0].partitions[index].log_start = None,
    |sample, index| sample.topics[0].partitions[index].last_stable = None,
    |sample, index| sample.topics[0].partitions[index].high_watermark = None,
    |sample, index| sample.topics[0].partitions[index].head = Head::Unknown,
    |sample, index| sample.topics[0].partitions[index].owner = None,
    |sample, index| drop(sample.topics[0].partitions.remove(index)),
    |sample, _| sample.topics[0].retention = None,
    |sample, _| sample.state = None,
    |sample, _| (sample.presence, sample.topics) = (Presence::Unreadable("denied".into()), Vec::new()),
];

/// Timelines made of ten-minute phases, each with its own load and capacity.
fn timelines() -> impl Strategy<Value = Vec<GroupSample>> {
    let spell =
        (prop::array::uniform3(0u64..40), prop::sample::select(vec![0u64, 5, 30, 100]), prop::bool::weighted(0.15));
    let shape =
        (1usize..=3, prop::sample::select(vec![5u64, 60]), prop::sample::select(vec![10u64, 5000]), 600u64..3000);
    (prop::collection::vec(spell, 6), shape).prop_map(|(spells, (members, commit_every, fetch, retention))| {
        let spell = move |now: u64| spells[now as usize / 600];
        let (load, capacity) = (spell.clone(), spell.clone());
        let simulated = SimulatedGroup {
            seconds: 3600,
            partitions: 3,
            writes: Box::new(move |now, partition| load(now).0[partition]),
            capacity: Box::new(move |now, _| capacity(now).1),
            in_transaction: Box::new(move |now, partition| spell(now).2 && partition == 0),
            members,
            commit_every,
            fetch,
            retention,
            ..SimulatedGroup::default()
        };
        simulated.run().samples
    })
}

fn wild_partition() -> impl Strategy<Value = PartitionSample> {
    let offset =
        || prop::option::weighted(0.9, prop_oneof![0u64..5, 0u64..100_000, Just(u64::MAX)].prop_map(Offset::new));
    (offset(), offset(), offset(), offset(), 0u8..4, 0u64..20_000, 0usize..2).prop_map(
        |(commit, log_start, last_stable, high_watermark, head, written, member)| PartitionSample {
            commit: commit.map_or(if head == 0 { Commit::Unknown } else { Commit::Never }, Commit::At),
            head: [Head::Unknown, Head::Nothing, Head::Record { offset: commit, at: Some(at(written)) }]
                [usize::from(head.min(2))],
            owner: owner(member),
            log_start,
            last_stable,
            high_watermark,
            ..PartitionSample::unread(0, None)
        },
    )
}

proptest! {
    #![proptest_config(Config { max_shrink_iters: 0, ..crate::seeded(24) })]

    #[test]
    fn making_any_input_unknown_never_turns_at_risk_into_fine(samples in timelines().prop_map(ShortDebug)) {
        let mut watch = MonitorRun::new(within("20m"));
        watch.observe(&samples.0[0]);
        for sample in &samples.0[1..] {
            let before = MonitorRun { alerts: Vec::new(), ..watch.clone() };
            if watch.observe(sample).at_risk != Some(true) {
                continue;
            }
            for (blank, index) in (0..BLANKS.len()).flat_map(|blank| (0..3).map(move |index| (blank, index))) {
                let mut blanked = sample.clone();
                BLANKS[blank](&mut blanked, index);
                let report = before.clone().observe(&blanked);
                prop_assert!(report.at_risk != Some(false), "blank {blank} of partition {index} at {}: {}", sample.at, report.reason);
            }
        }
    }

    #[test]
    fn an_overdue_record_is_never_fine_however_much_is_unknown(
        samples in timelines().prop_map(ShortDebug),
        blanks in prop::collection::vec((0..BLANKS.len() * 2, 0usize..3), 240),
    ) {
        let mut watch = MonitorRun::new(within("20m"));
        for (sample, (blank, index)) in samples.0.iter().zip(blanks) {
            let overdue = |one: &PartitionSample| matches!(one.head, Head::Record { at: Some(at), .. } if sample.at.seconds_since(at) > 1200.0);
            let mut blanked = sample.clone();
            BLANKS.iter().skip(blank).take(1).for_each(|blank| blank(&mut blanked, index));
            let report = watch.observe(&blanked);
            prop_assert!(report.verdict != Verdict::Ok || !sample.topics[0].partitions.iter().any(overdue), "{report:?}");
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn for_any_offsets_figures_are_finite_and_alerts_alternate_between_firing_and_resolved(
        looks in prop::collection::vec((1u64..400, wild_partition(), wild_partition()), 1..40),
    ) {
        let (mut watch, mut second) = (MonitorRun::new(within("1h")), 0);
        for (gap, one, other) in looks {
            second += gap;
            let report = watch.observe(&group(second, vec![one, PartitionSample { partition: 1, ..other }]));
            let figures = [report.drain_eta.seconds(), report.catch_up_eta.seconds(), report.consumed_per_second, report.oldest_unread_age_seconds];
            prop_assert!(figures.into_iter().flatten().all(|figure| figure.is_finite() && figure >= 0.0), "{report:?}");
            prop_assert!(!report.reason.is_empty() && (report.verdict != Verdict::Ok || !report.partial), "{report:?}");
        }
        let mut firing = HashSet::new();
        for alert in &watch.alerts {
            let changed = if alert.state == AlertState::Firing { firing.insert(alert.kind) } else { firing.remove(&alert.kind) };
            prop_assert!(changed, "{:#?}", watch.alerts);
        }
    }
}

/// Keeps hundreds of samples out of a failure's message. The seed is fixed, so the case can be run again.
#[derive(Clone)]
struct ShortDebug(Vec<GroupSample>);

impl std::fmt::Debug for ShortDebug {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} samples", self.0.len())
    }
}
