//! Runs one of the config's checks. Whatever goes wrong is the check's `problem`, and never a pass.

use std::collections::BTreeSet;
use std::sync::Arc;

use kvouch_core::recovery::replay::SettledKeys;
use kvouch_core::recovery::{CheckReport, CohortKeys, Exception, KeySet, Mismatch, Records};
use kvouch_core::spill::{Queue, Spill};
use kvouch_sources::{CsvHeader, Parameters, Query, Rowset, Single, SourceError, off_thread};
use tokio::task::JoinSet;

use super::catalogue::RUN_PARAMETER;
use super::check_digest::digest;
use super::topic_check::{self, Topics};
use super::{Check, CheckKind, STORE};
use crate::reconcile::{JoinError, KeyHasher, Mismatches, Side, join};
use crate::scan::SpillFile;

#[derive(Debug, thiserror::Error)]
enum CheckError {
    #[error(transparent)]
    Query(#[from] SourceError),
    #[error("the {0} side: {1}")]
    Side(&'static str, SourceError),
    #[error(transparent)]
    Join(#[from] JoinError),
    #[error("cannot use a temporary file: {0}")]
    Spill(String),
    #[error("{0}")]
    Topic(String),
    #[error(
        "`expected` and `actual` take their values from the same rows of one database, so those could never differ"
    )]
    SameRows,
}

/// What a run gives to its checks.
pub(super) struct CheckContext {
    pub parameters: Parameters,
    pub hasher: KeyHasher,
    pub exceptions: Vec<Exception>,
    /// If set, mismatches on other keys do not count.
    pub only: Option<Arc<SettledKeys>>,
    pub keeps_all_mismatches: bool,
    pub topics: Topics,
}

#[derive(Default)]
pub(super) struct Checked {
    pub report: CheckReport,
    /// The cohort's keys that it has compared.
    pub covered: KeySet,
    /// For a check of the run's source: the cohort's records whose rows are right.
    pub observed: Records,
    pub all_mismatches: Option<Queue<Mismatch>>,
}

/// Runs a check of two sides or of one query outside any run. One that has mismatches is run again after its settle time.
pub async fn run_alone(named: (&String, &Check), hasher: KeyHasher) -> (CheckReport, Option<Queue<Mismatch>>) {
    let (parameters, exceptions, only, topics) = Default::default();
    let context = CheckContext { parameters, hasher, exceptions, only, keeps_all_mismatches: true, topics };
    let mut checked = run_check(named, &context, async { Arc::default() }).await;
    if checked.report.mismatches > Some(0) && !named.1.settle.is_zero() {
        tokio::time::sleep(named.1.settle).await;
        checked = run_check(named, &context, async { Arc::default() }).await;
    }
    (checked.report, checked.all_mismatches)
}

/// `cohort` is awaited while the sides are read.
pub(super) async fn run_check(
    (name, check): (&String, &Check),
    context: &CheckContext,
    cohort: impl Future<Output = Arc<CohortKeys>>,
) -> Checked {
    let (judged, other) = match &check.kind {
        CheckKind::TwoSides { expected, actual } => (actual.query(), expected.query()),
        CheckKind::NoRows { query, .. } => (Some(query), None),
        CheckKind::Topic(_) => (None, None),
    };
    let blank = CheckReport {
        definition: Some(digest(check)),
        binds_run: judged.into_iter().chain(other).any(|query| query.binds(RUN_PARAMETER)),
        reads_only_the_store: judged.is_some_and(|query| query.name == STORE),
        ..CheckReport::new(name)
    };
    let spill = Spill::new(Arc::new(SpillFile::new(std::env::temp_dir())));
    let mut found = Mismatches::new(&check.comparison, context.hasher.clone(), blank.clone());
    let granted = context.exceptions.iter().filter(|one| one.check == *name);
    found.exceptions.extend(granted.map(|one| (one.key_hash.clone(), one.name.clone())));
    (found.only, found.all) = (context.only.clone(), context.keeps_all_mismatches.then(|| spill.queue()));
    let checked = match &check.kind {
        CheckKind::TwoSides { expected, actual } => {
            let sides = [0, 1].map(|index| Side::new(&check.comparison, index, &spill));
            let reading = read([expected, actual], sides, check, &context.parameters);
            let explaining = joined_sides([expected, actual], check, &context.parameters);
            let (sides, cohort, joined) = tokio::join!(reading, cohort, explaining);
            let comparing = async {
                found.report.joined_sides = joined?;
                compare(sides?, cohort, found).await
            };
            comparing.await
        }
        CheckKind::NoRows { query, coverage } => {
            look_for_rows(query, coverage.as_ref(), &context.parameters, found).await
        }
        CheckKind::Topic(own) => {
            let running =
                topic_check::run((own, &check.comparison), &context.topics, &context.hasher, cohort.await, found);
            Box::pin(running).await.map_err(CheckError::Topic)
        }
    };
    let checked = spill.check().map_err(|error| CheckError::Spill(error.to_string())).and(checked);
    checked.unwrap_or_else(|error| Checked {
        report: CheckReport { problem: Some(error.to_string()), ..blank },
        ..Checked::default()
    })
}

/// The names of the sides that join tables. Fails if one side only repeats the other.
async fn joined_sides(
    sides: [&Rowset; 2],
    check: &Check,
    parameters: &Parameters,
) -> Result<BTreeSet<String>, CheckError> {
    let plan = async |side: &Rowset| side.query()?.plan(parameters).await;
    let (expected, actual) = tokio::join!(plan(sides[0]), plan(sides[1]));
    if expected.as_ref().zip(actual.as_ref()).is_some_and(|(one, other)| one.repeats(other, &check.comparison.key)) {
        return Err(CheckError::SameRows);
    }
    let named = [("expected", sides[0], expected), ("actual", sides[1], actual)].into_iter();
    let joined = named.filter(|(_, side, plan)| side.query().is_some_and(|query| query.has_join(plan.as_ref())));
    Ok(joined.map(|(name, ..)| name.into()).collect())
}

/// Each side is read on a task of its own, and so on a core of its own.
async fn read(
    sources: [&Rowset; 2],
    [expected, actual]: [Side; 2],
    check: &Check,
    parameters: &Parameters,
) -> Result<[Side; 2], CheckError> {
    let [expected, actual] = [(sources[0], expected), (sources[1], actual)].map(|(source, side)| {
        let (source, parameters) = (source.clone(), parameters.clone());
        let header = CsvHeader { names: check.comparison.key.clone(), is_optional: false };
        JoinSet::from_iter([async move { source.read(&parameters, header, side).await }])
    });
    let finish = async |name, task: JoinSet<Result<Side, SourceError>>| {
        task.join_all().await.remove(0).map_err(|error| CheckError::Side(name, error))
    };
    Ok([finish("expected", expected).await?, finish("actual", actual).await?])
}

async fn compare(sides: [Side; 2], cohort: Arc<CohortKeys>, mut found: Mismatches) -> Result<Checked, CheckError> {
    for (role, side) in ["expected", "actual"].into_iter().zip(&sides) {
        found.report.rows.insert(role.into(), side.rows);
        found.report.file_digests.extend(side.sha256.clone().map(|sha256| (role.into(), sha256)));
    }
    let joining = move || {
        let covered = join(sides, &cohort, &mut found)?;
        let report = CheckReport { cohort_keys: Some(covered.count()), ..found.report };
        Ok(Checked { report, covered, all_mismatches: found.all, ..Checked::default() })
    };
    off_thread(joining).await
}

async fn look_for_rows(
    query: &Query,
    coverage: Option<&Query>,
    parameters: &Parameters,
    found: Mismatches,
) -> Result<Checked, CheckError> {
    let Mismatches { mut report, all, .. } = query.read(parameters, found).await?;
    if let Some(coverage) = coverage {
        let counted = coverage.read(parameters, Single::default()).await;
        let count = |Single { first, .. }: &Single| first.as_ref().map_or(Some(0), |count| count.parse().ok());
        report.compared = counted.as_ref().ok().filter(|single| single.rows <= 1).and_then(count);
        // Rows that the query did return are mismatches, whatever its coverage.
        if report.compared.is_none() && report.mismatches == Some(0) {
            let why = counted.err().map_or("it must return one count".into(), |error| error.to_string());
            report.problem = Some(format!("its coverage: {why}"));
        }
    }
    Ok(Checked { report, all_mismatches: all, ..Checked::default() })
}
