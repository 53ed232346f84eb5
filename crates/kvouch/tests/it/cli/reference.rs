//! The manual's references agree with the binary.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result};
use kvouch_core::alert::AlertKind;
use serde_json::Value;

use crate::harness::{in_repository, kvouch, run, shared};
use crate::serve::server::Server;

const PREFACE: &str = "# Commands\n\nThis is what `-h` prints. A set of flags that several commands share stands under the first of them.\n";

fn manual(pages: &[&str]) -> Result<String> {
    pages.iter().map(|page| Ok(fs::read_to_string(in_repository(&format!("docs/{page}.md")))?)).collect()
}

fn describe(words: &[&str], shown: &mut BTreeSet<String>, page: &mut String) -> Result<()> {
    let help = String::from_utf8(kvouch().args(words).arg("-h").env("COLUMNS", "100").output()?.stdout)?;
    let mut own = Vec::new();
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
fn the_page_of_commands_is_what_the_binary_prints() -> Result<()> {
    let (mut page, path) = (PREFACE.to_owned(), in_repository("docs/commands.md"));
    describe(&[], &mut BTreeSet::new(), &mut page)?;
    if std::env::var_os("KVOUCH_UPDATE_DOCS").is_some() {
        fs::write(&path, &page)?;
    }
    assert!(page.contains("## kvouch recovery replay\n"));
    assert!(
        fs::read_to_string(path)? == page,
        "docs/commands.md is out of date: run this test with KVOUCH_UPDATE_DOCS=1"
    );
    Ok(())
}

#[test]
fn every_alert_has_an_entry_that_says_what_to_do() -> Result<()> {
    let (manual, rules) =
        (manual(&["alerts", "mirrors", "continuous-audit"])?, fs::read_to_string(in_repository("deploy/alerts.yml"))?);
    let own = AlertKind::ALL.into_iter().filter(|kind| *kind != AlertKind::Test).map(|kind| -> &str { kind.name() });
    for name in own.chain(rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: "))) {
        let row = manual.lines().find(|line| line.starts_with(&format!("| `{name}` |"))).context(name.to_owned())?;
        assert!(row.split('|').nth(4).is_some_and(|advice| !advice.trim().is_empty()), "{row}");
    }
    Ok(())
}

#[test]
fn every_route_and_every_key_of_the_config_is_in_the_manual() -> Result<()> {
    let keys = |object: &Value| Vec::from_iter(object.as_object().into_iter().flatten().map(|(key, _)| key.clone()));
    let server = Server::start("", &format!("-b {} -g nobody", shared().bootstrap()))?;
    let (routes, page) = (keys(&server.api("openapi.json", &[])?["paths"]), manual(&["serve"])?);
    assert_eq!(routes.iter().find(|route| !page.contains(&format!("{route}`"))), None);
    let named = page.split('`').filter_map(|code| code.strip_prefix("GET ").or(code.strip_prefix("POST ")));
    assert_eq!(Vec::from_iter(named.filter(|route| !routes.iter().any(|known| known == route))), [""; 0]);

    let schema: Value = serde_json::from_str(&run(kvouch().args(["config", "schema"]))?.stdout)?;
    let (keys, page) = (keys(&schema["properties"]), manual(&["config"])?);
    assert!(routes.len() > 20 && keys.len() > 15);
    assert_eq!(
        keys.iter().find(|key| !page.contains(&format!("`{key}`")) && !page.contains(&format!("`{key}."))),
        None
    );
    Ok(())
}
