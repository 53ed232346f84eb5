//! Sums a topic's partitions up into its report. A total with unknown parts says so.

use super::coverage::{BEHIND_THE_COMMIT, coverage};
use super::group::{GroupTopic, PartitionResult};
use super::judgement::Risk;
use super::report::blank;
use super::{Eta, GroupSample, Head, Miss, PartitionReport, PartitionSample, Status, TopicReport, Verdict, explain};
use crate::coverage::{Gap, What};

const MOST_MISSES: usize = 100;
/// Rates that differ by less than this may be equal, and measured between other commits.
const GROWING: f64 = 1.25;

pub(super) fn roll_up(group: &GroupSample, topic: &GroupTopic<'_>, judged: &mut [PartitionResult]) -> TopicReport {
    let (sample, policy) = (topic.sample, topic.context.policy);
    let blank = |reason| blank(group, Some(sample.topic.clone()), Status::Unknown, reason);
    if judged.is_empty() {
        let reason = sample.problem.as_deref().unwrap_or("its partitions could not be read").into();
        return TopicReport { topic_id: topic.history.topic_id.clone(), ..blank(reason) };
    }
    let mut report = TopicReport { topic_id: topic.history.topic_id.clone(), ..blank(String::new()) };
    report.partitions = (0..judged.len()).map(|index| partition(topic, index, &judged[index])).collect();
    let partitions = &report.partitions;
    report.total_lag = partitions.iter().filter_map(|partition| partition.lag).reduce(u64::saturating_add);
    report.expired = partitions.iter().filter_map(|partition| partition.expired).reduce(u64::saturating_add);
    report.hidden = sample
        .partitions
        .iter()
        .filter_map(|one| one.hidden.as_ref())
        .fold(0, |sum, one| one.offsets.saturating_add(sum));
    report.partial = partitions.iter().any(|partition| partition.lag.is_none());
    report.upper_bound = partitions.iter().any(|partition| partition.upper_bound);
    // An empty partition without a commit is normal, so it does not set the topic's status.
    let telling = partitions.iter().filter(|one| one.status != Status::NeverCommitted || one.lag != Some(0));
    report.status = telling.map(|partition| partition.status).max().unwrap_or(Status::NeverCommitted);
    report.drain_eta = judged.iter().fold(Eta::Seconds(0.0), |eta, one| eta.later(one.judgement.drain_eta));
    report.catch_up_eta = judged.iter().fold(Eta::Seconds(0.0), |eta, one| eta.later(one.catch_up_eta));
    report.retention_eta_seconds = judged.iter().filter_map(|one| one.judgement.retention_eta_seconds).reduce(f64::min);
    if report.total_lag.is_some() {
        let all_stalled = partitions.iter().all(|one| one.status == Status::Stalled || one.lag == Some(0));
        let standstill =
            report.status == Status::Stalled && all_stalled && judged.iter().all(|one| one.change.step.is_none());
        report.consumed_per_second =
            topic.history.consumed.per_second().map(|rate| if standstill { 0.0 } else { rate });
        report.produced_per_second = topic.history.produced.per_second();
    }
    add_ages(&mut report, topic, judged);
    let of_hidden = judged
        .iter()
        .filter(|one| one.judgement.hidden_seconds.is_some())
        .filter_map(|one| one.judgement.budget_seconds);
    if report.remaining_budget_seconds.is_some() || report.total_lag == Some(0) {
        report.remaining_budget_seconds = of_hidden.chain(report.remaining_budget_seconds).reduce(f64::min);
    }
    if policy.deadline_field.is_some() {
        add_misses(&mut report, topic, judged);
    }

    let risks = || judged.iter().map(|one| one.judgement.risk);
    report.cause =
        risks().filter_map(|risk| if let Risk::Real { cause, .. } = risk { Some(cause) } else { None }).max();
    report.not_covered = coverage(topic, judged);
    let lacks_deadline = report.total_lag != Some(0) && !policy.has_deadline();
    report.verdict =
        report.cause.map_or(Verdict::unless_at_risk(&report.not_covered, lacks_deadline), |_| Verdict::AtRisk);
    report.at_risk = matches!(report.verdict, Verdict::Ok | Verdict::AtRisk).then_some(report.cause.is_some());
    if matches!(report.status, Status::Expired | Status::BeyondEnd) {
        let mut pairs =
            report.partitions.iter().zip(&topic.history.partitions).filter(|(one, _)| one.status == report.status);
        let is_proven = pairs.any(|(one, history)| one.expired != Some(1) || !history.loss_detector.may_be_marker);
        report.verdict = report.verdict.max(if is_proven { Verdict::Violation } else { Verdict::Unknown });
        let detail = "whether the one offset that has expired was a record, or only a transaction's marker";
        report.not_covered.extend((!is_proven).then(|| Gap::blocking(What::Deleted, detail)));
    }
    if topic.abandoned {
        let verdict = if report.total_lag == Some(0) { Verdict::Ok } else { Verdict::NoDeadline };
        (report.verdict, report.at_risk, report.cause) = (verdict, Some(false), None);
        if policy.has_deadline() && verdict != Verdict::Ok {
            let detail = "a backlog that no member subscribes to: name its topic, or leave it out with --exclude-topic";
            report.not_covered = [Gap::blocking(What::Deadlines, detail)].into_iter().collect();
            (report.verdict, report.at_risk) = (Verdict::Unknown, None);
        }
        report.remaining_budget_seconds = None;
    }
    if report.verdict == Verdict::Ok {
        let rates = report.produced_per_second.zip(report.consumed_per_second);
        let grows = report.catch_up_eta == Eta::Never
            && rates.is_some_and(|(produced, consumed)| produced > GROWING * consumed);
        let detail = "records that are yet to come: the group is slower than its producers, so its backlog grows";
        report.not_covered.extend(grows.then(|| Gap::listed(What::Deadlines, detail)));
        let without_deadline = report.records_without_deadline.filter(|count| *count > 0);
        let detail = "the deadlines of records that lack the field, which are held to the SLA instead";
        report.not_covered.extend(without_deadline.map(|count| Gap::listed(What::Deadlines, detail).counting(count)));
        report
            .not_covered
            .extend(topic.history.unproven_at.is_none().then(|| Gap::listed(What::Processing, BEHIND_THE_COMMIT)));
    }
    report.reason = explain::reason(&report, topic, judged);
    if topic.history.unsubscribed {
        report.status = Status::Unsubscribed;
    }
    report
}

fn partition(topic: &GroupTopic<'_>, index: usize, judged: &PartitionResult) -> PartitionReport {
    let (sample, history, judgement) =
        (&topic.sample.partitions[index], &topic.history.partitions[index], &judged.judgement);
    let backlog = judged.reading.backlog();
    let expired = backlog.map(|backlog| history.loss_detector.expired(backlog));
    let lag = backlog.map(|backlog| backlog.waiting);
    let compacted = topic.log.retention.is_some_and(|retention| retention.compacted);
    let unread = sample.head == Head::Unknown && sample.share_lag.is_none();
    PartitionReport {
        partition: sample.partition,
        committed: sample.commit.offset(),
        log_start: sample.log_start,
        last_stable: sample.last_stable,
        high_watermark: sample.high_watermark,
        lag,
        upper_bound: lag > Some(0) && (compacted || unread || sample.commit.offset().is_none()),
        expired,
        status: if expired > Some(0) { Status::Expired } else { judgement.status },
        at_risk: match judgement.risk {
            _ if topic.abandoned => Some(false),
            Risk::Real { .. } => Some(true),
            Risk::Fine { .. } if lag == Some(0) || topic.context.policy.has_deadline() => Some(false),
            Risk::Fine { .. } | Risk::Unknown(_) => None,
        },
        oldest_unread_age_seconds: if lag == Some(0) { Some(0.0) } else { judgement.age.map(|(age, _)| age as f32) },
        drain_eta_seconds: judgement.drain_eta.seconds().map(|seconds| seconds as f32),
        last_progress_at: history.last_progress_at,
        owner: sample.owner.clone(),
        problem: sample.problem.clone(),
    }
}

/// A partition whose age is unknown may hold the oldest record, so the topic's age is then unknown too.
fn add_ages(report: &mut TopicReport, topic: &GroupTopic<'_>, judged: &[PartitionResult]) {
    let policy = topic.context.policy;
    if report.total_lag == Some(0) && !report.partial {
        report.oldest_unread_age_seconds = Some(0.0);
        return;
    }
    let waiting = || judged.iter().filter(|one| one.reading.backlog().is_some_and(|backlog| backlog.waiting > 0));
    if waiting().all(|one| one.judgement.age.is_some()) {
        let oldest = waiting().filter_map(|one| one.judgement.age).max_by(|one, other| one.0.total_cmp(&other.0));
        (report.oldest_unread_age_seconds, report.age_source) = oldest.unzip();
    }
    if policy.deadline_field.is_some() || waiting().all(|one| one.judgement.budget_seconds.is_some()) {
        report.remaining_budget_seconds = waiting().filter_map(|one| one.judgement.budget_seconds).reduce(f64::min);
    }
}

fn add_misses(report: &mut TopicReport, topic: &GroupTopic<'_>, judged: &mut [PartitionResult]) {
    let fallbacks = |(sample, judged): (&PartitionSample, &PartitionResult)| match judged.reading.backlog()? {
        backlog if backlog.waiting == 0 => Some(0),
        backlog => Some(
            sample
                .deadlines
                .as_ref()?
                .runs(backlog.position, backlog.end)
                .map(|run| u64::from(run.fallbacks))
                .sum::<u64>(),
        ),
    };
    report.records_without_deadline = topic.sample.partitions.iter().zip(&*judged).map(fallbacks).sum();
    let mut misses: Vec<Miss> = judged.iter_mut().flat_map(|one| std::mem::take(&mut one.judgement.misses)).collect();
    let records = misses.iter().map(|miss| miss.records).sum();
    // Without a rate, only the records that are already late are known, and "none" would be a guess.
    let known = records > 0 || (report.drain_eta != Eta::Unknown && report.records_without_deadline.is_some());
    report.records_missing_deadline = known.then_some(records);
    misses.sort_by(|one, other| other.late_by_seconds.total_cmp(&one.late_by_seconds));
    misses.truncate(MOST_MISSES);
    report.misses = misses;
}
