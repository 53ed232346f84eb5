//! Finds decisions in JSON lines and in applications' logs.

use serde_json::Value;
use serde_json::error::Category;

use super::decision::{Decision, Fields, Traces};
use crate::text;

const MARKER: &[u8] = b"kafka_recovery_decision=";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejected {
    pub line: u64,
    pub reason: String,
}

#[derive(Debug, Default)]
pub struct Parsed {
    pub decisions: Vec<Decision>,
    pub rejected: Vec<Rejected>,
    /// For the rejected lines that were meant as decisions: what they still say.
    pub traces: Vec<(Rejected, Traces)>,
    /// Lines of a log that say something else.
    pub other_lines: u64,
}

/// No message is the parser's own, which could quote the line.
#[derive(Debug, thiserror::Error)]
enum LineError {
    #[error("its JSON is cut off")]
    CutOff,
    #[error("it is not one JSON object with each key once")]
    NotOneObject,
    #[error("its JSON is malformed at character {0}")]
    Malformed(usize),
    #[error("no JSON object follows kafka_recovery_decision=")]
    NoObject,
    #[error(transparent)]
    Field(#[from] super::InvalidField),
}

/// Each object. One that follows a marker has its text, since that is not the whole line.
type Found = Vec<(Result<Fields, LineError>, Option<Vec<u8>>)>;

fn malformed(error: &serde_json::Error) -> LineError {
    match error.classify() {
        Category::Eof => LineError::CutOff,
        Category::Data => LineError::NotOneObject,
        _ => LineError::Malformed(error.column()),
    }
}

/// The object after each marker, whatever follows it. Two writers may share a line.
fn after_markers(mut text: &[u8], found: &mut Found) {
    while let Some(at) = memchr::memmem::find(text, MARKER) {
        text = text[at + MARKER.len()..].trim_ascii_start();
        let mut objects = serde_json::Deserializer::from_slice(text).into_iter();
        match text.starts_with(b"{").then(|| objects.next()).flatten() {
            Some(Ok(fields)) => {
                found.push((Ok(fields), Some(text[..objects.byte_offset()].into())));
                text = &text[objects.byte_offset()..];
            }
            // The rest of the line may be a user's text.
            Some(Err(error)) => return found.push((Err(malformed(&error)), Some(text.into()))),
            None => found.push((Err(LineError::NoObject), Some(text.into()))),
        }
    }
}

/// Looks for markers in the strings of a log line that is JSON itself.
fn in_strings(value: &Value, found: &mut Found) {
    match value {
        Value::String(text) => after_markers(text.as_bytes(), found),
        Value::Object(fields) => fields.values().for_each(|value| in_strings(value, found)),
        _ => {}
    }
}

/// Adds nothing for a line that is about something else. Returns whether it is a line of a log.
fn read(line: &[u8], found: &mut Found) -> bool {
    let whole = line.starts_with(b"{").then(|| serde_json::from_slice::<Fields>(line));
    if !whole.as_ref().is_some_and(|whole| whole.as_ref().is_ok_and(Fields::is_a_decision)) {
        match whole.as_ref().and_then(|_| serde_json::from_slice(line).ok()) {
            Some(json) => in_strings(&json, found),
            None => after_markers(line, found),
        }
    }
    let is_marked = !found.is_empty();
    let bare = whole.filter(|whole| !is_marked && whole.as_ref().ok().is_none_or(Fields::is_meant_as_a_decision));
    found.extend(bare.map(|whole| (whole.map_err(|error| malformed(&error)), None)));
    is_marked
}

/// Among bare decisions, any other line is a mistake. In a log it is not.
pub fn parse_lines(bytes: &[u8]) -> Parsed {
    let (mut parsed, mut others, mut is_log) = (Parsed::default(), Vec::new(), false);
    let (mut start, mut found) = (0, Found::new());
    for (number, end) in (1..).zip(memchr::memchr_iter(b'\n', bytes).chain([bytes.len()])) {
        let line = &bytes[std::mem::replace(&mut start, end + 1)..end];
        // Files that were joined have a byte order mark each. A log's text around a decision need not be UTF-8.
        let decoded = text::decode(line);
        let line = decoded.as_deref().map_or(line, str::as_bytes).trim_ascii();
        is_log |= read(line, &mut found);
        others.extend((found.is_empty() && !line.is_empty()).then_some(number));
        for (fields, text) in found.drain(..) {
            match fields.and_then(|fields| Ok(fields.decision(number)?)) {
                Ok(decision) => parsed.decisions.push(decision),
                Err(error) => {
                    let rejected = Rejected { line: number, reason: error.to_string() };
                    let traces = Fields::traces(text.as_deref().unwrap_or(line));
                    // A JSON log's line that is cut off may have been about anything.
                    let is_meant = text.is_some() || traces != Traces { digest: traces.digest, ..Traces::default() };
                    parsed.traces.extend(is_meant.then(|| (rejected.clone(), traces)));
                    parsed.rejected.push(rejected);
                }
            }
        }
    }
    if is_log || parsed.decisions.is_empty() {
        parsed.other_lines = others.len() as u64;
    } else {
        parsed.rejected.extend(others.into_iter().map(|line| Rejected { line, reason: "it is not a decision".into() }));
    }
    parsed
}
