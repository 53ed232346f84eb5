//! The JSON of `kvouch audit`, as a user's script would read it.

use std::process::Command;

use anyhow::{Context, Result};
use kvouch_testbed::Seen;
use serde_json::Value;

use crate::harness::{brief, run};

const KINDS: [&str; 9] =
    ["lost", "skipped", "expired", "late", "altered", "duplicated", "redelivered", "pending", "unknown"];

#[derive(Debug)]
pub struct Audit {
    pub code: i32,
    pub windows: Vec<Value>,
    pub findings: Vec<Value>,
    pub summary: Value,
}

impl Audit {
    pub fn of(command: &mut Command) -> Result<Self> {
        let run = run(command.args(["-o", "json"]))?;
        assert!(!run.stdout.contains("secret") && !run.stdout.contains("key-"), "a payload has left the process");
        let mut objects = run.objects()?;
        let summary = objects.pop().filter(|last| last["type"] == "summary").context("there is no summary")?;
        let (windows, findings) = objects.into_iter().partition(|object| object["type"] == "window");
        Ok(Self { code: run.code, windows, findings, summary })
    }

    /// Findings are written as "skipped 0:3-5 jumped".
    #[track_caller]
    pub fn expect(&self, code: i32, findings: &[&str]) -> &Self {
        let words = |finding| brief(finding).split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(self.findings.iter().map(words).collect::<Vec<_>>(), findings);
        self.expect_verdict(code)
    }

    #[track_caller]
    pub fn expect_verdict(&self, code: i32) -> &Self {
        let verdict = ["delivered", "violated", "", "inconclusive"][code as usize];
        assert_eq!((self.code, self.summary["verdict"].as_str()), (code, Some(verdict)));
        for kind in KINDS {
            let counts = self.findings.iter().filter(|one| one["kind"] == kind).filter_map(|one| one["count"].as_u64());
            assert_eq!(self.summary[kind], counts.sum::<u64>(), "the summary's count of {kind}");
        }
        self
    }

    /// How many records were produced, logged and consumed.
    pub fn totals(&self) -> [Option<usize>; 3] {
        ["produced", "logged", "consumed"].map(|key| self.summary[key].as_u64().map(|count| count as usize))
    }

    /// Whether any finding's range holds this record.
    pub fn names(&self, record: &Seen) -> bool {
        self.findings.iter().any(|one| {
            one["partition"] == record.partition
                && (one["from"].as_i64()..=one["to"].as_i64()).contains(&Some(record.offset))
        })
    }

    #[track_caller]
    pub fn client(&self, id: &str) -> &Value {
        let found = self.summary["clients"].as_array().into_iter().flatten().find(|one| one["client_id"] == id);
        found.unwrap_or_else(|| panic!("the client {id} is not reported"))
    }

    pub fn gaps(&self) -> Vec<String> {
        crate::harness::gaps(self.summary["not_covered"].as_array().into_iter().flatten())
    }

    pub fn cannot_know(&self, word: &str) -> bool {
        self.summary["cannot_know"].to_string().contains(word)
    }
}

/// "0:3-5", for records of one partition in the order of their offsets.
pub fn span(records: &[Seen]) -> String {
    format!("{}:{}-{}", records[0].partition, records[0].offset, records[records.len() - 1].offset)
}
