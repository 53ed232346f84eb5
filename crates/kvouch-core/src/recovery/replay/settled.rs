//! Which business keys may be judged while a replay is under way. The others must differ from the truth until their records come.

use foldhash::HashMap;

use crate::recovery::short_hash;

/// For each key: whether one of its records has had an outcome lately, and whether one still waits for its own.
#[derive(Debug, Default)]
pub struct SettledKeys(HashMap<u64, (bool, bool)>);

impl SettledKeys {
    /// Notes a record that has had an outcome lately.
    pub fn decided(&mut self, key_hash: &str) {
        short_hash(key_hash).into_iter().for_each(|key| self.0.entry(key).or_default().0 = true);
    }

    pub fn waiting(&mut self, key_hash: &str) {
        short_hash(key_hash).into_iter().for_each(|key| self.0.entry(key).or_default().1 = true);
    }

    pub fn is_empty(&self) -> bool {
        !self.0.values().any(|state| *state == (true, false))
    }

    /// Whether a row is about any of the keys, settled or not.
    pub fn knows(&self, columns: &[String]) -> bool {
        columns.iter().filter_map(|hash| short_hash(hash)).any(|key| self.0.contains_key(&key))
    }

    /// Whether a check's row is about a settled key. Any column of the row's key may be the business key, so each is hashed.
    pub fn has(&self, columns: &[String]) -> bool {
        let known = || columns.iter().filter_map(|hash| self.0.get(&short_hash(hash)?));
        known().any(|(decided, _)| *decided) && known().all(|(_, waits)| !waits)
    }
}
