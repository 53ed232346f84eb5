//! Writes a replay's preflight.

use kvouch_core::finding::Verdict;
use kvouch_core::recovery::Stamping;
use kvouch_core::recovery::replay::Preflight;
use kvouch_core::words::{count, counted};

use super::json::PreflightJson;
use super::view::{held, lines, listed, show};
use crate::console::Console;
use crate::console::sample::{headline, tone};
use crate::console::table::Column::{Figure, Name, Word};
use crate::console::table::{Table, Tone};
use crate::exit::Failure;

pub fn show_preflight(console: &mut Console, plan: &Preflight, is_executed: bool) -> Result<(), Failure> {
    plan.warnings.iter().for_each(|warning| console.warn(warning));
    show(console, "preflight", PreflightJson::from(plan.clone()), || {
        let (verdict, word) = match plan.verdict() {
            _ if plan.carries_on && plan.ready => (Verdict::Holds, "carries on"),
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
        let flags = if plan.ready { String::new() } else { format!(" with {}", plan.way_ahead()) };
        let next =
            (!is_executed && plan.to_send > 0).then(|| format!("Nothing was sent. To go ahead, add --execute{flags}"));
        vec![head.finish(), lines(shares.chain(pace).chain(plan.held.iter().map(held))), lines(hazards), lines(next)]
    })
}
