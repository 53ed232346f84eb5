//! kvouch's librdkafka plug-in, built from this checkout.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use crate::cargo;

/// What `plugin.library.paths` takes, with the overflow checks and assertions of the binary under test.
pub fn library() -> Result<&'static Path> {
    static LIBRARY: LazyLock<Result<PathBuf>> = LazyLock::new(|| build("dev"));
    LIBRARY.as_deref().map_err(|error| anyhow!("{error:#}"))
}

/// The same, as it is shipped and measured.
pub fn released() -> Result<&'static Path> {
    static LIBRARY: LazyLock<Result<PathBuf>> = LazyLock::new(|| build("release"));
    LIBRARY.as_deref().map_err(|error| anyhow!("{error:#}"))
}

fn build(profile: &str) -> Result<PathBuf> {
    let output = cargo("build")
        .args(["--profile", profile, "--package", "kvouch-librdkafka", "--message-format", "json-render-diagnostics"])
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "the plug-in does not build");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .map_while(Result::ok)
        .filter(|message| message["target"]["name"] == "kvouch_librdkafka")
        .find_map(|message| message["filenames"][0].as_str().map(PathBuf::from))
        .context("cargo named no library")
}
