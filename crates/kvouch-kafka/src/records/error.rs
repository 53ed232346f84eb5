//! Why a batch can't be read.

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
