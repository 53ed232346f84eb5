//! Why a recording can't be read.

use kvouch_core::{Text, Timestamp};

#[derive(Debug, thiserror::Error)]
pub enum TimelineError {
    #[error("line {line}: {problem}")]
    Line { line: usize, problem: LineError },
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum LineError {
    #[error("it is longer than {mebibytes} MiB")]
    TooLong { mebibytes: usize },
    #[error("the file is in UTF-16: save it as UTF-8")]
    Utf16,
    #[error("the file is compressed: pipe it through gunzip, and name the file as -")]
    Compressed,
    #[error("it is not a JSON object; a recording has one on each line, and nothing else")]
    NotAnObject,
    #[error("the JSON object does not end on this line")]
    Unfinished,
    #[error("{cause}, at column {column}")]
    Json { cause: String, column: usize },
    #[error("it is in version {found} of the format, and this kvouch reads up to {known}: upgrade kvouch")]
    Version { found: u32, known: u32 },
    #[error("it is out of order: {at} comes after {latest}")]
    OutOfOrder { at: Timestamp, latest: Timestamp },
    #[error("group {group} already has a line at {at}")]
    RepeatedGroup { group: Text, at: Timestamp },
    #[error("partition {partition} of topic {topic} is listed twice")]
    RepeatedPartition { topic: Text, partition: i32 },
}
