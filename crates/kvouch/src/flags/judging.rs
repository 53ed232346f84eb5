//! The flags that say which records are judged, and how findings weigh.

use clap::Args;
use kvouch_core::Timestamp;
use kvouch_core::finding::{Kind, Weights};
use kvouch_core::log::Period;
use kvouch_engine::Clock;

use super::time;
use crate::exit::Failure;

#[derive(Debug, Args)]
#[command(next_help_heading = "Judging")]
pub struct PeriodArgs {
    /// Only records stamped from then on: an instant such as 2026-03-01T00:00:00Z, or how long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::past)]
    since: Option<Timestamp>,
    /// Only records stamped up to then
    #[arg(long, value_name = "TIME", value_parser = time::past)]
    until: Option<Timestamp>,
}

const CLOCK_SKEW_SECONDS: f64 = 60.0;

impl PeriodArgs {
    pub fn period(&self) -> Result<Period, Failure> {
        match self.since.zip(self.until) {
            Some((since, until)) if since > until => {
                Err(Failure::bad_input(format!("--since {since} is after --until {until}")))
            }
            _ => {
                let latest_possible =
                    self.until.map(|until| until.max(Clock::default().now().plus(CLOCK_SKEW_SECONDS)));
                Ok(Period { since: self.since, until: self.until, latest_possible })
            }
        }
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Judging")]
pub struct WeightArgs {
    /// Only report these kinds of findings, such as duplicated,pending
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    allow: Vec<Kind>,
    /// Fail on these kinds too, such as pending or redelivered
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    deny: Vec<Kind>,
}

impl WeightArgs {
    /// The flags beat what the config says of a kind.
    pub fn over(&self, configured: Option<Weights>) -> Result<Weights, Failure> {
        if let Some(kind) = self.allow.iter().find(|kind| self.deny.contains(kind)) {
            return Err(Failure::bad_input(format!("{} is given to both --allow and --deny", kind.name())));
        }
        let mut weights = configured.unwrap_or_default();
        weights.deny.retain(|kind| !self.allow.contains(kind));
        weights.deny.extend(&self.deny);
        weights.allow.extend(&self.allow);
        Ok(weights)
    }
}
