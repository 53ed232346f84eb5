//! Reads record batches in place, with no copy or allocation for a record, and writes them.

mod aborted;
mod batch;
mod codec;
mod record;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use self::batch::{LENGTH_KNOWN_AFTER, batch_size};
pub use aborted::{Aborted, BatchKind};
pub use batch::{Batch, Batches};
pub use codec::Decompressor;
pub use record::{Record, Records};
pub use write::{BatchWriter, write_body};

#[derive(Debug, Clone, thiserror::Error, PartialEq, Eq)]
pub enum RecordError {
    #[error("a batch is in message format v{0}, which is older than Kafka 0.11")]
    OldFormat(u8),
    #[error("a batch fails its checksum")]
    Checksum,
    #[error("a batch is malformed: {0}")]
    Malformed(&'static str),
    #[error("a batch unpacks to more than {0} bytes")]
    TooLarge(usize),
}
