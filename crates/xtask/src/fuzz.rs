//! `cargo xtask fuzz`: libFuzzer on stable Rust, with coverage and overflow checks in our own crates.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::workspace::{cargo, executable, root, run};

#[derive(Debug, clap::Args)]
pub struct Fuzz {
    /// The names of folders in crates/kvouch-fuzz/inputs [default: all]
    targets: Vec<String>,
    /// For each target
    #[arg(long, default_value_t = 600)]
    seconds: u32,
}

impl Fuzz {
    pub fn run(&self) -> Result<()> {
        let home = root().join("crates/kvouch-fuzz");
        let names = fs::read_dir(home.join("inputs"))?.map(|entry| Ok(entry?.file_name().to_string_lossy().into()));
        let mut known = names.collect::<Result<Vec<String>>>()?;
        known.sort();
        ensure!(self.targets.iter().all(|name| known.contains(name)), "the targets are {}", known.join(", "));
        // With the binary's package selected too, the dependencies of a release build are not built again.
        let mut build = cargo("build");
        build.args(["--release", "--package", "kvouch", "--package", "kvouch-fuzz", "--bin", "fuzz"]);
        build.args(["--features", "kvouch-fuzz/libfuzzer"]).env("RUSTC_WORKSPACE_WRAPPER", home.join("instrument"));
        let fuzzer = executable("fuzz", &mut build)?;
        for target in if self.targets.is_empty() { &known } else { &self.targets } {
            let (corpus, inputs) = (fuzzer.with_file_name("corpus").join(target), home.join("inputs").join(target));
            fs::create_dir_all(&corpus)?;
            let mut fuzz = Command::new(&fuzzer);
            fuzz.env("FUZZ_TARGET", target).args([&corpus, &inputs]).arg(format!("-max_total_time={}", self.seconds));
            fuzz.args(["-timeout=20", "-rss_limit_mb=1024", "-max_len=8192", "-verbosity=0", "-print_final_stats=1"]);
            eprintln!("Fuzzing {target}");
            run(fuzz.arg(format!("-artifact_prefix={}/", inputs.display())))
                .with_context(|| format!("what it found is now a test, in {}", inputs.display()))?;
        }
        Ok(())
    }
}
