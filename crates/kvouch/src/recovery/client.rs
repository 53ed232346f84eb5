//! Carries a command out, directly on the store or through a server's API.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::recovery::replay::Preflight;
use kvouch_core::recovery::{Actor, Contract, ContractFile, DryRun, Status};
use kvouch_engine::recovery::{ActionRequest, EvidenceFile, Ingested, Recoveries, RecoveryError, ReplayRequest};
use kvouch_kafka::Cluster;
use kvouch_net::http::client_for;
use kvouch_net::with_causes;
use kvouch_store::Store;
use reqwest::{Method, Response, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::common_args::BackendArgs;
use super::context::Context;
use super::json::{IngestJson, MismatchJson, PlanJson, PreflightJson, StatusJson};
use crate::config::UNNAMED_CLUSTER;
use crate::console::progress::with_progress;
use crate::console::warn;
use crate::exit::Failure;
use crate::http::local_token;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// A little longer than a server lets a request take.
const ANSWER_TIME: Duration = Duration::from_secs(330);

pub enum Client {
    Direct(Box<Recoveries>),
    Server(Server),
}

pub struct Server {
    client: reqwest::Client,
    url: Url,
    token: Option<String>,
}

impl From<RecoveryError> for Failure {
    fn from(error: RecoveryError) -> Self {
        match error {
            RecoveryError::BadInput(_) | RecoveryError::SeveralGroups(_) => Self::bad_input(error),
            RecoveryError::NoSuchRun(_) => {
                Self::bad_input(error).hint("`kvouch recovery status` lists those that have")
            }
            RecoveryError::Refused(_) => Self::refused(error),
            RecoveryError::Damaged { .. } | RecoveryError::CouldNotRun(_) => Self::could_not_run(error),
        }
    }
}

impl Client {
    /// A client for runs that exist.
    pub async fn open(backend: &BackendArgs, context: &Context<'_>) -> Result<Self, Failure> {
        Self::new(backend, context, None).await
    }

    pub async fn for_contract(
        backend: &BackendArgs,
        context: &Context<'_>,
        contract: &Contract,
    ) -> Result<Self, Failure> {
        Self::new(backend, context, Some(contract)).await
    }

    /// A client with the run's cluster, and the config's others. Unless the run's are needed, any may be left out.
    pub async fn for_run(
        backend: &BackendArgs,
        context: &Context<'_>,
        run: &str,
        is_needed: bool,
    ) -> Result<Self, Failure> {
        let client = Self::open(backend, context).await?;
        let Self::Direct(recoveries) = &client else { return Ok(client) };
        let (config, (source, target)) = (context.config()?, recoveries.replays.clusters_of(run).await?);
        if let Some(target) =
            target.as_ref().filter(|name| is_needed && **name != source && !config.base.clusters.contains_key(*name))
        {
            return Err(Failure::bad_input(format!(
                "the contract replays to cluster {target}, which the config lacks"
            )));
        }
        let own = context.flags.named(&config.base, Some(&*source).filter(|name| *name != UNNAMED_CLUSTER));
        let others = config.base.clusters.keys().filter(|name| **name != source);
        let mut clusters = BTreeMap::new();
        for (name, found) in
            others.map(|name| (name, context.flags.configured(&config.base, name))).chain([(&source, own)])
        {
            if found.is_ok() || (is_needed && (*name == source || Some(name) == target.as_ref())) {
                clusters.insert(name.as_str().into(), Arc::new(Cluster::new(found?.settings)));
            }
        }
        let runs = recoveries.runs.clone();
        Ok(Self::Direct(Recoveries::new(runs.store, runs.catalogue, clusters).into()))
    }

    async fn new(backend: &BackendArgs, context: &Context<'_>, contract: Option<&Contract>) -> Result<Self, Failure> {
        if let Some(url) = &backend.server {
            return Server::new(url).map(Self::Server);
        }
        let config = context.config()?;
        let location = backend.store.location(&config.base);
        let target = contract
            .map(|contract| context.flags.named(&config.base, contract.source.cluster.as_deref()))
            .transpose()?;
        // A store that is there may be an earlier release's, and is then migrated.
        if target.is_none() {
            Store::open_existing(&location)
                .await
                .map_err(|error| Failure::from(error).hint("name the store with --store, or a server with --server"))?;
        }
        let clusters = target.into_iter().map(|target| (target.name.into(), Arc::new(Cluster::new(target.settings))));
        let catalogue = config.catalogue(&location)?;
        Ok(Self::Direct(Recoveries::new(Store::open(&location).await?, catalogue, clusters.collect()).into()))
    }

    /// How many bytes of decisions to send at once.
    pub fn batch_bytes(&self) -> usize {
        if matches!(self, Self::Direct(_)) { 4 << 20 } else { 1 << 20 }
    }

    pub async fn plan(&self, recovery_run: Contract) -> Result<DryRun, Failure> {
        let id = recovery_run.id.clone();
        Ok(match self {
            Self::Direct(direct) => with_progress(&id, &direct.scanner, direct.cohorts.plan(recovery_run)).await?,
            Self::Server(server) => {
                server.post::<PlanJson>(&["dry-runs"], &[], ContractFile { recovery_run }).await?.into()
            }
        })
    }

    pub async fn start(&self, recovery_run: Contract, by: &Actor) -> Result<Status, Failure> {
        let id = recovery_run.id.clone();
        Ok(match self {
            Self::Direct(direct) => with_progress(&id, &direct.scanner, direct.cohorts.start(recovery_run, by)).await?,
            Self::Server(server) => {
                server.post::<StatusJson>(&["recoveries"], &[], ContractFile { recovery_run }).await?.into()
            }
        })
    }

    /// A server names only the first rejected lines. With `names_all` it is asked for the rest, which stores nothing twice.
    pub async fn ingest(&self, lines: Vec<u8>, only: Option<&str>, names_all: bool) -> Result<Ingested, Failure> {
        let server = match self {
            Self::Direct(direct) => return Ok(direct.decisions.ingest(lines, only).await?),
            Self::Server(server) => server,
        };
        let send = async |after: Option<String>| {
            let query = [("run", only), ("rejections_after", after.as_deref())];
            server.ask::<IngestJson>(Method::POST, &["decisions"], &query, lines.clone()).await.map(Ingested::from)
        };
        let mut done = send(None).await?;
        let mut last = done.rejections.last().map(|one| one.line);
        while let Some(line) = last.filter(|_| names_all && (done.rejections.len() as u64) < done.rejected) {
            let more = send(Some(line.to_string())).await?.rejections;
            last = more.last().map(|one| one.line);
            done.rejections.extend(more);
        }
        Ok(done)
    }

    /// Kafka is asked only `with_weaker_evidence`.
    pub async fn status(
        &self,
        run: &str,
        group: Option<String>,
        with_weaker_evidence: bool,
    ) -> Result<Status, Failure> {
        Ok(match self {
            Self::Direct(direct) if with_weaker_evidence => {
                direct.replays.status_with_weaker_evidence(run, group).await?
            }
            Self::Direct(direct) => direct.runs.status(run, group).await?,
            Self::Server(server) => {
                let query = [("group", group.as_deref()), ("weaker_evidence", with_weaker_evidence.then_some("true"))];
                server.get::<StatusJson>(&["recoveries", run], &query).await?.into()
            }
        })
    }

    pub async fn runs(&self) -> Result<Vec<Status>, Failure> {
        let mut all = Vec::new();
        match self {
            Self::Direct(direct) => {
                for id in direct.runs.ids().await? {
                    all.extend(
                        direct.runs.status(&id, None).await.inspect_err(|error| warn(&format!("run {id}: {error}"))),
                    );
                }
            }
            Self::Server(server) => {
                let mut cursor = None;
                loop {
                    let page: Page<StatusJson> = server.get(&["recoveries"], &[("cursor", cursor.as_deref())]).await?;
                    all.extend(page.items.into_iter().map(Status::from));
                    let Some(next) = page.next else { break };
                    cursor = Some(next);
                }
            }
        }
        all.sort_by_key(|status| status.started_at);
        Ok(all)
    }

    /// A server also begins the replay, if the request asks for that and the preflight is ready.
    pub async fn preflight(&self, run: &str, request: &ReplayRequest) -> Result<Preflight, Failure> {
        Ok(match self {
            Self::Direct(direct) => {
                with_progress("preflight", &direct.scanner, direct.replays.preflight(run, request)).await?
            }
            Self::Server(server) => {
                server.post::<PreflightJson>(&["recoveries", run, "replay"], &[], request).await?.into()
            }
        })
    }

    pub async fn verdict(&self, run: &str, group: Option<String>, by: &Actor) -> Result<EvidenceFile, Failure> {
        let query = [("group", group.as_deref())];
        match self {
            Self::Direct(direct) => Ok(direct.verdicts.verdict(run, group, by).await?),
            Self::Server(server) => server.ask(Method::POST, &["recoveries", run, "verdict"], &query, Vec::new()).await,
        }
    }

    pub async fn act(&self, run: &str, request: ActionRequest) -> Result<Status, Failure> {
        Ok(match self {
            Self::Direct(direct) => direct.actions.act(run, request).await?,
            Self::Server(server) => {
                server.post::<StatusJson>(&["recoveries", run, "actions"], &[], request).await?.into()
            }
        })
    }

    /// Shows each mismatch as it comes, so that none need be held.
    pub async fn mismatches(
        &self,
        run: &str,
        mut show: impl FnMut(MismatchJson) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut response = match self {
            Self::Direct(direct) => {
                let mut all = MismatchJson::all(direct.runs.mismatches(run).await?);
                return all.try_for_each(|one| show(one.map_err(Failure::could_not_run)?));
            }
            Self::Server(server) => {
                server.send(Method::POST, &["recoveries", run, "mismatches"], &[], Vec::new()).await?
            }
        };
        let mut held = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(silent)? {
            held.extend(chunk);
            let whole = held.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
            for one in serde_json::Deserializer::from_slice(held.drain(..whole).as_slice()).into_iter() {
                show(one.map_err(|_| foreign(StatusCode::OK))?)?;
            }
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Page<T> {
    items: Vec<T>,
    next: Option<String>,
}

type Query<'a> = [(&'a str, Option<&'a str>)];

fn silent(error: reqwest::Error) -> Failure {
    Failure::could_not_run(format!("the server did not answer: {}", with_causes(&error.without_url())))
}

fn foreign(status: StatusCode) -> Failure {
    Failure::could_not_run(format!("the server answered {status}, and not as kvouch does")).hint("check --server")
}

impl Server {
    fn new(url: &str) -> Result<Self, Failure> {
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Failure::bad_input("--server takes a URL such as http://127.0.0.1:9380"))?;
        let builder = client_for(&url).connect_timeout(CONNECT_TIME).timeout(ANSWER_TIME);
        let token = ["KVOUCH_TOKEN", "KVOUCH_WRITE_TOKEN", "KVOUCH_READ_TOKEN"]
            .into_iter()
            .find_map(|name| std::env::var(name).ok())
            .or_else(|| local_token::find(&url));
        Ok(Self { client: builder.build().map_err(Failure::could_not_run)?, url, token })
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &Query<'_>) -> Result<T, Failure> {
        self.ask(Method::GET, path, query, Vec::new()).await
    }

    async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &Query<'_>,
        body: impl Serialize,
    ) -> Result<T, Failure> {
        self.ask(Method::POST, path, query, json!(body).to_string().into()).await
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &Query<'_>,
        body: Vec<u8>,
    ) -> Result<T, Failure> {
        let response = self.send(method, path, query, body).await?;
        let status = response.status();
        serde_json::from_slice(&response.bytes().await.map_err(silent)?).map_err(|_| foreign(status))
    }

    async fn send(&self, method: Method, path: &[&str], query: &Query<'_>, body: Vec<u8>) -> Result<Response, Failure> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .into_iter()
            .for_each(|mut segments| _ = segments.pop_if_empty().extend(["api", "v1"]).extend(path));
        url.query_pairs_mut().extend_pairs(query.iter().filter_map(|(name, value)| Some((name, (*value)?))));
        let mut request = self.client.request(method, url).body(body);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.trim());
        }
        let response = request.send().await.map_err(silent)?;
        let status = response.status();
        // With 422 comes the usual account of a batch of decisions.
        if status.is_success() || status == StatusCode::UNPROCESSABLE_ENTITY {
            return Ok(response);
        }
        let body = serde_json::from_slice::<Value>(&response.bytes().await.map_err(silent)?).unwrap_or_default();
        let said = body["error"].as_str().ok_or_else(|| foreign(status))?.to_owned();
        Err(match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Failure::could_not_run(format!("the server refused: {said}")).hint("set KVOUCH_TOKEN")
            }
            StatusCode::CONFLICT => Failure::refused(said),
            StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND | StatusCode::PAYLOAD_TOO_LARGE => Failure::bad_input(said),
            _ => Failure::could_not_run(said),
        })
    }
}
