//! Running cargo and other programs on this workspace.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
pub use kvouch_testbed::{cargo, root};
use serde_json::Value;

/// The sources of the benchmarks' peers.
pub fn peers_dir() -> PathBuf {
    root().join("crates/xtask/peers")
}

/// Compiles one of the C programs, against the librdkafka that `PKG_CONFIG_PATH` leads to.
pub fn librdkafka_compiler(source: &str) -> Result<Command> {
    let ask = |args: &[&str]| stdout_of(Command::new("pkg-config").args(args).arg("rdkafka"));
    let mut cc = Command::new("cc");
    cc.arg("-O2").arg(peers_dir().join("librdkafka").join(source));
    cc.args(ask(&["--cflags", "--libs"])?.split_whitespace());
    // Or the system's version would be loaded instead.
    cc.arg(format!("-Wl,-rpath,{}", ask(&["--variable=libdir"])?.trim()));
    Ok(cc)
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{:?} failed ({status})", command.get_program());
    Ok(())
}

/// Runs `command` during `work`, which would leave most cores idle.
pub fn run_during(command: &mut Command, work: impl FnOnce() -> Result<()>) -> Result<()> {
    std::thread::scope(|scope| {
        let running = scope.spawn(|| run(command));
        work().and(running.join().expect("running a command does not panic"))
    })
}

pub fn stdout_of(command: &mut Command) -> Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(output.status.success(), "{:?} failed ({})", command.get_program(), output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Builds the binary with a cargo profile, and returns its path.
pub fn build_kvouch(profile: &str) -> Result<PathBuf> {
    executable("kvouch", cargo("build").args(["--package", "kvouch", "--profile", profile]))
}

/// Builds one of a package's examples for release, and returns its path.
pub fn build_example(package: &str, example: &str) -> Result<PathBuf> {
    executable(example, cargo("build").args(["--package", package, "--release", "--example", example]))
}

/// The binary that the tests run, so that after them nothing is built again.
pub fn build_as_for_tests() -> Result<PathBuf> {
    executable("kvouch", cargo("test").args(["--workspace", "--no-run"]))
}

/// Runs cargo, and returns the path of the program of this name.
pub fn executable(name: &str, cargo: &mut Command) -> Result<PathBuf> {
    let output = cargo.args(["--message-format", "json-render-diagnostics"]).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{name} does not build");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .map_while(Result::ok)
        .filter(|message| message["target"]["name"] == name && message["profile"]["test"] == false)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo named no executable")
}
