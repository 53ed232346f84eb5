//! A mirror that is followed over time, by a server that restarts before every comparison.

use kvouch_core::alert::{AlertState, Subject};
use kvouch_core::diff::{DiffParams, MirrorState, MirrorUpdate, Sides};
use kvouch_core::finding::Weights;
use proptest::prelude::*;

use super::logs::{Event, Partition, Topics, brief, compare, event, logs_of, named, params};
use super::replays::replayed;

#[derive(Clone, Default)]
pub struct FollowedMirror {
    pub topics: Topics,
    stored: Option<Vec<u8>>,
    next_id: u64,
    by_key: bool,
}

impl FollowedMirror {
    pub fn new(source: usize, target: usize) -> Self {
        Self {
            topics: Sides { source: vec![Partition::default(); source], target: vec![Partition::default(); target] },
            ..Self::default()
        }
    }

    pub fn write(&mut self, partition: usize, count: u64, second: i64) {
        self.topics.source[partition]
            .offsets
            .extend((self.next_id..self.next_id + count).map(|id| Some(event(id, second))));
        self.next_id += count;
    }

    pub fn copy(&mut self, offsets: std::ops::Range<usize>) {
        let copies = self.topics.source[0].offsets[offsets]
            .iter()
            .flatten()
            .map(|event| Some(Event { aborted: false, ..*event }));
        self.topics.target[0].offsets.extend(copies);
    }

    pub fn check(&mut self, second: i64) -> MirrorUpdate {
        let mut mirror =
            self.stored.as_ref().map_or_else(MirrorState::default, |bytes| MirrorState::restore(bytes).unwrap());
        let (params, names) = (
            DiffParams { by_key: Some(self.by_key), ..params(second) },
            Sides { source: ("orders".into(), None), target: ("A.orders".into(), None) },
        );
        let logs = logs_of(&self.topics, &params);
        let outcome = compare(&self.topics, params, Some(mirror.prepare(params.now, names, &logs)));
        let update = mirror.observe(&Subject::default(), params.now, 300.0, &Weights::default(), Ok((outcome, &logs)));
        self.stored = Some(mirror.to_bytes());
        update
    }

    /// Compares at `second`, and checks the status, the new findings, and the alerts that changed.
    #[track_caller]
    fn expect(&mut self, second: i64, expected: &str, why: &str) {
        let update = self.check(second);
        let alerts = update.alerts.iter().map(|alert| match alert.state {
            AlertState::Resolved(outcome) => format!("{} {}", alert.kind.name(), outcome.name()),
            _ => alert.kind.name().to_owned(),
        });
        let parts = [update.report.status.name().to_owned(), brief(update.findings)].into_iter().chain(alerts);
        assert_eq!(parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; "), expected, "{second} s: {why}");
    }
}

#[test]
fn a_stall_pages_once_and_leaves_no_finding_when_the_copy_catches_up() {
    let mut mirror = FollowedMirror::new(1, 1);
    mirror.expect(9000, "caught_up", "nothing is written");
    mirror.write(0, 25_000, 1);
    mirror.expect(9010, "copying", "a backfill's old timestamps don't make it overdue");
    assert_eq!(mirror.check(9300).report.waiting, Some(25_000), "what is not read is counted");
    mirror.expect(9320, "stalled", "one sample");
    mirror.expect(9330, "stalled; mirror_stalled", "confirmed");
    mirror.copy(0..25_000);
    mirror.expect(9340, "caught_up", "one good sample");
    mirror.expect(9350, "caught_up; mirror_stalled recovered", "confirmed");
    assert_eq!(mirror.check(9360).report.verified, 25_000);
}

#[test]
fn records_that_expire_during_a_stall_are_no_recovery() {
    let mut mirror = FollowedMirror::new(1, 1);
    mirror.write(0, 10, 0);
    mirror.copy(0..4);
    mirror.expect(400, "stalled", "the first comparison goes by timestamps");
    mirror.expect(410, "stalled; mirror_stalled", "confirmed");
    mirror.topics.source[0].start = 10;
    mirror.expect(420, "caught_up; expired 0:4-9 deleted_at_source; copy_differs", "we saw them wait");
    mirror.expect(430, "caught_up; mirror_stalled vanished", "told once");
}

#[test]
fn a_late_copy_and_an_aborted_one_are_not_taken_for_duplicates() {
    let mut mirror = FollowedMirror::new(1, 1);
    mirror.write(0, 5, 0);
    mirror.copy(1..5);
    mirror.expect(10, "caught_up; missing 0:0-0; copy_differs", "the copy has passed it");
    mirror.copy(0..2);
    mirror.expect(20, "caught_up; reordered 0:0-0 copied_late, duplicated 0:5-5", "it is copied again from the start");
    mirror.write(0, 2, 25);
    mirror.topics.source[0].last_stable = Some(5);
    mirror.copy(5..7);
    mirror.expect(30, "caught_up", "an open transaction is copied");
    mirror.topics.source[0].last_stable = None;
    mirror.topics.source[0].offsets[6].iter_mut().for_each(|event| event.aborted = true);
    mirror.expect(40, "caught_up; unexpected 0:6-6 aborted", "and a part of it aborts");
    mirror.expect(50, "caught_up", "told once");
}

#[test]
fn a_dead_mirror_is_stalled_although_its_target_has_deleted_much() {
    let mut mirror = FollowedMirror::new(1, 1);
    mirror.write(0, 15, 0);
    mirror.copy(0..10);
    (mirror.topics.source[0].start, mirror.topics.target[0].start) = (10, 10);
    mirror.expect(4000, "stalled", "five records wait");
}

#[test]
fn a_compacted_copy_is_followed_by_key() {
    let mut mirror = FollowedMirror { by_key: true, ..FollowedMirror::new(1, 1) };
    let update = |content: u64, second: i64| Some(Event { content, ..event(1, second) });
    mirror.expect(0, "caught_up", "nothing is written");
    mirror.topics.source[0].offsets.extend([update(1, 5), update(2, 5)]);
    mirror.expect(10, "copying", "two updates in one millisecond");
    mirror.copy(0..1);
    mirror.expect(20, "copying", "the first has arrived, and is no alteration");
    mirror.topics.source[0].offsets.push(update(3, 320));
    mirror.expect(330, "stalled", "a fresh update does not start the clock again");
    mirror.copy(1..3);
    mirror.expect(340, "caught_up", "both have arrived");
    mirror.copy(2..3);
    mirror.expect(350, "caught_up", "the last value once more changes nothing");
    mirror.copy(0..1);
    mirror.expect(360, "caught_up; altered 0:2-2 rolled_back; copy_differs", "an earlier value comes back");
    mirror.topics.target[0].offsets.push(update(9, 365));
    mirror.expect(370, "caught_up; altered 0:2-2", "somebody else writes to the target");
}

#[test]
fn a_duplicate_is_not_taken_for_an_altered_copy_of_a_later_record_with_its_id() {
    let mut mirror = FollowedMirror::new(1, 1);
    mirror.write(0, 1, 0);
    mirror.copy(0..1);
    mirror.expect(10, "caught_up", "the first version is copied");
    mirror.topics.source[0].offsets.push(Some(Event { content: 7, ..event(0, 15) }));
    mirror.copy(0..1);
    mirror.expect(20, "copying; duplicated 0:1-1; copy_differs", "and again, while the second waits");
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    /// The reference is one comparison at the end.
    #[test]
    fn following_a_mirror_finds_each_fault_once(
        steps in prop::collection::vec((0usize..2, 0u64..6, 0usize..8, 0u8..12, any::<bool>()), 1..30), partitions in 2usize..4,
    ) {
        let (mut mirror, mut copied, mut found) = (FollowedMirror::new(2, partitions), [0usize; 2], Vec::new());
        let mut lost = Vec::new();
        let ending = [0, 1].map(|partition| (partition, 1, 1000, 9, true));
        for (second, (partition, written, to_copy, fault, looks)) in (1..).zip(steps.into_iter().chain(ending)) {
            mirror.write(partition, written, second);
            let source = &mirror.topics.source[partition].offsets;
            let from = if fault == 0 { copied[partition].saturating_sub(4) } else { copied[partition] };
            let until = source.len().min(copied[partition] + to_copy);
            lost.extend(source[copied[partition]..until].iter().take(usize::from(fault == 1)).flatten().map(|event| event.id));
            for event in source[from..until].iter().flatten().filter(|event| !lost.contains(&event.id)) {
                let to = if partitions == 2 { partition } else { event.id as usize % partitions };
                mirror.topics.target[to].offsets.push(Some(*event));
            }
            copied[partition] = until;
            found.extend(looks.then(|| mirror.check(second).findings).into_iter().flatten());
        }
        let last = mirror.check(1000);
        found.extend(last.findings);
        prop_assert_eq!(last.report.waiting, Some(0));
        let expected = named(&mirror.topics, compare(&mirror.topics, params(1000), None).findings);
        prop_assert_eq!(named(&mirror.topics, found.into_iter()), expected);
    }
}

#[test]
fn a_replay_is_no_finding_unless_the_mirror_sends_it_twice() {
    let mut mirror = FollowedMirror::new(1, 1);
    mirror.write(0, 5, 0);
    mirror.copy(1..5);
    mirror.expect(10, "caught_up; missing 0:0-0; copy_differs", "the copy has passed it");
    mirror.topics.target[0].offsets.extend([0, 3].map(|id| Some(replayed(id, 1, 15))));
    mirror.expect(20, "caught_up", "one fills the gap, and one was there");
    mirror.topics.source[0].offsets.push(Some(replayed(2, 2, 25)));
    mirror.copy(5..6);
    mirror.expect(30, "caught_up", "it is mirrored onward");
    mirror.copy(5..6);
    assert_eq!(brief(mirror.check(40).findings), "duplicated 0:7-7");
}
