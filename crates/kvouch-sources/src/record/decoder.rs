//! Decodes records: JSON, with or without Kafka Connect's envelope; and Avro, Protobuf and JSON Schema through a registry.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use kvouch_core::field::{Field, text_at};
use kvouch_kafka::records::Record;
use parking_lot::{Mutex, RwLock};
use serde_json::Value;

use super::json_fields::each_field;
use super::registry::{Format, Registry, RegistryError, SchemaId};
use super::{connect, protobuf};

const MOST_SCHEMAS: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("schema {0} of the Schema Registry: {1}")]
    Registry(SchemaId, RegistryError),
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Key,
    Value,
}

/// Room for what has to be converted to JSON.
#[derive(Default)]
pub struct Scratch {
    decoded: String,
    unwrapped: String,
}

/// Fetches each schema when a record first needs it. After a scan, ask for [`Self::take_failure`].
#[derive(Default)]
pub struct Decoder {
    registry: Option<Registry>,
    schemas: RwLock<BTreeMap<SchemaId, Arc<Format>>>,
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
        field_in(field, record, value.map(|_| self.value_with(record, |name| begins_with(field, name))).as_ref())
    }

    /// Whether the record has the field under a name that differs only in case, `-` and `_`. That is more likely a mistake
    /// than a record without the field.
    pub fn has_other_spelling(&self, field: &Field, record: &Record<'_>) -> bool {
        fn letters(name: &[u8]) -> impl Iterator<Item = u8> {
            name.iter().filter(|one| !b"-_".contains(one)).map(u8::to_ascii_lowercase)
        }
        let is_like =
            |name: &[u8], wanted: &str| name != wanted.as_bytes() && letters(name).eq(letters(wanted.as_bytes()));
        match field {
            Field::Header(wanted) => record.headers().any(|(name, _)| is_like(name, wanted)),
            Field::Value(pointer) => {
                pointer.rsplit_once('/').zip(self.value(record)).is_some_and(|((parent, wanted), value)| {
                    let fields = value.pointer(parent).and_then(Value::as_object);
                    fields.is_some_and(|fields| fields.keys().any(|name| is_like(name.as_bytes(), wanted)))
                })
            }
            Field::Key => false,
        }
    }

    /// As [`Self::value`], but of a plain object it builds only the members that are wanted.
    pub(crate) fn value_with(&self, record: &Record<'_>, is_wanted: impl Fn(&str) -> bool) -> Option<Value> {
        let (Scratch { mut decoded, mut unwrapped }, mut members) = (Scratch::default(), serde_json::Map::new());
        let json = self.unframed(record, Part::Value, &mut decoded)?;
        let is_plain = connect::unwrapped(json, &mut unwrapped).is_none()
            && each_field(json, |name, member| {
                members
                    .extend(is_wanted(name).then(|| Some((name.into(), serde_json::from_str(member).ok()?))).flatten())
            });
        if is_plain { Some(members.into()) } else { self.value(record) }
    }

    /// An envelope keeps its `payload`, and has the payload's fields beside that, so that a pointer may go either way.
    pub(crate) fn value(&self, record: &Record<'_>) -> Option<Value> {
        let Scratch { mut decoded, mut unwrapped } = Scratch::default();
        let json = self.unframed(record, Part::Value, &mut decoded)?;
        let mut value: Value = serde_json::from_str(json).ok()?;
        let payload = connect::unwrapped(json, &mut unwrapped).and_then(|payload| serde_json::from_str(payload).ok());
        if let (Value::Object(whole), Some(Value::Object(fields))) = (&mut value, payload) {
            fields.into_iter().for_each(|(name, field)| _ = whole.entry(name).or_insert(field));
        }
        Some(value)
    }

    /// A record's key or value as JSON. One without a schema is as it came, and so may be any text.
    #[inline]
    pub fn json<'a>(&self, record: &Record<'a>, part: Part, scratch: &'a mut Scratch) -> Option<&'a str> {
        let json = self.unframed(record, part, &mut scratch.decoded)?;
        Some(connect::unwrapped(json, &mut scratch.unwrapped).unwrap_or(json))
    }

    #[inline]
    fn unframed<'a>(&self, record: &Record<'a>, part: Part, out: &'a mut String) -> Option<&'a str> {
        let (mut body, name) = match part {
            Part::Key => (record.key?, &b"__key_schema_id"[..]),
            Part::Value => (record.value?, &b"__value_schema_id"[..]),
        };
        let Some(registry) = &self.registry else {
            // Without a registry, JSON behind a schema's id can still be read.
            let ([0, _, _, _, _, json @ ..] | [0xef, 0xbb, 0xbf, json @ ..] | json) = body;
            return str::from_utf8(json).ok().filter(|json| body.first() != Some(&0) || json.starts_with(['{', '"']));
        };
        let mut header = record.headers().filter(|header| header.0 == name).last().and_then(|header| header.1);
        if header.is_none() && body.first() != Some(&0) {
            return str::from_utf8(body).ok().map(|json| json.trim_start_matches('\u{feff}'));
        }
        let frame = header.as_mut().unwrap_or(&mut body);
        out.clear();
        match &*self.schema(registry, SchemaId::take(frame)?)? {
            Format::Json => return str::from_utf8(body).ok(),
            Format::Avro(schema) => schema.decode(body, out)?,
            Format::Protobuf(schema) => {
                let message = schema.message(frame)?;
                protobuf::decode(message, body, out)?
            }
            Format::Unknown => return None,
        }
        Some(out)
    }

    fn schema(&self, registry: &Registry, id: SchemaId) -> Option<Arc<Format>> {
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

/// Whether a field may lie under this member of a value.
pub(crate) fn begins_with(field: &Field, name: &str) -> bool {
    let Field::Value(pointer) = field else { return false };
    // A `~` escapes a character of the name.
    pointer.split('/').nth(1).is_none_or(|first| first == name || first.contains('~'))
}
