//! The web page's files, its addresses, and what it reads of clusters and groups.

use std::fs;

use anyhow::{Context, Result};
use kvouch_testbed::{Port, Webhook, wait_for};
use serde_json::{Value, json};

use crate::harness::{BAD_USAGE, Files, Scene, in_repository, kvouch, run, shared};
use crate::serve::server::{Server, agent, get};

const READ: &str = "read-0123456789abcdef";
const WRITE: &str = "write-0123456789abcdef";

#[test]
fn the_page_and_the_session_need_no_token_at_the_root_or_under_a_prefix() -> Result<()> {
    let closed = Port::reserve()?;
    let config = format!("path_prefix: ops/kvouch/\nauth: {{read_tokens: [{READ}], write_tokens: [{WRITE}]}}");
    let server = Server::start(&config, &format!("-b {}", closed.address()))?;
    for prefix in ["", "/ops/kvouch"] {
        let url = |path: &str| server.url(&format!("{prefix}{path}"));
        for (path, file, content_type) in [
            ("/", "index.html", "text/html"),
            ("/page/views/group.js", "views/group.js", "text/javascript"),
            ("/page/layout.css", "layout.css", "text/css"),
            ("/page/icon.svg", "icon.svg", "image/svg+xml"),
        ] {
            let mut response = agent().get(url(path)).call()?;
            let source = fs::read_to_string(in_repository(&format!("crates/kvouch/web/{file}")))?;
            assert_eq!(response.body_mut().read_to_string()?, source, "{path}");
            let header = |name: &str| response.headers()[name].to_str();
            assert!(header("content-type")?.starts_with(content_type), "{path}");
            assert!(header("content-security-policy")?.starts_with("default-src 'none'; script-src 'self'; "));
            assert_eq!(header("referrer-policy")?, "no-referrer");
        }
        for (path, status) in [
            ("/page/api.d.ts", 404),
            ("/page/absent.js", 404),
            ("/healthz", 200),
            ("/metrics", 401),
            ("/api/v1/lag", 401),
        ] {
            assert_eq!(get(&url(path), &[])?.0, status, "{path}");
        }
        let ask =
            |path: &str, token: &str| agent().get(url(path)).header("Authorization", format!("Bearer {token}")).call();
        for (token, signed_in, may_write) in [("wrong", false, false), (READ, true, false), (WRITE, true, true)] {
            let mut response = ask("/api/v1/session", token)?;
            assert_eq!(response.headers()["content-security-policy"], "default-src 'none'");
            assert_eq!(
                serde_json::from_str::<Value>(&response.body_mut().read_to_string()?)?,
                json!({ "type": "session", "needs_token": true, "signed_in": signed_in, "may_write": may_write })
            );
        }
        assert!(ask("/api/v1/recoveries/absent/checklist", READ)?.body_mut().read_to_string()?.contains("absent"));
        assert_eq!(ask("/api/v1/lag?limit=0", READ)?.status(), 400, "the query is passed on");
    }
    let moved = agent().get(server.url("/ops/kvouch")).config().max_redirects(0).build().call()?;
    assert_eq!((moved.status().as_u16(), moved.headers()["location"].to_str()?), (308, "/ops/kvouch/"));
    Ok(())
}

#[test]
fn a_prefix_or_an_address_that_cannot_work_is_refused() -> Result<()> {
    for (flag, value, why) in [
        ("--path-prefix", "/api", "one of the server's routes"),
        ("--path-prefix", "/a b", "not a path prefix"),
        ("--public-url", "kvouch.example", "must start with http"),
        ("--public-url", "https://kvouch.example/#/", "can't have"),
    ] {
        let refused = run(kvouch().args(["serve", flag, value]))?;
        assert!(refused.code == BAD_USAGE && refused.stderr.contains(why), "{value}");
    }
    Ok(())
}

#[test]
fn a_notification_links_to_the_public_url() -> Result<()> {
    let (closed, hook) = (Port::reserve()?, Webhook::start(None)?);
    let config = format!("public_url: https://ops.example/kafka\nnotify: [{{webhook: '{}'}}]", hook.url());
    let _server = Server::start(&config, &format!("-b {} --stall-after 1s --path-prefix /kvouch", closed.address()))?;
    assert_eq!(hook.wait_for(1, true)?[0].body["url"], "https://ops.example/kafka/#/?cluster=default");
    Ok(())
}

#[test]
fn a_stalled_group_has_its_link_its_command_and_a_fine_history() -> Result<()> {
    let (scene, group, files) = (Scene::new("linked", 1)?, "linked <!here>|&é", Files::new()?);
    scene.produce(5)?;
    scene.kafka.commit(group, "linked", &[(0, 1)])?;
    let [hook, slack, alertmanager] = [Webhook::start(None)?, Webhook::start(None)?, Webhook::start(None)?];
    let (bootstrap, properties) = (shared().bootstrap(), files.write("client.properties", "")?);
    let config = json!({
        "clusters": { "main": { "bootstrap_servers": bootstrap } },
        "notify": [{ "webhook": hook.url() }, { "slack": slack.url() }, { "alertmanager": alertmanager.url() }],
    });
    let flags = format!(
        "-t linked --sla 60m --stall-after 2s --read-tiered --path-prefix /kvouch -X client.id=hunter2 -F {}",
        properties.display()
    );
    let server = Server::start(&config.to_string(), &flags)?;

    let page = "#/group?cluster=main&group=linked%20%3C%21here%3E%7C%26%C3%A9&topic=linked";
    let url = server.url(&format!("/kvouch/{page}"));
    server.until("alerts", &[("is", "firing")], |alert| alert["page"] == page)?;
    let sent = |receiver: &Webhook, pointer: &str, wanted: &str| {
        wait_for(pointer, || {
            Ok(receiver
                .posts(true)
                .into_iter()
                .find(|post| post.body.pointer(pointer).is_some_and(|one| one == wanted)))
        })
    };
    sent(&hook, "/url", &url)?;
    sent(&alertmanager, "/0/generatorURL", &url)?;
    let message = sent(&slack, "/blocks/3/text/text", &format!("<{}|Open in kvouch>", url.replace('&', "&amp;")))?;
    assert_eq!(message.body.to_string().matches('<').count(), 1, "only the link is markup");

    let cluster = &server.api("clusters", &[])?["items"][0];
    let file = server.scratch.path().canonicalize()?.join("kvouch.yaml");
    assert_eq!(cluster["flags"], json!(["--config", file, "--cluster", "main", "-F", properties]));
    assert_eq!(cluster["lag_flags"], json!(["--sla", "60m", "--stall-after", "2s", "--read-tiered"]));
    assert_eq!(cluster["poll_interval_seconds"], 1.0);
    assert_eq!(server.api("session", &[])?["needs_token"], false);

    for (partitions, listed) in [("true", 1), ("false", 0)] {
        let lag = &server.api("lag", &[("partitions", partitions)])?["items"][0];
        assert_eq!((lag["partitions"].as_array().map(Vec::len), &lag["total_lag"]), (Some(listed), &json!(4)));
    }

    let series = [("group", group), ("topic", "linked"), ("limit", "1")];
    let first = wait_for("a second point", || {
        Ok(Some(server.api("history", &series)?).filter(|page| page["next"].is_string()))
    })?;
    let second =
        server.api("history", &[&series[..], &[("cursor", first["next"].as_str().context("no cursor")?)]].concat())?;
    let second_of = |page: &Value| {
        anyhow::Ok(page["items"][0]["at"].as_str().context("no time")?.parse::<jiff::Timestamp>()?.as_second())
    };
    let apart = second_of(&second)? - second_of(&first)?;
    assert!(apart > 0 && apart % 4 == 0, "{apart}");
    assert_eq!([&first["items"][0]["width_seconds"], &second["items"][0]["width_seconds"]], [4.0; 2]);
    Ok(())
}
