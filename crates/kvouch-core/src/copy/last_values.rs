//! Compares compacted logs: each key's last value, where a tombstone is the same as none.

use super::collect::{Class, Entry, Kept};
use super::join::{Streams, least};
use super::trace::{Certainty, Fault, Trace};
use super::{Side, Sides, Terms};

/// A key's last record in one partition.
#[derive(Clone, Copy)]
struct Last {
    entry: Entry,
    /// For the target's: the first class of the source's records with that key and content.
    origin: Option<Class>,
}

struct Key<'a> {
    trace: &'a mut Trace,
    terms: &'a Terms,
    /// Whether the logs are read from their starts. If not, the target may hold a value that we have not seen.
    from_start: bool,
    was_settled: bool,
}

pub(super) fn join_by_key(mut streams: Streams, kept: Kept, terms: &Terms, from_start: bool, trace: &mut Trace) {
    let mut lasts: Sides<Vec<Last>> = Sides::default();
    while let Some(identity) = least(&mut streams, |entry| entry.identity) {
        let mut key = Key { trace, terms, from_start, was_settled: false };
        let content = |entry: &Entry| (entry.identity, entry.content);
        while let Some(next) = least(&mut streams, content).filter(|next| next.0 == identity) {
            let mut origin: Option<Class> = None;
            while let Some(entry) = streams.source.next_if(|entry| content(entry) == next) {
                origin = Some(origin.map_or(entry.class, |class| class.min(entry.class)));
                match entry.class {
                    Class::Committed => keep_last(&mut lasts.source, Last { entry, origin: None }),
                    Class::Undecided => key.trace.uncopied(&entry),
                    Class::Aborted => {}
                    _ => key.was_settled = true,
                }
            }
            while let Some(entry) = streams.target.next_if(|entry| content(entry) == next) {
                keep_last(&mut lasts.target, Last { entry, origin });
            }
        }
        key.compare_all(&lasts, kept);
        Side::BOTH.into_iter().for_each(|side| lasts[side].clear());
    }
}

fn keep_last(lasts: &mut Vec<Last>, new: Last) {
    match lasts.iter_mut().find(|last| last.entry.partition == new.entry.partition) {
        Some(last) if last.entry.offset < new.entry.offset => *last = new,
        Some(_) => {}
        None => lasts.push(new),
    }
}

impl Key<'_> {
    /// Compaction works within a partition, so a key that is in several has a last value in each.
    fn compare_all(&mut self, lasts: &Sides<Vec<Last>>, kept: Kept) {
        let beside = |last: &Last, side: Side| {
            lasts[side].iter().find(|other| other.entry.partition == last.entry.partition).copied()
        };
        if !kept.partitions || lasts.source.iter().all(|source| beside(source, Side::Target).is_none()) {
            let latest = |side: Side| lasts[side].iter().max_by_key(|last| (last.entry.at, last.entry.offset)).copied();
            if lasts.source.len() < 2 || !lasts.target.is_empty() {
                return self.compare(latest(Side::Source), latest(Side::Target));
            }
        }
        lasts.source.iter().for_each(|source| self.compare(Some(*source), beside(source, Side::Target)));
        let alone = lasts.target.iter().filter(|target| beside(target, Side::Source).is_none());
        alone.for_each(|target| self.compare(None, Some(*target)));
    }

    fn compare(&mut self, source: Option<Last>, target: Option<Last>) {
        let source = source.map(|last| last.entry);
        let Some(Last { entry: target, origin }) = target else {
            let is_owed = |source: &Entry| !source.tombstone || !self.from_start;
            return source.filter(is_owed).into_iter().for_each(|source| self.trace.uncopied(&source));
        };
        match (source, origin) {
            (Some(source), _) if source.content == target.content || (source.tombstone && target.tombstone) => {
                // An earlier record may have had the same value.
                let certainty = if source.at == target.at { Certainty::Reached } else { Certainty::OneOfTwins };
                let target = Entry { content: source.content, ..target };
                self.trace.pair(&source, &target, certainty, self.trace.is_unread(&target));
            }
            // The open transaction will decide.
            (_, Some(Class::Undecided)) => {}
            (_, Some(Class::Aborted)) if self.trace.in_period(&target) => {
                self.trace.mark(Side::Target, &target, Fault::CopyOfAborted)
            }
            (Some(source), None) if self.is_altered(&source, &target) => {
                self.trace.mark_source(&source, Fault::Altered)
            }
            (Some(source), _) => self.trace.uncopied(&source),
            (None, _) if target.tombstone || self.was_settled => {}
            (None, _) => self.trace.stray(&target),
        }
    }

    /// Otherwise the target may hold an earlier value, which the source has compacted away.
    fn is_altered(&self, source: &Entry, target: &Entry) -> bool {
        let is_overdue = source.at.is_some_and(|at| self.terms.now.seconds_since(at) > self.terms.grace_seconds);
        target.at == source.at || (target.at > source.at && is_overdue && !self.terms.restamps)
    }
}
