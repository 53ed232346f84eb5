//! Listed groups, and their batching into one request for each coordinator.

use std::collections::BTreeMap;

use kvouch_core::Text;
use kvouch_core::lag::GroupType;

use crate::error::{Error, Result};

/// A group, as a broker listed it.
#[derive(Debug, Clone)]
pub(crate) struct Listed {
    pub id: Text,
    /// Brokers before 3.8 do not say.
    pub kind: Option<GroupType>,
    pub state: Option<Text>,
    pub coordinator: i32,
    /// Whether no member has ever joined, as where consumers only call `assign()`.
    pub never_joined: bool,
}

impl Listed {
    /// A group that no broker has listed, and of which nothing is known.
    pub fn unlisted(id: Text, coordinator: i32) -> Self {
        Self { id, kind: None, state: None, coordinator, never_joined: true }
    }
}

/// The positions of `groups` in batches that one request can serve: those of one coordinator with the same `key`.
pub(super) fn batches<K: Ord>(groups: &[&Listed], key: impl Fn(&Listed) -> K) -> Vec<(i32, K, Vec<usize>)> {
    let mut batches = BTreeMap::<_, Vec<usize>>::new();
    for (position, group) in groups.iter().enumerate() {
        batches.entry((group.coordinator, key(group))).or_default().push(position);
    }
    batches.into_iter().map(|((coordinator, key), positions)| (coordinator, key, positions)).collect()
}

/// Answers by the name of their group.
pub(super) type ByGroup<T> = foldhash::HashMap<Text, Result<T>>;

/// Takes one group's answer out of a reply.
pub(super) fn take<T>(reply: &mut Result<ByGroup<T>>, group: &Listed) -> Result<T> {
    reply.as_mut().map_err(|error| error.clone())?.remove(&group.id).unwrap_or_else(|| Err(Error::omitted()))
}
