//! Reads a CSV file as people save it: in UTF-8 or UTF-16, with any usual separator, and perhaps a title above the header.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest;
use kvouch_core::text::decoding;

use crate::csv_fields::{Record, Records};
use crate::value::{Cell, CellKind, Column, Heading, Type};
use crate::{CsvError, Rows, SourceError, off_thread};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header must lie within this many bytes.
const HEAD_BYTES: u64 = 256 << 10;

/// How to find a file's header.
pub struct CsvHeader {
    /// The header is the first line with all of these names, which are in lower case.
    pub names: Vec<String>,
    /// Whether a file of one column may go without a header.
    pub is_optional: bool,
}

/// The digest is of the very bytes that were compared, even if the file changes meanwhile.
struct Digesting<'a>(File, &'a mut digest::Context);

impl Read for Digesting<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.update(&buffer[..*count]))
    }
}

pub(crate) async fn read<R: Rows>(path: PathBuf, header: CsvHeader, mut rows: R) -> Result<R, SourceError> {
    let reading =
        move || read_blocking(&path, &header, &mut rows).map(|()| rows).map_err(|why| SourceError::File(path, why));
    off_thread(reading).await
}

fn read_blocking(path: &Path, header: &CsvHeader, rows: &mut impl Rows) -> Result<(), CsvError> {
    let mut sha256 = digest::Context::new(&digest::SHA256);
    read_rows(decoding(Digesting(File::open(path)?, &mut sha256)), header, rows)?;
    rows.file_digest(hex::encode(sha256.finish()));
    Ok(())
}

fn read_rows(mut file: impl Read, header: &CsvHeader, rows: &mut impl Rows) -> Result<(), CsvError> {
    let mut head = Vec::new();
    file.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let (separator, skipped, heading) = find_header(header, &head)?;
    rows.begin(&heading)?;
    let input = BufReader::with_capacity(64 << 10, head.chain(file).chain(&b"\n"[..]));
    let (mut records, mut record, wanted) = (Records::new(input, separator), Record::default(), heading.columns.len());
    for index in 0.. {
        if !records.read(&mut record)? {
            break;
        }
        let (cells, line) = (Vec::from_iter(record.cells()), record.line);
        let is_blank = |cell: &Cell<'_>| cell.bytes.trim_ascii().is_empty();
        // `""` in a row's only field with quotes is a value. In every field, it is an empty row of a spreadsheet.
        let is_empty = cells.iter().all(is_blank) && cells.iter().all(|cell| cell.kind == cells[0].kind);
        if index < skipped || is_empty {
            continue;
        } else if cells.len() < wanted || !cells[wanted..].iter().all(is_blank) {
            return Err(CsvError::FieldCount { line, found: cells.len(), wanted });
        } else if str::from_utf8(&record.bytes).is_err() {
            return Err(CsvError::NotText(line));
        } else if wanted == 1 && cells[0].kind == CellKind::Quoted && cells[0].bytes.contains(&b'\n') {
            // In a list of keys, two stray quotes would swallow the lines between them.
            return Err(CsvError::OpenQuote(line));
        }
        rows.row(&cells[..wanted]);
    }
    Ok(())
}

/// The separator, how many records come before the rows, and the columns.
fn find_header(header: &CsvHeader, head: &[u8]) -> Result<(u8, usize, Heading), CsvError> {
    let heading = |separator, (names, is_padded): (Vec<String>, bool), is_quoted| {
        let columns = names.into_iter().map(|name| Column { name, declared: Type::Undeclared }).collect();
        Heading { columns, separator: Some(separator), is_padded, is_quoted }
    };
    let found = SEPARATORS.into_iter().filter_map(|separator| {
        let (mut records, mut record) = (Records::new(head.chain(&b"\n"[..]), separator), Record::default());
        let is_quoted = |record: &Record| record.cells().all(|name| name.kind == CellKind::Quoted);
        let all = std::iter::from_fn(|| records.read(&mut record).ok()?.then(|| (names(&record), is_quoted(&record))));
        let (index, (names, is_quoted)) =
            all.enumerate().find(|(_, ((names, _), _))| header.names.iter().all(|name| names.contains(name)))?;
        Some((separator, index + 1, heading(separator, names, is_quoted)))
    });
    let has_one_column = || !head.iter().any(|byte| SEPARATORS.contains(byte));
    match found.min_by_key(|(_, _, heading)| std::cmp::Reverse(heading.columns.len())) {
        Some(found) => Ok(found),
        None if head.trim_ascii().is_empty() => Err(CsvError::Empty),
        None if header.is_optional && has_one_column() => {
            Ok((b',', 0, heading(b',', (header.names.clone(), false), false)))
        }
        None => Err(CsvError::NoHeader(header.names.clone())),
    }
}

/// A header's names in lower case, and whether any has spaces around it.
fn names(record: &Record) -> (Vec<String>, bool) {
    let mut names =
        Vec::from_iter(record.cells().map(|name| String::from_utf8_lossy(name.bytes).trim().to_lowercase()));
    // A spreadsheet adds separators for columns that were once touched.
    while names.pop_if(|name| name.is_empty()).is_some() {}
    (names, record.cells().any(|name| name.bytes.trim_ascii().len() < name.bytes.len()))
}
