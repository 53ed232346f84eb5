//! A virtualenv with the Python clients of Kafka and the tools that check ours, made once.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::cache::{self, run};
use crate::prerequisites::PYTHON;
use crate::root;

/// kvouch's own package.
pub fn package_dir() -> PathBuf {
    root().join("clients/python")
}

/// The virtualenv's interpreter, which imports `kvouch` from this checkout.
pub fn interpreter() -> Result<Command> {
    let mut python = Command::new(virtualenv()?.join("bin/python"));
    python.env("PYTHONPATH", package_dir().join("src"));
    Ok(python)
}

/// Runs one of the users' programs in the testbed's `python/`.
pub fn script(name: &str) -> Result<Command> {
    let mut python = interpreter()?;
    python.arg(root().join("crates/kvouch-testbed/python").join(name));
    Ok(python)
}

fn virtualenv() -> Result<PathBuf> {
    PYTHON.ensure()?;
    let requirements = package_dir().join("requirements-dev.txt");
    let identity = Command::new("python3").args(["-c", "import sys; print(sys.base_prefix, sys.version)"]).output()?;
    // Named by content, so that two checkouts that differ never replace each other's.
    let mut hasher = DefaultHasher::new();
    (fs::read(&requirements)?, identity.stdout).hash(&mut hasher);
    let digest = format!("{:016x}", hasher.finish());
    cache::folder(&format!("python/{digest}"), &digest, &PYTHON, |dir| {
        eprintln!("Installing Python packages into {} (once)", dir.display());
        run(Command::new("python3").args(["-m", "venv"]).arg(dir))?;
        run(Command::new(dir.join("bin/python")).args(["-m", "pip", "install", "--requirement"]).arg(&requirements))
    })
}
