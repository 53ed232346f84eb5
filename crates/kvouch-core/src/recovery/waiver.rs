//! The gaps that a run may waive, in its contract or by an action.

use super::{Contract, Run, Waiver};
use crate::coverage::What;
use crate::words;

pub const WAIVABLE: [What; 8] = [
    What::State,
    What::Keys,
    What::EarlierDecisions,
    What::RejectedDecisions,
    What::RepeatedDecisions,
    What::TopicIds,
    What::Raced,
    What::UnreadCopies,
];

#[derive(Debug, thiserror::Error)]
#[error("has no gap {:?} to waive: choose from {}", .0, words::list_all(WAIVABLE.map(What::name)))]
pub struct NotWaivable(String);

/// Ignores case, and reads `-` as `_`.
pub fn waivable(name: &str) -> Result<What, NotWaivable> {
    let plain = name.trim().to_lowercase().replace('-', "_");
    WAIVABLE.into_iter().find(|what| what.name() == plain).ok_or_else(|| NotWaivable(name.into()))
}

impl Waiver {
    /// Whether this waives a gap of that kind and size.
    pub fn covers(&self, what: What, count: u64) -> bool {
        self.what == what.name() && self.up_to.is_none_or(|most| count <= most)
    }
}

impl Contract {
    /// Its own waivers, and then those that were added to its run.
    pub fn waivers(&self, added: &[Waiver]) -> Vec<Waiver> {
        let own = self.waive.iter().filter_map(|(name, reason)| {
            Some(Waiver { what: waivable(name).ok()?.name().into(), reason: reason.clone(), by: None, up_to: None })
        });
        own.chain(added.iter().cloned()).collect()
    }
}

impl Run {
    pub fn waives(&self, what: What) -> bool {
        self.contract.waivers(&self.waivers).iter().any(|waiver| waiver.what == what.name())
    }
}
