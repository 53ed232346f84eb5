//! Copies that differ, and copies that only seem to.

use anyhow::Result;
use kvouch_testbed::{Produce, Record, Topic};
use serde_json::json;

use crate::harness::{Copies, HOLDS, INCONCLUSIVE, VIOLATION, now_ms};

#[test]
fn records_that_a_restarted_mirror_copied_twice_are_duplicated() -> Result<()> {
    let copies = Copies::new("restarted")?;
    copies.write(0..20)?;
    copies.copy((0..12).chain(10..20))?;
    assert_eq!(copies.diff("")?.expect(VIOLATION, &["duplicated target 0:12-13"]).records(), [20, 22]);
    copies.diff("--allow duplicated")?.expect(HOLDS, &["duplicated target 0:12-13"]);
    Ok(())
}

#[test]
fn a_loss_and_a_duplicate_do_not_cancel_and_only_their_window_is_read_again() -> Result<()> {
    let mut copies = Copies::new("cancelling")?;
    copies.first_ms -= copies.first_ms % 15_000;
    copies.write(0..3000)?;
    copies.copy((0..=300).chain([300]).chain(302..3000))?;
    let diff = copies.diff("")?;
    assert_eq!(
        diff.expect(VIOLATION, &["missing source 0:301-301", "duplicated target 0:301-301"]).records(),
        [3000, 3000]
    );
    assert_eq!(diff.topic()["joined_records"], 6);
    Ok(())
}

#[test]
fn a_tail_is_pending_until_the_grace_runs_out() -> Result<()> {
    let mut copies = Copies::new("trailing")?;
    copies.first_ms = now_ms() - 60_000;
    copies.write(0..10)?;
    copies.copy(0..7)?;
    copies.diff("--grace 1h")?.expect(INCONCLUSIVE, &["pending source 0:7-9"]);
    copies.diff("--grace 1h --allow pending")?.expect(HOLDS, &["pending source 0:7-9"]);
    copies.diff("--grace 1h --deny pending")?.expect(VIOLATION, &["pending source 0:7-9"]);
    copies.diff("--grace 10s")?.expect(VIOLATION, &["missing source 0:7-9 stalled"]);
    let until = jiff::Timestamp::from_millisecond(copies.first_ms + 30_000)?;
    assert_eq!(copies.diff(&format!("--until {until}"))?.expect(HOLDS, &[]).records(), [7, 7]);
    copies.diff("--since 0s")?.expect(INCONCLUSIVE, &[]);
    Ok(())
}

#[test]
fn records_that_expired_while_the_mirror_was_down_are_never_equal() -> Result<()> {
    let copies = Copies::new("expiring")?;
    copies.write(0..100)?;
    copies.copy((0..20).chain(50..100))?;
    copies.cluster.driver().delete_records(&copies.source, 0, 50)?;
    copies.diff("")?.expect(INCONCLUSIVE, &["unknown source 0:0-49 deleted_at_source"]);
    copies.diff("--since 2d")?.expect(INCONCLUSIVE, &["unknown source 0:0-49 deleted_at_source"]);
    let since = jiff::Timestamp::from_millisecond(copies.first_ms + 60 * 5000)?;
    assert_eq!(copies.diff(&format!("--since {since}"))?.expect(HOLDS, &[]).records(), [40, 40]);
    Ok(())
}

#[test]
fn markers_and_aborted_records_are_no_loss_and_their_copies_are_unexpected() -> Result<()> {
    let (copies, kafka) = (Copies::new("aborting")?, crate::harness::shared().driver());
    for (ids, commits) in [(0..3, true), (3..5, false), (5..8, true)] {
        let transaction = kafka.begin_transaction("aborting")?;
        transaction.produce(copies.events(&copies.source, ids))?;
        if commits { transaction.commit() } else { transaction.abort() }?;
    }
    copies.copy(0..2)?;
    let stalled = copies.diff("")?;
    assert_eq!(stalled.expect(VIOLATION, &["missing source 0:2-9 stalled"]).findings[0]["count"], 4);
    copies.copy([2, 5, 6, 7])?;
    let equal = copies.diff("")?;
    assert_eq!(
        equal.expect(HOLDS, &[]).topic()["source"],
        json!({ "records": 6, "aborted": 2, "markers": 3, "holes": 0 })
    );
    copies.copy(3..5)?;
    copies.diff("")?.expect(VIOLATION, &["unexpected target 0:6-7 aborted"]);

    let open = kafka.begin_transaction("aborting")?;
    open.produce(copies.events(&copies.source, 8..10))?;
    copies.copy([8])?;
    let undecided = [
        "unknown source 0:12-12 open_transaction",
        "pending source 0:11-11 copied_uncommitted",
        "unexpected target 0:6-7 aborted",
    ];
    copies.diff("--allow unexpected")?.expect(INCONCLUSIVE, &undecided);
    open.abort()
}

#[test]
fn what_an_open_transaction_hides_on_the_target_is_pending() -> Result<()> {
    let copies = Copies::new("hiding")?;
    copies.write(0..3)?;
    copies.copy(0..3)?;
    let open = copies.cluster.driver().begin_transaction("hiding")?;
    open.produce(copies.events(&copies.target, [7]))?;
    copies.copy([1])?;
    copies.diff("")?.expect(INCONCLUSIVE, &["pending target 0:3-4 open_transaction"]);
    open.abort()?;
    copies.diff("")?.expect(VIOLATION, &["duplicated target 0:4-4"]);
    Ok(())
}

#[test]
fn a_target_with_its_own_timestamps_offsets_or_partitions_is_compared_by_content() -> Result<()> {
    for (name, partitions, stamps) in
        [("restamped", 1, "LogAppendTime"), ("spread", 3, "CreateTime"), ("reshaped", 3, "LogAppendTime")]
    {
        let target = |name: &str| Topic::new(name, partitions).config("message.timestamp.type", stamps);
        let (copies, kafka) =
            (Copies::shaped(name, |name| Topic::new(name, 1), target)?, crate::harness::shared().driver());
        kafka.produce(Produce::to(&copies.target).partition(0).count(7))?;
        kafka.delete_records(&copies.target, 0, 7)?;
        copies.write(0..40)?;
        copies.copy(0..40)?;
        assert_eq!(copies.diff("")?.expect(HOLDS, &[]).records(), [40, 40]);
        copies.write(40..50)?;
        copies.copy((40..44).chain(45..50))?;
        kafka.produce(copies.events(&copies.target, [3, 99]).partition(0))?;
        let end = kafka.offsets(&copies.target)?[0].high_watermark;
        let [duplicated, unexpected] =
            [("duplicated", end - 2), ("unexpected", end - 1)].map(|(kind, at)| format!("{kind} target 0:{at}-{at}"));
        copies.diff("")?.expect(VIOLATION, &["missing source 0:44-44", &duplicated, &unexpected]);
    }
    Ok(())
}

#[test]
fn the_same_payload_twice_on_both_sides_is_equal_and_null_is_not_empty() -> Result<()> {
    let (copies, kafka) = (Copies::new("twins")?, crate::harness::shared().driver());
    copies.write([1, 1, 2, 1])?;
    copies.copy([1, 1, 2, 1])?;
    copies.diff("")?.expect(HOLDS, &[]);
    for (topic, value) in [(&copies.source, None), (&copies.target, Some(String::new()))] {
        kafka.produce(Produce::to(topic).records(vec![Record { value, ..copies.event(3) }, copies.event(4)]))?;
    }
    copies.diff("")?.expect(VIOLATION, &["missing source 0:4-4", "unexpected target 0:4-4"]);
    Ok(())
}

#[test]
fn an_event_id_finds_altered_records_and_headers_count_on_request() -> Result<()> {
    let (copies, kafka) = (Copies::new("altering")?, crate::harness::shared().driver());
    copies.write(0..6)?;
    let mut records: Vec<Record> = (0..6).map(|id| copies.event(id)).collect();
    records[2].value = Some(r#"{"id":2}"#.into());
    records[4].headers.push(("trace".into(), "1".into()));
    kafka.produce(Produce::to(&copies.target).records(records))?;
    copies.diff("")?.expect(VIOLATION, &["missing source 0:2-2", "unexpected target 0:2-2"]);
    copies.diff("--event-id value:/id")?.expect(VIOLATION, &["altered source 0:2-2"]);
    copies.diff("--event-id key --header tr*")?.expect(VIOLATION, &["altered source 0:2-2", "altered source 0:4-4"]);
    Ok(())
}

#[test]
fn records_out_of_order_are_named_also_across_windows() -> Result<()> {
    let copies = Copies::new("shuffled")?;
    copies.write(0..200)?;
    copies.copy((0..30).chain(36..150).chain(30..36).chain(150..200))?;
    copies.diff("")?.expect(VIOLATION, &["reordered source 0:30-35"]);
    Ok(())
}
