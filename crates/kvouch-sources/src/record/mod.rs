//! Users' records: their formats, their schemas, and the fields in them.

mod avro;
mod connect;
mod decoder;
mod fields;
pub mod json_fields;
mod logical;
mod protobuf;
mod registry;

pub use decoder::{DecodeError, Decoder, FieldValue, Part, Scratch};
pub use fields::RecordFields;
pub use registry::{Registry, RegistryError};
