//! The objects in a verdict's `not_covered`.

use std::borrow::Cow;

use kvouch_core::coverage::{Coverage, Gap};
use schemars::JsonSchema;
use serde::Serialize;

/// Something that a verdict leaves unexamined.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Gap")]
pub struct GapJson {
    /// A stable word for the kind of gap.
    what: &'static str,
    /// The same in words, which may change.
    detail: Cow<'static, str>,
    /// How many records, offsets or other things are left out, where that is known.
    count: Option<u64>,
    /// True if this gap keeps the verdict from passing.
    blocks_pass: bool,
}

pub fn not_covered(coverage: &Coverage) -> Vec<GapJson> {
    coverage.gaps().iter().map(json).collect()
}

fn json(gap: &Gap) -> GapJson {
    GapJson { what: gap.what.name(), detail: gap.detail.clone(), count: gap.count, blocks_pass: gap.blocks_pass }
}
