//! Runs by observation, whose records get their outcomes from a check of the source against its table.

use std::time::Duration;

use kvouch_core::coverage::What;
use kvouch_core::reconcile::{Kind, Mode, Truth};
use kvouch_core::recovery::{Contract, Mismatch, Records, Stamping};
use tokio::time::{Instant, sleep};

use super::check_definition::change;
use super::runs::{Runs, Started};
use super::unread_copies::unread_copies;
use super::{BadInput, Catalogue, Check, CheckKind, CouldNotRun, Refused, Result};
use crate::reconcile::topic::{Finding, Origin, Remedy, Repair, Surroundings, TopicCheck};
use crate::scan::Scanner;

/// Kafka Connect commits once a minute.
const COMMIT_TIME: Duration = Duration::from_secs(75);
const BETWEEN_COMMIT_READS: Duration = Duration::from_millis(250);

/// The table as it is now.
pub(super) struct Observation {
    /// The cohort's records that the log still has.
    pub retained: Records,
    pub repair: Repair,
    /// Whether a row holds its key's last record.
    pub keeps_latest: bool,
    pub may_erase_by_key: bool,
    /// Whether a connector writes other topics to the table too.
    pub shares_table: bool,
}

/// Whether the row is wrong in another way than at the start, so that somebody has written or deleted it since.
fn has_changed(finding: &Finding, at_start: &[Mismatch]) -> bool {
    let kind = finding.kind.name();
    match at_start.iter().find(|before| before.key_hash == finding.key_hash) {
        Some(before) => before.kind != kind || finding.columns.iter().any(|column| !before.columns.contains(column)),
        // The examples begin with the missing rows, so they have all of those if they have any other.
        None => finding.kind == Kind::Missing && at_start.iter().any(|before| before.kind != kind),
    }
}

impl Catalogue {
    /// None for a run that takes decisions.
    pub(super) fn observer(&self, contract: &Contract) -> Result<Option<(&Check, &TopicCheck)>> {
        let Some(name) = contract.observer() else { return Ok(None) };
        self.has_checks(contract)?;
        match self.checks.get(name).map(|check| (check, &check.kind)) {
            Some((check, CheckKind::Topic(own)))
                if *own.topic == *contract.source.topic && own.truth == Truth::Topic =>
            {
                Ok(Some((check, own)))
            }
            _ => Err(BadInput(format!(
                "`reconciliation.observed_by` must name a check that compares {} with the table that is written from it",
                contract.source.topic
            ))),
        }
    }
}

impl Runs {
    /// None for a run that takes decisions.
    pub(super) async fn observe(&self, started: &Started) -> Result<Option<Observation>> {
        let (run, name) = (&started.run, started.run.contract.observer().unwrap_or_default());
        let Some((check, own)) = self.catalogue.observer(&run.contract)? else { return Ok(None) };
        let definition = self.catalogue.definition(name, check)?;
        if let Some(what) = run.definition_of(name).and_then(|frozen| change(frozen, &definition)) {
            let amend = format!("kvouch recovery amend {} --check {name} --note WHY", run.contract.id);
            return Err(Refused(format!(
                "check {name} has changed since the start ({what}): undo that, or run `{amend}`"
            )));
        }
        let (mut context, scanner) = (self.check_context(started, None)?, Scanner::default());
        context.topics.cohort = self.cohort(started.key).await?.all();
        let excepted = run.exceptions.iter().filter(|one| one.check == name);
        let around = Surroundings {
            exceptions: excepted.map(|one| (one.key_hash.clone(), one.name.clone())).collect(),
            ..context.topics.surroundings(own, &scanner, &context.hasher).await?
        };
        let failed = |why: String| CouldNotRun(format!("check {name}: {why}"));
        let reconciled =
            Box::pin(own.reconcile(&check.comparison, &around)).await.map_err(|error| failed(error.to_string()))?;
        reconciled
            .allows_replay(self.catalogue.has_business_key(&own.topic))
            .map_err(|why| Refused(why.to_string()))?;
        let stamping = run.contract.replay.as_ref().and_then(|replay| replay.timestamp);
        if reconciled.mapping.reads(&Origin::Timestamp) && stamping != Some(Stamping::Original) {
            return Err(Refused(
                "the table keeps each record's timestamp, so the contract needs `replay.timestamp: original`".into(),
            ));
        }
        let shares_table = reconciled.coverage.gaps().iter().any(|gap| gap.what == What::Topics);
        let mut repair = Repair::default();
        let first = run.verdicts.first().and_then(|first| first.checks.iter().find(|one| one.name == name));
        let at_start = first.map_or(&[][..], |first| &first.examples);
        for mut finding in reconciled.findings {
            let is_of_cohort =
                finding.record.is_some_and(|(partition, offset)| context.topics.cohort.contains(partition, offset));
            if is_of_cohort && has_changed(&finding, at_start) {
                finding.remedy = Remedy::ByHand;
            }
            repair.add(&finding);
        }
        reconciled.spill.check().map_err(|error| failed(error.to_string()))?;
        let (keeps_latest, may_erase_by_key) = (reconciled.mapping.mode == Mode::Latest, reconciled.may_erase_by_key);
        Ok(Some(Observation {
            retained: reconciled.tally.retained,
            repair,
            keeps_latest,
            may_erase_by_key,
            shares_table,
        }))
    }

    /// Gives the group of a run by observation the time of one commit. A verdict says what is left after that.
    pub(super) async fn wait_for_copies(&self, started: &Started) -> Result<()> {
        let (group, give_up) = (started.run.group().map(String::as_str), Instant::now() + COMMIT_TIME);
        while started.run.contract.observer().is_some()
            && unread_copies(self, started, group).await? > Some(0)
            && Instant::now() < give_up
        {
            sleep(BETWEEN_COMMIT_READS).await;
        }
        Ok(())
    }
}
