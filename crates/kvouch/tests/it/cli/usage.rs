//! Mistakes on the command line, which are refused before any broker is asked.

use anyhow::Result;
use kvouch_testbed::Port;

use crate::harness::{BAD_USAGE, kvouch, lag_command, run};

#[test]
fn bad_input_exits_2_and_names_the_flag() -> Result<()> {
    // Nothing listens here, so an attempt to connect would exit 4 instead.
    let closed = Port::reserve()?;
    let cases: [&[&str]; 9] = [
        &["--group", ""],
        &["--group", "  "],
        &["--topic", ""],
        &["--sla", "soon"],
        &["--sla", "10"],
        &["--sample", "3 parsecs"],
        &["--deadline", "2030-01-01T00:00:00"],
        &["--safety", "0"],
        &["--output", "xml"],
    ];
    for args in cases {
        let run = run(lag_command(closed.address(), "").args(args))?;
        assert!(run.error(BAD_USAGE).contains(args[0]), "{args:?}");
    }
    Ok(())
}

#[test]
fn an_sla_and_a_deadline_exclude_each_other() -> Result<()> {
    let closed = Port::reserve()?;
    let run = run(&mut lag_command(closed.address(), "--sla 1h --deadline 2030-01-01T00:00:00Z"))?;
    assert!(run.error(BAD_USAGE).contains("--deadline"));
    Ok(())
}

#[test]
fn a_missing_broker_address_is_asked_for() -> Result<()> {
    assert!(run(kvouch().arg("lag"))?.error(BAD_USAGE).contains("-b HOST:PORT"));
    Ok(())
}

#[test]
fn a_time_is_an_instant_or_a_duration_from_now() -> Result<()> {
    let recording = crate::harness::in_repository("examples/slowdown.jsonl");
    let code = |deadline: &str| {
        anyhow::Ok(run(&mut crate::harness::backtest(&recording, &format!("--deadline {deadline}")))?.code)
    };
    assert_eq!([code("2020-01-01T00:00:00Z")?, code("36000d")?, code("soon")?], [1, 0, 2]);
    for (command, flag) in [("trail", "--since"), ("trail", "--until"), ("recovery purge", "--older-than")] {
        for (time, is_refused) in [("1h", false), ("2020-01-01T00:00:00Z", false), ("soon", true)] {
            let said = run(kvouch().args(command.split(' ')).args(["--store", "absent/store.db", flag, time]))?.stderr;
            assert_eq!(said.contains("invalid value"), is_refused, "{flag} {time}");
        }
    }
    Ok(())
}
