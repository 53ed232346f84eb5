//! The OpenAPI document, made from the very types that the routes read and write.

use axum::Json;
use kvouch_core::recovery::replay::Preflight;
use kvouch_core::recovery::{ContractFile, DryRun, Status};
use kvouch_engine::recovery::{Checklist, Ingested, Order, ReplayOrder, Sealed};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::Problem;
use super::api::{HistoryQuery, LagQuery, NowQuery, Page, PastQuery};
use super::audits::WindowQuery;
use super::guard::Session;
use super::records::RecordsQuery;
use super::recoveries::{DecisionQuery, LogQuery, RunQuery, StatusQuery};
use crate::output::{
    AlertJson, AuditFinding, AuditJson, DecisionJson, EventJson, FindingJson, LagJson, LogJson, MirrorJson, PointJson,
    RecordsJson, StoredWindowJson, Typed, WatchedJson,
};

#[derive(JsonSchema)]
struct NoQuery {}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "the trail is served as it was stored; this only describes it")]
enum TrailEntry<'a> {
    Lag(Box<LagJson<'a>>),
    Alert(AlertJson<'a>),
    Event(EventJson<'a>),
    Finding(FindingJson<'a>),
    AuditFinding(AuditFinding<'a>),
}

pub(super) async fn document() -> Json<Value> {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut schemas = settings.for_serialize().into_generator();
    let text = |summary: &str| json!({ "summary": summary, "responses": { "200": { "description": "Text", "content": { "text/plain": {} } } } });
    let (mut alive, mut ready) =
        (text("Whether the process runs"), text("Whether each cluster has had its first sweep"));
    (alive["security"], ready["security"], ready["responses"]["503"]) =
        (json!([]), json!([]), json!({ "description": "Not yet" }));
    let file = |summary: &str| json!({ "summary": summary, "security": [], "responses": { "200": { "description": "The file" } } });
    let mut paths = json!({
        "/": { "get": file("The web page") },
        "/page/{path}": {
            "get": file("One of the web page's files"),
            "parameters": [{ "name": "path", "in": "path", "required": true, "schema": { "type": "string" } }],
        },
        "/api/v1/session": { "get": operation::<NoQuery, Session>(&mut schemas, "What this request may do. It needs no token") },
        "/api/v1/records": { "get": operation::<RecordsQuery, RecordsJson>(&mut schemas, "One window's records, their findings, and a contract for them") },
        "/api/v1/clusters": list::<NoQuery, WatchedJson<'_>>(&mut schemas, "The clusters that are watched"),
        "/api/v1/lag": list::<LagQuery, LagJson<'_>>(&mut schemas, "The latest report for each group and topic"),
        "/api/v1/partitions": list::<NowQuery, LogJson<'_>>(&mut schemas, "The latest report on each partition's replicas"),
        "/api/v1/mirrors": list::<NowQuery, MirrorJson<'_>>(&mut schemas, "The latest report on each mirror"),
        "/api/v1/audits": list::<NowQuery, AuditJson<'_>>(&mut schemas, "How each continuous audit stands"),
        "/api/v1/windows": list::<WindowQuery, StoredWindowJson<'_>>(&mut schemas, "One audit's windows, oldest first"),
        "/api/v1/alerts": list::<NowQuery, AlertJson<'_>>(&mut schemas, "The alerts that are pending or firing"),
        "/api/v1/history": list::<HistoryQuery, PointJson<'_>>(&mut schemas, "One group and topic over time"),
        "/api/v1/trail": list::<PastQuery, TrailEntry<'_>>(&mut schemas, "Past lag reports, alerts, lasting events and findings, oldest first"),
        "/api/v1/reload": { "post": {
            "summary": "Read the config again. It needs a write token, and a bad file leaves the old one in force",
            "responses": { "204": { "description": "The new config is in force" }, "default": body::<Problem>(&mut schemas, "An error") },
        } },
        "/metrics": { "get": text("Metrics for Prometheus") },
        "/healthz": { "get": alive },
        "/readyz": { "get": ready },
    });
    add_recoveries(&mut paths, &mut schemas);
    Json(json!({
        "openapi": "3.1.0",
        "info": { "title": "kvouch", "version": env!("CARGO_PKG_VERSION"), "license": { "name": "Apache-2.0", "identifier": "Apache-2.0" } },
        "security": [{ "token": [] }, {}],
        "paths": paths,
        "components": { "schemas": schemas.take_definitions(true), "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } } },
    }))
}

fn add_recoveries(paths: &mut Value, schemas: &mut SchemaGenerator) {
    let contract = body::<ContractFile>(schemas, "A contract");
    let order = body::<Order>(schemas, "What to do");
    let lines = json!({ "description": "JSON Lines, or lines of a log", "content": { "text/plain": {} } });
    paths["/api/v1/recoveries"] = list::<NowQuery, Typed<Status>>(schemas, "The recovery runs, as of the last poll");
    let routes = [
        (
            "dry-runs",
            "post",
            operation::<NoQuery, Typed<DryRun>>(schemas, "Make a contract's dry run"),
            Some(contract.clone()),
        ),
        ("recoveries", "post", operation::<RunQuery, Typed<Status>>(schemas, "Start a run"), Some(contract)),
        ("recoveries/{run}", "get", operation::<StatusQuery, Typed<Status>>(schemas, "How a run stands now"), None),
        (
            "recoveries/{run}/replay",
            "post",
            operation::<NoQuery, Typed<Preflight>>(schemas, "Make the preflight, and perhaps begin the replay"),
            Some(body::<ReplayOrder>(schemas, "What may be done")),
        ),
        (
            "recoveries/{run}/verdict",
            "post",
            operation::<RunQuery, Sealed>(schemas, "Run its checks, and give a verdict with its evidence"),
            None,
        ),
        (
            "recoveries/{run}/evidence",
            "get",
            operation::<NoQuery, Sealed>(schemas, "The evidence of its last verdict"),
            None,
        ),
        (
            "recoveries/{run}/checklist",
            "get",
            operation::<NoQuery, Typed<Checklist>>(schemas, "How its definition of done stands now. No check is run"),
            None,
        ),
        (
            "recoveries/{run}/decisions",
            "get",
            operation::<LogQuery, Page<'_, DecisionJson<'_>>>(schemas, "Its decisions, in the order of their records"),
            None,
        ),
        (
            "recoveries/{run}/actions",
            "post",
            operation::<NoQuery, Typed<Status>>(schemas, "Assign, except, stop, resume or close"),
            Some(order),
        ),
        (
            "decisions",
            "post",
            operation::<DecisionQuery, Typed<Ingested>>(
                schemas,
                "Store decisions. The answer names the lines that were rejected",
            ),
            Some(lines),
        ),
    ];
    for (route, method, mut operation, body) in routes {
        body.into_iter().for_each(|body| operation["requestBody"] = body);
        let path = &mut paths[format!("/api/v1/{route}")];
        path[method] = operation;
        if route.contains("{run}") {
            path["parameters"] =
                json!([{ "name": "run", "in": "path", "required": true, "schema": { "type": "string" } }]);
        }
    }
}

fn list<Q: JsonSchema, T: JsonSchema>(schemas: &mut SchemaGenerator, summary: &str) -> Value {
    json!({ "get": operation::<Q, Page<'_, T>>(schemas, summary) })
}

fn operation<Q: JsonSchema, T: JsonSchema>(schemas: &mut SchemaGenerator, summary: &str) -> Value {
    let query = schemars::schema_for!(Q).to_value();
    let parameter = |(name, schema): (&String, &Value)| {
        let required = query["required"].as_array().is_some_and(|names| names.iter().any(|one| one == name));
        // A parameter is left out, never null.
        let kind = if schema["type"].is_array() { &schema["type"][0] } else { &schema["type"] };
        json!({ "name": name, "in": "query", "required": required, "description": schema["description"], "schema": { "type": kind } })
    };
    let parameters: Vec<Value> = query["properties"].as_object().into_iter().flatten().map(parameter).collect();
    let responses = json!({ "200": body::<T>(schemas, "The answer"), "default": body::<Problem>(schemas, "An error") });
    json!({ "summary": summary, "parameters": parameters, "responses": responses })
}

fn body<T: JsonSchema>(schemas: &mut SchemaGenerator, description: &str) -> Value {
    json!({ "description": description, "content": { "application/json": { "schema": T::json_schema(schemas) } } })
}
