//! The routes about recovery runs.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRef, Path, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use kvouch_core::recovery::replay::Preflight;
use kvouch_core::recovery::{self, ContractFile, DryRun, Outcome, Ruling, Status};
use kvouch_core::words;
use kvouch_engine::recovery::{Checklist, Desk, Ingested, Order, RecoveryError, ReplayOrder, Sealed, Search};
use kvouch_engine::runtime::SnapshotCache;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::decision_json::DecisionJson;
use super::view::Typed;
use crate::http::list::{Asked, NowQuery, chosen, page};
use crate::http::{Operation, Problem, RouteState, Routes, paging};

/// Requests about recovery runs that are worked on at once. Each takes memory.
const DESK_TURNS: usize = 4;
const REPLAY_TURNS: usize = 4;

type Answer<T> = Result<Json<T>, Problem>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunQuery {
    /// Whose decisions count, where the contract does not say.
    group: Option<String>,
    /// Who asks, for the evidence.
    by: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct StatusQuery {
    /// Whose decisions count, where the contract does not say.
    group: Option<String>,
    /// Where a replay has had no decision, ask Kafka what has become of it.
    #[serde(default)]
    weaker_evidence: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DecisionQuery {
    /// Take only this run's decisions, and those that name no run.
    run: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LogQuery {
    /// Text in the event id, reason or owner, in any case; a whole event id that is kept as a hash; partition:offset; or an offset.
    q: Option<String>,
    /// One outcome, such as APPLIED.
    outcome: Option<String>,
    /// From 1 to 1000. The default is 100.
    limit: Option<usize>,
    /// The `next` of the page before. A page of a search in a long log may be empty, and still have a `next`.
    cursor: Option<String>,
}

#[derive(Clone)]
pub struct Recoveries {
    snapshots: SnapshotCache,
    desk_turns: Arc<Semaphore>,
    replay_turns: Arc<Semaphore>,
}

impl Recoveries {
    pub fn new(snapshots: SnapshotCache) -> Self {
        let turns = |most| Arc::new(Semaphore::new(most));
        Self { snapshots, desk_turns: turns(DESK_TURNS), replay_turns: turns(REPLAY_TURNS) }
    }
}

pub fn routes<S: RouteState>() -> Routes<S>
where
    SnapshotCache: FromRef<S>,
    Recoveries: FromRef<S>,
{
    Routes::default()
        .get(
            "/api/v1/recoveries",
            list,
            Operation::new("The recovery runs, as of the last poll").query::<NowQuery>().lists::<Typed<Status>>(),
        )
        .post(
            "/api/v1/dry-runs",
            plan,
            Operation::new("Make a contract's dry run").body::<ContractFile>("A contract").answers::<Typed<DryRun>>(),
        )
        .post(
            "/api/v1/recoveries",
            start,
            Operation::new("Start a run")
                .query::<RunQuery>()
                .body::<ContractFile>("A contract")
                .answers::<Typed<Status>>(),
        )
        .get(
            "/api/v1/recoveries/{run}",
            show,
            Operation::new("How a run stands now").query::<StatusQuery>().answers::<Typed<Status>>(),
        )
        .post(
            "/api/v1/recoveries/{run}/replay",
            replay,
            Operation::new("Make the preflight, and perhaps begin the replay")
                .body::<ReplayOrder>("What may be done")
                .answers::<Typed<Preflight>>(),
        )
        .post(
            "/api/v1/recoveries/{run}/verdict",
            verdict,
            Operation::new("Run its checks, and give a verdict with its evidence")
                .query::<RunQuery>()
                .answers::<Sealed>(),
        )
        .get(
            "/api/v1/recoveries/{run}/evidence",
            evidence,
            Operation::new("The evidence of its last verdict").answers::<Sealed>(),
        )
        .get(
            "/api/v1/recoveries/{run}/checklist",
            checklist,
            Operation::new("How its definition of done stands now. No check is run").answers::<Typed<Checklist>>(),
        )
        .get(
            "/api/v1/recoveries/{run}/decisions",
            log,
            Operation::new("Its decisions, in the order of their records")
                .query::<LogQuery>()
                .lists::<DecisionJson<'_>>(),
        )
        .post(
            "/api/v1/recoveries/{run}/actions",
            act,
            Operation::new("Assign, except, stop, resume or close")
                .body::<Order>("What to do")
                .answers::<Typed<Status>>(),
        )
        .post(
            "/api/v1/decisions",
            decisions,
            Operation::new("Store decisions. The answer names the lines that were rejected")
                .query::<DecisionQuery>()
                .text_body("JSON Lines, or lines of a log")
                .answers::<Typed<Ingested>>(),
        )
}

impl From<RecoveryError> for Problem {
    fn from(error: RecoveryError) -> Self {
        let status = match error {
            RecoveryError::BadInput(_) => StatusCode::BAD_REQUEST,
            RecoveryError::NoSuchRun(_) => StatusCode::NOT_FOUND,
            RecoveryError::Refused(_) => StatusCode::CONFLICT,
            RecoveryError::CouldNotRun(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

fn parsed<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(body)
        .map_err(|error| Problem::bad_request(format!("the body is not what this route takes: {error}")))
}

/// The work goes on although its client has gone.
pub async fn at_desk<T: Send + 'static, F>(
    recoveries: &Recoveries,
    work: impl FnOnce(Arc<Desk>) -> F,
) -> Result<T, Problem>
where
    F: Future<Output = Result<T, RecoveryError>> + Send + 'static,
{
    let unavailable = |why| Problem::new(StatusCode::SERVICE_UNAVAILABLE, why);
    let turn = recoveries.desk_turns.clone().acquire_owned().await;
    let working = work(recoveries.snapshots.desk().ok_or_else(|| unavailable("the server is starting"))?);
    Ok(tokio::spawn(async move { (working.await, turn).0 })
        .await
        .map_err(|_| unavailable("the server is stopping"))??)
}

fn status(object: Status) -> Json<Typed<Status>> {
    Json(Typed { r#type: "status", object })
}

async fn list(State(snapshots): State<SnapshotCache>, query: Asked<NowQuery>) -> Result<Response, Problem> {
    let Query(query) = query?;
    let words = [
        &recovery::State::ALL.map(recovery::State::name)[..],
        &[Ruling::Failed, Ruling::Inconclusive].map(Ruling::name),
    ]
    .concat();
    let (swept, filter) = (chosen(snapshots.clusters(), query.cluster.as_deref())?, query.filter(&words)?);
    let snapshot = snapshots.recoveries().filter(|snapshot| !snapshot.is_stale());
    let snapshot = snapshot.ok_or_else(|| {
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the runs have not been read from the store lately")
    })?;
    let statuses = snapshot.runs.iter().map(|run| &run.status).filter(|one| {
        let words = [one.state.name(), one.verdict.map_or("", Ruling::name)];
        swept.iter().any(|(name, _)| **name == one.cluster)
            && filter.passes(one.group_id.as_deref(), Some(&one.topic), &words)
    });
    query.answer(
        &swept,
        statuses
            .map(|object| ((&*object.cluster, &*object.run_id, "", 0), Typed { r#type: "status", object }))
            .collect(),
    )
}

async fn plan(State(recoveries): State<Recoveries>, body: Bytes) -> Answer<Typed<DryRun>> {
    let ContractFile { recovery_run } = parsed(&body)?;
    let object = at_desk(&recoveries, |desk| async move { desk.plan(recovery_run).await }).await?;
    Ok(Json(Typed { r#type: "plan", object }))
}

async fn start(State(recoveries): State<Recoveries>, query: Asked<RunQuery>, body: Bytes) -> Answer<Typed<Status>> {
    let (ContractFile { recovery_run }, by) = (parsed(&body)?, query?.0.by.unwrap_or("unknown".into()));
    at_desk(&recoveries, |desk| async move { desk.start(recovery_run, &by).await }).await.map(status)
}

async fn show(
    State(recoveries): State<Recoveries>,
    Path(run): Path<String>,
    query: Asked<StatusQuery>,
) -> Answer<Typed<Status>> {
    let Query(StatusQuery { group, weaker_evidence }) = query?;
    let asking = |desk: Arc<Desk>| async move {
        if weaker_evidence { desk.inquire(&run, group).await } else { desk.status(&run, group).await }
    };
    at_desk(&recoveries, asking).await.map(status)
}

/// It answers once the replay has begun.
async fn replay(
    State(recoveries): State<Recoveries>,
    Path(run): Path<String>,
    body: Bytes,
) -> Answer<Typed<Preflight>> {
    let order: ReplayOrder = parsed(&body)?;
    let turn = order.execute.then(|| recoveries.replay_turns.clone().try_acquire_owned()).transpose();
    let turn = turn.map_err(|_| Problem::new(StatusCode::SERVICE_UNAVAILABLE, "too many replays are under way"))?;
    let beginning = |desk: Arc<Desk>| async move {
        let plan = desk.preflight(&run, &order).await?;
        if order.execute && plan.ready {
            let taken = desk.take_up(&plan, &order).await?;
            tokio::spawn(async move {
                if let (Err(error), _) = (desk.drive(taken).await, turn) {
                    tracing::warn!(run, %error, "a replay was interrupted");
                }
            });
        }
        Ok(plan)
    };
    Ok(Json(Typed { r#type: "preflight", object: at_desk(&recoveries, beginning).await? }))
}

async fn verdict(
    State(recoveries): State<Recoveries>,
    Path(run): Path<String>,
    query: Asked<RunQuery>,
) -> Answer<Sealed> {
    let Query(RunQuery { group, by }) = query?;
    at_desk(&recoveries, |desk| async move { desk.verdict(&run, group, by.as_deref().unwrap_or("unknown")).await })
        .await
        .map(Json)
}

async fn evidence(State(recoveries): State<Recoveries>, Path(run): Path<String>) -> Answer<Sealed> {
    let found = at_desk(&recoveries, |desk| async move { desk.evidence(&run).await }).await?;
    found.map(Json).ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "the run has had no verdict"))
}

async fn checklist(State(recoveries): State<Recoveries>, Path(run): Path<String>) -> Answer<Typed<Checklist>> {
    let object = at_desk(&recoveries, |desk| async move { desk.checklist(&run).await }).await?;
    Ok(Json(Typed { r#type: "checklist", object }))
}

async fn log(
    State(recoveries): State<Recoveries>,
    Path(run): Path<String>,
    query: Asked<LogQuery>,
) -> Result<Response, Problem> {
    let Query(query) = query?;
    let outcome = |name: &str| {
        let known = words::list_all(Outcome::ALL.map(Outcome::name));
        Outcome::from_name(name)
            .ok_or_else(|| Problem::bad_request(format!("`outcome` can't be {name:?}: it takes {known}")))
    };
    let search = Search {
        text: query.q.unwrap_or_default(),
        outcome: query.outcome.as_deref().map(outcome).transpose()?,
        after: paging::decode(query.cursor.as_deref())?,
        limit: paging::limit(query.limit)?,
    };
    let found = at_desk(&recoveries, |desk| async move { desk.search(&run, search).await }).await?;
    let mut swept = recoveries.snapshots.clusters();
    swept.retain(|(name, _)| **name == found.cluster);
    let items = found.decisions.iter().filter_map(DecisionJson::new).collect();
    Ok(page(&swept, items, found.next.as_ref().and_then(paging::encode)))
}

async fn act(State(recoveries): State<Recoveries>, Path(run): Path<String>, body: Bytes) -> Answer<Typed<Status>> {
    let order: Order = parsed(&body)?;
    at_desk(&recoveries, |desk| async move { desk.act(&run, order).await }).await.map(status)
}

async fn decisions(
    State(recoveries): State<Recoveries>,
    query: Asked<DecisionQuery>,
    body: Bytes,
) -> Answer<Typed<Ingested>> {
    let Query(DecisionQuery { run }) = query?;
    let object = at_desk(&recoveries, |desk| async move { desk.ingest(body.into(), run.as_deref()).await }).await?;
    Ok(Json(Typed { r#type: "ingest", object }))
}
