//! Searches a run's decision log. The store does not filter, since the two databases disagree on the case of letters.

use kvouch_core::recovery::Outcome;
use kvouch_store::{LogKey, Logged};

use super::Result;
use super::runs::Runs;

const ROWS_AT_ONCE: usize = 2_000;
/// A search that has read this many rows gives what it has, and where to go on.
const MOST_ROWS: usize = 200_000;

pub struct Search {
    /// Empty for all.
    pub text: String,
    pub outcome: Option<Outcome>,
    pub after: Option<LogKey>,
    pub limit: usize,
}

pub struct Matches {
    pub cluster: String,
    pub decisions: Vec<Logged>,
    pub next: Option<LogKey>,
}

pub async fn search(runs: &Runs, id: &str, Search { text, outcome, mut after, limit }: Search) -> Result<Matches> {
    let (started, mut exact_id) = (runs.started(id).await?, text.clone());
    if !text.is_empty() {
        runs.catalogue.secret.hide_event_ids(&started.run, [&mut exact_id].into_iter())?;
    }
    let (lowered, place) = (text.to_lowercase(), place(&text));
    let fits = |row: &Logged| {
        let mut texts = [&row.event_id, &row.reason, &row.owner].into_iter().flatten();
        let is_there = row.record.zip(place).is_some_and(|((partition, offset), (named, at))| {
            offset.get() == at && named.is_none_or(|named| named == partition)
        });
        row.outcome.is_some_and(|own| outcome.is_none_or(|wanted| wanted == own))
            && (text.is_empty()
                || is_there
                || row.event_id.as_ref() == Some(&exact_id)
                || texts.any(|text| text.to_lowercase().contains(&lowered)))
    };
    let mut decisions = Vec::new();
    for _ in 0..MOST_ROWS / ROWS_AT_ONCE {
        let rows = runs.store.logged(started.key, after, ROWS_AT_ONCE).await?;
        after = rows.get(ROWS_AT_ONCE - 1).map(|row| row.key);
        decisions.extend(rows.into_iter().filter(fits));
        if decisions.len() > limit {
            decisions.truncate(limit);
            after = decisions.last().map(|row| row.key);
        }
        if after.is_none() || decisions.len() == limit {
            break;
        }
    }
    // The log has one record's decisions in the order of their digests, which tells a reader nothing.
    for same in decisions.chunk_by_mut(|one, next| one.record == next.record) {
        same.sort_by_key(|row| (row.decided_at.unwrap_or(row.received_at), row.attempt));
    }
    Ok(Matches { cluster: started.run.cluster, decisions, next: after })
}

/// `partition:offset`, or an offset.
fn place(text: &str) -> Option<(Option<i32>, u64)> {
    match text.split_once(':') {
        Some((partition, offset)) => Some((Some(partition.parse().ok()?), offset.parse().ok()?)),
        None => Some((None, text.parse().ok()?)),
    }
}
