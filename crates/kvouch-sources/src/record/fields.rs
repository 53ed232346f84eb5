//! Finds a record's event id, event type and business key, with one decoding of its value for all three.

use std::borrow::Cow;

use kvouch_core::field::Field;
use kvouch_kafka::records::Record;

use super::decoder::{Decoder, begins_with, field_in};

/// Where a topic's records keep their fields.
#[derive(Debug, Clone, Default)]
pub struct RecordFields {
    pub event_id: Option<Field>,
    pub event_type: Option<Field>,
    pub business_key: Option<Field>,
}

#[derive(Default)]
pub struct Found<'a> {
    pub event_id: Option<Cow<'a, [u8]>>,
    pub event_type: Option<Cow<'a, [u8]>>,
    pub business_key: Option<Cow<'a, [u8]>>,
    /// Whether a field is in the value, and that could not be decoded.
    pub is_undecodable: bool,
}

impl RecordFields {
    pub fn find<'a>(&self, record: &Record<'a>, decoder: &Decoder) -> Found<'a> {
        let fields = [&self.event_id, &self.event_type, &self.business_key];
        let value = record.value.filter(|_| fields.iter().any(|field| matches!(field, Some(Field::Value(_)))));
        let decoded = value.map(|_| {
            decoder.value_with(record, |name| fields.into_iter().flatten().any(|field| begins_with(field, name)))
        });
        let [event_id, event_type, business_key] =
            fields.map(|field| field_in(field.as_ref()?, record, decoded.as_ref()).found());
        Found { event_id, event_type, business_key, is_undecodable: decoded == Some(None) }
    }

    /// An event id that is also a key may name a person, and so is kept only as a hash.
    pub fn hides_event_ids(&self) -> bool {
        self.event_id.as_ref().is_some_and(|id| *id == Field::Key || Some(id) == self.business_key.as_ref())
    }
}
