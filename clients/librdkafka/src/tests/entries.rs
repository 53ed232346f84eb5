//! What is entered, and what is not.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{FakeClock, offsets, receipts, record, session};
use crate::entry::Record;
use crate::session::Session;

/// As the hook does it.
fn acknowledge(session: &Session<FakeClock>, record: Record<'_>, offset: i64) {
    let handle = record.topic.as_ptr().addr();
    if !session.acknowledged_alike(handle, &Record { topic: b"", offset: offset as u64, ..record }) {
        session.acknowledged(handle, record, offset);
    }
}

#[test]
fn offsets_that_librdkafka_makes_up_are_only_counted() {
    let (session, _) = session(15_000);
    let timeline = [
        // partition, librdkafka's offset
        (0, -1, "a retry that the broker knew, of a batch at 0 to 2"),
        (1, 0, "another partition's offsets are real meanwhile"),
        (0, 0, "made up"),
        (0, 1, "made up"),
        (0, 3, "the next batch"),
        (0, 4, "real"),
    ];
    for (partition, offset, _why) in timeline {
        acknowledge(&session, Record { partition, ..record(0) }, offset);
    }
    let topic = &receipts(&session)[1].topics[0];
    let entered: Vec<_> = topic.entries.iter().map(|entry| (entry.partition, offsets(&entry.runs))).collect();
    assert_eq!((entered, topic.without_offset), (vec![(0, vec![3, 4]), (1, vec![0])], 3));
}

#[test]
fn failures_are_in_doubt_and_the_receipts_topic_is_left_out() {
    let (session, _) = session(15_000);
    session.failed(b"orders");
    session.failed(&[b'x'; 250]);
    session.received(Record { topic: b"receipts", ..record(0) });
    session.committed(b"receipts", 0, 1);
    session.missed();
    let goodbye = &receipts(&session)[1];
    let topics: Vec<_> = goodbye.topics.iter().map(|topic| (topic.name.as_str(), topic.in_doubt)).collect();
    assert_eq!((topics, goodbye.unrecorded), (vec![("orders", 1)], 1));
}

#[test]
fn spans_join_up_though_the_clock_steps_back() {
    let (session, dial) = session(15_000);
    dial.set(500);
    (0..5000).for_each(|_| session.received(record(0)));
    dial.set(100);
    let spans: Vec<_> =
        receipts(&session).iter().map(|one| (one.sequence, one.covers_from, one.covers_until)).collect();
    assert_eq!(spans, [(0, 0, 0), (1, 0, 500), (2, 500, 500)]);
}

proptest! {
    #![proptest_config(Config { cases: 256, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn receipts_are_valid_and_name_each_record_as_often_as_it_came(
        seen in prop::collection::vec(
            (0..2usize, 0..3u32, 0..12u64, prop_oneof![-1..2i64, 14_990..15_010i64, 0..=i64::MAX], 0..20_000i64),
            0..80,
        ),
    ) {
        let (topics, (session, dial)) = (["orders", "payments"], session(15_000));
        let mut expected = Vec::new();
        for (topic, partition, offset, timestamp, now) in seen {
            dial.set(now);
            session.received(Record { topic: topics[topic].as_bytes(), partition, timestamp, ..record(offset) });
            let window = if timestamp < 0 { -1 } else { timestamp / 15_000 * 15_000 };
            expected.push((topics[topic].to_owned(), partition, window, offset));
        }
        let mut found = Vec::new();
        for topic in receipts(&session).into_iter().flat_map(|receipt| receipt.topics) {
            for entry in topic.entries {
                let name = |offset| (topic.name.clone(), entry.partition, entry.window_start, offset);
                found.extend(offsets(&entry.runs).into_iter().map(name));
            }
        }
        expected.sort();
        found.sort();
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn the_short_way_for_a_batch_gives_the_same_receipts(
        batches in prop::collection::vec((0..2usize, 0..2u32, 0..3i64, 0..2i64, 1..40i64, any::<bool>()), 0..20),
    ) {
        let (topics, (short, _), (long, _)) = (["orders", "payments"], session(15_000), session(15_000));
        let mut end = 0;
        for (topic, partition, gap, timestamp, length, then_one_fails) in batches {
            let record = Record { topic: topics[topic].as_bytes(), partition, timestamp, ..record(0) };
            for offset in end + gap..end + gap + length {
                acknowledge(&short, record, offset);
                long.received(Record { offset: offset as u64, ..record });
            }
            end += gap + length;
            if then_one_fails {
                [&short, &long].iter().for_each(|session| session.failed(b"audit"));
            }
        }
        prop_assert_eq!(receipts(&short), receipts(&long));
    }
}
