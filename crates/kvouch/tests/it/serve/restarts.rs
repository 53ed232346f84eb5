//! What a server makes of a restart with another cluster name, store or address.

use anyhow::Result;
use kvouch_testbed::{Port, Scratch, Signal, Webhook, wait_until};
use serde_json::json;

use super::alertmanager::Alertmanager;
use super::server::Server;
use crate::harness::{HOLDS, Scene, shared};

#[test]
fn a_renamed_cluster_keeps_its_history_and_pages_only_for_what_is_still_wrong() -> Result<()> {
    let [deleted, reset, stuck] =
        ["new-name-deleted", "new-name-reset", "new-name-stuck"].map(|name| Scene::backlog(name, 5, 1));
    let (deleted, reset, _stuck, receiver) = (deleted?, reset?, stuck?, Webhook::start(None)?);
    let config = |name: &str| {
        let notify = json!([{ "webhook": receiver.url(), "severity": "page" }]);
        json!({ "clusters": { name: { "bootstrap_servers": shared().bootstrap() } }, "notify": notify }).to_string()
    };
    let mut server = Server::start(&config("main"), "-g new-name-* -t new-name-* --sla 1h --stall-after 2s")?;
    receiver.wait_for(3, true)?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    deleted.kafka.delete_groups(&[deleted.name.into()])?;
    reset.commit(&[(0, 5)])?;
    server.write_config(&config("prod"))?;
    server.launch()?;
    receiver.wait_for_alert(&[("cluster", "prod"), ("group_id", "new-name-stuck")])?;
    server.sweeps(2)?;

    let posts = receiver.posts(true).into_iter().filter(|post| post.body["cluster"] == "prod");
    let mut told =
        Vec::from_iter(posts.map(|post| format!("{} {}", post.body["group_id"], post.body["alert"]).replace('"', "")));
    told.sort();
    assert_eq!(
        told,
        ["new-name-deleted commits_vanished", "new-name-reset commit_jumped", "new-name-stuck backlog_at_risk"]
    );
    Ok(())
}

#[test]
fn a_server_on_a_new_store_ends_the_page_that_it_has_left_in_alertmanager() -> Result<()> {
    let (mended, _stuck) = (Scene::backlog("new-store-mended", 5, 1)?, Scene::backlog("new-store-stuck", 5, 1)?);
    let alertmanager = Alertmanager::start()?;
    let paging = || {
        let groups = alertmanager.active()?.into_iter().map(|alert| alert["labels"]["group"].clone());
        anyhow::Ok(Vec::from_iter(groups))
    };
    let flags = format!("-b {} -g new-store-* -t new-store-* --sla 1h --stall-after 2s", shared().bootstrap());
    let mut server = Server::start(&json!({ "notify": [{ "alertmanager": alertmanager.url() }] }).to_string(), &flags)?;
    wait_until("both groups page", || Ok(paging()?.len() == 2))?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    std::fs::remove_file(server.scratch.path().join("kvouch.db"))?;
    mended.commit(&[(0, 5)])?;
    server.launch()?;
    wait_until("only the stuck group pages", || Ok(paging()? == ["new-store-stuck"]))
}

#[test]
fn a_server_that_reaches_no_broker_does_not_replace_one_that_does() -> Result<()> {
    let (scene, nowhere) = (Scene::backlog("wrong-address", 5, 5)?, Port::reserve()?);
    let first = Server::start("{}", &format!("-b {} -g {}", shared().bootstrap(), scene.name))?;
    first.sweeps(1)?;
    let store = first.scratch.path().join("kvouch.db");
    let flags = format!("-b {} -g {} --store {}", nowhere.address(), scene.name, store.display());
    let mut second = Server::prepare("{}", &flags, Vec::new())?;
    assert!(second.launch().is_err() && second.log().contains("does not reach the same brokers"));
    first.sweeps(1)
}

#[test]
fn a_flag_that_would_loosen_an_sla_of_the_config_is_refused() -> Result<()> {
    let config = "slas: [{group: billing, within: 5m, stall_after: 1m}]";
    for flag in ["--sla 1h", "--stall-after 2m"] {
        let mut server = Server::prepare(config, &format!("-b {} {flag}", shared().bootstrap()), Vec::new())?;
        assert!(server.launch().is_err() && server.log().contains("would replace a stricter value"), "{flag}");
    }
    Ok(())
}

#[test]
fn a_standby_that_replaces_a_server_whose_config_has_changed_pages_about_its_own() -> Result<()> {
    let (scene, scratch, receiver) = (Scene::backlog("stale-standby", 5, 5)?, Scratch::new()?, Webhook::start(None)?);
    let config =
        |within: &str| json!({ "slas": [{ "within": within }], "notify": [{ "webhook": receiver.url() }] }).to_string();
    let store = scratch.path().join("kvouch.db");
    let flags =
        format!("-b {} -g {} --poll-interval 200ms --store {}", shared().bootstrap(), scene.name, store.display());
    let standby = Server::start(&config("1h"), &flags)?;
    let mut newcomer = Server::start(&config("1h"), &flags)?;
    wait_until("the first stands by", || Ok(standby.log().contains("stands by until")))?;
    newcomer.reload(&config("5m"))?;
    newcomer.sweeps(1)?;
    assert_eq!(newcomer.end(Signal::TERM)?, Some(HOLDS));
    let page = receiver.wait_for_alert(&[("alert", "configs_differ"), ("severity", "page")])?;
    assert!(page["reason"].to_string().contains("this standby has replaced a server with other settings"));
    Ok(())
}
