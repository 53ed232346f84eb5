//! Decisions, as lines and as an account.

use std::collections::BTreeSet;

use kvouch_core::recovery::Outcome::*;
use kvouch_core::recovery::{Account, AccountBuilder, Cohort, Contract, Entry, Outcome, Records, parse_lines};
use kvouch_core::{Offset, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const RECORDS: u64 = 6;

/// Each decision is an offset, a time and an outcome. The decisions are received in this order.
pub fn account(decisions: &[(u64, i64, Outcome)], now: i64) -> Account {
    let (mut cohort, mut contract) = (Cohort::default(), Contract::default());
    (0..RECORDS).for_each(|offset| cohort.insert(None, 0, Offset::new(offset)));
    contract.safety.max_retry_attempts = Some(3);
    let entry = |(index, (offset, at, outcome)): (usize, &(u64, i64, Outcome))| Entry {
        record: Some((0, Offset::new(*offset))),
        occasion: at * 8 + *outcome as i64,
        outcome: Some(*outcome),
        group: None,
        owner: None,
        decided_at: Some(Timestamp::from_millis(*at)),
        received_at: Timestamp::from_millis(at.max(&1000) + index as i64),
        arrival: index as i64,
    };
    let mut entries: Vec<Entry> = decisions.iter().enumerate().map(entry).collect();
    entries.sort_by_key(|entry| entry.record);
    let mut builder = AccountBuilder::new(&contract, &cohort, None, false, Timestamp::from_millis(now));
    entries.into_iter().for_each(|entry| builder.add(entry));
    builder.finish().unwrap()
}

#[test]
fn decisions_are_found_however_an_application_logs_them() {
    let decision =
        |offset: u64| format!(r#"{{"recoveryRunId":"r","partition":0,"offset":{offset},"outcome":"APPLIED"}}"#);
    let marked = |offset| format!("kafka_recovery_decision={}", decision(offset));
    let quoting = serde_json::json!({ "partition": 0, "offset": 1, "outcome": "SKIPPED", "reason": marked(2) });
    let cases = [
        (format!("{} INFO {}", marked(1), marked(2)), vec![1, 2], "two writes on one line"),
        (format!("{}\r{}\r", marked(1), marked(2)), vec![1, 2], "line ends of CR alone"),
        (serde_json::json!({ "recoveryRunId": "r", "message": marked(1) }).to_string(), vec![1], "the run as a field"),
        (r#"{"RecoveryRunID":"r","Partition":0,"OFFSET":1,"Outcome":"APPLIED"}"#.into(), vec![1], "another case"),
        (quoting.to_string(), vec![1], "a reason is only text"),
    ];
    for (line, offsets, why) in cases {
        let parsed = parse_lines(line.as_bytes());
        let found: Vec<u64> = parsed.decisions.iter().filter_map(|one| Some(one.position?.1.get())).collect();
        assert_eq!((found, parsed.rejected), (offsets, Vec::new()), "{why}");
    }
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_account_agrees_with_sets_of_decisions_and_its_counters_never_fall(
        decisions in prop::collection::vec((0..RECORDS, 0i64..5, prop::sample::select(&Outcome::ALL[..])), 0..25),
    ) {
        let (mut unaccounted, mut conflicting, mut failed) = (0, 0, 0);
        for record in 0..RECORDS {
            let times = |wanted: &[Outcome]| -> BTreeSet<(i64, Outcome)> {
                decisions.iter().filter(|one| one.0 == record && wanted.contains(&one.2)).map(|one| (one.1, one.2)).collect()
            };
            let (successes, failures) = (times(&[Applied, Updated, Skipped]), times(&[FailedFinal, Quarantined]));
            let is_exhausted = times(&[FailedRetryable]).len() >= 3;
            let has_failed = successes.is_empty() && (!failures.is_empty() || is_exhausted);
            let order = |&(at, outcome): &(i64, Outcome)| (at, decisions.iter().position(|one| *one == (record, at, outcome)));
            let is_given_up = successes.iter().any(|success| failures.iter().any(|failure| order(failure) > order(success)));
            failed += u64::from(has_failed);
            conflicting += u64::from(is_given_up || (successes.len() > 1 && !times(&[Applied, Updated]).is_empty()));
            unaccounted += u64::from(!has_failed && successes.is_empty() && times(&[DuplicateSuppressed]).is_empty());
        }
        let whole = account(&decisions, 2000);
        let figures = whole.figures;
        prop_assert_eq!((figures.expected, figures.unaccounted, figures.conflicting, figures.failed()), (RECORDS, unaccounted, conflicting, failed));
        let (before, after) = (&account(&decisions[..decisions.len() / 2], 2000).progress.by_type["unknown"], &whole.progress.by_type["unknown"]);
        prop_assert!(before.terminal.iter().all(|(outcome, count)| after.terminal[outcome] >= *count));
        prop_assert_eq!((after.terminal.values().sum::<u64>(), after.unaccounted), (RECORDS - unaccounted, unaccounted));
    }

    #[test]
    fn a_damaged_line_spoils_no_other(damage in prop::collection::vec((any::<prop::sample::Index>(), 11u8..), 0..4), is_log: bool) {
        let line = |offset: u64| format!(r#"{}{{"recoveryRunId":"r","partition":0,"offset":{offset},"outcome":"APPLIED"}}"#, if is_log { "INFO kafka_recovery_decision=" } else { "" });
        let mut middle = line(2).into_bytes();
        for (at, byte) in damage {
            *at.get_mut(&mut middle) = byte;
        }
        let parsed = parse_lines(&[line(1).into_bytes(), middle, line(3).into_bytes()].join(&b'\n'));
        prop_assert_eq!(parsed.decisions.iter().filter(|one| one.line != 2).filter_map(|one| one.position).collect::<Vec<_>>(), [1, 3].map(|offset| (0, Offset::new(offset))));
        prop_assert_eq!(parsed.decisions.len() + parsed.rejected.len() + parsed.other_lines as usize, 3);
    }

    #[test]
    fn a_set_of_records_reads_back_from_its_text(all in prop::collection::btree_set((0i32..3, prop_oneof![0u64..40, (1u64 << 50)..(1 << 50) + 9]), 0..60)) {
        let mut records = Records::default();
        all.iter().for_each(|(partition, offset)| records.insert(*partition, Offset::new(*offset)));
        let read: Records = serde_json::from_str(&serde_json::to_string(&records).unwrap()).unwrap();
        prop_assert_eq!(read.iter().map(|(partition, offset)| (partition, offset.get())).collect::<BTreeSet<_>>(), all);
    }
}

#[test]
fn files_that_were_joined_are_read_whatever_each_begins_with() {
    let decision = |offset| format!(r#"{{"partition":0,"offset":{offset},"outcome":"APPLIED"}}"#);
    let marked = format!("\u{feff}{}\r\n\u{feff}{}\n", decision(0), decision(1));
    let latin_1 = [b"caf\xe9 kafka_recovery_decision=", decision(2).as_bytes()].concat();
    let parsed = parse_lines(&[marked.as_bytes(), &latin_1].concat());
    assert_eq!((Vec::from_iter(parsed.decisions.iter().map(|one| one.line)), parsed.other_lines), (vec![1, 2, 3], 0));
}
