//! What a change of the config does to alerts that are firing, and to work that is under way.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use anyhow::Result;
use kvouch_testbed::{Proxy, Signal, Webhook, wait_until};
use serde_json::{Value, json};

use super::server::Server;
use crate::harness::{Copies, HOLDS, Scene, shared};

const FETCH: i16 = 1;

fn brief(receiver: &Webhook, cluster: &str) -> Vec<Value> {
    let own = receiver.posts(true).into_iter().filter(|post| post.body["cluster"] == cluster);
    own.map(|post| json!([post.body["id"], post.body["state"], post.body["outcome"]])).collect()
}

#[test]
fn a_receiver_that_is_added_during_a_page_is_told_and_one_that_is_rerouted_hears_the_end() -> Result<()> {
    let (scene, first, second) =
        (Scene::backlog("added-receiver", 5, 1)?, Webhook::start(None)?, Webhook::start(None)?);
    let flags = format!("-b {} -g {1} -t {1} --sla 1h --stall-after 2s", shared().bootstrap(), scene.name);
    let server =
        Server::start(&json!({ "notify": [{ "name": "first", "webhook": first.url() }] }).to_string(), &flags)?;
    let id = first.wait_for(1, true)?[0].body["id"].clone();
    let notify = json!([{ "name": "first", "webhook": first.url(), "group": "others" }, { "name": "second", "webhook": second.url() }]);
    server.reload(&json!({ "notify": notify }).to_string())?;
    second.wait_for(1, true)?;
    scene.commit(&[(0, 5)])?;
    for receiver in [first, second] {
        receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "resolved")])?;
        let about_it = receiver.posts(true).into_iter().filter(|post| post.body["alert"] == "backlog_at_risk");
        let told = about_it.map(|post| json!([post.body["id"], post.body["state"]]));
        assert_eq!(Value::from_iter(told), json!([[id, "firing"], [id, "resolved"]]));
    }
    Ok(())
}

#[test]
fn a_cluster_that_is_removed_by_a_reload_or_a_restart_has_its_page_ended_as_vanished() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("removed-cluster", 5, 1)?, Webhook::start(None)?);
    let config = |names: &[&str]| {
        let clusters = names.iter().map(|name| (*name, json!({ "bootstrap_servers": shared().bootstrap() })));
        json!({ "clusters": Value::from_iter(clusters), "notify": [{ "webhook": receiver.url() }] }).to_string()
    };
    let flags = format!("-g {0} -t {0} --sla 1h --stall-after 2s", scene.name);
    let mut server = Server::start(&config(&["kept", "old"]), &flags)?;
    receiver.wait_for(2, true)?;
    server.reload(&config(&["kept"]))?;
    receiver.wait_for(3, true)?;
    server.reload(&config(&["kept", "old"]))?;
    receiver.wait_for(4, true)?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    server.write_config(&config(&["kept"]))?;
    server.launch()?;
    let posts = receiver.wait_for(5, true)?;

    let id = &brief(&receiver, "old")[0][0];
    let (firing, vanished) = (json!([id, "firing", null]), json!([id, "resolved", "vanished"]));
    assert_eq!(brief(&receiver, "old"), [firing.clone(), vanished.clone(), firing, vanished]);
    assert_eq!(brief(&receiver, "kept").len(), 1);
    let keys = posts.iter().flat_map(|post| post.head.lines().filter(|line| line.starts_with("idempotency-key")));
    assert_eq!(
        std::collections::BTreeSet::from_iter(keys).len(),
        5,
        "a receiver that drops repeats must drop none of these"
    );
    Ok(())
}

#[test]
fn a_failed_reload_is_a_warning_and_then_a_page_until_one_succeeds() -> Result<()> {
    let receiver = Webhook::start(None)?;
    let flags = format!("-b {} -g nobody -t nothing --poll-interval 200ms", shared().bootstrap());
    let server = Server::start(&pager(&receiver), &flags)?;
    let is_warned = |cluster: &Value| cluster["warnings"].to_string().contains("the last reload failed");
    server.write_config("notfy: []")?;
    server.until("clusters", &[], |cluster| cluster["warnings"].to_string().contains("the config file has changed"))?;
    server.signal(Signal::HUP)?;
    server.until("clusters", &[], is_warned)?;
    receiver.wait_for_alert(&[("alert", "reload_failed"), ("severity", "page")])?;
    server.reload(&pager(&receiver))?;
    receiver.wait_for_alert(&[("alert", "reload_failed"), ("outcome", "recovered")])?;
    server.until("clusters", &[], |cluster| !is_warned(cluster)).map(drop)
}

#[test]
fn a_change_to_the_config_that_is_never_reloaded_pages() -> Result<()> {
    let receiver = Webhook::start(None)?;
    let flags = format!("-b {} -g nobody -t nothing --poll-interval 200ms", shared().bootstrap());
    let server = Server::start(&pager(&receiver), &flags)?;
    let stricter = json!({ "notify": [{ "webhook": receiver.url() }], "slas": [{ "within": "5m" }] }).to_string();
    server.write_config(&stricter)?;
    let page = receiver.wait_for_alert(&[("alert", "reload_failed"), ("severity", "page")])?;
    assert!(page["reason"].to_string().contains("send SIGHUP"), "{page}");
    server.reload(&stricter)?;
    receiver.wait_for_alert(&[("alert", "reload_failed"), ("outcome", "recovered")]).map(drop)
}

#[test]
fn a_reload_leaves_a_mirrors_first_comparison_alone_unless_the_mirror_has_changed() -> Result<()> {
    let (copies, proxy) = (Copies::new("reloaded")?, Proxy::in_place_of(shared().node(1).address())?);
    copies.write(0..10)?;
    copies.copy(0..10)?;
    // Each fetch's reply is held until the test lets go, so the first comparison stays under way.
    let (fetches, (release, released)) = (Arc::new(AtomicUsize::new(0)), std::sync::mpsc::channel::<()>());
    let (counted, released) = (fetches.clone(), std::sync::Mutex::new(released));
    proxy.tap(FETCH, move |_, _| {
        counted.fetch_add(1, SeqCst);
        released.lock().map(|released| released.recv().ok()).ok();
    });
    // Only the target is behind the proxy, since two sides on one cluster may or may not share a connection.
    let clusters = json!({
        "old": { "bootstrap_servers": shared().bootstrap() },
        "new": { "bootstrap_servers": proxy.address().to_string() },
    });
    let config = |grace: &str, sla: &str| {
        let (source, target) =
            (json!({ "cluster": "old", "topic": "reloaded" }), json!({ "cluster": "new", "topic": "A.reloaded" }));
        let mirror = json!({ "source": source, "target": target, "grace": grace });
        json!({ "clusters": clusters, "mirrors": [mirror], "slas": [{ "group": "*", "within": sla }] }).to_string()
    };
    let server = Server::start(&config("1h", "1h"), "-g nobody -t reloaded --timeout 10m")?;
    wait_until("the target is being read", || Ok(fetches.load(SeqCst) == 1))?;
    server.reload(&config("1h", "2h"))?;
    server.sweeps(2)?;
    assert_eq!(fetches.load(SeqCst), 1);
    server.reload(&config("2h", "2h"))?;
    wait_until("it has begun again", || Ok(fetches.load(SeqCst) == 2))?;
    drop(release);
    server.until("mirrors", &[], |mirror| mirror["verified_records"] == 10).map(drop)
}

/// A server on a stalled group, whose page `receiver` has got under the name `pager`.
fn paged(name: &'static str, receiver: &Webhook) -> Result<(Scene, Server)> {
    let scene = Scene::backlog(name, 5, 1)?;
    let flags = format!("-b {} -g {name} -t {name} --sla 1h --stall-after 2s", shared().bootstrap());
    let server = Server::start(&pager(receiver), &flags)?;
    receiver.wait_for(1, true).map(|_| (scene, server))
}

fn pager(receiver: &Webhook) -> String {
    json!({ "notify": [{ "name": "pager", "webhook": receiver.url() }] }).to_string()
}

#[test]
fn a_receiver_whose_url_is_changed_is_told_what_is_firing() -> Result<()> {
    let (old, new) = (Webhook::start(None)?, Webhook::start(None)?);
    let (_, server) = paged("new-url", &old)?;
    // A new public URL takes a restart, and must not hold up the rest.
    let notify = json!([{ "name": "pager", "webhook": new.url() }]);
    server.reload(&json!({ "notify": notify, "public_url": "https://kvouch.example.com" }).to_string())?;
    assert_eq!(new.wait_for(1, true)?[0].body["id"], old.posts(true)[0].body["id"]);
    Ok(())
}

#[test]
fn the_last_receiver_stays_and_one_that_comes_back_hears_the_end_that_it_has_missed() -> Result<()> {
    let receiver = Webhook::start(None)?;
    let (scene, server) = paged("absent-receiver", &receiver)?;
    server.write_config("{}")?;
    server.signal(Signal::HUP)?;
    server.until("clusters", &[], |cluster| cluster["warnings"].to_string().contains("reload failed"))?;
    let other = Webhook::start(None)?;
    server.reload(&json!({ "notify": [{ "name": "other", "webhook": other.url() }] }).to_string())?;
    scene.commit(&[(0, 5)])?;
    server.until("alerts", &[("is", "backlog_at_risk")], Value::is_null)?;
    server.reload(&pager(&receiver))?;
    receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "resolved")]).map(drop)
}

#[test]
fn a_cluster_that_comes_back_does_not_page_for_what_was_put_right_meanwhile() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("returning", 5, 1)?, Webhook::start(None)?);
    let config = |name: &str| {
        let notify = json!([{ "webhook": receiver.url() }]);
        json!({ "clusters": { name: { "bootstrap_servers": shared().bootstrap() } }, "notify": notify }).to_string()
    };
    let server = Server::start(&config("main"), "-g returning -t returning --sla 1h --stall-after 2s")?;
    receiver.wait_for(1, true)?;
    server.reload(&config("prod"))?;
    let id = receiver.wait_for_alert(&[("cluster", "main"), ("outcome", "vanished")])?["id"].take();
    scene.commit(&[(0, 5)])?;
    server.reload(&config("main"))?;
    server.sweeps(4)?;
    assert_eq!(brief(&receiver, "main").iter().filter(|post| post[0] == id).count(), 2);
    Ok(())
}

#[test]
fn a_stalled_mirror_whose_grace_is_raised_has_not_recovered() -> Result<()> {
    let (copies, receiver) = (Copies::new("graced")?, Webhook::start(None)?);
    let config = |grace: &str| {
        let mirror = json!({ "source": { "topic": "graced" }, "target": { "topic": "A.graced" }, "grace": grace });
        json!({ "mirrors": [mirror], "notify": [{ "webhook": receiver.url() }] }).to_string()
    };
    let server = Server::start(&config("2s"), &format!("-b {} -g nobody -t graced", shared().bootstrap()))?;
    server.until("mirrors", &[], |mirror| mirror["status"] == "caught_up")?;
    copies.write(0..10)?;
    receiver.wait_for_alert(&[("alert", "mirror_stalled")])?;
    server.reload(&config("1h"))?;
    assert_eq!(receiver.wait_for_alert(&[("alert", "mirror_stalled"), ("state", "resolved")])?["outcome"], "vanished");
    Ok(())
}

#[test]
fn an_end_reaches_a_receiver_that_was_renamed_while_it_waited_and_one_whose_url_was_changed() -> Result<()> {
    let (scene, [renamed, old, new]) = (Scene::backlog("renamed", 5, 1)?, [(); 3].map(|()| Webhook::start(None)));
    let (renamed, old, new) = (renamed?, old?, new?);
    let config = |name: &str, moved: &Webhook| {
        json!({ "notify": [{ "name": name, "webhook": renamed.url() }, { "name": "moved", "webhook": moved.url() }] })
            .to_string()
    };
    let server =
        Server::start(&config("first", &old), &format!("-b {} -g renamed --stall-after 3s", shared().bootstrap()))?;
    [&renamed, &old].iter().try_for_each(|receiver| receiver.wait_for(1, true).map(drop))?;
    server.reload(&config("first", &new))?;
    renamed.refuse("503 Busy");
    scene.commit(&[(0, 5)])?;
    old.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "resolved")])?;
    server.reload(&config("second", &new))?;
    renamed.accept();
    renamed.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "resolved")]).map(drop)
}

#[test]
fn what_waits_follows_the_url_through_swapped_names_a_restart_and_a_removal() -> Result<()> {
    let (scene, pager, desk) =
        (Scene::backlog("swapped", 5, 1)?, Webhook::start(Some("503 Busy"))?, Webhook::start(None)?);
    let config = |names: &[&str]| {
        let receivers = names.iter().zip([(&desk, "ticket"), (&pager, "page")]);
        let notify =
            receivers.map(|(name, (to, severity))| json!({ "name": name, "webhook": to.url(), "severity": severity }));
        json!({ "notify": Value::from_iter(notify) }).to_string()
    };
    let flags = format!("-b {} -g swapped --stall-after 2s", shared().bootstrap());
    let mut server = Server::start(&config(&["a", "b"]), &flags)?;
    pager.wait_for(1, false)?;
    server.reload(&config(&["b", "a"]))?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    server.write_config(&config(&["b", "c"]))?;
    pager.accept();
    server.launch()?;
    server.wait_until_settled("kvouch.db")?;

    assert!(desk.posts(true).iter().all(|post| post.body["severity"] == "ticket"));
    // A reload may not leave the cluster without a pager, so another takes its place.
    let successor = Webhook::start(None)?;
    let notify = json!([
        { "name": "b", "webhook": desk.url(), "severity": "ticket" },
        { "name": "d", "webhook": successor.url(), "severity": "page" },
    ]);
    server.reload(&json!({ "notify": notify }).to_string())?;
    pager.refuse("503 Busy");
    let refused = pager.posts(false).len();
    scene.commit(&[(0, 5)])?;
    pager.wait_for(refused + 1, false)?;
    pager.accept();
    pager.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "resolved")])?;
    let about_stall = pager.posts(true).into_iter().filter(|post| post.body["alert"] != "paging_reduced");
    assert_eq!(Vec::from_iter(about_stall.map(|post| post.body["state"].clone())), ["firing", "resolved"]);
    Ok(())
}

#[test]
fn a_page_that_has_ended_without_reaching_a_broken_receiver_goes_to_its_replacement() -> Result<()> {
    let (scene, broken, new) =
        (Scene::backlog("stranded", 5, 1)?, Webhook::start(Some("404 Not Found"))?, Webhook::start(None)?);
    let mut server =
        Server::start(&pager(&broken), &format!("-b {} -g stranded --stall-after 2s", shared().bootstrap()))?;
    let id = broken.wait_for(1, false)?[0].body["id"].clone();
    scene.commit(&[(0, 5)])?;
    server.until("alerts", &[("is", "backlog_at_risk")], Value::is_null)?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    server.write_config(
        &json!({ "notify": [{ "name": "new", "webhook": new.url(), "severity": "page" }] }).to_string(),
    )?;
    server.launch()?;
    new.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "resolved")])?;
    server.sweeps(2)?;
    let about_it = brief(&new, "default").into_iter().filter(|post| post[0] == id).map(|post| post[1].clone());
    assert_eq!(Value::from_iter(about_it), json!(["firing", "resolved"]));
    Ok(())
}

#[test]
fn a_config_that_has_lost_its_slas_or_its_receivers_is_refused() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("cut-short", 5, 5)?, Webhook::start(None)?);
    let (notify, slas) = (format!("notify: [{{webhook: '{}'}}]", receiver.url()), "slas: [{within: 1h}]");
    let mut server =
        Server::start(&format!("{notify}\n{slas}"), &format!("-b {} -g {}", shared().bootstrap(), scene.name))?;
    server.write_config(&notify)?;
    server.signal(Signal::HUP)?;
    wait_until("the reload is refused", || Ok(server.log().contains("the new config has no SLA")))?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    server.write_config(slas)?;
    assert!(server.launch().is_err() && server.log().contains("had receivers"));
    server.write_config(&format!("notify: []\n{slas}"))?;
    server.launch()
}

#[test]
fn a_poll_interval_that_is_too_long_for_the_sla_is_cut() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("slow-polls", 5, 5)?, Webhook::start(None)?);
    let flags = format!("-b {} -g {} --sla 8s --poll-interval 15m", shared().bootstrap(), scene.name);
    let _server = Server::start(&pager(&receiver), &flags)?;
    scene.produce(5)?;
    receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")]).map(drop)
}
