//! What a verdict leaves unexamined. A verdict gets pasted into tickets without the manual, so it carries this list.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::named_enum::named_enum;

named_enum! {
    /// The stable word for a gap. Stored by position: add new words at the end.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
    pub enum What {
        Offsets => "offsets",
        Records => "records",
        Progress => "progress",
        Ages => "ages",
        Timestamps => "timestamps",
        Deadlines => "deadlines",
        Hidden => "hidden",
        Skips => "skips",
        Settings => "settings",
        Replicas => "replicas",
        Period => "period",
        Deleted => "deleted",
        Headers => "headers",
        EarlierValues => "earlier_values",
        UpdatedKeys => "updated_keys",
        Order => "order",
        Topics => "topics",
        Groups => "groups",
        Allowed => "allowed",
        Receipts => "receipts",
        BeforeStart => "before_start",
        EventIds => "event_ids",
        Producers => "producers",
        Consumers => "consumers",
        Redeliveries => "redeliveries",
        Members => "members",
        Content => "content",
        Processing => "processing",
        Latency => "latency",
        Brokers => "brokers",
        State => "state",
        Keys => "keys",
        EarlierDecisions => "earlier_decisions",
        RejectedDecisions => "rejected_decisions",
        RepeatedDecisions => "repeated_decisions",
        TopicIds => "topic_ids",
        Raced => "raced",
        UnreadCopies => "unread_copies",
        DryRun => "dry_run",
        DecisionTimes => "decision_times",
        Rows => "rows",
        Columns => "columns",
        Exceptions => "exceptions",
        Failures => "failures",
        Superseded => "superseded",
        NewerRecords => "newer_records",
        Definitions => "definitions",
        Pending => "pending",
        Precision => "precision",
        Decisions => "decisions",
        Snapshot => "snapshot",
        Transforms => "transforms",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub what: What,
    pub detail: Cow<'static, str>,
    /// How many records, offsets or other things are left out, where that is known.
    pub count: Option<u64>,
    /// Set where the check needs what is left out, and the user did not choose to leave it out.
    pub blocks_pass: bool,
}

impl Gap {
    /// A gap that the user chose, or that the check does not set out to cover. The verdict may still pass.
    pub fn listed(what: What, detail: impl Into<Cow<'static, str>>) -> Self {
        Self { what, detail: detail.into(), count: None, blocks_pass: false }
    }

    /// A gap that keeps the verdict from passing. Its detail should say what would close it.
    pub fn blocking(what: What, detail: impl Into<Cow<'static, str>>) -> Self {
        Self { blocks_pass: true, ..Self::listed(what, detail) }
    }

    pub fn counting(self, count: u64) -> Self {
        Self { count: Some(count), ..self }
    }
}

/// The gap for so many things, unless there are none.
pub fn if_any(count: u64, gap: impl FnOnce() -> Gap) -> Option<Gap> {
    (count > 0).then(|| gap().counting(count))
}

/// The gaps of one verdict, each once, and those that block a pass first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage(Vec<Gap>);

impl Coverage {
    pub fn add(&mut self, gap: Gap) {
        if !self.0.contains(&gap) {
            // There are very many verdicts, and few have more than one gap.
            self.0.reserve_exact(1);
            self.0.insert(self.0.partition_point(|known| known.blocks_pass >= gap.blocks_pass), gap);
        }
    }

    pub fn gaps(&self) -> &[Gap] {
        &self.0
    }

    pub fn with(mut self, more: impl IntoIterator<Item = Gap>) -> Self {
        self.extend(more);
        self
    }

    pub fn allows_pass(&self) -> bool {
        self.problems().next().is_none()
    }

    /// The details of the gaps that block a pass.
    pub fn problems(&self) -> impl Iterator<Item = &str> {
        self.0.iter().take_while(|gap| gap.blocks_pass).map(|gap| &*gap.detail)
    }

    /// The gaps that do not block a pass.
    pub fn listed(&self) -> impl Iterator<Item = &Gap> {
        self.0.iter().filter(|gap| !gap.blocks_pass)
    }
}

impl Extend<Gap> for Coverage {
    fn extend<I: IntoIterator<Item = Gap>>(&mut self, gaps: I) {
        gaps.into_iter().for_each(|gap| self.add(gap));
    }
}

impl FromIterator<Gap> for Coverage {
    fn from_iter<I: IntoIterator<Item = Gap>>(gaps: I) -> Self {
        let mut coverage = Self::default();
        coverage.extend(gaps);
        coverage
    }
}
