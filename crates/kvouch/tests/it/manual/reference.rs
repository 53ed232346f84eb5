//! The generated pages of the reference. Each has a preface by hand, and then a comment that says so.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::is_updating;
use super::schema_tables::{Tables, entries, items, prose};
use crate::harness::{in_repository, kvouch, shared};
use crate::serve::server::Server;

fn expect_current(page: &str, generated: &str) -> Result<()> {
    let path = in_repository(&format!("docs/reference/{page}.md"));
    let old = fs::read_to_string(&path)?;
    let new = format!("{}-->\n{generated}", old.split_once("-->\n").context("the page has no comment")?.0);
    if is_updating() {
        return Ok(fs::write(path, new)?);
    }
    ensure!(old == new, "{page}.md is out of date: run this test with KVOUCH_UPDATE_DOCS=1");
    Ok(())
}

fn printed(words: &[&str]) -> Result<String> {
    Ok(String::from_utf8(kvouch().args(words).env("COLUMNS", "100").output()?.stdout)?)
}

fn describe(words: &[&str], shown: &mut BTreeSet<String>, page: &mut String) -> Result<()> {
    let (help, mut own) = (printed(&[words, &["-h"]].concat())?, Vec::new());
    for part in help.trim().split("\n\n").filter(|part| words.is_empty() || !part.starts_with("Exit codes")) {
        let part = part.lines().map(str::trim_end).collect::<Vec<_>>().join("\n");
        let is_new = shown.insert(part.split_whitespace().collect()) || part.lines().count() < 3;
        own.push(if is_new { part } else { format!("{} as above", part.lines().next().unwrap_or_default()) });
    }
    *page += &format!("\n## {}\n\n```text\n{}\n```\n", [&["kvouch"], words].concat().join(" "), own.join("\n\n"));
    let listed = help.split("\n\n").filter(|part| part.starts_with("Commands:")).flat_map(str::lines);
    for name in listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()) {
        if !["", "help"].contains(&name) {
            describe(&[words, &[name]].concat(), shown, page)?;
        }
    }
    Ok(())
}

#[test]
fn the_commands_are_current() -> Result<()> {
    let mut page = String::new();
    describe(&[], &mut BTreeSet::new(), &mut page)?;
    expect_current("commands", &page)
}

type Homes = BTreeMap<String, &'static str>;

fn tables<'a>(page: &'static str, definitions: &'a Value, homes: &'a mut Homes) -> Tables<'a> {
    Tables { page, definitions, homes, is_input: ["config", "contract"].contains(&page), due: Default::default() }
}

fn schema(words: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&printed(words)?)?)
}

fn whole(page: &'static str, title: &str, schema: &Value, homes: &mut Homes) -> String {
    let mut tables = tables(page, &schema["$defs"], homes);
    tables.table(title, schema) + &tables.rest()
}

#[test]
fn the_config_is_current() -> Result<()> {
    expect_current("config", &whole("config", "Top level", &schema(&["config", "schema"])?, &mut Homes::new()))
}

fn output(homes: &mut Homes) -> Result<String> {
    let (output, mut page) =
        (schema(&["schema", "output"])?, "\n| Command | `type` | Object |\n|---|---|---|\n".to_owned());
    let mut tables = tables("json", &output["$defs"], homes);
    for one in items(&output["anyOf"]) {
        let (commands, word) = (prose(&one["description"]), prose(&one["properties"]["type"]["const"]));
        page += &format!("| {commands} | `{word}` | {} |\n", tables.kind(one));
    }
    page += &tables.rest();
    homes.insert("EvidenceFile".into(), "json");
    Ok(page + &whole("json", "EvidenceFile", &schema(&["schema", "evidence"])?, homes))
}

fn routes(api: &Value, homes: &mut Homes) -> String {
    let (mut tables, mut page) = (tables("api", &api["components"]["schemas"], homes), "\n## Routes\n".to_owned());
    for (path, item) in entries(&api["paths"]) {
        for (method, operation) in entries(item).filter(|(_, operation)| operation.is_object()) {
            page += &format!("\n### `{} {path}`\n\n{}.\n", method.to_uppercase(), prose(&operation["summary"]));
            let mut lines = Vec::from_iter(
                items(&operation["parameters"])
                    .map(|one| format!("`?{}=` {}", prose(&one["name"]), prose(&one["description"]))),
            );
            let answers = entries(&operation["responses"]).filter(|(status, _)| *status != "default");
            let body = entries(operation).filter(|(key, _)| *key == "requestBody");
            for (status, part) in body.chain(answers) {
                let schema = &part["content"]["application/json"]["schema"];
                let kind = if schema.is_null() { prose(&part["description"]) } else { tables.kind(schema) };
                lines.push(format!("{}: {kind}", status.replace("requestBody", "Body")));
            }
            page += &format!("\n- {}\n", lines.join("\n- "));
        }
    }
    page + &tables.rest()
}

#[test]
fn the_contract_the_objects_the_routes_and_the_metrics_are_current() -> Result<()> {
    let server = Server::start("", &format!("-b {} -g nobody --metrics-detail partition", shared().bootstrap()))?;
    let homes = &mut Homes::from([("ContractFile".into(), "contract")]);
    expect_current("contract", &whole("contract", "ContractFile", &schema(&["schema", "contract"])?, homes))?;
    expect_current("json", &output(homes)?)?;
    expect_current("api", &routes(&server.api("openapi.json", &[])?, homes))?;

    let metrics = server.metrics()?;
    let comments = |start| metrics.lines().filter_map(move |line: &str| line.strip_prefix(start)?.split_once(' '));
    let rows = comments("# HELP ")
        .zip(comments("# TYPE "))
        .map(|((name, help), (_, kind))| format!("| `{name}` | {kind} | {help} |\n"));
    let rows = String::from_iter(BTreeSet::from_iter(rows));
    expect_current("metrics", &format!("\n## Series\n\n| Name | Type | Meaning |\n|---|---|---|\n{rows}"))
}
