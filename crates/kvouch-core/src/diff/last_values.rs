//! Compares compacted logs: each key's last value, where a tombstone is the same as none.

use foldhash::HashSet;

use super::entry::{EntryClass, JoinEntry, Preserved};
use super::explain::ComparisonMode;
use super::join::{Streams, least};
use super::pairing::{Certainty, Fault, Pairing};
use super::{DiffParams, Side, Sides};
use crate::spill::{Queue, Spill};

/// A key's last record in one partition of the target.
#[derive(Clone, Copy)]
struct TargetValue {
    entry: JoinEntry,
    /// The source record that this is most likely a copy of.
    origin: Option<JoinEntry>,
}

struct KeyJoin<'a> {
    pairing: &'a mut Pairing,
    params: &'a DiffParams,
    mode: ComparisonMode,
    /// The key's last record in each partition of the source, and of the target.
    sources: Vec<JoinEntry>,
    targets: Vec<TargetValue>,
    /// `open` holds the source's unsettled records. `behind` holds each last value that the target lacks, with what the
    /// target has instead.
    open: Queue<JoinEntry>,
    behind: Vec<(JoinEntry, Option<TargetValue>)>,
    /// The key's latest record in the source of which the target has had a copy.
    latest_copied: Option<JoinEntry>,
    /// For each side, whether the key has a record past the end of what is compared.
    is_updated: Sides<bool>,
}

pub(super) fn join_by_key(
    mut streams: Streams,
    preserved: Preserved,
    params: &DiffParams,
    mode: ComparisonMode,
    updated_keys: &Sides<HashSet<u64>>,
    spill: &Spill,
    pairing: &mut Pairing,
) {
    let (sources, targets, behind, latest_copied, is_updated) = Default::default();
    let mut key =
        KeyJoin { pairing, params, mode, sources, targets, open: spill.queue(), behind, latest_copied, is_updated };
    while let Some(identity) = least(&mut streams, |entry| entry.identity) {
        (key.latest_copied, key.is_updated) = (None, Sides::from_fn(|side| updated_keys[side].contains(&identity)));
        let content = |entry: &JoinEntry| (entry.identity, entry.content);
        while let Some(next) = least(&mut streams, content).filter(|next| next.0 == identity) {
            let (mut origin, mut uncopied, mut is_copied) = (None::<JoinEntry>, 0i64, false);
            while let Some(entry) = streams.source.next_if(|entry| content(entry) == next) {
                let likelihood = |one: &JoinEntry| (one.class != EntryClass::Aborted, one.offset);
                origin = origin.filter(|origin| likelihood(origin) > likelihood(&entry)).or(Some(entry));
                key.add_source(entry);
                uncopied += 1;
            }
            while let Some(entry) = streams.target.next_if(|entry| content(entry) == next) {
                keep_last(&mut key.targets, TargetValue { entry, origin }, |held| &held.entry);
                // A key may get the same value twice, and only timestamps or the count tell which of those was copied.
                uncopied -= 1;
                is_copied |= origin.is_some_and(|origin| origin.at == entry.at) || (params.restamps && uncopied <= 0);
            }
            let copied = origin.filter(|origin| is_copied && origin.class != EntryClass::Aborted);
            key.latest_copied = key.latest_copied.into_iter().chain(copied).max_by_key(|entry| entry.offset);
        }
        key.compare_all(preserved);
        key.mark_behind();
    }
}

fn keep_last<T>(lasts: &mut Vec<T>, new: T, entry: impl Fn(&T) -> &JoinEntry) {
    match lasts.iter_mut().find(|last| entry(last).partition == entry(&new).partition) {
        Some(last) if entry(last).offset < entry(&new).offset => *last = new,
        Some(_) => {}
        None => lasts.push(new),
    }
}

impl KeyJoin<'_> {
    fn add_source(&mut self, entry: JoinEntry) {
        match entry.class {
            EntryClass::Undecided => self.pairing.uncopied(&entry),
            EntryClass::Aborted | EntryClass::CopiedAborted | EntryClass::CopiedUndecided => {}
            _ => keep_last(&mut self.sources, entry, |entry| entry),
        }
        if entry.class == EntryClass::Committed {
            self.open.push(entry);
        }
    }

    /// Compaction works within a partition, so a key that is in several has a last value in each.
    fn compare_all(&mut self, preserved: Preserved) {
        let (mut sources, mut targets) = (std::mem::take(&mut self.sources), std::mem::take(&mut self.targets));
        if let ([source], [_, _, ..]) = (&sources[..], &targets[..])
            && targets.iter().filter(|held| held.origin.is_some()).count() > 1
        {
            self.pairing.mark_source(source, Fault::KeySplit);
            targets.sort_by_key(|held| std::cmp::Reverse((held.entry.at, held.entry.offset)));
            targets.truncate(1);
        }
        let beside = |source: &JoinEntry| targets.iter().find(|held| held.entry.partition == source.partition).copied();
        let shares_partition = preserved.partitions && sources.iter().any(|source| beside(source).is_some());
        if shares_partition || targets.is_empty() {
            sources.iter().for_each(|source| self.compare(Some(*source), beside(source)));
            // A tombstone needs no copy where the target lacks the key, but another partition may still hold it.
            let newest =
                sources.iter().max_by_key(|entry| entry.at).filter(|newest| newest.class == EntryClass::Committed);
            let is_alive = self.mode != ComparisonMode::Later && targets.iter().any(|held| !held.entry.tombstone);
            let lost = newest.filter(|newest| newest.tombstone && is_alive && beside(newest).is_none());
            self.behind.extend(lost.map(|tombstone| (*tombstone, None)));
            let is_alone = |held: &&TargetValue| sources.iter().all(|source| source.partition != held.entry.partition);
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

    fn compare(&mut self, source: Option<JoinEntry>, held: Option<TargetValue>) {
        // After the first comparison, the target may hold a value that we have not read.
        let is_later = self.mode == ComparisonMode::Later;
        let is_copied = source.zip(held).is_some_and(|(source, held)| source.content == held.entry.content);
        // Compaction may have removed the record that would match, since the key was updated after the ends were read.
        let source_is_gone = self.is_updated.source && held.is_some_and(|held| held.origin.is_none());
        if !is_copied && (source_is_gone || (self.is_updated.target && source.is_some())) {
            return self.pairing.overtaken_keys += 1;
        }
        let Some(TargetValue { entry: target, origin }) = held else {
            let is_owed = |source: &JoinEntry| source.class == EntryClass::Committed && (!source.tombstone || is_later);
            return self.behind.extend(source.filter(is_owed).map(|source| (source, None)));
        };
        let is_equal = |source: &JoinEntry| source.content == target.content || (source.tombstone && target.tombstone);
        match (source, origin.map(|origin| origin.class)) {
            (Some(source), _) if is_equal(&source) && source.class == EntryClass::Settled => {}
            (Some(source), _) if is_equal(&source) && !source.headers.has_arrived_in(&target.headers) => {
                // An earlier record may have had the same value, and other headers.
                match source.at == target.at || self.is_overdue(&source) {
                    true => self.pairing.mark_source(&source, Fault::HeadersLost),
                    false => self.behind.push((source, held)),
                }
            }
            (Some(source), _) if is_equal(&source) => {
                // An earlier record may have had the same value.
                let certainty = if source.at == target.at { Certainty::Reached } else { Certainty::Ambiguous };
                let target = JoinEntry { content: source.content, ..target };
                self.pairing.pair(&source, &target, certainty, self.pairing.is_unread(&target));
            }
            // The open transaction will decide.
            (_, Some(EntryClass::Undecided | EntryClass::CopiedUndecided)) => {}
            (_, Some(EntryClass::Aborted | EntryClass::CopiedAborted)) if self.pairing.in_period(&target) => {
                self.pairing.mark(Side::Target, &target, Fault::CopyOfAborted)
            }
            (Some(source), None) if self.is_altered(&source, &target) => {
                self.pairing.seek(&target);
                self.pairing.mark_source(&source, Fault::Altered);
            }
            (Some(source), _) if source.class == EntryClass::Committed && self.latest_copied != Some(source) => {
                self.behind.push((source, held))
            }
            (Some(source), _) => self.pairing.mark_source(&source, Fault::RolledBack),
            (None, _) if target.tombstone && !is_later => {}
            (None, _) => self.pairing.sourceless(&target),
        }
    }

    /// A key that is updated again and again has waited since the first update that the target lacks.
    fn mark_behind(&mut self) {
        let mut oldest: Vec<Option<JoinEntry>> = vec![None; self.behind.len()];
        while let Some(entry) = self.open.next() {
            let Some(index) = self.behind.iter().position(|(last, _)| last.partition == entry.partition) else {
                continue;
            };
            let (last, held) = self.behind[index];
            let is_lacking = entry.offset == last.offset
                || held.is_none_or(|held| match held.origin {
                    Some(origin) => origin.partition != entry.partition || origin.offset < entry.offset,
                    None => self.params.restamps || held.entry.at < entry.at,
                });
            match self.mode {
                _ if !is_lacking => {}
                ComparisonMode::Once => {
                    oldest[index] = oldest[index].filter(|oldest| oldest.offset < entry.offset).or(Some(entry))
                }
                // Each update must stay open, so that a later comparison recognises its copy.
                _ => self.pairing.uncopied(&entry),
            }
        }
        for ((last, _), oldest) in self.behind.drain(..).zip(oldest) {
            let since = oldest.map(|oldest| oldest.at.max(self.params.period.since).min(last.at));
            since.into_iter().for_each(|at| self.pairing.uncopied(&JoinEntry { at, ..last }));
        }
    }

    fn is_overdue(&self, source: &JoinEntry) -> bool {
        source.at.is_some_and(|at| self.params.now.seconds_since(at) > self.params.grace_seconds)
    }

    /// Whether the target's other value is surely an alteration. It may instead be an earlier value that the source has
    /// compacted away.
    fn is_altered(&self, source: &JoinEntry, target: &JoinEntry) -> bool {
        let is_final = self.is_overdue(source) || source.class != EntryClass::Committed;
        target.at == source.at || (target.at > source.at && is_final && !self.params.restamps)
    }
}
