//! Forecasts whether new records will push waiting ones out of a partition that has a limit on its size.

use super::SizeLimit;

/// A partition's `retention.bytes`, counted in offsets.
#[derive(Debug, Clone, Copy)]
pub(super) struct Capacity {
    /// How many offsets the log keeps at most, and at least.
    most: f64,
    least: f64,
    arriving_per_second: f64,
}

impl Capacity {
    pub fn new(limit: SizeLimit, bytes_per_offset: f64, arriving_per_second: f64) -> Self {
        let least = limit.retention_bytes as f64 / bytes_per_offset;
        Self { most: least + limit.segment_bytes as f64 / bytes_per_offset, least, arriving_per_second }
    }

    /// The capacity where most of the backlog has not been read. Its records may be far smaller, so nothing is sure to go.
    pub fn unconfirmed(self) -> Self {
        Self { most: f64::INFINITY, ..self }
    }

    /// The capacity if a segment happens to end just at the limit.
    pub fn at_worst(self) -> Self {
        Self { most: self.least, ..self }
    }

    /// The seconds until a record can be deleted that has so many offsets after it. None if that time never comes.
    pub fn seconds_left(&self, later_offsets: f64) -> Option<f64> {
        let room = self.most - later_offsets;
        let fills = room.is_finite() && self.arriving_per_second > 0.0;
        if room <= 0.0 { Some(0.0) } else { fills.then(|| room / self.arriving_per_second) }
    }

    /// The seconds until a backlog outgrows the log, if the group takes `done_per_second` off it.
    pub fn seconds_until_full(&self, waiting: f64, done_per_second: f64) -> Option<f64> {
        Self { arriving_per_second: self.arriving_per_second - done_per_second, ..*self }.seconds_left(waiting)
    }
}
