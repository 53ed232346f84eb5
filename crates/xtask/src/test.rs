//! `cargo xtask test`: every suite, or the quick ones. A suite that fails keeps no other from running.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use kvouch_testbed::prerequisites::{
    CHROMIUM, CURL, FIREFOX, KCAT, MAKE, MARIADB, NGINX, OPENSSL, POSTGRES, PROMETHEUS, Prerequisite, SQLITE,
};
use kvouch_testbed::{SchemaRegistry, jars, mysql_programs, plugin};
use serde_json::Value;

use crate::workspace::{cargo, run, run_during};
use crate::{java_client, python_client};

const NO_FAIL_FAST: &str = "--no-fail-fast";

/// The names of the suites that have failed.
#[derive(Default)]
struct Failures(Vec<String>);

impl Failures {
    fn note(&mut self, suite: &str, outcome: Result<()>) {
        if let Err(error) = outcome {
            eprintln!("error: {suite}: {error:#}");
            self.0.push(suite.into());
        }
    }

    fn into_outcome(self) -> Result<()> {
        ensure!(self.0.is_empty(), "tests failed in: {}", self.0.join(", "));
        Ok(())
    }
}

pub fn all(args: impl Iterator<Item = OsString>) -> Result<()> {
    let mut failures = Failures::default();
    // Up front, where a download shows its progress and a missing prerequisite is one error rather than one a test.
    MAKE.ensure()?;
    run_during(cargo("test").args(["--workspace", "--no-run"]), || {
        [CHROMIUM, CURL, FIREFOX, KCAT, MARIADB, NGINX, OPENSSL, POSTGRES, PROMETHEUS, SQLITE]
            .iter()
            .try_for_each(Prerequisite::ensure)?;
        mysql_programs()?;
        SchemaRegistry::program()?;
        jars::driver()?;
        jars::debezium_sink()?;
        jars::debezium_sources()?;
        jars::kafka(&jars::kafka_under_test())?;
        failures.note("the Java client", java_client::test());
        failures.note("the Python client", python_client::test());
        Ok(())
    })?;
    plugin::library()?;

    // Cargo refuses a flag that is given twice.
    let mut test = cargo("test");
    test.args(["--workspace", NO_FAIL_FAST]).args(args.filter(|arg| arg != NO_FAIL_FAST));
    failures.note("the Rust crates", run(with_threads(&mut test)));
    failures.into_outcome()
}

/// Runs every crate's unit tests, and all of the core's. Cargo can pick those only by package, and would then build the
/// dependencies again with other features. So this builds as `all` does, and starts the test programs itself.
pub fn quick(args: &[OsString]) -> Result<()> {
    let mut build = cargo("test");
    build.args(["--workspace", "--no-run", "--message-format", "json-render-diagnostics"]);
    let built = build.stderr(Stdio::inherit()).output()?;
    ensure!(built.status.success(), "the tests do not build");
    let mut failures = Failures::default();
    for message in serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>() {
        let message = message?;
        let package = message["manifest_path"].as_str().and_then(|manifest| Path::new(manifest).parent());
        let Some((program, package)) = message["executable"].as_str().zip(package) else { continue };
        let is_quick = message["target"]["kind"][0] != "test" || package.ends_with("kvouch-core");
        if message["profile"]["test"] == true && is_quick {
            let suite = message["target"]["src_path"].as_str().unwrap_or(program);
            eprintln!("Running {suite}");
            failures
                .note(suite, run(with_threads(Command::new(program).arg("--quiet").args(args).current_dir(package))));
        }
    }
    failures.into_outcome()
}

/// Most tests wait on a broker or a clock, so more of them than cores may run.
fn with_threads(tests: &mut Command) -> &mut Command {
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        tests.env("RUST_TEST_THREADS", cores.max(4).to_string());
    }
    tests
}
