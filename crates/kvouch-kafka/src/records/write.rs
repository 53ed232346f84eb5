//! Writes record batches, as an idempotent producer sends them.

use std::io::Write;

use bytes::Bytes;

use super::Record;
use super::batch::{ATTRIBUTES, HEADER, PREFIX};
use crate::ProducerId;

const GZIP: u16 = 1;
/// A record's length, attributes, and its distances in time and offset from the batch's first.
const LONGEST_FRAME: usize = 5 + 1 + 10 + 5;

#[inline(always)]
fn varint(out: &mut Vec<u8>, number: i64) {
    let mut raw = ((number << 1) ^ (number >> 63)) as u64;
    while raw >= 0x80 {
        out.push(raw as u8 | 0x80);
        raw >>= 7;
    }
    out.push(raw as u8);
}

#[inline(always)]
fn field(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

/// Appends a record's body: all of it but its place and its time.
pub fn write_body(out: &mut Vec<u8>, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[(&[u8], Option<&[u8]>)]) {
    field(out, key);
    field(out, value);
    varint(out, headers.len() as i64);
    headers.iter().for_each(|(name, value)| [Some(*name), *value].into_iter().for_each(|part| field(out, part)));
}

impl Record<'_> {
    /// Appends its body, with `headers` after its own and in place of any of the same names.
    pub fn copy_body(&self, out: &mut Vec<u8>, headers: &[(&[u8], &[u8])]) {
        let kept = || self.headers().filter(|(name, _)| headers.iter().all(|(own, _)| own != name));
        out.extend_from_slice(self.content);
        varint(out, (kept().count() + headers.len()) as i64);
        let mut write = |name, value| {
            field(out, Some(name));
            field(out, value);
        };
        kept().for_each(|(name, value)| write(name, value));
        headers.iter().for_each(|(name, value)| write(name, Some(*value)));
    }
}

#[derive(Debug, Default)]
pub struct BatchWriter {
    bytes: Vec<u8>,
    count: i32,
    /// The first timestamp and the latest.
    timestamps: (i64, i64),
    frame: Vec<u8>,
}

impl BatchWriter {
    /// The size of a batch without records.
    pub const EMPTY: usize = HEADER;

    /// The most that a record with this body adds to a batch.
    pub fn size_of(body: &[u8]) -> usize {
        LONGEST_FRAME + body.len()
    }

    /// For records whose [`Self::size_of`] adds up to this.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(HEADER + bytes), ..Self::default() }
    }

    pub fn push(&mut self, timestamp_millis: i64, body: &[u8]) {
        if self.count == 0 {
            self.bytes.resize(HEADER, 0);
            self.timestamps = (timestamp_millis, timestamp_millis);
        }
        self.frame.clear();
        self.frame.push(0);
        varint(&mut self.frame, timestamp_millis.wrapping_sub(self.timestamps.0));
        varint(&mut self.frame, self.count.into());
        varint(&mut self.bytes, (self.frame.len() + body.len()) as i64);
        self.bytes.extend_from_slice(&self.frame);
        self.bytes.extend_from_slice(body);
        (self.count, self.timestamps.1) = (self.count + 1, self.timestamps.1.max(timestamp_millis));
    }

    /// The batch must have a record. It is compressed only if it is larger than `room`, since a record may have fitted
    /// its source topic only when compressed.
    pub fn finish(self, producer: ProducerId, sequence: i32, room: usize) -> Bytes {
        let (codec, mut bytes) = match (self.bytes.len() > room).then(|| packed(&self.bytes[HEADER..])).flatten() {
            Some(packed) if packed.len() < self.bytes.len() => (GZIP, packed),
            _ => (0, self.bytes),
        };
        let header = [
            &0i64.to_be_bytes()[..],
            &((bytes.len() - PREFIX) as i32).to_be_bytes(),
            // No leader's epoch, the format, and room for the checksum.
            &[0xff, 0xff, 0xff, 0xff, 2, 0, 0, 0, 0],
            &codec.to_be_bytes(),
            &(self.count - 1).to_be_bytes(),
            &self.timestamps.0.to_be_bytes(),
            &self.timestamps.1.to_be_bytes(),
            &producer.id.to_be_bytes(),
            &producer.epoch.to_be_bytes(),
            &sequence.to_be_bytes(),
            &self.count.to_be_bytes(),
        ];
        bytes[..HEADER].copy_from_slice(&header.concat());
        let checksum = crc_fast::crc32_iscsi(&bytes[ATTRIBUTES..]);
        bytes[ATTRIBUTES - 4..ATTRIBUTES].copy_from_slice(&checksum.to_be_bytes());
        bytes.into()
    }
}

/// The packed records follow room for a header.
fn packed(records: &[u8]) -> Option<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(vec![0; HEADER], flate2::Compression::default());
    encoder.write_all(records).and_then(|()| encoder.finish()).ok()
}
