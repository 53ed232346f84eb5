//! Pairs each record with its copy.
//!
//! The join goes by content, and uses partitions and timestamps only to tell records with equal content apart. So one
//! path serves every kind of mirror, and a mirror setting that can't be read causes no false finding. A producer may
//! send the same content twice on purpose, so only a surplus over the source is a duplicate.

use std::iter::Peekable;

use super::entry::{Class, Entry, Kept};
use super::trace::{Certainty, Fault, Trace};
use super::{Side, Sides};
use crate::spill::{Queue, Sorted, Spill};

pub(super) type Streams = Sides<Peekable<Sorted<Entry>>>;

/// The least value of `key` among the two next entries.
pub(super) fn least<K: Ord>(streams: &mut Streams, key: impl Fn(&Entry) -> K) -> Option<K> {
    [streams.source.peek().map(&key), streams.target.peek().map(&key)].into_iter().flatten().min()
}

/// What has been seen so far of the identity that is being joined.
#[derive(Default)]
struct Kin {
    /// The number of the source's records that are not aborted.
    records: u64,
    /// The number of the source's aborted records that are not paired with a copy.
    aborted: u64,
    in_period: bool,
    /// Whether the moving group would read any of the target's records.
    unread: bool,
    /// The number of the target's records, and the content of the last source record seen.
    copies: u64,
    content: Option<u64>,
}

struct Join<'a> {
    trace: &'a mut Trace,
    kept: Kept,
    kin: Kin,
    /// The entries being paired, which are equal in everything that the mirror preserves.
    alike: Sides<Queue<Entry>>,
    /// The identity's entries that found no equal partner (`unlike`), and then none with the same content (`rest`). The
    /// target's are `Settled` if the source has their content.
    unlike: Sides<Queue<Entry>>,
    rest: Sides<Queue<Entry>>,
    /// The identity's records that a replay wrote to the target, sorted by content.
    replayed: Queue<Entry>,
}

pub(super) fn join(mut streams: Streams, kept: Kept, spill: &Spill, trace: &mut Trace) {
    let queues = || Sides::from_fn(|_| spill.queue());
    let mut join = Join {
        trace,
        kept,
        kin: Kin::default(),
        alike: queues(),
        unlike: queues(),
        rest: queues(),
        replayed: spill.queue(),
    };
    let likeness = |entry: &Entry| (entry.identity, entry.content, entry.lane, entry.stamp);
    let mut next = least(&mut streams, likeness);
    while let Some(key) = next {
        join.pair_alike(&mut streams, |entry| likeness(entry) == key);
        next = least(&mut streams, likeness);
        if next.is_none_or(|next| next.0 != key.0) {
            join.pair_unlike();
        }
    }
}

impl Join<'_> {
    fn pair_alike(&mut self, streams: &mut Streams, is_alike: impl Fn(&Entry) -> bool) {
        let (mut aborted, mut settled, mut unread) = (0, 0, false);
        while let Some(source) = streams.source.next_if(&is_alike) {
            self.kin.records += u64::from(!matches!(source.class, Class::Aborted | Class::CopiedAborted));
            self.kin.in_period |= self.trace.in_period(&source);
            self.kin.content = Some(source.content);
            aborted += u64::from(source.class == Class::Aborted);
            match source.class {
                Class::Settled => settled += 1,
                Class::CopiedUndecided => self.trace.mark_source(&source, Fault::CopiedUndecided),
                Class::CopiedAborted => self.trace.mark_source(&source, Fault::CopyOfAborted),
                _ => self.alike.source.push(source),
            }
        }
        while let Some(mut target) = streams.target.next_if(&is_alike) {
            if target.class == Class::Replayed {
                if self.has_content_of(&target, streams) {
                    self.replayed.push(target);
                    continue;
                }
                // The source has no such record, so the replay's headers do not excuse it.
                (target.class, self.trace.replayed) = (Class::Committed, self.trace.replayed.saturating_sub(1));
            }
            unread |= self.trace.is_unread(&target);
            self.alike.target.push(target);
        }
        self.kin.unread |= unread;
        self.kin.copies += self.alike.target.held();
        self.set_heads_aside(aborted);
        let (sources, targets) = (self.alike.source.held(), self.alike.target.held());
        self.trace.has_odd_twins |= sources != targets && sources.min(targets) > 0;
        // With as many on each side, in one partition, the first is the copy of the first, and so on.
        let in_step = sources == targets;
        let is_exact = sources == 1 || (in_step && self.kept.partitions);
        let certainty = if is_exact { Certainty::Exact } else { Certainty::OneOfTwins };
        let mut unexplained = 0;
        while let Some(source) = self.alike.source.next() {
            if source.class == Class::Aborted && !in_step {
                unexplained += 1;
                continue;
            }
            match self.alike.target.next() {
                Some(target) if source.class == Class::Aborted => self.mark_target(&target, Fault::CopyOfAborted),
                Some(target) => {
                    let unread = if sources - aborted == 1 { unread } else { self.trace.is_unread(&target) };
                    self.trace.pair(&source, &target, certainty, unread);
                    if in_step && !self.kept.timestamps {
                        self.trace.landmark(&source, &target);
                    }
                }
                None => self.unlike.source.push(source),
            }
        }
        while let Some(target) = self.alike.target.next() {
            if unexplained > 0 {
                unexplained -= 1;
                self.mark_target(&target, Fault::CopyOfAborted);
            } else if sources - aborted + settled > 0 {
                self.mark_target(&target, Fault::Surplus);
            } else {
                let has_origin = self.has_content_of(&target, streams);
                self.unlike
                    .target
                    .push(Entry { class: if has_origin { Class::Settled } else { target.class }, ..target });
            }
        }
        self.kin.aborted += unexplained;
    }

    /// Whether the source has this content, in any partition and with any timestamp.
    fn has_content_of(&self, target: &Entry, streams: &mut Streams) -> bool {
        let next = streams.source.peek().filter(|next| next.identity == target.identity).map(|next| next.content);
        [self.kin.content, next].contains(&Some(target.content))
    }

    /// Sets aside surplus records from the oldest part of one log, which the other side has deleted. Without timestamps
    /// to tell equal records apart, they would be paired with later ones, and shift all pairs.
    fn set_heads_aside(&mut self, aborted: u64) {
        while self.alike.target.held() > self.alike.source.held()
            && let Some(target) = self.alike.target.next_if(|target| self.trace.is_in_head(Side::Target, target))
        {
            self.trace.stray(&target);
        }
        while aborted == 0
            && self.alike.source.held() > self.alike.target.held()
            && let Some(source) = self.alike.source.next_if(|source| self.trace.is_in_head(Side::Source, source))
        {
            self.trace.uncopied(&source);
        }
    }

    fn pair_unlike(&mut self) {
        self.trace.has_twins |= self.kin.records + self.kin.aborted > 1 || self.kin.copies > 1;
        // Both queues are in the order of their content.
        let (mut source, mut target) = (self.unlike.source.next(), self.unlike.target.next());
        loop {
            match (source, target) {
                (None, None) => break,
                (Some(one), Some(other)) if one.content == other.content => {
                    self.pair_loosely(&one, &other);
                    (source, target) = (self.unlike.source.next(), self.unlike.target.next());
                }
                (Some(one), _) if target.is_none_or(|other| one.content < other.content) => {
                    self.rest.source.push(one);
                    source = self.unlike.source.next();
                }
                _ => {
                    target.into_iter().for_each(|other| self.rest.target.push(other));
                    target = self.unlike.target.next();
                }
            }
        }
        let mut altered_to = None;
        while let Some(target) = self.rest.target.next() {
            if self.kin.aborted > 0 {
                self.kin.aborted -= 1;
                self.mark_target(&target, Fault::CopyOfAborted);
            } else if let Some(source) = self.rest.source.next() {
                altered_to = Some(target.content);
                self.pair_loosely(&source, &target);
            } else if target.class == Class::Settled || altered_to == Some(target.content) {
                self.mark_target(&target, Fault::Surplus);
            } else if self.kin.records > 0 {
                self.trace.seek(&target);
                self.mark_target(&target, Fault::Impostor);
            } else {
                self.trace.stray(&target);
            }
        }
        for source in self.rest.source.by_ref() {
            while self.replayed.next_if(|one| one.content < source.content).is_some() {}
            let is_owed = matches!(source.class, Class::Committed | Class::GivenUp);
            match self.replayed.next_if(|one| is_owed && one.content == source.content) {
                Some(replayed) => self.trace.fill(&source, &replayed),
                None => self.trace.uncopied(&source),
            }
        }
        self.replayed.by_ref().for_each(drop);
        self.kin = Kin::default();
    }

    fn pair_loosely(&mut self, source: &Entry, target: &Entry) {
        match self.kin.records {
            1 => self.trace.pair(source, target, Certainty::Exact, self.kin.unread),
            _ => self.trace.pair(source, target, Certainty::OneOfTwins, self.trace.is_unread(target)),
        }
    }

    fn mark_target(&mut self, target: &Entry, fault: Fault) {
        if self.kin.in_period || self.trace.in_period(target) {
            self.trace.mark(Side::Target, target, fault);
        }
    }
}
