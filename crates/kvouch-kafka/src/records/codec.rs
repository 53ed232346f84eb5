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
    /// Never cleared, so that it need not be zeroed again.
    blocks: Vec<u8>,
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
        Self { buffer: Vec::new(), blocks: Vec::new(), limit, zstd: None }
    }

    pub(super) fn unpack<'a>(&'a mut self, codec: u8, packed: &'a [u8]) -> Result<&'a [u8], RecordError> {
        // Compaction can leave a batch with no records, and then there is nothing to unpack.
        if codec == 0 || packed.is_empty() {
            return Ok(packed);
        }
        let (buffer, limit) = (&mut self.buffer, self.limit);
        if codec == 3
            && let Some(length) = lz4_blocks(packed, &mut self.blocks, limit)
        {
            return Ok(&self.blocks[..length]);
        }
        buffer.clear();
        match codec {
            1 => drain(flate2::bufread::MultiGzDecoder::new(packed), buffer, limit),
            2 => snappy(packed, buffer, limit),
            3 => drain(lz4::Decoder::new(packed).map_err(|_| CORRUPT)?, buffer, limit),
            4 => {
                let context = self.zstd.get_or_insert_with(zstd::zstd_safe::DCtx::create);
                // In one step nothing is copied. That works once the buffer has grown to the size of a batch.
                if context.decompress(buffer, packed).is_ok_and(|length| length <= limit) {
                    return Ok(buffer);
                }
                buffer.clear();
                context.reset(zstd::zstd_safe::ResetDirective::SessionOnly).map_err(|_| CORRUPT)?;
                drain(zstd::stream::read::Decoder::with_context(packed, context), buffer, limit)
            }
            _ => Err(RecordError::Malformed("its compression is unknown")),
        }?;
        Ok(buffer)
    }
}

/// Unpacks the frame that Kafka's clients write, of independent blocks, straight into `buffer`, and returns its length.
/// None for anything else. The batch's checksum stands in for the frame's.
fn lz4_blocks(packed: &[u8], buffer: &mut Vec<u8>, limit: usize) -> Option<usize> {
    const UNCOMPRESSED: u32 = 1 << 31;
    let [0x04, 0x22, 0x4d, 0x18, 0x60, sizes @ (0x40 | 0x50 | 0x60 | 0x70), _, ref blocks @ ..] = *packed else {
        return None;
    };
    let (largest_block, mut rest, mut filled) = (1usize << (8 + sizes / 8), blocks, 0);
    loop {
        let header = u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?);
        if header == 0 {
            return rest.is_empty().then_some(filled);
        }
        let block = rest.split_off(..(header & !UNCOMPRESSED) as usize)?;
        buffer.resize(buffer.len().max(filled + largest_block), 0);
        let room = &mut buffer[filled..filled + largest_block];
        filled += match header & UNCOMPRESSED {
            0 => lz4::block::decompress_to_buffer(block, Some(largest_block as i32), room).ok()?,
            _ => room.get_mut(..block.len()).map(|room| room.copy_from_slice(block)).map(|()| block.len())?,
        };
        if filled > limit {
            return None;
        }
    }
}

/// In steps, since a buffer that is left to grow by itself would take twice the limit.
fn drain(mut decoder: impl Read, buffer: &mut Vec<u8>, limit: usize) -> Result<(), RecordError> {
    while buffer.len() < limit {
        let room = buffer.capacity().max(2 * buffer.len()).max(1 << 16).min(limit) - buffer.len();
        buffer.reserve_exact(room);
        if decoder.by_ref().take(room as u64).read_to_end(buffer).map_err(|_| CORRUPT)? < room {
            return Ok(());
        }
    }
    if decoder.read(&mut [0]).map_err(|_| CORRUPT)? > 0 { Err(RecordError::TooLarge(limit)) } else { Ok(()) }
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
