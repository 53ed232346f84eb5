//! A log with its clients, which remembers what really happened.

use std::collections::{BTreeMap, BTreeSet};

use kvouch_core::audit::receipt::{CONSUMER, GOODBYE, HELLO, PRODUCER, REPORT, Receipt, VERSION};
use kvouch_core::audit::*;
use kvouch_core::finding::OffsetCounts;
use kvouch_core::log::{Bounds, Period};
use kvouch_core::{Offset, Timestamp};

use super::client::{HandledRecord, receipt};
use crate::disk::small_spill;

pub const STEP_MILLIS: i64 = 4000;

#[derive(Debug, Clone, Copy)]
pub enum Step {
    Write(u64),
    Abort(u64),
    Read(u64),
    Skip(u64),
    Rewind(u64),
    /// The flag says whether the receipt is dropped.
    Report(bool),
    HandOver(bool),
}

#[derive(Debug, Clone, Copy)]
pub struct Logged {
    pub timestamp: i64,
    pub aborted: bool,
    pub writer: Writer,
}

pub struct Session {
    pub envelope: Receipt,
    seen: Vec<HandledRecord>,
}

#[derive(Default)]
pub struct World {
    pub now: i64,
    /// The record at each offset. None stands for a transaction marker.
    pub log: Vec<Option<Logged>>,
    pub start: u64,
    pub writer: Writer,
    pub commit: Option<u64>,
    pub roster: Option<Roster>,
    /// After each step: the time, the end of the log, and the commit.
    pub history: Vec<(i64, u64, u64)>,
    pub latency_objective_millis: Option<i64>,
    pub receipts: Vec<Receipt>,
    pub dropped: usize,
    pub sessions: u8,
    /// The offsets that were really received, how often delivered receipts report each, and the offsets jumped over.
    pub received: BTreeSet<u64>,
    pub reported: BTreeMap<u64, usize>,
    pub jumped: BTreeSet<u64>,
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

    pub fn open(&mut self, role: i32) -> Session {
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

    pub fn send(&mut self, session: &mut Session, kind: i32, is_dropped: bool) {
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

    fn seen(&self, offset: u64, received_at: Option<i64>) -> HandledRecord {
        let (timestamp, value) = (self.log[offset as usize].unwrap().timestamp, Some(vec![7; 10]));
        HandledRecord { topic: "orders".into(), partition: 0, offset, timestamp, key_size: None, value, received_at }
    }

    pub fn write(&mut self, producer: Option<&mut Session>, count: u64, aborted: bool) {
        let first = self.log.len() as u64;
        self.log
            .extend((0..count as i64).map(|index| {
                Some(Logged { timestamp: self.now - count as i64 + index, aborted, writer: self.writer })
            }));
        producer
            .into_iter()
            .for_each(|one| one.seen.extend((first..first + count).map(|offset| self.seen(offset, None))));
        self.log.extend(aborted.then_some(None));
    }

    pub fn read(&mut self, consumer: &mut Session, offsets: std::ops::Range<u64>) {
        consumer.seen.extend(offsets.map(|offset| self.seen(offset, Some(self.now))));
    }

    pub fn committed(&self) -> impl Iterator<Item = u64> {
        (0..)
            .zip(&self.log)
            .filter(|(_, record)| record.is_some_and(|record| !record.aborted))
            .map(|(offset, _)| offset)
    }

    pub fn play(steps: &[Step]) -> Self {
        let mut world = Self { now: 1_800_001_000_000, ..Self::default() };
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
            world.history.push((world.now, world.log.len() as u64, position));
        }
        world.now += STEP_MILLIS;
        [&mut producer, &mut consumer].into_iter().for_each(|session| world.send(session, GOODBYE, false));
        Self { commit: Some(position), ..world }
    }
}

/// The receipts as an audit may read them: shuffled, and with some twice.
pub fn delivered(world: &World, seed: u64) -> Vec<Vec<u8>> {
    let mut all: Vec<Vec<u8>> =
        world.receipts.iter().chain(world.receipts.iter().step_by(3)).map(Receipt::to_bytes).collect();
    all.sort_by_cached_key(|bytes| xxhash_rust::xxh3::xxh3_64_with_seed(bytes, seed));
    all
}

pub fn audit(world: &World, receipts: &[Vec<u8>]) -> (Report, Vec<Finding>) {
    let mut evidence = TopicReceipts::new("orders".into(), None, Period::default());
    receipts.iter().for_each(|bytes| evidence.add(Receipt::parse(bytes)));
    let commits = world.commit.map(|commit| (0, GroupCommit { offset: Offset::new(commit), by_consumer: false }));
    let has_consumers = world.receipts.iter().any(|one| one.role == CONSUMER);
    let group = has_consumers.then(|| Group {
        id: "billing".into(),
        commits: commits.into_iter().collect(),
        roster: world.roster.clone(),
        ..Group::default()
    });
    let end = Offset::new(world.log.len() as u64);
    let bounds = Ok(Bounds { start: Offset::new(world.start), last_stable: end, high_watermark: end });
    let log =
        Log { bounds, log_end: Some(end), first_at: None, read_from: Offset::ZERO, leadership: Default::default() };
    let params = AuditParams {
        now: Timestamp::from_millis(world.now + 9_000_000),
        period: Period::default(),
        window_millis: 15_000,
        latency_objective_millis: world.latency_objective_millis,
    };
    let mut audit = Audit::new(params, evidence, Vec::from_iter(group), vec![log]).unwrap();
    for read in audit.reads() {
        let mut builder = audit.run_builder(&read);
        for (offset, record) in
            (0..).zip(&world.log).skip(world.start as usize).filter_map(|(offset, record)| Some((offset, (*record)?)))
        {
            builder.add(
                Offset::new(offset),
                record.timestamp,
                record.writer,
                RecordState::of(record.aborted, false),
                None,
                Some(&[7; 10]),
            );
        }
        audit.add_runs(
            0,
            builder,
            OffsetCounts {
                markers: world.log.iter().filter(|one| one.is_none()).count() as u64,
                ..OffsetCounts::default()
            },
            None,
        );
    }
    let (report, findings) = audit.judge(std::iter::empty(), &small_spill()).unwrap();
    (report, findings.collect())
}
