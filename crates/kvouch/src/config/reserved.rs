//! Sections whose form is fixed, and on which no command acts. `kvouch config check` says so.
#![expect(dead_code, reason = "these are parsed only to check their form")]

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::value::{List, Value};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    file: Option<Value<String>>,
    hashed: Option<bool>,
    database: Option<Value<String>>,
    query: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    key: Option<List<String>>,
    expected: Option<Source>,
    actual: Option<Source>,
    tolerance: Option<BTreeMap<String, f64>>,
    settle: Option<Value<Duration>>,
    reveal: Option<List<String>>,
    database: Option<Value<String>>,
    query: Option<String>,
    coverage: Option<String>,
}
