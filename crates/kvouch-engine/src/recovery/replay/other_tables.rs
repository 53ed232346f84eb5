//! What a repair's copies could do to other tables, and to rows from other topics, of which its own check knows nothing.

use std::collections::BTreeSet;

use kvouch_core::reconcile::Truth;
use kvouch_core::recovery::Hazard;
use kvouch_core::recovery::replay::Concern;
use kvouch_core::words;

use super::setup::ReplaySetup;
use crate::reconcile::topic::TopicCheck;
use crate::recovery::{Check, CheckKind, Result};
use crate::scan::Scanner;

/// `shares_table` says that a connector writes other topics to the run's table too.
pub(super) async fn concerns(setup: &ReplaySetup, shares_table: bool) -> Result<Vec<Concern>> {
    let (run, catalogue) = (&setup.started.run, &setup.runs.catalogue);
    let Some(((_, own), group)) = catalogue.observer(&run.contract)?.zip(run.group()) else { return Ok(Vec::new()) };
    let is_same_table =
        |other: &TopicCheck| other.table.database == own.table.database && other.table.relation == own.table.relation;
    let all = catalogue.checks.iter().filter_map(|(name, Check { kind, comparison, .. })| match kind {
        CheckKind::Topic(other) if other.truth == Truth::Topic => Some((name, other, comparison)),
        _ => None,
    });
    let others = Vec::from_iter(all.clone().filter(|(_, other, _)| other.group == own.group && !is_same_table(other)));
    let writers = all.filter(|(_, other, _)| other.topic != own.topic && is_same_table(other));
    let writers = BTreeSet::from_iter(writers.map(|(_, other, _)| &other.topic));
    let (context, scanner, mut doubled) =
        (setup.runs.check_context(&setup.started, None)?, Scanner::default(), Vec::new());
    for (name, other, comparison) in others.iter().filter(|(_, other, _)| other.topic == own.topic) {
        let around = context.topics.surroundings(other, &scanner, &context.hasher).await?;
        let mapping = Box::pin(other.suggest(comparison, &around)).await;
        doubled.extend(mapping.ok().is_none_or(|mapping| mapping.adds_row_for_copy()).then(|| name.to_string()));
    }
    let doubled = Concern::of_names(
        Hazard::Duplicates,
        doubled,
        ("other table", "of the group may get a second row for each copy"),
    );

    // A sink's config says where each of its topics goes, and so does a check.
    let mut unknown =
        Vec::from_iter(setup.source.group_commits(&group.as_str().into()).await?.into_keys().map(|(topic, _)| topic));
    unknown.retain(|topic| *topic != own.topic && others.iter().all(|(_, other, _)| other.topic != *topic));
    unknown.sort();
    unknown.dedup();
    let elsewhere = match !unknown.is_empty() && (own.connector.is_none() || shares_table) {
        true => Some(format!("group {group} also reads {}", words::list(&unknown))),
        false => (!writers.is_empty()).then(|| format!("the table is also written from {}", words::list(writers))),
    };
    let overwritten = elsewhere.map(|topics| {
        Concern::unknown(Hazard::NewerRecords, format!("{topics}, whose records may have changed the same rows since"))
    });
    Ok(doubled.into_iter().chain(overwritten).collect())
}
