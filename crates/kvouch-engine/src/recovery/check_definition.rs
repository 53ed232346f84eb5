//! A check as the evidence describes it, and as a run freezes it.

use std::collections::BTreeMap;

use kvouch_core::recovery::{CheckDefinition, CheckSource, Contract, Exception};
use kvouch_sources::Rowset;
use kvouch_sources::value::{DateOrder, DecimalMark, Notation};

use super::{Catalogue, Check, CheckKind, Result, STORE};
use crate::reconcile::Comparison;

fn source(role: &str, rows: &Rowset, notation: &Notation) -> CheckSource {
    let settings = [
        ("decimal_mark", notation.decimal_mark.map(DecimalMark::name)),
        ("date_order", notation.date_order.map(DateOrder::name)),
        ("time_zone", notation.time_zone.as_ref().map(|zone| zone.iana_name().unwrap_or("a fixed offset"))),
    ];
    CheckSource {
        role: role.into(),
        // The store may be copied or moved, and is the same store.
        location: if rows.query().is_some_and(|query| query.name == STORE) { STORE.into() } else { rows.location() },
        query: rows.query().map(|query| query.sql.trim().into()),
        notation: settings.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect(),
    }
}

impl Catalogue {
    pub(super) fn definition(&self, name: &str, check: &Check) -> Result<CheckDefinition> {
        let Comparison { key, tolerance, reveal, notations, exceptions } = &check.comparison;
        let sources = match &check.kind {
            CheckKind::TwoSides { expected, actual } => {
                vec![source("expected", expected, &notations[0]), source("actual", actual, &notations[1])]
            }
            CheckKind::NoRows { query, coverage } => {
                let queries = [("query", query)].into_iter().chain(coverage.iter().map(|query| ("coverage", query)));
                queries.map(|(role, query)| source(role, &Rowset::Query(query.clone()), &Notation::default())).collect()
            }
            CheckKind::Topic(own) => {
                let cluster = own.cluster.iter().map(|cluster| format!(" on {cluster}"));
                let location = format!("{}{}", own.topic, String::from_iter(cluster));
                let (query, table) = (Some(own.table.relation.sql()), own.table.database.location());
                vec![
                    CheckSource { role: "topic".into(), location, query: None, notation: own.settings() },
                    CheckSource { role: "actual".into(), location: table, query, notation: Default::default() },
                ]
            }
        };
        let exception = |(reason, key): &(String, Vec<String>)| {
            let key_hash = self.secret.hasher()?.hash(key.join("\x1f").as_bytes());
            Ok(Exception { check: name.into(), name: reason.clone(), key_hash })
        };
        Ok(CheckDefinition {
            sources,
            key: key.clone(),
            tolerance: tolerance.iter().map(|(column, most)| (column.clone(), most.to_string())).collect(),
            reveal: reveal.clone(),
            settle_millis: check.settle.as_millis() as u64,
            exceptions: exceptions.iter().map(exception).collect::<Result<_>>()?,
        })
    }

    /// The definitions of a contract's own checks.
    pub(super) fn definitions(&self, contract: &Contract) -> Result<BTreeMap<String, CheckDefinition>> {
        let checks = contract.own_checks().filter_map(|name| self.checks.get_key_value(name));
        checks.map(|(name, check)| Ok((name.clone(), self.definition(name, check)?))).collect()
    }
}

/// What differs, in words. None if nothing does that could change a result.
pub(super) fn change(before: &CheckDefinition, after: &CheckDefinition) -> Option<String> {
    let sources = before.sources.iter().zip(&after.sources).filter(|(before, after)| before != after);
    let sources = sources.map(|(before, after)| match before.location == after.location {
        true => format!("the query or notation of `{}`", after.role),
        false => format!("`{}`, from {} to {}", after.role, before.location, after.location),
    });
    let others = [
        ("its sources", before.sources.len() != after.sources.len()),
        ("`key`", before.key != after.key),
        ("`tolerance`", before.tolerance != after.tolerance),
        ("`exceptions`", before.exceptions != after.exceptions),
    ];
    let all =
        Vec::from_iter(sources.chain(others.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name.into())));
    (!all.is_empty()).then(|| all.join("; "))
}
