//! The flags that limit which records are read.

use std::num::NonZeroU64;

use clap::Args;
use kvouch_core::lag::Policies;
use kvouch_engine::lag::LagOptions;
use kvouch_engine::recovery::Query;
use kvouch_kafka::{ReadLimits, Scope};

use crate::exit::Failure;

#[derive(Debug, Args)]
#[command(next_help_heading = "Reading records")]
pub struct ReadingArgs {
    /// Read no record at all; ages are then estimates
    #[arg(long, env = "KVOUCH_METADATA_ONLY")]
    metadata_only: bool,
    /// The most that one sweep may fetch to find ages, such as 500KiB or 1GiB
    #[arg(long, env = "KVOUCH_AGE_BUDGET", value_name = "SIZE", default_value = "64MiB", value_parser = parse_size)]
    age_budget: usize,
    /// Also read from tiered storage, which may be slow and cost money
    #[arg(long, env = "KVOUCH_READ_TIERED")]
    read_tiered: bool,
}

impl ReadingArgs {
    pub fn options(
        &self,
        scope: Scope,
        mut policies: Policies,
        deadline_queries: Vec<(usize, Query)>,
    ) -> Result<LagOptions, Failure> {
        if self.metadata_only && policies.all().any(|policy| policy.deadline_field.is_some()) {
            return Err(Failure::bad_input("a deadline field is read from records, and --metadata-only forbids that"));
        }
        for (rule, _) in &deadline_queries {
            policies.rules[*rule].policy.open_deadline = Some(Err("it has not been asked yet".into()));
        }
        let limits = ReadLimits { bytes_per_sweep: self.age_budget, tiered: self.read_tiered };
        Ok(LagOptions { scope, policies, metadata_only: self.metadata_only, limits, deadline_queries, once: false })
    }
}

fn parse_size(text: &str) -> Result<usize, String> {
    let size = text.trim().parse::<bytesize::ByteSize>().ok().and_then(|size| isize::try_from(size.as_u64()).ok());
    size.map(isize::unsigned_abs).ok_or_else(|| format!("{text:?} is not a size: write it as in 500KiB, 64MiB or 1GB"))
}

pub fn parse_rate(text: &str) -> Result<NonZeroU64, String> {
    let bytes = parse_size(text.trim().trim_end_matches("/s"))?;
    NonZeroU64::new(bytes as u64)
        .filter(|bytes| bytes.get() >= 10_000)
        .ok_or_else(|| "the rate must be at least 10KB".into())
}
