//! Folders that are built once, and kept in the user's cache folder.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::prerequisites::Prerequisite;

pub(crate) fn cache_dir() -> Result<PathBuf> {
    Ok(dirs::cache_dir().context("this user has no cache folder: set HOME")?.join("kvouch"))
}

/// Builds a folder unless it was completed from the same `recipe`. The lock makes other threads and processes wait.
pub(crate) fn folder(
    name: &str,
    recipe: &str,
    needs: &Prerequisite,
    build: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let root = cache_dir()?;
    fs::create_dir_all(&root)?;
    let lock = File::create(root.join("lock"))?;
    lock.lock()?;
    needs.ensure()?;

    let dir = root.join(name);
    let stamp = dir.join("complete");
    if !fs::read_to_string(&stamp).is_ok_and(|stamped| stamped == recipe) {
        if dir.exists() {
            fs::remove_dir_all(&dir)?;
        }
        fs::create_dir_all(&dir)?;
        build(&dir).with_context(|| format!("cannot prepare {name}"))?;
        fs::write(stamp, recipe)?;
    }
    Ok(dir)
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(
        output.status.success(),
        "{:?} failed:\n{}{}",
        command.get_program(),
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
