//! A clock and a disk of a process's own, which can be stepped and filled without root. It takes 64-bit Linux.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::Scratch;

#[derive(Debug)]
pub struct Surroundings {
    scratch: Scratch,
    knobs: File,
}

impl Surroundings {
    pub fn new() -> Result<Self> {
        let scratch = Scratch::new()?;
        let path = |name: &str| scratch.path().join(name);
        compile_preload(&scratch, include_str!("surroundings.c"))?;
        fs::write(path("knobs"), [0; 16])?;
        // PostgreSQL may run as another user.
        ["", "knobs", "preload.so"]
            .iter()
            .try_for_each(|name| fs::set_permissions(path(name), Permissions::from_mode(0o755)))?;
        Ok(Self { knobs: File::options().write(true).open(path("knobs"))?, scratch })
    }

    /// The variables that put a process into them.
    pub fn env(&self) -> Vec<(&'static str, PathBuf)> {
        vec![
            ("LD_PRELOAD", self.scratch.path().join("preload.so")),
            ("SURROUNDINGS", self.scratch.path().join("knobs")),
        ]
    }

    /// Against the machine's. Steady clocks are left alone.
    pub fn set_clock(&self, ahead_seconds: i64) -> Result<()> {
        Ok(self.knobs.write_all_at(&ahead_seconds.to_ne_bytes(), 0)?)
    }

    pub fn set_disk_full(&self, is_full: bool) -> Result<()> {
        Ok(self.knobs.write_all_at(&i64::from(is_full).to_ne_bytes(), 8)?)
    }
}

/// Makes `preload.so` in the folder.
pub(crate) fn compile_preload(scratch: &Scratch, source: &str) -> Result<()> {
    fs::write(scratch.path().join("preload.c"), source)?;
    let mut cc = Command::new("cc");
    cc.args(["-Wall", "-Wextra", "-Werror", "-O1", "-shared", "-fPIC", "-o", "preload.so", "preload.c"]);
    let built = scratch.output(cc.current_dir(scratch.path()))?;
    ensure!(built.status.success(), "cc failed: {}", String::from_utf8_lossy(&built.stderr));
    Ok(())
}
