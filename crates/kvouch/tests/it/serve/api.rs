//! `/api/v1`, through outages.

use anyhow::{Context, Result};
use kvouch_testbed::{Cluster, Fault, Port, Produce, Topic, wait_until};
use serde_json::{Value, json};

use super::AWKWARD;
use super::server::{Server, get};
use crate::harness::{Scene, shared};

#[test]
fn lists_are_paged_filtered_and_described() -> Result<()> {
    let (scene, closed) = (Scene::new("paged", 3)?, Port::reserve()?);
    scene.produce(30)?;
    let groups = [format!("paged {AWKWARD}"), "paged-a".into(), "paged-b".into()];
    for (group, offset) in groups.iter().zip([10, 4, 10]) {
        scene.kafka.commit(group, "paged", &[(0, offset), (1, 10), (2, 10)])?;
    }
    let config = format!(
        "clusters: {{up: {{bootstrap_servers: '{}'}}, down: {{bootstrap_servers: '{}'}}}}",
        shared().bootstrap(),
        closed.address()
    );
    let server = Server::start(&config, "-t paged")?;

    let first = server.api("lag", &[("limit", "2")])?;
    let second = server.api("lag", &[("limit", "2"), ("cursor", first["next"].as_str().context("no next page")?)])?;
    assert_eq!(
        [&first["items"][0]["group_id"], &first["items"][1]["group_id"], &second["items"][0]["group_id"]],
        groups.each_ref().map(String::as_str)
    );
    assert_eq!(
        (&second["next"], &first["clusters"][0]["reachable"], &first["clusters"][1]["reachable"]),
        (&Value::Null, &json!(false), &json!(true))
    );
    let waiting =
        server.api("lag", &[("is", "waiting,stalled"), ("group", "paged*"), ("cluster", "up")])?["items"].take();
    assert_eq!((waiting.as_array().map(Vec::len), &waiting[0]["total_lag"]), (Some(1), &json!(6)));
    assert_eq!(server.api("partitions", &[("is", "healthy")])?["items"][2]["log_end"], 10);
    let point =
        server.until("history", &[("cluster", "up"), ("group", "paged-a"), ("topic", "paged")], Value::is_object)?;
    assert_eq!(point["total_lag"], 6);
    assert_eq!(server.api("trail", &[("group", &groups[0])])?["items"][0]["group_id"], groups[0]);
    for (query, status) in [
        (("is", "at-risk"), 400),
        (("limit", "0"), 400),
        (("cursor", "x"), 400),
        (("grop", "x"), 400),
        (("cluster", "x"), 404),
    ] {
        let (found, body) = get(&server.url("/api/v1/lag"), &[query])?;
        assert_eq!((found, serde_json::from_str::<Value>(&body)?["error"].is_string()), (status, true), "{query:?}");
    }

    assert_eq!(get(&server.url("/api/v1/trail"), &[("cluster", "upp")])?.0, 400);

    let document = server.api("openapi.json", &[])?;
    for path in document["paths"].as_object().context("no paths")?.keys() {
        assert!(
            !get(&server.url(&path.replace("{run}", "any").replace("{path}", "any")), &[])?.1.contains("no such route"),
            "{path}"
        );
    }
    for reference in document.to_string().split("\"$ref\":\"#").skip(1).filter_map(|rest| rest.split('"').next()) {
        assert!(document.pointer(reference).is_some(), "{reference}");
    }
    let keys = |object: &Value| object.as_object().map(|object| object.keys().cloned().collect::<Vec<_>>());
    assert_eq!(keys(&document["components"]["schemas"]["Lag"]["properties"]), keys(&waiting[0]));
    Ok(())
}

#[test]
fn figures_turn_unknown_while_the_broker_is_down_or_hangs_and_service_resumes() -> Result<()> {
    let cluster = Cluster::builder().proxied().start()?;
    let (kafka, node) = (cluster.driver(), cluster.node(1));
    kafka.create_topic(Topic::new("orders", 1))?;
    kafka.produce(Produce::to("orders").count(10))?;
    kafka.commit("billing", "orders", &[(0, 10)])?;
    let server = Server::start("", &format!("-b {} --timeout 30s --stall-after 2s", node.proxy()?.address()))?;
    let has_lag = || Ok::<_, anyhow::Error>(server.metrics()?.contains("\nkvouch_group_lag{"));
    let well = || server.until("lag", &[], |lag| lag["verdict"] == "ok");
    well()?;
    assert!(has_lag()?);

    node.stop()?;
    server.until("alerts", &[("is", "firing")], |alert| alert["alert"] == "cluster_unreachable")?;
    assert_eq!(server.api("lag", &[])?["items"][0]["verdict"], "unknown");
    assert!(!has_lag()? && server.metrics()?.contains("kvouch_cluster_up{cluster=\"default\"} 0"));
    assert_eq!(server.api("partitions", &[("topic", "orders")])?["items"][0]["status"], "unknown");
    node.restart()?;
    well()?;
    wait_until("the alert has resolved", || Ok(server.api("alerts", &[])?["items"] == json!([])))?;

    // With this time-out a sweep hangs for longer than its last snapshot may be trusted.
    node.proxy()?.spoil_all(Fault::Silence);
    server.until("clusters", &[], |cluster| cluster["stale"] == true)?;
    let lag = &server.api("lag", &[])?["items"][0];
    assert_eq!((&lag["verdict"], &lag["total_lag"], has_lag()?), (&json!("unknown"), &Value::Null, false));
    node.proxy()?.heal();
    well().map(drop)
}

#[test]
fn a_server_begins_by_saying_what_it_watches_and_lacks() -> Result<()> {
    let flags = format!("-b {} -g nobody --exclude-topic scratch-*", shared().bootstrap());
    let bare = Server::start("", &flags)?;
    let url = format!("the web page is at {}", bare.url("/"));
    for words in [&url, "groups nobody, all topics but scratch-*", "has no SLA", "there is no receiver"] {
        assert!(bare.log().contains(words), "{words}");
    }
    let whole =
        Server::start("notify: [{ name: pager, webhook: 'http://127.0.0.1:1' }]", &format!("{flags} --deadline 1h"))?;
    assert!(whole.log().contains("sending alerts to pager") && !whole.log().contains("has no SLA"));
    let due: jiff::Timestamp =
        whole.api("clusters", &[])?["items"][0]["lag_flags"][1].as_str().context("no flag")?.parse()?;
    assert!(due > jiff::Timestamp::now());
    Ok(())
}
