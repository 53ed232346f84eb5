//! The alerts of `--watch`: when they fire, and how they end.

use anyhow::Result;
use serde_json::{Value, json};

use crate::harness::Scene;

const QUICK_TO_PAGE: &str = "--sla 1h --stall-after 3s";

/// Each alert as "kind severity state outcome".
fn story(alerts: &[Value]) -> Vec<String> {
    let words = |alert: &Value| {
        let words = ["alert", "severity", "state", "outcome"].map(|key| alert[key].as_str());
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    alerts.iter().map(words).collect()
}

#[test]
fn a_paused_consumer_pages_once_and_the_page_resolves_when_it_resumes() -> Result<()> {
    let scene = Scene::backlog("paged-once", 100, 0)?;
    let consumer = scene.kafka.consume(scene.consumer())?;
    scene.wait_for_commits(100)?;
    let watch = scene.watch(QUICK_TO_PAGE)?;
    assert_eq!(watch.next()?.verdict(), ("caught_up", Some(false)));

    consumer.pause()?;
    scene.produce(800)?;
    let page = watch.alert("backlog_at_risk", "firing")?;
    assert_eq!([&page["group_id"], &page["topic"]], [scene.name; 2]);
    assert_eq!(page["partition"], 0);
    for _ in 0..3 {
        assert_eq!(watch.next()?.verdict(), ("stalled", Some(true)), "the fault lasts, and is not told again");
    }

    consumer.resume()?;
    assert_eq!(watch.alert("backlog_at_risk", "resolved")?["since"], page["at"]);
    watch.until("the end of the backlog", |lag| lag.total_lag == Some(0))?;
    assert_eq!(story(&watch.all_alerts()?), ["backlog_at_risk page firing", "backlog_at_risk page resolved recovered"]);
    Ok(())
}

#[test]
fn deleting_a_paged_group_is_no_recovery() -> Result<()> {
    let scene = Scene::backlog("deleted-while-paged", 300, 40)?;
    let watch = scene.watch(QUICK_TO_PAGE)?;
    watch.alert("backlog_at_risk", "firing")?;

    scene.kafka.delete_groups(&[scene.name.to_owned()])?;
    assert_eq!(
        watch.alert("commits_vanished", "firing")?["ranges"],
        json!([{ "partition": 0, "from": 40, "to": 299 }])
    );
    watch.alert("backlog_at_risk", "resolved")?;
    assert_eq!(
        story(&watch.all_alerts()?),
        ["backlog_at_risk page firing", "commits_vanished page firing", "backlog_at_risk page resolved vanished"]
    );
    Ok(())
}
