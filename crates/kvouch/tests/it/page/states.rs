//! Signing in behind a path prefix; an empty cluster; a server that is slow, and one that is down.

use anyhow::Result;
use kvouch_testbed::{Browser, Cluster, ENTER, Produce, Signal, Topic, wait_until};
use serde_json::json;

use super::{expect_quiet, number_of};
use crate::serve::server::Server;

const TOKEN: &str = "a-token-that-may-read";

#[test]
fn the_page_is_never_green_without_an_answer() -> Result<()> {
    let (cluster, browser) = (Cluster::builder().start()?, Browser::start()?);
    let config = json!({ "auth": { "read_tokens": [TOKEN] }, "path_prefix": "/tools/kvouch" }).to_string();
    let mut server = Server::start(&config, &format!("-b {} --sla 1h", cluster.bootstrap()))?;
    browser.devtools("Emulation.setTimezoneOverride", json!({ "timezoneId": "Asia/Tokyo" }))?;
    browser.open(&server.url("/tools/kvouch"))?;
    for (token, answer) in
        [("a-token-that-is-wrong", "does not know that token"), (TOKEN, "once it has committed an offset")]
    {
        browser.click("#token")?;
        browser.press(&format!("{token}{ENTER}"))?;
        browser.see("main", answer)?;
    }
    assert_eq!(browser.texts(".tile .badge")?, ["? unknown", "? unknown", "• not watched", "• none open"]);
    assert_eq!(browser.texts("[name=zone] option")?, ["Asia/Tokyo", "UTC"]);
    let requests = browser.take_requests()?;
    assert!(
        requests.iter().all(|url| url.starts_with(&server.url("/tools/kvouch")) && !url.contains(TOKEN)),
        "{requests:?}"
    );

    let ground = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let scheme = |value: &str| {
        browser.devtools(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": value }] }),
        )
    };
    let light = scheme("light").and_then(|_| ground())?;
    assert_ne!(scheme("dark").and_then(|_| ground())?, light);
    browser.click("[data-action=theme]")?;
    assert_eq!(ground()?, light);

    cluster.driver().create_topic(Topic::new("orders", 1))?;
    cluster.driver().produce(Produce::to("orders"))?;
    cluster.driver().commit("billing", "orders", &[(0, 1)])?;
    browser.see("h1", "Nothing needs attention")?;
    browser.see("tbody .badge.good", "ok")?;
    expect_quiet(&browser, &server)?;

    server.signal(Signal::STOP)?;
    browser.click("tbody a")?;
    wait_until("it waits, or has given up", || {
        Ok(["Loading…", "Nothing can be shown."].contains(&&*browser.texts(".view")?[0]))
    })?;
    server.signal(Signal::CONT)?;
    browser.see(".verdict", "billing on orders")?;

    browser.click(".brand")?;
    browser.see("h1", "Nothing needs attention")?;
    server.end(Signal::KILL)?;
    assert!(browser.see(".banner.bad", "The server does not answer")?.contains("may no longer hold"));
    assert_eq!((number_of(&browser, ".badge.good")?, browser.texts("tbody .badge")?), (0, vec!["? was ok".into()]));
    assert!(browser.texts("h1")?[0].starts_with("Last known"));
    server.launch()?;
    browser.see("tbody .badge.good", "ok")?;

    cluster.node(1).kill();
    browser.see(".banner.unknown", "does not answer")?;
    wait_until("nothing is green", || Ok(number_of(&browser, ".badge.good")? == 0))?;
    browser.click("[data-action=leave]")?;
    browser.see("h1", "Sign in").map(drop)
}
