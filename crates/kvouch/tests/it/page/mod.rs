//! The web page, in Chromium and Firefox, on a real server and broker.

mod backlog;
mod files;
mod firefox;
mod overview;
mod replicas;
mod states;
mod story;

use anyhow::Result;
use kvouch_testbed::Browser;

use crate::serve::server::Server;

/// Since the last call, the page has asked only its own server, and the console has had no error.
pub fn expect_quiet(browser: &Browser, server: &Server) -> Result<()> {
    let (requests, own) = (browser.take_requests()?, server.url("/"));
    assert!(requests.iter().any(|url| url.contains("/api/v1/")), "requests are seen: {requests:?}");
    let foreign: Vec<_> = requests.iter().filter(|url| !url.trim_start_matches("blob:").starts_with(&own)).collect();
    assert_eq!((foreign, browser.take_complaints()?), (vec![], vec![]));
    Ok(())
}

fn number_of(browser: &Browser, selector: &str) -> Result<usize> {
    Ok(browser.texts(selector)?.len())
}

/// On a narrow screen, nothing is wider than that.
pub fn expect_fit_on_a_phone(browser: &Browser) -> Result<()> {
    let screen = serde_json::json!({ "width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": true });
    browser.devtools("Emulation.setDeviceMetricsOverride", screen)?;
    kvouch_testbed::wait_until("it fits a phone", || {
        Ok(browser.evaluate("document.documentElement.scrollWidth")? == 360)
    })?;
    let narrowest = "Math.min(...all('.window').map((one) => one.getBoundingClientRect().width), 99)";
    kvouch_testbed::wait_until("a finger can hit each window", || {
        Ok(browser.evaluate(narrowest)?.as_f64() >= Some(23.5))
    })?;
    browser.devtools("Emulation.clearDeviceMetricsOverride", serde_json::json!({})).map(drop)
}
