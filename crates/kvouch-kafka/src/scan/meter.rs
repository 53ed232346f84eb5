//! Counts what scans have read, and holds them to a rate.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Under a limit, a request is for the bytes of this share of a second.
const REQUESTS_A_SECOND: u64 = 8;
const REQUESTS_A_BUDGET: usize = 64;
const LEAST_REQUEST_BYTES: usize = 16 << 10;

#[derive(Debug, Default)]
pub struct Meter {
    offsets: AtomicU64,
    bytes: AtomicU64,
    /// Bytes a second, and the time from which more may be asked for.
    limit: Option<(u64, Mutex<Instant>)>,
    /// The most bytes to read in all.
    budget: Option<usize>,
    /// What a request may ask for since a broker has throttled us; 0 before that.
    quota_bytes: AtomicUsize,
}

impl Meter {
    pub fn limited_to(bytes_a_second: Option<u64>) -> Self {
        Self { limit: bytes_a_second.map(|rate| (rate.max(1), Mutex::new(Instant::now()))), ..Self::default() }
    }

    /// A scan with this meter ends before it has read so many bytes, give or take a batch.
    pub fn with_budget(bytes: usize) -> Self {
        Self { budget: Some(bytes), ..Self::default() }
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
        let for_quota = Some(self.quota_bytes.load(Relaxed)).filter(|bytes| *bytes > 0);
        let limits = [self.limit.as_ref().map(share), self.budget.map(|bytes| bytes / REQUESTS_A_BUDGET), for_quota];
        limits.into_iter().flatten().fold(usual, usize::min).max(LEAST_REQUEST_BYTES)
    }

    /// Whether the budget leaves room for so many more bytes.
    pub(super) fn affords(&self, bytes: usize) -> bool {
        self.budget.is_none_or(|budget| self.bytes() + bytes as u64 <= budget as u64)
    }

    /// A broker drops a whole reply that would exceed the quota, so large requests may never get through. They are
    /// halved when that happens, and grow back slowly.
    pub(super) fn follow_quota(&self, asked: usize, is_throttled: bool) {
        if is_throttled && self.quota_bytes.swap(asked / 2, Relaxed) == 0 {
            tracing::warn!("a quota on the broker limits how fast this client may read, so this will take longer");
        } else if !is_throttled && self.quota_bytes.load(Relaxed) > 0 {
            self.quota_bytes.store(asked + asked / 8, Relaxed);
        }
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
