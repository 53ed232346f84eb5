//! A topic and its copy, written record by record, and `kvouch diff` on them.

use std::fmt::Display;
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use kvouch_testbed::{Cluster, Produce, Record, Topic};
use serde_json::Value;

use super::{kvouch, run, shared};

/// Shows that `A` is a mirror's alias.
static MIRROR_MAKERS_TOPIC: LazyLock<()> = LazyLock::new(|| {
    shared().driver().create_topic(Topic::new("A.checkpoints.internal", 1)).expect("the topic can be created");
});

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

pub struct Copies {
    pub cluster: &'static Cluster,
    pub source: String,
    pub target: String,
    /// The timestamp of event 0. Each later one is five seconds younger.
    pub first_ms: i64,
}

impl Copies {
    /// One partition each, on the shared broker. The events are a day old.
    pub fn new(name: &str) -> Result<Self> {
        Self::shaped(name, |source| Topic::new(source, 1), |target| Topic::new(target, 1))
    }

    pub fn shaped(name: &str, source: impl Fn(&str) -> Topic, target: impl Fn(&str) -> Topic) -> Result<Self> {
        LazyLock::force(&MIRROR_MAKERS_TOPIC);
        let copies = Self {
            cluster: shared(),
            source: name.into(),
            target: format!("A.{name}"),
            first_ms: now_ms() - 86_400_000,
        };
        copies.cluster.driver().create_topics(&[source(&copies.source), target(&copies.target)])?;
        Ok(copies)
    }

    pub fn event(&self, id: i64) -> Record {
        let (key, value) = (Some(format!("key-{id}")), Some(format!(r#"{{"id":{id},"note":"top secret"}}"#)));
        Record { key, value, headers: Vec::new(), timestamp_ms: Some(self.first_ms + id * 5000) }
    }

    pub fn events(&self, topic: &str, ids: impl IntoIterator<Item = i64>) -> Produce {
        Produce::to(topic).records(ids.into_iter().map(|id| self.event(id)).collect())
    }

    pub fn write(&self, ids: impl IntoIterator<Item = i64>) -> Result<()> {
        self.cluster.driver().produce(self.events(&self.source, ids))
    }

    pub fn copy(&self, ids: impl IntoIterator<Item = i64>) -> Result<()> {
        self.cluster.driver().produce(self.events(&self.target, ids))
    }

    /// The target is found by its name.
    pub fn diff(&self, flags: &str) -> Result<Diff> {
        diff(self.cluster.bootstrap(), &format!("--topic {} {flags}", self.source))
    }
}

#[derive(Debug)]
pub struct Diff {
    pub code: i32,
    pub findings: Vec<Value>,
    pub summary: Value,
}

/// `kvouch diff -o json`. `flags` are split at spaces.
pub fn diff(bootstrap: impl Display, flags: &str) -> Result<Diff> {
    let run = run(kvouch().args(["diff", "-o", "json", "-b", &bootstrap.to_string()]).args(flags.split_whitespace()))?;
    assert!(!run.stdout.contains("secret") && !run.stdout.contains("key-"), "a payload has left the process");
    let mut findings = run.objects()?;
    let summary = findings.pop().filter(|last| last["type"] == "summary").context("there is no summary")?;
    Ok(Diff { code: run.code, findings, summary })
}

/// "missing source 0:3-5", with a cause where there is one.
pub fn brief(finding: &Value) -> String {
    let text = |key: &str| finding[key].as_str().unwrap_or_default();
    let range = format!("{}:{}-{}", finding["partition"], finding["from"], finding["to"]);
    [text("kind"), text("side"), &range, text("cause")].join(" ").trim_end().into()
}

impl Diff {
    #[track_caller]
    pub fn expect(&self, code: i32, findings: &[&str]) -> &Self {
        assert_eq!(self.findings.iter().map(brief).collect::<Vec<_>>(), findings);
        let verdict = ["equal", "different", "", "inconclusive"][code as usize];
        assert_eq!((self.code, self.summary["verdict"].as_str()), (code, Some(verdict)));
        for kind in
            ["missing", "duplicated", "unexpected", "altered", "reordered", "expired", "skipped", "pending", "unknown"]
        {
            let counts = self.findings.iter().filter(|one| one["kind"] == kind).filter_map(|one| one["count"].as_u64());
            assert_eq!(self.summary[kind], counts.sum::<u64>(), "the summary's count of {kind}");
        }
        self
    }

    pub fn records(&self) -> [u64; 2] {
        ["source_records", "target_records"].map(|key| self.summary[key].as_u64().unwrap_or(u64::MAX))
    }

    pub fn gaps(&self) -> Vec<String> {
        super::gaps(self.summary["not_covered"].as_array().into_iter().flatten())
    }

    pub fn topic(&self) -> &Value {
        &self.summary["topics"][0]
    }
}
