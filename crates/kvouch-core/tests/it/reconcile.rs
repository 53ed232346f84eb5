//! One key's records against its row.

use kvouch_core::Offset;
use kvouch_core::reconcile::{Cause, Content, Judgement, KeyHistory, KeyRecord, Kind, Mode, Standing, TopicFacts};
use proptest::prelude::*;

use crate::seeded;

const TOPIC: TopicFacts = TopicFacts {
    mode: Mode::Latest,
    has_lost_start: false,
    is_compacted: false,
    has_keyless_values: false,
    has_keyless_tombstones: false,
};

/// None is a tombstone, or the lack of a row.
fn record(offset: usize, value: Option<u8>, row: Option<u8>, standing: Standing) -> KeyRecord {
    let (position, content) = ((0, Offset::new(offset as u64)), value.map_or(Content::Delete, |_| Content::Value));
    KeyRecord { position, place: Some(position), version: None, content, standing, is_held: value == row }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_row_is_at_fault_unless_a_consumer_at_or_past_the_commit_could_leave_it(
        values in prop::collection::vec(prop::option::of(0..3u8), 1..7), commit in 0..7usize, row in prop::option::of(0..4u8),
    ) {
        let (commit, mut history) = (commit.min(values.len()), KeyHistory::default());
        for (offset, value) in values.iter().enumerate() {
            history.add(record(offset, *value, row, if offset < commit { Standing::Due } else { Standing::Pending }));
        }
        let state_after = |applied: usize| values[..applied].last().copied().flatten();
        let judgement = history.judge(row.is_some().into(), &TOPIC);
        let is_possible = (commit..=values.len()).any(|applied| state_after(applied) == row);
        prop_assert_eq!(matches!(judgement, Judgement::Fault { .. }), !is_possible);
        prop_assert_eq!(judgement == Judgement::Match, state_after(values.len()) == row);
    }
}

#[test]
fn a_replays_copy_does_not_replace_a_newer_record() {
    let judged = |row| {
        let [old, new, copy] =
            [(0, 1), (1, 2), (2, 1)].map(|(offset, value)| record(offset, Some(value), Some(row), Standing::Due));
        let mut history = KeyHistory::default();
        for record in [old, new, KeyRecord { place: old.place, ..copy }] {
            history.add(record);
        }
        history.judge(1, &TOPIC)
    };
    assert_eq!(judged(2), Judgement::Match);
    assert!(matches!(judged(1), Judgement::Fault { kind: Kind::Stale, cause: None | Some(Cause::Replayed), .. }));
}
