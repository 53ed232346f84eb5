//! The bytes that every client must match.

use std::time::Duration;

use kvouch_core::audit::receipt::Receipt;
use serde_json::Value;

use super::{FakeClock, receipts, session};
use crate::entry::Record;
use crate::session::Session;

fn vectors(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(format!("{}/../vectors/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap())
        .unwrap()
}

fn enter(session: &Session<FakeClock>, record: &Value) {
    let value = record["value"].as_str().map(|value| hex::decode(value).unwrap());
    session.received(Record {
        topic: record["topic"].as_str().unwrap_or("orders").as_bytes(),
        partition: record["partition"].as_u64().unwrap_or(0) as u32,
        offset: record["offset"].as_u64().unwrap(),
        timestamp: record["timestamp"].as_i64().unwrap(),
        key_size: record["key_size"].as_u64().map(|size| size as usize),
        value: value.as_deref(),
    });
}

#[test]
fn hashes_match() {
    for record in vectors("hashes.json")["records"].as_array().unwrap() {
        let (session, _) = session(15_000);
        enter(&session, record);
        let entry = &receipts(&session)[1].topics[0].entries[0];
        let found = [entry.places, entry.positions, entry.content.unwrap()].map(|hash| format!("{hash:016x}"));
        assert_eq!(found, ["place", "position", "content"].map(|key| record[key].as_str().unwrap()));
    }
}

#[test]
fn whole_receipts_match() {
    for vector in vectors("receipts.json").as_array().unwrap() {
        let number = |key: &str| vector["envelope"][key].as_u64().unwrap();
        let text = |key: &str| vector["envelope"][key].as_str().unwrap().to_owned();
        let is = |key: &str| vector["envelope"][key] == true;
        let envelope = Receipt {
            version: number("version") as u32,
            session: hex::decode(text("session")).unwrap(),
            role: number("role") as i32,
            client_id: text("client_id"),
            group_id: text("group_id"),
            interval_ms: number("interval_ms") as u32,
            window_ms: number("window_ms") as u32,
            read_committed: is("read_committed"),
            starts_at_latest: is("starts_at_latest"),
            idempotent: is("idempotent"),
            transactional: is("transactional"),
            ..Receipt::default()
        };
        let dial = FakeClock::default();
        dial.set(number("started_at") as i64);
        let session = Session::new(envelope, "receipts", dial.clone());
        session.next(Duration::ZERO).expect("the hello");
        for record in vector["records"].as_array().unwrap() {
            dial.set(record["received_at"].as_i64().unwrap());
            enter(&session, record);
        }
        for commit in vector["commits"].as_array().unwrap() {
            let [partition, offset] = ["partition", "offset"].map(|key| commit[key].as_u64().unwrap());
            session.committed(commit["topic"].as_str().unwrap().as_bytes(), partition as u32, offset);
        }
        session.close();

        // A vector does not tell the history that these come from.
        let span = session.next(Duration::ZERO).unwrap();
        let mut receipt = Receipt {
            kind: number("kind") as i32,
            sequence: number("sequence"),
            covers_from: number("covers_from"),
            covers_until: number("covers_until"),
            unrecorded: number("unrecorded"),
            ..session.receipt(span, &text("cluster_id"), number("dropped_receipts"))
        };
        if vector["with_content"] == false {
            receipt.topics.iter_mut().flat_map(|topic| &mut topic.entries).for_each(|entry| entry.content = None);
        }
        assert_eq!(hex::encode(receipt.to_bytes()), vector["hex"], "{}", vector["name"]);
    }
}
