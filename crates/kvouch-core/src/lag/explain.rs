//! The reason for a verdict, in plain words and figures.

use super::coverage::{UNPROVEN_WORK, turn_gap};
use super::forecast::{Limit, Urgency};
use super::group::{GroupTopic, PartitionResult};
use super::judgement::{Doubt, Judgement, Risk};
use super::{Cause, PartitionReport, Status, TopicReport, Verdict};
use crate::coverage::What;
use crate::words::{self, count, counted, duration};

pub(super) fn reason(report: &TopicReport, topic: &GroupTopic<'_>, judged: &[PartitionResult]) -> String {
    let writer = ReasonWriter { report, topic, judged };
    let mut parts = Vec::new();
    if topic.history.unsubscribed {
        parts.push("no member subscribes to this topic any more".to_owned());
    }
    if topic.abandoned {
        parts.push("name the topic with -t to have it judged".into());
    } else {
        let remedy = "if that is meant, delete the group's offsets on it";
        parts.extend((topic.history.unsubscribed && report.total_lag > Some(0)).then(|| remedy.into()));
        parts.extend(
            [writer.beyond_end(), writer.expired(), writer.forecast(), writer.hidden(), writer.misses()]
                .into_iter()
                .flatten(),
        );
    }
    parts.extend(unreadable(report));
    parts.extend(topic.history.unproven_at.filter(|_| report.cause.is_none()).map(|_| UNPROVEN_WORK.into()));
    parts.join("; ")
}

pub(super) fn unreadable(report: &TopicReport) -> Option<String> {
    let unknown = |partition: &&PartitionReport| partition.status == Status::Unknown;
    let why = report.partitions.iter().find(unknown)?.problem.as_deref().map(|why| format!(": {why}"));
    let ids: Vec<i32> = report.partitions.iter().filter(unknown).map(|partition| partition.partition).collect();
    Some(format!("the offsets of {} could not be read{}", words::partitions(&ids), why.unwrap_or_default()))
}

/// Names a waiting record whose deadline can't be read, if there is one.
pub(super) fn unreadable_deadline(topic: &GroupTopic<'_>, judged: &[PartitionResult]) -> Option<String> {
    topic.sample.partitions.iter().zip(judged).find_map(|(sample, judged)| {
        let offset = sample.deadlines.as_ref()?.unreadable_from(judged.reading.backlog()?.position)?;
        let (field, partition) = (topic.context.policy.deadline_field.as_ref()?, sample.partition);
        Some(format!(
            "the deadline at {field} can't be read in offset {offset} of partition {partition}: it must have that exact \
             name, and be an instant with its zone or an epoch number, and a record without it needs a timestamp in milliseconds"
        ))
    })
}

pub(super) fn field_never_seen(topic: &GroupTopic<'_>) -> Option<String> {
    let field = topic.context.policy.deadline_field.as_ref().filter(|_| !topic.context.has_shown_field)?;
    Some(format!("no record that was read has a deadline at {field}: check that name"))
}

struct ReasonWriter<'a> {
    report: &'a TopicReport,
    topic: &'a GroupTopic<'a>,
    judged: &'a [PartitionResult],
}

/// Some of a topic's partitions, summed up for use in a sentence.
struct PartitionSubset<'a> {
    name: String,
    lag: u64,
    worst: &'a Judgement,
}

impl<'a> ReasonWriter<'a> {
    /// The partitions that pass `test`. The worst is the most urgent or, among equals, the one idle for longest.
    fn subset(&self, test: impl Fn(&PartitionReport, &Judgement) -> bool) -> Option<PartitionSubset<'a>> {
        let pairs = self.report.partitions.iter().zip(self.judged.iter().map(|judged| &judged.judgement));
        let chosen: Vec<_> = pairs.filter(|(partition, judgement)| test(partition, judgement)).collect();
        let pressure =
            |judgement: &Judgement| judgement.urgency.map_or((0.0, 0.0), |urgency| (urgency.ratio, -urgency.has));
        let rank = |judgement: &Judgement| (pressure(judgement), judgement.idle_seconds);
        let worst =
            chosen.iter().map(|pair| pair.1).reduce(|one, other| if rank(other) > rank(one) { other } else { one })?;
        let ids: Vec<i32> = chosen.iter().map(|pair| pair.0.partition).collect();
        let lag = chosen.iter().filter_map(|pair| pair.0.lag).fold(0, u64::saturating_add);
        Some(PartitionSubset { name: words::partitions(&ids), lag, worst })
    }

    fn beyond_end(&self) -> Option<String> {
        let first = self.report.partitions.iter().find(|partition| partition.status == Status::BeyondEnd)?;
        let subset = self.subset(|partition, _| partition.status == Status::BeyondEnd)?;
        Some(format!(
            "the commit on {} is beyond the end of the log ({} against {}), so records will be skipped or read again",
            subset.name, first.committed?, first.high_watermark?
        ))
    }

    fn expired(&self) -> Option<String> {
        let subset = self.subset(|partition, _| partition.status == Status::Expired)?;
        let doubt = if self.report.verdict == Verdict::Violation {
            ""
        } else {
            ", though a single offset may be only a transaction's marker"
        };
        Some(format!("{} expired unread on {}{doubt}", counted(self.report.expired?, "offset"), subset.name))
    }

    fn hidden(&self) -> Option<String> {
        let why = &self.topic.sample.partitions.iter().find_map(|partition| partition.hidden.as_ref())?.why;
        let subset = self.subset(|_, judgement| judgement.hidden_seconds.is_some())?;
        let since = subset
            .worst
            .hidden_seconds
            .filter(|seconds| *seconds > 0.0)
            .map(|seconds| format!(" for at least {}", duration(seconds)));
        let records = counted(self.report.hidden, "written record");
        Some(format!("{records} hidden from consumers on {}{}: {why}", subset.name, since.unwrap_or_default()))
    }

    fn misses(&self) -> Option<String> {
        let worst = self.report.misses.first()?;
        Some(format!(
            "{} will miss the deadline, worst {} by {}{}",
            counted(self.report.records_missing_deadline?, "record"),
            worst.range,
            if self.report.drain_eta.seconds().is_some() { "" } else { "at least " },
            duration(worst.late_by_seconds)
        ))
    }

    fn forecast(&self) -> Option<String> {
        if let Some(cause) = self.report.cause {
            return self.at_risk(cause);
        }
        if self.report.total_lag? == 0 {
            let is_all_there_is = !self.report.partial && self.report.verdict == Verdict::Ok;
            let markers = self.report.partitions.iter().any(|partition| partition.offset_lag() > Some(0));
            let text =
                if markers { "nothing waits but transaction markers or aborted records" } else { "nothing waits" };
            return is_all_there_is.then(|| text.into());
        }
        let doubts = self.judged.iter().filter_map(|judged| match judged.judgement.risk {
            Risk::Unknown(doubt) if doubt < Doubt::Hidden => Some(doubt),
            _ => None,
        });
        let has_deadline = self.topic.context.policy.has_deadline();
        let needs = self.report.drain_eta.seconds().map(|seconds| format!("needs {}", duration(seconds)));
        let forecast = match doubts.max() {
            Some(doubt @ (Doubt::NeverCommitted | Doubt::OpenTransaction)) => return self.doubt(doubt),
            Some(doubt) if has_deadline => self.doubt(doubt),
            _ if let Some(gap) = turn_gap(self.topic, self.judged).filter(|gap| gap.blocks_pass) => {
                Some(gap.detail.to_string())
            }
            _ if has_deadline => {
                let urgency =
                    self.subset(|_, judgement| judgement.urgency.is_some()).and_then(|subset| subset.worst.urgency);
                urgency.map(needs_and_has).or(needs)
            }
            _ => Some(
                needs.map_or_else(|| "no deadline was given".into(), |needs| format!("{needs}; no deadline was given")),
            ),
        };
        let held = self.subset(|partition, _| partition.status == Status::Blocked).map(|subset| held(&subset));
        Some(held.into_iter().chain(forecast).collect::<Vec<_>>().join("; "))
    }

    fn at_risk(&self, cause: Cause) -> Option<String> {
        let subset =
            self.subset(|_, judgement| matches!(judgement.risk, Risk::Real { cause: its, .. } if its == cause))?;
        let (idle, urgency) = (duration(subset.worst.idle_seconds), subset.worst.urgency);
        let time_left = self.time_left(urgency).map(|left| format!("; {left}")).unwrap_or_default();
        Some(match cause {
            Cause::Stalled => {
                let members = if self.report.members == Some(0) { ", and the group has no members" } else { "" };
                format!(
                    "no progress on {} for {idle} with {} waiting{members}{time_left}",
                    subset.name,
                    count(subset.lag)
                )
            }
            Cause::Hidden => return None,
            Cause::Blocked => format!("{}, not by the consumer{time_left}", held(&subset)),
            _ if urgency?.has <= 0.0 => format!("{} waiting on {}{time_left}", count(subset.lag), subset.name),
            _ => format!("{} (worst record on {})", self.shortfall(urgency?), subset.name),
        })
    }

    /// The deadline is that of the oldest record, as in the report's own figure.
    fn time_left(&self, urgency: Option<Urgency>) -> Option<String> {
        let is_retention = urgency?.limit == Limit::Retention;
        let to_retention = self.report.retention_eta_seconds.unwrap_or(urgency?.has);
        match self.report.remaining_budget_seconds.filter(|left| !is_retention || *left <= to_retention) {
            Some(left) if left > 0.0 => Some(format!("the deadline is in {}", duration(left))),
            Some(left) => Some(format!("the deadline passed {} ago", duration(left.abs()))),
            None if !is_retention => (urgency?.has <= 0.0).then(|| "the deadline has passed".into()),
            None if to_retention > 0.0 => {
                Some(format!("retention may delete unread records in {}", duration(to_retention)))
            }
            None => Some("retention may delete unread records at any moment".into()),
        }
    }

    fn shortfall(&self, urgency: Urgency) -> String {
        let policy = self.topic.context.policy;
        let (needs, has) = (duration(urgency.needs), duration(urgency.has));
        let figures = needs_and_has(urgency);
        let headroom = duration(policy.min_headroom.as_secs_f64());
        if urgency.needs > urgency.has {
            let factor = words::figure((urgency.needs / urgency.has * 10.0).ceil() / 10.0);
            format!("{figures}; {factor} times the rate would make it")
        } else if urgency.needs > urgency.has * policy.safety {
            format!("{figures}, and should need no more than {:.0}% of that", policy.safety * 100.0)
        } else if urgency.needs > 0.0 {
            format!("needs {needs}, has {has}, which leaves less than the headroom of {headroom}")
        } else {
            format!("has {has}, which is less than the headroom of {headroom}")
        }
    }

    fn doubt(&self, doubt: Doubt) -> Option<String> {
        let subset = self.subset(|_, judgement| judgement.risk == Risk::Unknown(doubt))?;
        let (name, worst) = (&subset.name, subset.worst);
        let look = duration(worst.stall_seconds);
        Some(match doubt {
            Doubt::MayBeMarkers => format!(
                "{} on {name} could not be read, and may hold only transaction markers or aborted records",
                counted(subset.lag, "offset")
            ),
            Doubt::NeverCommitted => {
                format!(
                    "never committed on {name}: up to {} waiting, depending on auto.offset.reset",
                    count(subset.lag)
                )
            }
            Doubt::RateUnknown => {
                format!("too few commits seen on {name} to know the rate; watching for {look} would tell")
            }
            Doubt::AgeUnknown => {
                let stamps = self.report.not_covered.gaps().iter().find(|gap| gap.what == What::Timestamps);
                let why = stamps.map(|gap| format!(": {}", gap.detail)).unwrap_or_default();
                format!("the ages of the records on {name} are not known well enough{why}")
            }
            Doubt::MayBeOlder => {
                format!("timestamps are out of order on this topic, and not all that waits on {name} has been read")
            }
            Doubt::DeadlineUnreadable => return unreadable_deadline(self.topic, self.judged),
            Doubt::Rewinding => format!("the commit on {name} keeps going back"),
            Doubt::NoMembers => {
                format!("the group's last member has left, with {} waiting on {name}", count(subset.lag))
            }
            Doubt::DeadlinesUnread => {
                let index = self.judged.iter().position(|judged| judged.judgement.risk == Risk::Unknown(doubt))?;
                let why =
                    self.report.partitions[index].problem.as_deref().unwrap_or("the scan has not reached the end");
                format!("not all deadlines on {name} have been read: {why}")
            }
            Doubt::NoDeadlineInRecord => {
                format!("records on {name} carry no deadline, and there is no SLA to fall back on")
            }
            Doubt::FieldNeverSeen => field_never_seen(self.topic)?,
            Doubt::NearSizeLimit => format!("the backlog on {name} is nearly as large as retention.bytes allows"),
            Doubt::NoProgressYet if worst.idle_seconds > 0.0 => {
                format!(
                    "no progress on {name} in {}; watching for {look} would show a stall",
                    duration(worst.idle_seconds)
                )
            }
            Doubt::NoProgressYet => format!("no progress seen yet on {name}; watching for {look} would show a stall"),
            Doubt::OpenTransaction => format!("{}, not by the consumer", held(&subset)),
            Doubt::Hidden | Doubt::Unreadable => return None,
        })
    }
}

fn needs_and_has(urgency: Urgency) -> String {
    let before = if urgency.limit == Limit::Retention { " before retention deletes unread records" } else { "" };
    format!("needs {}, has {}{before}", duration(urgency.needs), duration(urgency.has))
}

fn held(subset: &PartitionSubset<'_>) -> String {
    let idle = subset.worst.idle_seconds;
    let since = if idle > 0.0 { format!(" for {}", duration(idle)) } else { String::new() };
    format!("{} held on {} by an open transaction{since}", count(subset.lag), subset.name)
}
