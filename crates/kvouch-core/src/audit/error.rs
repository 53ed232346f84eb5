//! Why an audit can fail.

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error("there are more than {0} {1} to hold")]
    TooMany(String, &'static str),
    #[error(transparent)]
    Spill(#[from] crate::spill::SpillError),
}

impl AuditError {
    pub(super) fn too_many(most: usize, what: &'static str) -> Self {
        Self::TooMany(crate::words::count(most as u64), what)
    }
}
