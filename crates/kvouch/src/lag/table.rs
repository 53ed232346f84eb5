//! Lag as tables, worst first, with the reasons beneath.

use kvouch_core::lag::{AgeSource, PartitionReport, Status, TopicReport, Verdict};
use kvouch_core::words::{self, count, counted, figure};

use crate::alert::view::subject;
use crate::console::table::Column::{Figure, Name, Word};
use crate::console::table::{Table, Tone, brief, not_covered, or_dash, paragraph};

const MISSES_SHOWN: usize = 10;

pub fn render(reports: &[TopicReport], with_partitions: bool) -> String {
    if reports.is_empty() {
        return String::new();
    }
    let mut text = topics(reports);
    let reasons: String = reports.iter().filter(|report| needs_a_reason(report)).map(reason).collect();
    let legend = legend(reports);
    // Where a gap keeps a verdict from passing, the reason has said so. The legend tells of a missing deadline.
    let passing = reports.iter().filter(|report| report.verdict != Verdict::NoDeadline);
    let gaps = not_covered(passing.flat_map(|report| report.not_covered.listed()));
    for part in [legend, reasons + &gaps].iter().filter(|part| !part.is_empty()) {
        text = text + "\n" + part;
    }
    for report in reports.iter().filter(|report| with_partitions && !report.partitions.is_empty()) {
        let state = report.group_state.as_deref().unwrap_or("state unknown");
        let members =
            report.members.map(|members| format!(", {}", counted(members.into(), "member"))).unwrap_or_default();
        text =
            text + "\n" + &paragraph(&format!("{} ({state}{members})", name(report))) + &partitions(&report.partitions);
    }
    text
}

/// Counts the verdicts, as in "1 at risk, 2 ok".
pub fn tally(reports: &[TopicReport]) -> String {
    let runs = reports.chunk_by(|one, other| one.verdict == other.verdict);
    runs.map(|run| format!("{} {}", count(run.len() as u64), spaced(run[0].verdict.name())))
        .collect::<Vec<_>>()
        .join(", ")
}

fn topics(reports: &[TopicReport]) -> String {
    let mut table = Table::new(&[
        Word("VERDICT"),
        Name("GROUP"),
        Name("TOPIC"),
        Figure("MEMBERS"),
        Figure("LAG"),
        Figure("AGE"),
        Figure("IN/S"),
        Figure("OUT/S"),
        Figure("ETA"),
        Figure("LEFT"),
        Word("STATUS"),
    ]);
    for report in reports {
        let (tone, verdict) = match report.verdict {
            Verdict::Ok => (Tone::Good, "ok"),
            Verdict::NoDeadline => (Tone::Neutral, "-"),
            Verdict::Unknown => (Tone::Doubtful, "unknown"),
            Verdict::AtRisk => (Tone::Bad, "AT RISK"),
            Verdict::Violation => (Tone::Bad, "VIOLATION"),
        };
        let estimate = if is_estimate(report) { "~" } else { "" };
        table.row(
            tone,
            [
                verdict.into(),
                report.group_id.to_string(),
                or_dash(report.topic.as_deref(), String::from),
                or_dash(report.members, |members| count(members.into())),
                lag(report.total_lag, report.upper_bound, report.partial),
                or_dash(report.oldest_unread_age_seconds, |age| format!("{estimate}{}", brief(age))),
                or_dash(report.produced_per_second, figure),
                or_dash(report.consumed_per_second, figure),
                or_dash(report.drain_eta.seconds(), brief),
                or_dash(report.remaining_budget_seconds, brief),
                spaced(report.status.name()),
            ],
        );
    }
    table.finish()
}

fn partitions(reports: &[PartitionReport]) -> String {
    let mut table = Table::new(&[
        Figure("PARTITION"),
        Figure("COMMITTED"),
        Figure("END"),
        Figure("LAG"),
        Figure("AGE"),
        Figure("ETA"),
        Word("STATUS"),
        Name("OWNER"),
    ]);
    for report in reports {
        let owner = |owner: &kvouch_core::lag::Owner| {
            let host = owner.host.as_deref().map(|host| format!(" at {}", host.trim_start_matches('/')));
            format!("{}{}", owner.client_id.as_deref().unwrap_or(&owner.consumer_id), host.unwrap_or_default())
        };
        table.row(
            if report.at_risk == Some(true) { Tone::Bad } else { Tone::Neutral },
            [
                report.partition.to_string(),
                or_dash(report.committed, |offset| offset.to_string()),
                or_dash(report.high_watermark, |offset| offset.to_string()),
                lag(report.lag, report.upper_bound, false),
                or_dash(report.oldest_unread_age_seconds, |age| brief(age.into())),
                or_dash(report.drain_eta_seconds, |eta| brief(eta.into())),
                spaced(report.status.name()),
                or_dash(report.owner.as_deref(), owner),
            ],
        );
    }
    table.finish()
}

fn lag(lag: Option<u64>, upper_bound: bool, partial: bool) -> String {
    or_dash(lag, |lag| {
        format!("{}{}{}", if upper_bound { "≤" } else { "" }, count(lag), if partial { "+?" } else { "" })
    })
}

fn is_estimate(report: &TopicReport) -> bool {
    report.age_source.is_some_and(|source| source != AgeSource::Record)
}

/// Explains the marks that the table holds, and only those.
fn legend(reports: &[TopicReport]) -> String {
    let any = |test: fn(&TopicReport) -> bool| reports.iter().any(test);
    let entries = [
        (any(|report| report.upper_bound), "≤ is an upper bound."),
        (
            any(|report| report.partial && report.total_lag.is_some()),
            "+? leaves out partitions that could not be read.",
        ),
        (any(is_estimate), "~ is an estimate."),
        (
            any(|report| report.verdict == Verdict::NoDeadline && report.status != Status::Unsubscribed),
            "A group without a deadline gets no verdict: pass --sla 1h, or a --config with its SLA.",
        ),
        (
            any(|report| report.total_lag.is_some() && report.consumed_per_second.is_none()),
            "Rates and ETAs need --sample.",
        ),
        (
            any(|report| report.total_lag > Some(0) && report.oldest_unread_age_seconds.is_none()),
            "An age is missing where the first waiting record was not read, or has no usable timestamp.",
        ),
    ];
    let shown: Vec<&str> = entries.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect();
    if shown.is_empty() { String::new() } else { paragraph(&shown.join(" ")) }
}

fn needs_a_reason(report: &TopicReport) -> bool {
    report.verdict > Verdict::NoDeadline
        || report.records_without_deadline > Some(0)
        || matches!(report.status, Status::Blocked | Status::NeverCommitted | Status::Unsubscribed)
}

fn reason(report: &TopicReport) -> String {
    let mut text = paragraph(&format!("{}: {}", name(report), report.reason));
    for miss in report.misses.iter().take(MISSES_SHOWN) {
        text +=
            &format!("    {}: due {:.0}, late by {}\n", miss.range, miss.due, words::duration(miss.late_by_seconds));
    }
    if let Some(records @ 1..) = report.records_without_deadline {
        text += &format!("    no readable deadline in {}\n", counted(records, "waiting record"));
    }
    text
}

fn name(report: &TopicReport) -> String {
    subject(Some(&report.group_id), report.topic.as_deref())
}

fn spaced(name: &str) -> String {
    name.replace('_', " ")
}
