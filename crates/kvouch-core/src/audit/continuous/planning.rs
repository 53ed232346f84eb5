//! Plans a round: hands new receipts to their clients, and works out which offsets to read for each.

use std::collections::{BTreeMap, VecDeque};

use super::client_state::ClientState;
use super::log_progress::{LogProgress, StableOffsetSample};
use super::partition_state::PartitionState;
use super::round::{AuditRound, Groups, MOST_OFFSET_RUNS, ReadPlan};
use super::settings::{AuditRules, HOUR_MILLIS, PRODUCERS};
use super::state::AuditState;
use super::windows::WINDOW_MILLIS;
use crate::audit::evidence::PartitionReceipts;
use crate::audit::offset_run::RunBudget;
use crate::audit::session::{Role, Session};
use crate::audit::{AuditParams, Log};
use crate::coverage::{Gap, What};
use crate::log::{Bounds, Period};
use crate::{Offset, Timestamp, TopicId, words};

const MOST_GROUPS: usize = 100;
/// Reading trails the log by up to this long, so that most receipts have arrived, and no offset is read twice.
const LONGEST_WAIT_MILLIS: i64 = 60_000;
/// A transaction that blocks the audit for longer than this is reported as a problem.
const LONGEST_TRANSACTION_SECONDS: f64 = 60.0;

impl AuditState {
    /// Plans the next round. The groups must be described at `now`, before the receipts are read, and the logs after.
    /// Each log's `read_from` must be the offset for [`AuditState::start_for`], or for the settings' `since` if that is
    /// later.
    pub fn plan(
        &mut self,
        now: Timestamp,
        (topic_id, logs): (Option<TopicId>, Vec<Log>),
        Groups { chosen: mut groups, gone, problems: mut doubts, mut left_out }: Groups,
        lacks_receipts: bool,
        settings: &AuditRules,
    ) -> AuditRound {
        self.inbox.valid_from = self.inbox.valid_from.max(settings.since.map_or(0, Timestamp::millis));
        self.gone_since = gone.iter().map(|id| (id.clone(), *self.gone_since.get(id).unwrap_or(&now))).collect();
        groups.retain(|group| {
            *group.id != *PRODUCERS
                && (!gone.contains(&group.id)
                    || self.has_work_of(&group.id, now)
                    || self.may_return(&group.id, now, &logs))
        });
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
            self.clients.values_mut().for_each(ClientState::start_over);
            self.epochs.clear();
            self.recreated_at = Some(now);
        }
        if let Some(at) = self.recreated_at {
            let detail =
                format!("the records written shortly before {at}, when the topic was found deleted and created again");
            doubts.extend((now.millis() - at.millis() < HOUR_MILLIS).then(|| format!("{detail}, can't be audited")));
            left_out.add(Gap::listed(What::Deleted, detail));
        }
        self.last_failed_send = self.last_failed_send.take().max(self.inbox.evidence.last_failed_send.take());
        if let Some((at, client)) =
            self.last_failed_send.as_ref().filter(|(at, _)| at.millis() >= self.inbox.valid_from)
        {
            let detail =
                format!("sends that failed and may not be in the log, the last by producer {client} at {at:.0}");
            doubts.extend((now.millis() - at.millis() < HOUR_MILLIS).then(|| format!("there are {detail}")));
            left_out.add(Gap::listed(What::Producers, detail));
        }
        let ids = groups.iter().map(|group| (group.id.clone(), group.roster.clone()));
        for (id, roster) in ids.chain([(PRODUCERS.into(), None)]) {
            let first_heard = self.inbox.members(&id).filter_map(|one| one.on_topic_since).min();
            let was_ignored = first_heard.zip(self.last_round).is_some_and(|(first, (last, _))| first < last.millis());
            let new = || {
                ClientState::new(
                    Self::start_for(now).max(settings.since.unwrap_or(Timestamp::EPOCH)),
                    if was_ignored { now.millis() } else { 0 },
                )
            };
            self.clients.entry(id).or_insert_with(new).keep_roster(roster, now);
        }
        let oldest = self.since.max(now.plus(-settings.retention_seconds));
        let period = Period::new(Some(oldest), Some(Timestamp::from_millis(now.millis() + HOUR_MILLIS)));
        let mut round = AuditRound {
            params: AuditParams {
                now,
                period,
                window_millis: WINDOW_MILLIS,
                latency_objective_millis: settings.latency_objective_millis,
            },
            groups,
            logs,
            lacks_receipts,
            is_cut_short: lacks_receipts,
            horizon_at: Some(now),
            plans: Vec::new(),
            scanned: BTreeMap::new(),
            problems: Vec::new(),
            doubts,
            left_out,
            reads_on: false,
            budget: RunBudget::of(MOST_OFFSET_RUNS),
            offset_runs_made: 0,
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
                    round.horizon_at = round.horizon_at.min(horizon.map(|sample| sample.covers_until));
                    self.plan_partition(
                        index,
                        (log, bounds),
                        horizon.map_or(origin, |sample| sample.last_stable.min(bounds.last_stable)),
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
        let held = self.clients.values().map(ClientState::waiting_runs).sum();
        self.inbox.recount(now, round.logs.len(), held);
        round
    }

    /// Whether a deleted group may yet come back, and skip what it left unread. It is let go before retention takes those
    /// records, since that must not page for a group that was retired.
    fn may_return(&self, group: &str, now: Timestamp, logs: &[Log]) -> bool {
        let is_retained = |(index, state): (&usize, &PartitionState)| {
            let start = logs.get(*index).and_then(|log| log.bounds.as_ref().ok()).map(|bounds| bounds.start);
            state.owed().all(|run| start <= Some(run.offsets.start))
        };
        let owes = |client: &ClientState| client.latest_owed().is_some() && client.partitions.iter().all(is_retained);
        self.gone_since.get(group).is_some_and(|since| now.millis() - since.millis() < 24 * HOUR_MILLIS)
            && self.clients.get(group).is_some_and(owes)
    }

    /// Whether a member of the group is running, or one of its claims waits to be judged.
    fn has_work_of(&self, group: &str, now: Timestamp) -> bool {
        self.inbox.members(group).any(|one| one.runs_at(now.millis()))
            || self.inbox.has_claims_of(group)
            || self.clients.get(group).is_some_and(|client| client.waiting_runs() > 0)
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
    ) -> Option<StableOffsetSample> {
        let new = || LogProgress { origin, seen: VecDeque::new(), held_back: None, has_holes: false, uneven: false };
        let LogProgress { seen, held_back, .. } = self.partitions.entry(index).or_insert_with(new);
        let is_held = |(_, end): &(Timestamp, Offset)| bounds.last_stable < *end.min(&bounds.high_watermark);
        *held_back = held_back.filter(is_held).or(Some((now, bounds.high_watermark)).filter(is_held));
        seen.retain(|sample| sample.at < now);
        seen.push_back(StableOffsetSample {
            at: now,
            last_stable: bounds.last_stable,
            covers_until: held_back.map_or(now, |(since, _)| since),
        });
        seen.drain(..seen.partition_point(|sample| sample.at <= due).saturating_sub(1));
        seen.front().copied().filter(|sample| sample.at <= due)
    }

    fn plan_partition(
        &mut self,
        index: usize,
        (log, bounds): (&Log, &Bounds),
        horizon: Offset,
        round: &mut AuditRound,
    ) {
        let (mut receipts, origin) = (self.inbox.take(index), self.partitions[&index].origin);
        let (sessions, step) = (self.inbox.sessions(), round.step(self.halvings));
        // The config's `since`, or a topic that was created again, rules out all that is earlier.
        let (began, has_cut_off) = (self.since.millis(), self.inbox.valid_from > 0);
        let groups = round.groups.iter().map(|group| (&*group.id, group.commits.get(&(index as i32))));
        for (id, commit) in groups.chain([(PRODUCERS, None)]) {
            let is_own = |session: usize| {
                let session = &sessions[session];
                if id == PRODUCERS {
                    session.role == Role::Producer && !session.is_foreign
                } else {
                    session.is_member_of(id)
                }
            };
            let own = PartitionReceipts {
                claims: receipts.claims.extract_if(.., |claim| is_own(claim.session)).collect(),
                commits: receipts.commits.extract_if(.., |commit| is_own(commit.session)).collect(),
                ..PartitionReceipts::default()
            };
            let Some(client) = self.clients.get_mut(id) else { continue };
            let commit = commit.map(|commit| commit.offset);
            let state = client.partitions.entry(index).or_insert_with(|| {
                let known =
                    own.claims.iter().map(|claim| claim.extent().start).chain(commit).fold(log.read_from, Offset::min);
                // A group owes what still waited for it when the audit began, however old that is.
                let claimed =
                    own.claims.iter().filter(|claim| claim.span.until >= began).map(|claim| claim.extent().start);
                let committed = own.commits.iter().filter(|one| one.span.until >= began).map(|one| one.offsets.start);
                let is_at_latest =
                    || sessions.iter().filter(|one| one.is_member_of(id)).all(|one| one.starts_at_latest);
                let waited =
                    claimed.chain(committed).chain(commit).min().or_else(|| (!is_at_latest()).then_some(bounds.start));
                let first = waited.filter(|_| !has_cut_off).into_iter().fold(origin.max(known), Offset::min);
                PartitionState::new(if id == PRODUCERS { origin } else { first.max(bounds.start) })
            });
            state.admit(own, is_own, log.log_end, bounds);
            let reach = state.reach(horizon, commit, id == PRODUCERS, round.lacks_receipts);
            let from = state.read_until.min(log.leadership.intact_until(bounds)).max(bounds.start);
            let until = reach.clamp(from, from.plus(step));
            round.is_cut_short |= until < reach;
            round.reads_on |= until > from;
            let (wanted, cuts, with_content) = state.needs(from..until, commit, bounds.start);
            let (client, offset_runs) = (id.into(), Vec::new());
            round.plans.push(ReadPlan {
                client,
                partition: index,
                wanted,
                until,
                horizon,
                cuts,
                with_content,
                offset_runs,
            });
        }
    }
}
