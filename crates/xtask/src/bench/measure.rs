//! The time, CPU and peak memory of one run of a program.
//!
//! Linux starts a child's peak memory at its parent's. So the program is started by a fresh, small copy of xtask, not
//! by the one that holds the fixture and has parsed earlier outputs.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Args;
use kvouch_testbed::Scratch;
use serde::{Deserialize, Serialize};
use wait4::Wait4;

const MIB: f64 = 1024.0 * 1024.0;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: Option<f64>,
    pub peak_mib: Option<f64>,
}

/// The hidden subcommand: runs a program with its output in a file, and prints its [`Cost`].
#[derive(Debug, Args)]
pub struct Measure {
    output: PathBuf,
    program: OsString,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

impl Measure {
    pub fn run(self) -> Result<()> {
        let output = File::create(&self.output)?;
        let started = Instant::now();
        let used = Command::new(&self.program).args(&self.args).stdout(output).spawn()?.wait4()?;
        let cost = Cost {
            seconds: started.elapsed().as_secs_f64(),
            cpu_seconds: Some((used.rusage.utime + used.rusage.stime).as_secs_f64()),
            peak_mib: Some(used.rusage.maxrss as f64 / MIB),
        };
        ensure!(used.status.success(), "{:?} failed ({})", self.program, used.status);
        println!("{}", serde_json::to_string(&cost)?);
        Ok(())
    }
}

/// Runs `command`, from the start of its process to the end, and returns what that cost and what it printed.
pub fn measure(scratch: &Scratch, command: &Command) -> Result<(Cost, String)> {
    measure_with_input(scratch, command, Stdio::inherit())
}

pub fn measure_with_input(scratch: &Scratch, command: &Command, input: Stdio) -> Result<(Cost, String)> {
    let printed = scratch.path().join("measured.out");
    let mut measure = Command::new(std::env::current_exe()?);
    measure.args(["measure", "--"]).arg(&printed).arg(command.get_program()).args(command.get_args());
    let output = scratch.output(measure.stdin(input))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = fs::read_to_string(&printed)?;
    fs::remove_file(printed)?;
    Ok((serde_json::from_slice(&output.stdout)?, text))
}

/// The CPU time of a running process so far, where the system has /proc.
pub fn cpu_seconds_of(pid: u32) -> Option<f64> {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(user_and_system.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_A_SECOND)
}

/// What a running process has had to read from a disk so far, where the system has /proc.
pub fn disk_reads_mib_of(pid: u32) -> Option<f64> {
    let io = fs::read_to_string(format!("/proc/{pid}/io")).ok()?;
    Some(io.lines().find_map(|line| line.strip_prefix("read_bytes: "))?.parse::<f64>().ok()? / MIB)
}

/// The peak memory of a running process so far, where the system has /proc.
pub fn peak_mib_of(pid: u32) -> Option<f64> {
    memory_mib(pid, "VmHWM:")
}

pub fn resident_mib_of(pid: u32) -> Option<f64> {
    memory_mib(pid, "VmRSS:")
}

fn memory_mib(pid: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?;
    Some(kib.parse::<f64>().ok()? * 1024.0 / MIB)
}
