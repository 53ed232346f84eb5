//! Counts what scans have read, and holds them to a rate.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Under a limit, a request is for the bytes of this share of a second.
const REQUESTS_A_SECOND: u64 = 8;
const LEAST_REQUEST_BYTES: usize = 16 << 10;

#[derive(Debug, Default)]
pub struct Meter {
    offsets: AtomicU64,
    bytes: AtomicU64,
    /// Bytes a second, and the time from which more may be asked for.
    limit: Option<(u64, Mutex<Instant>)>,
}

impl Meter {
    pub fn limited_to(bytes_a_second: Option<u64>) -> Self {
        Self { limit: bytes_a_second.map(|rate| (rate.max(1), Mutex::new(Instant::now()))), ..Self::default() }
    }

    pub fn offsets(&self) -> u64 {
        self.offsets.load(Relaxed)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// For work that is not a scan.
    pub fn count(&self, offsets: u64, bytes: u64) {
        self.add_offsets(offsets);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub(super) fn add_offsets(&self, offsets: u64) {
        self.offsets.fetch_add(offsets, Relaxed);
    }

    pub(super) fn request_bytes(&self, usual: usize) -> usize {
        let share = |(rate, _): &(u64, _)| usize::try_from(rate / REQUESTS_A_SECOND).unwrap_or(usual);
        self.limit.as_ref().map_or(usual, share).clamp(LEAST_REQUEST_BYTES, usual)
    }

    /// Waits until this many bytes may be asked for.
    pub(super) async fn reserve(&self, bytes: usize) {
        if let Some(turn) = self.shift(bytes, 0) {
            tokio::time::sleep_until(turn).await;
        }
    }

    /// A reply may be smaller than was reserved, or larger where a single batch is.
    pub(super) fn settle(&self, reserved: usize, received: usize) {
        self.bytes.fetch_add(received as u64, Relaxed);
        self.shift(received.saturating_sub(reserved), reserved.saturating_sub(received));
    }

    fn shift(&self, later_by: usize, earlier_by: usize) -> Option<Instant> {
        let (rate, free_from) = self.limit.as_ref()?;
        let time = |bytes: usize| Duration::from_secs_f64(bytes as f64 / *rate as f64);
        let mut free_from = free_from.lock();
        let turn = Instant::now().max(*free_from);
        *free_from = (turn + time(later_by)).checked_sub(time(earlier_by)).unwrap_or(turn);
        Some(turn)
    }
}
