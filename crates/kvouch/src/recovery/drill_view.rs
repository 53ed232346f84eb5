//! Writes a drill's plan, and how its views agree.

use std::io::Write;

use kvouch_core::recovery::drill::{Comparison, RECORDS, Scenario, all_agree};
use kvouch_core::words::counted;
use kvouch_engine::recovery::Drill;
use schemars::JsonSchema;
use serde::Serialize;

use crate::console::table::Column::{Name, Word};
use crate::console::table::{Table, Tone, paragraph};
use crate::console::{Console, Format};
use crate::exit::Failure;

/// The scratch topic that a drill makes.
#[derive(Serialize, JsonSchema)]
pub struct DrillPlan<'a> {
    r#type: &'static str,
    cluster: &'a str,
    topic: &'a str,
    /// How many it has.
    partitions: i32,
    /// How many replicas each has.
    replication_factor: i16,
    /// Each record is written, and then replayed.
    records: u64,
    /// Whether it stays afterwards.
    keep: bool,
}

impl<'a> DrillPlan<'a> {
    pub fn new(drill: &'a Drill, (partitions, replication_factor): (i32, i16), keep: bool) -> Self {
        let (cluster, topic, records) = (&*drill.cluster_name, &*drill.topic, RECORDS * Scenario::ALL.len() as u64);
        Self { r#type: "drill_plan", cluster, topic, partitions, replication_factor, records, keep }
    }
}

/// What one view shows of one of a drill's runs.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "DrillView")]
pub struct ViewJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    /// `good`, `sabotaged` or `incomplete`.
    run: &'static str,
    /// `replay`, `decision_log`, `metrics`, `reconciliation`, `alerts` or `verdict`.
    view: &'static str,
    /// What it should show.
    expected: &'a str,
    /// What it shows.
    observed: &'a str,
    /// Whether those are the same.
    agrees: bool,
}

/// A drill's result.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Drill")]
pub struct DrillJson<'a> {
    r#type: &'static str,
    cluster: &'a str,
    topic: &'a str,
    /// Whether every view agrees.
    agrees: bool,
    /// Whether the scratch topic is gone.
    topic_deleted: bool,
}

pub fn show_drill_plan(console: &mut Console, plan: &DrillPlan<'_>) -> Result<(), Failure> {
    if console.format == Format::Json {
        return console.json_lines([plan]);
    }
    let text = paragraph(&format!(
        "Plan: create {} on cluster {}, with {} and {} of each. Write {} there, replay each once and read it back. Then {} the topic.",
        plan.topic,
        plan.cluster,
        counted(plan.partitions as u64, "partition"),
        counted(plan.replication_factor as u64, "replica"),
        counted(plan.records, "made-up record"),
        if plan.keep { "keep" } else { "delete" }
    ));
    console.write(|out| out.write_all(text.as_bytes()))
}

pub fn show_drill(
    console: &mut Console,
    &DrillPlan { cluster, topic, .. }: &DrillPlan<'_>,
    comparisons: &[Comparison],
    topic_deleted: bool,
) -> Result<(), Failure> {
    let agrees = all_agree(comparisons);
    let views = comparisons.iter().map(|one| ViewJson {
        r#type: "drill_view",
        cluster,
        run: one.scenario.name(),
        view: one.view.name(),
        expected: one.expected,
        observed: &one.observed,
        agrees: one.agrees(),
    });
    if console.format == Format::Json {
        console.json_lines(views)?;
        return console.json_lines([DrillJson { r#type: "drill", cluster, topic, agrees, topic_deleted }]);
    }
    let mut table = Table::new(&[Word("AGREES"), Word("RUN"), Word("VIEW"), Name("EXPECTED"), Name("OBSERVED")]);
    for ViewJson { run, view, expected, observed, agrees, .. } in views {
        let (tone, word) = if agrees { (Tone::Good, "yes") } else { (Tone::Bad, "NO") };
        table.row(tone, [word, run, view, expected, observed].map(String::from));
    }
    let ending = paragraph(&format!(
        "{} {topic} was {}.",
        if agrees { "Every view agrees." } else { "The views do NOT all agree." },
        if topic_deleted { "deleted" } else { "not deleted" }
    ));
    console.write(|out| write!(out, "\n{}\n{ending}", table.finish()))
}
