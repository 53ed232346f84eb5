//! Backlogs that look fine at their head, and commits that look like work.

use anyhow::Result;
use kvouch_testbed::{GroupKind, Record};

use crate::harness::{HOLDS, HOUR, INCONCLUSIVE, Scene, VIOLATION, Watch, gaps, lag_table, now_ms, shared};

#[test]
fn old_records_behind_fresh_ones_are_overdue_unless_the_sla_counts_from_arrival() -> Result<()> {
    let scene = Scene::backlog("backfilled", 1000, 0)?;
    scene.kafka.produce(scene.records(1000).aged(3 * HOUR))?;
    let run = scene.lag("--sla 1h --sample 0s")?;
    let seen = run.only(VIOLATION);
    assert_eq!((seen.cause.as_deref(), seen.reason().contains("passed 2 h")), (Some("overdue"), true));
    assert!(seen.oldest_unread_age_seconds > Some(3.0 * 3600.0 - 1.0));

    assert_eq!(scene.lag("--sla 1h --sample 0s --count-from arrival")?.only(INCONCLUSIVE).cause, None);
    let unread = scene.lag("--sla 1h --sample 0s --metadata-only")?;
    assert!(gaps(&unread.only(INCONCLUSIVE).not_covered).contains(&"ages".into()));
    Ok(())
}

#[test]
fn an_impossible_timestamp_is_no_evidence_and_its_likely_unit_is_named() -> Result<()> {
    for (name, stamp, unit) in
        [("in-micros", now_ms() * 1000, "microseconds"), ("in-seconds", now_ms() / 1000, "in seconds")]
    {
        // Retention would take the records that seem to be from 1970.
        let kept = ("retention.ms", "-1");
        let scene = match shared().version().starts_with('4') {
            true => Scene::configured(name, 1, &[kept, ("message.timestamp.after.max.ms", &i64::MAX.to_string())])?,
            false => Scene::configured(name, 1, &[kept])?,
        };
        scene
            .kafka
            .produce(scene.records(0).records(vec![Record { timestamp_ms: Some(stamp), ..Record::default() }; 5]))?;
        scene.commit(&[(0, 0)])?;
        let run = scene.lag("--sla 1h --sample 0s")?;
        assert!(run.only(INCONCLUSIVE).oldest_unread_age_seconds.is_none_or(|age| age < 3600.0));
        let table = lag_table(shared().bootstrap(), &format!("-g {name} --sla 1h --sample 0s"))?.stdout;
        assert!(Vec::from_iter(table.split_whitespace()).join(" ").contains(unit), "{table}");
    }
    Ok(())
}

#[test]
fn an_unreadable_deadline_does_not_fall_back_to_the_sla() -> Result<()> {
    let scene = Scene::new("zoneless", 1)?;
    scene.kafka.produce(scene.records(5).header("due", "2020-01-01T00:00:00"))?;
    scene.commit(&[(0, 0)])?;
    let watch = scene.watch("--sla 1h --deadline-field header:due")?;
    assert_eq!(watch.alert("deadline_unreadable", "firing")?["severity"], "ticket");
    assert!(gaps(&watch.next()?.not_covered).contains(&"deadlines!".into()));
    Ok(())
}

#[test]
fn a_group_whose_last_member_has_left_is_not_ok_and_its_reset_is_told() -> Result<()> {
    let scene = Scene::backlog("deserted", 3000, 0)?;
    let (consumer, watch) = (scene.kafka.consume(scene.consumer().rate(20.0))?, scene.watch("--sla 1h")?);
    watch.until("it is ok", |lag| lag.verdict() == ("draining", Some(false)))?;
    drop(consumer);
    watch.until("it has no members", |lag| lag.members == Some(0))?;
    watch.until("it is in doubt", |lag| lag.at_risk.is_none() && lag.reason().contains("last member has left"))?;
    let from = scene.kafka.committed(scene.name)?;
    scene.commit(&[(0, 3000)])?;
    let range = watch.alert("commit_jumped", "firing")?["ranges"][0].take();
    assert_eq!([&range["from"], &range["to"]], [from, 2999]);
    Ok(())
}

#[test]
fn a_restart_between_two_polls_has_recovered_unless_the_offsets_were_reset() -> Result<()> {
    let cases = [
        ("restart-reset", GroupKind::Classic, "vanished"),
        ("restart-reset-848", GroupKind::Consumer, "vanished"),
        ("restart-work", GroupKind::Classic, "recovered"),
        ("restart-work-848", GroupKind::Consumer, "recovered"),
    ];
    for (name, kind, outcome) in cases {
        let scene = Scene::backlog(name, 300, 100)?;
        let mut member = Some(scene.kafka.consume(scene.consumer().kind(kind).paused())?);
        member.iter().try_for_each(|member| member.wait_for_partitions(1).map(drop))?;
        let watch = scene.watch("--sla 1h --stall-after 2s")?;
        watch.alert("backlog_at_risk", "firing")?;
        watch.between_polls(|| {
            member = None;
            (outcome == "vanished").then(|| scene.commit(&[(0, 290)])).transpose()?;
            member = Some(scene.kafka.consume(scene.consumer().kind(kind))?);
            scene.wait_for_commits(300)
        })?;
        if outcome == "vanished" {
            let jump = watch.alert("commit_jumped", "firing")?;
            assert_eq!([&jump["ranges"][0]["from"], &jump["ranges"][0]["to"]], [100, 289], "{name}");
            assert_eq!(jump["severity"], "page");
        }
        assert_eq!(watch.alert("backlog_at_risk", "resolved")?["outcome"], outcome, "{name}");
    }
    Ok(())
}

#[test]
fn a_reset_shortly_before_the_look_gets_no_pass() -> Result<()> {
    for (name, kind) in [("reset-before", GroupKind::Classic), ("reset-before-848", GroupKind::Consumer)] {
        let scene = Scene::backlog(name, 100, 0)?;
        let consumer = scene.kafka.consume(scene.consumer().kind(kind))?;
        scene.wait_for_commits(100)?;
        drop(consumer);
        scene.lag("--sla 1h --sample 0s")?.only(HOLDS);
        scene.produce(200)?;
        scene.commit(&[(0, 300)])?;
        let run = scene.lag("--sla 1h --sample 0s")?;
        assert!(run.only(VIOLATION).reason().contains("jumped over offsets 100-299"), "{}", run.stdout);
    }
    Ok(())
}

#[test]
fn a_consumer_that_dies_before_its_first_commit_pages() -> Result<()> {
    for (name, chosen_as) in [("dies-young", "dies-young"), ("dies-unnamed", "dies-unnam*")] {
        let scene = Scene::new(name, 1)?;
        let watch = Watch::start(shared().bootstrap(), &format!("--group {chosen_as} --sla 1h --stall-after 5s"))?;
        let consumer = scene.kafka.consume(scene.consumer().paused().config("enable.auto.commit", "false"))?;
        watch.until("it has an owner", |lag| lag.partitions.iter().any(|one| one.owner.is_some()))?;
        drop(consumer);
        watch.until("it has none", |lag| lag.members == Some(0))?;
        scene.produce(10)?;
        assert_eq!(watch.alert("backlog_at_risk", "firing")?["severity"], "page");
        assert!(scene.kafka.commits(scene.name)?.is_empty());
    }
    Ok(())
}

#[test]
fn an_old_record_behind_an_open_transaction_is_overdue() -> Result<()> {
    let scene = Scene::backlog("behind-open", 10, 0)?;
    let transaction = scene.kafka.begin_transaction(scene.name)?;
    transaction.produce(scene.records(1))?;
    scene.kafka.produce(scene.records(5).aged(3 * HOUR))?;
    assert_eq!(scene.lag("--sla 1h --sample 0s")?.only(VIOLATION).cause.as_deref(), Some("overdue"));
    transaction.abort()
}

#[test]
fn an_sla_that_gives_an_old_backlog_no_deadline_by_a_slip_is_named() -> Result<()> {
    let (scene, files) = (Scene::new("slipped-sla", 1)?, crate::harness::Files::new()?);
    scene.kafka.produce(scene.records(5).aged(3 * HOUR))?;
    scene.commit(&[(0, 1)])?;
    let cases = [
        (", stall_after: 10m", "give that a `within`"),
        (", deadline_field: 'header:nope'", "at header:nope"),
        (", stall_after: 26h", ""),
    ];
    for (keys, words) in cases {
        let config = files.write("kvouch.yaml", format!("slas: [{{group: slipped-sla{keys}}}, {{within: 1h}}]"))?;
        let run = scene.lag(&format!("--sample 0s --config {}", config.display()))?;
        assert!(run.code == INCONCLUSIVE && run.stderr.contains(words), "{}", run.stderr);
        assert_eq!(run.stderr.contains("`within`"), !words.is_empty());
    }
    Ok(())
}
