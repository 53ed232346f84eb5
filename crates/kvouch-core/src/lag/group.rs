//! Judges all partitions of one group together, because a member divides its time among those that it owns.

use std::borrow::Cow;

use super::backlog::OffsetReading;
use super::judge::PartitionJudge;
use super::judgement::{Doubt, Judgement, Risk, TopicContext};
use super::progress::{Change, PartitionHistory};
use super::sharing::{FairShare, PartitionLoad};
use super::speed::{Basis, Rate, Step};
use super::topic::{TopicHistory, TopicLog};
use super::{Arrivals, CountFrom, Eta, Status, TopicSample, credible};
use crate::Timestamp;

pub(super) const UNPROVEN_SHOWN_SECONDS: f64 = 3600.0;

/// One topic of the group. The partitions of `history` and `sample` are in the same order.
pub(super) struct GroupTopic<'a> {
    pub sample: &'a TopicSample,
    pub history: &'a mut TopicHistory,
    pub log: &'a TopicLog,
    pub context: TopicContext<'a>,
    /// No member subscribes to the topic, and the user has not named it, so its lag raises no alert.
    pub abandoned: bool,
    /// Whether the config has changed the policy under which the topic's alerts were raised.
    pub has_new_policy: bool,
    /// Whether the config has instead left the topic without any.
    pub has_lost_sla: bool,
}

/// What was found on one partition.
pub(super) struct PartitionResult {
    pub reading: OffsetReading,
    pub change: Change,
    pub judgement: Judgement,
    pub catch_up_eta: Eta,
}

/// Where to find a partition among the group's topics, and which member owns it.
#[derive(Clone, Copy)]
struct PartitionIndex {
    member: Option<u32>,
    topic: usize,
    index: usize,
}

struct GroupJudge<'a, 'b> {
    now: Timestamp,
    topics: &'b mut [GroupTopic<'a>],
    judged: Vec<Vec<PartitionResult>>,
}

/// Returns a result for each partition of each topic, in their order.
pub(super) fn judge_group(now: Timestamp, topics: &mut [GroupTopic<'_>]) -> Vec<Vec<PartitionResult>> {
    let judged = topics.iter_mut().map(|topic| observe(now, topic)).collect();
    let mut places = Vec::new();
    for (position, topic) in topics.iter().enumerate() {
        let place = |(index, history): (usize, &PartitionHistory)| PartitionIndex {
            member: history.member.filter(|_| !topic.abandoned),
            topic: position,
            index,
        };
        places.extend(topic.history.partitions.iter().enumerate().map(place));
    }
    places.sort_by_key(|place| place.member);
    let mut group = GroupJudge { now, topics, judged };
    // A partition whose owner was never seen is judged alone, so that it is not credited with another's speed.
    for owned in places.chunk_by(|one, other| one.member.is_some() && one.member == other.member) {
        group.record_speeds(owned);
        group.judge_member(owned);
    }
    for (topic, judged) in group.topics.iter_mut().zip(&mut group.judged) {
        for ((history, sample), judged) in topic.history.partitions.iter_mut().zip(&topic.sample.partitions).zip(judged)
        {
            history.frozen.apply(&topic.context, sample, &mut judged.judgement);
            if judged.reading.backlog().is_some() {
                history.at_risk = matches!(judged.judgement.risk, Risk::Real { .. });
            }
        }
    }
    group.judged
}

fn observe(now: Timestamp, topic: &mut GroupTopic<'_>) -> Vec<PartitionResult> {
    let history = &mut *topic.history;
    let (partitions, policy) = (&topic.sample.partitions, topic.context.policy);
    let is_read = history.partitions.iter().any(|one| one.member.is_some())
        && partitions.iter().any(|one| one.commit.offset().is_some());
    let pairs = history.partitions.iter_mut().zip(&topic.sample.partitions);
    let judged: Vec<PartitionResult> = pairs
        .map(|(history, sample)| {
            let mut reading = OffsetReading::of(sample);
            if let OffsetReading::Known(backlog) = &mut reading {
                backlog.head_at = credible(backlog.head_at, now).filter(|_| policy.count_from == CountFrom::Timestamp);
            }
            let gap_seconds = history.seen.map_or(0.0, |seen| now.seconds_since(seen.at));
            let change = history.observe(&topic.context, is_read, sample, &mut reading);
            history.note_gap(now, gap_seconds, policy.stall_after_seconds());
            let judgement = match reading {
                OffsetReading::Unreadable => Judgement::plain(Status::Unknown, Risk::Unknown(Doubt::Unreadable)),
                OffsetReading::BeyondEnd => Judgement::plain(Status::BeyondEnd, Risk::Unknown(Doubt::Unreadable)),
                OffsetReading::Known(backlog) => {
                    history.stalled &= backlog.waiting > 0;
                    let status = if backlog.commit.is_some() { Status::CaughtUp } else { Status::NeverCommitted };
                    Judgement::plain(status, Risk::Fine { clear: true })
                }
            };
            PartitionResult { reading, change, catch_up_eta: judgement.drain_eta, judgement }
        })
        .collect();
    history.unproven_at.take_if(|at| now.seconds_since(*at) > UNPROVEN_SHOWN_SECONDS);
    if judged.iter().any(|judged| judged.change.may_have_skipped) {
        history.unproven_at = Some(now);
    }
    if judged.iter().any(|judged| judged.change.is_aborted) {
        history.aborted_at = Some(now);
    }
    if judged.iter().any(|judged| judged.change.is_unverified) {
        history.unverified_at = Some(now);
    }
    if judged.iter().any(|judged| judged.reading.backlog().is_some())
        && let Some(before) = history.observed_at.replace(now)
    {
        let interval = now.seconds_since(before);
        let consumed: f64 = judged.iter().filter_map(|judged| judged.change.step).map(|step| step.offsets).sum();
        history.consumed.add(consumed as u64, interval);
        history.produced.add(judged.iter().fold(0, |sum, judged| judged.change.produced.saturating_add(sum)), interval);
        let pause = judged.iter().filter_map(|judged| judged.change.pause).reduce(f64::max);
        if consumed > 0.0 || pause.is_some() {
            history.rhythm.progressed(now, interval, pause);
            topic.context.rhythm_seconds = history.rhythm.seconds();
        }
    }
    judged
}

impl GroupJudge<'_, '_> {
    fn history(&self, place: &PartitionIndex) -> &PartitionHistory {
        &self.topics[place.topic].history.partitions[place.index]
    }

    fn arrivals(&self, place: &PartitionIndex) -> Option<&Arrivals> {
        self.topics[place.topic].log.arrivals(self.history(place).partition)
    }

    /// Records each commit step as a measurement of speed, dividing the member's time among its busy partitions.
    /// Kafka's consumers finish one partition's fetch before they turn to the next, so the time that a partition waits
    /// for its turn does not count against its speed.
    fn record_speeds(&mut self, owned: &[PartitionIndex]) {
        let step_of = |place: &PartitionIndex| self.judged[place.topic][place.index].change.step;
        let is_busy = owned.iter().filter_map(step_of).any(|step| step.busy);
        // The step that finishes a backlog took part of the time too.
        let took_time =
            |step: &Step, history: &PartitionHistory| is_busy && (step.busy || history.speed.last_busy_at().is_some());
        let sharers =
            || owned.iter().filter_map(|place| step_of(place).filter(|step| took_time(step, self.history(place))));
        let shares = sharers().count() as f64;
        let member_rate: f64 = sharers().map(|step| step.offsets / step.served_seconds).sum();
        for place in owned {
            let topic = &mut self.topics[place.topic];
            let history = &mut topic.history.partitions[place.index];
            if let Some(mut step) = self.judged[place.topic][place.index].change.step {
                step.served_seconds /= if took_time(&step, history) { shares } else { 1.0 };
                history.speed.record(self.now, step, member_rate, topic.context.horizon_seconds());
            }
            if is_busy {
                history.note_member_busy(self.now);
            }
        }
    }

    /// The work that a partition gives its member. A partition that can't be read counts with its last known backlog.
    fn load(&self, place: &PartitionIndex) -> Option<PartitionLoad> {
        let history = self.history(place);
        let waiting = history.seen.filter(|seen| seen.waiting > 0 && !history.stalled && !history.blocked)?.waiting;
        // Keeping up with the partitions that have no backlog is already part of the measured speed.
        let arrivals = history.speed.last_busy_at().and_then(|_| self.arrivals(place));
        let horizon = self.topics[place.topic].context.horizon_seconds();
        Some(PartitionLoad {
            waiting: waiting as f64,
            arriving_per_second: arrivals.map_or(0.0, |log| log.sustained_rate(horizon)),
        })
    }

    fn judge_member(&mut self, owned: &[PartitionIndex]) {
        let has_backlog = |place: &PartitionIndex| self.history(place).seen.is_some_and(|seen| seen.waiting > 0);
        let Some(first) = owned.iter().find(|place| has_backlog(place)) else { return };
        let context = self.topics[first.topic].context;
        let (stall_after_seconds, horizon) = (context.policy.stall_after_seconds(), context.horizon_seconds());
        let rate = Rate::of_member(
            owned.iter().map(|place| &self.history(place).speed),
            self.now,
            stall_after_seconds,
            horizon,
        );
        let shared = rate.map(|rate| {
            let in_step = owned.iter().filter(|place| self.history(place).speed.straggling(&rate).is_none());
            let mut loads: Vec<PartitionLoad> = in_step.filter_map(|place| self.load(place)).collect();
            (rate, FairShare::new(rate.likely, &mut loads), catch_up_eta(&rate, &loads))
        });
        let is_busy = |place: &&PartitionIndex| {
            self.history(place).speed.last_busy_at().is_some_and(|at| self.now.seconds_since(at) < stall_after_seconds)
        };
        let busy_on =
            owned.iter().filter(is_busy).map(|place| self.history(place).seen.and_then(|seen| seen.head_at)).min();

        let moved_at = owned.iter().filter_map(|place| self.history(place).last_progress_at).max();
        let no_arrivals = Arrivals::default();
        for place in owned {
            let (topic, history) = (&self.topics[place.topic], self.history(place));
            let reading = &self.judged[place.topic][place.index].reading;
            let Some(backlog) = reading.backlog().filter(|backlog| backlog.waiting > 0) else { continue };
            let own = rate
                .and_then(|rate| history.speed.straggling(&rate))
                .map(|rate| (rate, FairShare::alone(rate.likely), catch_up_eta(&rate, self.load(place).as_slice())));
            let pace = own.as_ref().or(shared.as_ref());
            let arrivals = self.arrivals(place);
            let dating = match (arrivals.unwrap_or(&no_arrivals), topic.context.policy.count_from) {
                (all, CountFrom::Timestamp) => Cow::Borrowed(all),
                (all, CountFrom::Arrival) => all.as_watched(),
            };
            let sample = &topic.sample.partitions[place.index];
            let judgement = PartitionJudge {
                context: topic.context,
                backlog,
                history,
                arrivals: &dating,
                deadlines: sample.deadlines.as_deref(),
                times: sample.times.as_deref().filter(|_| topic.context.policy.needs_timestamps()),
                retention_seconds: topic.log.retention_seconds(arrivals),
                capacity: topic.log.capacity(sample, backlog.position..backlog.end, horizon),
                pace: pace.map(|(rate, sharing, _)| (*rate, sharing)),
                member_busy_on: busy_on.filter(|_| owned.len() > 1),
                member_moved_at: moved_at,
            }
            .judge();
            let catch_up_eta = match (judgement.status, judgement.drain_eta, pace) {
                (Status::Stalled, ..) => Eta::Never,
                (_, drain @ Eta::Seconds(_), Some((.., catch_up))) => drain.later(*catch_up),
                _ => Eta::Unknown,
            };
            self.topics[place.topic].history.partitions[place.index].stalled = judgement.status == Status::Stalled;
            let judged = &mut self.judged[place.topic][place.index];
            (judged.judgement, judged.catch_up_eta) = (judgement, catch_up_eta);
        }
    }
}

fn catch_up_eta(rate: &Rate, loads: &[PartitionLoad]) -> Eta {
    let gain = rate.likely - loads.iter().map(|load| load.arriving_per_second).sum::<f64>();
    match rate.basis {
        _ if gain > 0.0 => Eta::Seconds(loads.iter().map(|load| load.waiting).sum::<f64>() / gain),
        Basis::Measured => Eta::Never,
        Basis::OneStep | Basis::AtLeast => Eta::Unknown,
    }
}
