//! Headless Firefox, through Marionette, which is built into it. Debian has no geckodriver.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::prerequisites::FIREFOX;
use crate::{PATIENCE, Port, Process, Scratch, wait_for};

pub struct Firefox {
    stream: BufReader<TcpStream>,
    _process: Process,
    _scratch: Scratch,
    _port: Port,
}

impl Firefox {
    pub fn start() -> Result<Self> {
        FIREFOX.ensure()?;
        let (scratch, port) = (Scratch::new()?, Port::reserve()?);
        let preferences = [("marionette.port", json!(port.address().port())), ("network.dns.disabled", json!(true))];
        let lines = preferences.map(|(name, value)| format!("user_pref({name:?}, {value});\n"));
        std::fs::write(scratch.path().join("user.js"), lines.concat())?;
        let mut command = Command::new("firefox");
        command.args(["--headless", "--marionette", "--no-remote", "--profile"]).arg(scratch.path());
        let process = scratch.spawn(command.env("HOME", scratch.path()).stdout(Stdio::null()).stderr(Stdio::null()))?;
        let stream = wait_for("Firefox listens", || Ok(TcpStream::connect(port.address()).ok()))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut firefox = Self { stream: BufReader::new(stream), _process: process, _scratch: scratch, _port: port };
        let _greeting = firefox.receive()?;
        firefox.call("NewSession", json!({})).map(|_| firefox)
    }

    /// A message is its length, a colon, and JSON.
    fn receive(&mut self) -> Result<Value> {
        let mut length = Vec::new();
        self.stream.read_until(b':', &mut length)?;
        let length = str::from_utf8(&length)?.trim_end_matches(':').parse()?;
        Ok(serde_json::from_reader(self.stream.by_ref().take(length))?)
    }

    fn call(&mut self, command: &str, parameters: Value) -> Result<Value> {
        let message = json!([0, 0, format!("WebDriver:{command}"), parameters]).to_string();
        self.stream.get_mut().write_all(format!("{}:{message}", message.len()).as_bytes())?;
        let mut answer = self.receive()?;
        ensure!(answer[2].is_null(), "{command}: {}", answer[2]["message"]);
        Ok(answer[3]["value"].take())
    }

    pub fn open(&mut self, url: &str) -> Result<()> {
        self.call("Navigate", json!({ "url": url })).map(drop)
    }

    /// The value of an expression in the page, in which `all(selector)` lists elements.
    pub fn evaluate(&mut self, expression: &str) -> Result<Value> {
        let script =
            format!("const all = (selector) => [...document.querySelectorAll(selector)]; return {expression};");
        self.call("ExecuteScript", json!({ "script": script, "args": [] }))
    }

    /// Waits until an element that fits has this in its text.
    pub fn see(&mut self, selector: &str, part: &str) -> Result<()> {
        let is_there = format!("all({}).some((one) => one.textContent.includes({}))", json!(selector), json!(part));
        let found =
            wait_for(&format!("{selector} has {part:?}"), || Ok((self.evaluate(&is_there)? == true).then_some(())));
        found.with_context(|| format!("the page says {:?}", self.evaluate("document.body.innerText")))
    }
}
