//! A replay's rules, against naive references.

use std::collections::BTreeSet;
use std::sync::Arc;

use kvouch_core::Offset;
use kvouch_core::recovery::Records;
use kvouch_core::recovery::replay::headers::{Stamp, failed_at};
use kvouch_core::recovery::replay::{KeyId, KeyMark, NewerKeys, Order, RecordKeys, Sources};
use kvouch_core::spill::Spill;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::disk::MemoryDisk;

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_key_is_overtaken_if_another_record_follows_the_last_that_is_replayed(
        log in prop::collection::vec((0u64..12, 0i64..30, any::<bool>()), 0..60),
    ) {
        let mark = |(key, order, _): &(u64, i64, bool)| KeyMark::new(KeyId { hash: key.wrapping_mul(0x9e37_79b9_7f4a_7c15), is_shared: false }, Order::Offset { log: 0 }, *order);
        let mut keys = NewerKeys::new(&Spill::with_room_for(8, Arc::new(MemoryDisk::default())));
        let replayed: Vec<(u64, &(u64, i64, bool))> = (0..).zip(&log).filter(|(_, one)| one.2).collect();
        replayed.iter().for_each(|(offset, one)| keys.add_replayed(&[(mark(one), (0, Offset::new(*offset)))]));
        log.iter().filter(|one| !one.2).for_each(|one| keys.add_other(mark(one), None));
        let ends_on_older = |key: &u64| {
            let own = || replayed.iter().filter(|(_, one)| one.0 == *key).map(|(_, one)| one.1);
            let is_overtaken = own().max().is_some_and(|last| log.iter().any(|one| !one.2 && one.0 == *key && one.1 > last));
            is_overtaken || !own().is_sorted()
        };
        let expected: BTreeSet<u64> = (0..12).filter(ends_on_older).collect();
        let is_later = |(offset, one): (u64, &(u64, i64, bool)), (at, other): (u64, &(u64, i64, bool))| {
            other.0 == one.0 && (other.1 > one.1 || (other.1 == one.1 && other.2 && at > offset))
        };
        let superseded = replayed.iter().filter(|own| (0..).zip(&log).any(|other| is_later(**own, other))).map(|(offset, _)| *offset);
        let (found, offsets) = (keys.finish(true), |records: &Records| BTreeSet::from_iter(records.iter().map(|(_, offset)| offset.get())));
        let at_risk = BTreeSet::from_iter(offsets(&found.at_risk).into_iter().map(|offset| log[offset as usize].0));
        prop_assert_eq!((at_risk, offsets(&found.superseded)), (expected, superseded.collect()));
    }

    #[test]
    fn a_batch_gives_back_its_records_in_their_order(records in prop::collection::vec((0i32..2, 0u64..6), 0..40)) {
        let records: Vec<_> = records.into_iter().map(|(partition, offset)| (partition, Offset::new(offset))).collect();
        let (mut sources, mut set) = (Sources::default(), Records::default());
        records.iter().for_each(|record| sources.push(*record));
        sources.add_to(&mut set);
        prop_assert_eq!((sources.count(), Vec::from_iter(sources.iter())), (records.len() as u64, records.clone()));
        prop_assert_eq!(BTreeSet::from_iter(set.iter()), BTreeSet::from_iter(records));
    }

    #[test]
    fn the_last_failure_names_the_origin_whatever_came_before(
        before in prop::collection::vec(("(kafka_dlt-original-|__connect.errors.|kvouch-)(topic|partition|offset|origin|attempt)", any::<Option<Vec<u8>>>()), 0..8),
        (partition, offset, is_spring) in (0..i32::MAX, 0..i64::MAX, any::<bool>()),
    ) {
        let last = match is_spring {
            true => [b"orders".to_vec(), partition.to_be_bytes().into(), offset.to_be_bytes().into()],
            false => ["orders".into(), partition.to_string(), offset.to_string()].map(String::into_bytes),
        };
        let prefix = if is_spring { "kafka_dlt-original-" } else { "__connect.errors." };
        let last = ["topic", "partition", "offset"].into_iter().zip(last).map(|(name, value)| (format!("{prefix}{name}"), Some(value)));
        let all: Vec<_> = before.into_iter().chain(last).collect();
        let headers = || all.iter().map(|(name, value)| (name.as_bytes(), value.as_deref()));
        let found = failed_at(headers(), None).map(|place| (place.topic, place.partition, place.offset));
        prop_assert_eq!(found, Some(("orders", Some(partition), Offset::from_wire(offset))));
        prop_assert_eq!(Stamp::of(headers()).copied_from("orders"), None);
    }
}

#[test]
fn the_business_key_decides_which_record_replaces_another_and_the_kafka_key_stands_in() {
    let keys = |business, kafka| RecordKeys { business, kafka, has_business_field: true, is_doubtful: false };
    let cases = [
        // replayed, other, on a compacted topic, whether the other replaces it
        (keys(Some(1), None), keys(Some(1), None), false, true, "no Kafka key"),
        (keys(Some(1), Some(7)), keys(Some(1), Some(8)), false, true, "keyed by event"),
        (keys(Some(1), Some(7)), keys(Some(2), Some(7)), false, false, "keyed by tenant"),
        (keys(Some(1), Some(7)), keys(Some(2), Some(7)), true, true, "compaction keeps one for the tenant"),
        (keys(Some(1), Some(7)), keys(None, Some(7)), false, true, "a tombstone follows"),
        (keys(None, Some(7)), keys(Some(1), Some(7)), false, true, "a tombstone is replayed"),
        (keys(Some(1), None), keys(None, Some(1)), false, true, "a tombstone whose key is the business key"),
        (keys(Some(1), Some(7)), keys(Some(7), Some(1)), false, false, "two kinds of key that look alike"),
    ];
    for (replayed, other, is_compacted, expected, why) in cases {
        assert_eq!(
            replayed.ids_as_replayed().any(|id| other.ids_as_newer(is_compacted).any(|own| own == id)),
            expected,
            "{why}"
        );
    }
}
