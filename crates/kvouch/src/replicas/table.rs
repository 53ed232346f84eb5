//! Replicas as tables: the partitions that need attention, why, and a line for each broker.

use std::collections::BTreeMap;

use kvouch_core::replicas::{Delay, LogReport, ReplicaReport, TransactionState, Verdict};
use kvouch_core::words::{count, counted};

use crate::console::table::Column::{Figure, Name, Word};
use crate::console::table::{Table, Tone, brief, not_covered, or_dash, paragraph};
use crate::display::printable;

/// A dead broker gives thousands of partitions the same problem.
const ROWS_SHOWN: usize = 50;
const REASONS_SHOWN: usize = 10;

pub fn render(reports: &[LogReport], all: bool) -> String {
    if reports.is_empty() {
        return String::new();
    }
    let ailing = reports.iter().filter(|report| report.verdict != Verdict::Ok).count();
    let shown = &reports[..if all { reports.len() } else { ailing.min(ROWS_SHOWN) }];
    let mut text = if shown.is_empty() { String::new() } else { partitions(shown) + "\n" };
    let reasons: String = shown.iter().filter_map(reason).take(if all { usize::MAX } else { REASONS_SHOWN }).collect();
    if !reasons.is_empty() {
        text = text + &reasons + "\n";
    }
    let total = counted(reports.len() as u64, "partition");
    let summary = match ailing {
        0 => format!("Nothing needs attention on {total}."),
        _ if all || ailing <= REASONS_SHOWN => format!("Attention is needed on {} of {total}.", count(ailing as u64)),
        _ => format!("Attention is needed on {} of {total}; --all shows each, with its reason.", count(ailing as u64)),
    };
    text + &brokers(reports)
        + "\n"
        + &paragraph(&summary)
        + &not_covered(reports.iter().flat_map(|report| report.not_covered.listed()))
}

fn partitions(reports: &[LogReport]) -> String {
    let mut table = Table::new(&[
        Word("STATUS"),
        Name("PARTITION"),
        Figure("START"),
        Figure("STABLE"),
        Figure("VISIBLE"),
        Figure("END"),
        Figure("HIDDEN"),
        Figure("FOR"),
        Name("REPLICAS"),
    ]);
    for report in reports {
        let tone = match report.verdict {
            Verdict::Ok => Tone::Good,
            Verdict::Warning | Verdict::Unknown => Tone::Doubtful,
            Verdict::Violation => Tone::Bad,
        };
        let offsets = [report.log_start, report.last_stable, report.high_watermark, report.log_end];
        let hidden = report.unreplicated.zip(report.in_open_transactions).map(|(one, other)| one + other);
        let replicas: Vec<String> = report.replicas.iter().map(|one| replica(one, report.leader)).collect();
        let cells =
            [report.status.name().replace('_', " "), format!("{}/{}", report.topic, report.partition)].into_iter();
        let cells = cells.chain(offsets.map(|offset| or_dash(offset, |offset| offset.to_string())));
        table.row(tone, cells.chain([or_dash(hidden, count), or_dash(hidden_for(report), delay), replicas.join(" ")]));
    }
    table.finish() + &paragraph("Replicas: * leads, ! is out of sync, (-N) is N offsets behind, (?) could not be read.")
}

fn replica(report: &ReplicaReport, leader: Option<i32>) -> String {
    let role = match (Some(report.broker) == leader, report.in_sync) {
        (true, _) => "*",
        (false, true) => "",
        (false, false) => "!",
    };
    let behind = match (report.behind, report.behind_for.filter(|delay| delay.seconds >= 1.0)) {
        (Some(0), _) => String::new(),
        (Some(behind), Some(time)) => format!("(-{behind},{})", delay(time)),
        (Some(behind), None) => format!("(-{behind})"),
        (None, _) => "(?)".into(),
    };
    format!("{}{role}{behind}", report.broker)
}

/// A wait that began before our first sample is dated by the transaction's coordinator, where there is one.
fn hidden_for(report: &LogReport) -> Option<Delay> {
    let began = report.transaction.as_ref().and_then(|transaction| transaction.started_at);
    report.visibility_delay.map(|delay| match began.filter(|_| delay.resolution_seconds.is_none()) {
        Some(at) => Delay { seconds: report.observed_at.seconds_since(at), resolution_seconds: Some(0.0) },
        None => delay,
    })
}

fn delay(delay: Delay) -> String {
    format!(
        "{}{}",
        if delay.resolution_seconds.is_none() { "≥" } else { "" },
        brief(if delay.seconds < 1.0 { 0.0 } else { delay.seconds })
    )
}

fn reason(report: &LogReport) -> Option<String> {
    let text = format!("{}/{}: {}", report.topic, report.partition, report.reason.as_ref()?);
    // A command must stay on one line to be copied.
    Some(match report.transaction.as_ref().map(|transaction| &transaction.state) {
        Some(TransactionState::Hanging { abort_command }) => {
            paragraph(&text.replace(&format!(": {abort_command}"), " the command below"))
                + &format!("    {}\n", printable(abort_command))
        }
        _ => paragraph(&text),
    })
}

#[derive(Default)]
struct Broker {
    leads: u64,
    follows: u64,
    out_of_sync: u64,
    most_behind: Option<u64>,
    silent: bool,
}

fn brokers(reports: &[LogReport]) -> String {
    let mut brokers: BTreeMap<i32, Broker> = BTreeMap::new();
    for (report, replica) in
        reports.iter().flat_map(|report| report.replicas.iter().map(move |replica| (report, replica)))
    {
        let broker = brokers.entry(replica.broker).or_default();
        *if report.leader == Some(replica.broker) { &mut broker.leads } else { &mut broker.follows } += 1;
        broker.out_of_sync += u64::from(!replica.in_sync);
        broker.most_behind = broker.most_behind.max(replica.behind);
        broker.silent |= replica.silent;
    }
    let mut table = Table::new(&[
        Word("BROKER"),
        Word("ANSWERS"),
        Figure("LEADS"),
        Figure("FOLLOWS"),
        Figure("OUT OF SYNC"),
        Figure("MOST BEHIND"),
    ]);
    for (id, broker) in brokers {
        let tone = if broker.silent || broker.out_of_sync > 0 { Tone::Bad } else { Tone::Neutral };
        let answers = if broker.silent { "no" } else { "yes" };
        let figures = [broker.leads, broker.follows, broker.out_of_sync].map(count);
        table.row(
            tone,
            [id.to_string(), answers.into()].into_iter().chain(figures).chain([or_dash(broker.most_behind, count)]),
        );
    }
    table.finish()
}
