//! Virtual time, which goes on across the runtimes of a server's lives.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use kvouch_core::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

/// A moment since the run began, or a length of time.
pub type Millis = i64;
pub type Window = Range<Millis>;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
/// 2026-03-02T00:00:00Z.
const RUN_BEGINS: i64 = 1_772_409_600_000;

pub fn timestamp(at: Millis) -> Timestamp {
    Timestamp::from_millis(RUN_BEGINS + at)
}

pub fn moment(at: Timestamp) -> Millis {
    at.millis() - RUN_BEGINS
}

pub fn duration(length: Millis) -> Duration {
    Duration::from_millis(length.max(0).unsigned_abs())
}

pub fn stopwatch(at: Millis) -> String {
    format!("{:02}:{:02}.{:03}", at / MINUTE, at % MINUTE / SECOND, at % SECOND)
}

/// A window of one of the `lengths` that begins `within`, and is cut at its end.
pub fn some_window(rng: &mut Rng, within: &Window, lengths: Range<Millis>) -> Window {
    let start = rng.i64(within.clone());
    start..within.end.min(start + rng.i64(lengths))
}

#[derive(Clone)]
pub struct VirtualTime(Arc<Mutex<(Millis, Instant)>>);

impl VirtualTime {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new((0, Instant::now()))))
    }

    /// From here on, the time follows the paused clock of the current runtime.
    pub fn resume_at(&self, at: Millis) {
        *self.0.lock() = (at, Instant::now());
    }

    pub fn now(&self) -> Millis {
        let (at, then) = *self.0.lock();
        at + then.elapsed().as_millis() as Millis
    }

    pub async fn sleep_until(&self, at: Millis) {
        tokio::time::sleep(duration(at - self.now())).await;
    }
}

impl FormatTime for VirtualTime {
    fn format_time(&self, writer: &mut Writer<'_>) -> fmt::Result {
        writer.write_str(&stopwatch(self.now()))
    }
}
