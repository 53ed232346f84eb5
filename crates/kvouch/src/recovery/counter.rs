//! Where a command is handed in: at a desk of its own on the store, or at a server's.

use std::sync::Arc;
use std::time::Duration;

use kvouch_core::recovery::{Contract, ContractFile, DryRun, Status};
use kvouch_engine::Clock;
use kvouch_engine::recovery::{Desk, Ingested, Order, RecoveryError, Sealed};
use kvouch_kafka::Cluster;
use kvouch_net::http::client_for;
use kvouch_net::with_causes;
use kvouch_store::Store;
use reqwest::{Client, Method, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::args::Whereabouts;
use super::context::Context;
use crate::config::UNNAMED_CLUSTER;
use crate::console::progress::with_progress;
use crate::console::warn;
use crate::exit::Failure;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// A little longer than a server lets a request take.
const ANSWER_TIME: Duration = Duration::from_secs(330);

pub enum Counter {
    Own(Box<Desk>),
    Server(Server),
}

pub struct Server {
    client: Client,
    url: Url,
    token: Option<String>,
}

impl From<RecoveryError> for Failure {
    fn from(error: RecoveryError) -> Self {
        match error {
            RecoveryError::BadInput(_) => Self::bad_input(error),
            RecoveryError::NoSuchRun(_) => {
                Self::bad_input(error).hint("`kvouch recovery status` lists those that have")
            }
            RecoveryError::Refused(_) => Self::refused(error),
            RecoveryError::CouldNotRun(_) => Self::could_not_run(error),
        }
    }
}

impl Counter {
    /// For runs that exist.
    pub async fn open(place: &Whereabouts, context: &Context<'_>) -> Result<Self, Failure> {
        Self::new(place, context, None).await
    }

    pub async fn for_contract(
        place: &Whereabouts,
        context: &Context<'_>,
        contract: &Contract,
    ) -> Result<Self, Failure> {
        Self::new(place, context, Some(contract)).await
    }

    /// With the clusters that its replay reads and writes. Unless they are needed, one that can't be named is left out.
    pub async fn for_run(
        place: &Whereabouts,
        context: &Context<'_>,
        run: &str,
        is_needed: bool,
    ) -> Result<Self, Failure> {
        let mut counter = Self::open(place, context).await?;
        let Self::Own(desk) = &mut counter else { return Ok(counter) };
        let (config, Some((source, target))) = (context.config()?, desk.replay_clusters(run).await?) else {
            return Ok(counter);
        };
        let mut named = vec![(
            context.flags.named(&config.base, Some(&*source).filter(|name| *name != UNNAMED_CLUSTER)),
            source.clone(),
        )];
        if target != source {
            let absent =
                || Failure::bad_input(format!("the contract replays to cluster {target}, which the config lacks"));
            let known = config.base.clusters.get(&target).ok_or_else(absent);
            named.push((known.and_then(|_| context.flags.configured(&config.base, &target)), target.clone()));
        }
        for (found, name) in named.into_iter().filter(|(found, _)| is_needed || found.is_ok()) {
            desk.clusters.insert(name.into(), Arc::new(Cluster::new(found?.settings)));
        }
        Ok(counter)
    }

    async fn new(place: &Whereabouts, context: &Context<'_>, contract: Option<&Contract>) -> Result<Self, Failure> {
        if let Some(url) = &place.server {
            return Server::new(url).map(Self::Server);
        }
        let config = context.config()?;
        let location = place.store.location(&config.base);
        let target = contract
            .map(|contract| context.flags.named(&config.base, contract.source.cluster.as_deref()))
            .transpose()?;
        // A store that is there may be an earlier release's, and is then migrated.
        if target.is_none() {
            Store::open_existing(&location)
                .await
                .map_err(|error| Failure::from(error).hint("name the store with --store, or a server with --server"))?;
        }
        Ok(Self::Own(Box::new(Desk {
            catalogue: config.catalogue(&location)?,
            store: Store::open(&location).await?,
            clusters: target
                .into_iter()
                .map(|target| (target.name.into(), Arc::new(Cluster::new(target.settings))))
                .collect(),
            scanner: Arc::default(),
        })))
    }

    /// How much to hand in at once.
    pub fn batch_bytes(&self) -> usize {
        if matches!(self, Self::Own(_)) { 4 << 20 } else { 1 << 20 }
    }

    pub async fn plan(&self, recovery_run: Contract) -> Result<DryRun, Failure> {
        match self {
            Self::Own(desk) => {
                Ok(with_progress(&recovery_run.id.clone(), &desk.scanner, desk.plan(recovery_run)).await?)
            }
            Self::Server(server) => server.post(&["dry-runs"], &[], &json!(ContractFile { recovery_run })).await,
        }
    }

    pub async fn start(&self, recovery_run: Contract, by: &str) -> Result<Status, Failure> {
        match self {
            Self::Own(desk) => {
                Ok(with_progress(&recovery_run.id.clone(), &desk.scanner, desk.start(recovery_run, by)).await?)
            }
            Self::Server(server) => {
                server.post(&["recoveries"], &[("by", Some(by))], &json!(ContractFile { recovery_run })).await
            }
        }
    }

    pub async fn ingest(&self, lines: Vec<u8>, only: Option<&str>) -> Result<Ingested, Failure> {
        match self {
            Self::Own(desk) => Ok(desk.ingest(lines, only).await?),
            Self::Server(server) => server.ask(Method::POST, &["decisions"], &[("run", only)], lines).await,
        }
    }

    /// Kafka is asked only `with_weaker_evidence`.
    pub async fn status(
        &self,
        run: &str,
        group: Option<String>,
        with_weaker_evidence: bool,
    ) -> Result<Status, Failure> {
        match self {
            Self::Own(desk) if with_weaker_evidence => Ok(desk.inquire(run, group).await?),
            Self::Own(desk) => Ok(desk.status(run, group).await?),
            Self::Server(server) => {
                let query = [("group", group.as_deref()), ("weaker_evidence", with_weaker_evidence.then_some("true"))];
                server.ask(Method::GET, &["recoveries", run], &query, Vec::new()).await
            }
        }
    }

    pub async fn runs(&self) -> Result<Vec<Status>, Failure> {
        let mut all = Vec::new();
        match self {
            Self::Own(desk) => {
                for id in desk.ids().await? {
                    desk.status(&id, None)
                        .await
                        .map_or_else(|error| warn(&format!("run {id}: {error}")), |status| all.push(status));
                }
            }
            Self::Server(server) => {
                let mut cursor: Option<String> = None;
                loop {
                    let mut page: Value =
                        server.ask(Method::GET, &["recoveries"], &[("cursor", cursor.as_deref())], Vec::new()).await?;
                    all.extend(
                        serde_json::from_value::<Vec<Status>>(page["items"].take()).map_err(Failure::could_not_run)?,
                    );
                    cursor = page["next"].as_str().map(String::from);
                    if cursor.is_none() {
                        break;
                    }
                }
            }
        }
        all.sort_by_key(|status| status.started_at);
        Ok(all)
    }

    pub async fn verdict(&self, run: &str, group: Option<String>, by: &str) -> Result<Sealed, Failure> {
        match self {
            Self::Own(desk) => Ok(desk.verdict(run, group, by).await?),
            Self::Server(server) => {
                server
                    .ask(
                        Method::POST,
                        &["recoveries", run, "verdict"],
                        &[("group", group.as_deref()), ("by", Some(by))],
                        Vec::new(),
                    )
                    .await
            }
        }
    }

    pub async fn act(&self, run: &str, order: Order) -> Result<Status, Failure> {
        match self {
            Self::Own(desk) => Ok(desk.act(run, order).await?),
            Self::Server(server) => server.post(&["recoveries", run, "actions"], &[], &json!(order)).await,
        }
    }

    pub async fn is_watched(&self, cluster: &str) -> Result<bool, Failure> {
        match self {
            Self::Own(desk) => Ok(desk.store.is_watched(cluster, Clock::default().now()).await?),
            Self::Server(server) => {
                let page: Value = server.ask(Method::GET, &["clusters"], &[], Vec::new()).await?;
                Ok(page["items"].as_array().into_iter().flatten().any(|one| one["cluster"] == cluster))
            }
        }
    }
}

type Query<'a> = [(&'a str, Option<&'a str>)];

impl Server {
    fn new(url: &str) -> Result<Self, Failure> {
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Failure::bad_input("--server takes a URL such as http://127.0.0.1:9380"))?;
        let builder = client_for(&url).connect_timeout(CONNECT_TIME).timeout(ANSWER_TIME);
        let token = ["KVOUCH_TOKEN", "KVOUCH_WRITE_TOKEN", "KVOUCH_READ_TOKEN"]
            .into_iter()
            .find_map(|name| std::env::var(name).ok());
        Ok(Self { client: builder.build().map_err(Failure::could_not_run)?, url, token })
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &Query<'_>,
        body: &Value,
    ) -> Result<T, Failure> {
        self.ask(Method::POST, path, query, body.to_string().into()).await
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &Query<'_>,
        body: Vec<u8>,
    ) -> Result<T, Failure> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .into_iter()
            .for_each(|mut segments| _ = segments.pop_if_empty().extend(["api", "v1"]).extend(path));
        url.query_pairs_mut().extend_pairs(query.iter().filter_map(|(name, value)| Some((name, (*value)?))));
        let mut request = self.client.request(method, url).body(body);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.trim());
        }
        let silent = |error: reqwest::Error| {
            Failure::could_not_run(format!("the server did not answer: {}", with_causes(&error.without_url())))
        };
        let response = request.send().await.map_err(silent)?;
        let (status, body) = (response.status(), response.bytes().await.map_err(silent)?);
        let foreign = || {
            Failure::could_not_run(format!("the server answered {status}, and not as kvouch does"))
                .hint("check --server")
        };
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(|_| foreign());
        }
        let said = serde_json::from_slice::<Value>(&body)
            .ok()
            .and_then(|body| body["error"].as_str().map(String::from))
            .ok_or_else(foreign)?;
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
