//! Why rows could not be read. No message quotes a value or a password.

use std::path::PathBuf;
use std::time::Duration;

use kvouch_core::words;

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("database {0}: {1}")]
    Query(String, QueryError),
    #[error("{path}: {cause}", path = .0.display(), cause = .1)]
    File(PathBuf, CsvError),
}

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("a database is sqlite:PATH, or a URL that starts with postgres:// or mysql://")]
    UnknownKind,
    #[error("its {0}")]
    Url(#[from] kvouch_net::postgres::EndpointError),
    #[error("its {0}")]
    MysqlUrl(#[from] kvouch_net::mysql::EndpointError),
    #[error("there is no table `{0}`, or its user may not see it")]
    NoTable(String),
    #[error("there is no database at {}", .0.display())]
    NoFile(PathBuf),
    #[error("cannot connect to {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("there is no parameter :{name}: this query has {known}")]
    NoParameter { name: String, known: String },
    #[error("it is not a query that only reads, and returns rows")]
    NotAQuery,
    #[error("it did not finish within {}", words::duration(.0.as_secs_f64()))]
    Late(Duration),
    #[error(transparent)]
    Columns(#[from] ColumnError),
    /// In the database's own words.
    #[error("{0}")]
    Failed(String),
}

#[derive(Debug, thiserror::Error)]
pub enum CsvError {
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    #[error("it is empty")]
    Empty,
    #[error("no line at its top is a header with {}", words::list_all(.0.iter().map(|name| format!("`{name}`"))))]
    NoHeader(Vec<String>),
    #[error("line {line} is longer than {mebibytes} MiB: is a quote left open?")]
    LongRow { line: u64, mebibytes: usize },
    #[error("line {0} has a quote that is left open")]
    OpenQuote(u64),
    #[error("line {line} has {}, where there must be {wanted}", words::counted(*.found as u64, "field"))]
    FieldCount { line: u64, found: usize, wanted: usize },
    #[error("line {0} is not UTF-8: save the file as UTF-8")]
    NotText(u64),
    #[error(transparent)]
    Columns(#[from] ColumnError),
}

/// Why a result's columns will not do.
#[derive(Debug, thiserror::Error)]
pub enum ColumnError {
    #[error("it has no column `{0}`")]
    Absent(String),
    #[error("it has two columns called `{0}`")]
    Repeated(String),
    #[error("it must return one column")]
    NotOne,
    #[error("it has several columns, and none is `{0}`")]
    Ambiguous(String),
}
