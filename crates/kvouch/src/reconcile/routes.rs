//! `/api/v1/tables`.

use std::collections::BTreeMap;

use axum::extract::{FromRef, Query, State};
use axum::response::Response;
use kvouch_core::Timestamp;
use kvouch_core::finding::Verdict;
use kvouch_core::reconcile::Kind;
use kvouch_engine::jobs::{ReconcileReport, TableReport};
use kvouch_engine::json::{GapJson, not_covered};
use kvouch_engine::runtime::{Snapshot, SnapshotCache};
use schemars::JsonSchema;
use serde::Serialize;

use crate::diff::json::copy_verdict;
use crate::http::list::{Asked, NowQuery, chosen};
use crate::http::{Operation, Problem, RouteState, Routes};

/// A check of a topic against its table, as a server has it.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "WatchedTable")]
struct TableJson<'a> {
    cluster: &'a str,
    /// Its name in the config.
    check: &'a str,
    topic: &'a str,
    group_id: Option<&'a str>,
    /// Null for a query.
    table: Option<&'a str>,
    /// `topic` or `table`.
    truth: &'static str,
    /// `equal`, `different` or `inconclusive`.
    verdict: &'static str,
    reason: String,
    /// The rows that are known to be wrong, by kind.
    wrong: BTreeMap<&'static str, u64>,
    /// Those that differ, by column.
    columns: &'a BTreeMap<String, u64>,
    /// Why the check could not run just now.
    problem: Option<&'a str>,
    /// When the rows of new records were last looked up.
    looked_up_at: Option<Timestamp>,
    /// When the last full pass began.
    full_pass_at: Option<Timestamp>,
    /// The keys of that pass.
    keys: Option<u64>,
    /// What that pass has not covered.
    not_covered: Vec<GapJson>,
    /// The last 500 changes of `wrong`, oldest first.
    history: Vec<PointJson>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "WrongRowsAt")]
struct PointJson {
    at: Timestamp,
    /// By kind.
    wrong: BTreeMap<&'static str, u64>,
}

fn by_name(counts: &BTreeMap<Kind, u64>) -> BTreeMap<&'static str, u64> {
    counts.iter().map(|(kind, rows)| (kind.name(), *rows)).collect()
}

impl<'a> TableJson<'a> {
    fn new(topic: &'a Snapshot<ReconcileReport>, table: &'a TableReport) -> Self {
        let ((verdict, reason), state, pass) = (topic.verdict_on(table), &table.state, table.state.full_pass.as_ref());
        Self {
            cluster: &topic.cluster,
            check: &table.check,
            topic: &topic.topic,
            group_id: table.group.as_deref(),
            table: table.table.as_deref(),
            truth: if table.is_table_the_truth { "table" } else { "topic" },
            verdict: copy_verdict(verdict),
            reason,
            wrong: by_name(&state.wrong.by_kind),
            columns: &state.wrong.by_column,
            problem: state.failure().map(String::as_str),
            looked_up_at: state.looked_up_at,
            full_pass_at: pass.map(|pass| pass.began_at),
            keys: pass.map(|pass| pass.keys),
            not_covered: pass.map(|pass| not_covered(&pass.coverage)).unwrap_or_default(),
            history: state.history.iter().map(|(at, wrong)| PointJson { at: *at, wrong: by_name(wrong) }).collect(),
        }
    }
}

pub fn routes<S: RouteState>() -> Routes<S>
where
    SnapshotCache: FromRef<S>,
{
    let operation = Operation::new("The latest report on each table that is compared with a topic");
    Routes::default().get("/api/v1/tables", tables, operation.query::<NowQuery>().lists::<TableJson<'_>>())
}

async fn tables(State(snapshots): State<SnapshotCache>, query: Asked<NowQuery>) -> Result<Response, Problem> {
    let Query(query) = query?;
    let filter = query.filter(&Verdict::ALL.map(copy_verdict))?;
    let (cluster, topics) = (query.cluster.as_deref(), snapshots.all::<ReconcileReport>(|_| true));
    let swept = chosen(snapshots.clusters(), cluster)?;
    let all = topics.iter().flat_map(|topic| topic.tables.iter().map(|table| TableJson::new(topic, table)));
    let wanted = all.filter(|one| {
        let group = one.group_id.or(query.group.as_ref().map(|_| ""));
        cluster.is_none_or(|name| name == one.cluster) && filter.passes(group, Some(one.topic), &[one.verdict])
    });
    query.answer(&swept, wanted.map(|one| ((one.cluster, one.topic, one.check, 0), one)).collect())
}
