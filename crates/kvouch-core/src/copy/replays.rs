//! Tells the replayed records that a mirror has brought to the target from those that were replayed straight into it.

use serde::{Deserialize, Serialize};

use super::Side;
use super::collect::{Class, Entry};
use super::trace::{Fault, Trace};
use crate::spill::Sorter;

/// A record with a replay's headers. Those of one run and origin sort together, the source's first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Replayed {
    pub replay: u64,
    /// An application may pass the headers on to several records that it makes of one.
    pub identity: u64,
    pub side: Side,
    pub entry: Entry,
}

/// Hands the target's on to the join, which has the source's already. Returns how many the source does not have.
pub(super) fn sort_out(sorted: impl Iterator<Item = Replayed>, target: &mut Sorter<Entry>, trace: &mut Trace) -> u64 {
    let (mut last, mut is_mirrored, mut direct) = (None, false, 0);
    for Replayed { replay, identity, side, entry } in sorted {
        let is_first = last.replace((replay, identity)) != Some((replay, identity));
        is_mirrored = side == Side::Source || (is_mirrored && !is_first);
        match side {
            Side::Source => {}
            Side::Target if is_mirrored => target.push(entry),
            Side::Target if is_first => {
                // It may yet be a mirror's second copy of a record that this round has not read.
                trace.seek(&entry);
                direct += 1;
                target.push(Entry { class: Class::Replayed, ..entry });
            }
            Side::Target if trace.in_period(&entry) => trace.mark(Side::Target, &entry, Fault::Surplus),
            Side::Target => {}
        }
    }
    direct
}
