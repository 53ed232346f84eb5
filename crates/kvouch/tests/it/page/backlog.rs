//! From the overview to a group that is stuck, and whose name is markup.

use anyhow::Result;
use kvouch_testbed::{Browser, Consume, ENTER, Produce, Signal, TAB, Webhook, wait_until};
use serde_json::json;

use super::{expect_fit_on_a_phone, expect_quiet, number_of};
use crate::harness::{Scene, run, shared};
use crate::serve::server::Server;

const MARKUP: &str = "<img src=x onerror=alert(1)>'&#$(true)";

#[test]
fn a_group_at_risk_is_found_by_keyboard_and_its_name_stays_text() -> Result<()> {
    let (scene, receiver, browser) = (Scene::new("page-backlog", 2)?, Webhook::start(None)?, Browser::start()?);
    scene.kafka.produce(Produce::to(scene.name).partition(0).count(500))?;
    scene.kafka.commit("page-calm", scene.name, &[(0, 500), (1, 0)])?;
    let _stuck = scene.kafka.consume(Consume::new(MARKUP, scene.name).client_id("worker-7").stuck_after(100))?;
    wait_until("it is stuck", || Ok(scene.kafka.committed(MARKUP)? == 100))?;
    let config = json!({ "notify": [{ "webhook": receiver.url() }] }).to_string();
    let server =
        Server::start(&config, &format!("-b {} -t page-backlog --sla 20m --stall-after 3s", shared().bootstrap()))?;

    browser.open(&server.url("/#/?range=15m"))?;
    let concern = browser.see(".concern.bad", MARKUP)?;
    assert!(concern.contains("at risk") && concern.contains("What to do") && concern.ends_with("left"), "{concern}");
    assert_eq!(browser.texts("tbody td:first-child")?, [MARKUP, "page-calm"], "the worst comes first");
    assert!(browser.see(".age", "Data")?.ends_with("old"));
    expect_fit_on_a_phone(&browser)?;

    // The command beside the verdict gives that verdict, in a real shell.
    let command = browser.texts(".concern code")?.remove(0).replacen("kvouch", env!("CARGO_BIN_EXE_kvouch"), 1);
    let said = run(std::process::Command::new("sh").args(["-c", &format!("{command} -o json")]))?.objects()?;
    assert_eq!([&said[0]["group_id"], &said[0]["total_lag"]], [&json!(MARKUP), &json!(400)]);

    browser.press("/onerror")?;
    wait_until("the search has left one", || Ok(browser.texts("tbody td:first-child")? == [MARKUP]))?;
    wait_until("the focus is on it", || {
        browser.press(TAB)?;
        Ok(browser.evaluate("document.activeElement.matches('.concern a')")? == true)
    })?;
    browser.press(ENTER)?;
    browser.see(".verdict h1", MARKUP)?;
    let address = browser.evaluate("location.hash")?.to_string();
    assert!(address.contains("range=15m") && address.contains("q=onerror"), "{address}");
    browser.see(".figures", "Waiting 400")?;
    assert!(browser.see(".card", "Why it is stuck")?.contains("does not get past offset 100. worker-7 on 127.0.0.1"));
    assert_eq!(browser.texts(".cell")?, ["#0 400 stalled", "#1 0 never committed"]);
    browser.see(".mark.deadline", "deadline")?;
    assert_eq!((number_of(&browser, "path.drain")?, number_of(&browser, "main img")?), (1, 0));
    expect_fit_on_a_phone(&browser)?;

    let alert = receiver.wait_for(1, true)?.remove(0).body;
    browser.open("about:blank")?;
    browser.open(alert["url"].as_str().unwrap_or_default())?;
    browser.see(".verdict h1", MARKUP)?;
    expect_quiet(&browser, &server)?;

    // What the server has not seen is a gap, and no line.
    browser.see("path.line", "")?;
    server.sweeps(5)?;
    server.signal(Signal::STOP)?;
    browser.see(".banner.bad", "The server does not answer")?;
    server.signal(Signal::CONT)?;
    wait_until("the line goes on after a gap", || {
        Ok(number_of(&browser, "path.line")? >= 2 && number_of(&browser, "rect.gap")? >= 2)
    })?;

    browser.take_complaints()?;
    let smuggle =
        "(() => { try { document.body.innerHTML = '<b>'; return 'allowed'; } catch (error) { return error.name; } })()";
    assert_eq!(browser.evaluate(smuggle)?, "TypeError", "the policy forbids markup from text");
    browser.evaluate(&format!("fetch({}).catch(() => null)", json!(receiver.url())))?;
    assert!(browser.take_complaints()?.iter().any(|said| said.contains("connect-src")), "and any other origin");
    Ok(())
}
