//! Reads record batches in place, with no copy or allocation for a record, and writes them.

mod aborted;
mod batch;
mod codec;
mod error;
mod record;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use self::batch::{LENGTH_KNOWN_AFTER, batch_size};
pub use aborted::{Aborted, BatchKind};
pub use batch::{Batch, Batches};
pub use codec::Decompressor;
pub use error::RecordError;
pub use record::{Record, Records};
pub use write::{BatchWriter, write_body};
