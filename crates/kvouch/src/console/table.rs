//! Plain tables and paragraphs that fit the terminal.

use comfy_table::{Attribute, Cell, CellAlignment, Color, ColumnConstraint, ContentArrangement, presets};
use kvouch_core::coverage::Gap;

use super::stream::{has_colour, width};
use crate::display::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Column {
    /// Wraps where the table would be too wide.
    Name(&'static str),
    Word(&'static str),
    Figure(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Good,
    Neutral,
    Doubtful,
    Bad,
}

pub struct Table(comfy_table::Table);

impl Table {
    pub fn new(columns: &[Column]) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic).set_width(width());
        if !has_colour() {
            table.force_no_tty();
        }
        table.set_header(columns.iter().map(|(Column::Name(title) | Column::Word(title) | Column::Figure(title))| {
            Cell::new(title).add_attribute(Attribute::Bold)
        }));
        for (index, (column, kind)) in table.column_iter_mut().zip(columns).enumerate() {
            column.set_padding((if index == 0 { 0 } else { 2 }, 0));
            if !matches!(kind, Column::Name(_)) {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
            if matches!(kind, Column::Figure(_)) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Self(table)
    }

    /// The first cell takes the tone's colour.
    pub fn row(&mut self, tone: Tone, cells: impl IntoIterator<Item = String>) {
        let colour = match tone {
            Tone::Good => Some(Color::Green),
            Tone::Neutral => None,
            Tone::Doubtful => Some(Color::Yellow),
            Tone::Bad => Some(Color::Red),
        };
        self.0.add_row(cells.into_iter().enumerate().map(|(index, text)| match colour.filter(|_| index == 0) {
            Some(colour) => Cell::new(printable(&text)).fg(colour),
            None => Cell::new(printable(&text)),
        }));
    }

    pub fn finish(self) -> String {
        self.0.trim_fmt() + "\n"
    }
}

/// Wrapped, with its later lines indented.
pub fn paragraph(text: &str) -> String {
    let options = textwrap::Options::new(width().into()).subsequent_indent("    ");
    textwrap::fill(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation)) + "\n"
}

/// What is not known is a dash, never a zero.
pub fn or_dash<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "-".into(), show)
}

/// "3h10m", to keep columns narrow.
pub fn brief(seconds: f64) -> String {
    if seconds > 0.0 && seconds < 1.0 {
        return "<1s".into();
    }
    kvouch_core::words::duration(seconds).replace("min", "m").replace(' ', "")
}

/// The line that says what a verdict leaves unexamined. Empty if there is nothing to say.
pub fn not_covered<'a>(gaps: impl IntoIterator<Item = &'a Gap>) -> String {
    let mut details: Vec<&str> = Vec::new();
    gaps.into_iter().for_each(|gap| details.extend(Some(&*gap.detail).filter(|detail| !details.contains(detail))));
    const MOST_SHOWN: usize = 6;
    let more = format!("{} more, in -o json", details.len().saturating_sub(MOST_SHOWN));
    if details.len() > MOST_SHOWN {
        details.splice(MOST_SHOWN.., [&*more]);
    }
    if details.is_empty() { String::new() } else { paragraph(&format!("not covered: {}", details.join("; "))) }
}
