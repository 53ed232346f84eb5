//! Mistakes in a server's config that would lose a page in silence.

use anyhow::Result;
use kvouch_testbed::{Cluster, Commit, Produce, Scratch, Signal, Topic, Webhook, wait_until};
use serde_json::{Value, json};

use super::alertmanager::Alertmanager;
use super::server::Server;
use crate::harness::{HOLDS, Scene, shared};

#[test]
fn a_backlog_whose_sla_was_lost_in_a_restart_pages_until_that_is_said_to_be_meant() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("lost-sla", 5, 5)?, Webhook::start(None)?);
    let config = |slas: Value| json!({ "slas": slas, "notify": [{ "webhook": receiver.url() }] }).to_string();
    let flags = format!("-b {} -g lost-sla", shared().bootstrap());
    let mut server = Server::start(&config(json!([{ "within": "4s" }])), &flags)?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    server.write_config(&config(json!([])))?;
    server.launch()?;
    scene.produce(5)?;
    let page = receiver.wait_for_alert(&[("alert", "config_suspect"), ("severity", "page")])?;
    assert!(page["reason"].to_string().contains("under an SLA that has left the config"), "{page}");
    server.reload(&config(json!([{ "within": "none" }])))?;
    receiver.wait_for_alert(&[("alert", "config_suspect"), ("outcome", "recovered")]).map(drop)
}

#[test]
fn a_backlog_that_a_reload_leaves_to_a_looser_sla_pages_until_it_has_an_sla_again() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("fallen-sla", 5, 5)?, Webhook::start(None)?);
    let config = |slas: Value| json!({ "slas": slas, "notify": [{ "webhook": receiver.url() }] }).to_string();
    let (flags, catch_all) =
        (format!("-b {} -g fallen-sla", shared().bootstrap()), json!({ "topic": "fallen-*", "within": "1d" }));
    let server = Server::start(&config(json!([{ "group": scene.name, "within": "4s" }, catch_all])), &flags)?;
    server.sweeps(1)?;
    server.reload(&config(json!([catch_all])))?;
    scene.produce(5)?;
    let page = receiver.wait_for_alert(&[("alert", "config_suspect"), ("severity", "page")])?;
    assert!(page["reason"].to_string().contains("under an SLA that has left the config"), "{page}");
    server.reload(&config(json!([{ "group": "fallen-*", "within": "1h" }, catch_all])))?;
    receiver.wait_for_alert(&[("alert", "config_suspect"), ("outcome", "recovered")]).map(drop)
}

#[test]
fn servers_that_give_two_kafka_clusters_one_name_in_one_alertmanager_page_about_that() -> Result<()> {
    let (staging, alertmanager) = (Cluster::builder().start()?, Alertmanager::start()?);
    let _production = Scene::backlog("one-name", 5, 1)?;
    staging.driver().create_topics(&[Topic::new("one-name", 1)])?;
    staging.driver().produce(Produce::to_each(&["one-name".into()]).count(5))?;
    let commit = Commit { group: "one-name".into(), topic: "one-name".into(), partition: 0, offset: 1 };
    staging.driver().commit_all(&[commit])?;
    let start = |address: String| {
        let notify = json!([{ "alertmanager": alertmanager.url() }]);
        let config = json!({ "clusters": { "main": { "bootstrap_servers": address } }, "notify": notify });
        Server::start(&config.to_string(), "-g one-name -t one-name --stall-after 2s")
    };
    let _servers = [start(staging.bootstrap())?, start(shared().bootstrap())?];
    let tells = |one: &Value| one["annotations"]["description"].to_string().contains("give each cluster its own name");
    wait_until("the clash pages", || Ok(alertmanager.active()?.iter().any(tells)))?;
    let is_told_apart =
        |one: &&Value| one["labels"]["group"] == "one-name" && one["labels"]["kafka_cluster_id"].is_string();
    wait_until("each stall has a page of its own", || {
        Ok(alertmanager.active()?.iter().filter(is_told_apart).count() == 2)
    })
}

#[test]
fn a_mistyped_route_gets_a_page_for_each_group_that_it_misses() -> Result<()> {
    let names = ["missed-billing-eu", "missed-billing-us"];
    let _scenes = names.map(|name| Scene::backlog(name, 5, 1)).into_iter().collect::<Result<Vec<_>>>()?;
    let (pager, archive) = (Webhook::start(None)?, Webhook::start(None)?);
    let notify = json!([{ "webhook": pager.url(), "group": "missed-biling-*" }, { "webhook": archive.url() }]);
    let config = json!({ "slas": [{ "group": "payments", "within": "1m" }], "notify": notify }).to_string();
    let _server = Server::start(&config, &format!("-b {} -g missed-billing-* --stall-after 2s", shared().bootstrap()))?;
    for name in names {
        pager.wait_for_alert(&[("alert", "config_suspect"), ("severity", "page"), ("group_id", name)])?;
    }
    let unused = "the SLA for group `payments` matches nothing: a name is mistyped, or a flag leaves it out";
    wait_until("the SLA is told of", || {
        Ok(archive.posts(true).iter().any(|one| one.body["reason"].to_string().contains(unused)))
    })
}

#[test]
fn a_route_is_told_of_a_paging_group_that_it_names_and_that_reads_none_of_its_topics() -> Result<()> {
    let _scenes = [Scene::backlog("apart-payments", 5, 5)?, Scene::backlog("apart-search", 5, 1)?];
    let (pager, archive) = (Webhook::start(None)?, Webhook::start(None)?);
    let route = json!({ "webhook": pager.url(), "group": ["apart-payments", "apart-search"], "topic": "apart-pay*" });
    let config = json!({ "notify": [route, { "webhook": archive.url() }] }).to_string();
    let _server = Server::start(&config, &format!("-b {} -g apart-* --stall-after 2s", shared().bootstrap()))?;
    pager.wait_for_alert(&[("alert", "config_suspect"), ("severity", "page"), ("group_id", "apart-search")]).map(drop)
}

#[test]
fn a_flag_that_would_loosen_an_sla_of_the_config_is_refused() -> Result<()> {
    let config = "slas: [{group: billing, within: 5m, deadline: 2100-01-01T00:00:00Z, stall_after: 1m, stall_severity: page, safety: 0.5, min_headroom: 1m}]";
    for flag in [
        "--sla 1h",
        "--deadline 2201-01-01T00:00:00Z",
        "--stall-after 2m",
        "--stall-severity ticket",
        "--safety 0.6",
        "--min-headroom 1s",
    ] {
        let mut server = Server::prepare(config, &format!("-b {} {flag}", shared().bootstrap()), Vec::new())?;
        assert!(server.launch().is_err() && server.log().contains("would replace a stricter value"), "{flag}");
    }
    Ok(())
}

#[test]
fn a_reload_or_a_restart_that_has_lost_the_pager_is_refused() -> Result<()> {
    let (chat, pager) = (Webhook::start(None)?, Webhook::start(None)?);
    let notify = [json!({ "webhook": chat.url() }), json!({ "webhook": pager.url(), "severity": "page" })];
    let flags = format!("-b {} -g nobody -t nothing --poll-interval 200ms", shared().bootstrap());
    let mut server = Server::start(&json!({ "notify": notify }).to_string(), &flags)?;
    server.write_config(&json!({ "notify": notify[..1] }).to_string())?;
    server.signal(Signal::HUP)?;
    pager.wait_for_alert(&[("alert", "reload_failed")])?;
    assert!(server.log().contains("sends no pages of the cluster default to webhook-2"));

    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    assert!(server.launch().is_err() && server.log().contains("to webhook-2, and this one would not"));
    server.write_config(&json!({ "notify": notify[..1], "store": "another.db" }).to_string())?;
    assert!(server.launch().is_err(), "a new store hides nothing");
    server.write_config(&json!({ "notify": notify[..1], "allow_no_pager": true }).to_string())?;
    server.launch()
}

#[test]
fn a_group_that_leaves_the_route_of_its_pager_pages_at_the_change() -> Result<()> {
    let (_first, _second) = (Scene::backlog("narrowed-1", 5, 5)?, Scene::backlog("narrowed-2", 5, 5)?);
    let (chat, pager) = (Webhook::start(None)?, Webhook::start(None)?);
    let config = |groups: &str| {
        let on_call = json!({ "name": "on-call", "webhook": pager.url(), "severity": "page", "group": groups });
        json!({ "notify": [{ "webhook": chat.url() }, on_call] }).to_string()
    };
    let told = |group: &str| {
        let reason = format!("on-call no longer gets all pages of {group}: unless that is meant, undo the change");
        pager.wait_for_alert(&[("alert", "paging_reduced"), ("severity", "page"), ("reason", &reason)]).map(drop)
    };
    let mut server = Server::start(&config("narrowed-*"), &format!("-b {} -g narrowed-*", shared().bootstrap()))?;
    server.reload(&config("narrowed-1"))?;
    told("narrowed-2")?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    server.write_config(&config("narrowed-2"))?;
    server.launch()?;
    told("narrowed-1")
}

#[test]
fn an_sla_that_grows_as_by_a_wrong_unit_pages_and_one_that_is_merely_eased_does_not() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("wrong-unit", 5, 5)?, Webhook::start(None)?);
    let config =
        |within: &str| json!({ "slas": [{ "within": within }], "notify": [{ "webhook": receiver.url() }] }).to_string();
    let server = Server::start(&config("15s"), &format!("-b {} -g {}", shared().bootstrap(), scene.name))?;
    server.reload(&config("30s"))?;
    server.sweeps(2)?;
    server.reload(&config("30m"))?;
    let first = receiver.wait_for(1, true)?.remove(0).body;
    assert_eq!(first["alert"], "paging_reduced");
    assert_eq!(
        first["reason"],
        "for wrong-unit, `within` has grown from 30 s to 30 min: unless that is meant, undo the change"
    );
    Ok(())
}

#[test]
fn the_former_url_of_a_pager_is_told_that_the_new_one_fails() -> Result<()> {
    let (scene, pager) = (Scene::backlog("url-typo", 5, 5)?, Webhook::start(None)?);
    let typo = Webhook::start(Some("404 Not Found"))?;
    let config = |url: String| json!({ "slas": [{ "within": "4s" }], "notify": [{ "webhook": url }] }).to_string();
    let flags = format!("-b {} -g {} --poll-interval 200ms", shared().bootstrap(), scene.name);
    let server = Server::start(&config(pager.url()), &flags)?;
    server.reload(&config(typo.url()))?;
    scene.produce(5)?;
    let page = pager.wait_for_alert(&[("alert", "receiver_failing"), ("state", "firing")])?;
    assert!(page["reason"].to_string().contains("group url-typo"), "{page}");
    typo.accept();
    pager.wait_for_alert(&[("alert", "receiver_failing"), ("outcome", "recovered")]).map(drop)
}

#[test]
fn a_server_that_stops_warns_of_what_the_next_could_not_tell_its_pager() -> Result<()> {
    let (pager, typo) = (Webhook::start(None)?, Webhook::start(Some("404 Not Found"))?);
    let config = |url: String| format!("notify: [{{name: on-call, webhook: '{url}', severity: page}}]");
    let mut server = Server::start(&config(pager.url()), &format!("-b {} -g nobody", shared().bootstrap()))?;
    let mut stop_with = |changed: &str| {
        server.write_config(changed)?;
        assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
        let told = pager.posts(true).pop().map(|post| format!("{} {}", post.body["alert"], post.body["state"]));
        server.write_config(&config(pager.url()))?;
        server.launch().map(|()| told.unwrap_or_default())
    };
    assert_eq!(stop_with(&config("${SET_AT_THE_NEXT_START}".into()))?, "");
    assert_eq!(stop_with(&config(typo.url()))?, r#""paging_reduced" "firing""#);
    assert_eq!(stop_with("retension: 7d")?, r#""reload_failed" "firing""#);
    pager.wait_for_alert(&[("alert", "reload_failed"), ("outcome", "recovered")]).map(drop)
}

#[test]
fn a_cluster_that_is_added_or_removed_has_lost_no_pager() -> Result<()> {
    let (chat, pager) = (Webhook::start(None)?, Webhook::start(None)?);
    let config = |names: &[&str], paged: &str| {
        let cluster = |name: &&str| (name.to_string(), json!({ "bootstrap_servers": shared().bootstrap() }));
        let notify = json!([{ "slack": chat.url() }, { "webhook": pager.url(), "severity": "page", "cluster": paged }]);
        json!({ "clusters": Value::from_iter(names.iter().map(cluster)), "notify": notify }).to_string()
    };
    let mut server = Server::start(&config(&["prod"], "*"), "-g nobody")?;
    server.reload(&config(&["prod", "staging"], "prod"))?;
    server.write_config(&config(&["staging"], "staging"))?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    assert!(!server.log().contains("would refuse"));
    server.launch()
}

#[test]
fn a_topic_flag_that_matches_nothing_pages() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("topic.typo", 5, 5)?, Webhook::start(None)?);
    let config = json!({ "notify": [{ "webhook": receiver.url() }] }).to_string();
    let flags = format!("-b {} -t {} -t topic-typo --stall-after 5s", shared().bootstrap(), scene.name);
    let _server = Server::start(&config, &flags)?;
    let page = receiver.wait_for_alert(&[("alert", "config_suspect"), ("severity", "page")])?;
    assert!(page["reason"].to_string().contains("matches --topic topic-typo:"), "{page}");
    Ok(())
}

#[test]
fn a_receiver_that_a_reload_removes_is_told_so() -> Result<()> {
    let (scene, archive, on_call) =
        (Scene::backlog("removed-on-call", 5, 5)?, Webhook::start(None)?, Webhook::start(None)?);
    let notify = [json!({ "webhook": archive.url() }), json!({ "name": "on-call", "webhook": on_call.url() })];
    let flags = format!("-b {} -g {}", shared().bootstrap(), scene.name);
    let server = Server::start(&json!({ "notify": notify }).to_string(), &flags)?;
    server.reload(&json!({ "notify": notify[..1] }).to_string())?;
    on_call.wait_for_alert(&[("alert", "paging_reduced"), ("severity", "page")]).map(drop)
}

#[test]
fn a_pager_whose_route_matches_nothing_is_told_of_a_page_that_only_a_chat_gets() -> Result<()> {
    let (scene, chat, pager) = (Scene::backlog("chat-only", 5, 0)?, Webhook::start(None)?, Webhook::start(None)?);
    let notify = json!([
        { "name": "pager", "webhook": pager.url(), "severity": "page", "group": "invoicing-*" },
        { "slack": chat.url(), "group": scene.name },
    ]);
    let config = json!({ "slas": [{ "within": "4s" }], "notify": notify }).to_string();
    let _server = Server::start(&config, &format!("-b {} -g {}", shared().bootstrap(), scene.name))?;
    let page = pager.wait_for_alert(&[("alert", "config_suspect"), ("severity", "page")])?;
    assert!(page["reason"].to_string().contains("chat-only is paging without reaching pager"), "{page}");
    Ok(())
}

#[test]
fn a_group_that_a_restart_leaves_out_pages_unless_it_is_excluded_by_name() -> Result<()> {
    let scene = Scene::backlog("left-out-1", 5, 5)?;
    ["left-out-2", "left-out-3"].iter().try_for_each(|group| scene.kafka.commit(group, scene.name, &[(0, 5)]))?;
    let (scratch, receiver) = (Scratch::new()?, Webhook::start(None)?);
    let config = json!({ "notify": [{ "webhook": receiver.url() }] }).to_string();
    let flags = format!("-b {} --store {}", shared().bootstrap(), scratch.path().join("kvouch.db").display());
    assert_eq!(Server::start(&config, &format!("{flags} -g left-out-*"))?.end(Signal::TERM)?, Some(HOLDS));
    let _server = Server::start(&config, &format!("{flags} -g left-out-1 --exclude-group left-out-3"))?;
    let page = receiver.wait_for_alert(&[("alert", "not_watched"), ("severity", "page")])?;
    assert!(page["reason"].to_string().contains("now leaves out left-out-2:"), "{page}");
    Ok(())
}

#[test]
fn a_cluster_that_a_stray_variable_leaves_out_pages() -> Result<()> {
    let (staging, receiver) = (Cluster::builder().start()?, Webhook::start(None)?);
    let clusters = json!({ "prod": { "bootstrap_servers": shared().bootstrap() }, "staging": { "bootstrap_servers": staging.bootstrap() } });
    let config = json!({ "clusters": clusters, "notify": [{ "webhook": receiver.url() }] }).to_string();
    let scratch = Scratch::new()?;
    let flags = format!("-g nobody -t nothing --store {}", scratch.path().join("kvouch.db").display());
    assert_eq!(Server::start(&config, &flags)?.end(Signal::TERM)?, Some(HOLDS));
    let mut server = Server::prepare(&config, &flags, vec![("KVOUCH_CLUSTER", "staging".into())])?;
    server.launch()?;
    let page = receiver.wait_for_alert(&[("alert", "not_watched"), ("severity", "page")])?;
    assert!(page["reason"].to_string().contains("the cluster prod is no longer watched"), "{page}");
    Ok(())
}
