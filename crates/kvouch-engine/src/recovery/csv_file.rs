//! Reads a CSV file as people save it: in UTF-8 or UTF-16, with any usual separator, and perhaps a title above the header.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use csv::{ByteRecord, ReaderBuilder};
use kvouch_core::recovery::reconcile::{Cell, CellKind};
use kvouch_core::words;
use kvouch_store::Rows;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header must be in this much.
const HEAD_BYTES: u64 = 256 << 10;
const LONGEST_ROW: u64 = 16 << 20;

/// As UTF-8 without a byte order mark, if it has one.
pub fn decoded(bytes: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

pub struct CsvFile {
    pub path: PathBuf,
    /// The header is the first line with all of these, which are in lower case.
    pub header: Vec<String>,
    /// A file of one column needs none.
    pub may_lack_header: bool,
}

fn reader<R: Read>(bytes: R, separator: u8) -> csv::Reader<R> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(bytes)
}

fn names(record: &ByteRecord) -> Vec<String> {
    let mut names: Vec<String> =
        record.iter().map(|name| String::from_utf8_lossy(name).trim().to_lowercase()).collect();
    // A spreadsheet adds separators for columns that were once touched.
    while names.pop_if(|name| name.is_empty()).is_some() {}
    names
}

impl CsvFile {
    pub fn read(&self, rows: &mut impl Rows) -> Result<(), String> {
        self.try_read(rows).map_err(|why| format!("{}: {why}", self.path.display()))
    }

    fn try_read(&self, rows: &mut impl Rows) -> Result<(), String> {
        let (mut file, mut head) = (decoded(File::open(&self.path).map_err(|error| error.to_string())?), Vec::new());
        file.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| error.to_string())?;
        let (separator, skipped, columns) = self.find_header(&head)?;
        rows.begin(&columns)?;
        let kind = if separator == b';' { CellKind::CsvWithCommas } else { CellKind::Csv };
        let (mut reader, mut record) =
            (reader(io::Cursor::new(head).chain(file).take(0), separator), ByteRecord::new());
        for index in 0.. {
            reader.get_mut().set_limit(LONGEST_ROW);
            if !reader.read_byte_record(&mut record).map_err(|error| error.to_string())? {
                break;
            }
            let line = record.position().map_or(0, csv::Position::line);
            let is_blank = |field: &[u8]| field.trim_ascii().is_empty();
            if reader.get_ref().limit() == 0 {
                return Err(format!("line {line} is longer than {} MiB: is a quote left open?", LONGEST_ROW >> 20));
            } else if index < skipped || record.iter().all(is_blank) {
                continue;
            } else if record.len() < columns.len() || !record.iter().skip(columns.len()).all(is_blank) {
                return Err(format!(
                    "line {line} has {}, where there must be {}",
                    words::counted(record.len() as u64, "field"),
                    columns.len()
                ));
            } else if str::from_utf8(record.as_slice()).is_err() {
                return Err(format!("line {line} is not UTF-8: save the file as UTF-8"));
            }
            rows.row(&record.iter().take(columns.len()).map(|bytes| Cell { kind, bytes }).collect::<Vec<_>>());
        }
        Ok(())
    }

    /// The separator, how many records come before the rows, and the columns.
    fn find_header(&self, head: &[u8]) -> Result<(u8, usize, Vec<String>), String> {
        let found = SEPARATORS.into_iter().filter_map(|separator| {
            let records =
                reader(head, separator).into_byte_records().map_while(Result::ok).map(|record| names(&record));
            let (index, names) =
                records.enumerate().find(|(_, names)| self.header.iter().all(|name| names.contains(name)))?;
            Some((separator, index + 1, names))
        });
        match found.min_by_key(|(_, _, names)| std::cmp::Reverse(names.len())) {
            Some(found) => Ok(found),
            None if head.trim_ascii().is_empty() => Err("it is empty".into()),
            None if self.may_lack_header && !head.iter().any(|byte| SEPARATORS.contains(byte)) => {
                Ok((b',', 0, self.header.clone()))
            }
            None => Err(format!(
                "no line at its top is a header with {}",
                words::list_all(self.header.iter().map(|name| format!("`{name}`")))
            )),
        }
    }
}
