//! Finds a record's event id, event type and business key, with one decoding of its value for all three.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use apache_avro::reader::datum::GenericDatumReader;
use kvouch_core::field::{Field, json_in};
use kvouch_kafka::records::Record;
use serde_json::Value;

use crate::registry::Format;

/// The schemas that have been fetched, by id; none where there is no registry.
pub type Schemas = Option<BTreeMap<u32, Arc<Format>>>;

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
    /// The error is the id of a schema that has not been fetched.
    pub fn find<'a>(&self, record: &Record<'a>, schemas: &Schemas) -> Result<Found<'a>, u32> {
        let fields = [&self.event_id, &self.event_type, &self.business_key];
        let value = record.value.filter(|_| fields.iter().any(|field| matches!(field, Some(Field::Value(_)))));
        let decoded = value.map(|bytes| decode(bytes, schemas)).transpose()?.flatten();
        let [event_id, event_type, business_key] = fields.map(|field| match field.as_ref()? {
            Field::Value(pointer) => {
                kvouch_core::field::text_at(decoded.as_ref()?, pointer).map(|text| text.into_bytes().into())
            }
            field => field.bytes(record.key, None, record.headers()),
        });
        Ok(Found { event_id, event_type, business_key, is_undecodable: value.is_some() && decoded.is_none() })
    }

    /// An event id that is also a key may name a person, and so is kept only as a hash.
    pub fn hides_event_ids(&self) -> bool {
        self.event_id.as_ref().is_some_and(|id| *id == Field::Key || Some(id) == self.business_key.as_ref())
    }
}

fn decode(bytes: &[u8], schemas: &Schemas) -> Result<Option<Value>, u32> {
    let (Some(schemas), [0, a, b, c, d, body @ ..]) = (schemas, bytes) else { return Ok(json_in(bytes)) };
    let (id, mut body) = (u32::from_be_bytes([*a, *b, *c, *d]), body);
    Ok(match &**schemas.get(&id).ok_or(id)? {
        Format::Avro(schema, referred) => {
            let reader =
                GenericDatumReader::builder(schema).writer_schemata(referred.iter().chain([&**schema]).collect()).ok();
            reader.and_then(|reader| reader.build().ok()?.read_value(&mut body).ok()?.try_into().ok())
        }
        Format::Json => json_in(bytes),
        Format::Unknown => None,
    })
}
