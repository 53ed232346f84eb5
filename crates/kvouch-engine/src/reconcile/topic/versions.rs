//! Notices where a key's versions and its deletes disagree on which record is its last.

const MOST_REMEMBERED: usize = 64;

#[derive(Default)]
pub(super) struct Versions {
    pub greatest: Option<i64>,
    /// The greatest at the last delete, until a greater one comes; and whether that delete had a version.
    deleted: Option<(i64, bool)>,
    /// The hashes of the latest records' values, by which a redelivery is known.
    recent: Vec<u64>,
    /// Whether the last record is a delete with an old version, or has an old version after a delete. Versions may begin
    /// again when a key is created again.
    pub is_doubtful: bool,
}

impl Versions {
    /// Takes the records in the order of their offsets.
    pub fn add(&mut self, version: Option<i64>, is_delete: bool, values_hash: u64) {
        let is_redelivery = self.recent.contains(&values_hash) && version.is_some();
        if is_delete {
            self.is_doubtful = version.is_some() && version < self.greatest && !is_redelivery;
            self.deleted = self.greatest.max(version).map(|greatest| (greatest, version.is_some()));
        } else {
            self.deleted = self.deleted.filter(|(deleted, _)| version <= Some(*deleted));
            // A delete with a version outranks a redelivery. A tombstone is ordered by its offset, and so can't.
            self.is_doubtful =
                self.deleted.is_some_and(|(_, has_version)| !has_version || !is_redelivery || self.is_doubtful);
        }
        self.greatest = self.greatest.max(version);
        if self.recent.len() == MOST_REMEMBERED {
            self.recent.remove(0);
        }
        self.recent.push(values_hash);
    }
}
