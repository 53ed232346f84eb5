//! Plans a round: hands new receipts to their clients, and works out which offsets to read for each.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::course::Course;
use super::lane::Lane;
use super::{HOUR_MILLIS, LOG, Ledger, Look, MOST_GROUPS, Partition, Rules};
use crate::audit::evidence::Dossier;
use crate::audit::session::{Role, Session};
use crate::audit::stretch::{Allowance, Standing, Stretch};
use crate::audit::{Group, Log, Sums, Terms, Tracer, Writer};
use crate::finding::Census;
use crate::log::{Bounds, Period, Read};
use crate::offset::meets;
use crate::{Offset, Text, Timestamp, TopicId, words};

pub(super) const WINDOW_MILLIS: i64 = 15_000;
const MOST_STRETCHES: usize = 500_000;
/// The most offsets that one round reads, over all partitions.
const MOST_OFFSETS: u64 = 50_000_000;
/// Reading trails the log by up to this long, so that most receipts have arrived, and no offset is read twice.
const LONGEST_WAIT_MILLIS: i64 = 60_000;

/// A transaction that blocks the audit for longer than this is reported as a problem.
const LONGEST_TRANSACTION_SECONDS: f64 = 60.0;

/// The groups of a round.
#[derive(Default)]
pub struct Groups {
    pub chosen: Vec<Group>,
    /// The chosen groups that the cluster no longer has, and that the user has not named.
    pub gone: Vec<Text>,
    /// Why groups may be missing from `chosen`, and remarks that do not affect the verdict.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

/// What is to be read of one partition for one client, and the runs that reading it has made.
pub(super) struct Job {
    pub lane: Text,
    pub partition: usize,
    /// The offsets to read, as sorted ranges that do not touch.
    pub wanted: Vec<Range<Offset>>,
    /// How far the client will have read after this round, and how far the log is ready to be read.
    pub until: Offset,
    pub horizon: Offset,
    pub cuts: Arc<[Offset]>,
    pub with_content: bool,
    pub stretches: Vec<Stretch>,
}

/// One round between planning and settling: the reads to make, and their results.
pub struct Round {
    pub(super) terms: Terms,
    pub(super) groups: Vec<Group>,
    pub(super) logs: Vec<Log>,
    /// Whether unread receipts remain in their topic, so that no gap in the reported offsets proves anything.
    pub(super) lacks_receipts: bool,
    pub(super) is_cut_short: bool,
    pub(super) horizon_at: Option<Timestamp>,
    pub(super) jobs: Vec<Job>,
    pub(super) census: BTreeMap<usize, Census>,
    /// `problems` say why the round has not read everything, and `doubts` why else it can't vouch for the topic.
    pub(super) problems: Vec<String>,
    pub(super) doubts: Vec<String>,
    pub(super) notes: Vec<String>,
    pub(super) reads_on: bool,
    allowance: Allowance,
    /// The number of offset runs made by all builders, including those in other processes.
    stretches_made: usize,
}

/// The builders for one read: one for each client that wants it, so that each record is read and summed only once.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tracers {
    tracers: Vec<(usize, Tracer)>,
    with_content: bool,
}

impl Tracers {
    /// Gives builders one budget again after they were sent to another process, where each would have its own.
    pub fn reunite<'a>(all: impl Iterator<Item = &'a mut Self>) {
        let allowance = Allowance::of(MOST_STRETCHES);
        all.flat_map(|one| &mut one.tracers).for_each(|(_, tracer)| tracer.allowance = allowance.clone());
    }

    /// Takes each record in order, like [`RunBuilder::add`].
    #[inline]
    pub fn add(
        &mut self,
        offset: Offset,
        wire_timestamp: i64,
        writer: Writer,
        standing: Standing,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) {
        let sums = Sums::of(offset, wire_timestamp.max(-1), key.map(<[u8]>::len), value, self.with_content);
        self.tracers
            .iter_mut()
            .for_each(|(_, tracer)| tracer.add_summed(offset, wire_timestamp, writer, standing, sums));
    }
}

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
                !session.is_foreign
                    && if id == LOG {
                        session.role == Role::Producer
                    } else {
                        session.role == Role::Consumer && *session.group_id == *id
                    }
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

impl Round {
    /// The reads to make. They are cut so that each client wants either all of a read or none of it.
    pub fn reads(&self) -> Vec<Read> {
        let mut reads = Vec::new();
        for jobs in self.jobs.chunk_by(|one, other| one.partition == other.partition) {
            let mut edges: Vec<Offset> =
                jobs.iter().flat_map(|job| &job.wanted).flat_map(|one| [one.start, one.end]).collect();
            edges.sort_unstable();
            edges.dedup();
            let between = edges.windows(2).map(|pair| pair[0]..pair[1]);
            let wanted = between.filter(|offsets| jobs.iter().any(|job| meets(&job.wanted, offsets)));
            reads.extend(wanted.map(|offsets| Read { partition: jobs[0].partition, offsets, undecided: false }));
        }
        reads
    }

    pub fn tracers(&self, read: &Read) -> Tracers {
        let first = self.jobs.partition_point(|job| job.partition < read.partition);
        let of_partition =
            self.jobs.iter().enumerate().skip(first).take_while(|(_, job)| job.partition == read.partition);
        let jobs = of_partition.filter(|(_, job)| meets(&job.wanted, &read.offsets));
        let tracer = |(index, job): (usize, &Job)| {
            let [first, last] =
                [read.offsets.start, read.offsets.end].map(|at| job.cuts.partition_point(|cut| *cut < at));
            (index, Tracer::new(job.cuts[first..last].into(), &self.terms, self.allowance.clone()))
        };
        Tracers { with_content: jobs.clone().any(|(_, job)| job.with_content), tracers: jobs.map(tracer).collect() }
    }

    /// Takes the result of a read. A partition's builders must come in the order of their offsets. After a failure, the
    /// round leaves the partition's state unchanged.
    pub fn add_traced(&mut self, partition: usize, tracers: Tracers, census: Census, failure: Option<Text>) {
        self.census.entry(partition).or_default().add(census);
        for (job, mut tracer) in tracers.tracers {
            self.jobs[job].stretches.append(&mut tracer.stretches);
            self.stretches_made += tracer.made;
        }
        if let Some(why) = failure {
            self.problems.push(format!("partition {partition}: {why}"));
            self.logs[partition].bounds = Err(why);
        }
    }

    pub(super) fn has_overflowed(&self) -> bool {
        self.stretches_made > MOST_STRETCHES
    }

    pub(super) fn has_room_to_spare(&self) -> bool {
        self.stretches_made < MOST_STRETCHES / 4
    }

    pub(super) fn can_be_halved(&self, halvings: u32) -> bool {
        self.step(halvings) > 1
    }

    fn step(&self, halvings: u32) -> u64 {
        ((MOST_OFFSETS / self.logs.len().max(1) as u64) >> halvings).max(1)
    }
}
