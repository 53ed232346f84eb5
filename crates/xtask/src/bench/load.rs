//! Clients that produce or consume records of 100 bytes as fast as they can, with or without receipts.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use kvouch_testbed::prerequisites::LIBRDKAFKA;
use kvouch_testbed::{Cluster, plugin, python};

use crate::workspace::{self, librdkafka_compiler, peers_dir, stdout_of};

/// Where an audited load sends its receipts. It must exist.
pub const RECEIPTS: &str = "_kvouch-receipts";

#[derive(Debug, Clone, Copy)]
pub struct Load<'a> {
    pub topic: &'a str,
    /// A consumer's, which starts at the earliest offset. None for a producer.
    pub group: Option<&'a str>,
    pub records: u64,
    pub audited: bool,
}

impl Load<'_> {
    fn args(&self) -> [String; 3] {
        let role = if self.group.is_some() { "consume" } else { "produce" };
        [role.to_owned(), self.topic.to_owned(), self.records.to_string()]
    }

    /// `library` is `confluent-kafka` or `kafka-python`, which the Python wrapper audits.
    pub fn in_python(&self, cluster: &Cluster, library: &str) -> Result<Command> {
        let mut python = python::interpreter()?;
        python.arg(peers_dir().join("python/load.py")).arg(library).args(self.args()).arg(cluster.bootstrap());
        python.args([self.group.unwrap_or_default(), if self.audited { "audited" } else { "plain" }]);
        Ok(python)
    }
}

/// `peers/librdkafka/load.c`, which the plug-in audits.
pub struct LoadTool {
    program: PathBuf,
    bootstrap: String,
}

impl LoadTool {
    pub fn build(cluster: &Cluster) -> Result<Self> {
        LIBRDKAFKA.ensure()?;
        let program = cluster.scratch().path().join("load");
        workspace::run(librdkafka_compiler("load.c")?.arg("-o").arg(&program))?;
        Ok(Self { program, bootstrap: cluster.bootstrap() })
    }

    pub fn librdkafka_version(&self) -> Result<String> {
        Ok(stdout_of(Command::new(&self.program).arg("--version"))?.trim().to_owned())
    }

    /// More arguments are settings, as `NAME=VALUE`.
    pub fn command(&self, load: Load<'_>) -> Result<Command> {
        let mut tool = Command::new(&self.program);
        tool.args(load.args()).arg(format!("bootstrap.servers={}", self.bootstrap));
        tool.args(load.group.map(|group| format!("group.id={group}")));
        if load.audited {
            tool.arg(format!("plugin.library.paths={}", plugin::released()?.display()));
        }
        Ok(tool)
    }
}

/// The records that a load has done, by what it has printed so far.
pub fn progress(printed: &str) -> u64 {
    printed.split_inclusive('\n').rev().find_map(|line| line.strip_suffix('\n')?.parse().ok()).unwrap_or(0)
}
