//! Finds keys whose records the target has spread over partitions, so that a consumer no longer gets them in order.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::Offset;

/// How many keys a server remembers from one comparison to the next.
pub(super) const MOST_REMEMBERED: usize = 100_000;

/// By the hash of a key and its partition in the source: the target's partition that has its latest record.
pub(super) type KeyPlaces = HashMap<(u64, u32), u32>;

/// A record and where its copy is. Those of one key and source partition sort together, in their order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct KeyedCopy {
    #[serde(with = "postcard::fixint::le")]
    pub key: u64,
    pub partition: u32,
    pub offset: Offset,
    pub target_partition: u32,
    pub gap: u16,
    pub in_period: bool,
}

/// Calls `split` for each record that is in another partition than the one before it with its key, and updates `places`.
pub(super) fn check(sorted: impl Iterator<Item = KeyedCopy>, places: &mut KeyPlaces, mut split: impl FnMut(KeyedCopy)) {
    let mut last: Option<KeyedCopy> = None;
    for copy in sorted {
        let key = (copy.key, copy.partition);
        let before = last.filter(|last| (last.key, last.partition) == key).map(|last| last.target_partition);
        let remembered = match places.len() < MOST_REMEMBERED || places.contains_key(&key) {
            true => places.insert(key, copy.target_partition),
            false => None,
        };
        if copy.in_period && before.or(remembered).is_some_and(|partition| partition != copy.target_partition) {
            split(copy);
        }
        last = Some(copy);
    }
}
