//! Appends samples to a recording.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use kvouch_core::Text;
use kvouch_core::lag::GroupSample;

use super::Reader;
use super::line::Line;

pub struct Recorder {
    file: BufWriter<File>,
    cluster: Text,
    failure: Option<io::Error>,
}

impl Recorder {
    /// Carries on a recording that exists, and refuses to touch a file that is something else.
    pub fn open(path: &Path, cluster: &str) -> io::Result<Self> {
        let mut file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
        if file.metadata()?.is_file() {
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return Err(io::Error::other("another kvouch is recording to it"));
            }
            repair_last_line(&mut file)?;
        }
        Ok(Self { file: BufWriter::new(file), cluster: cluster.into(), failure: None })
    }

    /// A failure is kept for `flush` to report.
    pub fn record(&mut self, sample: &GroupSample) {
        if self.failure.is_none() {
            let written = serde_json::to_writer(&mut self.file, &Line::new(&self.cluster, sample));
            self.failure = written.map_err(io::Error::from).and_then(|()| self.file.write_all(b"\n")).err();
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.failure.take().map_or_else(|| self.file.flush(), Err)
    }
}

/// Makes the file end with a whole line. Half a line from a crash would be an error once others follow it.
fn repair_last_line(file: &mut File) -> io::Result<()> {
    let not_ours = |error| io::Error::other(format!("it exists, and is not a recording ({error})"));
    let mut start = BufReader::new(&*file);
    let is_begun = start.fill_buf()?.starts_with(b"{\"version\":");
    let mut reader = Reader::of_utf8(start);
    if reader.next_entry().map_err(|error| not_ours(error.to_string()))?.is_none()
        && reader.cut_off().is_some()
        && !is_begun
    {
        return Err(not_ours("its only line is not whole".into()));
    }
    let last_line = start_of_last_line(file)?;
    if last_line == file.metadata()?.len() {
        return Ok(());
    }
    file.seek(SeekFrom::Start(last_line))?;
    match Reader::of_utf8(BufReader::new(&*file))
        .next_entry()
        .map_err(|_| not_ours("its last line is malformed".into()))?
    {
        Some(_) => file.write_all(b"\n"),
        None => file.set_len(last_line),
    }
}

fn start_of_last_line(file: &mut File) -> io::Result<u64> {
    let mut block = [0; 8192];
    let mut end = file.metadata()?.len();
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let block = &mut block[..(end - start) as usize];
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(block)?;
        if let Some(newline) = block.iter().rposition(|byte| *byte == b'\n') {
            return Ok(start + newline as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}
