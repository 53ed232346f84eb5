//! The rounds of a continuous audit.

use std::sync::Arc;

use kvouch_core::audit::RecordState;
use kvouch_core::audit::continuous::{AuditRules, AuditState, Groups};
use kvouch_core::finding::{Kind, OffsetCounts, Verdict, Weights};
use kvouch_core::spill::Spill;
use kvouch_core::{Offset, Timestamp};
use kvouch_testbed::capped;

use super::audit::{log, receipt, writer};
use crate::audit::continuous::LiveAudit;
use crate::disk::MemoryDisk;

const HOUR: i64 = 3_600_000;

/// Runs a round on a log that ends at `end`, with records below `records`. Returns the number of offsets read, and
/// whether work is left over.
fn round(state: &mut AuditState, second: i64, end: u64, records: u64) -> (u64, bool) {
    let settings =
        AuditRules { latency_objective_millis: None, weights: Weights::default(), retention_seconds: 3e6, since: None };
    let now = Timestamp::from_millis(second * 1000);
    let (mut round, mut offsets) = (state.plan(now, (None, vec![log(end)]), Groups::default(), false, &settings), 0);
    for read in round.reads() {
        let mut builders = round.run_builders(&read);
        for offset in read.offsets.start.get()..read.offsets.end.get().min(records) {
            builders.add(Offset::new(offset), 0, writer(offset), RecordState::Committed, None, None);
        }
        round.add_runs(0, builders, OffsetCounts::default(), None);
        offsets += read.offsets.end.past(read.offsets.start);
    }
    (offsets, state.settle(round, &settings, &Spill::new(Arc::new(MemoryDisk::default()))).has_more)
}

fn problem(state: &AuditState) -> String {
    let overview = state.overview(Timestamp::EPOCH, &Weights::default());
    assert_eq!(overview.verdict(), Verdict::Inconclusive);
    overview.problem.unwrap_or_default()
}

fn state() -> AuditState {
    AuditState::new("orders".into(), Timestamp::EPOCH)
}

#[test]
fn a_round_reads_50_million_offsets_and_the_next_follows_at_once() {
    capped(32, || {
        let mut state = state();
        assert_eq!(round(&mut state, 1, 50_000_001, 0), (50_000_000, true));
        assert!(problem(&state).contains("catching up"));
        assert_eq!((round(&mut state, 2, 50_000_001, 0), &*problem(&state)), ((1, false), ""));
    });
}

#[test]
fn a_round_of_more_than_500_000_offset_runs_is_tried_again_at_half_the_size() {
    capped(192, || {
        let mut state = state();
        assert_eq!(round(&mut state, 1, 50_000_000, 500_001), (50_000_000, true));
        assert!(problem(&state).contains("too scattered"));
        assert_eq!(round(&mut state, 2, 50_000_000, 0), (25_000_000, true));
    });
}

#[test]
fn receipts_are_left_in_their_topic_while_200_000_runs_wait() {
    capped(64, || {
        let receipts =
            (0..).zip([199_999, 1, 1]).map(|(at, runs)| (Offset::new(at), receipt(at.into(), runs, 1).to_bytes()));
        assert_eq!(state().inbox.add(0, receipts.collect(), Offset::new(3)), Offset::new(2));
    });
}

#[test]
fn beyond_10_000_open_findings_the_first_become_final_and_a_round_announces_1000() {
    capped(128, || {
        let (mut live, records) = (LiveAudit::new(), 2 * 10_003 + 1);
        live.tick(15_000, records, 0);
        live.world.now += 15_000;
        (0..records).step_by(2).for_each(|offset| live.world.read(&mut live.consumer, offset..offset + 1));
        live.commit = records;
        let told = |live: &mut LiveAudit, read: [u64; 4]| {
            let findings = read.into_iter().flat_map(|read| live.tick(15_000, 0, read).findings);
            findings.map(|finding| finding.kind).collect::<Vec<_>>()
        };
        assert_eq!((told(&mut live, [0; 4]), live.found()), (vec![Kind::Skipped; 1000], vec![(Kind::Skipped, 10_003)]));
        live.commit = 0;
        assert_eq!(told(&mut live, [records, 0, 0, 0]), [Kind::Redelivered; 1000]);
        assert_eq!(live.found()[0], (Kind::Skipped, 3));
    });
}

#[test]
fn a_finding_can_be_corrected_for_24_hours() {
    capped(32, || {
        for (later, skipped) in [(24 * HOUR - 600_000, 0), (24 * HOUR, 5)] {
            let mut live = LiveAudit::new();
            live.tick(15_000, 30, 10);
            live.commit += 5;
            live.tick(15_000, 0, 15);
            live.idle_rounds(4);
            live.tick(later, 0, 0);
            live.commit = 10;
            live.tick(15_000, 0, 20);
            live.idle_rounds(3);
            assert_eq!(live.server.overview().counts()[Kind::Skipped], skipped);
        }
    });
}

#[test]
fn only_timestamps_within_the_retention_have_windows_of_15_seconds() {
    capped(32, || {
        let mut live = LiveAudit::new();
        live.tick(1000 * HOUR, 0, 0);
        let now = live.world.now;
        for earlier in [900 * HOUR, 899 * HOUR, 20_000, 5000] {
            live.world.now = now - earlier;
            live.world.write(None, 1, false);
        }
        live.world.now = now;
        live.idle_rounds(4);
        let windows = live.server.windows();
        let found = windows.iter().map(|one| (one.end.map(|end| end.seconds_since(one.start)), one.log.logged));
        assert_eq!(Vec::from_iter(found), [(None, 2), (Some(15.0), 1), (Some(15.0), 1)]);
    });
}
