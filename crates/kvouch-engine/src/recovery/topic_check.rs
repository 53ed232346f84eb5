//! Runs the check of a topic against its table as one of a recovery's checks.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use kvouch_core::coverage::What;
use kvouch_core::reconcile::Mode;
use kvouch_core::recovery::{CheckReport, CohortKeys, Mismatch, Records};
use kvouch_sources::Registry;

use super::checks::Checked;
use super::clusters::Clusters;
use crate::reconcile::topic::{Finding, Reconciled, Surroundings, TopicCheck};
use crate::reconcile::{Comparison, KeyHasher, Mismatches};
use crate::scan::Scanner;

/// Where a run's checks find their topics.
#[derive(Default)]
pub(super) struct Topics {
    pub clusters: Clusters,
    pub registries: BTreeMap<String, Registry>,
    /// For a check that names no cluster.
    pub usual: String,
    /// The run's source, where its replay goes, and where its dead letters come from.
    pub of_run: Vec<String>,
    pub cohort: Records,
    /// The kinds and key hashes of the examples in the run's verdicts.
    pub known_wrong: HashSet<(String, String)>,
}

impl Topics {
    fn cluster_of<'a>(&'a self, check: &'a TopicCheck) -> &'a String {
        check.cluster.as_ref().unwrap_or(&self.usual)
    }

    /// Whether the check compares the run's source.
    pub fn has_source(&self, check: &TopicCheck) -> bool {
        *self.cluster_of(check) == self.usual && self.of_run.first().is_some_and(|source| **source == *check.topic)
    }

    pub async fn surroundings<'a>(
        &self,
        check: &TopicCheck,
        scanner: &'a Scanner,
        hasher: &KeyHasher,
    ) -> super::Result<Surroundings<'a>> {
        let name = self.cluster_of(check);
        let cluster = self.clusters.get(name)?.clone();
        cluster.reconnect().await;
        Ok(Surroundings {
            cohort_records: if self.has_source(check) { self.cohort.clone() } else { Records::default() },
            known_wrong: self.known_wrong.clone(),
            ..Surroundings::new(cluster, self.registries.get(name).cloned(), scanner, hasher.clone())
        })
    }
}

/// The error says why the check could not run.
pub(super) async fn run(
    (check, comparison): (&TopicCheck, &Comparison),
    topics: &Topics,
    hasher: &KeyHasher,
    cohort: Arc<CohortKeys>,
    mut found: Mismatches,
) -> Result<Checked, String> {
    let (scanner, is_of_source) = (Scanner::default(), topics.has_source(check));
    let around = Surroundings {
        exceptions: std::mem::take(&mut found.exceptions),
        cohort,
        ..topics.surroundings(check, &scanner, hasher).await.map_err(|error| error.to_string())?
    };
    let Reconciled {
        mapping,
        records,
        filtered_out,
        rounding_columns,
        rows,
        due_until,
        tally,
        coverage,
        findings,
        spill,
        ..
    } = check.reconcile(comparison, &around).await.map_err(|error| error.to_string())?;
    found.report.mismatches = Some(0);
    for Finding { kind, count, key, columns, expected, actual, .. } in findings {
        let mismatch = Mismatch {
            kind: kind.name().into(),
            repeated_rows: count - 1,
            columns,
            expected,
            actual,
            ..Mismatch::default()
        };
        found.note(&Vec::from_iter(key.iter().map(String::as_bytes)), |_| mismatch);
    }
    spill.check().map_err(|error| error.to_string())?;
    let is_pending =
        |(partition, offset): (i32, _)| due_until.get(partition as usize).is_some_and(|due| *due <= Some(offset));
    let waiting = (is_of_source && tally.pending > 0 && topics.cohort.iter().any(is_pending))
        .then_some("its group has not committed all of the cohort yet, so some of its rows are not judged");
    let is_tolerated = |column: &&String| comparison.tolerance.keys().any(|name| name.eq_ignore_ascii_case(column));
    let rounded = rounding_columns.iter().find(|column| !is_tolerated(column));
    let rounded = rounded.map(|column| format!("the type of {column} has rounded some amounts: give it a `tolerance`"));
    let is_whole =
        check.filter.is_empty() && tally.pending == 0 && coverage.gaps().iter().all(|gap| gap.what != What::Deleted);
    let (_, mut covered) = around
        .cohort
        .choose_column(mapping.columns.iter().map(|one| one.column.name.clone()).zip(tally.covered).collect());
    // A table that is keyed by event has no column for the business key. All the topic's records are the cohort's too.
    if is_whole && covered.count() == 0 && is_of_source {
        covered.extend(0..around.cohort.count() as usize);
    }
    let is_foreign = !topics.of_run.is_empty() && topics.of_run.iter().all(|topic| **topic != *check.topic);
    let foreign = is_foreign.then(|| format!("the run's own records: it compares the topic {}", check.topic));
    let values = if mapping.mode == Mode::Multiset { 0 } else { mapping.key_columns };
    let compared = mapping.columns[values..].iter().filter(|one| one.found.is_some());
    let report = CheckReport {
        compared: Some(tally.keys),
        excepted: tally.excepted,
        problem: coverage
            .problems()
            .next()
            .or(waiting)
            .or(rounded.as_deref())
            .filter(|_| found.report.mismatches == Some(0))
            .map(String::from),
        gaps: coverage.listed().map(|gap| gap.detail.to_string()).chain(foreign).collect(),
        rows: [("topic".into(), records), ("actual".into(), rows)].into(),
        columns: compared.map(|one| one.column.name.clone()).collect(),
        cohort_keys: Some(if is_foreign { 0 } else { covered.count() }),
        compares_another_topic: is_foreign,
        filtered_out,
        ..found.report
    };
    Ok(Checked { report, covered, observed: tally.observed, all_mismatches: found.all })
}
