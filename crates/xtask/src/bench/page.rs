//! `cargo xtask bench page`: the overview in Chromium, with 1,000 groups and 10,000 partitions.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kvouch_testbed::{Browser, wait_until};

use super::Options;
use super::fixture::Fixture;
use super::server::Server;
use crate::workspace::build_kvouch;

/// Has the page drawn anew, as it does each second and at each key, and gives the median in milliseconds.
const REDRAW: &str = "Array.from({ length: 21 }, () => {
    const began = performance.now();
    dispatchEvent(new Event('resize'));
    document.body.getBoundingClientRect();
    return performance.now() - began;
}).sort((one, other) => one - other)[10]";

pub fn run(options: &Options) -> Result<()> {
    let (kvouch, fixture) = (build_kvouch("release")?, Fixture::start(options.scale)?);
    // Every group is then at risk, which is the most that the page can be asked to show.
    let flags = ["-b", &fixture.cluster.bootstrap(), "--sla", "1s"];
    let (server, browser) = (Server::start(&kvouch, &flags)?, Browser::start()?);
    let began = Instant::now();
    server.get("/api/v1/lag?limit=1000")?;
    let listing = began.elapsed().as_secs_f64();

    let began = Instant::now();
    browser.open(&server.url("/"))?;
    let title = browser.see("h1", "need attention")?;
    let opening = began.elapsed().as_secs_f64();
    ensure!(title.replace(',', "").starts_with(&fixture.groups().to_string()), "the page says {title:?}");
    let redraw = browser.evaluate(REDRAW)?.as_f64().context("no time")?;
    let elements = browser.evaluate("all('*').length")?;

    let last = browser.texts("tbody td:nth-child(2)")?.pop().context("no group is listed")?;
    let began = Instant::now();
    browser.press(&format!("/{last}"))?;
    wait_until("the search is done", || Ok(browser.texts("tbody td:nth-child(2)")? == [&*last; 5]))?;
    let search = began.elapsed().as_secs_f64();
    let complaints = browser.take_complaints()?;
    ensure!(complaints.is_empty(), "the console says {complaints:?}");

    println!("| {} groups | |\n|---|---|", fixture.groups());
    println!(
        "| From opening it to the overview | {opening:.2} s, {:.1} times a bare request for all lag objects |",
        opening / listing
    );
    println!("| Drawing it anew | {redraw:.0} ms, with {elements} elements |");
    println!("| Typing a search of {} letters, to its result | {search:.2} s |", last.len());
    Ok(())
}
