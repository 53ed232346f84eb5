//! Which records would mend a table, if its consumer got them again.

use kvouch_core::coverage::What;
use kvouch_core::reconcile::{Kind, Mode, Truth};
use kvouch_core::recovery::Records;
use serde::{Deserialize, Serialize};

use super::{Finding, Origin, Reconciled};

#[derive(Debug, thiserror::Error)]
pub enum Unrepairable {
    #[error(
        "the table is keyed by offset, so a copy of a record would make another row: give the check the event's id as its `key`"
    )]
    KeyedByOffset,
    #[error("the table is the truth, so no replay mends the topic: have the connector take a snapshot")]
    Captured,
    #[error("the table has no key, so a copy would stand beside its wrong row: delete the unexpected rows first")]
    SurplusRows,
    #[error(
        "the records' Kafka keys are not their rows' keys, so a replay could not see a newer record of a row: \
         set `topics.{0}.business_key` in the config, as in {1}"
    )]
    NoBusinessKey(String, String),
    #[error("the check is inconclusive in part, so a replay could do harm: {0}")]
    Open(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Remedy {
    /// The key's latest record, sent again.
    Replay,
    /// The consumer has yet to apply that record.
    Wait,
    ByHand,
}

#[derive(Debug, Default)]
pub struct Repair {
    /// Each wrong key's latest record, which may be a tombstone.
    pub records: Records,
    /// Wrong keys whose latest record the consumer has yet to apply.
    pub pending: u64,
    /// The hashes of the keys that no record mends, such as those of surplus rows.
    pub by_hand: Vec<String>,
}

impl Repair {
    pub fn add(&mut self, finding: &Finding) {
        match (finding.remedy, finding.record) {
            (Remedy::Replay, Some((partition, offset))) => self.records.insert(partition, offset),
            (Remedy::Wait, _) => self.pending += 1,
            _ => self.by_hand.push(finding.key_hash.clone()),
        }
    }
}

impl Reconciled {
    /// A record that could not be read, or a mapping that is in doubt, may hide a delete.
    pub fn allows_replay(&self, has_business_key: bool) -> Result<(), Unrepairable> {
        let key = &self.mapping.columns[..self.mapping.key_columns];
        if self.mapping.truth == Truth::Table {
            return Err(Unrepairable::Captured);
        } else if self.mapping.is_keyed_by_offset() {
            return Err(Unrepairable::KeyedByOffset);
        } else if self.mapping.mode == Mode::Multiset && self.tally.faults.contains_key(&Kind::Unexpected) {
            return Err(Unrepairable::SurplusRows);
        } else if self.mapping.mode == Mode::Latest && !self.is_keyed_by_row && !has_business_key {
            let field = key.first().and_then(|one| one.found.as_ref()).map(Origin::to_string);
            return Err(Unrepairable::NoBusinessKey(self.mapping.topic.to_string(), field.unwrap_or_default()));
        }
        // The gap for undecodable records is the first. Where those name their rows, they leave only those keys unjudged.
        let mut blocking =
            self.coverage.gaps().iter().filter(|gap| gap.blocks_pass).skip(self.has_keyed_undecodable.into());
        let open =
            blocking.find(|gap| [What::Columns, What::Records, What::Offsets, What::Transforms].contains(&gap.what));
        open.map_or(Ok(()), |gap| Err(Unrepairable::Open(gap.detail.to_string())))
    }
}
