//! Logs in memory, and a driver that reads them as the engine reads Kafka.

use std::collections::BTreeSet;

use kvouch_core::diff::*;
use kvouch_core::finding::OffsetCounts;
use kvouch_core::lag::Commit;
use kvouch_core::log::{Bounds, Period, Read};
use kvouch_core::{Offset, Timestamp};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::disk::small_spill;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Event {
    pub id: u64,
    pub content: u64,
    pub millis: i64,
    pub aborted: bool,
    pub replay: Option<u64>,
}

/// Times count from a recent day, since a timestamp in 1970 is not believed.
pub fn timestamp(millis: i64) -> Timestamp {
    Timestamp::from_millis(1_800_000_000_000 + millis)
}

pub fn event(id: u64, second: i64) -> Event {
    Event { id, content: id, millis: second * 1000, aborted: false, replay: None }
}

/// An offset without an event holds a marker.
#[derive(Debug, Clone, Default)]
pub struct Partition {
    pub start: u64,
    pub offsets: Vec<Option<Event>>,
    pub last_stable: Option<u64>,
    pub commit: Option<u64>,
    pub unreadable: bool,
}

impl Partition {
    pub fn of(events: impl IntoIterator<Item = Event>) -> Self {
        Self { offsets: events.into_iter().map(Some).collect(), ..Self::default() }
    }

    pub fn committed(&self) -> impl Iterator<Item = (u64, Event)> {
        let events =
            (0..).zip(&self.offsets).skip(self.start as usize).filter_map(|(offset, event)| Some((offset, (*event)?)));
        events.filter(|(_, event)| !event.aborted)
    }

    fn first_from(&self, at: Timestamp) -> Offset {
        let found = self.committed().find(|(_, event)| timestamp(event.millis) >= at);
        Offset::new(found.map_or(self.offsets.len() as u64, |(offset, _)| offset))
    }

    fn read(
        &self,
        offsets: std::ops::Range<Offset>,
        undecided: bool,
        mut visit: impl FnMut(Offset, Event),
    ) -> OffsetCounts {
        let mut scanned = OffsetCounts::default();
        assert!(offsets.start.get() >= self.start, "deleted offsets were asked for");
        for offset in offsets.start.get()..offsets.end.get() {
            match self.offsets[offset as usize].map(|event| Event { aborted: event.aborted && !undecided, ..event }) {
                Some(event) => {
                    *if event.aborted { &mut scanned.aborted } else { &mut scanned.records } += 1;
                    visit(Offset::new(offset), event);
                }
                None => scanned.markers += 1,
            }
        }
        scanned
    }
}

pub type Topics = Sides<Vec<Partition>>;

pub fn params(second: i64) -> DiffParams {
    let now = timestamp(second * 1000);
    DiffParams {
        now,
        grace_seconds: 300.0,
        period: Period::default(),
        by_key: Some(false),
        restamps: false,
        cut_over: false,
    }
}

pub fn logs_of(topics: &Topics, params: &DiffParams) -> Sides<Vec<Log>> {
    let log = |partition: &Partition| {
        let [start, high_watermark] = [partition.start, partition.offsets.len() as u64].map(Offset::new);
        Log {
            leadership: Default::default(),
            bounds: Ok(Bounds {
                start,
                last_stable: partition.last_stable.map_or(high_watermark, Offset::new),
                high_watermark,
            }),
            first_at: partition.committed().next().map(|(_, event)| timestamp(event.millis)),
            read_from: params
                .period
                .since
                .map_or(Offset::ZERO, |since| partition.first_from(since.plus(-params.grace_seconds))),
            commit: partition.commit.map_or(Commit::Never, |commit| Commit::At(Offset::new(commit))),
        }
    };
    Sides::from_fn(|side| topics[side].iter().map(log).collect())
}

/// Runs a comparison with so little memory that nearly everything spills, and with each read cut in two.
pub fn compare(topics: &Topics, params: DiffParams, earlier: Option<&Progress>) -> ComparisonResult {
    let spill = small_spill();
    let mut comparison = Comparison::new(params, logs_of(topics, &params), earlier, spill);
    let halves = |reads: Sides<Vec<Read>>| {
        Side::BOTH.into_iter().flat_map(move |side| {
            reads[side].clone().into_iter().flat_map(move |read| {
                let middle = read.offsets.start.plus(read.offsets.end.past(read.offsets.start) / (2 + side as u64));
                [read.offsets.start..middle, middle..read.offsets.end]
                    .map(|offsets| (side, Read { offsets, ..read.clone() }))
            })
        })
    };
    let at = |event: Event| Some(timestamp(event.millis));
    if let Some(reads) = comparison.begin_survey() {
        for (side, read) in halves(reads) {
            let (partition, mut digest) = (&topics[side][read.partition], comparison.digest(read.partition));
            let scanned = partition.read(read.offsets, false, |offset, event| {
                if !event.aborted {
                    digest.add(offset, at(event), xxh3_128(&[event.id, event.content].map(u64::to_le_bytes).concat()));
                }
            });
            comparison.add_digest(side, read.partition, digest, scanned);
            if partition.unreadable {
                comparison.fail(side, read.partition, "it is broken".into());
            }
        }
        comparison.end_survey();
    }
    for _ in 0..12 {
        for (side, read) in halves(comparison.begin_round()) {
            let (partition, mut collector) = (&topics[side][read.partition], comparison.collector(side, &read));
            let scanned = partition.read(read.offsets, read.undecided, |offset, event| {
                let [identity, content] = [event.id, event.content].map(|number| xxh3_64(&number.to_le_bytes()));
                collector.add(offset, at(event), 100, event.aborted, || RecordHashes {
                    identity,
                    content,
                    tombstone: false,
                    replay: event.replay,
                    ..RecordHashes::default()
                });
            });
            comparison.add_collected(collector, scanned);
            if partition.unreadable {
                comparison.fail(side, read.partition, "it is broken".into());
            }
        }
        match comparison.end_round().unwrap() {
            NextStep::Again => {}
            NextStep::LookBack(at) => {
                comparison.look_back(topics.source.iter().map(|one| one.first_from(at)).collect())
            }
            NextStep::Done(outcome) => return *outcome,
        }
    }
    panic!("the rounds do not end");
}

/// Each record that the findings name: its kind, partition and offset.
pub fn named(topics: &Topics, findings: impl Iterator<Item = Finding>) -> BTreeSet<(&'static str, usize, u64)> {
    let mut named = BTreeSet::new();
    for Finding { kind, side, range, count, .. } in findings {
        let partition = range.partition as usize;
        let records = topics[side][partition]
            .committed()
            .filter(|(offset, _)| (range.from.get()..=range.to.get()).contains(offset));
        let before = named.len();
        named.extend(records.map(|(offset, _)| (kind.name(), partition, offset)));
        assert_eq!((named.len() - before) as u64, count, "the count of {kind:?} {range}");
    }
    named
}

/// The findings as text, such as "missing 0:3-5", each with its cause if it has one.
pub fn brief(findings: impl IntoIterator<Item = Finding>) -> String {
    let one = |Finding { kind, cause, range, .. }| {
        let cause = cause.map(|cause| format!(" {}", cause.name())).unwrap_or_default();
        format!("{} {}:{}-{}{cause}", kind.name(), range.partition, range.from, range.to)
    };
    findings.into_iter().map(one).collect::<Vec<_>>().join(", ")
}
