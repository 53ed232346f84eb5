//! Consumer groups of every kind: which there are, who is in them, and what they have committed.

mod commits;
mod listing;
mod members;
pub(crate) mod membership;
mod roster;

use kvouch_core::Text;
use kvouch_core::lag::GroupType;

pub(crate) use commits::{Commits, Committed};
pub(crate) use members::Membership;

/// A group, as a broker listed it.
#[derive(Debug, Clone)]
pub(crate) struct Listed {
    pub id: Text,
    /// Brokers before 3.8 do not say.
    pub kind: Option<GroupType>,
    pub state: Option<Text>,
    pub coordinator: i32,
}

/// The positions of `groups` in batches that one request can serve: those of one coordinator with the same `key`.
fn batches<K: Ord>(groups: &[&Listed], key: impl Fn(&Listed) -> K) -> Vec<(i32, K, Vec<usize>)> {
    let mut batches = std::collections::BTreeMap::<_, Vec<usize>>::new();
    for (position, group) in groups.iter().enumerate() {
        batches.entry((group.coordinator, key(group))).or_default().push(position);
    }
    batches.into_iter().map(|((coordinator, key), positions)| (coordinator, key, positions)).collect()
}

/// Answers by the name of their group.
type ByGroup<T> = foldhash::HashMap<Text, crate::error::Result<T>>;

/// Takes one group's answer out of a reply.
fn take<T>(reply: &mut crate::error::Result<ByGroup<T>>, group: &Listed) -> crate::error::Result<T> {
    reply.as_mut().map_err(|error| error.clone())?.remove(&group.id).unwrap_or_else(|| Err(crate::Error::omitted()))
}
