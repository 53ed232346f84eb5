//! Whether a run's checks are about its own records. Only then do they show the state to be right.

use super::gaps::first_of;
use super::{CheckDefinition, CheckReport, Class, Findings, KeyCoverage, Outcome, Records};
use crate::coverage::{Gap, What, if_any};
use crate::words::{count, counted, list_all};

impl CheckReport {
    /// Whether it reads the data that the run's records go into.
    pub fn is_of_the_state(&self) -> bool {
        !self.reads_only_the_store && !self.compares_another_topic
    }

    /// Whether its actual side picks rows by their keys, by the run or through a join. It may then pass over a row that
    /// should be gone.
    fn picks_rows(&self) -> bool {
        let Some(CheckDefinition { sources, key, .. }) = &self.checked else { return false };
        let [expected, actual] = &sources[..] else { return false };
        let query = actual.query.as_deref().filter(|_| expected.role == "expected").unwrap_or_default().to_lowercase();
        let words = Vec::from_iter(query.split(|c: char| !c.is_alphanumeric() && c != '_'));
        let conditions = words.iter().skip_while(|word| **word != "where");
        let mut conditions = conditions.take_while(|word| !["group", "order"].contains(word));
        let is_by_run = [":recovery_run_id", ":started_at"].iter().any(|parameter| query.contains(parameter));
        is_by_run
            || self.joined_sides.contains("actual")
            || conditions.any(|word| key.iter().any(|column| column.to_lowercase() == *word))
    }
}

impl Findings {
    pub(super) fn state_gaps(&self, own: &[&CheckReport]) -> Vec<Gap> {
        let checks = Vec::from_iter(own.iter().copied().filter(|check| check.is_of_the_state()));
        // Each record has its outcome only from a look at its own row.
        if self.contract.observer().is_some() && !checks.is_empty() {
            return Vec::new();
        }
        let is_bound = checks.iter().any(|check| check.binds_run);
        let mut gaps = Vec::from_iter(self.tie_gap(&checks, is_bound));
        gaps.extend(self.filter_gap(&checks).into_iter().chain(self.duplicate_gap(&checks)));
        if let Some(keys) = &self.keys {
            gaps.extend(keyless_gap(keys, is_bound));
            if keys.covered > 0 {
                gaps.extend(checks.iter().all(|check| check.has_only_empty_values).then(|| {
                    Gap::blocking(What::Keys, "any value: all that the checks compare is empty on both sides")
                }));
                gaps.extend(self.tombstone_gap(keys, &checks));
                gaps.extend(checks.iter().filter_map(|check| partial_check_gap(check, &checks, keys)));
            }
        }
        gaps
    }

    /// `is_bound` says that some check binds the run's id.
    fn tie_gap(&self, checks: &[&CheckReport], is_bound: bool) -> Option<Gap> {
        let untied = |why: &str| Some(Gap::blocking(What::State, format!("{why}, or waive `state`")));
        let has_sides = checks.iter().any(|check| !check.columns.is_empty() || check.cohort_keys.is_some());
        let have_all_run = checks.iter().all(|check| check.mismatches.is_some() && check.problem.is_none());
        match &self.keys {
            _ if checks.is_empty() => {
                untied("no check compares the data that this run's records go into: start a run that has one")
            }
            // A check that has not run keeps the verdict from passing by itself, and what it covers is not known yet.
            _ if !have_all_run => None,
            // A check that has some of the keys should have all. One that has none may be by other keys.
            Some(keys) if keys.covered == 0 && is_bound => uncovered_gap(keys, Gap::listed),
            // Any table lacks the keys that the cohort has deleted, so those tie no check to the run.
            Some(keys) if keys.covered == 0 => untied(
                "no check is tied to this run: put the business key in a check's `key`, or bind :recovery_run_id in its query",
            ),
            Some(keys) => uncovered_gap(keys, Gap::blocking),
            None if is_bound => Some(Gap::listed(
                What::Keys,
                "whether every record has its row: the checks see only the rows that they select for this run",
            )),
            None if has_sides => Some(Gap::listed(
                What::Keys,
                format!(
                    "whether the checks' rows are those of the cohort, which has no `topics.{}.business_key`",
                    self.contract.source.topic
                ),
            )),
            None => untied("no check is tied to this run: bind :recovery_run_id in a check's query"),
        }
    }

    /// A filter may leave out the records that the consumer has skipped or failed on, but not the whole cohort.
    fn filter_gap(&self, checks: &[&CheckReport]) -> Option<Gap> {
        let mut unseen = checks.iter().map(|check| check.filtered_out.clone()).reduce(|all, own| all.among(&own))?;
        if unseen != self.cohort {
            let had_no_effect = |outcome: Outcome| outcome == Outcome::Skipped || outcome.is_failure();
            let idle = self.records.iter().filter(|class| class.state(None, true).outcome().is_none_or(had_no_effect));
            unseen = idle.fold(unseen, |unseen, class| unseen.without(&class.offsets));
        }
        if_any(unseen.count(), || {
            let (records, at) = (counted(unseen.count(), "record"), first_of(&unseen));
            Gap::blocking(What::Keys, format!("every check's `filter` leaves out {records} of the cohort, at {at}"))
        })
    }

    /// An independent truth shows an event that was booked twice. The topic can't, since it has the event twice itself.
    fn duplicate_gap(&self, checks: &[&CheckReport]) -> Option<Gap> {
        let is_applied = |class: &&Class| class.state(None, true).outcome() == Some(Outcome::Applied);
        let (mut applied, mut twice) = (Records::default(), Records::default());
        self.records.iter().filter(is_applied).for_each(|class| applied.add(&class.offsets));
        for event in &self.frozen.duplicates {
            let later = event.iter().filter(|(partition, offset)| applied.contains(*partition, *offset)).skip(1);
            later.for_each(|(partition, offset)| twice.insert(partition, offset));
        }
        let is_unseen = !checks.is_empty() && checks.iter().all(|check| check.rows.contains_key("topic"));
        if_any(twice.count(), || {
            let (records, at) = (counted(twice.count(), "record"), first_of(&twice));
            let detail = format!("{records} applied with the event id of another that was applied, at {at}");
            if is_unseen {
                Gap::blocking(What::RepeatedDecisions, detail)
            } else {
                Gap::listed(What::RepeatedDecisions, detail)
            }
        })
    }

    fn tombstone_gap(&self, keys: &KeyCoverage, checks: &[&CheckReport]) -> Option<Gap> {
        // A tombstone has no value, and so often no business key.
        let deleted = keys.deleted.max(self.frozen.tombstones.count());
        if_any(deleted, || {
            let keys = counted(deleted, "key");
            if checks.iter().all(|check| check.picks_rows()) {
                let why = "each check picks its rows by key, by the run or through a join";
                Gap::blocking(What::Keys, format!("whether the rows of {keys} with a tombstone are gone: {why}"))
            } else {
                Gap::listed(What::Keys, format!("rows that no check selects, for {keys} with a tombstone"))
            }
        })
    }
}

fn uncovered_gap(keys: &KeyCoverage, gap: fn(What, String) -> Gap) -> Option<Gap> {
    let left = keys.total.saturating_sub(keys.covered + keys.deleted);
    if_any(left, || {
        let (left, total, at) = (count(left), counted(keys.total, "key"), first_of(&keys.uncovered));
        let detail = format!(
            "no check's expected side has a row for {left} of the cohort's {total}, as for the records at {at}"
        );
        gap(What::Keys, detail)
    })
}

fn keyless_gap(keys: &KeyCoverage, is_bound: bool) -> Option<Gap> {
    if_any(keys.records_without_key, || {
        let records = counted(keys.records_without_key, "record");
        let detail = format!("the rows of {records} in which no business key was found");
        if is_bound { Gap::listed(What::Keys, detail) } else { Gap::blocking(What::Keys, detail) }
    })
}

fn partial_check_gap(check: &CheckReport, all: &[&CheckReport], keys: &KeyCoverage) -> Option<Gap> {
    // Checks that share the keys between them each lack the others', with good reason.
    let checks_split_the_keys =
        all.iter().all(|other| other.cohort_keys < Some(keys.covered) || other.columns == check.columns);
    let own = check.cohort_keys.filter(|own| *own > 0 && !check.columns.is_empty())?;
    let lacking = keys.covered.saturating_sub(own);
    if_any(lacking, || {
        let (columns, lacking) = (list_all(&check.columns), counted(lacking, "key"));
        let detail = format!("{columns} for {lacking} that {} lacks, and only another check has", check.name);
        if check.joined_sides.contains("expected") && !checks_split_the_keys {
            Gap::blocking(What::Keys, format!("{detail}: a join in its expected side may have dropped them"))
        } else {
            Gap::listed(What::Keys, detail)
        }
    })
}
