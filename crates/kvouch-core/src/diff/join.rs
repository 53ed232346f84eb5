//! Pairs each record with its copy.
//!
//! The join goes by content, and uses partitions and timestamps only to tell records with equal content apart. So one
//! path serves every kind of mirror, and a mirror setting that can't be read causes no false finding. A producer may
//! send the same content twice on purpose, so only a surplus over the source is a duplicate.

use std::iter::Peekable;

use super::entry::{EntryClass, JoinEntry, Preserved};
use super::headers::HeaderPool;
use super::pairing::{Certainty, Fault, Pairing};
use super::{Side, Sides};
use crate::spill::{Queue, Sorted, Spill};

pub(super) type Streams = Sides<Peekable<Sorted<JoinEntry>>>;

/// The least value of `key` among the two next entries.
pub(super) fn least<K: Ord>(streams: &mut Streams, key: impl Fn(&JoinEntry) -> K) -> Option<K> {
    [streams.source.peek().map(&key), streams.target.peek().map(&key)].into_iter().flatten().min()
}

/// What has been seen so far of the identity that is being joined.
#[derive(Default)]
struct IdentityState {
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
    pairing: &'a mut Pairing,
    preserved: Preserved,
    current: IdentityState,
    /// The entries being paired, which are equal in everything that the mirror preserves.
    alike: Sides<Queue<JoinEntry>>,
    /// The identity's entries that found no equal partner (`unlike`), and then none with the same content (`rest`). The
    /// target's are `Settled` if the source has their content.
    unlike: Sides<Queue<JoinEntry>>,
    rest: Sides<Queue<JoinEntry>>,
    /// The identity's records that a replay wrote to the target, sorted by content.
    replayed: Queue<JoinEntry>,
    headers: HeaderPool,
}

pub(super) fn join(mut streams: Streams, preserved: Preserved, spill: &Spill, pairing: &mut Pairing) {
    let queues = || Sides::from_fn(|_| spill.queue());
    let mut join = Join {
        pairing,
        preserved,
        current: IdentityState::default(),
        alike: queues(),
        unlike: queues(),
        rest: queues(),
        replayed: spill.queue(),
        headers: HeaderPool::default(),
    };
    let likeness = |entry: &JoinEntry| (entry.identity, entry.content, entry.kept_partition, entry.kept_timestamp);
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
    fn pair_alike(&mut self, streams: &mut Streams, is_alike: impl Fn(&JoinEntry) -> bool) {
        let (mut aborted, mut settled, mut unread) = (0, 0, false);
        self.headers.clear();
        while let Some(source) = streams.source.next_if(&is_alike) {
            self.current.records += u64::from(!matches!(source.class, EntryClass::Aborted | EntryClass::CopiedAborted));
            self.current.in_period |= self.pairing.in_period(&source);
            self.current.content = Some(source.content);
            aborted += u64::from(source.class == EntryClass::Aborted);
            match source.class {
                EntryClass::Settled => settled += 1,
                EntryClass::CopiedUndecided => self.pairing.mark_source(&source, Fault::CopiedUndecided),
                EntryClass::CopiedAborted => self.pairing.mark_source(&source, Fault::CopyOfAborted),
                _ => {
                    self.headers.add(source.headers);
                    self.alike.source.push(source);
                }
            }
        }
        while let Some(mut target) = streams.target.next_if(&is_alike) {
            if target.class == EntryClass::Replayed {
                if self.has_content_of(&target, streams) {
                    self.replayed.push(target);
                    continue;
                }
                // The source has no such record, so the replay's headers do not excuse it.
                (target.class, self.pairing.replayed) =
                    (EntryClass::Committed, self.pairing.replayed.saturating_sub(1));
            }
            unread |= self.pairing.is_unread(&target);
            self.alike.target.push(target);
        }
        self.current.unread |= unread;
        self.current.copies += self.alike.target.held();
        self.set_heads_aside(aborted);
        let (sources, targets) = (self.alike.source.held(), self.alike.target.held());
        self.pairing.has_uneven_repeats |= sources != targets && sources.min(targets) > 0;
        // With as many on each side, in one partition, the first is the copy of the first, and so on.
        let in_step = sources == targets;
        let is_exact = sources == 1 || (in_step && self.preserved.partitions);
        let certainty = if is_exact { Certainty::Exact } else { Certainty::Ambiguous };
        let mut unexplained = 0;
        while let Some(source) = self.alike.source.next() {
            if source.class == EntryClass::Aborted && !in_step {
                unexplained += 1;
                continue;
            }
            match self.alike.target.next() {
                Some(target) if source.class == EntryClass::Aborted => self.mark_target(&target, Fault::CopyOfAborted),
                Some(target) => {
                    let unread = if sources - aborted == 1 { unread } else { self.pairing.is_unread(&target) };
                    self.pairing.pair(&source, &target, certainty, unread);
                    if !self.headers.explains(&source.headers, &target.headers, targets <= sources) {
                        self.pairing.mark_source(&source, Fault::HeadersLost);
                    }
                    if in_step && !self.preserved.timestamps {
                        self.pairing.note_sure_pair(&source, &target);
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
                    .push(JoinEntry { class: if has_origin { EntryClass::Settled } else { target.class }, ..target });
            }
        }
        self.current.aborted += unexplained;
    }

    /// Whether the source has this content, in any partition and with any timestamp.
    fn has_content_of(&self, target: &JoinEntry, streams: &mut Streams) -> bool {
        let next = streams.source.peek().filter(|next| next.identity == target.identity).map(|next| next.content);
        [self.current.content, next].contains(&Some(target.content))
    }

    /// Sets aside surplus records from the oldest part of one log, which the other side has deleted. Without timestamps
    /// to tell equal records apart, they would be paired with later ones, and shift all pairs.
    fn set_heads_aside(&mut self, aborted: u64) {
        while self.alike.target.held() > self.alike.source.held()
            && let Some(target) = self.alike.target.next_if(|target| self.pairing.is_in_head(Side::Target, target))
        {
            self.pairing.sourceless(&target);
        }
        while aborted == 0
            && self.alike.source.held() > self.alike.target.held()
            && let Some(source) = self.alike.source.next_if(|source| self.pairing.is_in_head(Side::Source, source))
        {
            self.pairing.uncopied(&source);
        }
    }

    fn pair_unlike(&mut self) {
        self.pairing.has_repeated_identity |=
            self.current.records + self.current.aborted > 1 || self.current.copies > 1;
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
            if self.current.aborted > 0 {
                self.current.aborted -= 1;
                self.mark_target(&target, Fault::CopyOfAborted);
            } else if let Some(source) = self.rest.source.next() {
                altered_to = Some(target.content);
                self.pair_loosely(&source, &target);
            } else if target.class == EntryClass::Settled || altered_to == Some(target.content) {
                self.mark_target(&target, Fault::Surplus);
            } else if self.current.records > 0 {
                self.pairing.seek(&target);
                self.mark_target(&target, Fault::ConflictingContent);
            } else {
                self.pairing.sourceless(&target);
            }
        }
        for source in self.rest.source.by_ref() {
            while self.replayed.next_if(|one| one.content < source.content).is_some() {}
            let is_owed = matches!(source.class, EntryClass::Committed | EntryClass::GivenUp);
            match self.replayed.next_if(|one| is_owed && one.content == source.content) {
                Some(replayed) => self.pairing.fill(&source, &replayed),
                None => self.pairing.uncopied(&source),
            }
        }
        self.replayed.by_ref().for_each(drop);
        self.current = IdentityState::default();
    }

    fn pair_loosely(&mut self, source: &JoinEntry, target: &JoinEntry) {
        if source.content == target.content && !source.headers.has_arrived_in(&target.headers) {
            self.pairing.mark_source(source, Fault::HeadersLost);
        }
        match self.current.records {
            1 => self.pairing.pair(source, target, Certainty::Exact, self.current.unread),
            _ => self.pairing.pair(source, target, Certainty::Ambiguous, self.pairing.is_unread(target)),
        }
    }

    fn mark_target(&mut self, target: &JoinEntry, fault: Fault) {
        if self.current.in_period || self.pairing.in_period(target) {
            self.pairing.mark(Side::Target, target, fault);
        }
    }
}
