//! A continuous audit, which is stored and restored after each round, compared with a single audit of the whole log.

use std::collections::BTreeMap;

use kvouch_core::audit::continuous::{AuditRules, AuditState, AuditUpdate, Groups, Overview, WindowReport, WindowRow};
use kvouch_core::audit::receipt::{CONSUMER, GOODBYE, PRODUCER, REPORT, Receipt};
use kvouch_core::audit::{Group, GroupCommit, Log, RecordState};
use kvouch_core::finding::{Kind, OffsetCounts, Verdict, Weights};
use kvouch_core::log::Bounds;
use kvouch_core::{Offset, Text, Timestamp};
use proptest::prelude::*;

use super::simulation::step;
use super::world::{Session, World, audit, delivered};
use crate::disk::small_spill;

const HOUR: i64 = 3_600_000;

pub struct Server {
    checkpoint: Vec<u8>,
    rows: BTreeMap<(i64, Text), Vec<u8>>,
    records_read: u64,
    topic_id: &'static str,
    /// Where an open transaction begins.
    last_stable: u64,
    is_group_gone: bool,
    /// The group to audit. Each round sets its id and its commits.
    group: Group,
}

impl Server {
    fn new(now: i64) -> Self {
        let checkpoint = AuditState::new("orders".into(), Timestamp::from_millis(now)).to_bytes();
        Self {
            checkpoint,
            rows: BTreeMap::new(),
            records_read: 0,
            topic_id: "first",
            last_stable: u64::MAX - 1,
            is_group_gone: false,
            group: Group::default(),
        }
    }

    fn round(&mut self, world: &World, (now, end, commit): (i64, u64, u64), receipts: &[Receipt]) -> AuditUpdate {
        let settings = AuditRules {
            latency_objective_millis: None,
            weights: Weights::default(),
            retention_seconds: 3e6,
            since: None,
        };
        let mut state = AuditState::restore(&self.checkpoint).unwrap();
        state.inbox.add(0, receipts.iter().map(|one| (Offset::ZERO, one.to_bytes())).collect(), Offset::ZERO);
        let (start, end) = (Offset::new(world.start), Offset::new(end));
        let bounds = Ok(Bounds { start, last_stable: end.min(Offset::new(self.last_stable)), high_watermark: end });
        let log =
            Log { bounds, log_end: Some(end), first_at: None, read_from: Offset::ZERO, leadership: Default::default() };
        let commits = [(0, GroupCommit { offset: Offset::new(commit), by_consumer: false })].into();
        let group = Group { id: "billing".into(), commits, ..self.group.clone() };
        let mut round = state.plan(
            Timestamp::from_millis(now),
            (Some(self.topic_id.into()), vec![log]),
            Groups {
                chosen: vec![group],
                gone: Vec::from_iter(self.is_group_gone.then(|| "billing".into())),
                ..Groups::default()
            },
            false,
            &settings,
        );
        for read in round.reads() {
            let (mut builders, mut scanned) = (round.run_builders(&read), OffsetCounts::default());
            for offset in read.offsets.start.get()..read.offsets.end.get() {
                self.records_read += 1;
                match world.log[offset as usize] {
                    Some(one) => builders.add(
                        Offset::new(offset),
                        one.timestamp,
                        one.writer,
                        RecordState::of(one.aborted, false),
                        None,
                        Some(&[7; 10]),
                    ),
                    None => scanned.markers += 1,
                }
            }
            round.add_runs(0, builders, scanned, None);
        }
        let update = state.settle(round, &settings, &small_spill());
        let needed = update.windows.needs().into_iter().flat_map(|starts| self.stored(starts)).collect();
        for WindowRow { start_millis, client, bytes } in update.windows.apply(needed).unwrap() {
            match bytes.is_empty() {
                true => self.rows.remove(&(start_millis, client)),
                false => self.rows.insert((start_millis, client), bytes),
            };
        }
        self.checkpoint = state.to_bytes();
        update
    }

    fn stored(&self, starts: std::ops::Range<i64>) -> Vec<WindowRow> {
        let rows = self.rows.range((starts.start, Text::default())..(starts.end, Text::default()));
        rows.map(|((start, client), bytes)| WindowRow {
            start_millis: *start,
            client: client.clone(),
            bytes: bytes.clone(),
        })
        .collect()
    }

    pub fn overview(&self) -> Overview {
        AuditState::restore(&self.checkpoint).unwrap().overview(Timestamp::EPOCH, &Weights::default())
    }

    pub fn windows(&self) -> Vec<WindowReport> {
        self.overview().windows(self.stored(0..i64::MAX)).unwrap()
    }
}

proptest! {
    #![proptest_config(crate::seeded(600))]

    /// Some rounds are left out, and receipts come up to a minute and a half late.
    #[test]
    fn a_continuous_audit_ends_with_the_same_windows_as_a_single_audit(steps in prop::collection::vec((step(), any::<bool>()), 1..60), seed: u64) {
        let world = World::play(&steps.iter().map(|(step, _)| *step).collect::<Vec<_>>());
        let (mut server, mut on_the_way) = (Server::new(1_000_000), world.receipts.clone());
        let arrival = |one: &Receipt| one.covers_until as i64 + [0, 0, 9000, 90_000][xxhash_rust::xxh3::xxh3_64_with_seed(&one.to_bytes(), seed) as usize % 4];
        let last = [100_000, 9_000_000].map(|later| (world.now + later, world.log.len() as u64, world.commit.unwrap()));
        for moment in world.history.iter().zip(&steps).filter(|(_, (_, has_round))| *has_round).map(|(moment, _)| *moment).chain(last) {
            let come: Vec<Receipt> = on_the_way.extract_if(.., |one| arrival(one) <= moment.0).collect();
            server.round(&world, moment, &come);
        }
        let (report, _) = audit(&world, &delivered(&world, seed));
        prop_assert_eq!(server.overview().counts(), report.counts);
        let (windows, group) = (server.windows(), &report.groups["billing"]);
        let found: Vec<_> = windows.iter().map(|one| (one.start, one.log.logged, one.log.aborted, one.log.reported, &one.log.latency)).collect();
        prop_assert_eq!(found, report.windows.iter().map(|(start, one)| (*start, one.logged, one.aborted, one.produced, &one.latency)).collect::<Vec<_>>());
        let consumed = windows.iter().filter_map(|one| Some((one.start, &one.group.as_ref()?.1))).filter(|(_, own)| own.reported.is_some());
        prop_assert_eq!(consumed.map(|(start, own)| (start, (own.reported, own.latency.clone()))).collect::<BTreeMap<_, _>>(), group.windows.clone());
        for kind in Kind::ALL {
            prop_assert_eq!(windows.iter().map(|one| one.counts[kind]).sum::<u64>(), report.counts[kind]);
        }
    }
}

/// A producer and a consumer that report every 15 s, and a server.
pub struct LiveAudit {
    pub world: World,
    pub server: Server,
    producer: Session,
    pub consumer: Session,
    pub commit: u64,
}

impl LiveAudit {
    pub fn new() -> Self {
        let mut world = World { now: 10_000 * HOUR, ..World::default() };
        let [mut producer, mut consumer] = [PRODUCER, CONSUMER].map(|role| world.open(role));
        (producer.envelope.interval_ms, consumer.envelope.interval_ms) = (15_000, 15_000);
        world.receipts.iter_mut().for_each(|hello| hello.interval_ms = 15_000);
        Self { server: Server::new(world.now), world, producer, consumer, commit: 0 }
    }

    pub fn tick(&mut self, millis: i64, written: u64, read: u64) -> AuditUpdate {
        self.world.now += millis;
        self.world.write(Some(&mut self.producer), written, false);
        self.world.read(&mut self.consumer, self.commit..self.commit + read);
        self.commit += read;
        [&mut self.producer, &mut self.consumer]
            .into_iter()
            .for_each(|session| self.world.send(session, REPORT, false));
        let receipts = std::mem::take(&mut self.world.receipts);
        self.server.round(&self.world, (self.world.now, self.world.log.len() as u64, self.commit), &receipts)
    }

    /// Runs rounds without traffic, so that the audit catches up. Returns the kind of each alert that changed.
    pub fn idle_rounds(&mut self, rounds: usize) -> Vec<&'static str> {
        (0..rounds).flat_map(|_| self.tick(15_000, 0, 0).alerts).map(|alert| alert.kind.name()).collect()
    }

    pub fn found(&self) -> Vec<(Kind, u64)> {
        self.server.overview().counts().found().collect()
    }
}

#[test]
fn days_of_clean_traffic_are_read_once_and_do_not_grow_the_state() {
    let (mut live, mut sizes) = (LiveAudit::new(), Vec::new());
    for round in 0..4 * 24 * 20 {
        if round % 7 == 0 {
            live.world.send(&mut live.producer, GOODBYE, false);
            live.world.sessions %= 200;
            live.producer = live.world.open(PRODUCER);
        }
        assert!(live.tick(HOUR / 20, 10, 10).alerts.is_empty());
        sizes.push(live.server.checkpoint.len());
    }
    live.idle_rounds(5);
    let (records, windows) = (live.world.log.len() as u64, live.server.windows());
    assert_eq!((live.server.records_read, live.server.overview().verdict()), (records, Verdict::Holds));
    assert!(sizes[sizes.len() - 1] < sizes[100] * 3 / 2, "from {} to {} bytes", sizes[100], sizes[sizes.len() - 1]);
    assert_eq!(windows.iter().filter_map(|one| one.group.as_ref()?.1.reported).sum::<u64>(), records);
    assert!(windows.iter().all(|one| one.verdict == Verdict::Holds));
    assert_eq!(windows.len(), 2 * 24 * 4 + 2 * 24 * 20 + 1 - 1, "those of the first two days are merged");
}

#[test]
fn a_group_that_lags_is_pending_in_every_window_and_does_not_grow_the_state() {
    let mut live = LiveAudit::new();
    live.tick(15_000, 10, 10);
    let sizes: Vec<usize> = (0..600).map(|_| (live.tick(15_000, 10, 0), live.server.checkpoint.len()).1).collect();
    live.idle_rounds(3);
    assert!(sizes[599] < sizes[100] * 11 / 10);
    assert_eq!(live.server.windows().iter().map(|one| one.counts[Kind::Pending]).sum::<u64>(), 6000);
    assert!(live.server.windows().iter().skip(1).all(|one| one.verdict == Verdict::Inconclusive));
    (0..12).for_each(|_| drop(live.tick(15_000, 0, 500)));
    assert_eq!((live.found(), live.server.overview().verdict()), (Vec::new(), Verdict::Holds));
    assert!(live.server.windows().iter().all(|one| one.verdict == Verdict::Holds));
}

#[test]
fn a_skip_pages_once_and_a_rewind_corrects_its_window() {
    let mut live = LiveAudit::new();
    live.tick(15_000, 30, 10);
    live.commit += 5;
    live.tick(15_000, 0, 15);
    assert_eq!((live.idle_rounds(8), live.found()), (vec!["delivery_violated"], vec![(Kind::Skipped, 5)]));
    live.commit = 8;
    live.tick(15_000, 0, 22);
    assert_eq!((live.idle_rounds(2), live.found()), (vec![], vec![(Kind::Redelivered, 17)]));
    assert_eq!(live.server.windows()[0].verdict, Verdict::Holds);
}

#[test]
fn a_skip_is_announced_once_though_the_group_is_unreadable_or_in_doubt_for_a_while() {
    let mut live = LiveAudit::new();
    live.tick(15_000, 30, 10);
    live.commit += 5;
    live.tick(15_000, 0, 15);
    assert_eq!((live.idle_rounds(300), live.found()), (vec!["delivery_violated"; 2], vec![(Kind::Skipped, 5)]));
    let unreadable = Group { problem: Some("no coordinator".into()), ..Group::default() };
    let joined = Group { members: vec!["before its hello".into()], ..Group::default() };
    for (group, meanwhile) in [(unreadable, Kind::Skipped), (joined, Kind::Unknown)] {
        live.server.group = group;
        assert_eq!((live.idle_rounds(2), live.found()), (vec![], vec![(meanwhile, 5)]));
        live.server.group = Group::default();
        assert_eq!((live.idle_rounds(2), live.found()), (vec![], vec![(Kind::Skipped, 5)]));
    }
}

#[test]
fn a_dropped_receipt_raises_a_ticket_only_after_a_wait() {
    let mut live = LiveAudit::new();
    live.tick(15_000, 30, 10);
    live.world.now += 15_000;
    live.world.read(&mut live.consumer, 10..20);
    live.world.send(&mut live.consumer, REPORT, true);
    live.commit = 20;
    live.tick(15_000, 0, 10);
    assert_eq!((live.idle_rounds(10), live.found()), (vec![], vec![(Kind::Unknown, 10)]));
    assert_eq!(live.idle_rounds(20), ["delivery_unknown"]);
}

#[test]
fn records_with_timestamps_out_of_range_share_one_window() {
    kvouch_testbed::capped(32, || {
        let mut live = LiveAudit::new();
        let now = live.world.now;
        for index in 0..2000 {
            live.world.now = if index % 2 == 0 { 2 + index * 1_000_000 } else { now + 2 * HOUR + index * 1_000_000 };
            live.world.write(Some(&mut live.producer), 1, false);
        }
        live.world.now = now;
        live.tick(15_000, 0, 2000);
        live.idle_rounds(3);
        let windows = live.server.windows();
        let [only] = &windows[..] else { panic!("there are {} windows", windows.len()) };
        assert_eq!(
            (only.end, only.log.logged, only.log.reported, only.verdict),
            (None, 2000, Some(2000), Verdict::Holds)
        );
    });
}

#[test]
fn records_that_are_deleted_while_a_group_stands_still_have_expired() {
    let mut live = LiveAudit::new();
    live.tick(15_000, 10, 10);
    (0..100).for_each(|_| drop(live.tick(15_000, 10, 0)));
    live.idle_rounds(3);
    live.world.start = 910;
    assert_eq!(live.idle_rounds(2), ["delivery_violated"]);
    live.commit = 910;
    live.tick(15_000, 0, 100);
    assert_eq!((live.idle_rounds(3), live.found()), (vec![], vec![(Kind::Expired, 900)]));
    assert!(live.server.windows().iter().filter(|one| one.verdict == Verdict::Holds).count() == 11);
}

#[test]
fn a_truncation_is_a_loss_and_a_new_topic_of_the_same_name_is_not() {
    for (topic_id, expected) in [("first", vec![(Kind::Lost, 12)]), ("second", vec![])] {
        let mut live = LiveAudit::new();
        live.tick(15_000, 30, 30);
        live.idle_rounds(3);
        live.world.log.truncate(18);
        (live.commit, live.server.topic_id) = (18, topic_id);
        live.idle_rounds(1);
        live.tick(15_000, 20, 20);
        live.idle_rounds(3);
        assert_eq!(live.found(), expected);
    }
}

#[test]
fn nothing_is_vouched_for_behind_an_open_transaction() {
    let mut live = LiveAudit::new();
    live.tick(15_000, 10, 10);
    live.idle_rounds(3);
    live.server.last_stable = 10;
    live.tick(15_000, 10, 10);
    let opened = live.world.now;
    assert_eq!(live.idle_rounds(30), ["audit_blind"]);
    let overview = live.server.overview();
    assert!(overview.verdict() == Verdict::Inconclusive && overview.audited_until.unwrap().millis() <= opened);
    live.server.last_stable = 20;
    live.idle_rounds(4);
    assert_eq!(
        (live.server.overview().verdict(), live.server.overview().log().unwrap().tally.logged),
        (Verdict::Holds, 20)
    );
}

#[test]
fn a_deleted_group_owes_nothing_and_records_without_any_receipts_are_not_vouched_for() {
    let mut live = LiveAudit::new();
    live.tick(15_000, 10, 10);
    [&mut live.producer, &mut live.consumer].into_iter().for_each(|session| live.world.send(session, GOODBYE, false));
    live.server.is_group_gone = true;
    let mut alerts = Vec::new();
    for _ in 0..30 {
        live.world.now += 15_000;
        live.world.write(None, 10, false);
        let (receipts, end) = (std::mem::take(&mut live.world.receipts), live.world.log.len() as u64);
        alerts.extend(
            live.server
                .round(&live.world, (live.world.now, end, 10), &receipts)
                .alerts
                .iter()
                .map(|alert| alert.kind.name()),
        );
        live.world.start = end - 10;
    }
    let overview = live.server.overview();
    assert_eq!((alerts, overview.clients.len(), overview.verdict()), (vec!["audit_blind"], 1, Verdict::Inconclusive));
}
