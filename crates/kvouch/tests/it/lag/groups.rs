//! Classic groups and those without members: who is reported, and with which owners.

use anyhow::Result;
use kvouch_testbed::{Consume, GroupKind, Topic};

use crate::harness::{HOLDS, HOUR, INCONCLUSIVE, Scene, VIOLATION, lag, shared};

/// Two members of `kind` share two partitions, and kvouch names each as its client knows itself.
pub fn shows_members_and_owners(name: &'static str, kind: GroupKind, group_type: &str) -> Result<()> {
    let scene = Scene::new(name, 2)?;
    scene.produce(20)?;
    scene.commit(&[(0, 3), (1, 4)])?;
    let clients = ["left", "right"];
    let start = |client| scene.kafka.consume(scene.consumer().kind(kind).client_id(client).paused());
    let members = [start(clients[0])?, start(clients[1])?];
    kvouch_testbed::wait_until("the group has settled", || {
        let held = [members[0].status()?.partitions, members[1].status()?.partitions];
        let assigned = held == [[0], [1]] || held == [[1], [0]];
        Ok(assigned && scene.kafka.groups()?[name] == "Stable")
    })?;

    let run = scene.lag("")?;
    let lag = run.only(HOLDS);
    assert_eq!((lag.group_type.as_deref(), lag.group_state.as_deref()), (Some(group_type), Some("Stable")));
    assert_eq!((lag.members, lag.total_lag), (Some(2), Some(13)));
    for (member, client) in members.iter().zip(clients) {
        let status = member.status()?;
        let owner = lag.partition(status.partitions[0]).owner.as_ref().expect("an owner");
        assert_eq!((Some(&owner.consumer_id), owner.client_id.as_str()), (status.member_id.as_ref(), client));
        assert!(owner.host.contains("127.0.0.1"));
    }
    Ok(())
}

#[test]
fn a_classic_group_is_shown_with_its_members() -> Result<()> {
    shows_members_and_owners("classic-members", GroupKind::Classic, "classic")
}

#[test]
fn a_group_whose_members_are_all_gone_is_reported_from_its_commits() -> Result<()> {
    let scene = Scene::new("members-gone", 1)?;
    scene.produce(100)?;
    let consumer = scene.kafka.consume(scene.consumer().stuck_after(30))?;
    scene.wait_for_commits(30)?;
    drop(consumer);
    kvouch_testbed::wait_until("the group is empty", || Ok(scene.kafka.groups()?[scene.name] == "Empty"))?;

    let run = scene.lag("")?;
    let lag = run.only(HOLDS);
    assert_eq!((lag.total_lag, lag.members, lag.group_state.as_deref()), (Some(70), Some(0), Some("Empty")));
    assert_eq!(lag.status, "waiting");
    assert!(lag.partition(0).owner.is_none());
    Ok(())
}

#[test]
fn a_consumer_that_only_assigns_is_seen_draining_without_members() -> Result<()> {
    let scene = Scene::new("assign-only", 1)?;
    scene.produce(20_000)?;
    let _consumer = scene.kafka.consume(scene.consumer().kind(GroupKind::AssignOnly).rate(50.0))?;
    scene.wait_for_commits(1)?;

    let run = scene.lag("--sla 24h --sample 6s")?;
    let lag = run.only(HOLDS);
    assert_eq!((lag.members, lag.verdict()), (Some(0), ("draining", Some(false))));
    Ok(())
}

#[test]
fn a_member_that_has_never_committed_is_shown_with_its_backlog() -> Result<()> {
    let scene = Scene::new("no-commit-yet", 1)?;
    scene.produce(40)?;
    let member = scene.kafka.consume(scene.consumer().paused())?;
    member.wait_for_partitions(1)?;

    let run = scene.lag("")?;
    let lag = run.only(HOLDS);
    assert_eq!((lag.status.as_str(), lag.total_lag, lag.upper_bound), ("never_committed", Some(40), true));
    Ok(())
}

#[test]
fn a_mistyped_group_is_not_found_rather_than_caught_up() -> Result<()> {
    Scene::backlog("spelled-right", 10, 10)?;

    let run = lag(shared().bootstrap(), "--group speled-right")?;
    let lag = run.only(INCONCLUSIVE);
    assert_eq!((lag.group_id.as_str(), lag.verdict()), ("speled-right", ("not_found", None)));
    assert_eq!((&lag.topic, lag.total_lag), (&None, None));
    assert_ne!(lag.reason(), "");
    Ok(())
}

#[test]
fn a_topic_that_the_group_left_days_ago_is_at_risk_only_when_asked_for_by_name() -> Result<()> {
    let scene = Scene::new("moved-away", 1)?;
    scene.kafka.produce(scene.records(50).aged(48 * HOUR))?;
    scene.commit(&[(0, 10)])?;
    scene.kafka.create_topic(Topic::new("moved-here", 1))?;
    scene.kafka.commit(scene.name, "moved-here", &[(0, 0)])?;
    let member = scene.kafka.consume(Consume::new(scene.name, "moved-here"))?;
    member.wait_for_partitions(1)?;

    let run = scene.lag("--sla 1h --sample 0s")?;
    let old = run.find(scene.name, "moved-away");
    assert_eq!((old.status.as_str(), old.total_lag), ("unsubscribed", Some(40)));
    assert_ne!(old.at_risk, Some(true));
    assert_eq!(run.find(scene.name, "moved-here").verdict(), ("caught_up", Some(false)));
    assert_eq!((run.code, old.at_risk), (INCONCLUSIVE, None));
    assert_eq!(scene.lag("--sla 1h --sample 0s --exclude-topic moved-away")?.code, HOLDS);

    let run = scene.lag("--sla 1h --sample 0s --topic moved-away")?;
    assert_eq!(run.only(VIOLATION).at_risk, Some(true));
    Ok(())
}
