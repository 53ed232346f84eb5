//! What can go wrong with a store.

use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, thiserror::Error)]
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
    TimedOut,
}

/// Gives the store ten seconds, for work that must go on when the store hangs.
pub async fn with_timeout<T>(asking: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    tokio::time::timeout(PATIENCE, asking).await.unwrap_or(Err(StoreError::TimedOut))
}

impl StoreError {
    pub fn is_fenced(&self) -> bool {
        matches!(self, Self::Fenced)
    }

    /// Whether the store may take the same request later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Failed { .. } | Self::TimedOut)
    }
}
