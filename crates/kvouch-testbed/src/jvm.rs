//! Command lines for JVMs that log to stderr and leave files nowhere but in a scratch folder.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;

use crate::Scratch;

/// Starts fast and stays small, at the cost of peak speed.
pub(crate) const LIGHT: [&str; 3] = ["-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];

/// Kafka 4 logs through Log4j 2, and older versions through Log4j 1.
const LOG4J2: &str = "\
appender.stderr.type=Console
appender.stderr.name=stderr
appender.stderr.target=SYSTEM_ERR
appender.stderr.layout.type=PatternLayout
appender.stderr.layout.pattern=%d %p %c %m%n
rootLogger.level=WARN
rootLogger.appenderRef.stderr.ref=stderr
";
const LOG4J1: &str = "\
log4j.rootLogger=WARN, stderr
log4j.appender.stderr=org.apache.log4j.ConsoleAppender
log4j.appender.stderr.Target=System.err
log4j.appender.stderr.layout=org.apache.log4j.PatternLayout
log4j.appender.stderr.layout.ConversionPattern=%d %p %c %m%n
";

#[derive(Debug, Clone)]
pub(crate) struct Jvm {
    args: Vec<OsString>,
}

impl Jvm {
    pub(crate) fn new(scratch: &Scratch, class_path: OsString, flags: &[impl AsRef<str>]) -> Result<Self> {
        let dir = scratch.path();
        fs::write(dir.join("log4j2.properties"), LOG4J2)?;
        fs::write(dir.join("log4j.properties"), LOG4J1)?;
        let dir = dir.display();
        let mut args: Vec<OsString> = flags.iter().map(|flag| flag.as_ref().into()).collect();
        args.extend([
            // A killed JVM would leave its performance counters, and the codecs' native libraries, in /tmp.
            "-XX:-UsePerfData".into(),
            format!("-Djava.io.tmpdir={dir}").into(),
            format!("-Dlog4j2.configurationFile={dir}/log4j2.properties").into(),
            format!("-Dlog4j.configuration=file:{dir}/log4j.properties").into(),
            "-cp".into(),
            class_path,
        ]);
        Ok(Self { args })
    }

    /// Starts a sixth faster. Not for the interceptors, which must link against each Kafka as in a user's JVM.
    pub(crate) fn unverified(mut self) -> Self {
        self.args.extend(["-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"].map(OsString::from));
        self
    }

    pub(crate) fn command(&self, class: &str) -> Command {
        let mut java = Command::new("java");
        java.args(&self.args).arg(class).stdin(Stdio::null());
        java
    }
}

/// The end of a log, for an error message: the file itself is about to be removed.
pub(crate) fn log_tail(log: &Path) -> String {
    let text = fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(40)..].join("\n")
}
