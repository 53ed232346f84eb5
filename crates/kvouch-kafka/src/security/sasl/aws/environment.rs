//! The variables that AWS's tools read.

use std::collections::BTreeMap;

pub(super) struct Environment(pub BTreeMap<String, String>);

impl Environment {
    pub fn of_process() -> Self {
        let text =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        Self(text.filter(|(name, _)| name.starts_with("AWS_")).collect())
    }

    /// The first of `names` that is set and not blank.
    pub fn get(&self, names: &[&str]) -> Option<&str> {
        names.iter().filter_map(|name| self.0.get(*name)).map(|value| value.trim()).find(|value| !value.is_empty())
    }
}
