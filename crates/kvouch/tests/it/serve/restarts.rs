//! What a server makes of a restart with another cluster name, store or address.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use kvouch_testbed::{Port, Scratch, Signal, Webhook, wait_for, wait_until};
use serde_json::{Value, json};

use super::alertmanager::Alertmanager;
use super::server::Server;
use crate::harness::{BAD_USAGE, HOLDS, INCONCLUSIVE, Scene, kvouch, run, shared};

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
    let metrics = server.metrics()?;
    let violated = metrics.lines().filter(|line| line.starts_with("kvouch_group_violation{") && line.ends_with(" 1"));
    let groups = BTreeSet::from_iter(violated.filter_map(|line| line.split("group=\"").nth(1)?.split('"').next()));
    assert_eq!(groups, ["new-name-deleted", "new-name-reset"].into());
    Ok(())
}

#[test]
fn a_server_on_a_new_store_ends_the_pages_that_it_has_left_in_alertmanager_and_no_others() -> Result<()> {
    let names = ["new-store-mended", "new-store-others", "new-store-stuck", "new-store-unwatched"];
    let scenes = names.map(|name| Scene::backlog(name, 5, 1)).into_iter().collect::<Result<Vec<_>>>()?;
    let alertmanager = Alertmanager::start()?;
    let paging = || {
        let pages =
            alertmanager.active()?.into_iter().filter(|alert| alert["labels"]["alertname"] == "backlog_at_risk");
        anyhow::Ok(BTreeSet::from_iter(pages.filter_map(|alert| alert["labels"]["group"].as_str().map(String::from))))
    };
    let start = |others_sla: &str, flags: &str| {
        let slas = json!([{ "group": names[1], "within": others_sla, "stall_after": others_sla }, { "within": "1h", "stall_after": "2s" }]);
        let config = json!({ "slas": slas, "notify": [{ "alertmanager": alertmanager.url() }] });
        Server::start(&config.to_string(), &format!("-b {} -t new-store-* {flags}", shared().bootstrap()))
    };
    let (mut first, _stricter) = (start("1h", "-g new-store-*")?, start("2s", "-g new-store-others")?);
    wait_until("all groups page", || Ok(paging()?.len() == 4))?;
    assert_eq!(first.end(Signal::TERM)?, Some(HOLDS));
    scenes[0].commit(&[(0, 5)])?;
    let second = start("1h", "-g new-store-* --exclude-group new-store-unwatched")?;
    wait_until("the mended group's page has ended", || Ok(!paging()?.contains(names[0])))?;
    second.sweeps(1)?;
    assert_eq!(Vec::from_iter(paging()?), names[1..]);
    Ok(())
}

#[test]
fn a_deadline_that_passes_during_a_short_stop_pages_although_the_backlog_is_gone_by_the_start() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("due-in-stop", 5, 5)?, Webhook::start(None)?);
    let config = json!({ "slas": [{ "within": "12s" }], "notify": [{ "webhook": receiver.url() }] }).to_string();
    let mut server = Server::start(&config, &format!("-b {} -g due-in-stop", shared().bootstrap()))?;
    scene.produce(5)?;
    let produced = Instant::now();
    server.until("lag", &[], |report| report["total_lag"] == 5)?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    wait_until("the deadline has passed", || Ok(produced.elapsed() > Duration::from_secs(12)))?;
    scene.commit(&[(0, 10)])?;
    server.launch()?;
    let page = receiver.wait_for_alert(&[("alert", "not_watched"), ("severity", "page")])?;
    assert!(page["reason"].to_string().contains("the backlog of due-in-stop on due-in-stop was due"), "{page}");
    Ok(())
}

#[test]
fn a_store_that_is_lost_between_two_starts_pages() -> Result<()> {
    let (_scene, receiver) = (Scene::backlog("lost-store", 5, 5)?, Webhook::start(None)?);
    let config = |store: &str| json!({ "store": store, "notify": [{ "webhook": receiver.url() }] }).to_string();
    let mut server = Server::start(&config("first.db"), &format!("-b {} -g lost-store", shared().bootstrap()))?;
    for store in ["first.db", "second.db"] {
        server.sweeps(2)?;
        assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
        assert!(receiver.posts(true).is_empty());
        server.write_config(&config(store))?;
        server.launch()?;
    }
    let page = receiver.wait_for_alert(&[("alert", "not_watched"), ("severity", "page")])?;
    assert!(page["reason"].to_string().contains("its store is now empty"), "{page}");
    Ok(())
}

#[test]
fn a_page_that_is_still_owed_outlasts_the_restoring_of_an_older_backup() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("owed-at-backup", 5, 5)?, Webhook::start(None)?);
    let config = json!({ "slas": [{ "within": "1h" }], "notify": [{ "webhook": receiver.url() }] }).to_string();
    let mut server = Server::start(&config, &format!("-b {} -g owed-at-backup", shared().bootstrap()))?;
    server.sweeps(2)?;
    let [store, backup] = ["kvouch.db", "backup.db"].map(|name| server.scratch.path().join(name));
    assert_eq!(run(kvouch().args(["store", "backup"]).arg(&backup).arg("--store").arg(&store))?.code, HOLDS);
    receiver.refuse("503 Service Unavailable");
    scene.produce(30)?;
    server.until("lag", &[], |report| report["total_lag"] == 30)?;
    scene.kafka.delete_groups(&[scene.name.into()])?;
    wait_until("the page has been refused", || Ok(!receiver.posts(false).is_empty()))?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    std::fs::rename(backup, store)?;
    receiver.accept();
    server.launch()?;
    let owed = "the commits are gone, while offsets 5-34 of partition 0 still waited";
    receiver.wait_for_alert(&[("severity", "page"), ("reason", owed)]).map(drop)
}

#[test]
fn a_page_is_resolved_although_the_store_that_knew_it_is_gone() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("store-gone", 5, 0)?, Webhook::start(None)?);
    let slas = json!([{ "within": "2s", "stall_after": "1s" }]);
    let config = json!({ "slas": slas, "notify": [{ "webhook": receiver.url() }] }).to_string();
    let mut server = Server::start(&config, &format!("-b {} -g store-gone", shared().bootstrap()))?;
    let page = receiver.wait_for_alert(&[("group_id", "store-gone"), ("severity", "page")])?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    std::fs::remove_file(server.scratch.path().join("kvouch.db"))?;
    scene.commit(&[(0, 5)])?;
    server.launch()?;
    let id = page["id"].as_str().unwrap_or_default();
    receiver.wait_for_alert(&[("id", id), ("outcome", "vanished")]).map(drop)
}

#[test]
fn a_new_cluster_name_whose_brokers_are_down_does_not_blame_the_store() -> Result<()> {
    let (nowhere, receiver) = (Port::reserve()?, Webhook::start(None)?);
    let config = |name: &str, address: String| {
        let notify = json!([{ "webhook": receiver.url() }]);
        json!({ "clusters": { name: { "bootstrap_servers": address } }, "notify": notify }).to_string()
    };
    let flags = "-g nobody -t nothing --stall-after 2s --timeout 1s";
    let mut server = Server::start(&config("old", shared().bootstrap()), flags)?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    server.write_config(&config("new", nowhere.address().to_string()))?;
    server.spawn()?;
    receiver.wait_for_alert(&[("alert", "cluster_unreachable")])?;
    server.sweeps(6)?;
    assert!(receiver.posts(true).iter().all(|post| post.body["alert"] != "store_unavailable"));
    Ok(())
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

#[test]
fn a_second_server_that_cannot_reach_the_pager_gives_way_to_the_first() -> Result<()> {
    let (scene, scratch, receiver) = (Scene::backlog("gives-way", 5, 5)?, Scratch::new()?, Webhook::start(None)?);
    let config = json!({ "slas": [{ "within": "4s" }], "notify": [{ "webhook": receiver.url() }] }).to_string();
    let store = scratch.path().join("kvouch.db");
    let flags = format!("-b {} -g {} --store {}", shared().bootstrap(), scene.name, store.display());
    let (first, nowhere) = (Server::start(&config, &flags)?, Port::reserve()?);
    let mut second =
        Server::prepare(&config, &flags, vec![("HTTP_PROXY", format!("http://{}", nowhere.address()).into())])?;
    second.launch()?;
    wait_until("the first stands by", || Ok(first.log().contains("stands by until")))?;
    scene.produce(5)?;
    receiver.wait_for_alert(&[("group_id", scene.name), ("severity", "page")])?;
    assert!(second.log().contains("a notification was not delivered"));
    Ok(())
}

#[test]
fn a_restart_without_the_config_is_refused_although_the_cluster_then_has_another_name() -> Result<()> {
    let (scratch, receiver, address) = (Scratch::new()?, Webhook::start(None)?, shared().bootstrap());
    let config =
        json!({ "clusters": { "prod": { "bootstrap_servers": address } }, "notify": [{ "webhook": receiver.url() }] });
    let flags = format!("-g nobody --store {}", scratch.path().join("kvouch.db").display());
    assert_eq!(Server::start(&config.to_string(), &flags)?.end(Signal::TERM)?, Some(HOLDS));
    let mut bare = Server::prepare("", &format!("{flags} -b {address}"), Vec::new())?;
    assert!(bare.launch().is_err() && bare.log().contains("had receivers, and this one has none"));
    Ok(())
}

#[test]
fn a_server_that_stops_watching_a_group_leaves_another_servers_page_in_alertmanager() -> Result<()> {
    let _scenes = (Scene::backlog("two-servers-both", 5, 1)?, Scene::backlog("two-servers-one", 5, 1)?);
    let alertmanager = Alertmanager::start()?;
    let config = |after: &str| {
        json!({ "slas": [{ "within": "1h", "stall_after": after }], "notify": [{ "alertmanager": alertmanager.url() }] }).to_string()
    };
    let start = |groups: &str| {
        Server::start(&config("2s"), &format!("-b {} -t two-servers-* -g {groups}", shared().bootstrap()))
    };
    let (loosened, _other) = (start("two-servers-*")?, start("two-servers-both")?);
    wait_until("both groups page", || Ok(alertmanager.active()?.len() == 2))?;
    loosened.reload(&config("30m"))?;
    assert!(loosened.log().contains("no longer in force: the SLA {within: 1h, stall_after: 2 s}"));
    let about_groups =
        |all: Vec<Value>| Vec::from_iter(all.into_iter().filter(|one| one["labels"]["group"].is_string()));
    let left =
        wait_for("a page has ended", || Ok(Some(about_groups(alertmanager.active()?)).filter(|all| all.len() < 2)))?;
    assert_eq!(Vec::from_iter(left.iter().map(|alert| &alert["labels"]["group"])), ["two-servers-both"]);
    Ok(())
}

#[test]
fn a_page_that_has_ended_reaches_an_unnamed_receiver_whose_url_and_place_have_changed() -> Result<()> {
    let (scene, broken) = (Scene::backlog("reordered-receivers", 5, 1)?, Webhook::start(Some("404 Not Found"))?);
    let (other, mended) = (Webhook::start(None)?, Webhook::start(None)?);
    let config =
        |order: [&Webhook; 2]| json!({ "notify": order.map(|one| json!({ "webhook": one.url() })) }).to_string();
    let flags = format!("-b {} -g {} --stall-after 2s", shared().bootstrap(), scene.name);
    let mut server = Server::start(&config([&other, &broken]), &flags)?;
    other.wait_for(1, true)?;
    scene.commit(&[(0, 5)])?;
    other.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "resolved")])?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    server.write_config(&config([&mended, &other]))?;
    server.launch()?;
    mended.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")])?;
    mended.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "resolved")]).map(drop)
}

#[test]
fn a_page_that_is_neither_stored_nor_delivered_goes_out_after_a_restart_without_the_store() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("spooled-only", 5, 1)?, Webhook::start(Some("503 Busy"))?);
    let nowhere = Port::reserve()?;
    let flags = format!(
        "-b {} -g {} --stall-after 2s --store postgres://kvouch@{}/kvouch",
        shared().bootstrap(),
        scene.name,
        nowhere.address()
    );
    let mut server = Server::start(&json!({ "notify": [{ "webhook": receiver.url() }] }).to_string(), &flags)?;
    server.until("alerts", &[("is", "backlog_at_risk")], |alert| alert["state"] == "firing")?;
    scene.commit(&[(0, 5)])?;
    server.until("alerts", &[("is", "backlog_at_risk")], Value::is_null)?;
    server.end(Signal::TERM)?;
    receiver.accept();
    server.launch()?;
    receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")])?;
    receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "resolved")]).map(drop)
}

#[test]
fn a_server_that_was_down_or_frozen_for_most_of_an_sla_pages_about_that() -> Result<()> {
    let (scene, receivers) = (Scene::backlog("long-absence", 5, 5)?, [Webhook::start(None)?, Webhook::start(None)?]);
    let start = |receiver: &Webhook| {
        let config = json!({ "notify": [{ "webhook": receiver.url() }] }).to_string();
        Server::start(&config, &format!("-b {} -g {} --sla 40s", shared().bootstrap(), scene.name))
    };
    let (mut killed, frozen) = (start(&receivers[0])?, start(&receivers[1])?);
    frozen.sweeps(1)?;
    killed.sweeps(1)?;
    killed.end(Signal::KILL)?;
    frozen.signal(Signal::STOP)?;
    let since = Instant::now();
    wait_until("the gap is long enough", || Ok(since.elapsed() > Duration::from_secs(31)))?;
    killed.launch()?;
    frozen.signal(Signal::CONT)?;
    receivers.iter().try_for_each(|one| one.wait_for_alert(&[("alert", "not_watched"), ("severity", "page")]).map(drop))
}

#[test]
fn an_undelivered_page_goes_out_after_a_restart_in_another_folder_with_a_new_store() -> Result<()> {
    for (name, signal) in [("relocated-stopped", Signal::TERM), ("relocated-killed", Signal::KILL)] {
        let (scene, receiver) = (Scene::backlog(name, 5, 1)?, Webhook::start(Some("503 Busy"))?);
        let config = json!({ "notify": [{ "webhook": receiver.url() }] }).to_string();
        let mut server = Server::start(&config, &format!("-b {} -g {name} --stall-after 2s", shared().bootstrap()))?;
        let id = receiver.wait_for(1, false)?[0].body["id"].clone();
        scene.commit(&[(0, 5)])?;
        server.until("alerts", &[("is", "backlog_at_risk")], Value::is_null)?;
        server.sweeps(1)?;
        server.end(signal)?;
        server.scratch = Scratch::new()?;
        server.write_config(&config)?;
        receiver.accept();
        server.launch()?;
        receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "resolved")])?;
        let about_it = receiver.posts(true).into_iter().filter(|post| post.body["id"] == id);
        assert_eq!(Vec::from_iter(about_it.map(|post| post.body["state"].clone())), ["firing", "resolved"]);
    }
    Ok(())
}

#[test]
fn a_store_whose_file_is_replaced_under_the_server_is_unavailable() -> Result<()> {
    let receiver = Webhook::start(None)?;
    let config = json!({ "notify": [{ "webhook": receiver.url() }] }).to_string();
    let server = Server::start(&config, &format!("-b {} -g nobody -t nothing", shared().bootstrap()))?;
    let empty = server.scratch.path().join("empty");
    std::fs::write(&empty, "")?;
    std::fs::rename(empty, server.scratch.path().join("kvouch.db"))?;
    receiver.wait_for_alert(&[("alert", "store_unavailable"), ("state", "firing")]).map(drop)
}

#[test]
fn the_same_config_in_another_folder_is_refused_a_new_store() -> Result<()> {
    let (flags, elsewhere) = (format!("-b {} -g nobody -t nothing", shared().bootstrap()), Scratch::new()?);
    let mut server = Server::start("{}", &flags)?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    let config = server.scratch.path().join("kvouch.yaml");
    let again = format!("serve {flags} --listen {} --config {}", server.port.address(), config.display());
    let refused = run(kvouch().args(again.split(' ')).current_dir(elsewhere.path()))?;
    assert!(refused.code == BAD_USAGE && refused.stderr.contains("would be a new store here"), "{}", refused.stderr);
    assert!(!elsewhere.path().join("kvouch.db").exists());
    Ok(())
}

#[test]
fn an_owed_page_about_a_loss_reaches_a_new_receiver_although_the_store_is_new_too() -> Result<()> {
    let scene = Scene::backlog("owed-to-another", 5, 1)?;
    let (broken, mended) = (Webhook::start(Some("503 Service Unavailable"))?, Webhook::start(None)?);
    let config = |name: &str, receiver: &Webhook| {
        let notify = json!([{ "name": name, "webhook": receiver.url() }]);
        json!({ "store": format!("{name}.db"), "slas": [{ "within": "1h" }], "notify": notify }).to_string()
    };
    let mut server = Server::start(&config("old", &broken), &format!("-b {} -g owed-to-*", shared().bootstrap()))?;
    scene.kafka.delete_groups(&[scene.name.into()])?;
    broken.wait_for(1, false)?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    server.write_config(&config("new", &mended))?;
    server.launch()?;
    mended.wait_for_alert(&[("alert", "commits_vanished"), ("state", "firing")]).map(drop)
}

#[test]
fn a_group_that_is_deleted_after_a_crash_pages_for_its_backlog() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("deleted-in-crash", 5, 5)?, Webhook::start(None)?);
    let config = json!({ "slas": [{ "within": "1h" }], "notify": [{ "webhook": receiver.url() }] }).to_string();
    let mut server = Server::start(&config, &format!("-b {} -g {}", shared().bootstrap(), scene.name))?;
    server.sweeps(2)?;
    server.end(Signal::KILL)?;
    scene.produce(30)?;
    scene.kafka.delete_groups(&[scene.name.into()])?;
    server.launch()?;
    receiver.wait_for_alert(&[("alert", "commits_vanished"), ("severity", "page")]).map(drop)
}

#[test]
fn an_undelivered_page_about_a_loss_goes_out_after_a_restart_while_the_store_is_down() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("owed-loss-no-store", 5, 1)?, Webhook::start(Some("503 Busy"))?);
    let config = |store: &str| json!({ "store": store, "notify": [{ "webhook": receiver.url() }] }).to_string();
    let flags = format!("-b {} -g {} --sla 1h", shared().bootstrap(), scene.name);
    let (mut server, nowhere) = (Server::start(&config("kvouch.db"), &flags)?, Port::reserve()?);
    scene.kafka.delete_groups(&[scene.name.into()])?;
    wait_until("the page has been refused", || Ok(!receiver.posts(false).is_empty()))?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    receiver.accept();
    server.write_config(&config(&format!("postgres://kvouch@{}/kvouch", nowhere.address())))?;
    server.launch()?;
    receiver.wait_for_alert(&[("alert", "commits_vanished"), ("severity", "page"), ("state", "firing")]).map(drop)
}

#[test]
fn lag_without_the_servers_sla_does_not_pass_a_backlog_that_is_paging() -> Result<()> {
    let (_scene, receiver) = (Scene::backlog("paging-elsewhere", 5, 0)?, Webhook::start(None)?);
    let config = json!({ "slas": [{ "within": "2s" }], "notify": [{ "webhook": receiver.url() }] }).to_string();
    let flags = format!("-b {} -g paging-elsewhere", shared().bootstrap());
    let mut server = Server::start(&config, &flags)?;
    receiver.wait_for_alert(&[("group_id", "paging-elsewhere"), ("severity", "page")])?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    let lag = run(kvouch().current_dir(server.scratch.path()).arg("lag").args(flags.split(' ')))?;
    assert_eq!(lag.code, INCONCLUSIVE);
    assert!(lag.stdout.contains("a server has an alert firing"), "{}", lag.stdout);
    Ok(())
}

#[test]
fn a_group_that_has_died_before_its_first_commit_keeps_its_page_and_gets_no_pass() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("first-commit", 5, 5)?, Webhook::start(None)?);
    let config =
        json!({ "slas": [{ "within": "1h", "stall_after": "1s" }], "notify": [{ "webhook": receiver.url() }] });
    let flags = format!("-b {} -g first-commit*", shared().bootstrap());
    let mut server = Server::start(&config.to_string(), &flags)?;
    let mut kcat = std::process::Command::new("kcat");
    kcat.args([
        "-b",
        &shared().bootstrap(),
        "-G",
        "first-commit-dead",
        "-q",
        "-X",
        "enable.auto.offset.store=false",
        scene.name,
    ]);
    let mut member = shared().scratch().spawn(kcat.stdout(std::process::Stdio::null()))?;
    server
        .until("lag", &[("group", "first-commit-dead")], |report| report["members"] == 1 && report["total_lag"] == 5)?;
    scene.kafka.produce(kvouch_testbed::Produce::to(scene.name).partition(0).records(vec![Default::default(); 5]))?;
    scene.commit(&[(0, 10)])?;
    receiver.wait_for_alert(&[("group_id", "first-commit-dead"), ("severity", "page")])?;
    member.signal(Signal::TERM)?;
    member.wait()?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    server.launch()?;
    server.sweeps(3)?;
    assert!(
        receiver
            .posts(true)
            .iter()
            .all(|post| post.body["state"] == "firing" && post.body["alert"] != "commits_vanished")
    );
    let lag = run(kvouch().arg("lag").args(flags.split(' ')))?;
    assert_eq!(lag.code, INCONCLUSIVE);
    assert!(lag.stderr.contains("first-commit-dead"), "{}", lag.stderr);
    Ok(())
}
