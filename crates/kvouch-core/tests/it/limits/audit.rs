//! Receipts, and what a single audit holds.

use std::sync::Arc;

use kvouch_core::audit::receipt::{Entry, PRODUCER, REPORT, Receipt, Topic, VERSION};
use kvouch_core::audit::{Audit, AuditParams, Log, RecordState, TopicReceipts, Writer};
use kvouch_core::finding::OffsetCounts;
use kvouch_core::log::{Bounds, Period};
use kvouch_core::spill::Spill;
use kvouch_core::{Offset, Timestamp};
use kvouch_testbed::capped;

use crate::disk::MemoryDisk;

/// A producer's receipt with `runs` runs of `length` offsets each.
pub fn receipt(session: u128, runs: usize, length: u64) -> Receipt {
    let entry = Entry { count: runs as u64 * length, runs: [0, length].repeat(runs), ..Entry::default() };
    let topics =
        Vec::from_iter((runs > 0).then(|| Topic { name: "orders".into(), entries: vec![entry], ..Topic::default() }));
    let session = session.to_be_bytes().into();
    Receipt { version: VERSION, session, kind: REPORT, role: PRODUCER, topics, ..Receipt::default() }
}

pub fn log(end: u64) -> Log {
    let end = Offset::new(end);
    let bounds = Ok(Bounds { start: Offset::ZERO, last_stable: end, high_watermark: end });
    Log { bounds, log_end: Some(end), first_at: None, read_from: Offset::ZERO, leadership: Default::default() }
}

/// Gives each record a leader epoch of its own, so that each is an offset run.
pub fn writer(offset: u64) -> Writer {
    Writer { leader_epoch: offset as i32, producer_id: -1 }
}

fn evidence(receipts: impl Iterator<Item = Receipt>) -> TopicReceipts {
    let mut evidence = TopicReceipts::new("orders".into(), None, Period::default());
    receipts.for_each(|receipt| evidence.add(Some(receipt)));
    evidence
}

fn failure(evidence: TopicReceipts, offset_runs: u64) -> String {
    let (now, period) = (Timestamp::EPOCH, Period::default());
    let params = AuditParams { now, period, window_millis: 15_000, latency_objective_millis: None };
    let mut audit = Audit::new(params, evidence, Vec::new(), vec![log(offset_runs)]).unwrap();
    let mut builder = audit.run_builder(&audit.reads()[0]);
    (0..offset_runs)
        .for_each(|offset| builder.add(Offset::new(offset), 0, writer(offset), RecordState::Committed, None, None));
    audit.add_runs(0, builder, OffsetCounts::default(), None);
    audit.judge(std::iter::empty(), &Spill::new(Arc::new(MemoryDisk::default()))).err().unwrap().to_string()
}

#[test]
fn a_receipt_beyond_2_mib_or_with_a_name_beyond_1024_bytes_is_garbage() {
    capped(32, || {
        for (more, is_read) in [(0, true), (1, false)] {
            let padded = |bytes: usize| {
                let topics = vec![Topic { name: "t".repeat(bytes), ..Topic::default() }];
                Receipt { topics, ..receipt(0, 0, 0) }.to_bytes()
            };
            let large = padded((2 << 20) + more - (padded(2_000_000).len() - 2_000_000));
            assert_eq!((large.len(), Receipt::parse(&large).is_some()), ((2 << 20) + more, is_read));
            let (name, plain) = (|| "n".repeat(1024 + more), || receipt(0, 0, 0));
            for named in [
                Receipt { client_id: name(), ..plain() },
                Receipt { group_id: name(), ..plain() },
                Receipt { cluster_id: name(), ..plain() },
            ] {
                assert_eq!(Receipt::parse(&named.to_bytes()).is_some(), is_read);
            }
        }
    });
}

#[test]
fn an_audit_fails_beyond_500_000_sessions() {
    capped(512, || {
        let mut evidence = evidence((0..500_000).map(|session| receipt(session, 0, 0)));
        assert!(evidence.check().is_ok());
        evidence.add(Some(receipt(500_000, 0, 0)));
        assert!(evidence.check().unwrap_err().to_string().contains("more than 500,000 sessions"));
    });
}

#[test]
fn an_audit_fails_beyond_4_000_000_offset_runs() {
    capped(1088, || {
        assert!(failure(evidence(std::iter::empty()), 4_000_001).contains("more than 4,000,000 stretches"))
    });
}

#[test]
fn an_audit_fails_beyond_30_000_000_overlaps() {
    capped(512, || {
        let evidence = evidence((0..5001).map(|session| receipt(session, 1, 6000)));
        assert!(failure(evidence, 6000).contains("more than 30,000,000 overlaps"));
    });
}
