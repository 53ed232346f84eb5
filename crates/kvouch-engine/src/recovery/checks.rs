//! Runs one of the config's checks. Whatever goes wrong is the check's `problem`, and never a pass.

use std::collections::HashMap;
use std::sync::Arc;

use kvouch_core::recovery::reconcile::{Cell, ColumnError, Comparer, Comparison, HashPartitions, Layout};
use kvouch_core::recovery::replay::SettledKeys;
use kvouch_core::recovery::{CheckReport, Exception};
use kvouch_core::spill::Spill;
use kvouch_sources::{CsvHeader, Parameters, Query, Rows, Rowset, Single, SourceError, off_thread};
use tokio::task::JoinSet;

use super::check_digest::digest;
use super::secret::KeyHasher;
use super::{Check, CheckKind};
use crate::scan::SpillFile;

#[derive(Debug, thiserror::Error)]
enum CheckError {
    #[error(transparent)]
    Query(#[from] SourceError),
    #[error("the {0} side: {1}")]
    Side(&'static str, SourceError),
    #[error("cannot use a temporary file: {0}")]
    Spill(String),
}

/// Takes the rows of one side of a comparison.
struct SideReader {
    comparison: Comparison,
    spill: Spill,
    side: Option<(Layout, HashPartitions)>,
}

impl Rows for SideReader {
    fn begin(&mut self, columns: &[String]) -> Result<(), ColumnError> {
        self.comparison.side(columns, &self.spill).map(|side| self.side = Some(side))
    }

    fn row(&mut self, cells: &[Cell<'_>]) {
        self.side.iter_mut().for_each(|(_, rows)| rows.add(cells));
    }
}

/// Owns all that a [`Comparer`] borrows, so that it can move to another thread.
struct CheckContext {
    comparison: Comparison,
    hasher: KeyHasher,
    exceptions: HashMap<String, String>,
    only: Option<Arc<SettledKeys>>,
    report: CheckReport,
    columns: Vec<String>,
}

impl CheckContext {
    fn compare(&mut self, work: impl FnOnce(&mut Comparer<'_>, &[String])) {
        let Self { comparison, hasher, exceptions, only, report, columns } = self;
        let hash = |key: &[u8]| hasher.hash(key);
        work(&mut Comparer { comparison, hash: &hash, exceptions, only: only.as_deref(), report }, columns);
    }
}

impl Rows for CheckContext {
    fn begin(&mut self, columns: &[String]) -> Result<(), ColumnError> {
        self.columns = self.comparison.columns(columns)?;
        self.report.mismatches = Some(0);
        Ok(())
    }

    fn row(&mut self, cells: &[Cell<'_>]) {
        self.compare(|comparer, columns| comparer.returned(columns, cells));
    }
}

/// With `only`, mismatches on other keys do not count.
pub(super) async fn run_check(
    (name, check): (&String, &Check),
    parameters: &Parameters,
    hasher: KeyHasher,
    exceptions: &[Exception],
    only: Option<Arc<SettledKeys>>,
) -> CheckReport {
    let configured =
        check.exceptions.iter().map(|(name, key)| (hasher.hash(key.join("\x1f").as_bytes()), name.clone()));
    let granted =
        exceptions.iter().filter(|one| one.check == *name).map(|one| (one.key_hash.clone(), one.name.clone()));
    let blank = CheckReport { definition: Some(digest(check)), ..CheckReport::new(name) };
    let (comparison, exceptions) = (check.comparison.clone(), configured.chain(granted).collect());
    let context = CheckContext { comparison, hasher, exceptions, only, report: blank.clone(), columns: Vec::new() };
    let found = match &check.kind {
        CheckKind::TwoSides { expected, actual } => compare([expected, actual], parameters, context).await,
        CheckKind::NoRows { query, coverage } => look_for_rows(query, coverage.as_ref(), parameters, context).await,
    };
    found.unwrap_or_else(|error| CheckReport { problem: Some(error.to_string()), ..blank })
}

async fn compare(
    sides: [&Rowset; 2],
    parameters: &Parameters,
    mut context: CheckContext,
) -> Result<CheckReport, CheckError> {
    let spill = Spill::new(Arc::new(SpillFile::new(std::env::temp_dir())));
    // Each side is read on a task of its own, and so on a core of its own.
    let [expected, actual] = sides.map(|side| {
        let (side, parameters, comparison) = (side.clone(), parameters.clone(), context.comparison.clone());
        let header = CsvHeader { names: comparison.key.clone(), is_optional: false };
        let reader = SideReader { comparison, spill: spill.clone(), side: None };
        JoinSet::from_iter([async move { side.read(&parameters, header, reader).await }])
    });
    let finish = async |name, task: JoinSet<Result<SideReader, SourceError>>| {
        let reader = task.join_all().await.remove(0).map_err(|error| CheckError::Side(name, error))?;
        Ok::<_, CheckError>(reader.side.expect("a source gives its columns before it succeeds"))
    };
    let (expected, actual) = (finish("expected", expected).await?, finish("actual", actual).await?);
    let joining = off_thread(move || {
        context.compare(|comparer, _| comparer.join(expected, actual));
        context.report
    });
    let report = joining.await;
    spill.check().map(|()| report).map_err(|error| CheckError::Spill(error.to_string()))
}

async fn look_for_rows(
    query: &Query,
    coverage: Option<&Query>,
    parameters: &Parameters,
    context: CheckContext,
) -> Result<CheckReport, CheckError> {
    let mut report = query.read(parameters, context).await?.report;
    let Some(coverage) = coverage else { return Ok(report) };
    let counted = coverage.read(parameters, Single::default()).await;
    let count = |Single { first, .. }: &Single| first.as_ref().map_or(Some(0), |count| count.parse().ok());
    report.compared = counted.as_ref().ok().filter(|single| single.rows <= 1).and_then(count);
    // Rows that the query did return are mismatches, whatever its coverage.
    if report.compared.is_none() && report.mismatches == Some(0) {
        let why = counted.err().map_or("it must return one count".into(), |error| error.to_string());
        report.problem = Some(format!("its coverage: {why}"));
    }
    Ok(report)
}
