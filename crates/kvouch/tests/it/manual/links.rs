//! Links between pages, and addresses of pages in the source.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use kvouch_core::alert::AlertKind;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::harness::in_repository;

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { files(&path, extension) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

/// As GitHub makes them.
fn anchors(page: &Path) -> BTreeSet<String> {
    let (text, mut anchors, mut heading) = (fs::read_to_string(page).unwrap(), BTreeSet::new(), String::new());
    for event in Parser::new(&text) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(words) | Event::Code(words) => heading += &words,
            Event::End(TagEnd::Heading(_)) => {
                heading.retain(|c| c.is_alphanumeric() || " -_".contains(c));
                anchors.insert(heading.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut pages = files(&in_repository("docs"), "md");
    pages.extend(["README.md", "ARCHITECTURE.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(in_repository));
    let (mut broken, mut linked) = (Vec::new(), BTreeSet::new());
    for page in &pages {
        for event in Parser::new_ext(&fs::read_to_string(page).unwrap(), Options::ENABLE_TABLES) {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event else { continue };
            let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_there = target.exists() && (anchor.is_empty() || anchors(&target).contains(anchor));
            broken.extend((!is_there && !file.starts_with("https://")).then(|| format!("{page:?}: {dest_url}")));
            linked.extend(target.canonicalize());
        }
    }
    assert_eq!(broken, [""; 0]);
    let parts = ["docs/guides", "docs/operating", "docs/reference"].map(|part| files(&in_repository(part), "md"));
    assert_eq!(parts.iter().flatten().find(|page| !linked.contains(&page.canonicalize().unwrap())), None);
}

#[test]
fn the_pages_that_the_source_or_a_release_names_exist() {
    let sources = Vec::from_iter(files(&in_repository("crates"), "rs").iter().flat_map(fs::read_to_string));
    let words = sources.iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && !"/.-".contains(c)));
    let named =
        words.map(|word| word.trim_end_matches('.')).filter(|word| word.starts_with("docs/") && word.ends_with(".md"));
    let released = ["docs/alerts.md", "docs/receipts.md", "docs/sasl.md", "docs/kvouch.schema.json"];
    assert_eq!(named.chain(released).find(|page| !in_repository(page).exists()), None);
}

#[test]
fn every_alert_has_an_entry_in_the_runbook() {
    let (entries, rules) = (
        anchors(&in_repository("docs/operating/runbook.md")),
        fs::read_to_string(in_repository("deploy/alerts.yml")).unwrap(),
    );
    let own = AlertKind::ALL.into_iter().filter(|kind| *kind != AlertKind::Test).map(|kind| -> &str { kind.name() });
    let mut all = own.chain(rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")));
    assert_eq!(all.find(|name| !entries.contains(&name.to_lowercase())), None);
}
