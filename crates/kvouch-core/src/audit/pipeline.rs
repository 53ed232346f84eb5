//! Follows records from their producers through mirrors to their consumers, and says which hop is at fault.

use super::remarks::{NO_CONSUMERS, NO_PRODUCERS, SOME_PRODUCERS};
use super::{Finding, Latency, Report};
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
    pub problems: Vec<String>,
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
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    pub cannot_know: Vec<&'static str>,
}

impl Pipeline {
    /// Each stage must come after its source. `groups` are the groups that the user asked for.
    pub fn new(stages: Vec<Stage>, groups: &Selection) -> Self {
        let (hops, counts, problems, notes, cannot_know) = Default::default();
        let mut pipeline = Self { stages, hops, counts, verdict: Verdict::Holds, problems, notes, cannot_know };
        for stage in 0..pipeline.stages.len() {
            pipeline.add_hops(stage);
            pipeline.add_remarks(stage);
        }
        let reports = || pipeline.stages.iter().map(|stage| &stage.report);
        let has_objective = pipeline.stages.iter().any(|stage| stage.latency_objective_millis.is_some());
        if has_objective && reports().all(|report| report.groups.is_empty()) {
            pipeline
                .problems
                .push("no consumer's receipts are audited, so the latency objective can't be checked".into());
        }
        // With a single stage, its own report already lists these problems.
        if pipeline.stages.len() > 1 {
            let unmatched = groups.unmatched(reports().flat_map(|report| report.groups.keys()).map(|id| &**id));
            pipeline.problems.extend(
                (!unmatched.is_empty()).then(|| format!("no group of these topics matches {}", words::list(unmatched))),
            );
            pipeline.problems.extend(
                reports().all(|report| report.clients.is_empty()).then(|| "there are no receipts to audit".into()),
            );
        }
        pipeline.verdict =
            pipeline.verdict.max(if pipeline.problems.is_empty() { Verdict::Holds } else { Verdict::Inconclusive });
        pipeline
    }

    fn add_remarks(&mut self, index: usize) {
        let (Stage { cluster, topic, report, copy, .. }, is_alone) = (&self.stages[index], self.stages.len() == 1);
        let placed = |text: &String| if is_alone { text.clone() } else { format!("{cluster}/{topic}: {text}") };
        self.problems.extend(copy.iter().flat_map(|copy| &copy.problems).chain(&report.problems).map(placed));
        self.notes.extend(copy.iter().flat_map(|copy| &copy.notes).chain(&report.notes).map(placed));
        let is_last = self.stages.iter().filter_map(|stage| stage.copy.as_ref()).all(|copy| copy.source != index);
        let is_unread = is_last && report.groups.is_empty();
        let own = report.cannot_know.iter().copied().filter(|what| ![NO_PRODUCERS, NO_CONSUMERS].contains(what));
        let limits = [
            (copy.is_none() && report.clients.values().all(|client| client.group_id.is_some()), NO_PRODUCERS),
            (is_unread && is_alone, NO_CONSUMERS),
            (
                is_unread && !is_alone,
                "whether records were received at the end of every mirror, since no consumer's receipts are audited there",
            ),
            (
                copy.is_some() && report.acknowledged.count() == 0,
                "how long a mirror takes, since its producer sends no receipts",
            ),
            (
                copy.as_ref().is_some_and(|copy| copy.restamps),
                "the latency of the whole, since a mirror's target stamps records anew",
            ),
        ];
        let limits = limits.into_iter().filter_map(|(applies, what)| applies.then_some(what));
        for what in limits.chain(own.filter(|what| copy.is_none() || *what != SOME_PRODUCERS)) {
            self.cannot_know.extend((!self.cannot_know.contains(&what)).then_some(what));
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
        let has_gaps = !report.problems.is_empty();
        let whole = |latency: &Latency| {
            Some(latency.clone()).filter(|one| one.mean_seconds().is_some() && self.keeps_timestamps(index))
        };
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
            verdict: weights.verdict(&report.of_log, has_gaps || (copy.is_none() && report.produced().is_none())),
            latency: whole(&report.acknowledged),
            own_seconds: report.acknowledged.mean_seconds().zip(earlier).map(|(after, before)| after - before),
            before,
        }];
        let hides_a_fault = weights.deny.contains(&Kind::Redelivered) && report.may_hide_redeliveries();
        let mut verdict = weights.verdict(&report.counts, has_gaps || hides_a_fault);
        let mut counts = report.counts;
        if let Some(copy) = copy {
            let copied = copy.weights.verdict(&copy.counts, !copy.problems.is_empty());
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
                verdict: weights.verdict(&counts, has_gaps || hides_a_fault),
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
