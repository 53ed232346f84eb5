//! What a comparison has not covered because of a connector.

use kvouch_core::coverage::{Gap, What, if_any};
use kvouch_core::reconcile::Truth;
use kvouch_core::words::{counted, list_some};

use super::Tally;
use super::log::Log;
use super::pipeline::Pipeline;

const MOST_NAMES: usize = 5;

pub(super) fn of_pipeline(pipeline: &Pipeline, log: &Log, tally: &Tally) -> Vec<Option<Gap>> {
    let (seen, is_captured) = (log.transformed(), pipeline.check.truth == Truth::Table);
    let (changed_since, without_record) = if is_captured { (tally.pending, tally.unverifiable) } else { (0, 0) };
    let never_found = seen.never_found.as_ref().filter(|names| !names.is_empty() && !seen.left_out.is_empty());
    vec![
        pipeline.other_database.as_ref().map(|name| {
            Gap::blocking(What::Rows, format!("the connector writes to the database {name}, and another was read"))
        }),
        (!seen.left_out.is_empty()).then(|| {
            Gap::listed(
                What::Columns,
                format!("{}, which the connector leaves out", list_some(&seen.left_out, MOST_NAMES)),
            )
        }),
        never_found.map(|names| {
            let names = list_some(names, MOST_NAMES);
            Gap::blocking(
                What::Columns,
                format!("the connector is to keep {names}, which no record has: is that misspelt?"),
            )
        }),
        if_any(seen.filtered, || {
            Gap::listed(
                What::Records,
                format!("{} that the connector's Filter drops", counted(seen.filtered, "record")),
            )
        }),
        if_any(seen.ignored_deletes, || {
            let detail = format!(
                "the deletes in {}, which the connector does not apply",
                counted(seen.ignored_deletes, "record")
            );
            // A sink ignores deletes by default, so nobody may have chosen that.
            match pipeline.check.allows_ignored_deletes {
                true => Gap::listed(What::Records, detail),
                false => {
                    Gap::blocking(What::Transforms, format!("{detail}. If that is meant, pass --allow-ignored-deletes"))
                }
            }
        }),
        (!pipeline.other_topics.is_empty()).then(|| {
            Gap::listed(
                What::Topics,
                format!(
                    "{}, which the connector writes to this table too",
                    list_some(&pipeline.other_topics, MOST_NAMES)
                ),
            )
        }),
        (is_captured && seen.is_in_snapshot())
            .then(|| Gap::blocking(What::Snapshot, "the connector's snapshot of the table has not finished")),
        if_any(changed_since, || {
            Gap::listed(
                What::Pending,
                format!("{} that changed after the table was read", counted(tally.pending, "key")),
            )
        }),
        // A lost insert looks just so, and is what this check is for.
        if_any(without_record, || {
            let rows = counted(tally.unverifiable, "row");
            Gap::blocking(
                What::Deleted,
                format!(
                    "{rows} without a record, which the log may have deleted or never had: to leave them out, pass --since"
                ),
            )
        }),
    ]
}
