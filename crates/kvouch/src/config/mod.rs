//! `kvouch.yaml`. The comments on its keys become the descriptions in its JSON Schema.

mod address;
mod audit;
mod cluster;
mod load;
mod metrics;
mod mirror;
mod notify;
mod place;
mod recovery;
mod server;
mod sla;
mod topics;
mod value;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

pub use address::{PathPrefix, PublicUrl, USUAL_ADDRESS};
pub use audit::USUAL_RECEIPTS_TOPIC;
pub use cluster::ClusterConfig;
pub use load::{read_text, read_yaml};
pub use metrics::{Compat, Detail};
pub use mirror::{Compare, Mirror, USUAL_GRACE};
pub use place::topic_name;
pub use server::check_tokens;
pub use value::{FromText, Share, ShareName, get};

use self::value::Value;

/// What the output calls a cluster that no config names.
pub const UNNAMED_CLUSTER: &str = "default";

/// The config of kvouch. Every section is optional. `${VAR}` and `${VAR:-default}` in a value are taken from the
/// environment.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(title = "kvouch.yaml")]
pub struct Config {
    #[serde(skip)]
    path: std::path::PathBuf,
    /// The clusters, by the names that --cluster and the output use.
    pub clusters: BTreeMap<String, ClusterConfig>,
    /// What "in time" means, by group and topic. The first match wins.
    pub slas: Vec<sla::Sla>,
    /// Where `serve` keeps its data: a SQLite path, or a postgres:// URL. The default is kvouch.db.
    store: Option<Value<value::Secret>>,
    /// How long history, lag reports and past alerts are kept. The default is 30d.
    pub retention: Option<Value<value::Interval>>,
    /// Where `serve` listens. The default is 127.0.0.1:9380.
    pub listen: Option<Value<std::net::SocketAddr>>,
    /// A path, such as /kvouch, under which `serve` also serves everything.
    pub path_prefix: Option<Value<PathPrefix>>,
    /// Where people reach the web page, with any prefix. Notifications link to it.
    pub public_url: Option<Value<PublicUrl>>,
    /// A name under which several instances of `serve` split the work. It needs a PostgreSQL store.
    pub share: Option<Value<ShareName>>,
    /// The time between the sweeps of `serve`. The default is 15s.
    pub poll_interval: Option<Value<value::Interval>>,
    /// Who may ask `serve`.
    pub auth: server::Auth,
    /// Makes `serve` speak HTTPS.
    tls: Option<server::Tls>,
    /// What /metrics holds.
    pub metrics: metrics::Metrics,
    /// Where `serve` sends alerts. Each receiver whose route fits is sent one.
    notify: Vec<notify::Notify>,
    /// The secret of the hashes that stand in for keys. Without it, one is made and kept in a file beside the store.
    key_hash_secret: Option<Value<value::Secret>>,
    /// Topics with their copies, which `serve` compares continuously.
    pub mirrors: Vec<Mirror>,
    /// Topics whose delivery `serve` audits continuously.
    pub audits: Vec<audit::Audit>,
    /// Where each topic's records keep their fields.
    topics: BTreeMap<String, topics::TopicFields>,
    /// Your own, which are only read: each sqlite:PATH or a postgres:// URL.
    databases: BTreeMap<String, Value<value::Secret>>,
    /// Named sets of business keys, for recovery contracts.
    selectors: BTreeMap<String, recovery::Source>,
    /// Named checks of the state, for recovery contracts.
    checks: BTreeMap<String, recovery::Check>,
    /// What holds for all recovery runs.
    recovery: recovery::Recovery,
}

impl Config {
    pub fn default_cluster_name(&self) -> &str {
        self.clusters.keys().next().filter(|_| self.clusters.len() == 1).map_or(UNNAMED_CLUSTER, String::as_str)
    }
}
