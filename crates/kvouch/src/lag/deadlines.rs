//! The flags that say what "in time" means.

use std::time::Duration;

use clap::Args;
use jiff::tz::TimeZone;
use kvouch_core::Timestamp;
use kvouch_core::alert::Severity;
use kvouch_core::field::Field;
use kvouch_core::lag::{CountFrom, Policies, Policy, Rule};
use kvouch_core::span::{CalendarSpan, parse_duration, parse_positive_duration, parse_zone};
use kvouch_kafka::Scope;

use super::config::Slas;
use crate::config::{BaseConfig, FromText, Share};
use crate::exit::Failure;
use crate::flags::time;

#[derive(Debug, Args)]
#[command(next_help_heading = "Deadlines")]
pub struct DeadlineArgs {
    /// Each record is due this long after its timestamp: 90s, 72h, 30d, "1 month"
    #[arg(long, env = "KVOUCH_SLA", value_name = "DURATION")]
    sla: Option<CalendarSpan>,
    /// What --sla counts from; arrival is for topics that are stamped with event time [default: timestamp]
    #[arg(long, env = "KVOUCH_COUNT_FROM", value_name = "timestamp|arrival", value_parser = CountFrom::from_text)]
    count_from: Option<CountFrom>,
    /// All that waits is due by then: an instant such as 2026-03-02T18:00:00Z, or how long from now, such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::future)]
    pub deadline: Option<Timestamp>,
    /// Where each record says when it is due: key, header:NAME or value:/json/pointer
    #[arg(long, env = "KVOUCH_DEADLINE_FIELD", value_name = "FIELD")]
    deadline_field: Option<Field>,
    /// The zone in which the days and months of --sla are counted [default: UTC]
    #[arg(long, env = "KVOUCH_TIME_ZONE", value_name = "ZONE", value_parser = parse_zone)]
    time_zone: Option<TimeZone>,
    /// A record is at risk if it needs more than this share of its time left [default: 0.75]
    #[arg(long, env = "KVOUCH_SAFETY", value_name = "SHARE", value_parser = Share::from_text)]
    safety: Option<Share>,
    /// A record is at risk if it would be done this close to its deadline
    #[arg(long, env = "KVOUCH_MIN_HEADROOM", value_name = "DURATION", value_parser = parse_duration)]
    min_headroom: Option<Duration>,
    /// Work that waits this long with no commit is stalled [default: 5m, or longer for a scheduled job]
    #[arg(long, env = "KVOUCH_STALL_AFTER", value_name = "DURATION", value_parser = parse_positive_duration)]
    pub stall_after: Option<Duration>,
    /// Whether a stall is a page, or a ticket until it threatens the deadline [default: page]
    #[arg(long, env = "KVOUCH_STALL_SEVERITY", value_name = "page|ticket", value_parser = Severity::from_text)]
    stall_severity: Option<Severity>,
}

impl DeadlineArgs {
    /// The config's SLAs for a cluster, and a policy for the groups that match none. What a flag sets holds for all.
    pub fn policies(&self, slas: &Slas, config: &BaseConfig, cluster: &str, scope: &Scope) -> Policies {
        let rules = slas
            .rules(config, cluster)
            .into_iter()
            .map(|(rule, zone)| Rule { policy: self.overrule(rule.policy, zone), ..rule });
        Policies {
            rules: rules.collect(),
            fallback: self.overrule(Policy::default(), None),
            groups: scope.groups.clone(),
            topics: scope.topics.clone(),
        }
    }

    /// For a server, where such a flag is probably meant for the groups that have no SLA, and nobody reads the result.
    pub fn refuse_if_looser(&self, slas: &Slas, config: &BaseConfig, cluster: &str) -> Result<(), Failure> {
        let Some(flag) = self.looser_flag(slas, config, cluster) else { return Ok(()) };
        Err(Failure::bad_input(format!(
            "{flag}, or its variable, would replace a stricter value in the config's `slas`"
        ))
        .hint("remove it, and give the other groups its value in a last SLA without `group` and `topic`"))
    }

    pub fn looser_flag(&self, slas: &Slas, config: &BaseConfig, cluster: &str) -> Option<&'static str> {
        for (Rule { policy, .. }, _) in slas.rules(config, cluster) {
            let (flagged, usual) = (self.overrule(policy.clone(), None), Policy::default());
            let due = |policy: &Policy| {
                policy.within.clone().map(|within| within.in_zone(TimeZone::UTC).after(Timestamp::EPOCH))
            };
            let flags = [
                ("--deadline", policy.deadline.is_some() && flagged.deadline > policy.deadline),
                ("--sla", policy.within.is_some() && due(&flagged) > due(&policy)),
                ("--stall-after", policy.stall_after.is_some() && flagged.stall_after > policy.stall_after),
                ("--safety", policy.safety != usual.safety && flagged.safety > policy.safety),
                ("--min-headroom", flagged.min_headroom < policy.min_headroom),
                ("--stall-severity", slas.asks_for_stall_pages() && flagged.stall_severity < policy.stall_severity),
            ];
            if let Some((flag, _)) = flags.into_iter().find(|(_, is_looser)| *is_looser) {
                return Some(flag);
            }
        }
        None
    }

    fn overrule(&self, policy: Policy, zone: Option<TimeZone>) -> Policy {
        // --deadline beats KVOUCH_SLA. Neither flag lifts what the config sets under the other key.
        let within = self.sla.clone().filter(|_| self.deadline.is_none()).or(policy.within);
        Policy {
            within: within.map(|within| within.in_zone(self.time_zone.clone().or(zone).unwrap_or(TimeZone::UTC))),
            count_from: self.count_from.unwrap_or(policy.count_from),
            deadline: self.deadline.or(policy.deadline),
            deadline_field: self.deadline_field.clone().or(policy.deadline_field),
            open_deadline: None,
            is_exempt: policy.is_exempt,
            safety: self.safety.map_or(policy.safety, |share| share.0),
            min_headroom: self.min_headroom.unwrap_or(policy.min_headroom),
            stall_after: self.stall_after.or(policy.stall_after),
            stall_severity: self.stall_severity.unwrap_or(policy.stall_severity),
        }
    }
}
