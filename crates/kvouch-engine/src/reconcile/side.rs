//! Takes one side's rows as they come, and holds them until both sides are read.

use kvouch_core::spill::{Block, Spill};
use kvouch_sources::value::{Cell, Heading, Notation, Survey};
use kvouch_sources::{ColumnError, Rows};

use super::Comparison;
use super::packing::put;

const BLOCK_BYTES: usize = 256 << 10;
const BLOCKS_IN_MEMORY: usize = 64;
/// How a spreadsheet's last row begins, in lower case, where it holds sums.
const TOTALS: [&str; 5] = ["total", "grand total", "subtotal", "sum", "gesamt"];

pub(crate) struct Side {
    comparison: Comparison,
    notation: Notation,
    pub(super) spill: Spill,
    pub(super) survey: Survey,
    /// The key's columns and then the others by name, each with its index in the source's rows. Rows are held in this order.
    pub(super) columns: Vec<(String, usize)>,
    /// Whole rows. The last block is being filled.
    held: Vec<Vec<u8>>,
    spilled: Vec<Block>,
    pub rows: u64,
    pub sha256: Option<String>,
    is_file: bool,
    /// Whether a file's last row has no key, or a label such as "Total" for one.
    pub(super) may_end_with_totals: bool,
}

impl Side {
    pub fn new(comparison: &Comparison, index: usize, spill: &Spill) -> Self {
        let notation = comparison.notations[index].clone();
        Self {
            comparison: comparison.clone(),
            spill: spill.clone(),
            survey: Survey::new(&Heading::default(), &notation),
            notation,
            columns: Vec::new(),
            held: vec![Vec::new()],
            spilled: Vec::new(),
            rows: 0,
            sha256: None,
            is_file: false,
            may_end_with_totals: false,
        }
    }

    /// Takes the rows out, in their order.
    pub(super) fn blocks(&mut self) -> impl Iterator<Item = Vec<u8>> + use<> {
        let (mut held, spill) = (std::mem::take(&mut self.held), self.spill.clone());
        let last = held.pop();
        let spilled = std::mem::take(&mut self.spilled).into_iter().filter_map(move |block| spill.read_bytes(block));
        held.into_iter().chain(spilled).chain(last)
    }
}

impl Rows for Side {
    fn begin(&mut self, heading: &Heading) -> Result<(), ColumnError> {
        let (names, key) = (self.comparison.columns(heading)?, &self.comparison.key);
        if let Some(twice) = (1..names.len()).find(|index| names[..*index].contains(&names[*index])) {
            return Err(ColumnError::Repeated(names[twice].clone()));
        }
        self.columns = names.into_iter().zip(0..).collect();
        self.columns
            .sort_by_key(|(name, _)| (key.iter().position(|own| own == name).unwrap_or(usize::MAX), name.clone()));
        (self.survey, self.is_file) = (Survey::new(heading, &self.notation), heading.separator.is_some());
        Ok(())
    }

    fn row(&mut self, cells: &[Cell<'_>]) {
        self.survey.note(cells);
        let (count, key) = (self.held.len(), &self.columns[..self.comparison.key.len()]);
        let is_label = |(_, index): &(String, usize)| {
            let text = cells[*index].bytes.trim_ascii();
            let begins =
                |word: &&str| text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
            text.is_empty() || TOTALS.iter().any(begins)
        };
        self.may_end_with_totals = self.is_file && key.iter().all(is_label);
        let block = &mut self.held[count - 1];
        if block.len() >= BLOCK_BYTES && count >= BLOCKS_IN_MEMORY {
            self.spilled.extend(self.spill.write_bytes(block));
            block.clear();
        }
        self.columns.iter().for_each(|(_, index)| put(block, cells[*index]));
        if block.len() >= BLOCK_BYTES && count < BLOCKS_IN_MEMORY {
            block.shrink_to_fit();
            self.held.push(Vec::with_capacity(BLOCK_BYTES + 1024));
        }
        self.rows += 1;
    }

    fn file_digest(&mut self, sha256: String) {
        self.sha256 = Some(sha256);
    }
}
