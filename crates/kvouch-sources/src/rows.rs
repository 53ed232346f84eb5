//! What every source is given: the values of a query's parameters, and a receiver for its rows.

use kvouch_core::words;
use tokio::task::JoinError;

use crate::value::{Cell, Heading};
use crate::{ColumnError, QueryError};

/// Receives a result row by row, so that no source need hold it whole.
pub trait Rows: Send + 'static {
    fn begin(&mut self, heading: &Heading) -> Result<(), ColumnError>;
    fn row(&mut self, cells: &[Cell<'_>]);
    /// A file's SHA-256 follows its last row.
    fn file_digest(&mut self, _sha256: String) {}
}

/// The first cell of the first row, and how many rows there are.
#[derive(Default)]
pub struct Single {
    pub first: Option<String>,
    pub rows: u64,
}

impl Rows for Single {
    fn begin(&mut self, heading: &Heading) -> Result<(), ColumnError> {
        if heading.columns.len() == 1 { Ok(()) } else { Err(ColumnError::NotOne) }
    }

    fn row(&mut self, cells: &[Cell<'_>]) {
        self.rows += 1;
        if self.rows == 1 {
            self.first = cells.first().and_then(Cell::text);
        }
    }
}

/// Values for `:name` in a query.
pub type Parameters = Vec<(&'static str, Option<String>)>;

pub(crate) fn value_of<'a>(parameters: &'a Parameters, name: &str) -> Result<Option<&'a str>, QueryError> {
    let found = parameters.iter().find(|(known, _)| *known == name).map(|(_, value)| value.as_deref());
    let names = parameters.iter().map(|(name, _)| format!(":{name}"));
    let known = || if parameters.is_empty() { "none".into() } else { words::list_all(names) };
    found.ok_or_else(|| QueryError::NoParameter { name: name.into(), known: known() })
}

/// Runs work that blocks or takes long on a thread where it holds up no other task.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// A driver hands each row from its connection's task to ours. Between two cores, that costs a tenth of a check's time.
/// The work ends if this future is dropped.
pub(crate) async fn on_one_thread<T: Send + 'static>(
    work: impl Future<Output = Result<T, QueryError>> + Send + 'static,
) -> Result<T, QueryError> {
    let (_waiting, abandoned) = tokio::sync::oneshot::channel::<()>();
    let failed = |why: String| QueryError::Failed(why);
    off_thread(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(|error| failed(error.to_string()))?.block_on(async {
            tokio::select! {
                done = work => done,
                _ = abandoned => Err(failed("nobody waits for it".into())),
            }
        })
    })
    .await
}
