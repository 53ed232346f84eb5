//! Compares two sets of rows by key, whatever they come from and in whatever order.
//!
//! Each side is read into a [`Side`]. Only then are the columns' types known, and so how keys are spelt: the rows are
//! divided into buckets by their keys, and each pair of buckets is joined. [`topic`] compares a topic with a table.

mod buckets;
mod covered_keys;
mod hash_buckets;
mod join;
mod key_hasher;
mod mismatches;
mod packing;
mod side;
pub mod topic;

use std::collections::BTreeMap;

use kvouch_sources::ColumnError;
use kvouch_sources::value::{Heading, Notation, Tolerance};

pub(crate) use self::join::{JoinError, join};
pub use self::key_hasher::KeyHasher;
pub(crate) use self::mismatches::Mismatches;
pub(crate) use self::side::Side;

/// What a check says of its columns. Names are in lower case.
#[derive(Debug, Clone, Default)]
pub struct Comparison {
    pub key: Vec<String>,
    pub tolerance: BTreeMap<String, Tolerance>,
    pub reveal: Vec<String>,
    /// Of the expected side, and of the actual.
    pub notations: [Notation; 2],
    /// For each key that may differ: a name, and a value for each of its columns.
    pub exceptions: Vec<(String, Vec<String>)>,
}

impl Comparison {
    /// A result's columns in lower case, if it has all that the check names.
    fn columns(&self, heading: &Heading) -> Result<Vec<String>, ColumnError> {
        let columns: Vec<String> = heading.columns.iter().map(|column| column.name.trim().to_lowercase()).collect();
        let mut named = self.key.iter().chain(self.tolerance.keys()).chain(&self.reveal);
        match named.find(|name| !columns.contains(name)) {
            Some(absent) => Err(ColumnError::Absent(absent.clone())),
            None => Ok(columns),
        }
    }
}
