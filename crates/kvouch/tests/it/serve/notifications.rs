//! From a stalled consumer to a receiver.

use std::time::Duration;

use anyhow::Result;
use kvouch_testbed::{Port, Postgres, Scratch, Signal, Webhook, wait_for, wait_until};
use serde_json::{Value, json};

use super::AWKWARD;
use super::alertmanager::Alertmanager;
use super::server::Server;
use crate::harness::{COULD_NOT_RUN, HOLDS, Scene, kvouch, run, shared};

fn one_firing_and_one_resolved_despite_kills_and_errors(name: &'static str, store: &str) -> Result<()> {
    let scene = Scene::backlog(name, 300, 0)?;
    let consumer = scene.kafka.consume(scene.consumer().paused())?;
    consumer.wait_for_partitions(1)?;
    let receiver = Webhook::start(Some("500 Internal Server Error"))?;
    let flags = format!("-b {} -g {name} -t {name} --sla 1h --stall-after 3s --store {store}", shared().bootstrap());
    let mut server = Server::start(&format!("notify:\n  - webhook: {}", receiver.url()), &flags)?;

    // Killed once before the page has got through, and once after.
    let refused = receiver.wait_for(2, false)?;
    server.until("trail", &[("type", "alert")], |alert| alert["state"] == "firing")?;
    server.end(Signal::KILL)?;
    receiver.accept();
    server.launch()?;
    server.wait_until_settled(store)?;
    server.end(Signal::KILL)?;
    server.launch()?;
    let first = &server.api("lag", &[])?["items"][0];
    assert_eq!(
        [&first["status"], &first["alerts"][0]["state"]],
        ["stalled", "firing"],
        "it carries on from its first sweep"
    );
    server.sweeps(3)?;

    consumer.resume()?;
    receiver.wait_for(2, true)?;
    server.sweeps(3)?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    let posts = receiver.posts(true);
    assert_eq!(posts.iter().map(|post| &post.body["state"]).collect::<Vec<_>>(), ["firing", "resolved"]);
    assert_eq!([&posts[1].body["id"], &refused[0].body["id"]], [&posts[0].body["id"]; 2]);
    assert_eq!((&posts[1].body["outcome"], &refused[0].head), (&"recovered".into(), &posts[0].head));
    assert!(!server.log().contains("hunter2"), "a URL may be a secret");

    let trail = run(kvouch().args(["trail", "--store", store, "--type", "alert"]).current_dir(server.scratch.path()))?;
    let exported: Vec<Value> = trail.stdout.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    assert_eq!(exported, posts.into_iter().map(|post| post.body).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn a_stall_is_told_once_with_sqlite() -> Result<()> {
    one_firing_and_one_resolved_despite_kills_and_errors("told-once", "kvouch.db")
}

#[test]
fn a_stall_is_told_once_with_postgres() -> Result<()> {
    one_firing_and_one_resolved_despite_kills_and_errors("told-once-pg", &Postgres::start()?.url())
}

#[test]
fn a_group_that_stalls_on_two_topics_pages_for_each() -> Result<()> {
    let (first, second) = (Scene::backlog("two-topics", 5, 1)?, Scene::new("two-topics-too", 1)?);
    second.produce(5)?;
    second.kafka.commit(first.name, second.name, &[(0, 1)])?;
    let receiver = Webhook::start(None)?;
    let flags = format!("-b {} -g {} --sla 1h --stall-after 2s", shared().bootstrap(), first.name);
    let _server = Server::start(&format!("notify:\n  - webhook: {}", receiver.url()), &flags)?;

    let mut topics: Vec<String> =
        receiver.wait_for(2, true)?.iter().map(|post| post.body["topic"].to_string()).collect();
    topics.sort();
    assert_eq!(topics, ["\"two-topics\"", "\"two-topics-too\""]);
    Ok(())
}

#[test]
fn alerts_are_routed_to_slack_and_a_real_alertmanager_and_a_name_stays_text() -> Result<()> {
    let alertmanager = Alertmanager::start()?;
    let active = || alertmanager.active();
    let scene = Scene::new("routed", 1)?;
    scene.produce(5)?;
    let group = format!("routed {AWKWARD}");
    scene.kafka.commit(&group, "routed", &[(0, 1)])?;
    let (slack, others) = (Webhook::start(Some("429 Too Many Requests\r\nRetry-After: 3"))?, Webhook::start(None)?);
    let config = format!(
        "notify:\n  - {{slack: '{}', group: 'routed *', severity: page}}\n  - alertmanager: {}\n  - {{webhook: '{2}', severity: ticket}}\n  - {{webhook: '{2}', group: [billing]}}",
        slack.url(),
        alertmanager.url(),
        others.url()
    );
    let server = Server::start(&config, &format!("-b {} -t routed --sla 1h --stall-after 2s", shared().bootstrap()))?;

    let refused = slack.wait_for(1, false)?;
    slack.accept();
    server.signal(Signal::HUP)?;
    let posted = &slack.wait_for(1, true)?[0];
    assert!(posted.at - refused[0].at >= Duration::from_secs(3), "Retry-After is honoured, also across a reload");
    assert!(posted.body["text"].as_str().is_some_and(|text| text.contains("&lt;!channel&gt;") && !text.contains('<')));
    let alert = wait_for("Alertmanager has it", || Ok(active().unwrap_or_default().pop()))?;
    assert_eq!([&alert["labels"]["group"], &alert["labels"]["alertname"]], [group.as_str(), "backlog_at_risk"]);

    scene.kafka.commit(&group, "routed", &[(0, 2)])?;
    server.until("lag", &[], |lag| lag["partitions"][0]["committed"] == 2)?;
    scene.kafka.delete_groups(std::slice::from_ref(&group))?;
    wait_until("Alertmanager has resolved it", || {
        Ok(active()?.iter().all(|alert| alert["labels"]["alertname"] != "backlog_at_risk"))
    })?;
    assert!(others.posts(true).iter().all(|post| post.body["severity"] == "ticket"));
    assert!(
        server.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()),
        "a name can't break a log line"
    );
    assert_eq!(server.api("trail", &[("type", "event"), ("group", &group)])?["items"][0]["event"], "commits_vanished");

    let test = |name: &str| {
        run(kvouch().args(["notify", "test", name, "--config"]).arg(server.scratch.path().join("kvouch.yaml")))
    };
    assert_eq!(test("alertmanager")?.code, HOLDS);
    assert!(active()?.iter().any(|alert| alert["labels"]["alertname"] == "test"));
    assert_eq!(test("webhook-2")?.code, HOLDS);
    assert!(others.posts(true).iter().any(|post| post.body["alert"] == "test"));
    server.write_config(&format!("notify: [{{webhook: '{}'}}]", Webhook::start(Some("404 Not Found"))?.url()))?;
    let refused = test("webhook")?;
    assert!(refused.code == COULD_NOT_RUN && refused.stdout.contains("404") && !refused.stdout.contains("hunter2"));
    Ok(())
}

#[test]
fn a_page_that_is_called_malformed_is_tried_for_as_long_as_it_fires() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("rejected", 5, 1)?, Webhook::start(Some("400 Bad Request"))?);
    let flags = format!("-b {} -g {1} -t {1} --sla 1h --stall-after 2s", shared().bootstrap(), scene.name);
    let server = Server::start(&format!("notify: [{{webhook: '{}'}}]", receiver.url()), &flags)?;
    receiver.wait_for(5, false)?;
    server
        .until("clusters", &[], |cluster| cluster["warnings"].to_string().contains("wait for the receiver webhook"))?;
    receiver.accept();
    receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")]).map(drop)
}

#[test]
fn a_typo_in_an_sla_and_one_in_a_route_still_end_in_pages() -> Result<()> {
    let (late, stalled) = (Scene::new("mistyped-billing", 1)?, Scene::backlog("mistyped-stall", 5, 1)?);
    late.kafka.produce(late.records(5).aged(Duration::from_secs(7200)))?;
    late.commit(&[(0, 1)])?;
    let receiver = Webhook::start(None)?;
    let config = |group: &str| {
        format!(
            "slas: [{{group: '{group}', within: 1h}}, {{topic: mistyped-stall, stall_after: 2s}}, {{within: 1d}}]\n\
             notify: [{{webhook: '{}', group: nobody}}]",
            receiver.url()
        )
    };
    let server = Server::start(&config("mistyped-biling.*"), &format!("-b {} -g mistyped-*", shared().bootstrap()))?;
    let page = receiver.wait_for_alert(&[("alert", "config_suspect"), ("severity", "page"), ("state", "firing")])?;
    assert!(page["reason"].as_str().is_some_and(|reason| reason.contains("meant for mistyped-billing")));
    receiver.wait_for_alert(&[("group_id", stalled.name), ("state", "firing")])?;
    let once = late.lag(&format!("--sample 0s --config {}", server.scratch.path().join("kvouch.yaml").display()))?;
    assert!(once.code == crate::harness::INCONCLUSIVE && once.stderr.contains("matches nothing"), "{}", once.stderr);

    server.write_config(&config("mistyped-billing"))?;
    server.signal(Signal::HUP)?;
    receiver.wait_for_alert(&[("group_id", late.name), ("state", "firing")])?;
    receiver.wait_for_alert(&[("alert", "config_suspect"), ("outcome", "recovered")])?;
    Ok(())
}

#[test]
fn a_pager_hears_of_a_typo_in_its_route() -> Result<()> {
    let scene = Scene::backlog("Misrouted", 5, 1)?;
    let (pager, chat) = (Webhook::start(None)?, Webhook::start(None)?);
    let config = format!("notify: [{{webhook: '{}', group: misrouted}}, {{webhook: '{}'}}]", pager.url(), chat.url());
    let flags = format!("-b {} --sla 1h --stall-after 2s", shared().bootstrap());
    let _server = Server::start(&config, &format!("{flags} -g {}", scene.name))?;
    let page = pager.wait_for_alert(&[("alert", "config_suspect"), ("severity", "page")])?;
    assert!(page["reason"].as_str().is_some_and(|reason| reason.contains("meant for Misrouted")));
    Ok(())
}

#[test]
fn a_server_with_another_receiver_is_refused_beside_one_that_runs_and_replaces_one_that_was_killed() -> Result<()> {
    let (scene, pager, other) = (Scene::backlog("other-settings", 5, 1)?, Webhook::start(None)?, Webhook::start(None)?);
    let config = |receiver: &Webhook| format!("notify: [{{webhook: '{}'}}]", receiver.url());
    let flags = format!("-b {} -g {} --sla 1h --stall-after 2s", shared().bootstrap(), scene.name);
    let mut server = Server::start(&config(&pager), &flags)?;
    server.wait_until_settled("kvouch.db")?;

    server.write_config(&config(&other))?;
    let second = format!("serve {flags} --config kvouch.yaml --listen {}", Port::reserve()?.address());
    let second = run(kvouch().args(second.split(' ')).current_dir(server.scratch.path()))?;
    assert!(second.code == COULD_NOT_RUN && second.stderr.contains("another server"), "{}", second.stderr);
    server.end(Signal::KILL)?;
    server.launch()?;
    other.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")]).map(drop)
}

#[test]
fn a_group_flag_that_matches_nothing_on_any_cluster_pages() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("flag-found", 5, 5)?, Webhook::start(None)?);
    let cluster = format!("{{bootstrap_servers: '{}'}}", shared().bootstrap());
    let config = format!("clusters: {{a: {cluster}, b: {cluster}}}\nnotify: [{{webhook: '{}'}}]", receiver.url());
    let _server = Server::start(&config, &format!("-g {0} -g flag-fuond -t {0} --stall-after 2s", scene.name))?;
    let page = receiver.wait_for_alert(&[("alert", "config_suspect"), ("severity", "page")])?;
    assert!(page["reason"].as_str().is_some_and(|reason| reason.contains("matches --group flag-fuond:")));
    Ok(())
}

#[test]
fn a_server_that_is_replaced_by_mistake_pages_again_once_the_other_has_ended() -> Result<()> {
    let (scene, scratch, receiver) = (Scene::backlog("stands-by", 5, 5)?, Scratch::new()?, Webhook::start(None)?);
    let store = scratch.path().join("kvouch.db");
    let flags =
        format!("-b {} -g stands-by --sla 1h --stall-after 2s --store {}", shared().bootstrap(), store.display());
    let config = format!("notify: [{{webhook: '{}'}}]", receiver.url());
    let first = Server::start(&config, &flags)?;
    first.sweeps(2)?;
    let mut second = Server::start(&config, &flags)?;
    wait_until("the first stands by", || Ok(first.log().contains("stands by until")))?;
    assert_eq!(second.end(Signal::TERM)?, Some(HOLDS));
    scene.produce(5)?;
    receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")]).map(drop)
}

#[test]
fn a_name_that_leads_to_another_kafka_after_a_restart_pages() -> Result<()> {
    let (other, receiver) = (kvouch_testbed::Cluster::builder().start()?, Webhook::start(None)?);
    let config = |bootstrap: String| {
        format!("clusters: {{main: {{bootstrap_servers: '{bootstrap}'}}}}\nnotify: [{{webhook: '{}'}}]", receiver.url())
    };
    let mut server = Server::start(&config(shared().bootstrap()), "-g moved-* -t none-*")?;
    server.sweeps(2)?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    server.write_config(&config(other.bootstrap()))?;
    server.launch()?;
    receiver.wait_for_alert(&[("alert", "cluster_changed"), ("severity", "page")]).map(drop)
}

#[test]
fn the_other_receivers_hear_that_a_pager_keeps_failing() -> Result<()> {
    let scene = Scene::backlog("dead-pager", 5, 1)?;
    let (pager, other) = (Webhook::start(Some("401 Unauthorized"))?, Webhook::start(None)?);
    let config = format!(
        "notify: [{{name: pager, webhook: '{}'}}, {{webhook: '{}', severity: ticket}}]",
        pager.url(),
        other.url()
    );
    let _server =
        Server::start(&config, &format!("-b {} -g {} --sla 1h --stall-after 2s", shared().bootstrap(), scene.name))?;
    let page = other.wait_for_alert(&[("alert", "receiver_failing"), ("state", "firing")])?;
    let stuck = "do not reach pager (the first: FIRING page backlog_at_risk: group dead-pager";
    assert!(page["reason"].to_string().contains(stuck), "{page}");
    pager.accept();
    other.wait_for_alert(&[("alert", "receiver_failing"), ("outcome", "recovered")]).map(drop)
}

#[test]
fn a_glob_that_excludes_a_group_with_its_own_sla_pages() -> Result<()> {
    let receiver = Webhook::start(None)?;
    let config = format!("slas: [{{group: excluded-latest, within: 1h}}]\nnotify: [{{webhook: '{}'}}]", receiver.url());
    let _server =
        Server::start(&config, &format!("-b {} -g excluded-* --exclude-group *test -t none-*", shared().bootstrap()))?;
    let page = receiver.wait_for_alert(&[("alert", "config_suspect"), ("severity", "page")])?;
    assert!(page["reason"].as_str().is_some_and(|reason| reason.contains("--exclude-group `*test`")));
    Ok(())
}

#[test]
fn a_topics_sla_that_hides_a_groups_stricter_one_pages_and_an_exception_does_not() -> Result<()> {
    let (_scene, receiver) = (Scene::backlog("crossed", 5, 1)?, Webhook::start(None)?);
    let config = |first: Value| {
        let slas = json!([first, { "group": "crossed", "within": "2s" }]);
        json!({ "slas": slas, "notify": [{ "webhook": receiver.url() }] }).to_string()
    };
    let flags = format!("-b {} -g crossed -t crossed", shared().bootstrap());
    let server = Server::start(&config(json!({ "topic": "crossed", "within": "30d" })), &flags)?;
    let page = receiver.wait_for_alert(&[("alert", "config_suspect"), ("severity", "page")])?;
    assert!(page["reason"].to_string().contains("would be at risk under the SLA for group `crossed`"));
    server.reload(&config(json!({ "group": "crossed", "topic": "crossed", "within": "30d" })))?;
    receiver.wait_for_alert(&[("alert", "config_suspect"), ("severity", "page"), ("outcome", "recovered")]).map(drop)
}

#[test]
fn a_route_whose_groups_read_none_of_its_topics_pages_once_one_of_them_does() -> Result<()> {
    let (_scene, _other) = (Scene::backlog("unmet", 5, 1)?, Scene::backlog("unmet-other", 5, 5)?);
    let receiver = Webhook::start(None)?;
    let config = json!({ "notify": [{ "webhook": receiver.url(), "group": "unmet", "topic": "unmet-other" }] });
    let flags = format!("-b {} -g unmet* -t unmet* --stall-after 2s", shared().bootstrap());
    let _server = Server::start(&config.to_string(), &flags)?;
    let page = receiver.wait_for_alert(&[("alert", "config_suspect"), ("severity", "page")])?;
    assert!(page["reason"].to_string().contains("is not told that unmet is paging"));
    Ok(())
}

#[test]
fn a_group_that_does_not_come_back_to_a_topic_that_is_created_again_pages() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("made-again", 5, 5)?, Webhook::start(None)?);
    let config = json!({ "notify": [{ "webhook": receiver.url(), "severity": "page" }] });
    let flags = format!("-b {} -g made-aga* -t made-aga* --sla 1h --stall-after 2s", shared().bootstrap());
    let server = Server::start(&config.to_string(), &flags)?;
    scene.kafka.delete_topic(scene.name)?;
    server.until("lag", &[], |lag| lag["status"] != "caught_up")?;
    Scene::new(scene.name, 1)?.produce(5)?;
    let page = receiver.wait_for_alert(&[("alert", "commits_vanished"), ("state", "firing")])?;
    assert!(page["reason"].to_string().contains("has not come back to it"), "{page}");
    Ok(())
}

#[test]
fn a_pager_whose_route_matches_nothing_hears_of_a_page_that_no_route_names() -> Result<()> {
    let (scene, pager, chat) = (Scene::backlog("unrouted", 5, 1)?, Webhook::start(None)?, Webhook::start(None)?);
    let config = json!({ "notify": [{ "webhook": pager.url(), "group": "billing-*" }, { "webhook": chat.url() }] });
    let flags = format!("-b {} -g {} --stall-after 2s", shared().bootstrap(), scene.name);
    let _server = Server::start(&config.to_string(), &flags)?;
    let page = pager.wait_for_alert(&[("alert", "config_suspect"), ("severity", "page")])?;
    assert!(page["reason"].to_string().contains("unrouted is paging without reaching"), "{page}");
    Ok(())
}

#[test]
fn each_backlog_that_a_mistyped_sla_may_be_meant_for_gets_a_page_of_its_own() -> Result<()> {
    let (_first, second) = (Scene::backlog("slipped-first", 5, 1)?, Scene::backlog("slipped-second", 5, 5)?);
    let receiver = Webhook::start(None)?;
    let config =
        json!({ "slas": [{ "group": "sliped-*", "within": "4s" }], "notify": [{ "webhook": receiver.url() }] });
    let _server = Server::start(&config.to_string(), &format!("-b {} -g slipped-*", shared().bootstrap()))?;
    receiver.wait_for_alert(&[("alert", "config_suspect"), ("group_id", "slipped-first"), ("severity", "page")])?;
    second.produce(5)?;
    receiver
        .wait_for_alert(&[("alert", "config_suspect"), ("group_id", "slipped-second"), ("severity", "page")])
        .map(drop)
}

#[test]
fn each_reset_pages_although_the_page_for_the_last_is_still_firing() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("reset-twice", 5, 1)?, Webhook::start(None)?);
    let consumer = scene.kafka.consume(scene.consumer())?;
    scene.wait_for_commits(5)?;
    let config = json!({ "slas": [{ "within": "1h" }], "notify": [{ "webhook": receiver.url() }] }).to_string();
    let server = Server::start(&config, &format!("-b {} -g reset-twice", shared().bootstrap()))?;
    server.until("lag", &[], |report| report["members"] == 1)?;
    drop(consumer);
    for (records, offset, range) in [(45, 50, "5-49"), (10, 60, "50-59")] {
        scene.produce(records)?;
        server.until("lag", &[], |report| report["total_lag"] == records && report["members"] == 0)?;
        scene.commit(&[(0, offset)])?;
        let reason = format!(
            "the commit jumped over offsets {range} of partition 0 while the group had no members, as in a reset"
        );
        receiver.wait_for_alert(&[("severity", "page"), ("state", "firing"), ("reason", &reason)])?;
    }
    Ok(())
}
