//! Applies the rules to what a round has read for one client and partition.

use std::collections::BTreeMap;
use std::ops::Range;

use super::course::Course;
use super::log_progress::Partition;
use super::round::{Job, Round};
use super::round_result::Sheet;
use super::settings::{HOUR_MILLIS, PATIENCE_MILLIS};
use super::windows::STRAY_WINDOW;
use crate::Offset;
use crate::audit::claims::{Joined, MOST_COVERS};
use crate::audit::delivery::{Crew, Delivery};
use crate::audit::evidence::{Claim, Dossier};
use crate::audit::production::Production;
use crate::audit::session::{Hole, Session};
use crate::audit::stretch::{Standing, Stretch};
use crate::audit::{Cause, Finding};
use crate::finding::Kind;
use crate::log::Bounds;
use crate::offset::meets;

/// How long a late receipt can still correct a finding.
const CORRECTION_MILLIS: i64 = 24 * HOUR_MILLIS;
/// How long a late receipt is awaited for records without a finding, such as those of a producer without receipts.
const UNCLAIMED_MILLIS: i64 = 600_000;

/// What all partitions of one client are judged with in a round.
pub(super) struct Context<'a> {
    pub round: &'a Round,
    pub partitions: &'a BTreeMap<usize, Partition>,
    pub sessions: &'a [Session],
    /// The gaps in the producers' receipts.
    pub holes: &'a [Hole],
    /// The group that is judged. None for the producers.
    pub crew: Option<Crew<'a>>,
}

pub(super) struct Settling<'a> {
    pub context: &'a Context<'a>,
    pub partition: (i32, &'a Partition),
    pub bounds: Bounds,
    /// If more offset runs than this have findings, the first are settled early, to bound memory.
    pub most_open: usize,
}

impl Settling<'_> {
    pub fn run(&self, course: &mut Course, job: Job, sheet: &mut Sheet) {
        self.follow_the_log(course, sheet);
        self.take_stretches(course, job, sheet);
        self.judge_claims(course, sheet);
        self.judge_gaps(course, sheet);
        if let Some(crew) = self.context.crew.as_ref().filter(|crew| crew.group.problem.is_none()) {
            course.last_commit = crew.group.commits.get(&self.partition.0).map(|commit| commit.offset);
        }
        course.prune();
    }

    /// Accounts for what was truncated after it was read, or deleted before.
    fn follow_the_log(&self, course: &mut Course, sheet: &mut Sheet) {
        let (Bounds { start, high_watermark: end, .. }, id) = (self.bounds, self.partition.0);
        if end < course.read_until {
            sheet.give_up(course.stretches.extract_if(.., |one| one.offsets.end > end));
            course.dossier.earlier.retain(|one| one.offsets.end <= end);
            if self.context.crew.is_none() {
                let lost =
                    Finding { upper_bound: self.partition.1.uneven, ..Finding::of(Kind::Lost, Some(Cause::Truncated)) };
                sheet.lasting.add_offsets(&lost, id, end..course.read_until);
            }
            (course.origin, course.read_until) = (course.origin.min(end), end);
        }
        if course.read_until < start {
            match &self.context.crew {
                Some(crew) => {
                    let (dossier, joined) = (with_waiting_runs(course), Joined::unclaimed(id, &[]));
                    let delivery = self.delivery(crew, &joined, &dossier);
                    delivery.judge_deleted(&delivery.track(), course.read_until, &mut sheet.lasting);
                }
                None => sheet.lasting.add_offsets(
                    &Finding::of(Kind::Unknown, Some(Cause::Unread)),
                    id,
                    course.read_until..start,
                ),
            }
            course.read_until = start;
        }
        // Deleted offsets can't be read again for a late claim, so a run that the claim would cut is given up.
        let mut edges = Vec::new();
        for one in course.waiting.iter_mut().filter(|one| one.is_new && one.claim.extent().start < start) {
            one.claim.content = None;
            edges.extend(one.claim.runs.iter().flat_map(|run| [run.offsets.start, run.offsets.end]));
        }
        edges.sort_unstable();
        let is_cut = |offsets: &Range<Offset>| {
            edges.get(edges.partition_point(|edge| *edge <= offsets.start)).is_some_and(|edge| *edge < offsets.end)
        };
        sheet.give_up(course.stretches.extract_if(.., |one| one.offsets.start < start && is_cut(&one.offsets)));
    }

    fn take_stretches(&self, course: &mut Course, job: Job, sheet: &mut Sheet) {
        let old: Vec<Stretch> = course.stretches.extract_if(.., |one| meets(&job.wanted, &one.offsets)).collect();
        let mut last_range = None;
        for mut stretch in job.stretches {
            stretch.memory = course.memory_of(&stretch, &old);
            // A group must receive a replayed record like any other, but no producer reports one.
            stretch.memory.is_owed &= self.context.crew.is_some() || stretch.standing != Standing::Replayed;
            let range = job.wanted.partition_point(|one| one.end <= stretch.offsets.start);
            stretch.memory.is_apart = last_range.replace(range) != Some(range);
            stretch.window = (stretch.offsets.start >= course.origin).then_some(stretch.window.unwrap_or(STRAY_WINDOW));
            if let Some(window) = stretch.window.filter(|_| stretch.offsets.start >= course.read_until) {
                let tally = sheet.settled.entry(window).or_default();
                *if stretch.standing == Standing::Aborted { &mut tally.aborted } else { &mut tally.logged } +=
                    stretch.records;
            }
            course.stretches.push(stretch);
        }
        course.stretches.sort_unstable_by_key(|one| one.offsets.start);
        course.read_until = job.until;
        course.waiting.iter_mut().for_each(|one| one.is_new = false);
        sheet.unread += job.horizon.past(job.until);
    }

    fn judge_claims(&self, course: &mut Course, sheet: &mut Sheet) {
        let read_until = course.read_until;
        let mut due: BTreeMap<Option<(Offset, bool)>, Vec<Claim>> = BTreeMap::new();
        for one in course
            .waiting
            .extract_if(.., |one| one.log_end.map_or(one.claim.extent().end, |(end, _)| end) <= read_until)
        {
            due.entry(one.log_end).or_default().push(one.claim);
        }
        for (log_end, claims) in due {
            let (end, is_the_leaders) = log_end.unwrap_or((read_until, true));
            let held = course.stretches.partition_point(|one| one.offsets.start < end);
            // Chunks of this size stay within the limit on overlaps, even if every claim covers every run.
            for claims in claims.chunks((MOST_COVERS / held.max(1)).max(1)) {
                let (read, has_holes) = (self.bounds.start..end, self.partition.1.has_holes);
                let Ok(joined) = Joined::new(self.partition.0, &course.stretches[..held], claims, &read, has_holes)
                else {
                    continue;
                };
                let times: Vec<usize> = match &self.context.crew {
                    Some(crew) => {
                        let delivery = self.delivery(crew, &joined, &course.dossier);
                        delivery.judge_claims(&mut sheet.lasting, &mut sheet.report);
                        (0..held).map(|index| delivery.deliveries(index).count()).collect()
                    }
                    None => {
                        let production = self.production(&joined, &course.dossier, end, is_the_leaders.then_some(end));
                        production.judge_claims(&mut sheet.lasting, &mut sheet.report);
                        Vec::new()
                    }
                };
                let claimed: Vec<usize> = (0..held).filter(|index| joined.claims_on(*index).next().is_some()).collect();
                for index in claimed {
                    let memory = &mut course.stretches[index].memory;
                    (memory.is_owed, memory.times) =
                        (false, (usize::from(memory.times) + times.get(index).unwrap_or(&0)).min(2) as u8);
                }
            }
            course
                .dossier
                .earlier
                .extend(claims.iter().flat_map(Claim::witnesses).filter(|one| one.offsets.end <= end));
        }
    }

    fn judge_gaps(&self, course: &mut Course, sheet: &mut Sheet) {
        let (claimed, now) = (course.claimed(), self.context.round.terms.now.millis());
        let mut verdicts = self.verdicts(course, &claimed);
        let mut surplus =
            verdicts.iter().flatten().filter(|one| one.as_ref().is_none_or(|one| one.kind != Kind::Pending)).count();
        surplus = surplus.saturating_sub(self.most_open);
        let mut is_news = vec![false; verdicts.len()];
        for (index, stretch) in course.stretches.iter_mut().enumerate().filter(|(_, one)| one.memory.is_owed) {
            let (memory, window) = (&mut stretch.memory, stretch.window.unwrap_or(STRAY_WINDOW));
            let Some(finding) = &verdicts[index] else {
                let tally = sheet.open.entry(window).or_default();
                *match memory.kind.filter(|_| !meets(&claimed, &stretch.offsets)) {
                    Some(kind) => &mut tally.counts[kind],
                    None => &mut tally.awaited,
                } += stretch.records;
                continue;
            };
            let kind = finding.as_ref().map(|finding| finding.kind);
            let is_skipped = kind == Some(Kind::Skipped);
            if memory.since.is_none() || memory.kind != kind {
                (memory.kind, memory.since, memory.is_told) = (kind, Some(now), is_skipped && memory.was_skipped);
            }
            memory.was_skipped = is_skipped || (memory.was_skipped && kind != Some(Kind::Pending));
            memory.is_ahead = finding.as_ref().is_some_and(|one| {
                one.kind == Kind::Pending || matches!(one.cause, Some(Cause::NoReceipts | Cause::Unreadable))
            });
            let age = now - memory.since.unwrap_or(now);
            let is_settled = kind != Some(Kind::Pending)
                && (surplus > 0 || age >= if kind.is_some() { CORRECTION_MILLIS } else { UNCLAIMED_MILLIS });
            // Most unknown records are explained by the next receipt, so they are announced only after a wait.
            let is_lasting =
                kind != Some(Kind::Pending) && (kind != Some(Kind::Unknown) || is_settled || age >= PATIENCE_MILLIS);
            is_news[index] = is_lasting && !std::mem::replace(&mut memory.is_told, true);
            if is_settled {
                (memory.is_owed, surplus) = (false, surplus.saturating_sub(1));
                course.waived.push(stretch.offsets.clone());
            }
            let tally = if is_settled { &mut sheet.settled } else { &mut sheet.open }.entry(window).or_default();
            *kind.map_or(&mut tally.unclaimed, |kind| &mut tally.counts[kind]) += stretch.records;
        }
        let joined = Joined::unclaimed(self.partition.0, &course.stretches);
        sheet.new.walk(&joined, |index, _| verdicts[index].clone()?.filter(|_| is_news[index]));
        sheet.standing.walk(&joined, |index, _| verdicts[index].take()?.filter(|one| one.kind != Kind::Pending));
    }

    /// For each offset run: none if it is not judged in this round, or else its finding, if it has one.
    fn verdicts(&self, course: &Course, claimed: &[Range<Offset>]) -> Vec<Option<Option<Finding>>> {
        let (dossier, joined) = (with_waiting_runs(course), Joined::unclaimed(self.partition.0, &course.stretches));
        let is_unreadable = self.context.crew.as_ref().is_some_and(|crew| crew.group.problem.is_some());
        let each = |judge: &dyn Fn(&Stretch) -> Option<Finding>| {
            let is_gap = |one: &Stretch| {
                let stands = is_unreadable && matches!(one.memory.kind, Some(Kind::Skipped | Kind::Expired));
                one.memory.is_owed && !stands && !self.context.round.lacks_receipts && !meets(claimed, &one.offsets)
            };
            course.stretches.iter().map(|one| is_gap(one).then(|| judge(one))).collect()
        };
        match &self.context.crew {
            Some(crew) => {
                let delivery = self.delivery(crew, &joined, &dossier);
                let track = delivery.track();
                each(&|stretch| delivery.undelivered(stretch, &track))
            }
            None => {
                let production = self.production(&joined, &dossier, self.bounds.high_watermark, None);
                let witnesses = production.witnesses();
                each(&|stretch| production.unclaimed(stretch, &witnesses))
            }
        }
    }

    fn delivery<'a>(&'a self, crew: &'a Crew<'a>, joined: &'a Joined<'a>, dossier: &'a Dossier) -> Delivery<'a> {
        let (sessions, terms) = (self.context.sessions, &self.context.round.terms);
        let uneven =
            self.partition.1.uneven || sessions.iter().any(|session| session.transactional && session.has_topic());
        Delivery {
            joined,
            dossier,
            sessions,
            crew,
            terms,
            retained: self.bounds.start..self.bounds.high_watermark,
            uneven,
        }
    }

    fn production<'a>(
        &'a self,
        joined: &'a Joined<'a>,
        dossier: &'a Dossier,
        high_watermark: Offset,
        log_end: Option<Offset>,
    ) -> Production<'a> {
        let Context { sessions, holes, round, .. } = self.context;
        Production { joined, dossier, sessions, holes, terms: &round.terms, high_watermark, log_end }
    }
}

fn with_waiting_runs(course: &Course) -> Dossier {
    let waiting = course.waiting.iter().filter(|one| one.log_end.is_none()).flat_map(|one| one.claim.witnesses());
    let earlier = course.dossier.earlier.iter().cloned().chain(waiting).collect();
    Dossier { commits: course.dossier.commits.clone(), earlier, ..Dossier::default() }
}
