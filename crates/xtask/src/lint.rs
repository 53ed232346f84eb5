//! `cargo xtask lint`: formatters and linters, with warnings as errors.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kvouch_testbed::prerequisites::{GOFMT, LIBRDKAFKA, Prerequisite};
use kvouch_testbed::{Scratch, jars};

use crate::workspace::{self, cargo, librdkafka_compiler, peers_dir, root, stdout_of};
use crate::{java_client, python_client, web_page};

/// The last release that runs on Java 17.
const JAVA_FORMAT: &str = "1.28.0";

/// The formatter parses with javac's own classes.
const JAVAC_PACKAGES: [&str; 6] = ["api", "code", "file", "parser", "tree", "util"];

const HINT: &str = "formatting differs; `cargo xtask lint --fix` mends it";

pub fn run(fix: bool) -> Result<()> {
    [GOFMT, LIBRDKAFKA].iter().try_for_each(Prerequisite::ensure)?;
    workspace::run(cargo("fmt").arg("--all").args((!fix).then_some("--check"))).context(HINT)?;
    let mut clippy = cargo("clippy");
    clippy.args(["--workspace", "--all-targets", "--features", "kvouch-fuzz/harness", "--", "-D", "warnings"]);
    workspace::run_during(&mut clippy, || other_languages(fix))
}

fn other_languages(fix: bool) -> Result<()> {
    let driver = java_sources(&root().join("crates/kvouch-testbed/java"))?;
    let client = java_sources(&java_client::dir().join("src"))?;
    workspace::run(java_formatter(fix)?.args(&driver).args(client)).context(HINT)?;
    compile_strictly(&driver)?;
    java_client::compile_strictly()?;
    format_go(fix).context(HINT)?;
    compile_c_strictly()?;
    python_client::format(fix).context(HINT)?;
    python_client::lint()?;
    web_page::lint(fix)
}

fn format_go(fix: bool) -> Result<()> {
    // gofmt succeeds even where it lists files.
    let differing = stdout_of(Command::new("gofmt").arg(if fix { "-w" } else { "-l" }).arg(peers_dir()))?;
    ensure!(differing.is_empty(), "gofmt would change {}", differing.trim());
    Ok(())
}

fn compile_c_strictly() -> Result<()> {
    let built = Scratch::new()?;
    ["count.c", "load.c"].into_iter().try_for_each(|source| {
        let mut cc = librdkafka_compiler(source)?;
        workspace::run(cc.args(["-Wall", "-Wextra", "-Werror", "-o"]).arg(built.path().join("peer")))
    })
}

fn java_sources(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut sources = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            sources.extend(java_sources(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "java") {
            sources.push(path);
        }
    }
    Ok(sources)
}

fn java_formatter(fix: bool) -> Result<Command> {
    let artifact = format!("com.google.googlejavaformat:google-java-format:{JAVA_FORMAT}");
    let mut java = Command::new("java");
    java.args(JAVAC_PACKAGES.map(|name| format!("--add-exports=jdk.compiler/com.sun.tools.javac.{name}=ALL-UNNAMED")))
        .arg("-cp")
        .arg(jars::resolve(&format!("google-java-format/{JAVA_FORMAT}"), &[artifact])?)
        .arg("com.google.googlejavaformat.java.Main")
        .args(if fix { &["--replace"][..] } else { &["--dry-run", "--set-exit-if-changed"] });
    Ok(java)
}

fn compile_strictly(sources: &[PathBuf]) -> Result<()> {
    let classes = Scratch::new()?;
    workspace::run(
        Command::new("javac")
            .args(["--release", "17", "-proc:none", "-Xlint:all", "-Werror", "-cp"])
            .arg(jars::kafka(jars::DEFAULT_KAFKA)?)
            .arg("-d")
            .arg(classes.path())
            .args(sources),
    )
}
