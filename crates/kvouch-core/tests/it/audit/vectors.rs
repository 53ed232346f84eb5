//! The bytes that every implementation must match.

use kvouch_core::audit::bucket_of;
use kvouch_core::audit::receipt::{Receipt, Topic};
use proptest::prelude::*;
use serde_json::Value;

use super::client::{HandledRecord, receipt};
use super::world::{World, audit};

fn vectors(name: &str) -> Value {
    let path = format!("{}/../../clients/vectors/{name}", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn bytes(hex: &Value) -> Option<Vec<u8>> {
    Some(
        hex.as_str()?
            .as_bytes()
            .chunks(2)
            .map(|pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap())
            .collect(),
    )
}

fn seen(record: &Value) -> HandledRecord {
    HandledRecord {
        topic: record["topic"].as_str().unwrap_or_default().into(),
        partition: record["partition"].as_u64().unwrap_or(0) as u32,
        offset: record["offset"].as_u64().unwrap(),
        timestamp: record["timestamp"].as_i64().unwrap_or(-1),
        key_size: record["key_size"].as_u64().map(|size| size as usize),
        value: bytes(&record["value"]),
        received_at: record["received_at"].as_i64(),
    }
}

#[test]
fn checksums_and_latency_buckets_match_the_shared_vectors() {
    let vectors = vectors("hashes.json");
    for record in vectors["records"].as_array().unwrap() {
        let sums = seen(record).sums();
        let found = [sums.places, sums.positions, sums.content].map(|hash| Value::from(format!("{hash:016x}")));
        assert_eq!(found, ["place", "position", "content"].map(|key| record[key].clone()));
    }
    for pair in vectors["buckets"].as_array().unwrap() {
        assert_eq!(pair[1], bucket_of(pair[0].as_i64().unwrap()), "{pair}");
    }
}

#[test]
fn the_shared_receipt_vectors_decode_to_the_records_that_they_were_made_from() {
    for vector in vectors("receipts.json").as_array().unwrap() {
        let (name, written) = (&vector["name"], bytes(&vector["hex"]).unwrap());
        let read = Receipt::parse(&written).unwrap_or_else(|| panic!("{name} is taken for garbage"));
        assert_eq!(read.to_bytes(), written, "{name}");
        let envelope = &vector["envelope"];
        let numbers = [
            ("sequence", read.sequence),
            ("kind", read.kind as u64),
            ("role", read.role as u64),
            ("covers_until", read.covers_until),
        ];
        numbers
            .into_iter()
            .for_each(|(key, number)| assert_eq!(envelope[key].as_u64().unwrap_or(0), number, "{key} of {name}"));
        assert_eq!(envelope["group_id"].as_str().unwrap_or_default(), read.group_id);
        let records: Vec<HandledRecord> = vector["records"].as_array().unwrap().iter().map(seen).collect();
        let made = receipt(read.clone(), &records, vector["with_content"] == true);
        let entries = |topics: Vec<Topic>| topics.into_iter().flat_map(|topic| topic.entries).collect::<Vec<_>>();
        assert_eq!(entries(read.topics), entries(made.topics), "{name}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn a_damaged_receipt_is_garbage_or_evidence_and_never_a_panic(
        which: prop::sample::Index, damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let mut world = World::small();
        let mut receipts: Vec<Vec<u8>> = std::mem::take(&mut world.receipts).iter().map(Receipt::to_bytes).collect();
        let damaged = which.index(receipts.len());
        for (at, byte) in damage {
            let at = at.index(receipts[damaged].len());
            receipts[damaged][at] = byte;
        }
        let (report, _) = audit(&world, &receipts);
        prop_assert_eq!(report.receipts.read, receipts.len() as u64);
        prop_assert!(report.receipts.garbage <= 1);
    }
}
