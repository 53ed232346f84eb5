//! Building and testing `clients/java` with Maven.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use kvouch_testbed::prerequisites::{JDK, MAVEN, Prerequisite};

use crate::workspace::{root, run};

pub fn dir() -> PathBuf {
    root().join("clients/java")
}

/// Builds the jar, and returns its path.
pub fn package() -> Result<PathBuf> {
    maven(&["package", "-Dmaven.test.skip"])?;
    Ok(dir().join("target/kvouch-clients.jar"))
}

pub fn test() -> Result<()> {
    eprintln!("Running the Java client's tests");
    maven(&["package"])
}

/// Compiles all of it anew, tests too, and fails on a warning.
pub fn compile_strictly() -> Result<()> {
    // Maven would pass over classes that are up to date, whatever their warnings were.
    for classes in ["target/classes", "target/test-classes"].map(|classes| dir().join(classes)) {
        if classes.exists() {
            std::fs::remove_dir_all(classes)?;
        }
    }
    maven(&["test-compile", "-Dmaven.compiler.failOnWarning"])
}

fn maven(args: &[&str]) -> Result<()> {
    [JDK, MAVEN].iter().try_for_each(Prerequisite::ensure)?;
    // A JVM can cap its own memory, as `pom.xml` does for the tests, but not its processor time.
    run(Command::new("sh").args(["-c", r#"ulimit -t 300 && exec mvn -B -q "$@""#, "sh"]).args(args).current_dir(dir()))
}
