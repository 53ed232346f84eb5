//! Reads the keys by which a replay tells whether a record has a newer one.

use std::collections::BTreeMap;

use kvouch_core::field::Field;
use kvouch_core::recovery::replay::RecordKeys;
use kvouch_core::recovery::{Run, is_same_name};
use kvouch_kafka::records::Record;
use kvouch_sources::{DecodeError, Decoder, FieldValue, RecordFields};
use xxhash_rust::xxh3::xxh3_64;

use crate::recovery::Catalogue;

/// Where a record was first written. That cluster's registry has its schema, so a copy counts as the source's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Written {
    OnSource,
    OnTarget,
}

#[derive(Default)]
pub(super) struct KeyReader {
    /// The source's key fields, or else a fixed target's.
    usual: RecordFields,
    by_topic: BTreeMap<String, RecordFields>,
    /// Whether each dead letter is read with its origin's fields.
    follows_origins: bool,
    decoders: [Decoder; 2],
    /// Whether the run's checks all tell rows apart by something else than the business key alone.
    pub may_not_be_row_key: bool,
    /// Whether a check finds each row's latest record, so that a Kafka key which looks like an event's id does no harm.
    is_observed: bool,
}

impl KeyReader {
    pub fn new(catalogue: &Catalogue, run: &Run, to_cluster: &str) -> Self {
        let target = run.contract.replay.as_ref().and_then(|replay| replay.topic());
        let mut by_topic = catalogue.fields.clone();
        // No two records share an event's id, so as a business key it would hide every newer record.
        for fields in by_topic.values_mut().filter(|fields| fields.business_key == fields.event_id) {
            fields.business_key = None;
        }
        let known = Vec::from_iter(
            [&*run.contract.source.topic].into_iter().chain(target).filter_map(|topic| by_topic.get(topic)),
        );
        let usual = known.iter().find(|fields| fields.business_key.is_some()).or(known.first());
        let usual = usual.map(|fields| (*fields).clone()).unwrap_or_default();
        let follows_origins = target.is_none() && usual.business_key.is_none();
        let decoders =
            [&*run.cluster, to_cluster].map(|cluster| Decoder::new(catalogue.registries.get(cluster).cloned()));
        let may_not_be_row_key = usual.business_key.as_ref().and_then(Field::name).is_some_and(|name| {
            let checks = run.contract.own_checks().filter_map(|name| run.definition_of(name));
            let mut keys = checks.filter(|check| check.sources.iter().any(|one| one.role == "actual")).peekable();
            keys.peek().is_some() && !keys.any(|check| matches!(&check.key[..], [column] if is_same_name(column, name)))
        });
        Self {
            usual,
            by_topic,
            follows_origins,
            decoders,
            may_not_be_row_key,
            is_observed: run.contract.observer().is_some(),
        }
    }

    /// `topic` is the one that the record is in, or goes back to.
    pub fn keys(&self, topic: &str, record: &Record<'_>, written: Written) -> RecordKeys {
        let applies =
            |own: &&RecordFields| self.follows_origins || (written == Written::OnTarget && own.business_key.is_some());
        let fields = self.by_topic.get(topic).filter(applies).unwrap_or(&self.usual);
        let business = fields.business_key.as_ref().map(|field| self.decoders[written as usize].field(field, record));
        RecordKeys {
            is_doubtful: match &business {
                Some(value) => *value == FieldValue::Absent && record.value.is_some(),
                None => !self.is_observed && record.key.is_some_and(|key| uuid::Uuid::try_parse_ascii(key).is_ok()),
            },
            business: business.and_then(FieldValue::found).map(|key| hash_of(&key)),
            kafka: record.key.filter(|_| fields.event_id != Some(Field::Key)).map(xxh3_64),
            has_business_field: fields.business_key.is_some(),
        }
    }

    pub fn has_business_key(&self) -> bool {
        self.usual.business_key.is_some()
    }

    /// Why some keys could not be read since the last call.
    pub fn take_failure(&self) -> Option<DecodeError> {
        self.decoders.iter().find_map(Decoder::take_failure)
    }
}

/// Producers spell one number as 7 or 7.0, and one UUID in either letter case.
fn hash_of(key: &[u8]) -> u64 {
    if let Ok(uuid) = uuid::Uuid::try_parse_ascii(key) {
        return xxh3_64(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).as_bytes());
    }
    xxh3_64(key.strip_suffix(b".0").filter(|whole| whole.iter().all(u8::is_ascii_digit)).unwrap_or(key))
}
