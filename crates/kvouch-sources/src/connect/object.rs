//! A JSON object whose fields can be moved about without rounding a number.

use crate::json_fields::each_field;

/// Each field's name and JSON.
#[derive(Default)]
pub(super) struct Object(pub Vec<(String, String)>);

pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl Object {
    pub fn parse(json: &str) -> Option<Self> {
        let mut fields = Vec::new();
        each_field(json, |name, value| fields.push((name.into(), value.into()))).then_some(Self(fields))
    }

    /// None for null too.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, json)| own == name && json != "null").map(|(_, json)| &**json)
    }

    /// A text without escapes, a number or a truth value.
    pub fn word(&self, name: &str) -> Option<&str> {
        self.get(name).map(|json| json.trim_matches('"'))
    }

    pub fn set(&mut self, name: &str, json: String) {
        self.0.retain(|(own, _)| own != name);
        self.0.push((name.into(), json));
    }

    pub fn to_json(&self) -> String {
        let fields = Vec::from_iter(self.0.iter().map(|(name, json)| format!("{}:{json}", quoted(name))));
        format!("{{{}}}", fields.join(","))
    }
}
