//! Checking the web page's JavaScript and CSS. Node.js is needed only for this: the page is served as it is written.

use std::process::Command;

use anyhow::Result;
use kvouch_testbed::prerequisites::NODE;

use crate::workspace::{root, run};

const BIOME: &str = "@biomejs/biome@2.3.8";
const TYPESCRIPT: &str = "typescript@5.9.3";

pub fn lint(fix: bool) -> Result<()> {
    NODE.ensure()?;
    run(tool(BIOME, "biome").args(["check", "--error-on-warnings"]).args(fix.then_some("--write")))?;
    run(&mut tool(TYPESCRIPT, "tsc"))
}

fn tool(package: &str, program: &str) -> Command {
    let mut npx = Command::new("npx");
    npx.args(["--yes", "--package", package, program]).current_dir(root().join("crates/kvouch"));
    npx
}
