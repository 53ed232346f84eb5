//! What a run's verdict does not cover.

use super::account::CLOCK_SKEW_MINUTES;
use super::{
    CheckReport, CheckResult, CheckSource, Figures, Findings, Hazard, NotCovered, Records, ReplayState, Waiver,
};
use crate::coverage::{Coverage, Gap, What, if_any};
use crate::words::{count, counted, list_all, list_some};

const MOST_COLUMNS: usize = 8;
const MOST_RANGES: usize = 3;

impl From<&Gap> for NotCovered {
    fn from(gap: &Gap) -> Self {
        Self {
            what: gap.what.name().into(),
            detail: gap.detail.to_string(),
            count: gap.count,
            blocks_pass: gap.blocks_pass,
        }
    }
}

pub(super) fn first_of(records: &Records) -> String {
    let first = records.iter().take(MOST_RANGES).map(|(partition, offset)| format!("{partition}:{offset}"));
    format!("{}{}", Vec::from_iter(first).join(" "), if records.count() > MOST_RANGES as u64 { " ..." } else { "" })
}

impl Findings {
    pub(super) fn coverage(&self, figures: &Figures, checks: &[CheckReport]) -> Coverage {
        let own =
            Vec::from_iter(checks.iter().filter(|check| self.contract.own_checks().any(|name| name == check.name)));
        let mut gaps =
            Vec::from_iter(self.state_gaps(&own).into_iter().chain(check_gaps(&own)).chain(decision_gaps(figures)));
        gaps.extend(self.observation_gap(figures).into_iter().chain(self.cohort_gaps()).chain(self.replay_gaps()));
        gaps.extend(own.iter().filter_map(|check| self.lost_columns_gap(check)));
        gaps.extend(self.topic_problem.iter().map(|why| Gap::blocking(What::TopicIds, why.clone())));
        gaps.extend(
            self.dry_run.is_none().then(|| Gap::listed(What::DryRun, "the cohort before the run: no dry run was made")),
        );
        let is_unfrozen = |check: &&CheckReport| !self.frozen.checks.contains_key(&check.name);
        gaps.extend(own.iter().any(is_unfrozen).then(|| {
            Gap::listed(What::Definitions, "whether the checks have changed: the run began before checks were frozen")
        }));
        apply_waivers(&mut gaps, &self.contract.waivers(&self.waivers));
        gaps.into_iter().collect()
    }

    /// A check passes once the column in which rows differ has been dropped.
    fn lost_columns_gap(&self, check: &CheckReport) -> Option<Gap> {
        let earlier = self.earlier_verdicts.iter().flat_map(|verdict| &verdict.checks);
        let failed = earlier
            .filter(|one| one.name == check.name && one.definition == check.definition && one.mismatches > Some(0));
        let lost = failed.flat_map(|one| &one.columns).find(|column| !check.columns.contains(column))?;
        let detail = format!(
            "the column {lost}, which {} no longer compares: restore it, or change the check and amend the run",
            check.name
        );
        (check.result == CheckResult::Pass).then(|| Gap::blocking(What::Columns, detail))
    }

    fn observation_gap(&self, figures: &Figures) -> Option<Gap> {
        let (name, observed) = (self.contract.observer()?, figures.outcomes.observed);
        let first = self.earlier_verdicts.first().and_then(|first| first.checks.iter().find(|one| one.name == name));
        let before =
            first.and_then(|first| first.mismatches).map(|wrong| format!("{} wrong at the start, and ", count(wrong)));
        if_any(observed, || {
            let (records, before) = (counted(observed, "record"), before.unwrap_or_default());
            let detail = format!(
                "what the consumer did with {records}. The proof is by observation: check {name} found {before}that these rows now match"
            );
            Gap::listed(What::Decisions, detail)
        })
    }

    /// Records that may belong in the cohort, and are not in it.
    fn cohort_gaps(&self) -> impl Iterator<Item = Gap> {
        let (scan, undecodable) = (&self.frozen.scan, self.frozen.undecodable_left_out);
        let lacking =
            (scan.tally.left_out.no_event_type + scan.tally.left_out.no_business_key).saturating_sub(undecodable);
        let gaps = [
            if_any(undecodable, || {
                let records = counted(undecodable, "record");
                Gap::blocking(
                    What::Keys,
                    format!("{records} in the ranges that can't be decoded, and so are not in the cohort"),
                )
            }),
            if_any(lacking, || {
                let records = counted(lacking, "record");
                Gap::listed(What::Keys, format!("{records} in the ranges without the field that selects the cohort"))
            }),
            (self.contract.source.until > Some(scan.planned_at))
                .then(|| Gap::listed(What::Period, "the records of the period that came after the start")),
        ];
        gaps.into_iter().flatten()
    }

    fn replay_gaps(&self) -> impl Iterator<Item = Gap> {
        let gaps = self.replay.iter().flat_map(|replay| {
            // A check of the topic sees a row that a copy has set back, and gives each record its outcome.
            let (raced, superseded) =
                if self.contract.observer().is_some() { (0, 0) } else { (replay.raced.count(), replay.superseded.count()) };
            let unread = self.unread_copies.unwrap_or_default();
            [
                self.unread_copies.is_none().then(|| {
                    Gap::listed(What::UnreadCopies, "whether the group has read the replay's copies: its commits were not read")
                }),
                if_any(raced, || {
                    let (records, at) = (counted(raced, "record"), first_of(&replay.raced));
                    Gap::blocking(
                        What::Raced,
                        format!("{records} may have overwritten a newer one with the same key, at {at}: repair those keys, and waive `raced`"),
                    )
                }),
                (replay.state == ReplayState::Interrupted).then(|| {
                    Gap::blocking(What::Raced, "the replay was interrupted, and may have overwritten newer records: run it again, or waive `raced`")
                }),
                if_any(unread, || {
                    let copies = counted(unread, "replayed record");
                    Gap::blocking(What::UnreadCopies, format!("{copies} that the group has yet to commit, and may still apply"))
                }),
                if_any(superseded, || {
                    let records = counted(superseded, "record");
                    Gap::listed(What::Superseded, format!("{records} that kvouch skipped itself, for a newer one of the same key"))
                }),
                replay.allowed.contains(&Hazard::NewerRecords).then(|| {
                    Gap::listed(What::NewerRecords, "whether the replay overwrote newer records: that was allowed")
                }),
            ]
        });
        gaps.flatten()
    }
}

/// Puts a listed gap with the waiver's reason in place of each blocking gap that a waiver covers.
fn apply_waivers(gaps: &mut Vec<Gap>, waivers: &[Waiver]) {
    let found = gaps.clone();
    for waiver in waivers {
        let Ok(what) = super::waivable(&waiver.what) else { continue };
        let blocking = found.iter().filter(|gap| gap.what == what && gap.blocks_pass);
        let holds = waiver.covers(what, blocking.filter_map(|gap| gap.count).sum());
        if holds {
            // Without the state, it does not matter which of its keys were compared.
            gaps.retain(|gap| !gap.blocks_pass || (gap.what != what && (what, gap.what) != (What::State, What::Keys)));
        }
        let size = waiver.up_to.or_else(|| found.iter().find(|gap| gap.what == what)?.count);
        let how_many = size.map(|size| format!(" ({})", count(size))).unwrap_or_default();
        let waived = if holds { "is waived" } else { "was waived, and has grown since" };
        let detail = format!("`{}`{how_many} {waived}: {}", what.name(), waiver.reason);
        gaps.push(Gap { count: size, ..Gap::listed(what, detail) });
    }
}

fn check_gaps(own: &[&CheckReport]) -> impl Iterator<Item = Gap> {
    let gaps = own.iter().filter(|check| check.result == CheckResult::Pass).flat_map(|check| {
        let (name, excepted) = (&check.name, check.excepted_keys());
        [
            check
                .compared
                .is_none()
                .then(|| Gap::listed(What::Rows, format!("whether {name} looked at anything: it has no `coverage`"))),
            (check.cohort_keys.is_some() && check.columns.is_empty())
                .then(|| Gap::listed(What::Columns, format!("any value: {name} compares only which keys there are"))),
            check.checked.as_ref().filter(|checked| !checked.tolerance.is_empty()).map(|checked| {
                let limits = list_all(checked.tolerance.iter().map(|(column, most)| format!("{most} in {column}")));
                Gap::listed(What::Precision, format!("differences of up to {limits}, which {name} tolerates"))
            }),
            (check.checked.is_some() && !check.columns.is_empty()).then(|| {
                Gap::listed(
                    What::Columns,
                    format!(
                        "columns that {name} does not compare: it has only {}",
                        list_some(&check.columns, MOST_COLUMNS)
                    ),
                )
            }),
            check.checked.as_ref().and_then(|checked| weak_sides(name, &checked.sources)),
            if_any(excepted, || {
                Gap::listed(What::Exceptions, format!("{} that {name} lets differ", counted(excepted, "key")))
            }),
        ]
        .into_iter()
        .chain(check.gaps.iter().map(move |gap| Some(Gap::listed(What::Rows, format!("in {name}, {gap}")))))
    });
    gaps.flatten()
}

fn weak_sides(name: &str, sources: &[CheckSource]) -> Option<Gap> {
    let [expected, actual] = sources else { return None };
    let without_user = |source: &CheckSource| source.location.rsplit('@').next().map(String::from);
    let detail = match (&*expected.role, &actual.query) {
        ("expected", None) => format!("how old the state in {name}'s file is: only the file's own time tells"),
        ("expected", Some(_)) if without_user(expected) == without_user(actual) => {
            format!("whether {name}'s truth is independent of its table: both are read from one database")
        }
        _ => return None,
    };
    Some(Gap::listed(What::Rows, detail))
}

fn decision_gaps(figures: &Figures) -> impl Iterator<Item = Gap> {
    let Figures { rejected, repeated, before_start, undated, .. } = *figures;
    let gaps = [
        if_any(rejected, || {
            let decisions = counted(rejected, "rejected decision");
            Gap::blocking(
                What::RejectedDecisions,
                format!("{decisions}: send each again, mended, or waive `rejected_decisions`"),
            )
        }),
        if_any(repeated, || {
            let records = counted(repeated, "record");
            Gap::blocking(
                What::RepeatedDecisions,
                format!(
                    "{records} reported as applied twice, with no `decidedAt`: check that each was applied once, and waive `repeated_decisions`"
                ),
            )
        }),
        if_any(before_start, || {
            let decisions = counted(before_start, "decision");
            let detail =
                format!("{decisions} from over {CLOCK_SKEW_MINUTES} min before the run began, and so not counted");
            Gap::listed(What::EarlierDecisions, detail)
        }),
        if_any(undated, || {
            let decisions = counted(undated, "decision");
            Gap::listed(
                What::DecisionTimes,
                format!("whether {decisions} came from this run: no `decidedAt` places them after its start"),
            )
        }),
        if_any(figures.failed(), || {
            Gap::listed(What::Failures, format!("{} that failed", counted(figures.failed(), "record")))
        }),
    ];
    gaps.into_iter().flatten()
}
