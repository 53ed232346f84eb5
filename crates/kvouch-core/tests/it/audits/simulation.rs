//! Clients that skip, rewind, hand over and lose records, with receipts that are reordered, repeated and dropped. The
//! reference keeps a set of offsets for everything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kvouch_core::audit::receipt::{CONSUMER, GOODBYE, HELLO, PRODUCER, REPORT, Receipt, VERSION};
use kvouch_core::audit::*;
use kvouch_core::copy::{Bounds, Period};
use kvouch_core::finding::{Census, Kind};
use kvouch_core::spill::Spill;
use kvouch_core::{Offset, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::client::{Seen, receipt};
use crate::copies::logs::Memory;

const STEP_MILLIS: i64 = 4000;

#[derive(Debug, Clone, Copy)]
enum Step {
    Write(u64),
    Abort(u64),
    Read(u64),
    Skip(u64),
    Rewind(u64),
    /// Each says whether the receipt is dropped.
    Report(bool),
    HandOver(bool),
}

#[derive(Debug, Clone, Copy)]
struct Logged {
    timestamp: i64,
    aborted: bool,
    epoch: i32,
}

struct Session {
    envelope: Receipt,
    seen: Vec<Seen>,
}

#[derive(Default)]
pub struct World {
    now: i64,
    /// None is a marker.
    log: Vec<Option<Logged>>,
    epoch: i32,
    commit: Option<u64>,
    pub receipts: Vec<Receipt>,
    dropped: usize,
    sessions: u8,
    /// The offsets that were really received, those that receipts which were not dropped tell of, and those jumped over.
    received: BTreeSet<u64>,
    reported: BTreeMap<u64, usize>,
    jumped: BTreeSet<u64>,
}

impl World {
    pub fn small() -> Self {
        Self::play(&[
            Step::Write(9),
            Step::Abort(2),
            Step::Write(3),
            Step::Read(4),
            Step::Report(false),
            Step::Skip(2),
            Step::Read(9),
        ])
    }

    fn open(&mut self, role: i32) -> Session {
        self.sessions += 1;
        let envelope = Receipt {
            version: VERSION,
            session: vec![self.sessions; 16],
            role,
            client_id: format!("client-{}", self.sessions),
            group_id: if role == CONSUMER { "billing".into() } else { String::new() },
            started_at: self.now as u64,
            covers_until: self.now as u64,
            interval_ms: 1_000_000,
            window_ms: 15_000,
            ..Receipt::default()
        };
        let mut session = Session { envelope, seen: Vec::new() };
        self.send(&mut session, HELLO, false);
        session
    }

    fn send(&mut self, session: &mut Session, kind: i32, is_dropped: bool) {
        let envelope = &mut session.envelope;
        (envelope.kind, envelope.covers_from, envelope.covers_until) = (kind, envelope.covers_until, self.now as u64);
        let seen = std::mem::take(&mut session.seen);
        self.dropped += usize::from(is_dropped);
        if !is_dropped {
            seen.iter()
                .filter(|_| envelope.role == CONSUMER)
                .for_each(|one| *self.reported.entry(one.offset).or_default() += 1);
            self.receipts.push(receipt(envelope.clone(), &seen, true));
        }
        envelope.sequence += 1;
    }

    fn seen(&self, offset: u64, received_at: Option<i64>) -> Seen {
        let (timestamp, value) = (self.log[offset as usize].unwrap().timestamp, Some(vec![7; 10]));
        Seen { topic: "orders".into(), partition: 0, offset, timestamp, key_size: None, value, received_at }
    }

    fn write(&mut self, producer: Option<&mut Session>, count: u64, aborted: bool) {
        let first = self.log.len() as u64;
        self.log.extend(
            (0..count as i64)
                .map(|index| Some(Logged { timestamp: self.now - count as i64 + index, aborted, epoch: self.epoch })),
        );
        producer
            .into_iter()
            .for_each(|one| one.seen.extend((first..first + count).map(|offset| self.seen(offset, None))));
        self.log.extend(aborted.then_some(None));
    }

    fn committed(&self) -> impl Iterator<Item = u64> {
        (0..)
            .zip(&self.log)
            .filter(|(_, record)| record.is_some_and(|record| !record.aborted))
            .map(|(offset, _)| offset)
    }

    fn play(steps: &[Step]) -> Self {
        let mut world = Self { now: 1_000_000, ..Self::default() };
        let (mut producer, mut consumer, mut position) = (world.open(PRODUCER), world.open(CONSUMER), 0);
        for step in steps {
            world.now += STEP_MILLIS;
            let ahead = |count: u64| {
                world.committed().filter(|offset| *offset >= position).take(count as usize).collect::<Vec<_>>()
            };
            match *step {
                Step::Write(count) | Step::Abort(count) => {
                    world.write(Some(&mut producer), count, matches!(step, Step::Abort(_)))
                }
                Step::Read(count) => ahead(count).into_iter().for_each(|offset| {
                    consumer.seen.push(world.seen(offset, Some(world.now)));
                    world.received.insert(offset);
                    position = offset + 1;
                }),
                Step::Skip(count) => ahead(count).into_iter().for_each(|offset| {
                    world.jumped.insert(offset);
                    position = offset + 1;
                }),
                Step::Rewind(count) => position = position.saturating_sub(count),
                Step::Report(is_dropped) => world.send(&mut consumer, REPORT, is_dropped),
                Step::HandOver(is_dropped) => {
                    world.send(&mut consumer, GOODBYE, is_dropped);
                    consumer = world.open(CONSUMER);
                }
            }
        }
        world.now += STEP_MILLIS;
        [&mut producer, &mut consumer].into_iter().for_each(|session| world.send(session, GOODBYE, false));
        Self { commit: Some(position), ..world }
    }
}

pub fn audit(world: &World, receipts: &[Vec<u8>]) -> (Report, Vec<Finding>) {
    let mut evidence = Evidence::new("orders".into(), None, Period::default());
    receipts.iter().for_each(|bytes| evidence.add(Receipt::parse(bytes)));
    let group = |commit| Group {
        id: "billing".into(),
        commits: [(0, GroupCommit { offset: Offset::new(commit), by_consumer: false })].into(),
        ..Group::default()
    };
    let end = Offset::new(world.log.len() as u64);
    let bounds = Ok(Bounds { start: Offset::ZERO, last_stable: end, high_watermark: end });
    let log = Log { bounds, log_end: Some(end), first_at: None, read_from: Offset::ZERO };
    let terms = Terms {
        now: Timestamp::from_millis(world.now + 9_000_000),
        period: Period::default(),
        window_millis: 15_000,
        latency_objective_millis: None,
    };
    let mut audit = Audit::new(terms, evidence, Vec::from_iter(world.commit.map(group)), vec![log]).unwrap();
    for read in audit.reads() {
        let mut tracer = audit.tracer(&read);
        for (offset, record) in (0..).zip(&world.log).filter_map(|(offset, record)| Some((offset, (*record)?))) {
            tracer.add(
                Offset::new(offset),
                Timestamp::from_wire(record.timestamp),
                record.epoch,
                record.aborted,
                None,
                Some(&[7; 10]),
            );
        }
        audit.add_traced(0, tracer, Census::default(), None);
    }
    let (report, findings) =
        audit.judge(std::iter::empty(), &Spill::with_room_for(32, Arc::new(Memory::default()))).unwrap();
    (report, findings.collect())
}

/// In another order, and with some twice.
fn delivered(world: &World, seed: u64) -> Vec<Vec<u8>> {
    let mut all: Vec<Vec<u8>> =
        world.receipts.iter().chain(world.receipts.iter().step_by(3)).map(Receipt::to_bytes).collect();
    all.sort_by_cached_key(|bytes| xxhash_rust::xxh3::xxh3_64_with_seed(bytes, seed));
    all
}

fn offsets(findings: &[Finding], kind: Kind) -> impl Iterator<Item = u64> {
    findings.iter().filter(move |one| one.kind == kind).flat_map(|one| one.range.from.get()..=one.range.to.get())
}

fn step() -> impl Strategy<Value = Step> {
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

#[test]
fn a_dropped_receipt_spoils_only_its_own_time() {
    use Step::*;
    let world = World::play(&[
        Write(30),
        Read(5),
        Report(false),
        Read(5),
        Report(true),
        Read(5),
        Report(false),
        Read(5),
        Skip(3),
        Read(7),
    ]);
    let found = audit(&world, &delivered(&world, 0))
        .1
        .into_iter()
        .map(|one| (one.kind, one.range.from.get(), one.range.to.get()));
    assert_eq!(found.collect::<Vec<_>>(), [(Kind::Unknown, 5, 9), (Kind::Skipped, 20, 22)]);
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn deliveries_agree_with_the_reference(steps in prop::collection::vec(step(), 1..50), seed: u64) {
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
            prop_assert_eq!((skipped, unknown.len()), (owed, 0));
        }
        prop_assert_eq!([Kind::Lost, Kind::Altered].map(|kind| report.counts[kind]), [0, 0]);
        prop_assert_eq!((report.census.records, report.produced().unwrap_or(0)), (records.len() as u64, records.len() as u64));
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
        world.epoch += 1;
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
