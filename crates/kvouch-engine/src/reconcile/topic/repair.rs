//! Which records would mend a table, if its consumer got them again.

use kvouch_core::coverage::What;
use kvouch_core::reconcile::Cause;
use kvouch_core::recovery::Records;

use super::{Finding, Origin, Reconciled};

#[derive(Debug, thiserror::Error)]
pub enum Unrepairable {
    #[error(
        "the table is keyed by offset, so a copy of a record would make another row: give the check the event's id as its `key`"
    )]
    KeyedByOffset,
    #[error("the check leaves something open, so a replay could do harm: {0}")]
    Open(String),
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
        match finding.record {
            // Somebody may have erased the row on purpose.
            _ if finding.cause == Some(Cause::SoftDeleted) => self.by_hand.push(finding.key_hash.clone()),
            Some(_) if finding.is_pending => self.pending += 1,
            Some((partition, offset)) => self.records.insert(partition, offset),
            None => self.by_hand.push(finding.key_hash.clone()),
        }
    }
}

impl Reconciled {
    /// A record that could not be read, or a mapping that is in doubt, may hide a delete.
    pub fn allows_replay(&self) -> Result<(), Unrepairable> {
        let key = &self.mapping.columns[..self.mapping.key_columns];
        if key.iter().any(|one| one.found == Some(Origin::Offset)) {
            return Err(Unrepairable::KeyedByOffset);
        }
        let mut blocking = self.coverage.gaps().iter().filter(|gap| gap.blocks_pass);
        let open = blocking.find(|gap| [What::Columns, What::Records, What::Offsets].contains(&gap.what));
        open.map_or(Ok(()), |gap| Err(Unrepairable::Open(gap.detail.to_string())))
    }
}
