//! Real MirrorMaker 2 between two real clusters.

use std::collections::HashSet;
use std::fs;

use anyhow::Result;
use kvouch_testbed::{Cluster, Produce, Signal, Topic, wait_until};

use crate::harness::{HOLDS, VIOLATION, brief, diff, start_mirror_maker};

#[test]
fn a_mirror_maker_that_is_killed_duplicates_and_one_that_meets_a_large_record_stalls() -> Result<()> {
    let (source, target) = (Cluster::builder().start()?, Cluster::builder().start()?);
    let (from, to) = (source.driver(), target.driver());
    from.create_topic(Topic::new("orders", 2).config("max.message.bytes", "5000000"))?;
    let flags = format!("--topic * --target-bootstrap-server {}", target.bootstrap());
    let copied = || {
        Ok::<i64, anyhow::Error>(match to.topics()?.contains_key("A.orders") {
            true => to.offsets("A.orders").unwrap_or_default().iter().map(|one| one.high_watermark).sum(),
            false => 0,
        })
    };

    let traffic = from.produce_steadily(Produce::to("orders").keys(50), 100.0)?;
    let mut mirror_maker = start_mirror_maker(&source, &target, "")?;
    wait_until("MirrorMaker copies", || Ok(copied()? >= 100))?;
    diff(source.bootstrap(), &format!("{flags} --allow pending")).map(|live| assert_eq!(live.code, HOLDS))?;
    crate::recovery::expect_mirror_in_preflight(&source, "orders", "orders to B by MirrorMaker")?;
    mirror_maker.signal(Signal::KILL)?;
    mirror_maker.wait()?;
    let _mirror_maker = start_mirror_maker(&source, &target, "")?;
    drop(traffic);
    from.produce(Produce::to("orders").count(2).size(11))?;
    let ends_alike = |partition| {
        Ok::<_, anyhow::Error>(
            to.read("A.orders", partition)?.pop().map(|last| last.value)
                == from.read("orders", partition)?.pop().map(|last| last.value),
        )
    };
    wait_until("MirrorMaker has caught up", || Ok(ends_alike(0)? && ends_alike(1)?))?;

    let mut expected = Vec::new();
    for partition in 0..2 {
        let mut seen = HashSet::new();
        let surplus: Vec<i64> = to
            .read("A.orders", partition)?
            .into_iter()
            .filter(|one| !seen.insert(one.value.clone()))
            .map(|one| one.offset)
            .collect();
        assert_eq!(seen.len(), from.read("orders", partition)?.len());
        let runs = surplus.chunk_by(|one, next| one + 1 == *next);
        expected.extend(runs.map(|run| format!("duplicated target {partition}:{}-{}", run[0], run[run.len() - 1])));
    }
    assert!(!expected.is_empty(), "the restart has repeated records");
    diff(source.bootstrap(), &flags)?.expect(VIOLATION, &expected.iter().map(String::as_str).collect::<Vec<_>>());

    let at = from.offsets("orders")?[1].high_watermark;
    from.produce(Produce::to("orders").partition(1).size(2_000_000).config("max.request.size", "5000000"))?;
    wait_until("MirrorMaker has given up", || {
        Ok(fs::read_to_string(target.scratch().path().join("mirror.log"))?.contains("RecordTooLarge"))
    })?;
    let stalled = diff(source.bootstrap(), &format!("{flags} --allow duplicated --grace 0s"))?;
    assert_eq!((stalled.code, brief(&stalled.findings[0])), (VIOLATION, format!("missing source 1:{at}-{at} stalled")));
    assert!(
        stalled.findings[0]["first_size_bytes"].as_u64().is_some_and(|bytes| (2_000_000..2_000_020).contains(&bytes))
    );
    assert!(stalled.topic()["notes"].to_string().contains("may be too large"));
    Ok(())
}
