//! Notes how one side writes its values, and decides from both sides how each column is read.

use super::reading::{Nulls, Reading, Tolerance};
use super::{Cell, CellKind, DateOrder, DecimalMark, Heading, Notation, Type, number, time};

/// A file can be read in two ways, and nothing in it says which is meant.
#[derive(Debug, thiserror::Error)]
pub enum Ambiguity {
    #[error("column `{0}` leaves open whether the point or the comma is its decimal mark: set `decimal_mark`")]
    DecimalMark(String),
    #[error("column `{0}` leaves open whether its dates begin with the day or the month: set `date_order`")]
    DateOrder(String),
}

/// What the cells of a column say of a choice between two readings.
#[derive(Debug, Clone, Copy, Default)]
struct Votes {
    only_first: bool,
    only_second: bool,
    /// Some cell can be read both ways, with different results.
    matters: bool,
}

impl Votes {
    /// Returns whether the cell can be read at all.
    fn add<T: PartialEq>(&mut self, [first, second]: [Option<T>; 2]) -> bool {
        self.only_first |= first.is_some() && second.is_none();
        self.only_second |= first.is_none() && second.is_some();
        self.matters |= first.is_some() && second.is_some() && first != second;
        first.is_some() || second.is_some()
    }
}

#[derive(Debug, Clone, Default)]
struct ColumnSurvey {
    has_value: bool,
    has_sqlite_number: bool,
    has_non_number: bool,
    has_non_date: bool,
    has_zone: bool,
    marks: Votes,
    has_comma: bool,
    orders: Votes,
    has_null_word: bool,
    has_empty: bool,
    has_unquoted_empty: bool,
    has_padding: bool,
}

impl ColumnSurvey {
    fn note(&mut self, cell: Cell<'_>) {
        let bytes = cell.bytes.trim_ascii();
        self.has_padding |= bytes.len() < cell.bytes.len() && cell.kind == CellKind::Unquoted;
        self.has_unquoted_empty |= bytes.is_empty() && cell.kind == CellKind::Unquoted;
        match cell.kind {
            CellKind::Null => return,
            CellKind::Number => return (self.has_sqlite_number, self.has_non_date) = (true, true),
            _ if cell.is_null_word() => return self.has_null_word = true,
            _ if bytes.is_empty() => return self.has_empty = true,
            _ => {}
        }
        let Some(text) = str::from_utf8(bytes).ok().filter(|text| !text.starts_with(char::is_alphabetic)) else {
            return (self.has_non_number, self.has_non_date) = (true, true);
        };
        let marks = [DecimalMark::Point, DecimalMark::Comma];
        let is_number = self.marks.add(marks.map(|mark| number::with_point(text, mark)));
        self.has_comma |= is_number && text.contains(',');
        // With no type to say otherwise, +15550100 is a telephone number, and 1e3 part of a hash.
        self.has_non_number |= !is_number || text.starts_with('+') || text.contains(['e', 'E']);
        let moments = [DateOrder::DayFirst, DateOrder::MonthFirst]
            .map(|order| if is_number { None } else { time::moment(text, order) });
        self.has_zone |= moments.iter().flatten().any(|moment| moment.offset.is_some());
        self.has_non_date |= !self.orders.add(moments.map(|moment| moment.map(|moment| moment.local)));
    }
}

pub struct Survey {
    heading: Heading,
    notation: Notation,
    columns: Vec<ColumnSurvey>,
}

impl Survey {
    pub fn is_blank(&self, column: usize) -> bool {
        !self.columns[column].has_value
    }

    pub fn new(heading: &Heading, notation: &Notation) -> Self {
        let columns = vec![ColumnSurvey::default(); heading.columns.len()];
        Self { heading: heading.clone(), notation: notation.clone(), columns }
    }

    pub fn note(&mut self, row: &[Cell<'_>]) {
        for ((survey, column), cell) in self.columns.iter_mut().zip(&self.heading.columns).zip(row) {
            survey.has_value |= !cell.bytes.is_empty();
            if column.declared <= Type::SqliteText {
                survey.note(*cell);
            }
        }
    }

    /// The type in which two sides' columns are compared. Each is a survey, and an index among its columns.
    pub fn common_type(sides: [(&Self, usize); 2], is_key: bool, tolerance: Option<&Tolerance>) -> Type {
        let declared = |(survey, index): (&Self, usize)| match survey.heading.columns[index].declared {
            _ if survey.columns[index].has_sqlite_number => survey.heading.columns[index].declared.max(Type::Decimal),
            Type::LocalTime if survey.notation.time_zone.is_some() => Type::Instant,
            declared => declared,
        };
        let any = |holds: fn(&ColumnSurvey) -> bool| sides.iter().any(|(survey, index)| holds(&survey.columns[*index]));
        let moments = if any(|column| column.has_zone) { Type::Instant } else { Type::LocalTime };
        match (declared(sides[0]).max(declared(sides[1])), tolerance) {
            (Type::LocalTime | Type::Date, _) if moments == Type::Instant => Type::Instant,
            (declared, _) if !declared.is_text() => declared,
            (_, Some(Tolerance::Amount(_))) => Type::Decimal,
            (Type::Text | Type::PaddedText, Some(Tolerance::Time(_))) => Type::Instant,
            (_, Some(Tolerance::Time(_))) => moments,
            (Type::Undeclared | Type::SqliteText, _) if !any(|column| column.has_non_date) => moments,
            // Two keys such as 1.1 and 1.10 must stay two.
            (Type::Undeclared, _) if !is_key && !any(|column| column.has_non_number) => Type::Decimal,
            (declared, _) => declared.max(Type::Text),
        }
    }

    /// How to read each of these columns, which come as an index and the type that was decided for it.
    pub fn readings(&self, columns: &[(usize, Type)]) -> Result<Vec<Reading>, Ambiguity> {
        let of = |wanted: fn(Type) -> bool| {
            columns.iter().filter(move |(_, kind)| wanted(*kind)).map(|(index, _)| (*index, &self.columns[*index]))
        };
        let name = |index: usize| self.heading.columns[index].name.clone();
        // A file with commas between its fields has decimal points, unless its numbers show otherwise.
        let has_points = self.heading.separator == Some(b',') && !of(Type::is_number).any(|(_, one)| one.has_comma);
        let decimal_mark = match self.notation.decimal_mark {
            Some(mark) => mark,
            None if self.heading.separator.is_none() || has_points => DecimalMark::Point,
            None => decide(
                of(Type::is_number).map(|(index, one)| (index, one.marks)),
                [DecimalMark::Point, DecimalMark::Comma],
            )
            .map_err(|index| Ambiguity::DecimalMark(name(index)))?,
        };
        let date_order = match self.notation.date_order {
            Some(order) => order,
            None => decide(
                of(Type::is_date).map(|(index, one)| (index, one.orders)),
                [DateOrder::DayFirst, DateOrder::MonthFirst],
            )
            .map_err(|index| Ambiguity::DateOrder(name(index)))?,
        };
        // Only a column that can't hold text shows what the word NULL, or a space, means in this file.
        let typed = || of(|kind| kind > Type::Json).map(|(_, survey)| survey);
        let nulls = match () {
            _ if typed().any(|column| column.has_null_word) => Nulls::Words,
            _ if self.heading.is_quoted && self.columns.iter().all(|column| !column.has_unquoted_empty) => {
                Nulls::Quoted
            }
            _ if self.columns.iter().any(|column| column.has_empty) => Nulls::Empty,
            _ => Nulls::Unknown,
        };
        let is_padded = self.heading.is_padded || typed().any(|column| column.has_padding);
        let reading = |&(index, kind): &(usize, Type)| Reading {
            kind,
            declared: self.heading.columns[index].declared,
            decimal_mark,
            date_order,
            time_zone: self.notation.time_zone.clone(),
            nulls,
            is_padded,
        };
        Ok(columns.iter().map(reading).collect())
    }
}

/// One choice for a whole side. The error is the index of a column that leaves it open, or contradicts another.
fn decide<T: Copy>(columns: impl Iterator<Item = (usize, Votes)> + Clone, [first, second]: [T; 2]) -> Result<T, usize> {
    let find = |holds: fn(&Votes) -> bool| columns.clone().find(|(_, votes)| holds(votes)).map(|(index, _)| index);
    match (find(|votes| votes.only_first), find(|votes| votes.only_second)) {
        (Some(_), Some(index)) => Err(index),
        (Some(_), None) => Ok(first),
        (None, Some(_)) => Ok(second),
        (None, None) => find(|votes| votes.matters).map_or(Ok(first), Err),
    }
}
