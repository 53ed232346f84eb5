//! Reads a recording line by line, however it was saved.

use std::io::{BufRead, BufReader, Read};

use foldhash::{HashMap, HashSet};
use kvouch_core::lag::GroupSample;
use kvouch_core::{Text, Timestamp};

use super::error::{LineError, TimelineError};
use super::line::{Line, VERSION};

const LONGEST_LINE: usize = 64 << 20;

#[derive(Debug)]
pub struct Entry {
    pub cluster: Option<Text>,
    pub sample: GroupSample,
}

pub struct Reader<R> {
    input: R,
    buffer: Vec<u8>,
    line: usize,
    cut_off: Option<usize>,
    /// For each cluster: the latest time, and the groups that have been seen at it.
    latest: HashMap<Option<Text>, (Timestamp, HashSet<Text>)>,
}

impl<'a> Reader<Box<dyn BufRead + 'a>> {
    pub fn new(input: impl Read + 'a) -> Self {
        Self::of_utf8(Box::new(BufReader::new(kvouch_core::text::decoding(input))))
    }
}

impl<R: BufRead> Reader<R> {
    /// Refuses any other encoding, which the recorder could not append to.
    pub(super) fn of_utf8(input: R) -> Self {
        Self { input, buffer: Vec::new(), line: 0, cut_off: None, latest: HashMap::default() }
    }

    /// The number of the last line, if a crash cut it off. That line is left out.
    pub fn cut_off(&self) -> Option<usize> {
        self.cut_off
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry>, TimelineError> {
        loop {
            self.buffer.clear();
            self.line += 1;
            if self.input.by_ref().take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut self.buffer)? == 0 {
                return Ok(None);
            }
            let entry = self.parse().and_then(|line| line.map(|line| self.accept(line)).transpose());
            match entry.map_err(|problem| TimelineError::Line { line: self.line, problem })? {
                Some(entry) => return Ok(Some(entry)),
                None => continue,
            }
        }
    }

    fn parse(&mut self) -> Result<Option<Line>, LineError> {
        if self.buffer.len() > LONGEST_LINE {
            return Err(LineError::TooLong { mebibytes: LONGEST_LINE >> 20 });
        }
        match self.buffer[..] {
            [b'{', 0, ..] => return Err(LineError::Utf16),
            [0x1f, 0x8b, ..] => return Err(LineError::Compressed),
            _ => {}
        }
        let is_last = !self.buffer.ends_with(b"\n");
        // Files that were joined end to end have a byte order mark in the middle.
        let mut text = self.buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.buffer).trim_ascii_end();
        // After a power cut, a file can end in zeros.
        while is_last && text.last() == Some(&0) {
            text = &text[..text.len() - 1];
        }
        if text.is_empty() {
            return Ok(None);
        }
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err(LineError::NotAnObject);
        }
        // Half a number, such as `1.`, is a syntax error at the very end, and not an early end.
        let ends_early = |error: &serde_json::Error| {
            error.is_eof() || (error.is_syntax() && error.column() >= text.len() && !text.ends_with(b"}"))
        };
        match serde_json::from_slice(text) {
            Ok(line) => Ok(Some(line)),
            Err(error) if is_last && ends_early(&error) => {
                self.cut_off = Some(self.line);
                Ok(None)
            }
            Err(error) if error.is_eof() => Err(LineError::Unfinished),
            Err(error) => {
                let message = error.to_string();
                let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
                Err(LineError::Json { cause: cause.into(), column: error.column() })
            }
        }
    }

    fn accept(&mut self, line: Line) -> Result<Entry, LineError> {
        if let Some(version) = line.version.filter(|version| *version > VERSION) {
            return Err(LineError::Version { found: version, known: VERSION });
        }
        let cluster = line.cluster.clone();
        let sample = line.into_sample()?;
        let (latest, groups) = self.latest.entry(cluster.clone()).or_insert_with(|| (sample.at, HashSet::default()));
        if sample.at < *latest {
            return Err(LineError::OutOfOrder { at: sample.at, latest: *latest });
        }
        if sample.at > *latest {
            *latest = sample.at;
            groups.clear();
        }
        if !groups.insert(sample.group_id.clone()) {
            return Err(LineError::RepeatedGroup { group: sample.group_id, at: sample.at });
        }
        Ok(Entry { cluster, sample })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn line(second: usize) -> String {
        let partition = r#"{"topic":"té","partition":0,"committed":-1,"high_watermark":15,"oldest_unread_at":null}"#;
        format!(r#"{{"at":"2026-03-02T00:00:{second:02}Z","group_id":"g","note":1.5e3,"partitions":[{partition}]}}"#)
    }

    fn read(bytes: &[u8]) -> Result<(usize, Option<usize>), String> {
        let mut reader = Reader::new(bytes);
        let mut entries = 0;
        while reader.next_entry().map_err(|error| error.to_string())?.is_some() {
            entries += 1;
        }
        Ok((entries, reader.cut_off()))
    }

    #[test]
    fn a_recording_in_utf16_is_read_but_never_appended_to() {
        let text = format!("\u{feff}{}\r\n{}\r\n", line(0), line(1));
        let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(&bytes), Ok((2, None)));

        let folder = kvouch_testbed::Scratch::new().unwrap();
        let path = folder.path().join("recording.jsonl");
        std::fs::write(&path, &bytes).unwrap();
        assert!(crate::timeline::Recorder::open(&path, "main").is_err());
        assert_eq!(std::fs::read(&path).unwrap(), bytes);
    }

    #[test]
    fn a_bad_line_is_named() {
        let cases = [
            (line(1), "line 3: it is out of order"),
            (line(2), "line 3: group g already has a line"),
            (line(3).replace(r#""group_id":"g","#, ""), "line 3: missing field `group_id`"),
            (line(3).replace('Z', ""), "line 3: \"2026-03-02T00:00:03\" has no time zone"),
            (line(3).replace("note\":1.5e3", "version\":2"), "line 3: it is in version 2"),
            (line(3)[..30].into(), "line 3: the JSON object does not end"),
        ];
        for (bad, expected) in cases {
            let error = read(format!("{}\n\n{bad}\n{}\n", line(2), line(9)).as_bytes()).unwrap_err();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    proptest! {
        #![proptest_config(Config { cases: 512, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_file_cut_anywhere_gives_its_whole_lines(ending in "\r?\n( *\r?\n)?", bom: bool, cut: prop::sample::Index) {
            let whole = format!("{}{}{ending}{}{ending}", if bom { "\u{feff}" } else { "" }, line(0), line(1));
            let last = line(2);
            let cut = 1 + cut.index(last.len() - 1);
            let bytes = [whole.as_bytes(), &last.as_bytes()[..cut]].concat();
            prop_assert_eq!(read(&bytes), Ok((2, Some(whole.matches('\n').count() + 1))));
        }
    }
}
