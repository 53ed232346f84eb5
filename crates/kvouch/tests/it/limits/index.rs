//! Holds `index.txt` against `docs/limits.md` and the tests.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::harness::in_repository;

/// The tests in a folder that run under a cap. Those of the binary, of Java and of Python all do.
fn capped_tests(folder: &Path, found: &mut BTreeSet<String>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let mark = match path.extension().and_then(|extension| extension.to_str()) {
            Some("rs") => "#[test]",
            Some("java") => "@Test",
            Some("py") => "\ndef",
            None if path.is_dir() && !path.ends_with("target") => {
                capped_tests(&path, found)?;
                continue;
            }
            _ => continue,
        };
        let all_are_capped = mark != "#[test]" || path.starts_with(in_repository("crates/kvouch/tests"));
        let source = fs::read_to_string(path)?;
        let tests = source.split(mark).skip(1).filter(|test| all_are_capped || test.contains("capped("));
        found.extend(tests.filter_map(|test| Some(test.split('(').next()?.rsplit(' ').next()?.into())));
    }
    Ok(())
}

#[test]
fn every_limit_names_the_capped_tests_that_try_it() -> Result<()> {
    let page = fs::read_to_string(in_repository("docs/limits.md"))?;
    let rows = page.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
    let (mut listed, mut tests) = (Vec::<(&str, Vec<&str>)>::new(), BTreeSet::new());
    for line in include_str!("index.txt").lines() {
        match line.strip_prefix("    ").zip(listed.last_mut()) {
            Some((test, (_, own))) => own.push(test),
            None => listed.push((line, Vec::new())),
        }
    }
    let rows = BTreeSet::from_iter(rows.filter(|row| *row != "What"));
    let tried = BTreeSet::from_iter(listed.iter().filter(|(_, own)| !own.is_empty()).map(|(row, _)| *row));
    assert_eq!(&rows ^ &tried, BTreeSet::new(), "these rows are not both on the page and in the index");

    ["crates", "clients"].iter().try_for_each(|folder| capped_tests(&in_repository(folder), &mut tests))?;
    let absent = listed.iter().flat_map(|(_, own)| own).filter(|test| !tests.contains(**test));
    assert_eq!(Vec::from_iter(absent), Vec::<&&str>::new(), "these tests are gone, or have no cap");
    Ok(())
}
