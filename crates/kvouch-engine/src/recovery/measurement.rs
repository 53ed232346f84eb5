//! Runs a run's checks, and finds which of the cohort's keys they have covered.

use std::sync::Arc;

use kvouch_core::field::Field;
use kvouch_core::recovery::{
    Account, CheckDefinition, CheckReport, CohortKeys, Frozen, KeyCoverage, KeySet, Mismatch, Records, short_hash,
};
use kvouch_core::spill::Queue;
use tokio::sync::OnceCell;

use super::catalogue::parameters;
use super::check_definition::change;
use super::checks::{CheckContext, Checked, run_check};
use super::old_exports::Milestones;
use super::runs::{Runs, Started};
use super::topic_check::Topics;
use super::{CheckKind, CouldNotRun, Result};
use crate::reconcile::KeyHasher;

/// What a verdict has found outside the decision log.
#[derive(Clone, Default)]
pub(super) struct Measurement {
    /// The size of the decision log at the measurement.
    pub rows: u64,
    pub checks: Vec<CheckReport>,
    pub keys: Option<KeyCoverage>,
    pub topic_problem: Option<String>,
    pub unread_copies: Option<u64>,
    /// In a run by observation: the records whose rows are right.
    pub observed: Records,
}

impl Runs {
    pub(super) fn check_context(
        &self,
        Started { run, frozen, .. }: &Started,
        group: Option<String>,
    ) -> Result<CheckContext> {
        let examples = run.verdicts.iter().flat_map(|verdict| &verdict.checks).flat_map(|check| &check.examples);
        Ok(CheckContext {
            parameters: parameters(&run.contract, group, Some(frozen.scan.planned_at)),
            hasher: self.catalogue.secret.hasher()?,
            exceptions: run.exceptions.clone(),
            only: None,
            keeps_all_mismatches: false,
            topics: Topics {
                clusters: self.clusters.clone(),
                registries: self.catalogue.registries.clone(),
                usual: run.cluster.clone(),
                cohort: Records::default(),
                known_wrong: examples.map(|example| (example.kind.clone(), example.key_hash.clone())).collect(),
                of_run: [&*run.contract.source.topic]
                    .into_iter()
                    .chain(run.contract.replay.as_ref().and_then(|replay| replay.topic()))
                    .map(String::from)
                    .chain(frozen.origin_topics.iter().cloned())
                    .collect(),
            },
        })
    }

    /// `loaded` has the cohort's keys, if they have been read already.
    pub(super) async fn measure(
        &self,
        started: &Started,
        account: &Account,
        loaded: Option<Arc<CohortKeys>>,
    ) -> Result<Measurement> {
        let (Started { run, frozen, .. }, loaded) = (started, OnceCell::new_with(loaded.map(Ok)));
        let (mut checks, mut with_values, mut with_keys_only) = (Vec::new(), KeySet::default(), KeySet::default());
        let mut observed = Records::default();
        let milestones = Milestones::new(frozen, self.replay_progress(started.key).await?, account);
        for name in run.contract.own_checks() {
            let Some(named @ (_, check)) = self.catalogue.checks.get_key_value(name) else {
                checks.push(CheckReport {
                    problem: Some("the config has no such check".into()),
                    ..CheckReport::new(name)
                });
                continue;
            };
            let (mut context, definition) =
                (self.check_context(started, account.group.clone())?, self.catalogue.definition(name, check)?);
            if matches!(check.kind, CheckKind::Topic(_)) {
                context.topics.cohort = self.cohort(started.key).await?.all();
            }
            let cohort = async {
                let keys = loaded.get_or_init(|| self.cohort_keys(started)).await;
                keys.as_ref().cloned().unwrap_or_default()
            };
            let Checked { mut report, covered, observed: right, .. } = run_check(named, &context, cohort).await;
            let has_values = !report.columns.is_empty() || check.comparison.key.len() > 1;
            let all = if has_values { &mut with_values } else { &mut with_keys_only };
            all.extend(covered.positions().filter(|_| report.is_of_the_state()));
            let mut doubt = doubt_about_setup(started, &report, &definition, &context.hasher);
            if let CheckKind::TwoSides { expected, actual } = &check.kind {
                let keys = loaded.get().and_then(|keys| keys.as_ref().ok());
                let has_deleted_key =
                    keys.is_some_and(|keys| keys.deleted.positions().any(|key| covered.contains(key)));
                report.awaits_export = milestones.awaits_export(actual);
                doubt = doubt
                    .or_else(|| milestones.old_state(actual))
                    .or_else(|| milestones.old_truth(expected, has_deleted_key));
                report.gaps.extend(milestones.doubt_about_truth(expected));
            }
            if run.contract.observer() == Some(name) && doubt.is_none() {
                observed = right;
            }
            // A `problem` would hide mismatches, which must page.
            report.problem = report.problem.or(doubt.filter(|_| report.mismatches == Some(0)));
            let quiet_since = account.progress.last_decision_at.unwrap_or(frozen.scan.planned_at);
            let settles_at = (!check.settle.is_zero()).then(|| quiet_since.plus(check.settle.as_secs_f64()));
            checks.push(CheckReport { settles_at, checked: Some(definition), ..report });
        }
        // A check of which keys there are must not make up for the keys that a check of the values lacks.
        let covered = if with_values.count() > 0 { with_values } else { with_keys_only };
        let keys =
            loaded.into_inner().transpose()?.filter(|keys| !keys.is_empty() || frozen.keys_hashed_with.is_some());
        let keys = keys.map(|keys| key_coverage(frozen, &keys, &covered));
        Ok(Measurement { rows: account.progress.rows, checks, keys, observed, ..Measurement::default() })
    }

    /// Every mismatch of each of a run's own checks, as they are now.
    pub async fn mismatches(&self, id: &str) -> Result<Vec<(String, Queue<Mismatch>)>> {
        let (started, mut all) = (self.started(id).await?, Vec::new());
        self.catalogue.has_checks(&started.run.contract)?;
        let group = self.status(id, None).await?.group_id;
        let context = CheckContext { keeps_all_mismatches: true, ..self.check_context(&started, group)? };
        for named in Vec::from_iter(
            started.run.contract.own_checks().filter_map(|name| self.catalogue.checks.get_key_value(name)),
        ) {
            let Checked { report, all_mismatches, .. } = run_check(named, &context, async { Arc::default() }).await;
            report.problem.map_or(Ok(()), |why| Err(CouldNotRun(format!("check {}: {why}", report.name))))?;
            all.extend(all_mismatches.map(|mismatches| (report.name, mismatches)));
        }
        Ok(all)
    }

    pub(super) fn has_check_by_key(&self, Started { run, .. }: &Started) -> bool {
        let mut checks = run.contract.own_checks().filter_map(|name| self.catalogue.checks.get(name));
        checks.any(|check| !matches!(check.kind, CheckKind::NoRows { .. }))
    }

    pub(super) async fn cohort_keys(&self, Started { key, frozen, run, .. }: &Started) -> Result<Arc<CohortKeys>> {
        let field =
            self.catalogue.fields.get(&*run.contract.source.topic).and_then(|fields| fields.business_key.as_ref());
        let mut keys = CohortKeys::named(field.and_then(Field::name));
        let shorten = |(record, hash): &(_, String)| (*record, short_hash(hash).unwrap_or_default());
        self.store
            .business_keys(*key, |page| keys.add(&Vec::from_iter(page.iter().map(shorten)), &frozen.tombstones))
            .await?;
        Ok(Arc::new(keys))
    }
}

/// Why a check, as the config has it now, can't speak for the run.
fn doubt_about_setup(
    Started { run, frozen, .. }: &Started,
    CheckReport { name, binds_run, .. }: &CheckReport,
    definition: &CheckDefinition,
    hasher: &KeyHasher,
) -> Option<String> {
    if let Some(what) = run.definition_of(name).and_then(|frozen| change(frozen, definition)) {
        let amend = format!("kvouch recovery amend {} --check {name} --note WHY", run.contract.id);
        return Some(format!("it has changed since the run froze it ({what}): undo that, or run `{amend}`"));
    }
    let is_other_secret = frozen.keys_hashed_with.as_ref().is_some_and(|own| *own != hasher.fingerprint());
    (is_other_secret && !binds_run).then(|| "the run was started with another key_hash_secret".into())
}

fn key_coverage(frozen: &Frozen, keys: &CohortKeys, covered: &KeySet) -> KeyCoverage {
    let deleted = keys.deleted.positions().filter(|position| !covered.contains(*position)).count() as u64;
    let (mut uncovered, mut with_key_or_tombstone) = (Records::default(), frozen.tombstones.count());
    for ((partition, offset), position) in keys.records() {
        with_key_or_tombstone += u64::from(!frozen.tombstones.contains(partition, offset));
        if !covered.contains(position) && !keys.deleted.contains(position) {
            uncovered.insert(partition, offset);
        }
    }
    let records_without_key = frozen.scan.tally.selected.saturating_sub(with_key_or_tombstone);
    KeyCoverage { total: keys.count(), covered: covered.count(), deleted, uncovered, records_without_key }
}
