//! Finds the records of a replay that would give its group one event twice.

use foldhash::HashSet;
use kvouch_core::recovery::replay::Concern;
use kvouch_core::recovery::{Frozen, Hazard, Records};
use kvouch_core::words::counted;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::source_reader::ReplayRecord;

#[derive(Default)]
pub(super) struct Duplicates {
    /// A hash of where each dead letter has failed, and of its key.
    origins: HashSet<u64>,
    failed_twice: Records,
    of_other_groups: Records,
}

impl Duplicates {
    pub fn note(&mut self, item: &ReplayRecord) {
        let Some((topic, partition, offset)) = item.origin.as_deref() else { return };
        let (own_partition, own_offset) = item.record;
        if item.is_of_other_group {
            self.of_other_groups.insert(own_partition, own_offset);
        } else if let Some((partition, offset)) = partition.zip(*offset) {
            let (place, key) = (format!("{topic}:{partition}:{offset}"), item.keys.business.or(item.keys.kafka));
            if !self.origins.insert(xxh3_64_with_seed(place.as_bytes(), key.unwrap_or(0))) {
                self.failed_twice.insert(own_partition, own_offset);
            }
        }
    }

    pub fn concerns(self, frozen: &Frozen, sendable: &Records) -> impl Iterator<Item = Concern> + use<> {
        let mut with_one_id = Records::default();
        frozen.duplicates.iter().for_each(|records| with_one_id.add(records));
        let found = [
            (&with_one_id, "an event id comes twice in the cohort"),
            (&self.failed_twice, "one original was dead-lettered twice"),
            (&self.of_other_groups, "another group has failed, and the contract's may have applied the original"),
        ];
        let concern = |(records, why): (&Records, &str)| {
            Concern::of_records(Hazard::Duplicates, &records.among(sendable), |count| {
                format!("{why}, for {}", counted(count, "record"))
            })
        };
        found.map(concern).into_iter().flatten()
    }
}
