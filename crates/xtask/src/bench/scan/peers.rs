//! The clients that a scan is measured against. They read both topics, and only count.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use kvouch_testbed::prerequisites::LIBRDKAFKA;
use kvouch_testbed::{Cluster, jars};

use super::workload::Pair;
use crate::bench::measure::measure;
use crate::bench::race::Contender;
use crate::workspace::{self, librdkafka_compiler, peers_dir, stdout_of};

/// One of the programs in `peers/`. It takes `BOOTSTRAP RECORDS TOPIC...`, and prints how many records it read.
pub struct Peer {
    name: String,
    program: PathBuf,
}

impl Peer {
    /// Builds in `dir` those whose toolchain is there, and prints a note on each other.
    pub fn build_all(dir: &Path) -> Result<Vec<Self>> {
        let mut peers = Vec::new();
        if which::which("go").is_ok() {
            let mut go = Command::new("go");
            go.arg("build").current_dir(peers_dir().join("franz-go"));
            peers.push(Self::build("franz-go", go, dir)?);
        } else {
            println!("**franz-go is left out:** go is not on the PATH.\n");
        }
        if (LIBRDKAFKA.present)() {
            peers.push(Self::build("librdkafka", librdkafka_compiler("count.c")?, dir)?);
        } else {
            println!("**librdkafka is left out:** it needs {}.\n", LIBRDKAFKA.name);
        }
        Ok(peers)
    }

    fn build(library: &str, mut compiler: Command, dir: &Path) -> Result<Self> {
        let program = dir.join(library);
        workspace::run(compiler.arg("-o").arg(&program)).with_context(|| format!("cannot build the peer {library}"))?;
        let version = stdout_of(Command::new(&program).arg("--version"))?;
        Ok(Self { name: format!("{library} {}", version.trim().trim_start_matches('v')), program })
    }

    pub fn contender<'a>(&self, cluster: &'a Cluster, pair: &'a Pair) -> Contender<'a> {
        let mut command = Command::new(&self.program);
        command.args([cluster.bootstrap(), pair.records.to_string()]).args(&pair.topics);
        Contender::new(&self.name, move || {
            let (cost, counted) = measure(cluster.scratch(), &command)?;
            pair.check_complete(counted.trim().parse()?)?;
            Ok(cost)
        })
    }
}

/// Kafka's own tool. It switches CRC checks off whatever its settings say, which is to its advantage.
pub fn consumer_performance<'a>(cluster: &'a Cluster, pair: &'a Pair) -> Result<Contender<'a>> {
    let dir = cluster.scratch().path();
    let settings = dir.join("consumer-performance.properties");
    fs::write(&settings, "enable.auto.commit=false\nmax.poll.records=10000\n")?;
    // The heap of `kafka-consumer-perf-test.sh` and the collector for throughput, rather than the testbed's flags.
    let mut command = Command::new("java");
    command.args(["-Xms512M", "-Xmx512M", "-XX:+UseParallelGC"]).arg(format!("-Djava.io.tmpdir={}", dir.display()));
    command.arg("-cp").arg(jars::kafka(jars::DEFAULT_KAFKA)?).arg("org.apache.kafka.tools.ConsumerPerformance");
    command.args(["--bootstrap-server", &cluster.bootstrap(), "--include", &pair.topics.join("|")]);
    command.args(["--num-records", &pair.records.to_string(), "--command-config"]).arg(settings);
    Ok(Contender::new(&format!("Java {}, ConsumerPerformance", jars::DEFAULT_KAFKA), move || {
        let (cost, table) = measure(cluster.scratch(), &command)?;
        let counted = table.lines().find_map(|row| row.split(", ").nth(4)?.parse().ok());
        pair.check_complete(counted.with_context(|| format!("there is no count of records in:\n{table}"))?)?;
        Ok(cost)
    }))
}
