//! Headless Chromium, through ChromeDriver.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::prerequisites::CHROMIUM;
use crate::{PATIENCE, Port, Process, Scratch, wait_for, wait_until};

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--window-size=1280,900",
];

/// Keys, as WebDriver spells them.
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    agent: ureq::Agent,
    /// The address of the session.
    url: String,
    _driver: Process,
    scratch: Scratch,
    _port: Port,
}

impl Browser {
    pub fn start() -> Result<Self> {
        CHROMIUM.ensure()?;
        let (scratch, port) = (Scratch::new()?, Port::reserve()?);
        let mut driver = Command::new("chromedriver");
        driver.arg(format!("--port={}", port.address().port())).env("TMPDIR", scratch.path());
        let _driver = scratch.spawn(driver.stdout(Stdio::null()).stderr(Stdio::null()))?;
        let agent =
            ureq::Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(Some(PATIENCE));
        let (agent, url) = (agent.build().new_agent(), format!("http://{}", port.address()));
        wait_until("ChromeDriver answers", || Ok(agent.get(format!("{url}/status")).call().is_ok()))?;
        let mut browser = Self { agent, url, _driver, scratch, _port: port };
        // Chromium has no sandbox for root, and won't start as root with it.
        let flags = FLAGS.into_iter().chain(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({
            "goog:chromeOptions": { "args": Vec::from_iter(flags) },
            "goog:loggingPrefs": { "browser": "ALL", "performance": "ALL" },
        });
        let session = browser.post("session", json!({ "capabilities": { "alwaysMatch": wanted } }))?;
        browser.url += &format!("/session/{}", session["sessionId"].as_str().context("no session")?);
        browser.devtools(
            "Browser.setDownloadBehavior",
            json!({ "behavior": "allow", "downloadPath": browser.scratch.path() }),
        )?;
        // Whatever the browser has loaded for itself is no request of the page's.
        browser.open("about:blank")?;
        browser.take_requests().map(|_| browser)
    }

    fn post(&self, path: &str, body: Value) -> Result<Value> {
        let request = self.agent.post(format!("{}/{path}", self.url)).content_type("application/json");
        let mut response = request.send(body.to_string())?;
        let value = serde_json::from_reader::<_, Value>(response.body_mut().as_reader())?["value"].take();
        ensure!(response.status().is_success(), "{path}: {}", value["message"]);
        Ok(value)
    }

    /// A command of the DevTools protocol, such as `Emulation.setEmulatedMedia`.
    pub fn devtools(&self, command: &str, parameters: Value) -> Result<Value> {
        self.post("goog/cdp/execute", json!({ "cmd": command, "params": parameters }))
    }

    pub fn open(&self, url: &str) -> Result<()> {
        self.post("url", json!({ "url": url })).map(drop)
    }

    /// The value of an expression in the page, in which `all(selector)` lists elements.
    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        let script =
            format!("const all = (selector) => [...document.querySelectorAll(selector)]; return {expression};");
        self.post("execute/sync", json!({ "script": script, "args": [] }))
    }

    /// Of each element that fits, with single spaces.
    pub fn texts(&self, selector: &str) -> Result<Vec<String>> {
        let each = "(one) => (one.innerText ?? one.textContent).replace(/\\s+/g, ' ').trim()";
        Ok(serde_json::from_value(self.evaluate(&format!("all({}).map({each})", json!(selector)))?)?)
    }

    /// Waits until an element that fits has this in its text, and returns all of that.
    pub fn see(&self, selector: &str, part: &str) -> Result<String> {
        let found = wait_for(&format!("{selector} has {part:?}"), || {
            Ok(self.texts(selector)?.into_iter().find(|text| text.contains(part)))
        });
        found.with_context(|| format!("the page says {:?}", self.texts("body")))
    }

    /// With the mouse, once there is such an element.
    pub fn click(&self, selector: &str) -> Result<()> {
        let mut last = None;
        let click = || {
            let found = self.post("element", json!({ "using": "css selector", "value": selector }))?;
            let Some(Value::String(id)) = found.as_object().and_then(|element| element.values().next()) else {
                bail!("no id")
            };
            self.post(&format!("element/{id}/click"), json!({}))
        };
        let clicked =
            wait_until(&format!("{selector} is clicked"), || Ok(click().map_err(|error| last = Some(error)).is_ok()));
        clicked.with_context(|| format!("{last:?}"))
    }

    /// Into whatever has the focus.
    pub fn press(&self, keys: &str) -> Result<()> {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        self.post(
            "actions",
            json!({ "actions": [{ "type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes) }] }),
        )
        .map(drop)
    }

    /// Waits until a file of this name has been saved.
    pub fn download(&self, name: &str) -> Result<PathBuf> {
        let path = self.scratch.path().join(name);
        wait_until(&format!("{name} is saved"), || Ok(path.metadata().is_ok_and(|file| file.len() > 0))).map(|()| path)
    }

    fn take_log(&self, kind: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.post("se/log", json!({ "type": kind }))?)?)
    }

    /// The console's errors and warnings since the last call.
    pub fn take_complaints(&self) -> Result<Vec<String>> {
        let entries = self
            .take_log("browser")?
            .into_iter()
            .filter(|entry| entry["level"] == "SEVERE" || entry["level"] == "WARNING");
        Ok(entries.map(|entry| entry["message"].to_string()).collect())
    }

    /// The addresses that were asked for since the last call.
    pub fn take_requests(&self) -> Result<Vec<String>> {
        let address = |entry: Value| {
            let event = serde_json::from_str::<Value>(entry["message"].as_str()?).ok()?["message"].take();
            Some(
                event["params"]["request"]["url"]
                    .as_str()
                    .filter(|_| event["method"] == "Network.requestWillBeSent")?
                    .into(),
            )
        };
        Ok(self.take_log("performance")?.into_iter().filter_map(address).collect())
    }
}
