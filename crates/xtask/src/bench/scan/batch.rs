//! The header of a record batch: reading it, and moving it in time.

use anyhow::{Result, ensure};

/// The base offset, and the length of the rest.
pub const PREFIX_BYTES: usize = 12;
const LENGTH: usize = 8;
const CRC: usize = 17;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const RECORD_COUNT: usize = 57;
const HEADER_BYTES: usize = 61;

/// CRC-32C's polynomial. Here and below, the highest bit is the coefficient of x⁰.
const CASTAGNOLI: u32 = 0x82f6_3b78;

pub struct Batch<'a>(&'a mut [u8]);

impl<'a> Batch<'a> {
    pub fn new(bytes: &'a mut [u8]) -> Result<Self> {
        ensure!(bytes.len() >= HEADER_BYTES, "a batch of {} bytes has no room for its header", bytes.len());
        Ok(Self(bytes))
    }

    pub fn bytes(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn records(&self) -> u64 {
        u32_at(self.0, RECORD_COUNT).into()
    }

    pub fn next_offset(&self) -> i64 {
        i64_at(self.0, 0) + i64::from(u32_at(self.0, LAST_OFFSET_DELTA)) + 1
    }

    /// The batch as a producer would have sent it `delay_ms` later. Its records' times are relative to the header's.
    pub fn delayed(self, delay_ms: i64) -> &'a [u8] {
        let bytes = self.0;
        bytes[..LENGTH].fill(0);
        let mut crc = u32_at(bytes, CRC);
        for at in [BASE_TIMESTAMP, MAX_TIMESTAMP] {
            let (old, new) = (i64_at(bytes, at), i64_at(bytes, at) + delay_ms);
            bytes[at..at + 8].copy_from_slice(&new.to_be_bytes());
            crc ^= crc_change(&(old ^ new).to_be_bytes(), bytes.len() - at - 8);
        }
        bytes[CRC..CRC + 4].copy_from_slice(&crc.to_be_bytes());
        bytes
    }
}

/// The length of a whole batch, from its prefix.
pub fn length(prefix: &[u8]) -> usize {
    PREFIX_BYTES + u32_at(prefix, LENGTH) as usize
}

pub fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|index| bytes[at + index]))
}

pub fn i64_at(bytes: &[u8], at: usize) -> i64 {
    i64::from_be_bytes(std::array::from_fn(|index| bytes[at + index]))
}

/// Which bits of a CRC flip with these bits of its message. A CRC is linear, so the rest need not be read, which would
/// take minutes in an unoptimised build. The broker checks the result.
fn crc_change(flipped: &[u8], mut bytes_after: usize) -> u32 {
    // x⁸, which moves a remainder on by one byte.
    let mut shift = 1 << (31 - 8);
    let mut change = flipped.iter().fold(0, |change, &byte| multiply(change ^ u32::from(byte), shift));
    while bytes_after > 0 {
        if bytes_after & 1 == 1 {
            change = multiply(change, shift);
        }
        shift = multiply(shift, shift);
        bytes_after >>= 1;
    }
    change
}

/// The product of two polynomials, modulo [`CASTAGNOLI`].
fn multiply(mut left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    while left != 0 {
        product ^= right * (left >> 31);
        right = (right >> 1) ^ (CASTAGNOLI * (right & 1));
        left <<= 1;
    }
    product
}
