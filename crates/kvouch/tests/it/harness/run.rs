//! One run of kvouch to its end. What it printed is shown when a test fails.

use std::fmt::Display;
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use kvouch_testbed::{Scratch, capped_command};
use serde_json::Value;

use super::Lag;

/// Where servers keep the tokens that they make.
pub const STATE_HOME: &str = env!("CARGO_TARGET_TMPDIR");

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub lags: Vec<Lag>,
    pub took: Duration,
    started: SystemTime,
}

/// The binary, cut off from the `KVOUCH_*` and terminal settings of whoever runs the tests, with its memory and
/// processor time capped.
pub fn kvouch() -> Command {
    let mut command = capped_command(512, env!("CARGO_BIN_EXE_kvouch"));
    // No test may ask a real instance for its credentials.
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command.env("XDG_STATE_HOME", STATE_HOME);
    command
}

/// `flags` are split at spaces.
pub fn lag_command(bootstrap: impl Display, flags: &str) -> Command {
    let mut command = kvouch();
    command.args(["lag", "-b", &bootstrap.to_string()]).args(flags.split_whitespace());
    command
}

/// `kvouch lag -o json`.
pub fn lag(bootstrap: impl Display, flags: &str) -> Result<Run> {
    let mut run = run(lag_command(bootstrap, flags).args(["-o", "json"]))?;
    run.lags = run.stdout.lines().filter_map(|line| Lag::parse(line).transpose()).collect::<Result<_>>()?;
    Ok(run)
}

pub fn lag_table(bootstrap: impl Display, flags: &str) -> Result<Run> {
    run(&mut lag_command(bootstrap, flags))
}

pub fn run(command: &mut Command) -> Result<Run> {
    let scratch = Scratch::new()?;
    let started = SystemTime::now();
    let output = scratch.output(command)?;
    let took = started.elapsed()?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    println!(
        "$ kvouch {:?}\n{stdout}{stderr}{} after {took:.1?}",
        command.get_args().skip_while(|arg| *arg != env!("CARGO_BIN_EXE_kvouch")).skip(1).collect::<Vec<_>>(),
        output.status
    );
    assert!(!stderr.contains("panicked"), "kvouch panicked");
    let code = output.status.code().context("a signal ended kvouch")?;
    Ok(Run { code, stdout, stderr, lags: Vec::new(), took, started })
}

impl Run {
    /// Each line of the output, as JSON.
    pub fn objects(&self) -> Result<Vec<Value>> {
        self.stdout.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
    }

    /// The only `lag` object, of a run that must have ended with `code`.
    #[track_caller]
    pub fn only(&self, code: i32) -> &Lag {
        assert_eq!(self.lags.len(), 1, "the number of lag objects");
        assert_eq!(self.code, code, "the exit code");
        &self.lags[0]
    }

    #[track_caller]
    pub fn find(&self, group: &str, topic: &str) -> &Lag {
        let found = self.lags.iter().find(|lag| lag.group_id == group && lag.topic.as_deref() == Some(topic));
        found.unwrap_or_else(|| panic!("{group} on {topic} is not reported"))
    }

    /// The message of a run that must have failed with `code`, and printed no data.
    #[track_caller]
    pub fn error(&self, code: i32) -> &str {
        assert_eq!(self.code, code, "the exit code");
        assert_eq!(self.stdout, "", "an error is not data");
        assert!(self.stderr.starts_with("error:"), "stderr starts with \"error:\"");
        &self.stderr
    }

    /// Checks that the age in `lag` is that of a record with this timestamp, at some moment during the run.
    #[track_caller]
    pub fn assert_age_is_that_of(&self, lag: &Lag, timestamp_ms: i64) {
        const ROUNDING: f64 = 1.0;
        let started = self.started.duration_since(UNIX_EPOCH).expect("the clock is past 1970").as_secs_f64();
        let at_start = started - timestamp_ms as f64 / 1000.0;
        let possible = at_start - ROUNDING..=at_start + self.took.as_secs_f64() + ROUNDING;
        let age = lag.oldest_unread_age_seconds.expect("an age");
        assert!(possible.contains(&age), "the age {age} is outside {possible:?}");
        assert_eq!(lag.age_source.as_deref(), Some("record"));
    }
}
