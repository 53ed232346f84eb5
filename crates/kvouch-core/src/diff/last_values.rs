//! Compares compacted logs: each key's last value, where a tombstone is the same as none.

use super::entry::{EntryClass, JoinEntry, Preserved};
use super::explain::ComparisonMode;
use super::join::{Streams, least};
use super::pairing::{Certainty, Fault, Pairing};
use super::{DiffParams, Side};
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
}

pub(super) fn join_by_key(
    mut streams: Streams,
    preserved: Preserved,
    params: &DiffParams,
    mode: ComparisonMode,
    spill: &Spill,
    pairing: &mut Pairing,
) {
    let (sources, targets, behind) = Default::default();
    let mut key = KeyJoin { pairing, params, mode, sources, targets, open: spill.queue(), behind };
    while let Some(identity) = least(&mut streams, |entry| entry.identity) {
        let content = |entry: &JoinEntry| (entry.identity, entry.content);
        while let Some(next) = least(&mut streams, content).filter(|next| next.0 == identity) {
            let mut origin: Option<JoinEntry> = None;
            while let Some(entry) = streams.source.next_if(|entry| content(entry) == next) {
                let likelihood = |one: &JoinEntry| (one.class != EntryClass::Aborted, one.offset);
                origin = origin.filter(|origin| likelihood(origin) > likelihood(&entry)).or(Some(entry));
                key.add_source(entry);
            }
            while let Some(entry) = streams.target.next_if(|entry| content(entry) == next) {
                keep_last(&mut key.targets, TargetValue { entry, origin }, |held| &held.entry);
            }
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
        let beside = |source: &JoinEntry| targets.iter().find(|held| held.entry.partition == source.partition).copied();
        let shares_partition = preserved.partitions && sources.iter().any(|source| beside(source).is_some());
        if shares_partition || targets.is_empty() {
            sources.iter().for_each(|source| self.compare(Some(*source), beside(source)));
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
        let Some(TargetValue { entry: target, origin }) = held else {
            let is_owed = |source: &JoinEntry| source.class == EntryClass::Committed && (!source.tombstone || is_later);
            return self.behind.extend(source.filter(is_owed).map(|source| (source, None)));
        };
        let is_equal = |source: &JoinEntry| source.content == target.content || (source.tombstone && target.tombstone);
        match (source, origin.map(|origin| origin.class)) {
            (Some(source), _) if is_equal(&source) && source.class == EntryClass::Settled => {}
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
            (Some(source), _) if source.class == EntryClass::Committed => self.behind.push((source, held)),
            (Some(_), _) => self.pairing.mark(Side::Target, &target, Fault::Surplus),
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

    /// Whether the target's other value is surely an alteration. It may instead be an earlier value that the source has
    /// compacted away.
    fn is_altered(&self, source: &JoinEntry, target: &JoinEntry) -> bool {
        let is_overdue = source.at.is_some_and(|at| self.params.now.seconds_since(at) > self.params.grace_seconds);
        let is_final = is_overdue || source.class != EntryClass::Committed;
        target.at == source.at || (target.at > source.at && is_final && !self.params.restamps)
    }
}
