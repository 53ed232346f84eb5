//! `cargo xtask bench storm`: 300 groups on 200 topics each, which all stall at once.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kvouch_testbed::{Browser, Commit, Produce, Scratch, Topic, Webhook, wait_until};
use serde_json::{Value, json};

use super::Options;
use super::fixture::broker;
use super::measure::peak_mib_of;
use super::server::Server;
use crate::workspace::{build_kvouch, stdout_of};

const GROUPS: f64 = 300.0;
const TOPICS: usize = 200;

pub fn run(options: &Options) -> Result<()> {
    let (kvouch, cluster, scratch) = (build_kvouch("release")?, broker()?, Scratch::new()?);
    let topics: Vec<_> = (0..TOPICS).map(|index| format!("topic-{index:03}")).collect();
    let groups: Vec<_> = (0..(GROUPS * options.scale) as usize).map(|index| format!("group-{index:03}")).collect();
    let pairs = groups.len() * TOPICS;
    cluster.driver().create_topics(&Vec::from_iter(topics.iter().map(|name| Topic::new(name, 1))))?;
    cluster.driver().produce(Produce::to_each(&topics).count(10))?;
    for group in &groups {
        let commit = |topic: &String| Commit { group: group.clone(), topic: topic.clone(), partition: 0, offset: 1 };
        cluster.driver().commit_all(&Vec::from_iter(topics.iter().map(commit)))?;
    }

    let (webhook, slack) = (Webhook::start(None)?, Webhook::start(None)?);
    let [config, store] =
        ["kvouch.yaml", "kvouch.db"].map(|name| scratch.path().join(name).to_string_lossy().into_owned());
    std::fs::write(&config, json!({ "notify": [{ "webhook": webhook.url() }, { "slack": slack.url() }] }).to_string())?;
    // A shorter limit would cut the poll interval, and history would no longer have one point a minute.
    let flags =
        ["-b", &cluster.bootstrap(), "--config", &config, "--store", &store, "--sla", "1h", "--stall-after", "15s"];
    let server = Server::start(&kvouch, &flags)?;
    let posts = webhook.wait_for(pairs, true)?;
    let paged: BTreeSet<_> =
        posts.iter().map(|post| format!("{} {}", post.body["group_id"], post.body["topic"])).collect();
    ensure!(paged.len() == pairs && posts.len() == pairs, "{} pages came for {} pairs", posts.len(), paged.len());
    let delivery = (posts[pairs - 1].at - posts[0].at).as_secs_f64();

    let browser = Browser::start()?;
    let began = Instant::now();
    browser.open(&server.url("/"))?;
    let title = browser.see("h1", "need attention")?;
    let opening = began.elapsed().as_secs_f64();
    // The page stays open, and Prometheus scrapes, while the server goes through more sweeps and a point of history.
    let mut scraped = 0;
    for _ in 0..options.runs {
        server.sweeps(1)?;
        scraped = server.get("/metrics")?.len();
    }
    let peak = peak_mib_of(server.process.id()).context("no memory was measured")?;

    let in_trail = |kind: &str| {
        let lines = stdout_of(Command::new(&kvouch).args(["trail", "--store", &store, "--type", kind]))?;
        let objects = lines.lines().map(serde_json::from_str::<Value>).collect::<Result<Vec<_>, _>>()?;
        anyhow::Ok(BTreeSet::from_iter(objects.iter().map(|one| format!("{} {}", one["group_id"], one["topic"]))))
    };
    ensure!(in_trail("alert")? == paged && in_trail("lag")? == paged, "the trail lacks a pair's alert or report");
    let points =
        "SELECT MIN(points), COUNT(*) FROM (SELECT COUNT(*) AS points FROM kvouch_point_minute GROUP BY series)";
    let minutes = "SELECT MAX(minute) - MIN(minute) + 1 FROM kvouch_point_minute";
    let database = rusqlite::Connection::open(&store)?;
    wait_until("every pair has a point for every minute", || {
        let found: (i64, i64) = database.query_row(points, [], |row| row.try_into())?;
        Ok(found == (database.query_row(minutes, [], |row| row.get(0))?, pairs as i64))
    })?;

    println!("| {} groups on {TOPICS} topics each, all stalled | |\n|---|---|", groups.len());
    println!("| Pages to a webhook; alerts and reports in the trail; pairs with all their history | {pairs} each |");
    println!("| From the first page to the last | {delivery:.0} s |");
    println!("| Messages to Slack | {} |", slack.posts(true).len());
    println!("| Peak memory | {peak:.0} MiB |");
    println!("| From opening the page to the overview ({title}) | {opening:.2} s |");
    println!("| `/metrics`, not compressed | {:.0} MB |", scraped as f64 / 1e6);
    Ok(())
}
