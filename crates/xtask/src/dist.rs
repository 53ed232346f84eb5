//! `cargo xtask dist`: the release archive for this platform.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kvouch_testbed::{Cluster, Produce, Scratch, Topic, plugin};
use serde_json::Value;

use crate::java_client;
use crate::workspace::{self, build_kvouch, cargo, root, stdout_of};

const COMPLETIONS: [(&str, &str); 3] = [("bash", "kvouch.bash"), ("zsh", "_kvouch"), ("fish", "kvouch.fish")];

pub fn run() -> Result<()> {
    if !cargo("deny").arg("--version").output()?.status.success() {
        workspace::run(cargo("install").args(["--locked", "cargo-deny"]))?;
    }
    workspace::run(cargo("deny").args(["check", "licenses", "sources"]))?;
    let (binary, name) = (build_kvouch("release")?, format!("kvouch-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION")));
    let (scratch, archive) = (Scratch::new()?, binary.with_file_name(format!("{name}.tar.gz")));
    let top = scratch.path().join(&name);
    for (folder, file) in [("bin", &*binary), ("lib", &java_client::package()?), ("lib", plugin::released()?)] {
        fs::create_dir_all(top.join(folder))?;
        fs::copy(file, top.join(folder).join(file.file_name().context("a file has no name")?))?;
    }
    fs::create_dir(top.join("completions"))?;
    for (shell, file) in COMPLETIONS {
        fs::write(top.join("completions").join(file), stdout_of(Command::new(&binary).args(["completions", shell]))?)?;
    }
    workspace::run(Command::new(&binary).arg("man").arg(top.join("man/man1")))?;
    let as_they_are = ["deploy", "docs", "examples", "README.md", "LICENSE"];
    workspace::run(Command::new("cp").arg("-R").args(as_they_are).arg(&top).current_dir(root()))?;
    workspace::run(Command::new("tar").arg("-czf").arg(&archive).arg(&name).current_dir(scratch.path()))?;
    try_out(&archive, &name)?;
    println!("{}", archive.display());
    Ok(())
}

fn try_out(archive: &Path, name: &str) -> Result<()> {
    let (cluster, elsewhere) = (Cluster::builder().start()?, Scratch::new()?);
    cluster.driver().create_topic(Topic::new("orders", 1))?;
    cluster.driver().produce(Produce::to("orders").count(100))?;
    cluster.driver().commit("billing", "orders", &[(0, 40)])?;
    workspace::run(Command::new("tar").arg("-xzf").arg(archive).current_dir(elsewhere.path()))?;
    let mut lag = Command::new(elsewhere.path().join(name).join("bin/kvouch"));
    lag.args(["lag", "-b", &cluster.bootstrap(), "-o", "json"]).env_clear().current_dir(elsewhere.path());
    let said: Value = serde_json::from_str(&stdout_of(&mut lag)?)?;
    ensure!(said["total_lag"] == 60, "the archive's binary should find a lag of 60: {said}");
    Ok(())
}
