//! The flags that say what "in time" means.

use std::time::Duration;

use clap::Args;
use jiff::tz::TimeZone;
use kvouch_core::Timestamp;
use kvouch_core::lag::{Policies, Policy};
use kvouch_core::pattern::Selection;
use kvouch_core::span::{CalendarSpan, parse_duration, parse_positive_duration, parse_zone};

#[derive(Debug, Args)]
#[command(next_help_heading = "Deadlines")]
pub struct DeadlineArgs {
    /// Each record is due this long after its timestamp: 90s, 72h, 30d, "1 month"
    #[arg(long, env = "KVOUCH_SLA", value_name = "DURATION")]
    sla: Option<CalendarSpan>,
    /// All that waits is due by this instant, such as 2026-03-02T18:00:00Z
    #[arg(long, value_name = "INSTANT")]
    deadline: Option<Timestamp>,
    /// The zone in which the days and months of --sla are counted [default: UTC]
    #[arg(long, env = "KVOUCH_TIME_ZONE", value_name = "ZONE", value_parser = parse_zone)]
    time_zone: Option<TimeZone>,
    /// A record is at risk if it needs more than this share of its time left [default: 0.75]
    #[arg(long, env = "KVOUCH_SAFETY", value_name = "SHARE", value_parser = parse_safety)]
    safety: Option<f64>,
    /// A record is at risk if it would be done this close to its deadline
    #[arg(long, env = "KVOUCH_MIN_HEADROOM", value_name = "DURATION", value_parser = parse_duration)]
    min_headroom: Option<Duration>,
    /// Work that waits this long with no commit is stalled [default: 5m, or longer for a group with a longer rhythm]
    #[arg(long, env = "KVOUCH_STALL_AFTER", value_name = "DURATION", value_parser = parse_positive_duration)]
    stall_after: Option<Duration>,
}

impl DeadlineArgs {
    pub fn policies(&self, topics: Selection) -> Policies {
        let usual = Policy::default();
        let fallback = Policy {
            within: self.sla.clone().map(|sla| sla.in_zone(self.time_zone.clone().unwrap_or(TimeZone::UTC))),
            deadline: self.deadline,
            safety: self.safety.unwrap_or(usual.safety),
            min_headroom: self.min_headroom.unwrap_or(usual.min_headroom),
            stall_after: self.stall_after,
            ..usual
        };
        Policies { rules: Vec::new(), fallback, topics }
    }
}

fn parse_safety(text: &str) -> Result<f64, String> {
    let share = text.trim().parse().ok().filter(|share| *share > 0.0 && *share <= 1.0);
    share.ok_or_else(|| format!("{text:?} is not a share: write a number above 0 and at most 1, as in 0.75"))
}
