//! `kvouch backtest`, on the shipped recording and on damaged copies of it. No broker is needed.

use std::fs::{self, File};

use anyhow::Result;

use crate::harness::{BAD_USAGE, Files, HOLDS, INCONCLUSIVE, Run, VIOLATION, backtest, in_repository, run};

const EXAMPLE: &str = "examples/slowdown.jsonl";
const SLA: &str = "--sla 3m";

fn example() -> Result<String> {
    Ok(fs::read_to_string(in_repository(EXAMPLE))?)
}

fn replay(recording: &str) -> Result<Run> {
    let files = Files::new()?;
    run(&mut backtest(files.write("copy.jsonl", recording)?, SLA))
}

#[test]
fn in_the_example_the_group_that_slows_down_is_paged_and_recovers() -> Result<()> {
    let run = replay(&example()?)?;
    let alerts = run.objects()?;
    let told: Vec<_> = alerts.iter().map(|alert| ["group_id", "severity", "state"].map(|key| &alert[key])).collect();
    assert_eq!(told, [["billing", "page", "firing"], ["billing", "page", "resolved"]]);
    assert!(alerts[0]["reason"].as_str().is_some_and(|reason| reason.contains("times the rate would make it")));
    assert_eq!(alerts[1]["outcome"], "recovered");
    assert_eq!(run.code, VIOLATION);
    Ok(())
}

#[test]
fn the_healthy_group_or_a_looser_sla_gives_no_page() -> Result<()> {
    for flags in ["--sla 3m --group shipping", "--sla 1h"] {
        let run = run(&mut backtest(in_repository(EXAMPLE), flags))?;
        assert_eq!((run.code, run.stdout.as_str()), (HOLDS, ""), "{flags}");
    }
    Ok(())
}

#[test]
fn a_recording_with_nothing_to_judge_is_inconclusive() -> Result<()> {
    assert_eq!(replay("")?.code, INCONCLUSIVE);
    assert_eq!(run(&mut backtest(in_repository(EXAMPLE), "--sla 3m --group mistyped"))?.code, INCONCLUSIVE);
    Ok(())
}

#[test]
fn a_malformed_or_out_of_order_line_is_an_error_that_names_it() -> Result<()> {
    let example = example()?;
    let lines: Vec<&str> = example.lines().collect();
    let cases = [
        ("not json", "not a JSON object"),
        (&lines[4][..50], "does not end"),
        (&lines[4].replace("group_id", "group"), "missing field `group_id`"),
        (lines[0], "out of order"),
        (lines[3], "already has a line"),
    ];
    for (bad, problem) in cases {
        let run = replay(&[&lines[..4], &[bad], &lines[4..]].concat().join("\n"))?;
        let error = run.error(BAD_USAGE);
        assert!(error.contains("copy.jsonl: line 5: ") && error.contains(problem), "{error}");
    }
    Ok(())
}

#[test]
fn a_last_line_that_is_cut_off_is_only_a_warning() -> Result<()> {
    let example = example()?;
    let (whole, cut) = (replay(&example)?, replay(&example[..example.len() - 40])?);
    assert_eq!((cut.code, &cut.stdout), (VIOLATION, &whole.stdout));
    assert!(cut.stderr.starts_with("warning:") && !whole.stderr.contains("warning"));
    assert!(cut.stderr.contains(&format!("line {} is cut off", example.lines().count())));
    Ok(())
}

#[test]
fn a_byte_order_mark_crlf_or_standard_input_make_no_difference() -> Result<()> {
    let example = example()?;
    let plain = replay(&example)?;
    let variants = [
        replay(&format!("\u{feff}{}", example.replace('\n', "\r\n")))?,
        replay(example.trim_end())?,
        run(backtest("-", SLA).stdin(File::open(in_repository(EXAMPLE))?))?,
    ];
    for variant in variants {
        assert_eq!((variant.code, &variant.stdout, &variant.stderr), (VIOLATION, &plain.stdout, &plain.stderr));
    }
    Ok(())
}
