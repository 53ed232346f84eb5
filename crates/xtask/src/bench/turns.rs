//! Compares the throughput of two processes by letting each run alone, in short turns.
//!
//! A machine's speed drifts by more from one run to the next than a small cost amounts to. In turns, both get the same.

use std::fs::{self, File};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kvouch_testbed::{Scratch, Signal};

const TURN: Duration = Duration::from_millis(100);
const FEWEST_TURNS: usize = 5;

/// The records a second of each, from when both have done `warm_up` until one ends. `progress` finds in a process's output
/// how many it has done. Both must succeed.
pub fn rates(scratch: &Scratch, commands: [Command; 2], warm_up: u64, progress: fn(&str) -> u64) -> Result<[f64; 2]> {
    let files = ["first", "second"].map(|name| scratch.path().join(format!("{name}.out")));
    let mut processes = Vec::new();
    for (mut command, file) in commands.into_iter().zip(&files) {
        let output = File::create(file)?;
        let process = scratch.spawn(command.stderr(output.try_clone()?).stdout(output))?;
        process.signal(Signal::STOP)?;
        processes.push(process);
    }
    // After each round: the records of each, and the time for which it has run.
    let (mut rounds, mut latest) = (Vec::new(), [(0, Duration::ZERO); 2]);
    'turns: loop {
        for ((process, file), (records, time)) in processes.iter_mut().zip(&files).zip(&mut latest) {
            let started = Instant::now();
            process.signal(Signal::CONT)?;
            sleep(TURN);
            process.signal(Signal::STOP)?;
            *time += started.elapsed();
            *records = progress(&fs::read_to_string(file)?);
            if process.ended()?.is_some() {
                break 'turns;
            }
        }
        rounds.extend(latest.iter().all(|(records, _)| *records >= warm_up).then_some(latest));
    }
    for (process, file) in processes.iter_mut().zip(&files) {
        if process.ended()?.is_none() {
            process.signal(Signal::CONT)?;
        }
        ensure!(process.wait()?.success(), "{}", fs::read_to_string(file)?);
    }
    // One that has done all its records takes some turns to close.
    let is_at_work = |round: &[(u64, Duration); 2]| (0..2).all(|side| round[side].0 < latest[side].0);
    rounds.retain(is_at_work);
    let (first, last) = rounds
        .first()
        .zip(rounds.last())
        .filter(|_| rounds.len() > FEWEST_TURNS)
        .context("the runs were too short to settle: raise --scale")?;
    Ok([0, 1].map(|side| (last[side].0 - first[side].0) as f64 / (last[side].1 - first[side].1).as_secs_f64()))
}
