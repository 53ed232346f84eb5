//! Reads Protobuf values as Confluent's serializers frame them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bigdecimal::num_bigint::BigInt;
use prost_reflect::prost::Message;
use prost_reflect::prost::encoding::decode_varint;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DynamicMessage, FileDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::logical::{self, Time};
use crate::value::SECOND;

const OWN_NAME: &str = "the-value's-own.proto";

/// Confluent's registry knows these files, so a schema imports them without a reference.
const BUILT_IN: [(&str, &str); 5] = [
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "confluent/meta.proto",
        "package confluent; import 'google/protobuf/descriptor.proto';
         message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
         extend google.protobuf.FileOptions { Meta file_meta = 1088; }
         extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
         extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
         extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
         extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }",
    ),
    ("google/type/date.proto", "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    (
        "google/type/timeofday.proto",
        "package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "google/type/money.proto",
        "package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
];

/// Each file's name, and its text or its descriptor in Base64.
struct Files(Vec<(String, String)>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let built_in = BUILT_IN.iter().find(|(own, _)| *own == name);
        let Some((_, text)) = self.0.iter().find(|(own, _)| own == name) else {
            let source = built_in.map(|(_, text)| File::from_source(name, &format!("syntax = 'proto3'; {text}")));
            return source.unwrap_or_else(|| GoogleFileResolver::new().open_file(name));
        };
        match BASE64_STANDARD.decode(text).ok().and_then(|bytes| FileDescriptorProto::decode(&*bytes).ok()) {
            Some(file) => Ok(File::from_file_descriptor_proto(FileDescriptorProto { name: Some(name.into()), ..file })),
            None => File::from_source(name, text),
        }
    }
}

pub struct ProtobufSchema(FileDescriptor);

impl ProtobufSchema {
    /// `files` are names and texts, and the value's own is the last.
    pub fn parse(mut files: Vec<(String, String)>) -> Result<Self, protox::Error> {
        files.last_mut().into_iter().for_each(|(name, _)| *name = OWN_NAME.into());
        let pool = protox::Compiler::with_file_resolver(Files(files)).open_file(OWN_NAME)?.descriptor_pool();
        pool.get_file_by_name(OWN_NAME).map(Self).ok_or_else(|| protox::Error::file_not_found(OWN_NAME))
    }

    /// Takes the path to a message off the bytes: a count and indexes, in zigzag varints. A count of 0 means the first message.
    pub fn message(&self, bytes: &mut &[u8]) -> Option<MessageDescriptor> {
        let mut number =
            || decode_varint(bytes).ok().filter(|zigzag| zigzag & 1 == 0).map(|zigzag| (zigzag >> 1) as usize);
        let count = number()?;
        let outer = self.0.messages().nth(if count == 0 { 0 } else { number()? })?;
        (1..count).try_fold(outer, |outer, _| outer.child_messages().nth(number()?))
    }
}

pub(super) fn decode(message: MessageDescriptor, bytes: &[u8], out: &mut String) -> Option<()> {
    write_message(&DynamicMessage::decode(message, bytes).ok()?, out)
}

fn write_message(message: &DynamicMessage, out: &mut String) -> Option<()> {
    let (descriptor, field) = (message.descriptor(), |number: u32| message.get_field_by_number(number));
    let number = |index: u32| field(index).and_then(|value| value.as_i64().or(value.as_i32().map(Into::into)));
    match descriptor.full_name() {
        "google.protobuf.Timestamp" => {
            let nanos = i128::from(number(1)?) * SECOND + i128::from(number(2)?);
            logical::time(Time::Instant, 1, nanos, out)
        }
        "google.type.Date" => *out += &format!("\"{:04}-{:02}-{:02}\"", number(1)?, number(2)?, number(3)?),
        "google.type.TimeOfDay" => {
            *out += &format!("\"{:02}:{:02}:{:02}.{:09}\"", number(1)?, number(2)?, number(3)?, number(4)?)
        }
        "confluent.type.Decimal" => {
            logical::decimal(BigInt::from_signed_bytes_be(field(1)?.as_bytes()?), number(3)?, out)?
        }
        _ if descriptor.parent_file().name() == "google/protobuf/wrappers.proto" => {
            write(&*field(1)?, &Kind::Bytes, out)?
        }
        // A field that can't be unset has its type's zero, as the consumer sees it.
        _ => logical::object(descriptor.fields().map(|own| (own.name().to_owned(), own)), out, |own, out| {
            match own.supports_presence()
                && !message.has_field(&own)
                && own.field_descriptor_proto().default_value.is_none()
            {
                true => {
                    *out += "null";
                    Some(())
                }
                false => write(&message.get_field(&own), &own.kind(), out),
            }
        })?,
    }
    Some(())
}

fn write(value: &Value, kind: &Kind, out: &mut String) -> Option<()> {
    match value {
        Value::Bool(is_true) => *out += &is_true.to_string(),
        Value::I32(number) => *out += &number.to_string(),
        Value::I64(number) => *out += &number.to_string(),
        Value::U32(number) => *out += &number.to_string(),
        Value::U64(number) => *out += &number.to_string(),
        Value::F32(number) => logical::float(f64::from(*number), out),
        Value::F64(number) => logical::float(number, out),
        Value::String(text) => logical::text(text, out),
        Value::Bytes(bytes) => logical::bytes(bytes, out),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|names| names.get_value(*number)) {
            Some(known) => logical::text(known.name(), out),
            None => *out += &number.to_string(),
        },
        Value::Message(message) => write_message(message, out)?,
        Value::List(items) => logical::array(items, out, |item, out| write(item, kind, out))?,
        Value::Map(entries) => {
            let kind = kind.as_message()?.map_entry_value_field().kind();
            let name = |key: &MapKey| {
                let mut text = String::new();
                key.as_str().map(String::from).or_else(|| write(&key.clone().into(), &kind, &mut text).map(|()| text))
            };
            let entries = entries.iter().map(|(key, value)| (name(key).unwrap_or_default(), value));
            logical::object(entries, out, |value, out| write(value, &kind, out))?
        }
    }
    Some(())
}
