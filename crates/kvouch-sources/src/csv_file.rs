//! Reads a CSV file as people save it: in UTF-8 or UTF-16, with any usual separator, and perhaps a title above the header.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use csv::{ByteRecord, ReaderBuilder};
use kvouch_core::recovery::reconcile::{Cell, CellKind};
use kvouch_core::text::decoding;

use crate::{CsvError, Rows, SourceError, off_thread};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header must lie within this many bytes.
const HEAD_BYTES: u64 = 256 << 10;
const LONGEST_ROW: u64 = 16 << 20;

/// How to find a file's header.
pub struct CsvHeader {
    /// The header is the first line with all of these names, which are in lower case.
    pub names: Vec<String>,
    /// Whether a file of one column may go without a header.
    pub is_optional: bool,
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

pub(crate) async fn read<R: Rows>(path: PathBuf, header: CsvHeader, mut rows: R) -> Result<R, SourceError> {
    let reading =
        move || read_blocking(&path, &header, &mut rows).map(|()| rows).map_err(|why| SourceError::File(path, why));
    off_thread(reading).await
}

fn read_blocking(path: &Path, header: &CsvHeader, rows: &mut impl Rows) -> Result<(), CsvError> {
    let (mut file, mut head) = (decoding(File::open(path)?), Vec::new());
    file.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let (separator, skipped, columns) = find_header(header, &head)?;
    rows.begin(&columns)?;
    let kind = if separator == b';' { CellKind::CsvWithCommas } else { CellKind::Csv };
    let (mut reader, mut record) = (reader(io::Cursor::new(head).chain(file).take(0), separator), ByteRecord::new());
    for index in 0.. {
        reader.get_mut().set_limit(LONGEST_ROW);
        if !reader.read_byte_record(&mut record).map_err(io::Error::from)? {
            break;
        }
        let line = record.position().map_or(0, csv::Position::line);
        let is_blank = |field: &[u8]| field.trim_ascii().is_empty();
        if reader.get_ref().limit() == 0 {
            return Err(CsvError::LongRow { line, mebibytes: LONGEST_ROW >> 20 });
        } else if index < skipped || record.iter().all(is_blank) {
            continue;
        } else if record.len() < columns.len() || !record.iter().skip(columns.len()).all(is_blank) {
            return Err(CsvError::FieldCount { line, found: record.len(), wanted: columns.len() });
        } else if str::from_utf8(record.as_slice()).is_err() {
            return Err(CsvError::NotText(line));
        }
        rows.row(&record.iter().take(columns.len()).map(|bytes| Cell { kind, bytes }).collect::<Vec<_>>());
    }
    Ok(())
}

/// The separator, how many records come before the rows, and the columns.
fn find_header(header: &CsvHeader, head: &[u8]) -> Result<(u8, usize, Vec<String>), CsvError> {
    let found = SEPARATORS.into_iter().filter_map(|separator| {
        let records = reader(head, separator).into_byte_records().map_while(Result::ok).map(|record| names(&record));
        let (index, names) =
            records.enumerate().find(|(_, names)| header.names.iter().all(|name| names.contains(name)))?;
        Some((separator, index + 1, names))
    });
    let has_one_column = || !head.iter().any(|byte| SEPARATORS.contains(byte));
    match found.min_by_key(|(_, _, names)| std::cmp::Reverse(names.len())) {
        Some(found) => Ok(found),
        None if head.trim_ascii().is_empty() => Err(CsvError::Empty),
        None if header.is_optional && has_one_column() => Ok((b',', 0, header.names.clone())),
        None => Err(CsvError::NoHeader(header.names.clone())),
    }
}
