//! Which records are about the same thing, so that the later replaces the earlier.
//!
//! The business key decides where both records have one. Where one lacks it, as a tombstone does, the Kafka key stands
//! in. On a compacted topic the Kafka key always counts, since Kafka itself keeps only its last record.

/// Two records are about the same thing if the replayed one and the newer one share an id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyId {
    pub hash: u64,
    /// Whether records with different business keys may share it, and so do not replace each other.
    pub is_shared: bool,
}

/// These are salts, which keep the kinds of id apart.
const BUSINESS: u64 = 0;
/// The Kafka key of a replayed record that has no business key, and of one that has.
const ONLY_KAFKA: u64 = 0x9e37_79b9_7f4a_7c15;
const ALSO_KAFKA: u64 = 0xc2b2_ae3d_27d4_eb4f;

fn id(hash: Option<u64>, kind: u64) -> Option<KeyId> {
    Some(KeyId { hash: hash? ^ kind, is_shared: kind == ALSO_KAFKA })
}

/// The hashes of a record's keys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RecordKeys {
    pub business: Option<u64>,
    /// None too where the Kafka key is the event's id, which no other record has.
    pub kafka: Option<u64>,
    /// Whether the topic's records have business keys, although this one may lack it.
    pub has_business_field: bool,
    /// Whether the record may be about the same thing as others with which it shares no id: its value lacks the business
    /// key, or there is none and its Kafka key is a UUID, as an event's id is.
    pub is_doubtful: bool,
}

impl RecordKeys {
    pub fn is_keyless(self) -> bool {
        self.business.or(self.kafka).is_none()
    }

    pub fn ids_as_replayed(self) -> impl Iterator<Item = KeyId> {
        let ids = match self.business {
            Some(_) => [id(self.business, BUSINESS), id(self.kafka, ALSO_KAFKA)],
            None => [id(self.kafka, ONLY_KAFKA), id(self.kafka.filter(|_| self.has_business_field), BUSINESS)],
        };
        ids.into_iter().flatten()
    }

    /// The id that this record shares with a replayed one of the same Kafka key, whatever their business keys.
    pub fn id_by_kafka_key(self) -> Option<KeyId> {
        id(self.kafka.filter(|_| self.business.is_some()), ALSO_KAFKA)
    }

    pub fn ids_as_newer(self, is_compacted: bool) -> impl Iterator<Item = KeyId> {
        let beside_business = self.kafka.filter(|_| self.has_business_field);
        let by_kafka_key = beside_business.filter(|_| self.business.is_none() || is_compacted);
        [id(self.business.or(beside_business), BUSINESS), id(self.kafka, ONLY_KAFKA), id(by_kafka_key, ALSO_KAFKA)]
            .into_iter()
            .flatten()
    }
}
