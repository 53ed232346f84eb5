//! Testing `clients/python`, and checking all Python in the repository.

use std::process::Command;

use anyhow::Result;
use kvouch_testbed::python::{interpreter, package_dir};

use crate::workspace::{root, run};

pub fn test() -> Result<()> {
    eprintln!("Running the Python client's tests");
    run(tool("pytest")?.arg("--quiet"))
}

pub fn format(fix: bool) -> Result<()> {
    run(ruff("format")?.args((!fix).then_some("--diff")))
}

pub fn lint() -> Result<()> {
    run(&mut ruff("check")?)?;
    run(tool("mypy")?.args(["--strict", "src"]))
}

fn ruff(subcommand: &str) -> Result<Command> {
    let mut ruff = tool("ruff")?;
    ruff.args([subcommand, "--quiet", "--config", "pyproject.toml"]).arg(package_dir()).arg(root().join("crates"));
    Ok(ruff)
}

fn tool(module: &str) -> Result<Command> {
    let mut python = interpreter()?;
    python.args(["-m", module]).current_dir(package_dir());
    Ok(python)
}
