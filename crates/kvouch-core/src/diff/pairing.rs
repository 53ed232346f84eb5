//! What a join learns: which record is the copy of which, and which records have no counterpart.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::entry::{EntryClass, IdentityFilter, JoinEntry};
use super::key_order::{self, KeyPlaces, KeyedCopy};
use super::order::Pair;
use super::{Side, Sides};
use crate::log::Period;
use crate::spill::{Sorter, Spill};
use crate::{Offset, Timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Fault {
    /// A record of the source that the target lacks.
    Uncopied,
    Undecided,
    CopiedUndecided,
    Altered,
    HeadersLost,
    RolledBack,
    KeySplit,
    CopiedLate,
    Skipped,
    ReadAgain,
    /// A further copy of a record.
    Surplus,
    CopyOfAborted,
    /// A record of the target whose identity already has its copy, and whose content differs.
    ConflictingContent,
    /// A record of the target whose source was not found.
    Sourceless,
}

/// A record that the join could not pair cleanly. `explain` decides what that means.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Discrepancy {
    pub side: Side,
    pub partition: u32,
    pub fault: Fault,
    pub offset: Offset,
    pub at: Option<Timestamp>,
    pub bytes: u32,
    pub gap: u16,
}

/// How well a pairing is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    /// The copy may be that of another record with the same content.
    Ambiguous,
    /// The pair shows how far the copy has got, but can't be used to check the order.
    Reached,
    Exact,
}

/// How far the copy of one source partition has got.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Reach {
    /// The last record that is surely copied.
    pub passed: Option<Offset>,
    /// The last record that may be copied, and the first that the moving group would read on the target.
    pub furthest: Option<Offset>,
    pub resumes_at: Option<Offset>,
}

pub(super) type Firsts = HashMap<(u32, u32), Sides<Offset>>;

fn note_first(firsts: &mut Firsts, partitions: (u32, u32), source: Offset, target: Offset) {
    let first = firsts.entry(partitions).or_insert(Sides { source, target });
    *first = Sides { source: first.source.min(source), target: first.target.min(target) };
}

pub(super) struct Pairing {
    pub discrepancies: Sorter<Discrepancy>,
    pub pairs: Sorter<Pair>,
    keyed: Sorter<KeyedCopy>,
    pub key_places: KeyPlaces,
    /// The number of keys that were left out, since compaction has overtaken the comparison.
    pub overtaken_keys: u64,
    pub reach: Vec<Reach>,
    /// For each source and target partition, the first offsets that are paired.
    pub firsts: Firsts,
    /// Like `firsts`, but only among records whose content is equally frequent on both sides.
    pub sure_firsts: Firsts,
    /// For each partition, the first offset of the part that both sides retain, if an earlier round has found it.
    pub heads: Sides<Vec<Option<Offset>>>,
    /// Whether some content is on both sides, but more often on one.
    pub has_uneven_repeats: bool,
    pub sought_identities: IdentityFilter,
    pub oldest_sought: Option<Option<Timestamp>>,
    pub paired: u64,
    pub moved: u64,
    pub restamped: u64,
    /// The number of records that a replay wrote to the target, and how many of those stand in for a missing copy.
    pub replayed: u64,
    pub filled: u64,
    /// Whether the source holds one identity more than once.
    pub has_repeated_identity: bool,
    /// Each source partition's first record in the period.
    pub firsts_in_period: Vec<Option<Offset>>,
    /// The faulty records that were written in the period and are stamped before it: their number, and the earliest stamp.
    pub backfilled: Option<(u64, Timestamp)>,
    period: Period,
    /// The moving group's commit on each partition. Empty unless a cut-over is checked.
    commits: Sides<Vec<Option<Offset>>>,
}

impl Pairing {
    pub fn new(spill: &Spill, partitions: usize, period: Period, commits: Sides<Vec<Option<Offset>>>) -> Self {
        Self {
            discrepancies: spill.sorter(),
            pairs: spill.sorter(),
            keyed: spill.sorter(),
            key_places: KeyPlaces::default(),
            overtaken_keys: 0,
            reach: vec![Reach::default(); partitions],
            firsts: HashMap::default(),
            sure_firsts: HashMap::default(),
            heads: Sides::default(),
            has_uneven_repeats: false,
            sought_identities: IdentityFilter::default(),
            oldest_sought: None,
            paired: 0,
            moved: 0,
            restamped: 0,
            replayed: 0,
            filled: 0,
            has_repeated_identity: false,
            firsts_in_period: Vec::new(),
            backfilled: None,
            period,
            commits,
        }
    }

    pub fn in_period(&self, entry: &JoinEntry) -> bool {
        self.period.holds(entry.at)
    }

    /// Whether the group would read this record of the target.
    pub fn is_unread(&self, target: &JoinEntry) -> bool {
        self.commit(Side::Target, target.partition).is_some_and(|commit| target.offset >= commit)
    }

    /// Notes a fault of a source record, unless the record is outside the period.
    pub fn mark_source(&mut self, entry: &JoinEntry, fault: Fault) {
        if self.in_period(entry) {
            self.mark(Side::Source, entry, fault);
        } else if let Some(at) = entry.at.filter(|at| self.is_backfilled(entry, *at)) {
            self.backfilled = Some(self.backfilled.map_or((1, at), |(count, earliest)| (count + 1, earliest.min(at))));
        }
    }

    fn is_backfilled(&self, source: &JoinEntry, at: Timestamp) -> bool {
        let first = self.firsts_in_period.get(source.partition as usize).copied().flatten();
        self.period.is_long_before(at) && first.is_some_and(|first| source.offset > first)
    }

    /// Notes a source record for which no copy is left.
    pub fn uncopied(&mut self, source: &JoinEntry) {
        match source.class {
            EntryClass::Committed => self.mark_source(source, Fault::Uncopied),
            EntryClass::Undecided => self.mark_source(source, Fault::Undecided),
            _ => {}
        }
    }

    pub fn sourceless(&mut self, target: &JoinEntry) {
        self.seek(target);
        self.mark(Side::Target, target, Fault::Sourceless);
    }

    /// Notes a target record whose source may be among the records that this round has not read.
    pub fn seek(&mut self, target: &JoinEntry) {
        self.sought_identities.insert(target.identity);
        self.oldest_sought = Some(self.oldest_sought.map_or(target.at, |oldest| oldest.min(target.at)));
    }

    pub fn is_in_head(&self, side: Side, entry: &JoinEntry) -> bool {
        self.heads[side].get(entry.partition as usize).is_some_and(|head| Some(entry.offset) < *head)
    }

    pub fn note_sure_pair(&mut self, source: &JoinEntry, target: &JoinEntry) {
        note_first(&mut self.sure_firsts, (source.partition, target.partition), source.offset, target.offset);
    }

    pub fn mark(&mut self, side: Side, entry: &JoinEntry, fault: Fault) {
        let JoinEntry { partition, offset, at, bytes, gap, .. } = *entry;
        self.discrepancies.push(Discrepancy { side, partition, fault, offset, at, bytes, gap });
    }

    /// Notes a record and its copy. `unread` says whether the moving group would read any copy of the record.
    pub fn pair(&mut self, source: &JoinEntry, target: &JoinEntry, certainty: Certainty, unread: bool) {
        match source.class {
            EntryClass::GivenUp => return self.mark_source(source, Fault::CopiedLate),
            EntryClass::Undecided => self.mark_source(source, Fault::CopiedUndecided),
            _ => {}
        }
        self.paired += 1;
        self.moved += u64::from(source.partition != target.partition);
        self.restamped += u64::from(source.at != target.at);
        if source.content != target.content {
            self.seek(target);
            self.mark_source(source, Fault::Altered);
        }
        self.judge_cut_over(source, target, unread);
        let pair = Pair {
            partitions: (source.partition, target.partition),
            source: source.offset,
            target: target.offset,
            gaps: (source.gap, target.gap),
            in_period: self.in_period(source),
        };
        self.place(pair, certainty, unread);
        if source.key != 0 && certainty == Certainty::Exact {
            let JoinEntry { key, partition, offset, gap, .. } = *source;
            self.keyed.push(KeyedCopy {
                key,
                partition,
                offset,
                target_partition: target.partition,
                gap,
                in_period: pair.in_period,
            });
        }
    }

    /// Call it after the join. `earlier` is what a server's earlier comparisons have found.
    pub fn check_key_order(&mut self, earlier: &KeyPlaces, may_move_later: bool) {
        if self.moved > 0 || may_move_later || !earlier.is_empty() {
            self.key_places = earlier.clone();
            key_order::check(
                self.keyed.sorted(),
                &mut self.key_places,
                |KeyedCopy { partition, offset, gap, .. }| {
                    let (side, fault) = (Side::Source, Fault::KeySplit);
                    self.discrepancies.push(Discrepancy { side, partition, fault, offset, at: None, bytes: 0, gap });
                },
            );
        }
    }

    /// Notes that a replay has made up for a missing copy. That says nothing of the mirror or its progress.
    pub fn fill(&mut self, source: &JoinEntry, replayed: &JoinEntry) {
        self.filled += 1;
        self.judge_cut_over(source, replayed, self.is_unread(replayed));
    }

    /// Notes a record that the moving group would skip or read again. The period is ignored, since commits are nearly
    /// always in the last minutes.
    fn judge_cut_over(&mut self, source: &JoinEntry, target: &JoinEntry, unread: bool) {
        let commits = self.commit(Side::Source, source.partition).zip(self.commit(Side::Target, target.partition));
        match commits.map(|(commit, _)| (source.offset >= commit, unread)) {
            Some((true, false)) => self.mark(Side::Source, source, Fault::Skipped),
            Some((false, true)) => self.mark(Side::Source, source, Fault::ReadAgain),
            _ => {}
        }
    }

    /// Notes a pair that equal windows prove, without its records having been joined.
    pub fn anchor(&mut self, partition: u32, Sides { source, target }: Sides<Offset>) {
        let unread = self.commit(Side::Target, partition).is_some_and(|commit| target >= commit);
        let pair = Pair { partitions: (partition, partition), source, target, gaps: (0, 0), in_period: true };
        self.place(pair, Certainty::Exact, unread);
    }

    fn place(&mut self, pair: Pair, certainty: Certainty, unread: bool) {
        let (source, target) = (pair.source, pair.target);
        note_first(&mut self.firsts, pair.partitions, source, target);
        let reach = &mut self.reach[pair.partitions.0 as usize];
        reach.furthest = reach.furthest.max(Some(source));
        if unread {
            reach.resumes_at = Some(reach.resumes_at.map_or(source, |first| first.min(source)));
        }
        if certainty >= Certainty::Reached {
            reach.passed = reach.passed.max(Some(source));
        }
        if certainty == Certainty::Exact {
            self.pairs.push(pair);
        }
    }

    fn commit(&self, side: Side, partition: u32) -> Option<Offset> {
        *self.commits[side].get(partition as usize)?
    }
}
