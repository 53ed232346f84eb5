//! Running cargo and other programs on this workspace.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The sources of the benchmarks' peers.
pub fn peers_dir() -> PathBuf {
    root().join("crates/xtask/peers")
}

/// Compiles the C peer, against the librdkafka that `PKG_CONFIG_PATH` leads to.
pub fn librdkafka_compiler() -> Result<Command> {
    let ask = |args: &[&str]| stdout_of(Command::new("pkg-config").args(args).arg("rdkafka"));
    let mut cc = Command::new("cc");
    cc.arg("-O2").arg(peers_dir().join("librdkafka/count.c"));
    cc.args(ask(&["--cflags", "--libs"])?.split_whitespace());
    // Or the system's version would be loaded instead.
    cc.arg(format!("-Wl,-rpath,{}", ask(&["--variable=libdir"])?.trim()));
    Ok(cc)
}

pub fn cargo(subcommand: &str) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.arg(subcommand).current_dir(root());
    // `cargo run` described xtask in these. Build scripts that watch them would rerun at each switch to plain cargo.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{:?} failed ({status})", command.get_program());
    Ok(())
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
    build("kvouch", &["--profile", profile])
}

/// Builds one of a package's examples for release, and returns its path.
pub fn build_example(package: &str, example: &str) -> Result<PathBuf> {
    build(package, &["--release", "--example", example])
}

fn build(package: &str, args: &[&str]) -> Result<PathBuf> {
    let output = cargo("build")
        .args(["--package", package, "--message-format", "json-render-diagnostics"])
        .args(args)
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "{package} does not build");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .map_while(Result::ok)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo named no executable")
}
