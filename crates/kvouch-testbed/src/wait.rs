//! Waiting on a condition, so that no test has to guess how long something takes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// How long anything may take before it counts as never. Generous, as it only matters when something is broken.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Polls until `probe` gives a value. An error from `probe` ends the wait.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        ensure!(started.elapsed() < PATIENCE, "gave up after {PATIENCE:?} of waiting until {what}");
        sleep(Duration::from_millis(100));
    }
}

/// Polls until `holds` is true.
pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(holds()?.then_some(())))
}
