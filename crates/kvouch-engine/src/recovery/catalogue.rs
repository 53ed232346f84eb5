//! What the config says that a contract may refer to.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use kvouch_core::field::Field;
use kvouch_core::recovery::Contract;
use kvouch_core::recovery::reconcile::Comparison;
use kvouch_core::words;
use kvouch_store::{Database, Parameters, Rows};

use super::{BadInput, CsvFile, Registry, Result, Secret, SignOff};
use crate::runtime::MirrorNames;

pub struct Catalogue {
    /// By topic.
    pub fields: BTreeMap<String, RecordFields>,
    /// By cluster.
    pub registries: BTreeMap<String, Registry>,
    pub selectors: BTreeMap<String, Selector>,
    pub checks: BTreeMap<String, Check>,
    pub mirrors: Vec<MirrorNames>,
    pub usual_deadline: Duration,
    pub secret: Secret,
    pub sign_off: SignOff,
}

#[derive(Debug, Clone, Default)]
pub struct RecordFields {
    pub event_id: Option<Field>,
    pub event_type: Option<Field>,
    pub business_key: Option<Field>,
}

#[derive(Debug, Clone)]
pub struct Query {
    /// The database's, for messages.
    pub name: String,
    pub database: Database,
    pub sql: String,
    pub timeout: Duration,
}

#[derive(Debug, Clone)]
pub enum Rowset {
    Query(Query),
    File(PathBuf),
}

#[derive(Debug, Clone)]
pub struct Selector {
    pub keys: Rowset,
    pub hashed: bool,
}

#[derive(Debug, Clone)]
pub enum CheckKind {
    TwoSides { expected: Rowset, actual: Rowset },
    NoRows { query: Query, coverage: Option<Query> },
}

#[derive(Debug, Clone)]
pub struct Check {
    pub kind: CheckKind,
    pub comparison: Comparison,
    pub settle: Duration,
    /// Each a name, and the values of a key.
    pub exceptions: Vec<(String, Vec<String>)>,
}

impl Query {
    pub async fn read<R: Rows>(&self, parameters: &Parameters, rows: R) -> std::result::Result<R, String> {
        self.database
            .query(&self.sql, parameters, self.timeout, rows)
            .await
            .map_err(|why| format!("database {}: {why}", self.name))
    }
}

impl Rowset {
    /// A file's header is its first line that has all of `header`.
    pub(super) async fn read<R: Rows>(
        &self,
        parameters: &Parameters,
        header: &[String],
        mut rows: R,
    ) -> std::result::Result<R, String> {
        match self {
            Self::Query(query) => query.read(parameters, rows).await,
            Self::File(path) => {
                let file = CsvFile { path: path.clone(), header: header.into(), may_lack_header: false };
                let reading = tokio::task::spawn_blocking(move || file.read(&mut rows).map(|()| rows));
                reading.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
            }
        }
    }
}

fn known(names: Vec<&String>) -> String {
    if names.is_empty() { "none".into() } else { words::list_all(names) }
}

impl Catalogue {
    pub(super) fn has_checks(&self, contract: &Contract) -> Result<()> {
        let Some(name) = contract.own_checks().find(|name| !self.checks.contains_key(*name)) else { return Ok(()) };
        let known = known(self.checks.keys().collect());
        Err(BadInput(format!("the contract's check `{name}` is not built in, and the config's `checks` has {known}")))
    }

    /// Whether it has all that a contract needs.
    pub(super) fn serves(&self, contract: &Contract) -> Result<()> {
        self.has_checks(contract)?;
        let (topic, scope) = (&contract.source.topic, contract.business_scope.as_ref());
        let fields = self.fields.get(topic).cloned().unwrap_or_default();
        let why = if let Some(scope) = scope.filter(|scope| !self.selectors.contains_key(&scope.selector)) {
            format!(
                "the contract's selector is `{}`, and the config's `selectors` has {}",
                scope.selector,
                known(self.selectors.keys().collect())
            )
        } else if !contract.source.event_types.is_empty() && fields.event_type.is_none() {
            format!(
                "the contract has `event_types`, so the config must say where they are, in `topics.{topic}.event_type`"
            )
        } else if scope.is_some() && fields.business_key.is_none() {
            format!(
                "the contract has a `business_scope`, so the config must say where the key is, in `topics.{topic}.business_key`"
            )
        } else {
            return Ok(());
        };
        Err(BadInput(why))
    }
}

pub(super) fn parameters(
    contract: &Contract,
    group: Option<String>,
    started_at: Option<kvouch_core::Timestamp>,
) -> Parameters {
    vec![
        ("recovery_run_id", Some(contract.id.clone())),
        ("topic", Some(contract.source.topic.clone())),
        ("consumer_group", group.or(contract.consumer_group.clone())),
        ("started_at", started_at.map(|at| at.to_string())),
    ]
}
