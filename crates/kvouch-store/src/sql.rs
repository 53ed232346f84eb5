//! Statements and values, apart from either database.

use xxhash_rust::xxh3::xxh3_64;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value {
    Null,
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
}

pub(crate) type Row = Vec<Value>;

/// What a transaction gives: the last statement's rows, or none if a guard stopped it.
pub(crate) type Outcome = Result<Option<Vec<Row>>, Failure>;
pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(crate) struct Statement {
    /// With `$1`, `$2` and so on for the parameters.
    pub sql: String,
    /// The statement runs once for each row of parameters.
    pub runs: Vec<Row>,
    /// The transaction is given up unless this returns a row.
    pub is_guard: bool,
    /// If set, the one row of the result is the number of rows that it has changed.
    pub is_counted: bool,
}

impl Statement {
    pub fn once(sql: impl Into<String>, parameters: impl Into<Row>) -> Self {
        Self::each(sql, [parameters.into()])
    }

    pub fn each(sql: impl Into<String>, runs: impl IntoIterator<Item = Row>) -> Self {
        Self { sql: sql.into(), runs: runs.into_iter().collect(), is_guard: false, is_counted: false }
    }

    pub fn only_reads(&self) -> bool {
        self.sql.starts_with("SELECT")
    }
}

impl Value {
    pub fn name(name: &str) -> Self {
        Self::Bytes(name.into())
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Null | Self::Int(_) => 8,
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    pub fn int(&self) -> Option<i64> {
        if let Self::Int(number) = self { Some(*number) } else { None }
    }

    pub fn take_bytes(&mut self) -> Option<Vec<u8>> {
        match std::mem::replace(self, Self::Null) {
            Self::Bytes(bytes) => Some(bytes),
            Self::Text(text) => Some(text.into()),
            Self::Null | Self::Int(_) => None,
        }
    }

    pub fn take_text(&mut self) -> Option<String> {
        String::from_utf8(self.take_bytes()?).ok()
    }
}

impl From<Option<i64>> for Value {
    fn from(number: Option<i64>) -> Self {
        number.map_or(Self::Null, Self::Int)
    }
}

impl From<Option<String>> for Value {
    fn from(text: Option<String>) -> Self {
        text.map_or(Self::Null, Self::Text)
    }
}

/// The key of one group and topic's history, or of one topic's windows.
pub(crate) fn series(cluster: &str, group: &str, topic: &str) -> Value {
    Value::Int(xxh3_64(format!("{}:{cluster}{}:{group}{topic}", cluster.len(), group.len()).as_bytes()) as i64)
}
