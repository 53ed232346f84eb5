//! What can go wrong with a store.

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    BadInput(String),
    #[error(
        "{store} was written by a newer kvouch: its version is {found}, and this one knows up to {known}. It was left untouched"
    )]
    TooNew { store: String, found: i64, known: usize },
    #[error("another kvouch has taken over this cluster in the same store")]
    Fenced,
    #[error("the store {store} failed: {cause}")]
    Failed { store: String, cause: String },
    #[error("the store does not answer")]
    Silent,
}

impl StoreError {
    pub fn is_fenced(&self) -> bool {
        matches!(self, Self::Fenced)
    }
}
