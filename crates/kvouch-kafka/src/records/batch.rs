//! The batches in a fetched range of a log.

use kvouch_core::Offset;

use super::{Decompressor, RecordError, Records};

/// The base offset and the length, which the length does not count.
pub(super) const PREFIX: usize = 12;
const MAGIC: usize = 16;
/// The checksum covers everything from the attributes on.
pub(super) const ATTRIBUTES: usize = 21;
pub(super) const HEADER: usize = 61;

const CODEC_BITS: u8 = 0x07;
const LOG_APPEND_TIME: u8 = 0x08;
const TRANSACTIONAL: u8 = 0x10;
const CONTROL: u8 = 0x20;

pub(crate) const LENGTH_KNOWN_AFTER: usize = PREFIX;

/// What the batch that begins here says of its size. [`Batches`] checks that.
pub(crate) fn batch_size(bytes: &[u8]) -> Option<usize> {
    Some(PREFIX + u32::from_be_bytes(*bytes.get(8..)?.first_chunk()?) as usize)
}

/// Ends quietly at a last batch that is cut off, as a broker's byte limit leaves it, and after the first error.
#[derive(Debug, Clone)]
pub struct Batches<'a>(&'a [u8]);

impl<'a> Batches<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<Batch<'a>, RecordError>;

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = std::mem::take(&mut self.0);
        let magic = *bytes.get(MAGIC)?;
        if magic != 2 {
            return Some(Err(if magic < 2 {
                RecordError::OldFormat(magic)
            } else {
                RecordError::Malformed("unknown format")
            }));
        }
        let length = usize::try_from(i32::from_be_bytes(*bytes[8..].first_chunk()?)).ok();
        let Some(length) = length.filter(|length| PREFIX + length >= HEADER) else {
            return Some(Err(RecordError::Malformed("it is shorter than its header")));
        };
        let (whole, rest) = bytes.split_at_checked(PREFIX + length)?;
        let batch = Batch { header: whole.first_chunk()?, whole };
        if i64::from_be_bytes(batch.field(0)) < 0 || i32::from_be_bytes(batch.field(23)) < 0 {
            return Some(Err(RecordError::Malformed("its offsets are negative")));
        }
        self.0 = rest;
        Some(Ok(batch))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    header: &'a [u8; HEADER],
    whole: &'a [u8],
}

impl<'a> Batch<'a> {
    pub fn base_offset(&self) -> Offset {
        Offset::new(u64::from_be_bytes(self.field(0)))
    }

    /// Just past the batch. Compaction leaves this as it was, even if it removes every record.
    pub fn next_offset(&self) -> Offset {
        self.base_offset().plus(u64::from(u32::from_be_bytes(self.field(23))) + 1)
    }

    pub fn producer_id(&self) -> i64 {
        i64::from_be_bytes(self.field(43))
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes() & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes() & CONTROL != 0
    }

    pub fn record_count(&self) -> u64 {
        u32::from_be_bytes(self.field(57)).into()
    }

    pub fn size(&self) -> usize {
        self.whole.len()
    }

    /// Checks the checksum, and unpacks the records if they are compressed.
    pub fn records<'b>(&self, decompressor: &'b mut Decompressor) -> Result<Records<'b>, RecordError>
    where
        'a: 'b,
    {
        if crc_fast::crc32_iscsi(&self.whole[ATTRIBUTES..]) != u32::from_be_bytes(self.field(17)) {
            return Err(RecordError::Checksum);
        }
        // With LogAppendTime the broker stamps only the batch, and each record still holds the producer's time.
        let appended_at = (self.attributes() & LOG_APPEND_TIME != 0).then(|| i64::from_be_bytes(self.field(35)));
        Ok(Records {
            bytes: decompressor.unpack(self.attributes() & CODEC_BITS, &self.whole[HEADER..])?,
            left: u32::from_be_bytes(self.field(57)),
            offsets: self.base_offset()..self.next_offset(),
            base_timestamp: i64::from_be_bytes(self.field(27)),
            appended_at,
            leader_epoch: i32::from_be_bytes(self.field(PREFIX)),
            producer_id: self.producer_id(),
        })
    }

    fn attributes(&self) -> u8 {
        self.header[ATTRIBUTES + 1]
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self.header[at + index])
    }
}
