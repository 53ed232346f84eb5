//! Compares compacted logs: each key's last value, where a tombstone is the same as none.

use super::entry::{Class, Entry, Kept};
use super::explain::Occasion;
use super::join::{Streams, least};
use super::trace::{Certainty, Fault, Trace};
use super::{Side, Terms};
use crate::spill::{Queue, Spill};

/// A key's last record in one partition of the target.
#[derive(Clone, Copy)]
struct Held {
    entry: Entry,
    /// The source record that this is most likely a copy of.
    origin: Option<Entry>,
}

struct Key<'a> {
    trace: &'a mut Trace,
    terms: &'a Terms,
    occasion: Occasion,
    /// The key's last record in each partition of the source, and of the target.
    sources: Vec<Entry>,
    targets: Vec<Held>,
    /// `open` holds the source's unsettled records. `behind` holds each last value that the target lacks, with what the
    /// target has instead.
    open: Queue<Entry>,
    behind: Vec<(Entry, Option<Held>)>,
}

pub(super) fn join_by_key(
    mut streams: Streams,
    kept: Kept,
    terms: &Terms,
    occasion: Occasion,
    spill: &Spill,
    trace: &mut Trace,
) {
    let (sources, targets, behind) = Default::default();
    let mut key = Key { trace, terms, occasion, sources, targets, open: spill.queue(), behind };
    while let Some(identity) = least(&mut streams, |entry| entry.identity) {
        let content = |entry: &Entry| (entry.identity, entry.content);
        while let Some(next) = least(&mut streams, content).filter(|next| next.0 == identity) {
            let mut origin: Option<Entry> = None;
            while let Some(entry) = streams.source.next_if(|entry| content(entry) == next) {
                let likelihood = |one: &Entry| (one.class != Class::Aborted, one.offset);
                origin = origin.filter(|origin| likelihood(origin) > likelihood(&entry)).or(Some(entry));
                key.add_source(entry);
            }
            while let Some(entry) = streams.target.next_if(|entry| content(entry) == next) {
                keep_last(&mut key.targets, Held { entry, origin }, |held| &held.entry);
            }
        }
        key.compare_all(kept);
        key.mark_behind();
    }
}

fn keep_last<T>(lasts: &mut Vec<T>, new: T, entry: impl Fn(&T) -> &Entry) {
    match lasts.iter_mut().find(|last| entry(last).partition == entry(&new).partition) {
        Some(last) if entry(last).offset < entry(&new).offset => *last = new,
        Some(_) => {}
        None => lasts.push(new),
    }
}

impl Key<'_> {
    fn add_source(&mut self, entry: Entry) {
        match entry.class {
            Class::Undecided => self.trace.uncopied(&entry),
            Class::Aborted | Class::CopiedAborted | Class::CopiedUndecided => {}
            _ => keep_last(&mut self.sources, entry, |entry| entry),
        }
        if entry.class == Class::Committed {
            self.open.push(entry);
        }
    }

    /// Compaction works within a partition, so a key that is in several has a last value in each.
    fn compare_all(&mut self, kept: Kept) {
        let (mut sources, mut targets) = (std::mem::take(&mut self.sources), std::mem::take(&mut self.targets));
        let beside = |source: &Entry| targets.iter().find(|held| held.entry.partition == source.partition).copied();
        let shares_partition = kept.partitions && sources.iter().any(|source| beside(source).is_some());
        if shares_partition || targets.is_empty() {
            sources.iter().for_each(|source| self.compare(Some(*source), beside(source)));
            let is_alone = |held: &&Held| sources.iter().all(|source| source.partition != held.entry.partition);
            targets.iter().filter(is_alone).for_each(|held| self.compare(None, Some(*held)));
        } else {
            let source = sources.iter().max_by_key(|entry| (entry.at, entry.offset));
            self.compare(
                source.copied(),
                targets.iter().max_by_key(|held| (held.entry.at, held.entry.offset)).copied(),
            );
        }
        sources.clear();
        targets.clear();
        (self.sources, self.targets) = (sources, targets);
    }

    fn compare(&mut self, source: Option<Entry>, held: Option<Held>) {
        // After the first comparison, the target may hold a value that we have not read.
        let is_later = self.occasion == Occasion::Later;
        let Some(Held { entry: target, origin }) = held else {
            let is_owed = |source: &Entry| source.class == Class::Committed && (!source.tombstone || is_later);
            return self.behind.extend(source.filter(is_owed).map(|source| (source, None)));
        };
        let is_equal = |source: &Entry| source.content == target.content || (source.tombstone && target.tombstone);
        match (source, origin.map(|origin| origin.class)) {
            (Some(source), _) if is_equal(&source) && source.class == Class::Settled => {}
            (Some(source), _) if is_equal(&source) => {
                // An earlier record may have had the same value.
                let certainty = if source.at == target.at { Certainty::Reached } else { Certainty::OneOfTwins };
                let target = Entry { content: source.content, ..target };
                self.trace.pair(&source, &target, certainty, self.trace.is_unread(&target));
            }
            // The open transaction will decide.
            (_, Some(Class::Undecided | Class::CopiedUndecided)) => {}
            (_, Some(Class::Aborted | Class::CopiedAborted)) if self.trace.in_period(&target) => {
                self.trace.mark(Side::Target, &target, Fault::CopyOfAborted)
            }
            (Some(source), None) if self.is_altered(&source, &target) => {
                self.trace.seek(&target);
                self.trace.mark_source(&source, Fault::Altered);
            }
            (Some(source), _) if source.class == Class::Committed => self.behind.push((source, held)),
            (Some(_), _) => self.trace.mark(Side::Target, &target, Fault::Surplus),
            (None, _) if target.tombstone && !is_later => {}
            (None, _) => self.trace.stray(&target),
        }
    }

    /// A key that is updated again and again has waited since the first update that the target lacks.
    fn mark_behind(&mut self) {
        let mut oldest: Vec<Option<Entry>> = vec![None; self.behind.len()];
        while let Some(entry) = self.open.next() {
            let Some(index) = self.behind.iter().position(|(last, _)| last.partition == entry.partition) else {
                continue;
            };
            let (last, held) = self.behind[index];
            let is_lacking = entry.offset == last.offset
                || held.is_none_or(|held| match held.origin {
                    Some(origin) => origin.partition != entry.partition || origin.offset < entry.offset,
                    None => self.terms.restamps || held.entry.at < entry.at,
                });
            match self.occasion {
                _ if !is_lacking => {}
                Occasion::Once => {
                    oldest[index] = oldest[index].filter(|oldest| oldest.offset < entry.offset).or(Some(entry))
                }
                // Each update must stay open, so that a later comparison recognises its copy.
                _ => self.trace.uncopied(&entry),
            }
        }
        for ((last, _), oldest) in self.behind.drain(..).zip(oldest) {
            let since = oldest.map(|oldest| oldest.at.max(self.terms.period.since).min(last.at));
            since.into_iter().for_each(|at| self.trace.uncopied(&Entry { at, ..last }));
        }
    }

    /// Whether the target's other value is surely an alteration. It may instead be an earlier value that the source has
    /// compacted away.
    fn is_altered(&self, source: &Entry, target: &Entry) -> bool {
        let is_overdue = source.at.is_some_and(|at| self.terms.now.seconds_since(at) > self.terms.grace_seconds);
        let is_final = is_overdue || source.class != Class::Committed;
        target.at == source.at || (target.at > source.at && is_final && !self.terms.restamps)
    }
}
