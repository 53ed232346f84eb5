//! Standard output and error. Data goes to the first, and all else to the second.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::sync::mpsc;
use std::time::Duration;

use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kvouch_core::check_evidence::CheckEvidence;
use kvouch_core::words;
use serde::Serialize;
use serde_json::json;

use super::csv;
use crate::display::printable;
use crate::exit::Failure;

const WIDTH_WITHOUT_A_TERMINAL: u16 = 100;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Output {
    #[default]
    Table,
    Json,
    Csv,
}

/// The forms that every command has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Table,
    Json,
}

pub struct Console {
    pub format: Format,
    output: Output,
    out: BufWriter<Stdout>,
    closed: bool,
    /// Set where the command's results are also kept as evidence.
    pub evidence: Option<CheckEvidence>,
}

impl Console {
    pub fn new(output: Output) -> Self {
        let format = if output == Output::Json { Format::Json } else { Format::Table };
        Self { format, output, out: BufWriter::with_capacity(64 << 10, io::stdout()), closed: false, evidence: None }
    }

    /// Writes and flushes. A reader that has had enough, such as `head`, is no error.
    pub fn write(&mut self, write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) -> Result<(), Failure> {
        if self.closed {
            return Ok(());
        }
        match write(&mut self.out).and_then(|()| self.out.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.closed = true,
            Err(error) => return Err(Failure::could_not_run(format!("cannot write the output: {error}"))),
            Ok(()) => {}
        }
        Ok(())
    }

    pub fn json_lines<T: Serialize>(&mut self, objects: impl IntoIterator<Item = T>) -> Result<(), Failure> {
        self.write(|out| {
            objects.into_iter().try_for_each(|object| {
                serde_json::to_writer(&mut *out, &object)?;
                out.write_all(b"\n")
            })
        })
    }

    /// For megabytes of output: another thread renders the next lines while this one writes.
    pub fn many_json_lines<T: Sync>(
        &mut self,
        items: &[T],
        render: impl Fn(&T, &mut Vec<u8>) -> serde_json::Result<()> + Send,
    ) -> Result<(), Failure> {
        const BUFFER_BYTES: usize = 128 << 10;
        let (full, to_write) = mpsc::sync_channel(2);
        let (spent, to_fill) = mpsc::channel::<Vec<u8>>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let mut items = items.iter().peekable();
                while items.peek().is_some() {
                    let mut buffer = to_fill.try_recv().unwrap_or_default();
                    buffer.clear();
                    let mut rendered = Ok(());
                    while let Some(item) = items.next_if(|_| buffer.len() < BUFFER_BYTES && rendered.is_ok()) {
                        rendered = render(item, &mut buffer);
                    }
                    if full.send(rendered.map(|()| buffer)).is_err() {
                        return;
                    }
                }
            });
            self.write(|out| {
                for buffer in to_write {
                    let buffer = buffer?;
                    out.write_all(&buffer)?;
                    spent.send(buffer).ok();
                }
                Ok(())
            })
        })
    }

    /// Prints a watch's latest picture: over the last one on a terminal, and after it elsewhere.
    pub fn refresh(&mut self, text: &str) -> Result<(), Failure> {
        let Some((_, height)) = terminal_size() else { return self.write(|out| writeln!(out, "{text}")) };
        let room = usize::from(height).saturating_sub(2).max(1);
        let cut = text.lines().count().saturating_sub(room);
        self.write(|out| {
            out.write_all(b"\x1b[H\x1b[2J")?;
            text.lines().take(room).try_for_each(|line| writeln!(out, "{line}"))?;
            if cut > 0 { writeln!(out, "... and {} more", words::counted(cut as u64, "line")) } else { Ok(()) }
        })
    }

    /// Writes each finding as JSON or CSV, and keeps it for the evidence. All are taken, also if none is written.
    pub fn findings<T: Serialize>(
        &mut self,
        columns: &[&str],
        findings: impl Iterator<Item = T>,
    ) -> Result<(), Failure> {
        let mut evidence = self.evidence.take();
        let mut kept = findings.inspect(|finding| evidence.iter_mut().for_each(|own| own.add_finding(json!(finding))));
        match self.format {
            _ if self.is_csv() => self.write(|out| csv::rows(out, columns, kept.by_ref()))?,
            Format::Json => self.json_lines(kept.by_ref())?,
            Format::Table => {}
        }
        kept.for_each(drop);
        self.evidence = evidence;
        Ok(())
    }

    /// Writes a check's summary, or its text. Beside CSV the text goes to standard error.
    pub fn summary(&mut self, summary: impl Serialize, text: impl FnOnce() -> String) -> Result<(), Failure> {
        self.evidence.iter_mut().for_each(|own| own.add_summary(json!(summary)));
        match self.format {
            _ if self.is_csv() => drop(io::stderr().write_all(text().as_bytes())),
            Format::Json => self.json_lines([summary])?,
            Format::Table => self.write(|out| out.write_all(text().as_bytes()))?,
        }
        Ok(())
    }

    /// Notes for the evidence what a check has read, or with which setting.
    pub fn source(&mut self, name: impl Into<String>, value: impl ToString) {
        if let Some(evidence) = &mut self.evidence {
            evidence.sources.insert(name.into(), value.to_string());
        }
    }

    /// Sets two tables apart.
    pub fn blank_line(&mut self) -> Result<(), Failure> {
        if self.format == Format::Table { self.write(|out| writeln!(out)) } else { Ok(()) }
    }

    pub fn is_csv(&self) -> bool {
        self.output == Output::Csv
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn warn(&self, message: &str) {
        warn(message);
    }

    /// Shows that a sample is being taken, on a terminal only, until it is dropped.
    pub fn progress(&self, sample: Option<Duration>) -> Option<ProgressBar> {
        let sample = words::duration(sample.filter(|_| io::stderr().is_terminal())?.as_secs_f64());
        let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})").ok()?;
        let bar = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
        bar.set_message(format!("watching for {sample}"));
        bar.enable_steady_tick(Duration::from_millis(200));
        Some(bar)
    }
}

pub fn warn(message: &str) {
    writeln!(io::stderr(), "warning: {}", printable(message)).ok();
}

fn terminal_size() -> Option<(u16, u16)> {
    terminal_size::terminal_size_of(io::stdout()).map(|(width, height)| (width.0, height.0))
}

pub fn width() -> u16 {
    terminal_size().map_or(WIDTH_WITHOUT_A_TERMINAL, |(width, _)| width.max(40))
}

pub fn has_colour() -> bool {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
