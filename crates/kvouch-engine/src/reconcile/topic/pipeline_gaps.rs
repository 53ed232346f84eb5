//! What a comparison has not covered because of a connector.

use kvouch_core::coverage::{Gap, What, if_any};
use kvouch_core::reconcile::Truth;
use kvouch_core::words::{counted, list_some};

use super::Tally;
use super::log::Log;
use super::pipeline::Pipeline;

const MOST_TOPICS: usize = 5;

pub(super) fn of_pipeline(pipeline: &Pipeline, log: &Log, tally: &Tally) -> Vec<Option<Gap>> {
    let (seen, is_captured) = (log.transformed(), pipeline.check.truth == Truth::Table);
    let when_captured = |count: u64| count * u64::from(is_captured);
    vec![
        if_any(seen.filtered, || {
            Gap::listed(
                What::Records,
                format!("{} that the connector's Filter drops", counted(seen.filtered, "record")),
            )
        }),
        if_any(seen.ignored_deletes, || {
            let detail = format!(
                "{}, which the connector does not apply, so that rows stay",
                counted(seen.ignored_deletes, "delete")
            );
            // A sink ignores deletes by default, so nobody may have chosen that.
            match pipeline.allows_ignored_deletes {
                true => Gap::listed(What::Records, detail),
                false => {
                    Gap::blocking(What::Transforms, format!("{detail}. If that is meant, pass --guess-deletes false"))
                }
            }
        }),
        (!pipeline.other_topics.is_empty()).then(|| {
            Gap::listed(
                What::Topics,
                format!(
                    "{}, which the connector writes to this table too",
                    list_some(&pipeline.other_topics, MOST_TOPICS)
                ),
            )
        }),
        (is_captured && seen.is_in_snapshot())
            .then(|| Gap::blocking(What::Snapshot, "the connector's snapshot of the table has not finished")),
        if_any(when_captured(tally.pending), || {
            Gap::listed(
                What::Pending,
                format!("{} that changed after the table was read", counted(tally.pending, "key")),
            )
        }),
        // A lost insert looks just so, and is what this check is for.
        if_any(when_captured(tally.unverifiable), || {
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
