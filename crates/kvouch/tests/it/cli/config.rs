//! The config file: its errors, its schema, and which setting wins. No broker is needed.

use std::fs;

use anyhow::Result;

use crate::harness::{BAD_USAGE, Files, HOLDS, Run, VIOLATION, backtest, in_repository, kvouch, run, stuck_recording};

fn check(yaml: &str) -> Result<Run> {
    let files = Files::new()?;
    run(kvouch().args(["config", "check"]).arg(files.write("kvouch.yaml", yaml)?))
}

/// "group at time" for each page on a [`stuck_recording`]. A stall is ruled out, so a page comes with the second
/// sample after the deadline.
fn pages(yaml: &str, groups: &[&str], variables: &[(&str, &str)], flags: &str) -> Result<Vec<String>> {
    let files = Files::new()?;
    let mut command = backtest(files.write("stuck.jsonl", stuck_recording(groups, 32 * 24)?)?, flags);
    command.args(["--stall-after", "90d", "--config"]).arg(files.write("kvouch.yaml", yaml)?);
    let run = run(command.envs(variables.iter().copied()))?;
    assert_eq!(run.code, VIOLATION);
    let page = |alert: &serde_json::Value| {
        let [group, at] = ["group_id", "at"].map(|key| alert[key].as_str().unwrap_or_default());
        format!("{group} at {at:.16}")
    };
    Ok(run.objects()?.iter().map(page).collect())
}

#[test]
fn the_example_is_valid_and_pages_on_the_example_recording() -> Result<()> {
    let example = in_repository("examples/kvouch.yaml");
    let checked = run(kvouch().args(["config", "check"]).arg(&example))?;
    assert_eq!((checked.code, checked.stderr.as_str()), (HOLDS, ""));
    assert!(checked.stdout.contains("is valid: 1 cluster, 4 SLAs"));
    let replay = run(backtest(in_repository("examples/slowdown.jsonl"), "--config").arg(&example))?;
    assert_eq!(replay.code, VIOLATION);
    Ok(())
}

#[test]
fn the_published_schema_is_the_one_that_kvouch_prints() -> Result<()> {
    let (printed, path) = (run(kvouch().args(["config", "schema"]))?, in_repository("docs/kvouch.schema.json"));
    assert_eq!(printed.code, HOLDS);
    if std::env::var_os("KVOUCH_UPDATE_DOCS").is_some() {
        fs::write(&path, &printed.stdout)?;
    }
    assert!(fs::read_to_string(path)? == printed.stdout, "run this test with KVOUCH_UPDATE_DOCS=1 to rewrite the file");
    Ok(())
}

#[test]
fn an_error_gives_the_line_the_column_and_the_cause() -> Result<()> {
    let cases = [
        ("slas:\n  - group: a\n    within: soon\n", "3:13", "soon"),
        ("slas:\n  - within: 1h\n  - safety: 75\n", "3:13", "not a share"),
        ("slas:\n  - time_zone: Europe/Atlantis\n", "2:16", "Europe/Atlantis"),
        ("slas:\n  - group: a\n    withn: 1h\n", "3:5", "did you mean `within`?"),
        ("# SLAs\nsla: []\n", "2:1", "did you mean `slas`?"),
        ("clusters:\n  main:\n    bootstrap.servers: a:1\n", "3:5", "did you mean `bootstrap_servers`?"),
        ("clusters:\n  main: {}\nslas:\n  - cluster: mian\n", "4:14", "there is no cluster `mian`"),
        ("slas:\n  - within: ${BUDGET}\n", "2:13", "the variable BUDGET is not set"),
        ("slas:\n  - within: 1h\n    within: 2h\n", "3:5", "within"),
    ];
    for (yaml, place, cause) in cases {
        let run = check(yaml)?;
        let error = run.error(BAD_USAGE);
        assert!(error.contains(&format!("kvouch.yaml:{place}: ")) && error.contains(cause), "{yaml}{error}");
    }
    Ok(())
}

#[test]
fn an_error_shows_no_secret_from_its_own_line_or_a_neighbour() -> Result<()> {
    let cases = [
        "key_hash_secret: hunter2\npoll_interval: soon\ndatabases:\n  main: postgres://app:hunter2@db/app\n",
        "key_hash_secret: hunter2\n  slas: [\n",
        "{key_hash_secret: hunter2, slaz: []}\n",
        "key_hash_secrte: hunter2\n",
        "key_hash_secret:hunter2\n",
        "{key_hash_secret:hunter2}\n",
        "key_hash_secret: \"hunter2\n",
        "key_hash_secret: ${hunter2\n",
        "key_hash_secret: *hunter2\n",
        "databases: postgres://app:hunter2@db/app\n",
    ];
    for yaml in cases {
        assert!(!check(yaml)?.error(BAD_USAGE).contains("hunter2"), "{yaml}");
    }
    Ok(())
}

#[test]
fn the_first_sla_that_matches_wins() -> Result<()> {
    let yaml = "slas:
  - { group: billing, topic: other, within: 1h }
  - { group: bill*, within: 6h }
  - { group: billing, within: 2h }
  - { within: 4h }
";
    let expected = ["mailer at 2026-01-31T05:00", "billing at 2026-01-31T07:00"];
    assert_eq!(pages(yaml, &["billing", "mailer"], &[], "")?, expected);
    let checked = check(yaml)?;
    assert_eq!(checked.code, HOLDS);
    assert!(checked.stderr.contains("SLA 3 never applies, because SLA 2 matches first"));
    Ok(())
}

#[test]
fn an_sla_that_a_stray_dash_has_cut_in_two_is_refused() -> Result<()> {
    for rest in ["- within: 2h", "- topic: orders\n    within: 2h"] {
        let checked = check(&format!("slas:\n  - group: billing\n  {rest}\n"))?;
        assert_eq!(checked.code, BAD_USAGE);
        assert!(checked.stderr.contains(":2:12: the SLA for `billing` sets nothing"), "{}", checked.stderr);
    }
    let exempting = "slas:\n  - { group: billing, within: None }\n  - within: 4h\n";
    assert_eq!(pages(exempting, &["mailer"], &[], "")?, ["mailer at 2026-01-31T05:00"]);
    assert!(!check(exempting)?.stderr.contains("SLA 1"));
    Ok(())
}

#[test]
fn flags_beat_variables_which_beat_the_file() -> Result<()> {
    let page = |variables, flags| pages("slas:\n  - within: ${BUDGET:-2h}\n", &["billing"], variables, flags);
    assert_eq!(page(&[], "")?, ["billing at 2026-01-31T03:00"]);
    assert_eq!(page(&[("BUDGET", "3h")], "")?, ["billing at 2026-01-31T04:00"]);
    assert_eq!(page(&[("KVOUCH_SLA", "4h")], "")?, ["billing at 2026-01-31T05:00"]);
    assert_eq!(page(&[("KVOUCH_SLA", "4h")], "--sla 6h")?, ["billing at 2026-01-31T07:00"]);
    Ok(())
}

#[test]
fn a_deadline_flag_beats_an_sla_from_a_variable() -> Result<()> {
    let pages = pages("", &["billing"], &[("KVOUCH_SLA", "4h")], "--deadline 2026-01-31T08:30:00Z")?;
    assert_eq!(pages, ["billing at 2026-01-31T10:00"]);
    Ok(())
}

#[test]
fn one_month_from_31_january_in_berlin_ends_on_28_february() -> Result<()> {
    // The record was written at 00:30 on 31 January in Berlin, which is still 30 January in UTC.
    let yaml = "slas:\n  - { group: berlin, within: 1 month, time_zone: Europe/Berlin }\n  - { within: 1 month }\n";
    assert_eq!(pages(yaml, &["berlin", "utc"], &[], "")?, ["berlin at 2026-02-28T01:00", "utc at 2026-03-01T01:00"]);
    Ok(())
}

#[test]
fn a_route_or_an_sla_that_would_lose_a_page_is_warned_of() -> Result<()> {
    let config = "slas: [{ group: fraud, stall_after: 20s }, { within: 1h }]\nnotify: [{ webhook: 'http://127.0.0.1:1', group: fruad }]";
    let files = crate::harness::Files::new()?;
    let said = run(kvouch().args(["config", "check"]).arg(files.write("kvouch.yaml", config)?))?.stderr;
    assert!(said.contains("SLA 1 has no deadline") && said.contains("no receiver takes every page"));
    Ok(())
}
