//! Plans a round: hands new receipts to their clients, and works out which offsets to read for each.

use std::collections::{BTreeMap, VecDeque};

use super::course::Course;
use super::lane::Lane;
use super::log_progress::{Look, Partition};
use super::round::{Groups, Job, MOST_STRETCHES, Round};
use super::settings::{HOUR_MILLIS, LOG, Rules};
use super::state::Ledger;
use super::windows::WINDOW_MILLIS;
use crate::audit::evidence::Dossier;
use crate::audit::session::{Role, Session};
use crate::audit::stretch::Allowance;
use crate::audit::{Log, Terms};
use crate::log::{Bounds, Period};
use crate::{Offset, Timestamp, TopicId, words};

const MOST_GROUPS: usize = 100;
/// Reading trails the log by up to this long, so that most receipts have arrived, and no offset is read twice.
const LONGEST_WAIT_MILLIS: i64 = 60_000;
/// A transaction that blocks the audit for longer than this is reported as a problem.
const LONGEST_TRANSACTION_SECONDS: f64 = 60.0;

impl Ledger {
    /// Plans the next round. The groups must be described at `now`, before the receipts are read, and the logs after.
    /// Each log's `read_from` must be the offset for [`AuditState::start_for`], or for the settings' `since` if that is
    /// later.
    pub fn plan(
        &mut self,
        now: Timestamp,
        (topic_id, logs): (Option<TopicId>, Vec<Log>),
        Groups { chosen: mut groups, gone, problems: mut doubts, notes }: Groups,
        lacks_receipts: bool,
        rules: &Rules,
    ) -> Round {
        self.inbox.valid_from = self.inbox.valid_from.max(rules.since.map_or(0, Timestamp::millis));
        groups.retain(|group| *group.id != *LOG && (!gone.contains(&group.id) || self.has_work_of(&group.id, now)));
        groups.sort_by_key(|group| !self.audits(&group.id));
        if groups.len() > MOST_GROUPS {
            doubts.push(format!("it has more than {MOST_GROUPS} groups: choose some with `groups`"));
            groups.truncate(MOST_GROUPS);
        }
        let is_replaced =
            self.topic_id.is_some() && std::mem::replace(&mut self.topic_id, topic_id.clone()) != topic_id;
        self.topic_id = topic_id;
        if is_replaced {
            (self.inbox.valid_from, self.partitions) = (now.millis(), BTreeMap::new());
            self.lanes.values_mut().for_each(Lane::start_over);
        }
        let ids = groups.iter().map(|group| (group.id.clone(), group.roster.clone()));
        for (id, roster) in ids.chain([(LOG.into(), None)]) {
            let first_heard = self.inbox.members(&id).filter_map(|one| one.on_topic_since).min();
            let was_ignored = first_heard.zip(self.last_round).is_some_and(|(first, (last, _))| first < last.millis());
            let new = || {
                Lane::new(
                    Self::start_for(now).max(rules.since.unwrap_or(Timestamp::EPOCH)),
                    if was_ignored { now.millis() } else { 0 },
                )
            };
            self.lanes.entry(id).or_insert_with(new).keep_roster(roster, now);
        }
        let oldest = self.since.max(now.plus(-rules.retention_seconds));
        let period = Period { since: Some(oldest), until: Some(Timestamp::from_millis(now.millis() + HOUR_MILLIS)) };
        let mut round = Round {
            terms: Terms {
                now,
                period,
                window_millis: WINDOW_MILLIS,
                latency_objective_millis: rules.latency_objective_millis,
            },
            groups,
            logs,
            lacks_receipts,
            is_cut_short: lacks_receipts,
            horizon_at: Some(now),
            jobs: Vec::new(),
            census: BTreeMap::new(),
            problems: Vec::new(),
            doubts,
            notes,
            reads_on: false,
            allowance: Allowance::of(MOST_STRETCHES),
            stretches_made: 0,
        };
        let due = Timestamp::from_millis(now.millis() - self.wait_millis(now));
        for (index, log) in round.logs.clone().iter().enumerate() {
            match &log.bounds {
                Ok(bounds) => {
                    let origin = match self.audited_until {
                        _ if is_replaced => bounds.last_stable,
                        Some(_) => bounds.start,
                        None => log.read_from.max(bounds.start),
                    };
                    let horizon = self.horizon(index, origin, bounds, now, due);
                    round.horizon_at = round.horizon_at.min(horizon.map(|look| look.covers_until));
                    self.plan_partition(
                        index,
                        (log, bounds),
                        horizon.map_or(origin, |look| look.last_stable.min(bounds.last_stable)),
                        &mut round,
                    );
                    let held = self.partitions[&index].held_back.map(|(since, _)| now.seconds_since(since));
                    round.doubts.extend(held.filter(|seconds| *seconds > LONGEST_TRANSACTION_SECONDS).map(|seconds| {
                        format!(
                            "partition {index}: an open transaction has held back all from offset {} for {}",
                            bounds.last_stable,
                            words::duration(seconds)
                        )
                    }));
                }
                Err(why) => round.problems.push(format!("partition {index}: {why}")),
            }
        }
        let held = self.lanes.values().map(Lane::waiting_runs).sum();
        self.inbox.recount(now, round.logs.len(), held);
        round
    }

    /// Whether a member of the group is running, or one of its claims waits to be judged.
    fn has_work_of(&self, group: &str, now: Timestamp) -> bool {
        self.inbox.members(group).any(|one| one.runs_at(now.millis()))
            || self.inbox.has_claims_of(group)
            || self.lanes.get(group).is_some_and(|lane| lane.waiting_runs() > 0)
    }

    /// How far reading trails the log: a little longer than the running clients' interval between receipts.
    fn wait_millis(&self, now: Timestamp) -> i64 {
        let matters = |one: &&Session| {
            let is_concerned = if one.role == Role::Producer { one.may_produce() } else { self.audits(&one.group_id) };
            is_concerned && one.runs_at(now.millis())
        };
        let longest = self.inbox.sessions().iter().filter(matters).map(|one| one.interval).max();
        longest.map_or(0, |interval| (interval * 5 / 4).min(LONGEST_WAIT_MILLIS))
    }

    /// Records the partition's last stable offset, and returns the latest sample that is no later than `due`. The round
    /// reads up to that offset.
    fn horizon(
        &mut self,
        index: usize,
        origin: Offset,
        bounds: &Bounds,
        now: Timestamp,
        due: Timestamp,
    ) -> Option<Look> {
        let new = || Partition { origin, seen: VecDeque::new(), held_back: None, has_holes: false, uneven: false };
        let Partition { seen, held_back, .. } = self.partitions.entry(index).or_insert_with(new);
        let is_held = |(_, end): &(Timestamp, Offset)| bounds.last_stable < *end.min(&bounds.high_watermark);
        *held_back = held_back.filter(is_held).or(Some((now, bounds.high_watermark)).filter(is_held));
        seen.retain(|look| look.at < now);
        seen.push_back(Look {
            at: now,
            last_stable: bounds.last_stable,
            covers_until: held_back.map_or(now, |(since, _)| since),
        });
        seen.drain(..seen.partition_point(|look| look.at <= due).saturating_sub(1));
        seen.front().copied().filter(|look| look.at <= due)
    }

    fn plan_partition(&mut self, index: usize, (log, bounds): (&Log, &Bounds), horizon: Offset, round: &mut Round) {
        let (mut dossier, origin) = (self.inbox.take(index), self.partitions[&index].origin);
        let (sessions, step) = (self.inbox.sessions(), round.step(self.halvings));
        let groups = round.groups.iter().map(|group| (&*group.id, group.commits.get(&(index as i32))));
        for (id, commit) in groups.chain([(LOG, None)]) {
            let is_own = |session: usize| {
                let session = &sessions[session];
                if id == LOG { session.role == Role::Producer && !session.is_foreign } else { session.is_member_of(id) }
            };
            let own = Dossier {
                claims: dossier.claims.extract_if(.., |claim| is_own(claim.session)).collect(),
                commits: dossier.commits.extract_if(.., |commit| is_own(commit.session)).collect(),
                ..Dossier::default()
            };
            let Some(lane) = self.lanes.get_mut(id) else { continue };
            let commit = commit.map(|commit| commit.offset);
            let course = lane.courses.entry(index).or_insert_with(|| {
                let known =
                    own.claims.iter().map(|claim| claim.extent().start).chain(commit).fold(log.read_from, Offset::min);
                Course::new(if id == LOG { origin } else { origin.max(known).max(bounds.start) })
            });
            course.admit(own, is_own, log.log_end, bounds);
            let reach = course.reach(horizon, commit, id == LOG, round.lacks_receipts);
            let from = course.read_until.min(bounds.high_watermark).max(bounds.start);
            let until = reach.clamp(from, from.plus(step));
            round.is_cut_short |= until < reach;
            round.reads_on |= until > from;
            let (wanted, cuts, with_content) = course.needs(from..until, commit, bounds.start);
            let (lane, stretches) = (id.into(), Vec::new());
            round.jobs.push(Job { lane, partition: index, wanted, until, horizon, cuts, with_content, stretches });
        }
    }
}
