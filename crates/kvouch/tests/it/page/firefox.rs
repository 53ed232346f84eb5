//! Firefox, behind nginx: signing in, the search, and a group's view.

use anyhow::Result;
use kvouch_testbed::{Firefox, Nginx, wait_until};
use serde_json::json;

use crate::harness::{HOUR, Scene, shared};
use crate::serve::server::Server;

const TOKEN: &str = "a-token-that-may-read";

#[test]
fn the_page_works_in_firefox_behind_nginx() -> Result<()> {
    let scene = Scene::new("proxied-orders", 1)?;
    scene.kafka.produce(scene.records(10).aged(72 * HOUR))?;
    ["café-crème", "billing-eu"].into_iter().try_for_each(|group| scene.kafka.commit(group, scene.name, &[(0, 3)]))?;
    let config = json!({ "auth": { "read_tokens": [TOKEN] }, "clusters": { "main": { "bootstrap_servers": [shared().bootstrap()] } } });
    let server = Server::start(&config.to_string(), "-t proxied-orders --sla 1h")?;
    let nginx = Nginx::start(&format!("location /tools/kvouch/ {{ proxy_pass {}; }}", server.url("/")))?;
    let mut firefox = Firefox::start()?;
    firefox.open(&nginx.url("/tools/kvouch/"))?;
    firefox.see("h1", "Sign in")?;
    let sign_in =
        format!("(all('#token')[0].value = '{TOKEN}', all('form')[0].requestSubmit(), all('form')[0].innerText)");
    let at_once = firefox.evaluate(&sign_in)?.to_string();
    assert!(at_once.contains("Signing in") && !at_once.contains("does not know"), "{at_once}");
    firefox.see("h1", "2 things need attention")?;

    for (search, found) in [("CREME", 1), ("orders billing", 1), ("main", 0), ("", 2)] {
        firefox.evaluate(&format!("location.hash = '#/?q={search}'"))?;
        wait_until(search, || Ok(firefox.evaluate("all('.concern').length")? == found))?;
    }
    firefox.evaluate("all('.concern a')[0].click()")?;
    firefox.see(".verdict", "the deadline passed 2 d 23 h")?;

    drop((server, nginx));
    let at_once = firefox.evaluate("(all('[data-action=leave]')[0].click(), document.body.innerText)")?.to_string();
    assert!(at_once.contains("Sign in") && !at_once.contains("billing"), "{at_once}");
    Ok(())
}
