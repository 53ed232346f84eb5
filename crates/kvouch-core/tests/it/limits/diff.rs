//! Comparisons, and mirrors that are followed.

use std::sync::Arc;

use kvouch_core::alert::Subject;
use kvouch_core::diff::{Finding, MirrorState, Side, Sides};
use kvouch_core::finding::{Kind, Weights};
use kvouch_core::spill::{Disk, Spill};
use kvouch_core::{Offset, OffsetRange};
use kvouch_testbed::capped;

use crate::diff::continuous::FollowedMirror;
use crate::diff::logs::{Event, Partition, brief, compare, event, logs_of, named, params};
use crate::disk::MemoryDisk;

#[test]
fn a_sort_goes_to_disk_at_262_144_records() {
    capped(32, || {
        let disk = Arc::new(MemoryDisk::default());
        let mut sorter = Spill::new(disk.clone()).sorter();
        (1..262_144u32).for_each(|item| sorter.push(item));
        assert_eq!(disk.append(&[]).unwrap(), 0);
        sorter.push(262_144);
        assert!(disk.append(&[]).unwrap() > 262_144);
        sorter.push(0);
        assert!(sorter.sorted().eq(0..=262_144));
    });
}

#[test]
fn a_comparison_announces_1000_findings_and_its_alert_100_ranges() {
    capped(32, || {
        let mut mirror = FollowedMirror::new(1, 1);
        mirror.write(0, 2003, 0);
        (0..2003).step_by(2).for_each(|offset| mirror.copy(offset..offset + 1));
        let update = mirror.check(10);
        assert_eq!((update.findings.len(), update.report.totals[Kind::Missing]), (1000, 1001));
        assert_eq!(update.alerts[0].details.ranges.len(), 100);
    });
}

#[test]
fn a_comparison_settles_nothing_while_more_than_100_000_ranges_wait() {
    capped(64, || {
        let mut followed = FollowedMirror::new(1, 1);
        followed.write(0, 5, 0);
        followed.copy(1..5);
        let (topics, params, mut mirror) = (&followed.topics, params(10), MirrorState::default());
        let logs = logs_of(topics, &params);
        let timeline = [(100_001, "", 0, "nothing is told or noted"), (100_000, "missing 0:0-0", 4, "there are fewer")];
        for (waiting, told, verified, why) in timeline {
            let mut outcome = compare(topics, params, Some(mirror.prepare(params.now, Sides::default(), &logs)));
            let missing = outcome.findings.next().unwrap();
            outcome.findings = Spill::new(Arc::new(MemoryDisk::default())).queue();
            outcome.findings.push(missing);
            for offset in (0..waiting).map(|index| Offset::new(10 + 2 * index)) {
                let range = OffsetRange { partition: 0, from: offset, to: offset };
                outcome.findings.push(Finding { kind: Kind::Pending, cause: None, range, ..missing });
            }
            let update =
                mirror.observe(&Subject::default(), params.now, 300.0, &Weights::default(), Ok((outcome, &logs)));
            assert_eq!((&*brief(update.findings), update.report.verified), (told, verified), "{why}");
        }
    });
}

#[test]
fn a_duplicates_source_is_sought_10_000_offsets_back_or_by_its_time() {
    capped(64, || {
        let mut followed = FollowedMirror::new(1, 1);
        followed.write(0, 1, 2000);
        followed.write(0, 10_000, 2001);
        followed.copy(0..10_001);
        followed.check(2010);
        let cases = [
            // offset of the source, timestamp of the duplicate
            (1, 9000, Kind::Duplicated, "10,000 offsets back"),
            (0, 3200, Kind::Duplicated, "further, but within the grace and 15 minutes of its timestamp"),
            (0, 3201, Kind::Unexpected, "beyond both"),
        ];
        for (id, second, expected, why) in cases {
            let mut mirror = followed.clone();
            mirror.topics.target[0].offsets.push(Some(event(id, second)));
            let found = mirror.check(9000).findings;
            assert_eq!(
                Vec::from_iter(found.iter().map(|one| (one.kind, one.side))),
                [(expected, Side::Target)],
                "{why}"
            );
        }
    });
}

#[test]
fn a_late_copy_is_recognised_only_in_the_latest_256_missing_ranges() {
    capped(32, || {
        let mut mirror = FollowedMirror::new(1, 1);
        mirror.write(0, 2 * 257 + 1, 0);
        (0..=2 * 257).step_by(2).for_each(|offset| mirror.copy(offset..offset + 1));
        mirror.check(10);
        [1..2, 3..4].into_iter().for_each(|offsets| mirror.copy(offsets));
        assert_eq!(brief(mirror.check(20).findings), "reordered 0:3-3 copied_late, duplicated 0:258-258");
    });
}

#[test]
fn beyond_10_000_replayed_records_of_one_origin_a_copy_may_stand_for_the_original() {
    capped(64, || {
        for (count, mistaken) in [(10_000, 0), (10_001, 1)] {
            let replays = |second| (1..=count).map(move |id| Event { replay: Some(1), ..event(id, second) });
            let (first, last) = ([event(0, 0)], [event(count + 1, 800)]);
            let originals = (1..=count).map(|id| event(id, 10));
            let source = Partition::of(first.into_iter().chain(originals).chain(replays(500)).chain(last));
            // With new timestamps, only their headers say what these are copies of.
            let target = Partition::of(first.into_iter().chain(replays(700)).chain(last));
            let topics = Sides { source: vec![source], target: vec![target] };
            let found = named(&topics, compare(&topics, params(9000), None).findings);
            let missing = found.iter().filter(|(kind, ..)| *kind == "missing");
            let (originals, replays): (Vec<_>, Vec<_>) = missing.map(|one| one.2).partition(|offset| *offset <= count);
            assert_eq!((originals.len(), replays.len()), (10_000, mistaken));
        }
    });
}
