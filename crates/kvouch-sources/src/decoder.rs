//! Finds fields in records, whose values may be JSON, or Avro with a schema from the cluster's registry.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::field::{Field, json_in, text_at};
use kvouch_kafka::records::Record;
use parking_lot::{Mutex, RwLock};
use serde_json::Value;

use crate::registry::{Format, Registry, RegistryError};

const MOST_SCHEMAS: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("schema {0} of the Schema Registry: {1}")]
    Registry(u32, RegistryError),
    #[error("the records have more than {MOST_SCHEMAS} schemas")]
    TooManySchemas,
}

/// What a record has at a field.
#[derive(Debug, PartialEq, Eq)]
pub enum FieldValue<'a> {
    Found(Cow<'a, [u8]>),
    Absent,
    /// The value can't be decoded, or has something other than text or a number there.
    Unreadable,
}

impl<'a> FieldValue<'a> {
    pub fn found(self) -> Option<Cow<'a, [u8]>> {
        if let Self::Found(bytes) = self { Some(bytes) } else { None }
    }
}

/// Fetches each schema when a record first needs it. After a scan, ask for [`Self::take_failure`].
#[derive(Default)]
pub struct Decoder {
    registry: Option<Registry>,
    schemas: RwLock<BTreeMap<u32, Arc<Format>>>,
    /// While this is set, no schema is fetched, so that a registry that is down costs a scan one time-out.
    failure: Mutex<Option<DecodeError>>,
}

/// Shows no credentials, and nothing that changes with use.
impl std::fmt::Debug for Decoder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Decoder({:?})", self.registry.as_ref().map(Registry::host))
    }
}

impl Decoder {
    pub fn new(registry: Option<Registry>) -> Self {
        Self { registry, ..Self::default() }
    }

    pub fn has_registry(&self) -> bool {
        self.registry.is_some()
    }

    /// Why some values could not be decoded since the last call.
    pub fn take_failure(&self) -> Option<DecodeError> {
        self.failure.lock().take()
    }

    pub fn field<'a>(&self, field: &Field, record: &Record<'a>) -> FieldValue<'a> {
        let value = record.value.filter(|_| matches!(field, Field::Value(_)));
        field_in(field, record, value.map(|bytes| self.value(bytes)).as_ref())
    }

    pub(crate) fn value(&self, bytes: &[u8]) -> Option<Value> {
        let (Some(registry), [0, a, b, c, d, body @ ..]) = (&self.registry, bytes) else { return json_in(bytes) };
        match &*self.schema(registry, u32::from_be_bytes([*a, *b, *c, *d]))? {
            Format::Avro(schema) => schema.decode(body),
            Format::Json => json_in(bytes),
            Format::Unknown => None,
        }
    }

    fn schema(&self, registry: &Registry, id: u32) -> Option<Arc<Format>> {
        let known = || self.schemas.read().get(&id).cloned();
        known().or_else(|| {
            let mut failure = self.failure.lock();
            if failure.is_none() && known().is_none() {
                let is_full = self.schemas.read().len() >= MOST_SCHEMAS;
                let fetch = || registry.fetch_blocking(id).map_err(|error| DecodeError::Registry(id, error));
                match if is_full { Err(DecodeError::TooManySchemas) } else { fetch() } {
                    Ok(format) => drop(self.schemas.write().insert(id, Arc::new(format))),
                    Err(error) => *failure = Some(error),
                }
            }
            known()
        })
    }
}

/// `decoded` is the outcome of decoding the record's value, if it has one.
pub(crate) fn field_in<'a>(field: &Field, record: &Record<'a>, decoded: Option<&Option<Value>>) -> FieldValue<'a> {
    match (field, decoded) {
        (Field::Value(_), None) => FieldValue::Absent,
        (Field::Value(pointer), Some(Some(value))) if value.pointer(pointer).is_none_or(Value::is_null) => {
            FieldValue::Absent
        }
        (Field::Value(pointer), Some(value)) => {
            let text = value.as_ref().and_then(|value| text_at(value, pointer));
            text.map_or(FieldValue::Unreadable, |text| FieldValue::Found(text.into_bytes().into()))
        }
        _ => field.bytes(record.key, None, record.headers()).map_or(FieldValue::Absent, FieldValue::Found),
    }
}
