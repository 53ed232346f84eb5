//! What the config says that a contract may refer to.

use std::collections::BTreeMap;
use std::time::Duration;

use kvouch_core::recovery::Contract;
use kvouch_core::{Timestamp, words};
use kvouch_sources::{Parameters, Query, RecordFields, Registry, Rowset};

use super::{BadInput, Result, Secret, SignOff};
use crate::diff::MirrorNames;
use crate::reconcile::Comparison;
use crate::reconcile::topic::TopicCheck;

/// The name of the database that is the store.
pub const STORE: &str = "kvouch";
pub(super) const RUN_PARAMETER: &str = "recovery_run_id";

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

#[derive(Debug, Clone)]
pub struct Selector {
    pub keys: Rowset,
    pub hashed: bool,
}

#[derive(Debug, Clone)]
pub enum CheckKind {
    TwoSides { expected: Rowset, actual: Rowset },
    NoRows { query: Query, coverage: Option<Query> },
    Topic(Box<TopicCheck>),
}

#[derive(Debug, Clone)]
pub struct Check {
    pub kind: CheckKind,
    pub comparison: Comparison,
    pub settle: Duration,
}

fn known(names: Vec<&String>) -> String {
    if names.is_empty() { "none".into() } else { words::list_all(names) }
}

impl Catalogue {
    /// No two records share an event's id, so that is none.
    pub fn has_business_key(&self, topic: &str) -> bool {
        self.fields
            .get(topic)
            .is_some_and(|fields| fields.business_key.is_some() && fields.business_key != fields.event_id)
    }

    pub(super) fn has_checks(&self, contract: &Contract) -> Result<()> {
        let Some(name) = contract.own_checks().find(|name| !self.checks.contains_key(*name)) else { return Ok(()) };
        let known = known(self.checks.keys().collect());
        Err(BadInput(format!("the contract's check `{name}` is not built in, and the config's `checks` has {known}")))
    }

    /// Fails unless the config has all that the contract needs.
    pub(super) fn serves(&self, contract: &Contract) -> Result<()> {
        self.has_checks(contract)?;
        self.observer(contract)?;
        let (topic, scope) = (&contract.source.topic, contract.business_scope.as_ref());
        let fields = self.fields.get(topic).cloned().unwrap_or_default();
        let why = if let Some(scope) = scope.filter(|scope| !self.selectors.contains_key(&scope.selector)) {
            let known = known(self.selectors.keys().collect());
            format!("the contract's selector is `{}`, and the config's `selectors` has {known}", scope.selector)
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

/// The values that a run gives to the parameters of a selector's or a check's query.
pub(super) fn parameters(contract: &Contract, group: Option<String>, started_at: Option<Timestamp>) -> Parameters {
    vec![
        (RUN_PARAMETER, Some(contract.id.clone())),
        ("topic", Some(contract.source.topic.clone())),
        ("consumer_group", group.or(contract.consumer_group.clone())),
        ("started_at", started_at.map(|at| at.to_string())),
    ]
}
