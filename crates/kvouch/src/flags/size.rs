//! Sizes and rates, as flags give them.

use std::num::NonZeroU64;

#[derive(Debug, thiserror::Error)]
pub enum SizeError {
    #[error("{0:?} is not a size: write it as in 500KiB, 64MiB or 1GB")]
    Malformed(String),
    #[error("the rate must be at least 10KB")]
    TooSlow,
}

pub fn parse_size(text: &str) -> Result<usize, SizeError> {
    let size = text.trim().parse::<bytesize::ByteSize>().ok().and_then(|size| isize::try_from(size.as_u64()).ok());
    size.map(isize::unsigned_abs).ok_or_else(|| SizeError::Malformed(text.into()))
}

pub fn parse_rate(text: &str) -> Result<NonZeroU64, SizeError> {
    let bytes = parse_size(text.trim().trim_end_matches("/s"))?;
    NonZeroU64::new(bytes as u64).filter(|bytes| bytes.get() >= 10_000).ok_or(SizeError::TooSlow)
}
