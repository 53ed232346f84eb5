//! Diagnostics, on standard error.

use tracing::Level;
use tracing_appender::non_blocking::WorkerGuard;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

#[derive(Debug, Clone, Copy, Default, clap::ValueEnum)]
pub enum LogFormat {
    /// With fields as key=value
    #[default]
    Text,
    /// One object a line
    Json,
}

/// A server's lines are written by a thread of their own, and dropped if too many wait: a log that nobody reads must not
/// hold a page back. The guard writes what is left when it is dropped.
pub fn init(verbosity: u8, format: LogFormat, is_server: bool) -> Option<WorkerGuard> {
    let (queue, guard) = is_server.then(|| tracing_appender::non_blocking(std::io::stderr())).unzip();
    let writer = queue.map_or_else(|| BoxMakeWriter::new(std::io::stderr), BoxMakeWriter::new);
    let level = match verbosity {
        0 => Level::INFO,
        1 => Level::DEBUG,
        _ => Level::TRACE,
    };
    // Only our own events pass: a library's could hold a credential or a payload.
    let ours = Targets::new().with_target("kvouch", level);
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines.with_filter(ours)).init();
    guard
}
