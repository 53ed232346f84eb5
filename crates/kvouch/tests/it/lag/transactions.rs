//! Markers, aborted records and open transactions, which take offsets but are no work for a consumer.

use anyhow::Result;

use crate::harness::{HOLDS, HOUR, MINUTE, Scene};

#[test]
fn a_trailing_marker_is_no_lag() -> Result<()> {
    let scene = Scene::new("trailing-marker", 1)?;
    let transaction = scene.kafka.begin_transaction(scene.name)?;
    transaction.produce(scene.records(1).aged(HOUR))?;
    transaction.commit()?;
    let _consumer = scene.kafka.consume(scene.consumer().read_committed())?;
    scene.wait_for_commits(1)?;

    let run = scene.lag("--sla 1m --sample 0s")?;
    let lag = run.only(HOLDS);
    let partition = lag.partition(0);
    assert_eq!((partition.committed, partition.high_watermark), (Some(1), Some(2)));
    assert_eq!((partition.offset_lag, partition.lag, lag.total_lag), (Some(1), Some(0), Some(0)));
    assert_eq!(lag.verdict(), ("caught_up", Some(false)));
    Ok(())
}

#[test]
fn one_unread_record_at_the_end_of_a_transactional_log_is_lag() -> Result<()> {
    let run = Scene::backlog("one-real-record", 2, 1)?.lag("")?;
    let lag = run.only(HOLDS);
    assert_eq!((lag.partition(0).offset_lag, lag.partition(0).lag), (Some(1), Some(1)));
    assert_eq!(lag.verdict(), ("waiting", None));
    Ok(())
}

#[test]
fn aborted_records_are_neither_lag_nor_the_oldest_record() -> Result<()> {
    let scene = Scene::backlog("aborted-tail", 5, 5)?;
    let transaction = scene.kafka.begin_transaction(scene.name)?;
    transaction.produce(scene.records(40).aged(3 * HOUR))?;
    transaction.abort()?;

    let run = scene.lag("")?;
    let lag = run.only(HOLDS);
    assert_eq!((lag.partition(0).offset_lag, lag.total_lag), (Some(41), Some(0)));
    assert_eq!(lag.status, "caught_up");

    scene.kafka.produce(scene.records(1).aged(10 * MINUTE))?;
    let first_delivered = &scene.kafka.read(scene.name, 0)?[5];
    let run = scene.lag("")?;
    run.assert_age_is_that_of(run.only(HOLDS), first_delivered.timestamp_ms);
    Ok(())
}

#[test]
fn an_open_transaction_is_blamed_rather_than_the_consumer() -> Result<()> {
    let scene = Scene::new("open-transaction", 1)?;
    scene.produce(200)?;
    let transaction = scene.kafka.begin_transaction(scene.name)?;
    transaction.produce(scene.records(1_463))?;
    let _consumer = scene.kafka.consume(scene.consumer().read_committed())?;
    scene.wait_for_commits(200)?;

    // Long enough a look that a consumer with work to do would be called stalled.
    let run = scene.lag("--sla 1h --sample 3s --stall-after 1s")?;
    let lag = run.find(scene.name, scene.name);
    let partition = lag.partition(0);
    assert_eq!((partition.committed, partition.last_stable), (Some(200), Some(200)));
    assert_eq!(partition.high_watermark, Some(1_663));
    assert_eq!((partition.lag, partition.in_open_transactions), (Some(1_463), Some(1_463)));
    assert_eq!((lag.status.as_str(), partition.status.as_str()), ("blocked", "blocked"));
    assert!(lag.reason().contains("open transaction"));

    transaction.commit()?;
    scene.wait_for_commits(1_663)?;
    assert_eq!(scene.lag("")?.only(HOLDS).status, "caught_up");
    Ok(())
}
