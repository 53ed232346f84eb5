//! Users' data as typed rows: their databases, their CSV files and the fields of their records. All are only ever read.

pub mod connect;
mod csv_fields;
mod csv_file;
mod database;
mod error;
mod mysql;
mod numbered_parameters;
mod postgres;
mod query_plan;
mod record;
mod rows;
mod sqlite;
pub mod table;
pub mod value;

pub use csv_file::CsvHeader;
pub use database::{Database, Query, Rowset};
pub use error::{ColumnError, CsvError, QueryError, SourceError};
pub use record::{DecodeError, Decoder, FieldValue, Part, RecordFields, Registry, RegistryError, Scratch, json_fields};
pub use rows::{Parameters, Rows, Single, off_thread};
