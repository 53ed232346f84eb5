//! Turns JSON Schemas into Markdown: a table for each object.

use std::collections::{BTreeMap, VecDeque};

use serde_json::Value;

/// The page of JSON explains these once.
const COMMON: &str =
    "type cluster group_id topic topic_id partition run_id from to count at observed_at by reason warnings";

pub struct Tables<'a> {
    pub page: &'static str,
    pub definitions: &'a Value,
    /// Which page has each object's table. It is shared by pages, so that no table stands twice.
    pub homes: &'a mut BTreeMap<String, &'static str>,
    /// Whether people write these objects, and so must know what is required.
    pub is_input: bool,
    pub due: VecDeque<String>,
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub fn prose(value: &Value) -> String {
    value.as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|")
}

fn name_of(schema: &Value) -> Option<&str> {
    schema["$ref"].as_str()?.rsplit('/').next()
}

impl Tables<'_> {
    /// A type in words. An object is a link, and its table becomes due.
    pub fn kind(&mut self, schema: &Value) -> String {
        let choices = Vec::from_iter(items(&schema["anyOf"]).chain(items(&schema["oneOf"])));
        let mut own = items(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str);
        let words = items(&schema["enum"]).chain([&schema["const"]]).filter_map(Value::as_str);
        let words = Vec::from_iter(words.map(|word| format!("`{word}`")));
        match (name_of(schema), own.find(|name| *name != "null")) {
            (Some(name), _) if self.definitions[name]["properties"].is_null() => {
                self.kind(&self.definitions[name].clone())
            }
            (Some(name), _) => self.link(name),
            _ if schema["properties"]["next"].is_object() => format!("a {}", self.kind(&schema["properties"]["items"])),
            _ if !words.is_empty() => words.join(", "),
            _ if !choices.is_empty() => {
                let kinds = choices.into_iter().filter(|one| one["type"] != "null").map(|one| self.kind(one));
                Vec::from_iter(kinds).join(", ")
            }
            (_, Some("array")) if schema["items"].is_object() => format!("list of {}", self.kind(&schema["items"])),
            (_, Some("object")) if schema["additionalProperties"].is_object() => {
                format!("map of {}", self.kind(&schema["additionalProperties"]))
            }
            _ if schema["format"] == "date-time" => "instant".into(),
            (_, name) => name.unwrap_or("any").replace("string", "text"),
        }
    }

    /// A type that has no table of its own lends a field its description.
    fn meaning(&self, field: &Value) -> String {
        let own_type = name_of(field).map(|name| &self.definitions[name]).filter(|one| one["properties"].is_null());
        let both = [Some(field), own_type].into_iter().flatten().map(|one| prose(&one["description"]));
        Vec::from_iter(both).join(" ").trim().into()
    }

    fn link(&mut self, name: &str) -> String {
        let home = *self.homes.entry(name.into()).or_insert_with(|| {
            self.due.push_back(name.into());
            self.page
        });
        let file = if home == self.page { String::new() } else { format!("{home}.md") };
        format!("[{name}]({file}#{})", name.to_lowercase())
    }

    /// Fails for a field that nothing explains.
    pub fn table(&mut self, title: &str, object: &Value) -> String {
        let (mut common, mut rows) = (Vec::new(), String::new());
        let variants = items(&object["oneOf"]).flat_map(|variant| entries(&variant["properties"]));
        // Only the list of required fields keeps the order of the source.
        let mut fields = Vec::from_iter(entries(&object["properties"]));
        fields.sort_by_key(|(name, _)| items(&object["required"]).position(|one| one == *name).unwrap_or(usize::MAX));
        for (name, field) in fields {
            let (mut kind, meaning) = (self.kind(field), self.meaning(field));
            let is_required = self.is_input && items(&object["required"]).any(|one| one == name);
            if meaning.is_empty() && !kind.contains(['[', '`']) {
                assert!(COMMON.split(' ').any(|known| known == name), "{title}.{name} needs a doc comment");
                common.push(format!("`{name}`"));
            } else {
                kind += if is_required { " (required)" } else { "" };
                rows += &format!("| `{name}` | {kind} | {meaning} |\n");
            }
        }
        for (name, field) in BTreeMap::from_iter(variants).into_iter().filter(|(_, field)| field["const"].is_null()) {
            let tags = items(&object["oneOf"]).filter(|one| one["properties"][name].is_object());
            let tags = tags.flat_map(|one| entries(&one["properties"]).filter_map(|(_, tag)| tag["const"].as_str()));
            let tags = Vec::from_iter(tags).join("` and `");
            rows += &format!("| `{name}` | {} | For `{tags}`. {} |\n", self.kind(field), prose(&field["description"]));
        }
        for variant in items(&object["oneOf"]) {
            for (name, tag) in entries(&variant["properties"]).filter(|(_, field)| field["const"].is_string()) {
                rows += &format!("| `{name}` | {} | {} |\n", self.kind(tag), prose(&variant["description"]));
            }
        }
        let common = (!common.is_empty()).then(|| format!("It has {}.", common.join(", ")));
        let head = [Some(prose(&object["description"])), common].into_iter().flatten().filter(|text| !text.is_empty());
        let table =
            (!rows.is_empty()).then(|| format!("| Field | Type | Meaning |\n|---|---|---|\n{}", rows.trim_end()));
        let parts = [Some(format!("\n## {title}")), Some(Vec::from_iter(head).join(" ")), table];
        Vec::from_iter(parts.into_iter().flatten().filter(|text| !text.is_empty())).join("\n\n") + "\n"
    }

    /// The tables of all objects that have been linked to.
    pub fn rest(&mut self) -> String {
        let mut text = String::new();
        while let Some(name) = self.due.pop_front() {
            text += &self.table(&name, &self.definitions[&name].clone());
        }
        text
    }
}
