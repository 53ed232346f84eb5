//! Follows records from their producers through mirrors to their consumers, and says which hop is at fault.

use super::remarks::{NO_CONSUMERS, NO_PRODUCERS, PROCESSING, SOME_PRODUCERS, is_beyond_receipts};
use super::{Finding, Latency, Report};
use crate::coverage::{Coverage, Gap, What};
use crate::finding::{Counts, Kind, Verdict, Weights};
use crate::named_enum::named_enum;
use crate::pattern::Selection;
use crate::{Text, words};

/// One topic of a pipeline.
pub struct Stage {
    pub cluster: Text,
    pub topic: Text,
    pub report: Report,
    pub weights: Weights,
    pub latency_objective_millis: Option<i64>,
    /// The comparison with the topic's source. None for the topic that the producers write to.
    pub copy: Option<Copied>,
}

/// How a stage compares with the one that it is a copy of.
pub struct Copied {
    /// The index of the source's stage.
    pub source: usize,
    pub counts: Counts,
    pub verified: Option<u64>,
    pub coverage: Coverage,
    pub notes: Vec<String>,
    pub weights: Weights,
    /// Whether the copies have timestamps of their own.
    pub restamps: bool,
}

named_enum! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum HopKind {
        Produce => "produce",
        Mirror => "mirror",
        Consume => "consume",
    }
}

#[derive(Debug)]
pub struct Hop {
    pub kind: HopKind,
    /// The hop's name, such as `consume:standby/main.orders/billing`.
    pub name: String,
    /// The index of the stage that the hop writes to or, for a group, reads from.
    pub stage: usize,
    pub group_id: Option<Text>,
    pub records: Option<u64>,
    pub counts: Counts,
    pub verdict: Verdict,
    pub not_covered: Coverage,
    /// The latency from the records' original timestamps to the end of this hop.
    pub latency: Option<Latency>,
    /// The mean latency of this hop alone.
    pub own_seconds: Option<f64>,
    before: Option<usize>,
}

pub struct Pipeline {
    pub stages: Vec<Stage>,
    pub hops: Vec<Hop>,
    pub counts: Counts,
    pub verdict: Verdict,
    pub coverage: Coverage,
    /// `coverage`, and the gaps that the findings stand for.
    pub not_covered: Coverage,
    pub notes: Vec<String>,
}

impl Pipeline {
    /// Each stage must come after its source. `groups` are the groups that the user asked for.
    pub fn new(stages: Vec<Stage>, groups: &Selection) -> Self {
        let (hops, counts, coverage, not_covered, notes) = Default::default();
        let mut pipeline = Self { stages, hops, counts, verdict: Verdict::Holds, coverage, not_covered, notes };
        for stage in 0..pipeline.stages.len() {
            pipeline.add_hops(stage);
            pipeline.add_remarks(stage);
        }
        let reports = || pipeline.stages.iter().map(|stage| &stage.report);
        let has_objective = pipeline.stages.iter().any(|stage| stage.latency_objective_millis.is_some());
        if has_objective && reports().all(|report| report.groups.is_empty()) {
            let detail = "no consumer's receipts are audited, so the latency objective can't be checked";
            pipeline.coverage.add(Gap::blocking(What::Latency, detail));
        }
        // With a single stage, its own report already lists these problems.
        if pipeline.stages.len() > 1 {
            let unmatched = groups.unmatched(reports().flat_map(|report| report.groups.keys()).map(|id| &**id));
            let detail = format!("no group of these topics matches {}", words::list(&unmatched));
            pipeline.coverage.extend((!unmatched.is_empty()).then(|| Gap::blocking(What::Groups, detail)));
            let has_none = reports().all(|report| report.clients.is_empty());
            pipeline.coverage.extend(has_none.then(|| Gap::blocking(What::Receipts, "there are no receipts to audit")));
        }
        pipeline.verdict = pipeline.verdict.max(Weights::default().verdict(&Counts::default(), &pipeline.coverage));
        pipeline.not_covered = pipeline.coverage.clone().with(pipeline.not_covered.gaps().to_vec());
        pipeline
    }

    fn add_remarks(&mut self, index: usize) {
        let (Stage { cluster, topic, report, copy, .. }, is_alone) = (&self.stages[index], self.stages.len() == 1);
        let placed = |text: &str| if is_alone { text.into() } else { format!("{cluster}/{topic}: {text}") };
        self.notes.extend(copy.iter().flat_map(|copy| &copy.notes).chain(&report.notes).map(|text| placed(text)));
        let is_last = self.stages.iter().filter_map(|stage| stage.copy.as_ref()).all(|copy| copy.source != index);
        let is_unread = is_last && report.groups.is_empty();
        let limits = [
            (
                copy.is_none() && report.clients.values().all(|client| client.group_id.is_some()),
                What::Producers,
                NO_PRODUCERS,
            ),
            (is_unread && is_alone, What::Consumers, NO_CONSUMERS),
            (
                is_unread && !is_alone,
                What::Consumers,
                "whether records were received at the end of every mirror, since no consumer's receipts are audited there",
            ),
            (
                copy.is_some() && report.acknowledged.count() == 0,
                What::Latency,
                "how long a mirror takes, since its producer sends no receipts",
            ),
        ];
        if copy.as_ref().is_some_and(|copy| copy.restamps) {
            let gap =
                Gap::listed(What::Latency, "the latency of the whole, since a mirror's target stamps records anew");
            self.coverage.add(Gap { blocks_pass: self.stages[0].latency_objective_millis.is_some(), ..gap });
        }
        self.coverage
            .extend(limits.into_iter().filter(|limit| limit.0).map(|(_, what, detail)| Gap::listed(what, detail)));
        for gap in copy.iter().flat_map(|copy| copy.coverage.gaps()).chain(report.coverage.gaps()) {
            match &*gap.detail {
                NO_PRODUCERS | NO_CONSUMERS => {}
                SOME_PRODUCERS if copy.is_some() => {}
                _ if is_beyond_receipts(gap) || gap.what == What::Period => self.coverage.add(gap.clone()),
                detail => self.coverage.add(Gap { detail: placed(detail).into(), ..gap.clone() }),
            }
        }
    }

    /// The hop that leads to a stage.
    pub fn arrival(&self, stage: usize) -> Option<usize> {
        self.hops.iter().position(|hop| hop.stage == stage && hop.group_id.is_none())
    }

    /// The hop to blame for a finding. None for late records if some hop on their way has no known latency.
    pub fn hop_at_fault(&self, stage: usize, finding: &Finding) -> Option<usize> {
        let found_at = self.hops.iter().position(|hop| hop.stage == stage && hop.group_id == finding.group_id)?;
        if finding.kind == Kind::Late { self.slowest_up_to(found_at) } else { Some(found_at) }
    }

    /// The hop on which most records came to be over the objective.
    fn slowest_up_to(&self, last: usize) -> Option<usize> {
        let copy = self.stages[self.hops[last].stage].copy.as_ref();
        if copy.is_none_or(|copy| copy.restamps)
            && self.hops[last].before.is_none_or(|before| self.hops[before].latency.is_none())
        {
            return Some(last);
        }
        let objective = self.stages[self.hops[last].stage].latency_objective_millis?;
        let over = |hop: usize| {
            self.hops[hop]
                .latency
                .as_ref()
                .map(|latency| (latency.count() - latency.count_below(objective.saturating_add(1))) as f64)
        };
        let added = |hop: usize| {
            let before = self.hops[hop].before.map_or(Some(0.0), over);
            // Without the producers' receipts, their part is counted to the first mirror.
            let or_none = |hop: usize| Some(0.0).filter(|_| self.hops[hop].kind == HopKind::Produce);
            Some((over(hop).or_else(|| or_none(hop))? - before.or_else(|| or_none(self.hops[hop].before?))?, hop))
        };
        let way: Option<Vec<_>> = std::iter::successors(Some(last), |hop| self.hops[*hop].before).map(added).collect();
        way?.into_iter().max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, hop)| hop)
    }

    fn keeps_timestamps(&self, stage: usize) -> bool {
        self.stages[stage].copy.as_ref().is_none_or(|copy| !copy.restamps && self.keeps_timestamps(copy.source))
    }

    fn add_hops(&mut self, index: usize) {
        let Stage { cluster, topic, report, weights, copy, .. } = &self.stages[index];
        // A group that is not audited leaves the other hops' verdicts as they are.
        let shared = report.coverage.gaps().iter().filter(|gap| gap.blocks_pass && gap.what != What::Groups);
        let shared: Coverage = shared.cloned().collect();
        let is_unproduced = copy.is_none() && report.produced().is_none();
        let of_producers = shared.clone().with(is_unproduced.then(|| Gap::blocking(What::Producers, NO_PRODUCERS)));
        let keeps_timestamps = self.keeps_timestamps(index);
        let whole =
            |latency: &Latency| Some(latency.clone()).filter(|one| one.mean_seconds().is_some() && keeps_timestamps);
        let kind = if copy.is_some() { HopKind::Mirror } else { HopKind::Produce };
        let (before, arrival) = (copy.as_ref().and_then(|copy| self.arrival(copy.source)), self.hops.len());
        let earlier = copy.as_ref().map_or(Some(0.0), |copy| {
            self.stages[copy.source].report.acknowledged.mean_seconds().filter(|_| !copy.restamps)
        });
        let mut hops = vec![Hop {
            kind,
            name: format!("{}:{cluster}/{topic}", kind.name()),
            stage: index,
            group_id: None,
            records: copy.as_ref().map_or(report.produced(), |copy| copy.verified),
            counts: report.of_log,
            verdict: weights.verdict(&report.of_log, &of_producers),
            not_covered: of_producers.with(weights.gaps(&report.of_log)),
            latency: whole(&report.acknowledged),
            own_seconds: report.acknowledged.mean_seconds().zip(earlier).map(|(after, before)| after - before),
            before,
        }];
        let has_read_aborted = report.groups.values().any(|group| group.aborted_received > 0);
        let hides_a_fault =
            weights.deny.contains(&Kind::Redelivered) && (has_read_aborted || report.may_hide_redeliveries());
        let detail = match has_read_aborted {
            true => "redeliveries are denied, and a group that is not read_committed has received aborted records",
            false => "redeliveries are denied, and can't be ruled out until every consumer has said goodbye",
        };
        let redeliveries = hides_a_fault.then(|| Gap::blocking(What::Redeliveries, detail));
        let of_groups = shared.with(redeliveries.clone());
        let mut verdict = weights.verdict(&report.counts, &of_groups);
        self.not_covered.extend(weights.gaps(&report.counts));
        self.coverage.extend(redeliveries);
        let mut counts = report.counts;
        if let Some(copy) = copy {
            let copied = copy.weights.verdict(&copy.counts, &copy.coverage);
            self.not_covered.extend(copy.weights.gaps(&copy.counts));
            hops[0].not_covered.extend(copy.coverage.gaps().iter().cloned().chain(copy.weights.gaps(&copy.counts)));
            (hops[0].verdict, verdict) = (hops[0].verdict.max(copied), verdict.max(copied));
            hops[0].counts.add(&copy.counts);
            counts.add(&copy.counts);
        }
        let arrived = report.acknowledged.mean_seconds().or(copy.as_ref().filter(|copy| copy.restamps).map(|_| 0.0));
        for (id, group) in &report.groups {
            let mut counts = group.counts;
            counts[Kind::Late] = 0;
            hops.push(Hop {
                kind: HopKind::Consume,
                name: format!("consume:{cluster}/{topic}/{id}"),
                stage: index,
                group_id: Some(id.clone()),
                records: group.consumed(),
                counts,
                verdict: weights.verdict(&counts, &of_groups),
                not_covered: of_groups
                    .clone()
                    .with(weights.gaps(&counts))
                    .with([Gap::listed(What::Processing, PROCESSING)]),
                latency: whole(&group.latency),
                own_seconds: group.latency.mean_seconds().zip(arrived).map(|(after, before)| after - before),
                before: Some(arrival),
            });
        }
        let (late, weight): (Vec<u64>, _) =
            (report.groups.values().map(|group| group.counts[Kind::Late]).collect(), weights.of(Kind::Late));
        self.hops.append(&mut hops);
        self.counts.add(&counts);
        self.verdict = self.verdict.max(verdict);
        for (found_at, records) in (arrival + 1..).zip(late).filter(|(_, records)| *records > 0) {
            let blamed = self.slowest_up_to(found_at);
            let hop = &mut self.hops[blamed.unwrap_or(found_at)];
            hop.counts[Kind::Late] += if blamed.is_some() { records } else { 0 };
            hop.verdict = hop.verdict.max(if blamed.is_some() { weight } else { weight.min(Verdict::Inconclusive) });
        }
    }
}
