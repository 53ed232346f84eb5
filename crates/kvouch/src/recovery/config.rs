//! The sections that recovery contracts refer to: `databases`, `selectors`, `checks` and `recovery`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::Text;
use kvouch_engine::diff::MirrorNames;
use kvouch_engine::recovery::{self as engine, Catalogue, Secret, SignOff};
use kvouch_sources::Database;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{BaseConfig, Interval, Place, Source, Value, filled, get, name_or};
use crate::exit::Failure;
use crate::reconcile::config::{Check, USUAL_TIMEOUT};

const USUAL_DEADLINE: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Recovery {
    /// How long after its start a run is due, if its contract has no deadline. The default is 24h.
    deadline: Option<Value<Interval>>,
    /// Topics from which `serve` takes decisions.
    decision_topics: Vec<Place>,
    /// Whether `close` needs a second person. Like `signing_key`, it holds for each run that starts under it.
    require_approver: bool,
    /// An Ed25519 private key in PEM, with which `close` and `--evidence` sign. A relative path starts at this file's folder.
    #[serde(deserialize_with = "filled")]
    signing_key: Option<Value<String>>,
    /// How long after its close a run keeps its cohort and decisions. The default is for ever. Its evidence always stays.
    retention: Option<Value<Interval>>,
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
            Ok((
                name.clone(),
                check.build(name, &self.base, store).map_err(|why| self.base.refuse_in("check", name, &why))?,
            ))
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
}
