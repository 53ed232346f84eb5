//! `kvouch.yaml`. The comments on its keys become the descriptions in its JSON Schema.

use std::collections::BTreeMap;
use std::mem::take;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::audit::config::{Audit, check_audits};
use crate::config::{
    BaseConfig, ClusterConfig, Interval, Secret, ShareName, Source, TopicFields, Value, get, read_yaml,
};
use crate::diff::config::{Mirror, check_mirrors};
use crate::exit::Failure;
use crate::flags::connect::ConnectArgs;
use crate::http::address::{PathPrefix, PublicUrl, USUAL_ADDRESS};
use crate::http::config::{Auth, Tls};
use crate::lag::config::Slas;
use crate::metrics::config::Metrics;
use crate::notify::config::Notify;
use crate::reconcile::config::Check;
use crate::recovery::config::{Recovery, RecoveryConfig};

/// The config of kvouch. Every section is optional.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(title = "kvouch.yaml")]
pub struct Config {
    #[serde(skip)]
    pub base: Arc<BaseConfig>,
    /// The clusters, by the names that --cluster and the output use.
    clusters: BTreeMap<String, ClusterConfig>,
    /// What "in time" means, by group and topic. The first match wins.
    pub slas: Slas,
    /// Where `serve` keeps its data: a SQLite path, or a postgres:// URL. The default is kvouch.db.
    store: Option<Value<Secret>>,
    /// How long history, lag reports and past alerts are kept. The default is 30d.
    pub retention: Option<Value<Interval>>,
    /// Where `serve` listens. The default is 127.0.0.1:9380.
    pub listen: Option<Value<SocketAddr>>,
    /// A path, such as /kvouch, under which `serve` also serves everything.
    pub path_prefix: Option<Value<PathPrefix>>,
    /// Where people reach the web page, with any prefix. Notifications link to it.
    pub public_url: Option<Value<PublicUrl>>,
    /// A name under which several instances of `serve` split the work. It needs a PostgreSQL store.
    pub share: Option<Value<ShareName>>,
    /// The time between the sweeps of `serve`. The default is 15s, or a twelfth of the shortest SLA if that is less. It is never longer than a quarter of that SLA, or than any `stall_after` you set.
    pub poll_interval: Option<Value<Interval>>,
    /// Who may ask `serve`.
    pub auth: Auth,
    /// Makes `serve` speak HTTPS.
    tls: Option<Tls>,
    /// What /metrics holds.
    pub metrics: Metrics,
    /// Where `serve` sends alerts. Each receiver whose route fits is sent one. Write `[]` to have none.
    notify: Option<Vec<Notify>>,
    /// Lets `serve` take up a config that has lost a cluster's last pager, which is otherwise refused as a slip.
    pub allow_no_pager: bool,
    /// The secret of the hashes that stand in for keys. Without it, one is made and kept in a file beside the store.
    key_hash_secret: Option<Value<Secret>>,
    /// Topics with their copies, which `serve` compares continuously.
    pub mirrors: Vec<Mirror>,
    /// Topics whose delivery `serve` audits continuously.
    pub audits: Vec<Audit>,
    /// Where each topic's records keep their fields.
    topics: BTreeMap<String, TopicFields>,
    /// Your own, which are only read: each sqlite:PATH or a postgres:// or mysql:// URL.
    databases: BTreeMap<String, Value<Secret>>,
    /// Named sets of business keys, for recovery contracts.
    selectors: BTreeMap<String, Source>,
    /// Named checks of the state, for `reconcile` and for recovery contracts. `serve` runs those that have a topic.
    pub checks: BTreeMap<String, Check>,
    /// What holds for all recovery runs.
    recovery: Recovery,
}

impl Config {
    /// An empty config, where the flags name no file.
    pub fn from_flags(flags: &ConnectArgs) -> Result<Self, Failure> {
        flags.config_path().map_or_else(|| Ok(Self::default()), Self::load)
    }

    pub fn load(path: &Path) -> Result<Self, Failure> {
        let mut config: Self = read_yaml(path)?.unwrap_or_default();
        config.base = Arc::new(BaseConfig {
            path: path.into(),
            clusters: take(&mut config.clusters),
            topics: take(&mut config.topics),
            databases: take(&mut config.databases),
            store: config.store.take(),
            key_hash_secret: config.key_hash_secret.take(),
        });
        config.base.check_databases()?;
        config.slas.check(&config.base)?;
        check_mirrors(&config.mirrors, &config.base)?;
        check_audits(&config.audits, &config.base)?;
        config.recovery().validate()?;
        Ok(config)
    }

    pub fn notify(&self) -> &[Notify] {
        self.notify.as_deref().unwrap_or_default()
    }

    /// Unlike an empty list, this may be a mistake, such as a file that is cut short.
    pub fn omits_notify(&self) -> bool {
        self.notify.is_none()
    }

    pub fn recovery(&self) -> RecoveryConfig {
        RecoveryConfig {
            base: self.base.clone(),
            selectors: self.selectors.clone(),
            checks: self.checks.clone(),
            recovery: self.recovery.clone(),
            mirrors: self.mirrors.iter().map(|mirror| mirror.names(self.base.default_cluster_name())).collect(),
        }
    }

    pub fn tls_files(&self) -> Option<(PathBuf, PathBuf)> {
        self.tls.as_ref().map(|tls| (self.base.beside(&tls.cert_file.value), self.base.beside(&tls.key_file.value)))
    }

    /// The web page's address, for a server that has this config and no flags.
    pub fn page_url(&self) -> PublicUrl {
        let (listen, prefix) = (get(&self.listen).unwrap_or(USUAL_ADDRESS), get(&self.path_prefix).unwrap_or_default());
        get(&self.public_url).unwrap_or_else(|| PublicUrl::guessed(listen, self.tls.is_some(), &prefix))
    }
}
