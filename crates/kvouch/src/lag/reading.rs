//! The flags that limit which records are read.

use std::sync::Arc;

use clap::Args;
use kvouch_core::lag::{CountFrom, Policies};
use kvouch_engine::lag::LagOptions;
use kvouch_kafka::{ReadLimits, Scope};
use kvouch_sources::{Decoder, Query};

use crate::exit::Failure;
use crate::flags::size::parse_size;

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
        decoder: Arc<Decoder>,
    ) -> Result<LagOptions, Failure> {
        if self.metadata_only && policies.all().any(|policy| policy.deadline_field.is_some()) {
            return Err(Failure::bad_input("a deadline field is read from records, and --metadata-only forbids that"));
        }
        if policies.all().any(|policy| policy.deadline_field.is_some() && policy.count_from == CountFrom::Arrival) {
            return Err(Failure::bad_input(
                "with a deadline field, the SLA counts from timestamps and not from arrival",
            ));
        }
        for (rule, _) in &deadline_queries {
            policies.rules[*rule].policy.open_deadline = Some(Err("it has not been asked yet".into()));
        }
        let limits = ReadLimits { bytes_per_sweep: self.age_budget, tiered: self.read_tiered };
        Ok(LagOptions {
            scope,
            policies,
            metadata_only: self.metadata_only,
            limits,
            decoder,
            deadline_queries,
            once: false,
        })
    }
}
