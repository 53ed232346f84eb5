//! The time of day, at less than the price of a reading for each record.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::session::Clock;

const MOST_A_READING: u32 = 16;

#[derive(Debug, Default)]
pub struct SystemClock {
    reading: i64,
    tick: Option<(libc::time_t, libc::c_long)>,
    uses: u32,
}

impl Clock for SystemClock {
    fn now(&mut self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }

    /// Records in a burst share a reading, but never across a tick of the kernel's, and never so that a latency
    /// turns negative.
    #[inline]
    fn now_for(&mut self, timestamp: i64) -> i64 {
        let tick = tick();
        self.uses += 1;
        if tick.is_none() || tick != self.tick || timestamp > self.reading || self.uses >= MOST_A_READING {
            *self = Self { reading: self.now(), tick, uses: 0 };
        }
        self.reading
    }
}

#[inline]
fn tick() -> Option<(libc::time_t, libc::c_long)> {
    #[cfg(target_os = "linux")]
    // SAFETY: a `timespec` may be all zeros, and the call writes only to it.
    unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        (libc::clock_gettime(libc::CLOCK_REALTIME_COARSE, &mut time) == 0).then_some((time.tv_sec, time.tv_nsec))
    }
    #[cfg(not(target_os = "linux"))]
    None
}
