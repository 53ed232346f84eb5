//! `cargo xtask sim`: the whole server in virtual time. `kvouch-sim` reads the arguments.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;

use crate::workspace::{self, cargo, executable};

pub fn run(args: &[OsString]) -> Result<()> {
    // Built as for the tests, so that a seed which failed there is replayed without another build.
    let simulator = executable("kvouch-sim", cargo("test").args(["--workspace", "--no-run"]))?;
    workspace::run(Command::new(simulator).args(args))
}
