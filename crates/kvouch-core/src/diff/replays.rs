//! Tells the replayed records that a mirror has brought to the target from those that were replayed straight into it.

use super::entry::{EntryClass, JoinEntry, Replayed};
use super::pairing::{Fault, Pairing};
use super::{Side, Sides};
use crate::spill::Sorter;

/// The most source records with one replay's headers that are treated as replayed. There can be many, since an
/// application may copy the headers to its own output.
const MOST_OF_ONE_ORIGIN: usize = 10_000;

/// Passes replayed records on to the join. Returns how many were replayed straight into the target.
pub(super) fn route_replays(
    sorted: impl Iterator<Item = Replayed>,
    sinks: Sides<&mut Sorter<JoinEntry>>,
    pairing: &mut Pairing,
) -> u64 {
    let (mut sorted, mut direct) = (sorted.peekable(), 0);
    while let Some(replay) = sorted.peek().map(|one| one.replay) {
        // The source's records, sorted by identity, each with whether the target has a copy.
        let (mut originals, mut last) = (Vec::<(JoinEntry, bool)>::new(), None);
        // A mirrored replay and its copy get their own identity, so that the copy can't be paired with the original.
        let apart = |entry: JoinEntry| JoinEntry { identity: entry.identity ^ replay, ..entry };
        while let Some(Replayed { side, entry, .. }) = sorted.next_if(|one| one.replay == replay) {
            let from = originals.partition_point(|(one, _)| one.identity < entry.identity);
            let end = originals.partition_point(|(one, _)| one.identity <= entry.identity);
            match side {
                Side::Source if originals.len() < MOST_OF_ONE_ORIGIN => originals.push((entry, false)),
                Side::Source => sinks.source.push(entry),
                Side::Target if from < end => {
                    originals[from..end].iter_mut().for_each(|(_, is_copied)| *is_copied = true);
                    sinks.target.push(apart(entry));
                }
                Side::Target if !originals.is_empty() => sinks.target.push(entry),
                Side::Target if last.replace(entry.identity) != Some(entry.identity) => {
                    // This may still be a mirror's second copy of a record that this round has not read.
                    pairing.seek(&entry);
                    direct += 1;
                    sinks.target.push(JoinEntry { class: EntryClass::Replayed, ..entry });
                }
                Side::Target if pairing.in_period(&entry) => pairing.mark(Side::Target, &entry, Fault::Surplus),
                Side::Target => {}
            }
        }
        originals
            .into_iter()
            .for_each(|(entry, is_copied)| sinks.source.push(if is_copied { apart(entry) } else { entry }));
    }
    direct
}
