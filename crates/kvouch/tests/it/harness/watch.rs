//! A running `kvouch lag --watch`, whose reports a test reads as they come.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::{BufRead, BufReader};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use anyhow::{Context, Result};
use kvouch_testbed::{PATIENCE, Process, Scratch, Signal};
use serde_json::Value;

use super::{Lag, lag_command};

pub struct Watch {
    process: Process,
    lines: Receiver<String>,
    /// The `alert` objects among the lines read so far.
    alerts: RefCell<Vec<Value>>,
}

impl Watch {
    pub fn start(bootstrap: impl Display, flags: &str) -> Result<Self> {
        Self::of(&mut lag_command(bootstrap, &format!("--watch --poll-interval 1s -o json {flags}")))
    }

    pub fn of(command: &mut Command) -> Result<Self> {
        let mut process = Scratch::new()?.spawn(command.stdout(Stdio::piped()))?;
        let stdout = BufReader::new(process.take_stdout()?);
        let (sender, lines) = channel();
        std::thread::spawn(move || stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Ok(Self { process, lines, alerts: RefCell::default() })
    }

    pub fn next(&self) -> Result<Lag> {
        self.until("a report", |_| true)
    }

    /// The first report from now on that `wanted` accepts.
    pub fn until(&self, what: &str, mut wanted: impl FnMut(&Lag) -> bool) -> Result<Lag> {
        self.find(what, |line| Ok(Lag::parse(line)?.filter(&mut wanted)))
    }

    /// Waits until this alert has been printed, which it may have been already.
    pub fn alert(&self, kind: &str, state: &str) -> Result<Value> {
        let seen = || self.alerts.borrow().iter().find(|one| one["alert"] == kind && one["state"] == state).cloned();
        seen().map_or_else(|| self.find(&format!("{kind} {state}"), |_| Ok(seen())), Ok)
    }

    fn find<T>(&self, what: &str, mut pick: impl FnMut(&str) -> Result<Option<T>>) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let line = self.lines.recv_timeout(left).with_context(|| format!("while waiting for {what}"))?;
            self.note(&line)?;
            if let Some(found) = pick(&line)? {
                return Ok(found);
            }
        }
    }

    fn note(&self, line: &str) -> Result<()> {
        println!("{line}");
        let object: Value = serde_json::from_str(line)?;
        self.alerts.borrow_mut().extend((object["type"] == "alert").then_some(object));
        Ok(())
    }

    /// Stops kvouch, and returns every alert that it printed.
    pub fn all_alerts(mut self) -> Result<Vec<Value>> {
        self.process.signal(Signal::INT)?;
        self.process.wait()?;
        self.lines.iter().try_for_each(|line| self.note(&line))?;
        Ok(self.alerts.take())
    }

    /// Holds kvouch still while `change` runs, so that it sees the cluster only before and after.
    pub fn between_polls(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        self.process.signal(Signal::STOP)?;
        change()?;
        self.process.signal(Signal::CONT)
    }

    /// Sends a signal, and checks that the output ends with a whole line.
    pub fn stop(mut self, signal: Signal) -> Result<ExitStatus> {
        self.process.signal(signal)?;
        let status = self.process.wait()?;
        self.lines.iter().try_for_each(|line| Lag::parse(&line).map(drop))?;
        Ok(status)
    }
}
