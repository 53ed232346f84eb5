//! The checksums that every client makes. `docs/reference/formats.md` defines them, and they must never change.
//!
//! They are 64-bit sums of a small mixing function, and no standard hash, because every client must compute them for
//! each record at no noticeable cost, and without a library that could clash with the application's.

use serde::{Deserialize, Serialize};

use crate::Offset;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sums {
    /// Covers each record's offset and the sizes of its key and value.
    pub places: u64,
    /// Covers the same as `places`, and the timestamp.
    pub positions: u64,
    /// Covers the same as `places`, and a CRC of the value.
    pub content: u64,
}

#[inline]
fn mix(mut x: u64) -> u64 {
    x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

impl Sums {
    /// The checksums of one record. `content` is 0 unless `with_content`.
    #[inline(always)]
    pub fn of(offset: Offset, millis: i64, key_size: Option<usize>, value: Option<&[u8]>, with_content: bool) -> Self {
        let size = |size: Option<usize>| u64::from(size.map_or(u32::MAX, |size| size as u32));
        let sizes = size(key_size) << 32 | size(value.map(<[u8]>::len));
        let place = mix((offset.get() + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(sizes));
        let content = if with_content { mix(place ^ u64::from(value.map_or(0, crc32fast::hash))) } else { 0 };
        Self { places: place, positions: mix(place.wrapping_add(millis as u64)), content }
    }

    #[inline]
    pub fn add(&mut self, more: Self) {
        self.places = self.places.wrapping_add(more.places);
        self.positions = self.positions.wrapping_add(more.positions);
        self.content = self.content.wrapping_add(more.content);
    }
}
