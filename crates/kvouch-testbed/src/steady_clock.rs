//! The clock of one process's timers, which a test stops and steps, so that an hour takes no time. It takes 64-bit Linux.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::surroundings::compile_preload;
use crate::{PATIENCE, Scratch, wait_until};

/// Timers are rounded to milliseconds.
const ROUNDING: Duration = Duration::from_millis(5);

/// In the order of `steady_clock.c`.
#[derive(Clone, Copy)]
enum Knob {
    IsStopped,
    AheadMillis,
    Process,
    Looks,
}

#[derive(Debug, Clone)]
pub struct SteadyClock {
    scratch: Scratch,
    knobs: Arc<File>,
}

impl SteadyClock {
    pub fn running() -> Result<Self> {
        let scratch = Scratch::new()?;
        compile_preload(&scratch, include_str!("steady_clock.c"))?;
        let knobs = File::create_new(scratch.path().join("knobs"))?;
        knobs.set_len(32)?;
        Ok(Self { scratch, knobs: knobs.into() })
    }

    pub fn stopped() -> Result<Self> {
        let clock = Self::running()?;
        clock.stop().map(|()| clock)
    }

    /// The variables that give it to a process.
    pub fn env(&self) -> Vec<(&'static str, PathBuf)> {
        let path = |name| self.scratch.path().join(name);
        vec![("LD_PRELOAD", path("preload.so")), ("STEADY_CLOCK", path("knobs"))]
    }

    pub fn stop(&self) -> Result<()> {
        self.write(Knob::IsStopped, 1)
    }

    /// The sum of all steps.
    pub fn ahead(&self) -> Result<Duration> {
        self.read(Knob::AheadMillis).map(Duration::from_millis)
    }

    pub fn step(&self, by: Duration) -> Result<()> {
        self.write(Knob::AheadMillis, (self.ahead()? + by).as_millis() as u64)
    }

    /// Steps it once the process has set its timers, and waits until that has acted on them.
    pub fn pass(&self, span: Duration) -> Result<()> {
        self.settle()?;
        self.step(span)?;
        self.settle()
    }

    /// Checks that what began when the clock last stood still ends after `span`, and no sooner.
    pub fn lasts(&self, span: Duration, mut has_ended: impl FnMut() -> Result<bool>) -> Result<()> {
        self.pass(span - 2 * ROUNDING)?;
        ensure!(!has_ended()?, "it has ended before {span:?}");
        self.pass(3 * ROUNDING)?;
        wait_until(&format!("it ends after {span:?}"), has_ended)
    }

    /// Waits until the process has ended, or has had nothing to do while it looked at its timers several times.
    pub fn settle(&self) -> Result<()> {
        let (started, mut busy_at) = (Instant::now(), self.read(Knob::Looks)?);
        loop {
            let (looks, states) = (self.read(Knob::Looks)?, self.thread_states()?);
            if states.iter().all(|state| *state == 'Z') {
                return Ok(());
            } else if states.iter().any(|state| *state != 'S') {
                busy_at = busy_at.max(looks.saturating_sub(1));
            } else if looks >= busy_at + 4 {
                return Ok(());
            }
            ensure!(started.elapsed() < PATIENCE, "the process never comes to rest");
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn thread_states(&self) -> Result<Vec<char>> {
        let process = self.read(Knob::Process)?;
        ensure!(process > 0, "no process has this clock yet");
        let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
        let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
        Ok(stats.filter_map(|stat| stat.rsplit_once(") ")?.1.chars().next()).collect())
    }

    fn read(&self, knob: Knob) -> Result<u64> {
        let mut bytes = [0; 8];
        self.knobs.read_exact_at(&mut bytes, 8 * knob as u64)?;
        Ok(u64::from_ne_bytes(bytes))
    }

    fn write(&self, knob: Knob, value: u64) -> Result<()> {
        Ok(self.knobs.write_all_at(&value.to_ne_bytes(), 8 * knob as u64)?)
    }
}
