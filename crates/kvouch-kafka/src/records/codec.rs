//! Unpacks compressed batches into one reused buffer, up to a limit.

use std::io::Read;

use super::RecordError;

const LARGEST_UNPACKED_BATCH: usize = 128 << 20;
/// Java's clients frame snappy blocks as the xerial library does. librdkafka sends one bare block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER: usize = 16;
const CORRUPT: RecordError = RecordError::Malformed("it can't be decompressed");

pub struct Decompressor {
    buffer: Vec<u8>,
    limit: usize,
    zstd: Option<zstd::zstd_safe::DCtx<'static>>,
}

impl Default for Decompressor {
    fn default() -> Self {
        Self::with_limit(LARGEST_UNPACKED_BATCH)
    }
}

impl Decompressor {
    pub fn with_limit(limit: usize) -> Self {
        Self { buffer: Vec::new(), limit, zstd: None }
    }

    pub(super) fn unpack<'a>(&'a mut self, codec: u8, packed: &'a [u8]) -> Result<&'a [u8], RecordError> {
        // Compaction can leave a batch with no records, and then there is nothing to unpack.
        if codec == 0 || packed.is_empty() {
            return Ok(packed);
        }
        let (buffer, limit) = (&mut self.buffer, self.limit);
        buffer.clear();
        match codec {
            1 => drain(flate2::bufread::MultiGzDecoder::new(packed), buffer, limit),
            2 => snappy(packed, buffer, limit),
            3 => drain(lz4_flex::frame::FrameDecoder::new(packed), buffer, limit),
            4 => {
                let context = self.zstd.get_or_insert_with(zstd::zstd_safe::DCtx::create);
                context.reset(zstd::zstd_safe::ResetDirective::SessionOnly).map_err(|_| CORRUPT)?;
                drain(zstd::stream::read::Decoder::with_context(packed, context), buffer, limit)
            }
            _ => Err(RecordError::Malformed("its compression is unknown")),
        }?;
        Ok(buffer)
    }
}

fn drain(decoder: impl Read, buffer: &mut Vec<u8>, limit: usize) -> Result<(), RecordError> {
    let length = decoder.take(limit as u64 + 1).read_to_end(buffer).map_err(|_| CORRUPT)?;
    if length > limit { Err(RecordError::TooLarge(limit)) } else { Ok(()) }
}

fn snappy(packed: &[u8], buffer: &mut Vec<u8>, limit: usize) -> Result<(), RecordError> {
    if !packed.starts_with(XERIAL_MAGIC) {
        return snappy_block(packed, buffer, limit);
    }
    let mut rest = packed.get(XERIAL_HEADER..).ok_or(CORRUPT)?;
    while !rest.is_empty() {
        let (length, after) = rest.split_first_chunk().ok_or(CORRUPT)?;
        let (block, after) = after.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or(CORRUPT)?;
        snappy_block(block, buffer, limit)?;
        rest = after;
    }
    Ok(())
}

fn snappy_block(block: &[u8], buffer: &mut Vec<u8>, limit: usize) -> Result<(), RecordError> {
    let (start, length) = (buffer.len(), snap::raw::decompress_len(block).map_err(|_| CORRUPT)?);
    // Snappy's densest element gives 64 bytes for 3, so a greater claim is false.
    if length / 32 > block.len() {
        return Err(CORRUPT);
    }
    if length > limit - start {
        return Err(RecordError::TooLarge(limit));
    }
    buffer.resize(start + length, 0);
    snap::raw::Decoder::new().decompress(block, &mut buffer[start..]).map(drop).map_err(|_| CORRUPT)
}
