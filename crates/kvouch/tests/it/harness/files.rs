//! Recordings and configs on disk, and `kvouch backtest` on them.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use kvouch_testbed::Scratch;
use serde_json::json;

use super::kvouch;

/// A directory that goes when this is dropped.
pub struct Files(Scratch);

impl Files {
    pub fn new() -> Result<Self> {
        Scratch::new().map(Self)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        std::fs::write(self.path(name), contents)?;
        Ok(self.path(name))
    }
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// `kvouch backtest -o json`. `flags` are split at spaces.
pub fn backtest(recording: impl AsRef<Path>, flags: &str) -> Command {
    let mut command = kvouch();
    command.arg("backtest").arg(recording.as_ref()).args(["-o", "json"]).args(flags.split_whitespace());
    command
}

/// Hourly samples from 2026-01-31T00:00Z, of groups that never get past a record written half an hour before that.
pub fn stuck_recording(groups: &[&str], hours: i64) -> Result<String> {
    let start: Timestamp = "2026-01-31T00:00:00Z".parse()?;
    let partition = json!({
        "topic": "requests", "partition": 0, "committed": 5, "log_start": 0, "last_stable": 9, "high_watermark": 9,
        "oldest_unread_at": "2026-01-30T23:30:00Z",
    });
    let line = |hour, group| {
        let at = (start + SignedDuration::from_hours(hour)).to_string();
        format!("{}\n", json!({ "at": at, "group_id": group, "state": "Stable", "partitions": [partition] }))
    };
    Ok((0..hours).flat_map(|hour| groups.iter().map(move |group| line(hour, group))).collect())
}
