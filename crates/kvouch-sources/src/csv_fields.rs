//! Splits a CSV file into records. It drives `csv_core` field by field, since the `csv` crate does not tell whether a field
//! had quotes, and `""` is not NULL.

use std::io::BufRead;

use csv_core::{ReadFieldResult, ReaderBuilder};

use crate::CsvError;
use crate::value::{Cell, CellKind};

const LONGEST_ROW: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct Record {
    /// The line on which it begins, from 1.
    pub line: u64,
    pub bytes: Vec<u8>,
    /// Each field's kind, and its end in `bytes`.
    fields: Vec<(CellKind, usize)>,
}

impl Record {
    pub fn cells(&self) -> impl ExactSizeIterator<Item = Cell<'_>> {
        let mut start = 0;
        self.fields
            .iter()
            .map(move |&(kind, end)| Cell { kind, bytes: &self.bytes[std::mem::replace(&mut start, end)..end] })
    }
}

/// The input must end with a line break.
pub(crate) struct Records<R> {
    input: R,
    parser: csv_core::Reader,
    line: u64,
    buffer: Box<[u8; 4096]>,
}

impl<R: BufRead> Records<R> {
    pub fn new(input: R, separator: u8) -> Self {
        Self { input, parser: ReaderBuilder::new().delimiter(separator).build(), line: 1, buffer: Box::new([0; _]) }
    }

    /// Returns false at the end. Empty lines are passed over.
    pub fn read(&mut self, record: &mut Record) -> Result<bool, CsvError> {
        while let Some(byte) = self.peek()?.filter(|byte| b"\r\n".contains(byte)) {
            self.line += u64::from(byte == b'\n');
            self.input.consume(1);
        }
        record.line = self.line;
        record.bytes.clear();
        record.fields.clear();
        if self.peek()?.is_none() {
            return Ok(false);
        }
        while !self.read_field(record)? {}
        Ok(true)
    }

    fn peek(&mut self) -> Result<Option<u8>, CsvError> {
        Ok(self.input.fill_buf()?.first().copied())
    }

    /// Returns whether it was the record's last.
    fn read_field(&mut self, record: &mut Record) -> Result<bool, CsvError> {
        let (start, line) = (record.bytes.len(), self.line);
        // The parser would take a quote after a space for text.
        while self.peek()? == Some(b' ') && record.bytes.len() <= LONGEST_ROW {
            record.bytes.push(b' ');
            self.input.consume(1);
        }
        let (next, mut taken) = (self.peek()?, 0);
        let is_quoted = next == Some(b'"');
        if is_quoted {
            record.bytes.truncate(start);
        } else if record.fields.is_empty() && matches!(next, Some(b'\r' | b'\n')) {
            // The parser would pass over this line of spaces, and read the next one's first field.
            record.fields.push((CellKind::Unquoted, record.bytes.len()));
            return Ok(true);
        }
        let is_last = loop {
            let input = self.input.fill_buf()?;
            if input.is_empty() {
                return Err(CsvError::OpenQuote(line));
            } else if record.bytes.len() + record.fields.len() > LONGEST_ROW {
                return Err(CsvError::LongRow { line, mebibytes: LONGEST_ROW >> 20 });
            }
            let (result, read, written) = self.parser.read_field(input, &mut self.buffer[..]);
            self.line += input[..read].iter().filter(|byte| **byte == b'\n').count() as u64;
            self.input.consume(read);
            record.bytes.extend_from_slice(&self.buffer[..written]);
            taken += read;
            if let ReadFieldResult::Field { record_end } = result {
                break record_end;
            }
        };
        // A sound field took its text, two quotes, one more for each quote in it, and what ends it. The parser is
        // lenient, and would let a later field's quote close one that was left open.
        let text = &record.bytes[start..];
        if is_quoted && taken != text.len() + text.iter().filter(|byte| **byte == b'"').count() + 3 {
            return Err(CsvError::OpenQuote(line));
        }
        record.fields.push((if is_quoted { CellKind::Quoted } else { CellKind::Unquoted }, record.bytes.len()));
        Ok(is_last)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn read(text: &str) -> Result<Vec<Vec<(bool, String)>>, CsvError> {
        // With so small a buffer, fields span its ends.
        let (mut records, mut record) =
            (Records::new(std::io::BufReader::with_capacity(3, text.as_bytes()), b','), Record::default());
        let mut all = Vec::new();
        while records.read(&mut record)? {
            all.push(record.cells().map(|cell| (cell.kind == CellKind::Quoted, cell.text().unwrap())).collect());
        }
        Ok(all)
    }

    #[test]
    fn a_quote_that_is_left_open_is_an_error_with_its_line() {
        for text in ["a\n\"b\nc\n", "a\r\n\"b\r\n\"c\"\r\n", "a\n\"b\nc\n\"d\",e\n"] {
            assert!(matches!(read(text), Err(CsvError::OpenQuote(2))), "{text:?}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn fields_read_back_with_whether_they_had_quotes(
            rows in prop::collection::vec(prop::collection::vec((any::<bool>(), "[a ,\"\r\n]{0,4}"), 2..4), 0..5),
            line_end in "\n|\r\n",
        ) {
            let needs_quotes = |(is_quoted, text): (bool, String)| (is_quoted || text.contains([',', '"', '\r', '\n']), text);
            let rows: Vec<Vec<_>> = rows.into_iter().map(|row| row.into_iter().map(needs_quotes).collect()).collect();
            let field = |(is_quoted, text): &(bool, String)| if *is_quoted { format!("\"{}\"", text.replace('"', "\"\"")) } else { text.clone() };
            let file: String = rows.iter().map(|row| Vec::from_iter(row.iter().map(field)).join(",") + &line_end).collect();
            prop_assert_eq!(read(&file).unwrap(), rows);
        }
    }
}
