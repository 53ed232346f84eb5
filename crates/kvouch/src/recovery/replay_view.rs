//! Writes a replay's preflight, and how far it has got.

use kvouch_core::finding::Verdict;
use kvouch_core::recovery::Stamping;
use kvouch_core::recovery::replay::{Held, Preflight, ReplayProgress, WeakerEvidence};
use kvouch_core::words::{count, counted};

use super::view::{lines, listed, show};
use crate::console::Console;
use crate::console::sample::{headline, tone};
use crate::console::table::Column::{Figure, Name, Word};
use crate::console::table::{Table, Tone, or_dash};
use crate::exit::Failure;

fn held(held: &Held) -> String {
    let detail = held.detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default();
    format!(
        "not sent, since it {}{detail}: {}, at {}",
        held.reason.in_words(),
        counted(held.count, "record"),
        listed(&held.ranges)
    )
}

pub fn show_preflight(console: &mut Console, plan: &Preflight, is_executed: bool) -> Result<(), Failure> {
    plan.warnings.iter().for_each(|warning| console.warn(warning));
    show(console, "preflight", plan, || {
        let (verdict, word) = match plan.verdict() {
            _ if plan.carries_on => (Verdict::Holds, "carries on"),
            Verdict::Holds => (Verdict::Holds, "ready"),
            verdict => (verdict, if plan.ready { "ready in part" } else { "not ready" }),
        };
        let mut head = Table::new(&[Word("PREFLIGHT"), Name("RUN"), Name("FROM"), Figure("SENT"), Figure("TO SEND")]);
        let cells = [
            headline(verdict, word),
            plan.run_id.clone(),
            plan.topic.clone(),
            count(plan.republished),
            count(plan.to_send),
        ];
        head.row(tone(verdict, Tone::Good), cells);
        let shares = plan.destinations.iter().map(|share| {
            format!("{} to {} on cluster {}", counted(share.records, "record"), share.topic, plan.to_cluster)
        });
        let pace = [
            Some(
                plan.records_per_second
                    .map_or("as fast as the brokers take them".into(), |rate| format!("{} a second", count(rate))),
            ),
            plan.first_batch.map(|size| format!("the first {} alone", count(size))),
            Some(format!(
                "with {} timestamps",
                if plan.timestamp == Stamping::Fresh { "fresh" } else { "their original" }
            )),
        ];
        let pace = (plan.to_send > 0).then(|| pace.into_iter().flatten().collect::<Vec<_>>().join(", "));
        let hazards = plan.hazards.iter().map(|concern| {
            let at =
                if concern.ranges.is_empty() { String::new() } else { format!(", at {}", listed(&concern.ranges)) };
            format!(
                "{}{}: {}{at}",
                concern.hazard.name(),
                if concern.allowed { " (allowed)" } else { "" },
                concern.reason
            )
        });
        let flags = if plan.ready { String::new() } else { format!(" {}", plan.flag()) };
        let next =
            (!is_executed && plan.to_send > 0).then(|| format!("Nothing was sent. To go ahead, add --execute{flags}"));
        vec![head.finish(), lines(shares.chain(pace).chain(plan.held.iter().map(held))), lines(hazards), lines(next)]
    })
}

pub fn progress(progress: &ReplayProgress) -> impl Iterator<Item = String> {
    let why = progress.reason.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
    let doubt = if progress.in_doubt > 0 {
        format!(", of which {} may be on their way", count(progress.in_doubt))
    } else {
        String::new()
    };
    let (sent, left) = (count(progress.republished), count(progress.left));
    [format!("replay {}{why}: {sent} republished, {left} left{doubt}", progress.state.name())]
        .into_iter()
        .chain(progress.held.iter().map(held))
}

pub fn weaker(evidence: &WeakerEvidence) -> String {
    let mut table = Table::new(&[Word("WEAKER EVIDENCE"), Figure("RECORDS")]);
    let rows = [
        ("republished", Some(evidence.republished)),
        ("committed past", evidence.committed_past),
        ("of those, not back in the dead-letter topic", evidence.not_back_in_dead_letter_topic),
        ("back in the dead-letter topic", evidence.back_in_dead_letter_topic),
    ];
    rows.into_iter().for_each(|(what, number)| table.row(Tone::Neutral, [what.into(), or_dash(number, count)]));
    let caveat = "No decision counts yet, and none of this shows that a record was processed.".to_owned();
    format!("{}\n{}", table.finish(), lines(evidence.unknown.iter().cloned().chain([caveat])))
}
