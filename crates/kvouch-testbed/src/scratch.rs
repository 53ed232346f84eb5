//! A temporary folder and the processes that work in it, none of which can outlive their owner.
//!
//! `Drop` is not enough: it runs neither for a static, nor on Ctrl-C, nor on SIGKILL. So a shell script holds the other
//! end of a pipe, and cleans up when that closes, which the kernel does however the owner ends.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Output, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};
use tempfile::NamedTempFile;

use crate::wait_for;

/// Reads `+ PID` and `- PID` until the pipe closes. A killed process may still be writing, hence the retries.
const WATCHDOG: &str = r#"
trap '' HUP INT TERM
live=
while read -r change pid; do
  if [ "$change" = + ]; then
    live="$live $pid"
  else
    live=$(for other in $live; do [ "$other" = "$pid" ] || echo "$other"; done)
  fi
done
for pid in $live; do kill -s KILL -- "-$pid"; done
for attempt in 1 2 3 4 5; do
  [ -z "$live" ] || sleep 0.2
  rm -rf "$1" && break
done
"#;

/// The folder is removed when the last clone and the last [`Process`] are gone, or when this process ends.
#[derive(Debug, Clone)]
pub struct Scratch(Arc<Watched>);

#[derive(Debug)]
struct Watched {
    dir: PathBuf,
    watchdog: Child,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("kvouch-testbed-").tempdir()?;
        let watchdog = Command::new("sh")
            .args(["-c", WATCHDOG, "kvouch-watchdog"])
            .arg(dir.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // A signal sent to the owner's whole group must not reach the watchdog.
            .process_group(0)
            .spawn()
            .context("cannot start sh")?;
        Ok(Self(Arc::new(Watched { dir: dir.keep(), watchdog })))
    }

    pub fn path(&self) -> &Path {
        &self.0.dir
    }

    /// Starts `command` in a process group of its own, which is killed with the returned value or with this process.
    pub fn spawn(&self, command: &mut Command) -> Result<Process> {
        let child =
            command.process_group(0).spawn().with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let process = Process { child, scratch: self.clone(), status: None };
        self.tell_watchdog('+', process.id())?;
        Ok(process)
    }

    /// Like [`Command::output`], but the process is watched over, and may take at most [`PATIENCE`](crate::PATIENCE).
    pub fn output(&self, command: &mut Command) -> Result<Output> {
        let (stdout, stderr) = (NamedTempFile::new_in(self.path())?, NamedTempFile::new_in(self.path())?);
        let status = self.spawn(command.stdout(stdout.reopen()?).stderr(stderr.reopen()?))?.wait()?;
        Ok(Output { status, stdout: fs::read(stdout.path())?, stderr: fs::read(stderr.path())? })
    }

    fn tell_watchdog(&self, change: char, pid: u32) -> Result<()> {
        let mut pipe = self.0.watchdog.stdin.as_ref().context("the watchdog's pipe is closed")?;
        // One short write is atomic, so threads need no lock.
        Ok(pipe.write_all(format!("{change} {pid}\n").as_bytes())?)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        // `wait` closes the pipe first, which sets off the clean-up.
        let _ = self.watchdog.wait();
    }
}

/// A child process that is killed when dropped.
#[derive(Debug)]
pub struct Process {
    child: Child,
    scratch: Scratch,
    status: Option<ExitStatus>,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn take_stdin(&mut self) -> Result<ChildStdin> {
        self.child.stdin.take().context("stdin is not piped")
    }

    pub fn take_stdout(&mut self) -> Result<ChildStdout> {
        self.child.stdout.take().context("stdout is not piped")
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        ensure!(self.status.is_none(), "the process has ended, and its id may be another's by now");
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// How the process ended, if it has.
    pub fn ended(&mut self) -> Result<Option<ExitStatus>> {
        if self.status.is_none()
            && let Some(status) = self.child.try_wait()?
        {
            self.status = Some(status);
            self.scratch.tell_watchdog('-', self.id())?;
        }
        Ok(self.status)
    }

    /// Waits for the end, for at most [`PATIENCE`](crate::PATIENCE).
    pub fn wait(&mut self) -> Result<ExitStatus> {
        wait_for("the process ends", || self.ended())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.status.is_none() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.scratch.tell_watchdog('-', self.id());
            let _ = self.child.wait();
        }
    }
}
