//! Runs one of the config's checks. Whatever goes wrong is the check's `problem`, and never a pass.

use std::collections::HashMap;
use std::sync::Arc;

use kvouch_core::recovery::reconcile::{Cell, Comparison, Judge, Layout, Pile};
use kvouch_core::recovery::replay::SettledKeys;
use kvouch_core::recovery::{CheckReport, Exception};
use kvouch_core::spill::Spill;
use kvouch_store::{Parameters, Rows};

use super::secret::{KeyHasher, sha256};
use super::{Check, CheckKind, Query, Rowset};
use crate::scan::SpillFile;

struct Piling {
    comparison: Comparison,
    spill: Spill,
    pile: Option<(Layout, Pile)>,
}

impl Rows for Piling {
    fn begin(&mut self, columns: &[String]) -> Result<(), String> {
        self.comparison.pile(columns, &self.spill).map(|pile| self.pile = Some(pile))
    }

    fn row(&mut self, cells: &[Cell<'_>]) {
        self.pile.iter_mut().for_each(|(_, pile)| pile.add(cells));
    }
}

/// All that a judge borrows.
struct Bench {
    comparison: Comparison,
    hasher: Arc<KeyHasher>,
    exceptions: HashMap<String, String>,
    only: Option<Arc<SettledKeys>>,
    report: CheckReport,
    columns: Vec<String>,
}

impl Bench {
    fn judge(&mut self, work: impl FnOnce(&mut Judge<'_>, &[String])) {
        let hash = |key: &[u8]| self.hasher.hash(key);
        work(
            &mut Judge {
                comparison: &self.comparison,
                hash: &hash,
                exceptions: &self.exceptions,
                only: self.only.as_deref(),
                report: &mut self.report,
            },
            &self.columns,
        );
    }
}

impl Rows for Bench {
    fn begin(&mut self, columns: &[String]) -> Result<(), String> {
        self.columns = self.comparison.columns(columns)?;
        self.report.mismatches = Some(0);
        Ok(())
    }

    fn row(&mut self, cells: &[Cell<'_>]) {
        self.judge(|judge, columns| judge.returned(columns, cells));
    }
}

/// The first cell of the first row, and how many rows there are.
#[derive(Default)]
pub(crate) struct Single {
    pub first: Option<String>,
    pub rows: u64,
}

impl Rows for Single {
    fn begin(&mut self, columns: &[String]) -> Result<(), String> {
        if columns.len() == 1 { Ok(()) } else { Err("it must return one column".into()) }
    }

    fn row(&mut self, cells: &[Cell<'_>]) {
        self.rows += 1;
        if self.rows == 1 {
            self.first = cells.first().and_then(Cell::text);
        }
    }
}

impl Check {
    /// With `only`, mismatches on other keys do not count.
    pub(super) async fn run(
        &self,
        name: &str,
        parameters: &Parameters,
        hasher: Arc<KeyHasher>,
        exceptions: &[Exception],
        only: Option<Arc<SettledKeys>>,
    ) -> CheckReport {
        let configured =
            self.exceptions.iter().map(|(name, key)| (hasher.hash(key.join("\x1f").as_bytes()), name.clone()));
        let granted =
            exceptions.iter().filter(|one| one.check == name).map(|one| (one.key_hash.clone(), one.name.clone()));
        let blank = CheckReport { definition: Some(self.digest()), ..CheckReport::new(name) };
        let (comparison, exceptions) = (self.comparison.clone(), configured.chain(granted).collect());
        let bench = Bench { comparison, hasher, exceptions, only, report: blank.clone(), columns: Vec::new() };
        let found = match &self.kind {
            CheckKind::TwoSides { expected, actual } => compare([expected, actual], parameters, bench).await,
            CheckKind::NoRows { query, coverage } => look_for_rows(query, coverage.as_ref(), parameters, bench).await,
        };
        found.unwrap_or_else(|problem| CheckReport { problem: Some(problem), ..blank })
    }

    fn digest(&self) -> String {
        let query = |query: &Query| [query.name.clone(), query.sql.clone()];
        let side = |side: &Rowset| match side {
            Rowset::Query(own) => query(own),
            Rowset::File(path) => [String::new(), path.file_name().unwrap_or_default().to_string_lossy().into()],
        };
        let sources = match &self.kind {
            CheckKind::TwoSides { expected, actual } => vec![side(expected), side(actual)],
            CheckKind::NoRows { query: own, coverage } => [own].into_iter().chain(coverage).map(query).collect(),
        };
        sha256(format!("{sources:?} {:?} {:?}", self.comparison, self.settle).as_bytes())
    }
}

async fn compare(sides: [&Rowset; 2], parameters: &Parameters, mut bench: Bench) -> Result<CheckReport, String> {
    let spill = Spill::new(Arc::new(SpillFile::new(std::env::temp_dir())));
    // Each on a task of its own, and so on a core of its own.
    let read = |(side, name): (&Rowset, &'static str)| {
        let (side, parameters, header) = (side.clone(), parameters.clone(), bench.comparison.key.clone());
        let piling = Piling { comparison: bench.comparison.clone(), spill: spill.clone(), pile: None };
        async move {
            let pile = side
                .read(&parameters, &header, piling)
                .await
                .and_then(|piling| piling.pile.ok_or_else(|| "it has no columns".into()));
            (name, pile.map_err(|why| format!("the {name} side: {why}")))
        }
    };
    let tasks: tokio::task::JoinSet<_> = sides.into_iter().zip(["expected", "actual"]).map(read).collect();
    let mut piles = tasks.join_all().await;
    piles.sort_by_key(|(name, _)| *name == "expected");
    let mut next = || piles.pop().map_or_else(|| Err(String::new()), |(_, pile)| pile);
    let (expected, actual) = (next()?, next()?);
    let joining = tokio::task::spawn_blocking(move || {
        bench.judge(|judge, _| judge.join(expected, actual));
        bench.report
    });
    let report = joining.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
    spill.check().map(|()| report).map_err(|error| format!("cannot use a temporary file: {error}"))
}

async fn look_for_rows(
    query: &Query,
    coverage: Option<&Query>,
    parameters: &Parameters,
    bench: Bench,
) -> Result<CheckReport, String> {
    let mut report = query.read(parameters, bench).await?.report;
    if let Some(coverage) = coverage {
        let counted = coverage.read(parameters, Single::default()).await.and_then(|Single { first, rows }| {
            first
                .map_or(Some(0), |count| count.parse().ok())
                .filter(|_| rows <= 1)
                .ok_or_else(|| "it must return one count".into())
        });
        match counted {
            Ok(count) => report.compared = Some(count),
            // Rows that it did return are mismatches all the same.
            Err(why) => report.problem = (report.mismatches == Some(0)).then(|| format!("its coverage: {why}")),
        }
    }
    Ok(report)
}
