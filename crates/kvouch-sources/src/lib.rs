//! Users' data as typed rows: their databases, their CSV files and the fields of their records. All are only ever read.

mod avro;
mod csv_fields;
mod csv_file;
mod database;
mod decoder;
mod error;
mod fields;
mod numbered_parameters;
mod postgres;
mod registry;
mod rows;
mod sqlite;
pub mod value;

pub use csv_file::CsvHeader;
pub use database::{Database, Query, Rowset};
pub use decoder::{DecodeError, Decoder, FieldValue};
pub use error::{ColumnError, CsvError, QueryError, SourceError};
pub use fields::RecordFields;
pub use registry::{Registry, RegistryError};
pub use rows::{Parameters, Rows, Single, off_thread};
