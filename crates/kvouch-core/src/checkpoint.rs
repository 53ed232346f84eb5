//! Turns the rules' state into bytes and back, so that a server can restart where it stopped.
//!
//! The encoding (postcard) is positional: a field or a variant may be renamed, but not moved. Any other change to a
//! stored type needs a new [`VERSION`] and a reader for the old one, because checkpoints hold firing alerts, which must
//! be neither lost nor sent again. Only a checkpoint's outermost type can gain a field without that: see [`appended`].

use std::io::{self, BufWriter, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

pub const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
#[error("it is damaged: {0}")]
pub struct CheckpointError(#[from] postcard::Error);

/// Reads a field that was added at the end of a checkpoint, and that older checkpoints therefore lack.
pub fn appended<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(rest: D) -> Result<T, D::Error> {
    Ok(T::deserialize(rest).unwrap_or_default())
}

pub fn to_bytes(state: &impl Serialize) -> Vec<u8> {
    // Writing to a vector fails only for a sequence of unknown length, which none of our types has.
    postcard::to_allocvec(state).unwrap_or_default()
}

/// Writes what [`to_bytes`] would return, for a state that is too large to be held twice.
pub fn write(state: &impl Serialize, writer: impl Write) -> io::Result<()> {
    postcard::to_io(state, BufWriter::new(writer)).map_err(io::Error::other)?.flush()
}

pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CheckpointError> {
    Ok(postcard::from_bytes(bytes)?)
}
