//! Users' tables: what they declare, and their rows in one snapshot.

mod mysql;
mod position;
mod postgres;
mod sqlite;

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

pub use self::position::DatabasePosition;
use crate::database::Kind;
use crate::rows::on_one_thread;
use crate::value::{ColumnType, Packed, Scalar};
use crate::{Database, QueryError, SourceError};

/// How long connecting and reading the catalogue may take.
const DESCRIBE_TIME: Duration = Duration::from_secs(30);
const PARAMETERS_A_LOOKUP: usize = 900;
const ROWS_BETWEEN_PAUSES: u64 = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Relation {
    /// As the user wrote it, perhaps with its schema.
    Table(String),
    Query(String),
}

#[derive(Debug, Clone)]
pub struct Table {
    /// The database's name, for messages.
    pub name: String,
    pub database: Database,
    pub relation: Relation,
    pub timeout: Option<Duration>,
    pub rows_per_second: Option<NonZeroU64>,
}

/// What a column gets where an insert leaves it out.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum ColumnDefault {
    #[default]
    Null,
    Constant(String),
    /// A serial number, the time, or any other expression.
    Generated,
}

#[derive(Debug, Clone)]
pub struct TableColumn {
    pub name: String,
    pub declared: ColumnType,
    pub default: ColumnDefault,
    /// Whether its collation takes some different texts for equal.
    pub merges: bool,
    /// The SQL that selects it.
    selected: String,
}

#[derive(Debug, Clone, Default)]
pub struct Shape {
    /// With its schema, for people.
    pub name: String,
    pub columns: Vec<TableColumn>,
    /// The unique keys, each as indexes of columns. The primary key is the first.
    pub keys: Vec<Vec<usize>>,
    pub estimated_rows: u64,
    /// Whether row-level security applies to the role that reads it.
    pub may_hide_rows: bool,
    /// The SQL that follows FROM.
    from: String,
}

/// Takes each row as its packed values, in the order of the columns that were asked for.
pub trait TableRows: Send + 'static {
    fn row(&mut self, values: &[u8]);
}

/// What a driver is to read.
struct Reading<R> {
    columns: Vec<TableColumn>,
    /// Each with its parameters. All are run in one snapshot.
    statements: Vec<(String, Vec<Parameter>)>,
    rows: R,
    row: Vec<u8>,
    rate: Option<NonZeroU64>,
    count: u64,
    began: Instant,
}

/// A value of a key's column.
struct Parameter {
    declared: ColumnType,
    text: String,
}

impl<R: TableRows> Reading<R> {
    /// Hands the row on, and returns how long to pause for the sake of the rate.
    #[inline]
    fn end_row(&mut self) -> Option<Duration> {
        self.rows.row(&self.row);
        self.row.clear();
        self.count += 1;
        let rate = self.rate.filter(|_| self.count.is_multiple_of(ROWS_BETWEEN_PAUSES))?;
        Duration::from_secs_f64(self.count as f64 / rate.get() as f64).checked_sub(self.began.elapsed())
    }
}

impl Relation {
    /// For people.
    pub fn sql(&self) -> String {
        match self {
            Self::Table(name) => format!("SELECT * FROM {name}"),
            Self::Query(sql) => sql.trim().into(),
        }
    }
}

impl TableColumn {
    fn new(name: &str, declared: ColumnType, selected: String) -> Self {
        Self { name: name.into(), declared, default: ColumnDefault::Null, merges: false, selected }
    }

    /// The packed default, unless it is generated.
    pub fn constant_default(&self) -> Option<Vec<u8>> {
        let value = match &self.default {
            ColumnDefault::Null => Scalar::Null,
            ColumnDefault::Constant(text) => Scalar::Text(text),
            ColumnDefault::Generated => return None,
        };
        let mut packed = Vec::new();
        self.declared.spell(value, &mut packed);
        Some(packed)
    }
}

impl ColumnDefault {
    /// Reads an expression as a catalogue shows it.
    fn of(sql: &str) -> Self {
        let uncast = sql.rsplit_once("::").filter(|(_, cast)| !cast.ends_with(')')).map_or(sql, |(value, _)| value);
        if sql.ends_with("[]") && matches!(uncast, "'{}'" | "ARRAY[]") {
            return Self::Constant("[]".into());
        }
        let uncast = uncast.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or(uncast);
        let quoted = uncast.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
        match quoted.filter(|text| !text.replace("''", "").contains('\'')) {
            Some(text) => Self::Constant(text.replace("''", "'")),
            None if uncast.eq_ignore_ascii_case("null") => Self::Null,
            None if serde_json::from_str::<serde_json::Value>(&uncast.to_lowercase()).is_ok() => {
                Self::Constant(uncast.into())
            }
            None => Self::Generated,
        }
    }
}

impl Shape {
    fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|own| own.name == column)
    }

    /// Takes the unique indexes' columns in order, each with the name of its index. An index on an expression is no key.
    fn set_keys(&mut self, parts: &[(String, Option<String>)]) {
        let key = |parts: &[(String, Option<String>)]| {
            parts.iter().map(|(_, column)| self.position(column.as_ref()?)).collect()
        };
        self.keys = parts.chunk_by(|one, next| one.0 == next.0).filter_map(key).collect();
    }
}

fn quoted(name: &str, quote: char) -> String {
    format!("{quote}{}{quote}", name.replace(quote, &String::from_iter([quote; 2])))
}

fn subquery(sql: &str) -> String {
    format!("(\n{}\n) AS result", sql.trim().trim_end_matches(|c: char| c == ';' || c.is_whitespace()))
}

impl Table {
    pub async fn describe(&self) -> Result<Shape, SourceError> {
        let describing = async {
            match self.database.kind()? {
                Kind::Sqlite(path) => sqlite::describe(path, self.relation.clone()).await,
                Kind::Postgres(url) => postgres::describe(url, &self.relation).await,
                Kind::Mysql(url) => mysql::describe(url, &self.relation).await,
            }
        };
        self.within(Some(DESCRIBE_TIME), describing).await
    }

    pub async fn read<R: TableRows>(&self, shape: &Shape, columns: &[TableColumn], rows: R) -> Result<R, SourceError> {
        self.run(columns, vec![(select(shape, columns), Vec::new())], rows).await
    }

    /// Reads the rows with these packed keys, whose columns are the first of `columns`. There may be more rows than keys.
    pub async fn look_up<R: TableRows>(
        &self,
        shape: &Shape,
        columns: &[TableColumn],
        keys: &[Vec<u8>],
        rows: R,
    ) -> Result<R, SourceError> {
        let width = keys.first().map_or(1, |key| Packed::all(key).count());
        let (quote, is_numbered) = match self.database.kind() {
            Ok(Kind::Mysql(_)) => ('`', false),
            kind => ('"', matches!(kind, Ok(Kind::Postgres(_)))),
        };
        let names = Vec::from_iter(columns[..width].iter().map(|column| quoted(&column.name, quote)));
        let statement = |keys: &[Vec<u8>]| {
            let mark = |index: usize| if is_numbered { format!("${}", index + 1) } else { "?".into() };
            let tuple =
                |key: usize| format!("({})", Vec::from_iter((key * width..(key + 1) * width).map(mark)).join(", "));
            let tuples = Vec::from_iter((0..keys.len()).map(tuple)).join(", ");
            let values = keys.iter().flat_map(|key| Packed::all(key).zip(columns));
            let parameter = |(value, column): (Packed<'_>, &TableColumn)| Parameter {
                text: column.declared.text(value).unwrap_or_default(),
                declared: column.declared.clone(),
            };
            (
                format!("{} WHERE ({}) IN ({tuples})", select(shape, columns), names.join(", ")),
                values.map(parameter).collect(),
            )
        };
        self.run(columns, keys.chunks((PARAMETERS_A_LOOKUP / width).max(1)).map(statement).collect(), rows).await
    }

    async fn run<R: TableRows>(
        &self,
        columns: &[TableColumn],
        statements: Vec<(String, Vec<Parameter>)>,
        rows: R,
    ) -> Result<R, SourceError> {
        let (columns, rate, began) = (columns.into(), self.rows_per_second, Instant::now());
        let reading = Reading { columns, statements, rows, row: Vec::new(), rate, count: 0, began };
        let running = async {
            match self.database.kind()? {
                Kind::Sqlite(path) => sqlite::read(path, reading).await,
                Kind::Postgres(url) => {
                    let (url, timeout) = (url.to_owned(), self.timeout);
                    on_one_thread(async move { postgres::read(&url, timeout, reading).await }).await
                }
                Kind::Mysql(url) => mysql::read(url, self.timeout, reading).await,
            }
        };
        self.within(self.timeout, running).await
    }

    async fn within<T>(
        &self,
        time: Option<Duration>,
        work: impl Future<Output = Result<T, QueryError>>,
    ) -> Result<T, SourceError> {
        let done = match time {
            Some(time) => tokio::time::timeout(time, work).await.unwrap_or(Err(QueryError::Late(time))),
            None => work.await,
        };
        done.map_err(|error| SourceError::Query(self.name.clone(), error))
    }
}

fn select(shape: &Shape, columns: &[TableColumn]) -> String {
    format!("SELECT {} FROM {}", Vec::from_iter(columns.iter().map(|column| &*column.selected)).join(", "), shape.from)
}
