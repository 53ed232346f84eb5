//! Reads the business keys that a contract is about.

use kvouch_core::words;
use kvouch_sources::value::{Cell, Heading};
use kvouch_sources::{ColumnError, CsvHeader, Parameters, Rows, SourceError};

use super::{BadInput, CouldNotRun, Result, Selector};
use crate::reconcile::KeyHasher;

const MOST_KEYS: usize = 10_000_000;

#[derive(Debug, PartialEq, thiserror::Error)]
enum KeysError {
    #[error("row {0} is not a hash of 64 hexadecimal digits")]
    NoHash(u64),
    #[error("it has no key")]
    Empty,
    #[error("it has more than {} keys", words::count(MOST_KEYS as u64))]
    TooMany,
}

/// The first half of each key's hash, in order.
pub(super) struct Keys(Vec<u128>);

fn half(hash: &str) -> Option<u128> {
    u128::from_str_radix(hash.get(..32).filter(|_| hash.len() == 64)?, 16).ok()
}

impl Keys {
    pub fn position(&self, hash: &str) -> Option<usize> {
        self.0.binary_search(&half(hash)?).ok()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}

#[derive(Default)]
struct KeyCollector {
    key_type: String,
    /// None where the keys are hashes already.
    hasher: Option<KeyHasher>,
    column: usize,
    keys: Vec<u128>,
    rows: u64,
    first_malformed: Option<u64>,
}

impl Rows for KeyCollector {
    fn begin(&mut self, Heading { columns, .. }: &Heading) -> Result<(), ColumnError> {
        let named = columns.iter().position(|column| column.name.eq_ignore_ascii_case(&self.key_type));
        let found = named.or((columns.len() == 1).then_some(0));
        found.map(|column| self.column = column).ok_or_else(|| ColumnError::Ambiguous(self.key_type.clone()))
    }

    fn row(&mut self, cells: &[Cell<'_>]) {
        self.rows += 1;
        let key = cells.get(self.column).map_or(&[][..], |cell| cell.bytes.trim_ascii());
        if key.is_empty() || self.keys.len() > MOST_KEYS {
            return;
        }
        let hash = self.hasher.as_ref().map_or_else(|| String::from_utf8_lossy(key).into(), |hasher| hasher.hash(key));
        match half(&hash) {
            Some(half) => self.keys.push(half),
            None => _ = self.first_malformed.get_or_insert(self.rows),
        }
    }
}

impl KeyCollector {
    fn finish(mut self) -> Result<Keys, KeysError> {
        match self.first_malformed {
            Some(row) => Err(KeysError::NoHash(row)),
            None if self.keys.is_empty() => Err(KeysError::Empty),
            None if self.keys.len() > MOST_KEYS => Err(KeysError::TooMany),
            None => {
                self.keys.sort_unstable();
                self.keys.dedup();
                Ok(Keys(self.keys))
            }
        }
    }
}

pub(super) async fn read_keys(
    (name, selector): (&String, &Selector),
    key_type: &str,
    parameters: &Parameters,
    hasher: &KeyHasher,
) -> Result<Keys> {
    let (key_type, hasher) = (key_type.trim().to_lowercase(), (!selector.hashed).then(|| hasher.clone()));
    let header = CsvHeader { names: vec![key_type.clone()], is_optional: true };
    match selector.keys.read(parameters, header, KeyCollector { key_type, hasher, ..KeyCollector::default() }).await {
        Ok(found) => found.finish().map_err(|error| BadInput(format!("selector {name}: {error}"))),
        Err(error @ SourceError::File(..)) => Err(BadInput(format!("selector {name}: {error}"))),
        Err(error @ SourceError::Query(..)) => Err(CouldNotRun(format!("selector {name}: {error}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_than_ten_million_keys_are_refused() {
        kvouch_testbed::capped(384, || {
            let after = |rows: usize| {
                let mut found = KeyCollector { keys: vec![0; 9_999_999], ..KeyCollector::default() };
                (0..rows).for_each(|_| found.row(&[Cell::value(&[b'f'; 64])]));
                (found.keys.len(), found.finish().map(|keys| keys.count()))
            };
            assert_eq!(after(1), (10_000_000, Ok(2)));
            assert_eq!(after(9), (10_000_001, Err(KeysError::TooMany)));
        });
    }
}
