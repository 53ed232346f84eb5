//! Choosing groups and topics by name, by glob and by exclusion.

use anyhow::Result;
use kvouch_testbed::Topic;

use crate::harness::{HOLDS, lag, shared};

#[test]
fn globs_and_exclusions_choose_groups_and_topics() -> Result<()> {
    let kafka = shared().driver();
    let topics = ["pick.orders", "pick.orders.retry", "pick.stock"];
    kafka.create_topics(&topics.map(|name| Topic::new(name, 1)))?;
    for group in ["pick-a", "pick-ab", "pick-b"] {
        for topic in topics {
            kafka.commit(group, topic, &[(0, 0)])?;
        }
    }

    let cases: [(&str, &[&str], &[&str]); 8] = [
        ("--group pick-*", &["pick-a", "pick-ab", "pick-b"], &topics),
        ("--group pick-a", &["pick-a"], &topics),
        ("--group pick-?", &["pick-a", "pick-b"], &topics),
        ("--group pick-a --group pick-a*", &["pick-a", "pick-ab"], &topics),
        ("--group pick-* --exclude-group *b", &["pick-a"], &topics),
        ("--topic pick.orders", &["pick-a", "pick-ab", "pick-b"], &["pick.orders"]),
        ("--group pick-b --topic *.orders* --topic pick.stock", &["pick-b"], &topics),
        ("--group pick-b --topic pick.* --exclude-topic *.retry", &["pick-b"], &["pick.orders", "pick.stock"]),
    ];
    for (flags, groups, topics) in cases {
        let run = lag(shared().bootstrap(), flags)?;
        let mut reported: Vec<_> = run.lags.iter().map(|lag| (lag.group_id.as_str(), lag.topic.as_deref())).collect();
        reported.sort_unstable();
        let expected: Vec<_> =
            groups.iter().flat_map(|&group| topics.iter().map(move |&topic| (group, Some(topic)))).collect();
        assert_eq!((reported, run.code), (expected, HOLDS), "{flags}");
    }
    Ok(())
}
