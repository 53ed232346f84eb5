//! `kvouch recovery ingest`: cuts files and topics into batches of whole lines.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use futures_util::StreamExt;
use kvouch_core::recovery::{Rejected, Repeats};
use kvouch_core::text::decoding;
use kvouch_core::{Text, words};
use kvouch_engine::recovery::{DecisionReader, Ingested, Positions};
use kvouch_kafka::Cluster;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::client::Client;
use super::common_args::BackendArgs;
use super::context::Context;
use super::files::{bad_file, open};
use super::view::IngestReport;
use crate::config::topic_name;
use crate::console::{Console, Format};
use crate::exit::{Exit, Failure};

const LONGEST_LINE: usize = 256 << 10;
/// Few enough that a server takes them in one request.
const PAIRS_AT_ONCE: usize = 200;

#[derive(Debug, Args)]
pub struct IngestArgs {
    /// JSON Lines, or a log with kafka_recovery_decision= before each; - is standard input [default: -]
    files: Vec<PathBuf>,
    /// Read all of this Kafka topic
    #[arg(short, long, value_name = "NAME", value_parser = topic_name)]
    topic: Option<Text>,
    /// Take only this run's decisions, and those that name no run
    #[arg(long, value_name = "RUN")]
    run: Option<String>,
}

/// Whole lines, after this many others.
struct Batch {
    lines_before: u64,
    bytes: Vec<u8>,
    /// The first line, from 1, if it was too long and has been left empty.
    overlong: Option<u64>,
}

/// What has come is handed on at once, so that a pipe can stay open.
fn cut(source: impl Read, most_bytes: usize, batches: &mpsc::Sender<std::io::Result<Batch>>) -> std::io::Result<()> {
    let (mut source, mut buffer) = (decoding(source), vec![0; most_bytes]);
    let (mut held, mut lines_before, mut is_skipping) = (0, 0, false);
    loop {
        let read = source.read(&mut buffer[held..])?;
        held += read;
        let newline = |bytes: &[u8]| bytes.iter().position(|byte| *byte == b'\n');
        let overlong = (is_skipping && (read == 0 || newline(&buffer[..held]).is_some())).then_some(1);
        let start = if is_skipping { newline(&buffer[..held]).unwrap_or(held) } else { 0 };
        let end = if read == 0 {
            held
        } else {
            buffer[..held].iter().rposition(|byte| *byte == b'\n').map_or(start, |last| last + 1)
        };
        let batch = Batch { lines_before, bytes: buffer[start..end].into(), overlong };
        lines_before += batch.bytes.iter().filter(|byte| **byte == b'\n').count() as u64;
        if ((end > start || overlong.is_some()) && batches.blocking_send(Ok(batch)).is_err()) || read == 0 {
            return Ok(());
        }
        buffer.copy_within(end..held, 0);
        held -= end;
        is_skipping = (is_skipping && overlong.is_none()) || held > LONGEST_LINE;
        held = if is_skipping { 0 } else { held };
    }
}

impl IngestArgs {
    pub async fn run(
        mut self,
        backend: &BackendArgs,
        context: &Context<'_>,
        console: &mut Console,
    ) -> Result<Exit, Failure> {
        self.files.extend((self.files.is_empty() && self.topic.is_none()).then(|| "-".into()));
        // A mistyped name is found before anything is taken.
        self.files.iter().filter(|path| !path.exists() || path.is_dir()).try_for_each(|path| open(path).map(drop))?;
        let (client, mut report) = (Client::open(backend, context).await?, IngestReport::default());
        let mut outcome = Ok(());
        for path in &self.files {
            outcome = self.take_file(path, &client, &mut report, console).await;
            if outcome.is_err() {
                break;
            }
        }
        if let Some(topic) = self.topic.clone().filter(|_| outcome.is_ok()) {
            outcome = self.take_topic(topic, &client, context, &mut report, console).await;
        }
        let Ingested { accepted, repeated, rejected, .. } = report.total;
        outcome.map_err(|failure| {
            failure.hint(format!(
                "{} had been stored; the same command takes the rest",
                words::counted(accepted + repeated, "decision")
            ))
        })?;
        report.finish(console)?;
        match (accepted + repeated, rejected) {
            (0, 0) => Err(Failure::bad_input("no decision was found")
                .hint("a decision is a JSON object on one line, alone or after kafka_recovery_decision=")),
            (_, 0) => Ok(Exit::Holds),
            _ => Ok(Exit::BadInput),
        }
    }

    /// `repeats` is that of the file or topic which the batch is from.
    async fn send(
        &self,
        client: &Client,
        batch: Vec<u8>,
        repeats: &Mutex<Repeats>,
        names_all: bool,
    ) -> Result<Ingested, Failure> {
        let pairs = repeats.lock().duplicate_pairs(&batch);
        let done = client.ingest(batch, self.run.as_deref(), names_all).await?;
        for pairs in Vec::from_iter(pairs.split_inclusive(|byte| *byte == b'\n')).chunks(2 * PAIRS_AT_ONCE) {
            client.ingest(pairs.concat(), self.run.as_deref(), false).await?;
        }
        Ok(done)
    }

    async fn take_file(
        &self,
        path: &Path,
        client: &Client,
        report: &mut IngestReport,
        console: &mut Console,
    ) -> Result<(), Failure> {
        let (source, most_bytes, (sender, mut batches)) = (open(path)?, client.batch_bytes(), mpsc::channel(1));
        std::thread::spawn(move || {
            cut(source, most_bytes, &sender).or_else(|error| sender.blocking_send(Err(error))).ok()
        });
        let (names_all, repeats) = (console.format == Format::Json, Mutex::default());
        let take = async |batch: std::io::Result<Batch>| {
            let Batch { lines_before, bytes, overlong } = batch.map_err(|error| bad_file(path, error))?;
            let mut done = self.send(client, bytes, &repeats, names_all).await?;
            let too_long = |line| Rejected { line, reason: format!("it is longer than {} KiB", LONGEST_LINE >> 10) };
            done.rejections.splice(..0, overlong.map(too_long));
            done.rejected += u64::from(overlong.is_some());
            Ok::<_, Failure>((lines_before, done))
        };
        // One batch is parsed while the one before is stored.
        let mut taken =
            std::pin::pin!(futures_util::stream::poll_fn(|context| batches.poll_recv(context)).map(&take).buffered(2));
        while let Some(done) = taken.next().await {
            let (lines_before, done) = done?;
            report.add(console, done, |line| (path.display().to_string(), lines_before + line))?;
        }
        Ok(())
    }

    async fn take_topic(
        &self,
        topic: Text,
        client: &Client,
        context: &Context<'_>,
        report: &mut IngestReport,
        console: &mut Console,
    ) -> Result<(), Failure> {
        let cluster = Arc::new(Cluster::new(context.flags.target(&context.config()?.base)?.settings));
        let mut reading = DecisionReader::new(cluster, &topic, &mut Positions::default()).await?;
        let repeats = Mutex::default();
        while let Some(lines) = reading.next(client.batch_bytes()).await? {
            let done = self.send(client, lines.bytes, &repeats, console.format == Format::Json).await?;
            let offset = |line: u64| lines.offsets.get(line as usize - 1).map_or(0, |offset| offset.get());
            report.add(console, done, |line| (format!("{topic}/{}", lines.partition), offset(line)))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_their_numbers_around_one_that_is_too_long() {
        for ending in ["", "\nlast", "\nlast\n"] {
            let text = format!("{}{}{ending}", "short\n".repeat(100_000), "x".repeat(3 << 20));
            let (sender, mut batches) = mpsc::channel(100);
            cut(text.as_bytes(), 1 << 20, &sender).unwrap();
            let (mut lines, mut overlong) = (Vec::new(), Vec::new());
            while let Ok(Ok(batch)) = batches.try_recv() {
                overlong.extend(batch.overlong.map(|line| batch.lines_before + line));
                let numbered = (batch.lines_before + 1..)
                    .zip(String::from_utf8(batch.bytes).unwrap().lines().map(String::from).collect::<Vec<_>>());
                lines.extend(numbered.filter(|(_, line)| !line.is_empty()));
            }
            let expected: Vec<_> =
                (1..).zip(text.lines().map(String::from)).filter(|(_, line)| line.len() < 9).collect();
            assert_eq!((lines, overlong), (expected, vec![100_001]));
        }
    }
}
