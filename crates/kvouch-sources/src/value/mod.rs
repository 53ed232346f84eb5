//! Typed values: when two cells are the same, although two sources write them differently.
//!
//! A source gives each cell as text, and each column's declared type if it has one. A [`Survey`] notes how a side writes
//! its values. Two surveys then decide each column's type, and give each side a [`Reading`] for it.
//!
//! Where a table is compared with records, its types are known before the first value. A [`ColumnType`] then spells each
//! value once, as it is read, and most comparisons are of bytes.

mod column;
mod json;
mod likeness;
mod number;
mod packed;
mod reading;
mod survey;
mod time;

use jiff::tz::TimeZone;

pub use self::column::{ColumnType, Printed, Scalar};
pub(crate) use self::column::{DAY, SECOND, civil};
pub use self::likeness::Likeness;
pub use self::number::{DecimalMark, Factor};
pub use self::packed::{Packed, Tag};
pub use self::reading::{BadTolerance, Reading, Tolerance, Unreadable};
pub use self::survey::{Ambiguity, Survey};
pub use self::time::{DateOrder, EpochUnit};

/// Where two sides declare different types, the later in this list decides how both are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Type {
    /// A CSV file's column, or an expression in SQLite.
    Undeclared,
    /// SQLite's text, in which it also keeps dates and times.
    SqliteText,
    /// Text, and any type that is compared as the database writes it.
    Text,
    /// `char(n)`, whose trailing spaces mean nothing.
    PaddedText,
    Json,
    Bytes,
    Uuid,
    TimeOfDay,
    Date,
    /// A date and a time, without a zone.
    LocalTime,
    Instant,
    Float32,
    Float64,
    /// Whole numbers too.
    Decimal,
    /// A decimal that may be written with a currency's sign.
    Money,
    Boolean,
}

impl Type {
    pub fn is_text(self) -> bool {
        self <= Self::PaddedText
    }

    pub fn is_number(self) -> bool {
        (Self::Float32..=Self::Money).contains(&self)
    }

    pub fn is_time(self) -> bool {
        (Self::TimeOfDay..=Self::Instant).contains(&self)
    }

    fn is_date(self) -> bool {
        (Self::Date..=Self::Instant).contains(&self)
    }
}

#[derive(Debug, Clone)]
pub struct Column {
    pub name: String,
    pub declared: Type,
}

/// What a source says before its first row.
#[derive(Debug, Clone, Default)]
pub struct Heading {
    pub columns: Vec<Column>,
    /// Set for a CSV file.
    pub separator: Option<u8>,
    /// Whether a file's header has spaces around its names.
    pub is_padded: bool,
    /// Whether a CSV file quotes every name of its header, as programs do that quote every field.
    pub is_quoted: bool,
}

/// What the config says of how one side writes its values. A file's own values decide the rest.
#[derive(Debug, Clone, Default)]
pub struct Notation {
    pub decimal_mark: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    /// The zone of the times that have none.
    pub time_zone: Option<TimeZone>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CellKind {
    Null,
    /// From a database, in its column's type.
    Value,
    /// A number in SQLite, where each cell has a type of its own.
    Number,
    /// A CSV file's field without quotes, which may stand for NULL.
    Unquoted,
    Quoted,
}

impl CellKind {
    pub const ALL: [Self; 5] = [Self::Null, Self::Value, Self::Number, Self::Unquoted, Self::Quoted];
}

#[derive(Debug, Clone, Copy)]
pub struct Cell<'a> {
    pub kind: CellKind,
    pub bytes: &'a [u8],
}

impl<'a> Cell<'a> {
    pub const NULL: Self = Self { kind: CellKind::Null, bytes: b"" };

    pub fn value(bytes: &'a [u8]) -> Self {
        Self { kind: CellKind::Value, bytes }
    }

    pub fn text(&self) -> Option<String> {
        (self.kind != CellKind::Null).then(|| String::from_utf8_lossy(self.bytes).into())
    }

    fn is_from_file(&self) -> bool {
        matches!(self.kind, CellKind::Unquoted | CellKind::Quoted)
    }

    /// How MySQL and many scripts write NULL.
    fn is_null_word(&self) -> bool {
        self.kind == CellKind::Unquoted && matches!(self.bytes.trim_ascii(), b"NULL" | b"null" | b"\\N")
    }
}
