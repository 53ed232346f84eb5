//! The overview of a cluster with more pairs of group and topic than a page of the API holds.

use anyhow::Result;
use kvouch_testbed::{Browser, Cluster, Commit, Produce, Topic, wait_until};
use serde_json::json;

use super::{expect_fit_on_a_phone, expect_quiet, number_of};
use crate::serve::server::Server;

#[test]
fn the_overview_counts_every_pair_and_loads_only_the_worst() -> Result<()> {
    let (cluster, browser) = (Cluster::builder().start()?, Browser::start()?);
    let (kafka, topics) = (cluster.driver(), Vec::from_iter((0..30).map(|number| format!("topic-{number:02}"))));
    kafka.create_topics(&Vec::from_iter(topics.iter().map(|name| Topic::new(name, 1))))?;
    kafka.produce(Produce::to_each(&topics).count(10))?;
    let commits = |group: String, offset: i64| {
        topics.iter().map(move |topic| Commit { group: group.clone(), topic: topic.clone(), partition: 0, offset })
    };
    // By name, the healthy group would come first and the worst pair last.
    let mut all = Vec::from_iter((0..40).flat_map(|number| commits(format!("Stalled-{number:02}"), 1)));
    all.extend(commits("Caught-up".into(), 10).chain(commits("worst".into(), 99).take(1)));
    kafka.commit_all(&all)?;
    let server = Server::start("", &format!("-b {} --sla 1h --stall-after 2s", cluster.bootstrap()))?;
    let totals = json!({ "violation": 1, "at_risk": 1200, "ok": 30 });
    wait_until("all have stalled", || Ok(server.api("overview/groups", &[])?["reports"]["totals"] == totals))?;
    server.until("alerts", &[("group", "Stalled-39"), ("is", "firing")], |alert| !alert.is_null())?;

    browser.open(&server.url("/"))?;
    browser.see("h1", "1,201 things need attention")?;
    browser.see(".tile", "1,201 of 1,231 need attention")?;
    browser.see(".note", "8 of 1,201 are shown")?;
    browser.see(".card .note", "25 of 1,231 are shown")?;
    assert_eq!(browser.texts(".concern a")?[0], "worst on topic-00");
    assert_eq!([number_of(&browser, ".concern")?, number_of(&browser, "tbody tr")?], [8, 25]);
    let requests = browser.take_requests()?;
    assert!(!requests.iter().any(|url| url.contains("cursor=") || url.contains("v1/lag")), "{requests:?}");
    expect_fit_on_a_phone(&browser)?;

    for shown in ["100", "400", "1,000"] {
        browser.click(".card .note a")?;
        browser.see(".card .note", &format!("{shown} of 1,231 are shown"))?;
    }
    assert!(browser.texts(".card .note")?[0].ends_with("Search to find the others."));

    // The healthy group's rows are beyond the 1,000 that are loaded.
    browser.press("/caught-UP on topic-2")?;
    browser.see(".note", "0 such things, and 10 groups, fit the filter")?;
    assert_eq!(browser.texts("tbody td:first-child")?, ["Caught-up"; 10]);
    browser.see("h1", "1,201 things need attention")?;
    browser.click("tbody a")?;
    browser.see(".verdict h1", "Caught-up on topic-20")?;
    browser.see(".verdict .note", "and 9 other topics")?;
    assert_eq!(browser.texts(".cell")?, ["#0 0 caught up"]);
    expect_quiet(&browser, &server)?;

    // An alert outlasts the verdict that raised it, and is then counted and shown in its own right.
    cluster.node(1).kill();
    wait_until("every verdict is unknown", || {
        Ok(server.api("overview/groups", &[])?["reports"]["totals"] == json!({ "unknown": 1231 }))
    })?;
    browser.open(&server.url("/#/?q=Stalled-07 on topic-03"))?;
    browser.see(".concern.bad", "Stalled-07 on topic-03 ✕ page: backlog at risk")?;
    let alerts = server.api("overview/groups", &[("limit", "3")])?["alerts"].take();
    assert!(alerts["totals"]["page"].as_u64() >= Some(1200), "{alerts}");
    assert_eq!(alerts["items"].as_array().map(Vec::len), Some(3));
    assert_eq!(server.api("overview/topics", &[("q", "topic-")])?["reports"]["matching"], json!({ "unknown": 30 }));
    Ok(())
}
