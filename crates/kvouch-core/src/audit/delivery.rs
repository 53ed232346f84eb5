//! Judges one group on one partition: which records it has received, skipped, received twice or received late.
//!
//! A gap in the group's receipts is dated by the receipts on either side of it. The gap is `skipped` only if no
//! member's receipts are missing from that time, and every member of that time sent receipts. Otherwise some member may
//! have received the records unreported, and they are `unknown`.

use std::ops::Range;

use super::claims::{ClaimCheck, JoinedLog};
use super::evidence::{Claim, ClaimedRun, PartitionReceipts};
use super::findings::{Cause, FindingsBuilder};
use super::gap_bound::{Bracket, GapBound, GapBounds, SKEW_MILLIS};
use super::offset_run::{OffsetRun, RecordState, window_of};
use super::session::{ReceiptGap, Role, Session, Span};
use super::{AuditParams, Finding, Group, GroupCommit, Report};
use crate::finding::Kind;
use crate::offset::{joined, length, overlap};
use crate::{Offset, Text, Timestamp};

/// A consumer has joined its group and found its topics within this time of its start.
const START_UP_MILLIS: i64 = 30_000;

/// What is known of a group and its members, for all partitions.
pub(super) struct GroupContext<'a> {
    pub info: &'a Group,
    pub receipt_gaps: Vec<ReceiptGap>,
    /// Set if no gap in the group's receipts proves a skip: the reason, and the member that causes it.
    pub doubt: Option<(Cause, Option<Text>)>,
    /// The client id and time of membership of each member without receipts, including those that have left.
    silent: Vec<(Text, Span)>,
    starts_at_latest: bool,
    has_ignored_receipts: bool,
    /// Whether a member has received records that were written before the group began, on any partition.
    has_read_backlog: bool,
    /// When a member is known to have been on the topic, or earlier if that member was running long before it found the topic.
    on_topic_since: Option<i64>,
    /// When such a member, or one on `latest` that has had no record of any topic, first said goodbye.
    first_left_at: Option<i64>,
}

impl<'a> GroupContext<'a> {
    pub fn new(group: &'a Group, sessions: &[Session], now: i64) -> Self {
        let own = || sessions.iter().enumerate().filter(|(_, session)| session.is_member_of(&group.id));
        // Clients in different processes may have the same id.
        let mut running: Vec<&Text> =
            own().filter(|(_, one)| one.runs_at(now)).map(|(_, one)| &one.client_id).collect();
        let mut is_silent = |member: &&Text| {
            running.iter().position(|id| id == member).map(|index| running.swap_remove(index)).is_none()
        };
        let on_topic_since =
            own().filter_map(|(_, one)| Some(one.on_topic_since?.min(one.life().from + START_UP_MILLIS))).min();
        let doubt = match &group.problem {
            Some(_) => Some((Cause::Unreadable, None)),
            None if own().next().is_none() || (on_topic_since.is_none() && group.commits.is_empty()) => {
                Some((Cause::NoReceipts, None))
            }
            None => group.members.iter().find(&mut is_silent).map(|member| {
                let has_reported =
                    own().any(|(_, one)| one.client_id == *member && one.closed_at.is_none() && !one.runs_at(now));
                (if has_reported { Cause::ReceiptMissing } else { Cause::MemberWithoutReceipts }, Some(member.clone()))
            }),
        };
        let receipt_gaps = own().flat_map(|(index, session)| session.receipt_gaps(index, now)).collect();
        Self {
            info: group,
            receipt_gaps,
            silent: group.roster.iter().flat_map(|roster| roster.without_receipts(own().map(|(_, one)| one))).collect(),
            on_topic_since,
            first_left_at: own()
                .filter(|(_, one)| one.has_topic() || (one.starts_at_latest && !one.has_any_topic))
                .filter_map(|(_, one)| one.closed_at)
                .min(),
            doubt,
            has_read_backlog: false,
            has_ignored_receipts: false,
            starts_at_latest: own().next().is_some() && own().all(|(_, one)| one.starts_at_latest),
        }
    }

    /// Treats the group as new to the topic at `millis`, since its earlier receipts may have been ignored.
    pub fn heard_from(self, millis: i64) -> Self {
        let [on_topic_since, first_left_at] = [self.on_topic_since, self.first_left_at].map(|at| Some(at?.max(millis)));
        Self { on_topic_since, first_left_at, has_ignored_receipts: millis > 0, ..self }
    }

    /// Takes the claims on all partitions.
    pub fn with_claims<'c>(self, mut claims: impl Iterator<Item = &'c Claim>, sessions: &[Session]) -> Self {
        let is_older = |claim: &Claim| Some(claim.stamped.0) < self.on_topic_since;
        let has_read_backlog =
            claims.any(|claim| sessions[claim.session].is_member_of(&self.info.id) && is_older(claim));
        Self { has_read_backlog, ..self }
    }

    /// Whether no member without receipts came before those that send them.
    fn is_new(&self) -> bool {
        self.silent.iter().all(|(_, stay)| Some(stay.from) > self.on_topic_since)
    }

    /// Whether nothing explains records before the group's known start: it does not start at `latest`, and nobody has
    /// read them without receipts.
    pub fn has_missed_its_start(&self) -> bool {
        let knows_all_members = self.info.roster.as_ref().is_some_and(|roster| roster.read_until.is_some());
        knows_all_members && self.is_new() && !self.starts_at_latest && !self.has_ignored_receipts
    }

    /// Whether the group had begun on the topic when a record got this timestamp, allowing for the clocks' difference.
    fn was_there(&self, stamped: i64) -> bool {
        self.on_topic_since.is_some_and(|since| stamped > since + SKEW_MILLIS)
            || self.first_left_at.is_some_and(|left| stamped > left)
    }

    /// The group's commit. If the broker no longer has one, this is the greatest that a member has reported. A reported
    /// commit from before the period, or past `end`, is ignored: it may be of an earlier topic of the same name.
    pub fn commit(
        &self,
        partition: i32,
        receipts: &PartitionReceipts,
        sessions: &[Session],
        params: &AuditParams,
        end: Offset,
    ) -> Option<GroupCommit> {
        let is_current = |one: &&GapBound| {
            one.offsets.start <= end && params.period.since.is_none_or(|since| one.span.from >= since.millis())
        };
        let reported =
            receipts.commits.iter().filter(|one| sessions[one.session].is_member_of(&self.info.id)).filter(is_current);
        let greatest =
            reported.map(|one| one.offsets.start).max().map(|offset| GroupCommit { offset, by_consumer: true });
        self.info.commits.get(&partition).copied().or(greatest)
    }
}

pub(super) struct Delivery<'a> {
    pub joined: &'a JoinedLog<'a>,
    pub receipts: &'a PartitionReceipts,
    pub sessions: &'a [Session],
    pub group: &'a GroupContext<'a>,
    pub params: &'a AuditParams,
    /// The log's start and its high watermark.
    pub retained: Range<Offset>,
    /// Whether some offsets of the log hold no record.
    pub uneven: bool,
}

/// What the group has reported and committed on one partition.
pub(super) struct GroupPosition {
    gap_bounds: GapBounds,
    commits: Vec<GapBound>,
    commit: Option<GroupCommit>,
    /// The group's earliest known position. It is not expected to have received anything before this offset.
    start: Offset,
}

impl Delivery<'_> {
    /// `asks_for_deleted` is whether the period reaches back before the log's start.
    pub fn judge(&self, asks_for_deleted: bool, findings: &mut FindingsBuilder, report: &mut Report) {
        let (group, position) = (&self.group.info.id, self.group_position());
        // A new group that starts at `latest` has chosen to pass over what was there. Any other may have missed it.
        let has_chosen = self.group.starts_at_latest
            && self.group.is_new()
            && (position.commit.is_some() || !self.group.has_read_backlog);
        let mut before_start = 0;
        if asks_for_deleted {
            self.judge_deleted(&position, Offset::ZERO, findings);
            let deleted_until = self.retained.start.min(position.start);
            let sent = self.joined.claims.iter().filter(|claim| self.sessions[claim.session].role == Role::Producer);
            let sent = sent.filter(|claim| !has_chosen || self.group.was_there(claim.stamped.1));
            let deleted = sent
                .flat_map(|claim| &claim.runs)
                .map(|run| run.offsets.end.min(deleted_until).past(run.offsets.start));
            report.group(group).unexplained_start += deleted.sum::<u64>();
        }
        findings.walk(self.joined, |index, run| {
            let finding = self.own_claim_on(index).is_none().then(|| self.undelivered(run, &position))?;
            before_start += if finding.is_none() { run.records } else { 0 };
            finding
        });
        let own = report.group(group);
        let aborted = self
            .joined
            .offset_runs
            .iter()
            .enumerate()
            .filter(|(_, run)| run.state == RecordState::Aborted && run.window.is_some());
        own.aborted_received +=
            aborted.filter(|(index, _)| self.own_claim_on(*index).is_some()).map(|(_, run)| run.records).sum::<u64>();
        own.unreceived_backfill += self.unreceived_backfill(&position);
        *if has_chosen { &mut own.before_start } else { &mut own.unexplained_start } += before_start;
        self.judge_claims(findings, report);
    }

    /// The records that lie among the period's, are stamped before it, and are in no receipt of the group.
    fn unreceived_backfill(&self, position: &GroupPosition) -> u64 {
        let runs = self.joined.offset_runs;
        let mut in_period = runs.iter().filter(|run| run.window.is_some()).map(|run| run.offsets.start);
        let Some(first) = in_period.next() else { return 0 };
        let end = self.params.period.until.map_or(self.retained.end, |_| in_period.next_back().unwrap_or(first));
        let is_backfill = |(index, run): &(usize, &OffsetRun)| {
            (first.max(position.start)..end).contains(&run.offsets.start)
                && run.state == RecordState::Committed
                && run.window.is_none()
                && self.params.period.is_long_before(Timestamp::from_millis(run.stamped.1))
                && self.own_claim_on(*index).is_none()
        };
        let own = self.receipts.earlier.iter().filter(|one| self.is_member(one.session));
        let received = joined(own.map(|one| one.offsets.clone()).collect());
        let unreceived = |(_, run): (usize, &OffsetRun)| {
            run.records.saturating_sub(received.iter().map(|range| length(&overlap(range, &run.offsets))).sum())
        };
        runs.iter().enumerate().filter(is_backfill).map(unreceived).sum()
    }

    /// A group that lags may never have been offered these, so they prove nothing. Markers count among them.
    pub fn compacted_unreceived(&self, read_from: Offset) -> u64 {
        let position = self.group_position();
        let passed = position.start.max(read_from)..position.commit.map_or(Offset::ZERO, |commit| commit.offset);
        let unreported = |gap: Range<Offset>| {
            let runs = self.joined.within(&gap).map(|run| self.joined.offset_runs[run].records);
            gap.end.past(gap.start).saturating_sub(runs.sum())
        };
        position.gap_bounds.gaps(passed).into_iter().map(unreported).sum()
    }

    pub fn judge_claims(&self, findings: &mut FindingsBuilder, report: &mut Report) {
        let (joined, group) = (self.joined, &self.group.info.id);
        for (index, claim) in joined.claims.iter().enumerate().filter(|(index, _)| self.is_own(*index)) {
            let window = window_of(claim.stamped.0, self.params.window_millis);
            report.add_latency(Some(group), window, claim);
            if joined.checks[index] == (ClaimCheck::Agrees { content: Some(false) }) {
                let altered = Finding {
                    upper_bound: claim.count > 1,
                    window: Some(window),
                    ..Finding::of(Kind::Altered, None).by(&self.sessions[claim.session])
                };
                claim.runs.iter().for_each(|run| findings.add_offsets(&altered, joined.partition, run.offsets.clone()));
            }
        }
        findings.walk(joined, |index, run| {
            for (claim, _) in self.deliveries(index) {
                report.add_consumed(group, run.window?, joined.claims[claim].session, run.records);
            }
            let differing = self
                .own_claim_on(index)
                .filter(|_| run.history.times == 0 && self.deliveries(index).next().is_none())?;
            Some(Finding::unknown(Cause::Differs).by(&self.sessions[joined.claims[differing].session]))
        });
        findings.walk(joined, |index, run| {
            let latest = self
                .deliveries(index)
                .map(|(claim, _)| &joined.claims[claim])
                .max_by_key(|claim| (claim.span.until, claim.sequence));
            self.deliveries(index)
                .nth(1usize.checked_sub(run.history.times.into())?)
                .and(latest)
                .map(|claim| Finding::of(Kind::Redelivered, None).by(&self.sessions[claim.session]))
        });
        let Some(objective) = self.params.latency_objective_millis else { return };
        findings.walk(joined, |index, run| {
            let timed = self.deliveries(index).filter_map(|(claim, run)| Some((claim, run.latency?)));
            let (claim, (least, greatest)) = timed
                .min_by_key(|(_, latency)| latency.1)
                .filter(|(_, latency)| latency.1 > objective && run.history.times == 0)?;
            let may_have_been_in_time = |gap: &&ReceiptGap| {
                let is_earlier =
                    gap.span.from <= joined.claims[claim].span.from.min(run.stamped.1.saturating_add(objective));
                is_earlier && gap.span.until >= run.stamped.0
            };
            if let Some(gap) = self.group.receipt_gaps.iter().find(may_have_been_in_time) {
                return Some(Finding::unknown(Cause::ReceiptMissing).by(&self.sessions[gap.session]));
            }
            let late = Finding::of(Kind::Late, None).by(&self.sessions[joined.claims[claim].session]);
            Some(Finding { upper_bound: least <= objective, latency_millis: Some(greatest), ..late })
        });
    }

    fn is_member(&self, session: usize) -> bool {
        self.sessions[session].is_member_of(&self.group.info.id)
    }

    fn is_own(&self, claim: usize) -> bool {
        self.is_member(self.joined.claims[claim].session)
    }

    fn own_claim_on(&self, run: usize) -> Option<usize> {
        self.joined.claims_on(run).map(|(claim, _)| claim).find(|claim| self.is_own(*claim))
    }

    /// The group's claims on an offset run, without those about other records that once had the same offsets.
    pub fn deliveries(&self, run: usize) -> impl Iterator<Item = (usize, &ClaimedRun)> {
        let (least, greatest) = self.joined.offset_runs[run].stamped;
        self.joined.claims_on(run).filter(move |(claim, _)| {
            let (from, until) = self.joined.claims[*claim].stamped;
            self.is_own(*claim)
                && match self.joined.checks[*claim] {
                    ClaimCheck::Agrees { .. } => true,
                    ClaimCheck::Partial => least >= from && greatest <= until,
                    ClaimCheck::Differs | ClaimCheck::OnlyTimestampsDiffer { .. } => false,
                }
        })
    }

    pub fn group_position(&self) -> GroupPosition {
        let gap_bounds = self.receipts.gap_bounds(self.joined.claims, |session| self.is_member(session));
        let commit =
            self.group.commit(self.joined.partition, self.receipts, self.sessions, self.params, self.retained.end);
        let commits: Vec<GapBound> =
            self.receipts.commits.iter().filter(|one| self.is_member(one.session)).cloned().collect();
        let reported = gap_bounds.first().into_iter().chain(&commits).map(|one| one.offsets.start);
        let known = reported.chain(commit.map(|commit| commit.offset)).min();
        let start = known.unwrap_or(if self.group.starts_at_latest { self.retained.end } else { self.retained.start });
        GroupPosition { gap_bounds, commits, commit, start }
    }

    /// The finding for records that the group has not reported. None if they are from before its known start.
    pub fn undelivered(&self, run: &OffsetRun, position: &GroupPosition) -> Option<Finding> {
        let finding = self.unreported(run, position)?.in_group(&self.group.info.id);
        // Only a continuous audit knows of records that have been deleted since it read them.
        let was_never_passed =
            finding.kind == Kind::Pending && position.commit.is_some_and(|commit| commit.offset <= run.offsets.start);
        let has_expired = run.offsets.end <= self.retained.start
            && (was_never_passed || (finding.kind == Kind::Skipped && !run.history.was_skipped));
        Some(if has_expired { Finding::of(Kind::Expired, None).in_group(&self.group.info.id) } else { finding })
    }

    fn unreported(&self, run: &OffsetRun, position: &GroupPosition) -> Option<Finding> {
        let (gap, is_owed) = (&run.offsets, run.offsets.start >= position.start);
        let is_passed = position.commit.is_some_and(|commit| commit.offset >= gap.end);
        let was_there = self.group.was_there(run.stamped.1);
        // A group with no position at all on a partition gets no benefit of the clocks' difference.
        let has_not_begun = was_there
            || (position.commit.is_none() && self.group.on_topic_since.is_some_and(|since| run.stamped.1 > since));
        match &self.group.doubt {
            Some((cause @ (Cause::NoReceipts | Cause::Unreadable), _)) => {
                return Some(Finding::unknown(*cause));
            }
            _ if !is_passed && (is_owed || (has_not_begun && position.gap_bounds.first().is_none())) => {
                return Some(Finding::of(
                    Kind::Pending,
                    (run.state == RecordState::Undecided).then_some(Cause::OpenTransaction),
                ));
            }
            _ => {}
        }
        let bracket = position.bracket(gap);
        let skipped = || match bracket.session_on_both_sides() {
            Some(session) => Finding::of(Kind::Skipped, Some(Cause::Jumped)).by(&self.sessions[session]),
            None => Finding::of(Kind::Skipped, Some(Cause::CommitMoved)),
        };
        self.doubt(&bracket, position).or_else(|| match is_owed {
            true => Some(self.silent_member(&bracket).unwrap_or_else(skipped)),
            false => was_there.then(|| Finding::unknown(Cause::BeforeStart)),
        })
    }

    fn silent_member(&self, bracket: &Bracket<'_>) -> Option<Finding> {
        let (client_id, _) = self.group.silent.iter().find(|(_, stay)| bracket.meets(*stay, None))?;
        Some(Finding { client_id: Some(client_id.clone()), ..Finding::unknown(Cause::MemberWithoutReceipts) })
    }

    /// An `unknown` finding, if unreported records may have been received even so.
    fn doubt(&self, bracket: &Bracket<'_>, position: &GroupPosition) -> Option<Finding> {
        if let Some((cause, member)) = &self.group.doubt {
            return Some(Finding { client_id: member.clone(), ..Finding::unknown(*cause) });
        }
        if let Some(gap) = self.group.receipt_gaps.iter().find(|gap| bracket.overlaps(gap)) {
            return Some(Finding::unknown(Cause::ReceiptMissing).by(&self.sessions[gap.session]));
        }
        let is_unreported = |commit: GroupCommit| {
            commit.by_consumer && position.commits.iter().all(|one| one.offsets.start != commit.offset)
        };
        (bracket.after.is_none() && position.commit.is_some_and(is_unreported))
            .then(|| Finding::unknown(Cause::MemberWithoutReceipts))
    }

    /// Whether a deleted gap may have held only markers and aborted records, which a consumer never receives.
    fn may_be_no_record(&self, gap: &Range<Offset>, bracket: &Bracket<'_>) -> bool {
        let is_single = gap.end.past(gap.start) == 1;
        if self.uneven {
            let sides = bracket.before.zip(bracket.after).filter(|(_, after)| after.offsets.start == gap.end);
            return is_single
                || sides.is_some_and(|(before, after)| (before.session, before.span) == (after.session, after.span));
        }
        // An empty log does not show whether it has had transactions.
        let is_claimed =
            || self.joined.claims.iter().flat_map(|claim| &claim.runs).any(|run| run.offsets.contains(&gap.start));
        is_single && self.retained.is_empty() && !is_claimed()
    }

    /// Judges the unreported offsets from `from` on that retention has deleted.
    pub fn judge_deleted(&self, position: &GroupPosition, from: Offset, findings: &mut FindingsBuilder) {
        let earlier = self.receipts.outside.iter().filter(|((_, is_after), _)| !is_after);
        let start = earlier.map(|(_, one)| one.offsets.end).fold(position.start.max(from), Offset::max);
        for gap in position.gap_bounds.gaps(start..self.retained.start) {
            let is_last = gap.end == self.retained.start;
            let bracket = position.bracket(&gap);
            if self.may_be_no_record(&gap, &bracket) {
                continue;
            }
            let was_never_passed = is_last && position.commit.is_some_and(|commit| commit.offset <= gap.start);
            let doubt =
                self.doubt(&bracket, position).or_else(|| self.silent_member(&bracket)).filter(|_| !was_never_passed);
            let finding = doubt.unwrap_or_else(|| match self.uneven && !was_never_passed {
                true => Finding::unknown(Cause::Deleted),
                false => Finding { upper_bound: self.uneven, ..Finding::of(Kind::Expired, None) },
            });
            findings.add_offsets(&finding.in_group(&self.group.info.id), self.joined.partition, gap);
        }
    }
}

impl GroupPosition {
    /// The reports on either side of a gap. If no later record was received, the first commit past the gap stands in.
    fn bracket(&self, gap: &Range<Offset>) -> Bracket<'_> {
        let Bracket { before, after } = self.gap_bounds.around(gap);
        let is_past = |commit: &&GapBound| {
            commit.offsets.start >= gap.end && before.is_none_or(|before| commit.span.until >= before.span.until)
        };
        Bracket {
            before,
            after: after.or_else(|| self.commits.iter().filter(is_past).min_by_key(|commit| commit.span.until)),
        }
    }
}
