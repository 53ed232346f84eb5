//! The records in a batch.

use std::ops::Range;

use kvouch_core::{Offset, Timestamp};

use super::RecordError;

#[derive(Debug, Clone, Copy)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: Option<Timestamp>,
    /// Any number that the record's producer chose.
    pub wire_timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// The key and the value as they lie in the batch, each behind its length, so that one call can hash both.
    pub content: &'a [u8],
    /// The size of the whole record, unpacked.
    pub bytes: usize,
    /// The epoch of the leader that took the record.
    pub leader_epoch: i32,
    /// Negative unless its producer is idempotent.
    pub producer_id: i64,
    headers: &'a [u8],
}

impl<'a> Record<'a> {
    /// The count of headers alone takes a byte.
    #[inline]
    pub fn may_have_headers(&self) -> bool {
        self.headers.len() > 1
    }

    /// The headers in their order, with any that are repeated.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut bytes = self.headers;
        let count = varint(&mut bytes).unwrap_or(0);
        (0..count).map_while(move |_| Some((field(&mut bytes)??, field(&mut bytes)?)))
    }
}

#[derive(Debug, Clone)]
pub struct Records<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) left: u32,
    pub(super) offsets: Range<Offset>,
    pub(super) base_timestamp: i64,
    pub(super) appended_at: Option<i64>,
    pub(super) leader_epoch: i32,
    pub(super) producer_id: i64,
}

impl<'a> Records<'a> {
    #[inline(always)]
    fn read(&mut self) -> Option<Record<'a>> {
        let whole = field(&mut self.bytes)??;
        let mut body = whole.get(1..)?;
        let created_at = self.base_timestamp.wrapping_add(varint(&mut body)?);
        let offset = self.offsets.start.plus(u64::try_from(varint(&mut body)?).ok()?);
        let rest = body;
        let (key, value) = (field(&mut body)?, field(&mut body)?);
        let (content, bytes) = (&rest[..rest.len() - body.len()], whole.len());
        let wire_timestamp = self.appended_at.unwrap_or(created_at);
        let timestamp = Timestamp::from_wire(wire_timestamp);
        (offset < self.offsets.end).then_some(Record {
            offset,
            timestamp,
            wire_timestamp,
            key,
            value,
            content,
            bytes,
            leader_epoch: self.leader_epoch,
            producer_id: self.producer_id,
            headers: body,
        })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, RecordError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let record = self.read();
        if record.is_none() {
            self.left = 0;
        }
        Some(record.ok_or(RecordError::Malformed("a record does not fit in it")))
    }
}

/// A zigzag-encoded number of up to 64 bits.
#[inline(always)]
pub(super) fn varint(bytes: &mut &[u8]) -> Option<i64> {
    let (raw, rest) = match **bytes {
        [low @ ..0x80, ref rest @ ..] => (u64::from(low), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => long_varint(bytes)?,
    };
    *bytes = rest;
    Some((raw >> 1) as i64 ^ -((raw & 1) as i64))
}

#[inline]
fn long_varint(mut bytes: &[u8]) -> Option<(u64, &[u8])> {
    let mut raw = 0u64;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        raw |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((raw, bytes));
        }
    }
    None
}

/// Bytes with their length before them. The inner none is Kafka's null.
#[inline(always)]
fn field<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(varint(bytes)?) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}
