//! The routes about recovery runs.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{FromRef, Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use kvouch_core::recovery::{self, Actor, ContractFile, Outcome, Ruling, Status};
use kvouch_core::words;
use kvouch_engine::recovery::{ActionRequest, EvidenceFile, Recoveries, RecoveryError, ReplayRequest, Search, search};
use kvouch_engine::runtime::SnapshotCache;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::decision_json::DecisionJson;
use super::json::{ChecklistJson, IngestJson, MismatchJson, PlanJson, PreflightJson, StatusJson, Typed};
use crate::http::list::{Asked, NowQuery, chosen, page};
use crate::http::{Operation, Problem, RouteState, Routes, paging};

/// Requests about recovery runs that are worked on at once. Each takes memory.
const REQUESTS_AT_ONCE: usize = 4;
/// The answer to a body of short, bad lines would otherwise be many times as long as the body.
const MOST_REJECTIONS: usize = 1000;

type Api = State<RecoveryApi>;
/// The name of the token with which a write was let through.
type By = Extension<Actor>;
type Answer<T> = Result<Json<T>, Problem>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunQuery {
    /// Whose decisions count, where the contract does not say.
    group: Option<String>,
    /// It is passed over: the evidence has the name of the request's token.
    #[serde(rename = "by")]
    _by: Option<String>,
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
    /// Name only the rejected lines after this one. To send the same body again stores nothing twice.
    rejections_after: Option<u64>,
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

/// The state of the routes that work on runs.
#[derive(Clone)]
pub struct RecoveryApi {
    snapshots: SnapshotCache,
    recoveries: Recoveries,
    turns: Arc<Semaphore>,
}

impl RecoveryApi {
    pub fn new(snapshots: SnapshotCache, recoveries: Recoveries) -> Self {
        Self { snapshots, recoveries, turns: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)) }
    }

    /// The same routes under a new config. The requests that are under way keep their turns.
    pub fn with(&self, recoveries: Recoveries) -> Self {
        Self { recoveries, ..self.clone() }
    }

    /// The work goes on although its client has gone.
    pub async fn run<T: Send + 'static, F>(&self, work: impl FnOnce(Recoveries) -> F) -> Result<T, Problem>
    where
        F: Future<Output = Result<T, RecoveryError>> + Send + 'static,
    {
        let unavailable = |why| Problem::new(StatusCode::SERVICE_UNAVAILABLE, why);
        let turn = self.turns.clone().acquire_owned().await;
        let working = work(self.recoveries.clone());
        let done = tokio::spawn(async move { (working.await, turn).0 }).await;
        Ok(done.map_err(|_| unavailable("the server is stopping"))??)
    }
}

pub fn routes<S: RouteState>() -> Routes<S>
where
    SnapshotCache: FromRef<S>,
    RecoveryApi: FromRef<S>,
{
    Routes::default()
        .get(
            "/api/v1/recoveries",
            list,
            Operation::new("The recovery runs, as of the last poll").query::<NowQuery>().lists::<Typed<StatusJson>>(),
        )
        .post(
            "/api/v1/dry-runs",
            plan,
            Operation::new("Make a contract's dry run").body::<ContractFile>("A contract").answers::<Typed<PlanJson>>(),
        )
        .post(
            "/api/v1/recoveries",
            start,
            Operation::new("Start a run")
                .query::<RunQuery>()
                .body::<ContractFile>("A contract")
                .answers::<Typed<StatusJson>>(),
        )
        .get(
            "/api/v1/recoveries/{run}",
            show,
            Operation::new("How a run stands now").query::<StatusQuery>().answers::<Typed<StatusJson>>(),
        )
        .post(
            "/api/v1/recoveries/{run}/replay",
            replay,
            Operation::new("Make the preflight, and perhaps begin the replay")
                .body::<ReplayRequest>("What may be done")
                .answers::<Typed<PreflightJson>>(),
        )
        .post(
            "/api/v1/recoveries/{run}/verdict",
            verdict,
            Operation::new("Run its checks, and give a verdict with its evidence")
                .query::<RunQuery>()
                .answers::<EvidenceFile>(),
        )
        .post(
            "/api/v1/recoveries/{run}/mismatches",
            mismatches,
            Operation::new("Run its checks, and give every mismatch as a line of JSON").answers_text(),
        )
        .get(
            "/api/v1/recoveries/{run}/evidence",
            evidence,
            Operation::new("The evidence of its last verdict").answers::<EvidenceFile>(),
        )
        .get(
            "/api/v1/recoveries/{run}/checklist",
            checklist,
            Operation::new("How its definition of done stands now. No check is run").answers::<Typed<ChecklistJson>>(),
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
            Operation::new("Assign, except, waive, amend, approve, stop, resume or close")
                .body::<ActionRequest>("What to do")
                .answers::<Typed<StatusJson>>(),
        )
        .post(
            "/api/v1/decisions",
            decisions,
            Operation::new("Store decisions. The answer names the first lines that were rejected")
                .query::<DecisionQuery>()
                .text_body("JSON Lines, or lines of a log")
                .answers::<Typed<IngestJson>>()
                .status("422", "No decision was taken. The answer is the same object"),
        )
}

impl From<RecoveryError> for Problem {
    fn from(error: RecoveryError) -> Self {
        let status = match error {
            RecoveryError::BadInput(_) | RecoveryError::SeveralGroups(_) => StatusCode::BAD_REQUEST,
            RecoveryError::NoSuchRun(_) => StatusCode::NOT_FOUND,
            RecoveryError::Refused(_) => StatusCode::CONFLICT,
            RecoveryError::Damaged { .. } | RecoveryError::CouldNotRun(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

fn parsed<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(body)
        .map_err(|error| Problem::bad_request(format!("the body is not what this route takes: {error}")))
}

fn typed<T>(r#type: &'static str, object: impl Into<T>) -> Answer<Typed<T>> {
    Ok(Json(Typed { r#type, object: object.into() }))
}

async fn list(State(snapshots): State<SnapshotCache>, query: Asked<NowQuery>) -> Result<Response, Problem> {
    let Query(query) = query?;
    let words = [
        &recovery::State::ALL.map(recovery::State::name)[..],
        &[Ruling::Failed, Ruling::Inconclusive].map(Ruling::name),
    ]
    .concat();
    let (swept, filter) = (chosen(snapshots.clusters(), query.cluster.as_deref())?, query.filter(&words)?);
    let snapshot = snapshots.recoveries(|_| true);
    let snapshot = snapshot.ok_or_else(|| {
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the runs have not been read from the store lately")
    })?;
    let statuses = snapshot.runs.iter().filter(|run| !run.is_unknown()).map(|run| &run.status).filter(|one| {
        let words = [one.state.name(), one.verdict.map_or("", Ruling::name)];
        swept.iter().any(|(name, _)| **name == one.cluster)
            && filter.passes(one.group_id.as_deref(), Some(&one.topic), &words)
    });
    let json = |status: &Status| Typed { r#type: "status", object: StatusJson::from(status.clone()) };
    query.answer(&swept, statuses.map(|one| ((&*one.cluster, &*one.run_id, "", 0), json(one))).collect())
}

async fn plan(State(api): Api, body: Bytes) -> Answer<Typed<PlanJson>> {
    let ContractFile { recovery_run } = parsed(&body)?;
    typed("plan", api.run(|recoveries| async move { recoveries.cohorts.plan(recovery_run).await }).await?)
}

async fn start(State(api): Api, Extension(by): By, query: Asked<RunQuery>, body: Bytes) -> Answer<Typed<StatusJson>> {
    let (ContractFile { recovery_run }, _) = (parsed(&body)?, query?);
    typed("status", api.run(|recoveries| async move { recoveries.cohorts.start(recovery_run, &by).await }).await?)
}

async fn show(State(api): Api, Path(run): Path<String>, query: Asked<StatusQuery>) -> Answer<Typed<StatusJson>> {
    let Query(StatusQuery { group, weaker_evidence }) = query?;
    let asking = |Recoveries { runs, replays, .. }| async move {
        if weaker_evidence {
            replays.status_with_weaker_evidence(&run, group).await
        } else {
            runs.status(&run, group).await
        }
    };
    typed("status", api.run(asking).await?)
}

async fn replay(
    State(api): Api,
    Extension(by): By,
    Path(run): Path<String>,
    body: Bytes,
) -> Answer<Typed<PreflightJson>> {
    let request = ReplayRequest { by, ..parsed(&body)? };
    typed(
        "preflight",
        api.run(|recoveries| async move { recoveries.replays.start_on_server(&run, request).await }).await?,
    )
}

async fn verdict(
    State(api): Api,
    Extension(by): By,
    Path(run): Path<String>,
    query: Asked<RunQuery>,
) -> Answer<EvidenceFile> {
    let Query(RunQuery { group, .. }) = query?;
    api.run(|recoveries| async move { recoveries.verdicts.verdict(&run, group, &by).await }).await.map(Json)
}

async fn evidence(State(api): Api, Path(run): Path<String>) -> Answer<EvidenceFile> {
    let found = api.run(|recoveries| async move { recoveries.runs.evidence(&run).await }).await?;
    found.map(Json).ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "the run has had no verdict"))
}

async fn checklist(State(api): Api, Path(run): Path<String>) -> Answer<Typed<ChecklistJson>> {
    typed("checklist", api.run(|recoveries| async move { recoveries.verdicts.checklist(&run).await }).await?)
}

async fn log(State(api): Api, Path(run): Path<String>, query: Asked<LogQuery>) -> Result<Response, Problem> {
    let Query(query) = query?;
    let outcome = |name: &str| {
        let known = words::list_all(Outcome::ALL.map(Outcome::name));
        Outcome::from_name(name)
            .ok_or_else(|| Problem::bad_request(format!("`outcome` can't be {name:?}: it takes {known}")))
    };
    let wanted = Search {
        text: query.q.unwrap_or_default(),
        outcome: query.outcome.as_deref().map(outcome).transpose()?,
        after: paging::decode(query.cursor.as_deref())?,
        limit: paging::limit(query.limit)?,
    };
    let found = api.run(|recoveries| async move { search(&recoveries.runs, &run, wanted).await }).await?;
    let mut swept = api.snapshots.clusters();
    swept.retain(|(name, _)| **name == found.cluster);
    let items = found.decisions.iter().filter_map(DecisionJson::new).collect();
    Ok(page(&swept, items, found.next.as_ref().and_then(paging::encode)))
}

async fn mismatches(State(api): Api, Path(run): Path<String>) -> Result<Response, Problem> {
    let found = api.run(|recoveries| async move { recoveries.runs.mismatches(&run).await }).await?;
    let line = |object| serde_json::to_string(&Typed { r#type: "mismatch", object }).unwrap_or_default() + "\n";
    let lines = futures_util::stream::iter(MismatchJson::all(found).map(move |one| one.map(line)));
    Ok(([(header::CONTENT_TYPE, "application/jsonl")], Body::from_stream(lines)).into_response())
}

async fn act(State(api): Api, Extension(by): By, Path(run): Path<String>, body: Bytes) -> Answer<Typed<StatusJson>> {
    let request = ActionRequest { by, ..parsed(&body)? };
    typed("status", api.run(|recoveries| async move { recoveries.actions.act(&run, request).await }).await?)
}

async fn decisions(State(api): Api, query: Asked<DecisionQuery>, body: Bytes) -> Result<Response, Problem> {
    let Query(DecisionQuery { run, rejections_after }) = query?;
    let mut done =
        api.run(|recoveries| async move { recoveries.decisions.ingest(body.into(), run.as_deref()).await }).await?;
    done.rejections.retain(|one| Some(one.line) > rejections_after);
    done.rejections.truncate(MOST_REJECTIONS);
    let status = if done.accepted + done.repeated > 0 { StatusCode::OK } else { StatusCode::UNPROCESSABLE_ENTITY };
    Ok((status, typed::<IngestJson>("ingest", done)?).into_response())
}
