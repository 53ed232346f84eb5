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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use kvouch_store::Database;

    use super::*;

    const ODD: &str = "it's \"é\" e\u{301} \\ \t\r\n\0\x1f\x7f \u{a0}\u{ad}\u{200b}\u{feff}\u{e000} 名前 🦀";

    fn query(name: &str, sql: &str) -> Query {
        let database = Database::at("shop.db").unwrap();
        Query { name: name.into(), database, sql: sql.into(), timeout: Duration::from_secs(9) }
    }

    fn digest(kind: CheckKind, comparison: Comparison, settle: Duration) -> String {
        Check { kind, comparison, settle, exceptions: vec![("known".into(), vec!["A".into()])] }.digest()
    }

    /// Released evidence holds such digests, so these values must never change.
    #[test]
    fn a_checks_digest_is_the_one_that_released_evidence_holds() {
        let sides = |file: &str, name, sql| CheckKind::TwoSides {
            expected: Rowset::File(file.into()),
            actual: Rowset::Query(query(name, sql)),
        };
        let no_rows = |coverage| CheckKind::NoRows { query: query("kvouch", "SELECT 1"), coverage };
        let tolerances =
            ["0", "0.00", "0.01", "1e3", "123456789012345678901234567890.5", "0s", "250ms", "1500ms", "2h"];
        let every_option = Comparison {
            key: vec!["site".into(), ODD.into()],
            tolerance: tolerances.map(|most| (format!("{ODD} {most}"), most.parse().unwrap())).into(),
            reveal: vec!["on_hand".into(), String::new()],
        };
        let by_sku = Comparison { key: vec!["sku".into()], ..Comparison::default() };
        let settled_after = |nanos| digest(no_rows(None), Comparison::default(), Duration::from_nanos(nanos));
        let digests = [
            digest(sides("data/ledger.csv", "shop", "SELECT * FROM stock"), by_sku.clone(), Duration::ZERO),
            digest(sides(&format!("/{ODD}.csv"), ODD, ODD), every_option, Duration::from_secs(90)),
            digest(no_rows(Some(query("shop", "SELECT COUNT(*)\nFROM stock"))), by_sku, Duration::from_millis(1050)),
            settled_after(999),
            settled_after(1_000),
            settled_after(20_500),
            settled_after(1_000_001),
            settled_after(1_000_000_001),
        ];
        assert_eq!(
            digests,
            [
                "e614853bc23e58b25ac2accd9f2f281feb20b9366d47f2643a599cd6eae9d2b5",
                "aaaff82ee91d7bd663fb17aa987d08da9babfaea4329740684b09c4b26826e91",
                "bba1b9b9508daff1c0aa5ea3d238f4bb8c052ef07a705089e022010c342e9e20",
                "763767a557f08624dd1c48c4210e463e639f443eff71e198d3ddc6dda1dbdb7d",
                "16e7e66996cf250c5a115c66393e1836b3ae0f851261407b12c0f8362ec340e3",
                "cca036ae50827bfb3befac25b2ae0aa4f90b18fdfffacceec84a2b677b802311",
                "4e0b727f288804f0c182dd95c7e366e5a7d52caf2489df865c5b0e7653d7b471",
                "3859e622f997473d334709f780165c21493c680d348aff468e95fac78699e345"
            ]
        );
    }
}
