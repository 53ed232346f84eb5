//! Reads the business keys that a contract is about.

use std::sync::Arc;

use kvouch_core::recovery::reconcile::Cell;
use kvouch_core::words;
use kvouch_store::{Parameters, Rows};

use super::secret::KeyHasher;
use super::{BadInput, CouldNotRun, CsvFile, Result, Rowset, Selector};

const MOST_KEYS: usize = 10_000_000;

/// The first halves of their hashes, in order.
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

struct Gathering {
    key_type: String,
    /// None where they are hashes already.
    hasher: Option<Arc<KeyHasher>>,
    column: usize,
    keys: Vec<u128>,
    rows: u64,
    first_malformed: Option<u64>,
}

impl Rows for Gathering {
    fn begin(&mut self, columns: &[String]) -> std::result::Result<(), String> {
        let found = columns
            .iter()
            .position(|name| name.eq_ignore_ascii_case(&self.key_type))
            .or((columns.len() == 1).then_some(0));
        self.column = found.ok_or_else(|| format!("it has several columns, and none is `{}`", self.key_type))?;
        Ok(())
    }

    fn row(&mut self, cells: &[Cell<'_>]) {
        self.rows += 1;
        let Some(key) = cells
            .get(self.column)
            .map(|cell| cell.bytes.trim_ascii())
            .filter(|key| !key.is_empty() && self.keys.len() <= MOST_KEYS)
        else {
            return;
        };
        match half(&self.hasher.as_ref().map_or_else(|| String::from_utf8_lossy(key).into(), |hasher| hasher.hash(key)))
        {
            Some(half) => self.keys.push(half),
            None => _ = self.first_malformed.get_or_insert(self.rows),
        }
    }
}

impl Gathering {
    fn finish(mut self) -> std::result::Result<Keys, String> {
        Err(match self.first_malformed {
            Some(row) => format!("row {row} is not a hash of 64 hexadecimal digits"),
            None if self.keys.is_empty() => "it has no key".into(),
            None if self.keys.len() > MOST_KEYS => format!("it has more than {} keys", words::count(MOST_KEYS as u64)),
            None => {
                self.keys.sort_unstable();
                self.keys.dedup();
                return Ok(Keys(self.keys));
            }
        })
    }
}

impl Selector {
    pub(super) async fn read(
        &self,
        name: &str,
        key_type: &str,
        parameters: &Parameters,
        hasher: &Arc<KeyHasher>,
    ) -> Result<Keys> {
        let (key_type, hasher) = (key_type.trim().to_lowercase(), (!self.hashed).then(|| hasher.clone()));
        let mut found = Gathering {
            key_type: key_type.clone(),
            hasher,
            column: 0,
            keys: Vec::new(),
            rows: 0,
            first_malformed: None,
        };
        let about = |why: String| format!("selector {name}: {why}");
        match &self.keys {
            Rowset::Query(query) => {
                found = query.read(parameters, found).await.map_err(|why| CouldNotRun(about(why)))?
            }
            Rowset::File(path) => CsvFile { path: path.clone(), header: vec![key_type], may_lack_header: true }
                .read(&mut found)
                .map_err(|why| BadInput(about(why)))?,
        }
        found.finish().map_err(|why| BadInput(about(why)))
    }
}

#[cfg(test)]
mod tests {
    use kvouch_core::recovery::reconcile::CellKind;

    use super::*;

    #[test]
    fn more_than_ten_million_keys_are_refused() {
        kvouch_testbed::capped(384, || {
            let after = |rows: usize| {
                let (key_type, keys) = (String::new(), vec![0; 9_999_999]);
                let mut found = Gathering { key_type, hasher: None, column: 0, keys, rows: 0, first_malformed: None };
                (0..rows).for_each(|_| found.row(&[Cell { kind: CellKind::Text, bytes: &[b'f'; 64] }]));
                (found.keys.len(), found.finish().map(|keys| keys.count()))
            };
            assert_eq!(after(1), (10_000_000, Ok(2)));
            assert_eq!(after(9), (10_000_001, Err("it has more than 10,000,000 keys".into())));
        });
    }
}
