//! The OpenAPI document, made from the types that the routes read and write.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::list::Page;
use super::problem::Problem;

type Content = fn(&mut SchemaGenerator) -> Value;

const TEXT: Content = |_| json!({ "text/plain": {} });

/// What a route takes and answers.
pub struct Operation {
    summary: &'static str,
    query: Option<fn() -> Schema>,
    body: Option<(&'static str, Content)>,
    /// By status.
    responses: Vec<(&'static str, &'static str, Option<Content>)>,
}

pub struct Declared {
    /// As the router has it.
    pub path: &'static str,
    pub method: &'static str,
    pub operation: Operation,
    pub needs_token: bool,
}

impl Operation {
    pub fn new(summary: &'static str) -> Self {
        let responses = vec![("default", "An error", Some(json_content::<Problem> as Content))];
        Self { summary, query: None, body: None, responses }
    }

    pub fn query<Q: JsonSchema>(self) -> Self {
        Self { query: Some(|| schemars::schema_for!(Q)), ..self }
    }

    pub fn body<T: JsonSchema>(self, description: &'static str) -> Self {
        Self { body: Some((description, json_content::<T>)), ..self }
    }

    pub fn text_body(self, description: &'static str) -> Self {
        Self { body: Some((description, TEXT)), ..self }
    }

    pub fn answers<T: JsonSchema>(mut self) -> Self {
        self.responses.push(("200", "The answer", Some(json_content::<T>)));
        self
    }

    pub fn lists<T: JsonSchema>(self) -> Self {
        self.answers::<Page<'_, T>>()
    }

    pub fn answers_text(mut self) -> Self {
        self.responses.push(("200", "Text", Some(TEXT)));
        self
    }

    /// An answer whose body needs no description.
    pub fn status(mut self, status: &'static str, description: &'static str) -> Self {
        self.responses.push((status, description, None));
        self
    }

    fn describe(&self, schemas: &mut SchemaGenerator) -> Value {
        let parameters = self.query.map(|schema| query_parameters(schema().as_value())).unwrap_or_default();
        let mut described = json!({ "summary": self.summary, "parameters": parameters });
        if let Some((description, content)) = self.body {
            described["requestBody"] = json!({ "description": description, "content": content(schemas) });
        }
        for (status, description, content) in &self.responses {
            described["responses"][status]["description"] = json!(description);
            if let Some(content) = content {
                described["responses"][status]["content"] = content(schemas);
            }
        }
        described
    }
}

pub fn document(routes: &[Declared]) -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut schemas, mut paths) = (settings.for_serialize().into_generator(), json!({}));
    for Declared { path, method, operation, needs_token } in routes {
        let path = path.replace("{*", "{");
        let item = &mut paths[&path];
        item[method] = operation.describe(&mut schemas);
        if !needs_token {
            item[method]["security"] = json!([]);
        }
        let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        item["parameters"] = names
            .map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }))
            .collect();
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "kvouch", "version": env!("CARGO_PKG_VERSION"), "license": { "name": "Apache-2.0", "identifier": "Apache-2.0" } },
        "security": [{ "token": [] }, {}],
        "paths": paths,
        "components": { "schemas": schemas.take_definitions(true), "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } } },
    })
}

fn query_parameters(query: &Value) -> Vec<Value> {
    let parameter = |(name, schema): (&String, &Value)| {
        let required = query["required"].as_array().is_some_and(|names| names.iter().any(|one| one == name));
        // A parameter is left out, never null.
        let kind = if schema["type"].is_array() { &schema["type"][0] } else { &schema["type"] };
        json!({ "name": name, "in": "query", "required": required, "description": schema["description"], "schema": { "type": kind } })
    };
    query["properties"].as_object().into_iter().flatten().map(parameter).collect()
}

fn json_content<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Value {
    json!({ "application/json": { "schema": schemas.subschema_for::<T>() } })
}
