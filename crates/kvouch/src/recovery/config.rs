//! The sections that recovery contracts refer to: `databases`, `selectors`, `checks` and `recovery`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::Text;
use kvouch_core::recovery::BUILT_IN;
use kvouch_engine::diff::MirrorNames;
use kvouch_engine::reconcile::Comparison;
use kvouch_engine::recovery::{self as engine, Catalogue, CheckKind, Secret, SignOff};
use kvouch_sources::Database;
use kvouch_sources::value::Tolerance;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{BaseConfig, Interval, List, Place, Source, Value, filled, get, name_or};
use crate::exit::Failure;

const USUAL_DEADLINE: Duration = Duration::from_secs(24 * 3600);
const USUAL_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Recovery {
    /// How long after its start a run is due, if its contract has no deadline. The default is 24h.
    deadline: Option<Value<Interval>>,
    /// Topics from which `serve` takes decisions.
    decision_topics: Vec<Place>,
    /// Whether `close` needs a second person. Like `signing_key`, it holds for each run that starts under it.
    require_approver: bool,
    /// An Ed25519 private key in PEM, with which `close` signs the evidence. A relative path starts at this file's folder.
    #[serde(deserialize_with = "filled")]
    signing_key: Option<Value<String>>,
    /// How long after its close a run keeps its cohort and decisions. The default is for ever. Its evidence always stays.
    retention: Option<Value<Interval>>,
}

/// Two sides that must agree, or one query that must return no rows.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// The columns that the sides are joined on. The others are compared by name.
    #[serde(default)]
    key: List<String>,
    /// The source of truth.
    expected: Option<Source>,
    /// The state that is checked.
    actual: Option<Source>,
    /// By column: how far apart two amounts or instants may be, as in 0.01 or 2s.
    #[serde(default)]
    tolerance: BTreeMap<String, Value<Tolerance>>,
    /// How long after the last decision mismatches may take to converge.
    settle: Option<Value<Duration>>,
    /// The columns whose values a mismatch may show.
    #[serde(default)]
    reveal: List<String>,
    /// Keys that may differ.
    #[serde(default)]
    exceptions: Vec<Exception>,
    /// One of `databases`, or kvouch for the store.
    database: Option<Value<String>>,
    /// Each row that it returns is a mismatch.
    query: Option<String>,
    /// A query for one count, which shows that `query` looked at something.
    coverage: Option<String>,
    /// How long each query may take. The default is 2m.
    timeout: Option<Value<Interval>>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Exception {
    /// Why, for the evidence.
    name: Value<String>,
    /// A value for each column of the check's key.
    key: Vec<Value<String>>,
}

/// All that recoveries need of the config.
pub struct RecoveryConfig {
    pub base: Arc<BaseConfig>,
    pub selectors: BTreeMap<String, Source>,
    pub checks: BTreeMap<String, Check>,
    pub recovery: Recovery,
    pub mirrors: Vec<MirrorNames>,
}

impl RecoveryConfig {
    pub fn validate(&self) -> Result<(), Failure> {
        self.recovery
            .decision_topics
            .iter()
            .try_for_each(|place| self.base.check_place(&place.cluster, &place.topic))?;
        self.catalogue("").map(drop)
    }

    /// `store` is where the store is.
    pub fn catalogue(&self, store: &str) -> Result<Catalogue, Failure> {
        let selector = |(name, source): (&String, &Source)| {
            let keys = self
                .base
                .rowset(source, Some(store), USUAL_TIMEOUT)
                .map_err(|why| self.base.refuse_in("selector", name, &why))?;
            Ok((name.clone(), engine::Selector { keys, hashed: source.hashed == Some(true) }))
        };
        let check = |(name, check): (&String, &Check)| {
            Ok((name.clone(), self.check(name, check, store).map_err(|why| self.base.refuse_in("check", name, &why))?))
        };
        let registries = self.base.clusters.iter().filter_map(|(name, cluster)| {
            let registry = cluster.registry()?.map_err(|(url, why)| self.base.refuse(url, why));
            Some(registry.map(|registry| (name.clone(), registry)))
        });
        Ok(Catalogue {
            fields: self.base.topics.iter().map(|(topic, fields)| (topic.clone(), fields.all())).collect(),
            registries: registries.collect::<Result<_, Failure>>()?,
            selectors: self.selectors.iter().map(selector).collect::<Result<_, Failure>>()?,
            checks: self.checks.iter().map(check).collect::<Result<_, Failure>>()?,
            mirrors: self.mirrors.clone(),
            usual_deadline: get(&self.recovery.deadline).map_or(USUAL_DEADLINE, |span| span.0),
            secret: self.secret(store)?,
            sign_off: self.sign_off(),
        })
    }

    pub fn secret(&self, store: &str) -> Result<Secret, Failure> {
        let beside_store = match Database::at(store) {
            Ok(Database::Sqlite(path)) => format!("{}.secret", path.display()).into(),
            _ => self.base.beside("kvouch.secret"),
        };
        let given = self.base.key_hash_secret.as_ref().map(|secret| secret.value.reveal().to_owned());
        if given.as_ref().is_some_and(|secret| secret.trim().is_empty()) {
            return Err(Failure::bad_input(format!("{}: `key_hash_secret` is empty", self.base.path.display())));
        }
        Ok(given.map_or(Secret::Kept(beside_store), Secret::Given))
    }

    pub fn sign_off(&self) -> SignOff {
        SignOff {
            requires_approver: self.recovery.require_approver,
            signing_key: self.recovery.signing_key.as_ref().map(|file| self.base.beside(&file.value)),
            retention: get(&self.recovery.retention).map(|span| span.0),
        }
    }

    /// Each topic with its cluster, which is `usual` where the config names none.
    pub fn decision_topics(&self, usual: &str) -> Vec<(Text, Text)> {
        self.recovery
            .decision_topics
            .iter()
            .map(|place| (name_or(&place.cluster, usual), place.topic.value.trim().into()))
            .collect()
    }

    fn check(&self, name: &str, check: &Check, store: &str) -> Result<engine::Check, String> {
        let (timeout, lower) =
            (get(&check.timeout).map_or(USUAL_TIMEOUT, |span| span.0), |name: &String| name.trim().to_lowercase());
        let exception =
            |one: &Exception| (one.name.value.clone(), one.key.iter().map(|part| part.value.clone()).collect());
        let comparison = Comparison {
            key: check.key.0.iter().map(lower).collect(),
            tolerance: check.tolerance.iter().map(|(column, most)| (lower(column), most.value.clone())).collect(),
            reveal: check.reveal.0.iter().map(lower).collect(),
            notations: [&check.expected, &check.actual]
                .map(|side| side.as_ref().map(Source::notation).unwrap_or_default()),
            exceptions: check.exceptions.iter().map(exception).collect(),
        };
        let kind = match check {
            _ if BUILT_IN.contains(&name) => return Err("a built-in check has that name".into()),
            Check {
                expected: Some(expected),
                actual: Some(actual),
                database: None,
                query: None,
                coverage: None,
                ..
            } => {
                let side = |source| self.base.rowset(source, Some(store), timeout);
                let (expected, actual) = (side(expected)?, side(actual)?);
                if comparison.key.is_empty() {
                    return Err("its sides need a `key` to be joined on".into());
                } else if expected.is_same_as(&actual) {
                    return Err("`expected` and `actual` are the same rows, so it could never fail".into());
                }
                CheckKind::TwoSides { expected, actual }
            }
            Check { expected: None, actual: None, database: Some(database), query: Some(sql), .. }
                if check.tolerance.is_empty() =>
            {
                let query = |sql: &String| self.base.query(database, sql, Some(store), timeout);
                CheckKind::NoRows { query: query(sql)?, coverage: check.coverage.as_ref().map(query).transpose()? }
            }
            _ => {
                let either = "`expected` and `actual`, or a `database` and a `query`";
                return Err(format!("give either {either}, and only the keys that go with those"));
            }
        };
        if let Some(odd) =
            check.exceptions.iter().find(|one| one.key.len() != comparison.key.len() || one.key.is_empty())
        {
            return Err(format!(
                "the exception at line {} needs one value for each column of the check's `key`",
                odd.name.line
            ));
        }
        Ok(engine::Check { kind, comparison, settle: get(&check.settle).unwrap_or_default() })
    }
}
