//! `/metrics`, and what `deploy/` builds on it, under a real Prometheus.

use std::fs::{self, File};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kvouch_testbed::{Port, Scratch, Webhook, prerequisites, wait_for, wait_until};
use serde_json::Value;

use super::AWKWARD;
use super::server::{Server, get};
use crate::harness::{Scene, in_repository, shared};

/// Fails with what it printed.
fn promtool(scratch: &Scratch, command: &mut Command) -> Result<()> {
    let output = scratch.output(command)?;
    ensure!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}

fn lint(server: &Server) -> Result<()> {
    let path = server.scratch.path().join("metrics.txt");
    fs::write(&path, server.metrics()?)?;
    promtool(&server.scratch, Command::new("promtool").args(["check", "metrics"]).stdin(File::open(path)?))
}

#[test]
fn the_alert_rules_pass_their_tests() -> Result<()> {
    prerequisites::PROMETHEUS.ensure()?;
    promtool(
        &Scratch::new()?,
        Command::new("promtool").args(["test", "rules", "alerts.test.yml"]).current_dir(in_repository("deploy")),
    )
}

#[test]
fn every_query_of_the_dashboard_has_data_and_a_deleted_groups_series_disappear() -> Result<()> {
    prerequisites::PROMETHEUS.ensure()?;
    let (scene, receiver) = (Scene::new("scraped", 2)?, Webhook::start(None)?);
    scene.produce(20_000)?;
    scene.commit(&[(0, 0), (1, 10_000)])?;
    let _consumer = scene.kafka.consume(scene.consumer().rate(20.0))?;
    scene.kafka.commit(AWKWARD, "scraped", &[(0, 9_993)])?;
    let config = format!("notify: [{{webhook: '{}'}}]\nmetrics: {{detail: partition}}", receiver.url());
    let server = Server::start(&config, &format!("-b {} -t scraped --sla 1d --stall-after 3s", shared().bootstrap()))?;

    let (scratch, port) = (Scratch::new()?, Port::reserve()?);
    let scrape = format!(
        "global: {{scrape_interval: 1s}}\nscrape_configs: [{{job_name: kvouch, static_configs: [{{targets: ['{}']}}]}}]",
        server.port.address()
    );
    fs::write(scratch.path().join("prometheus.yml"), scrape)?;
    let mut command = Command::new("prometheus");
    command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={}", port.address()),
    ]);
    let mut prometheus =
        scratch.spawn(command.current_dir(scratch.path()).stderr(File::create(scratch.path().join("log"))?))?;
    wait_until("Prometheus has scraped", || {
        ensure!(prometheus.ended()?.is_none(), "Prometheus ended: {}", fs::read_to_string(scratch.path().join("log"))?);
        let targets =
            get(&format!("http://{}/api/v1/targets", port.address()), &[]).map(|answer| answer.1).unwrap_or_default();
        // A scrape may time out on a busy machine. Any other error is ours.
        ensure!(!targets.contains("\"health\":\"down\"") || targets.contains("deadline exceeded"), "{targets}");
        Ok(targets.contains("\"health\":\"up\""))
    })?;
    let query = |query: &str| -> Result<Value> {
        wait_for(query, || {
            let Ok((status, body)) = get(&format!("http://{}/api/v1/query", port.address()), &[("query", query)])
            else {
                return Ok(None);
            };
            ensure!(status == 200 || status == 503, "{query}: {body}");
            Ok(serde_json::from_str::<Value>(&body).ok().and_then(|answer| answer["data"]["result"].get(0).cloned()))
        })
    };

    let dashboard: Value = serde_json::from_slice(&fs::read(in_repository("deploy/dashboard.json"))?)?;
    let panels = dashboard["panels"].as_array().context("no panels")?;
    let queries: Vec<&str> = panels
        .iter()
        .filter_map(|panel| panel["targets"].as_array())
        .flatten()
        .filter_map(|target| target["expr"].as_str())
        .collect();
    assert!(queries.len() >= panels.len());
    // A plain `.*` would leave out a group with a line break in its name.
    let all = dashboard["templating"]["list"][2]["allValue"].as_str().context("no value for All")?;
    for expression in queries {
        query(
            &["$cluster", "$group", "$topic"]
                .iter()
                .fold(expression.to_owned(), |text, variable| text.replace(variable, all)),
        )?;
    }
    let awkward = query("kvouch_group_partition_lag{group!='scraped', partition='0'}")?;
    assert_eq!([&awkward["metric"]["group"], &awkward["value"][1]], [AWKWARD, "7"]);
    lint(&server)?;

    let (manual, metrics) = (fs::read_to_string(in_repository("docs/reference/metrics.md"))?, server.metrics()?);
    let families: Vec<&str> =
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert_eq!(
        families.iter().find(|name| !manual.contains(&format!("`{name}`"))),
        None,
        "the manual lists every series"
    );
    let rules = fs::read_to_string(in_repository("deploy/alerts.yml"))?;
    let used = rules.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("kvouch_"));
    assert_eq!(
        used.filter(|name| !families.contains(name)).collect::<Vec<_>>(),
        [""; 0],
        "the rules use only series that exist"
    );

    // It has caught up, since a backlog that vanishes stays in view for an hour.
    scene.kafka.commit("passing", "scraped", &[(0, 10_000), (1, 10_000)])?;
    wait_until("the group shows", || Ok(server.metrics()?.contains("group=\"passing\"")))?;
    scene.kafka.delete_groups(&["passing".into()])?;
    wait_until("its series are gone", || Ok(!server.metrics()?.contains("group=\"passing\"")))
}

#[test]
fn other_exporters_series_keep_their_names_labels_and_conventions() -> Result<()> {
    let scene = Scene::new("compatible", 2)?;
    scene.produce(20)?;
    scene.commit(&[(0, 3)])?;
    let server = Server::start(
        "",
        &format!("-b {} -t compatible --compat kafka-exporter,kafka-lag-exporter", shared().bootstrap()),
    )?;
    let member = r#"cluster_name="default",group="compatible",topic="compatible",member_host="unknown",consumer_id="unknown",client_id="unknown""#;
    let metrics = server.metrics()?;
    for line in [
        "kafka_brokers 1",
        r#"kafka_topic_partitions{topic="compatible"} 2"#,
        r#"kafka_topic_partition_current_offset{topic="compatible",partition="1"} 10"#,
        r#"kafka_topic_partition_leader_is_preferred{topic="compatible",partition="1"} 1"#,
        r#"kafka_consumergroup_lag{consumergroup="compatible",topic="compatible",partition="0"} 7"#,
        r#"kafka_consumergroup_lag{consumergroup="compatible",topic="compatible",partition="1"} -1"#,
        r#"kafka_consumergroup_current_offset_sum{consumergroup="compatible",topic="compatible"} 3"#,
        r#"kafka_consumergroup_members{consumergroup="compatible"} 0"#,
        r#"kafka_partition_latest_offset{cluster_name="default",topic="compatible",partition="0"} 10"#,
        &format!(r#"kafka_consumergroup_group_lag{{{member},partition="0"}} 7"#),
        &format!(r#"kafka_consumergroup_group_lag{{{member},partition="1"}} NaN"#),
        r#"kafka_consumergroup_group_sum_lag{cluster_name="default",group="compatible"} 7"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in\n{metrics}");
    }
    Ok(())
}
