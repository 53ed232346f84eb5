//! What is wrong with one partition, in plain words: one small function a symptom.

use super::history::LogHistory;
use super::{Delay, LogReport, LogSample, ReplicaReport, ReplicaSample, Status, TopicSample, TransactionState};
use crate::Timestamp;
use crate::coverage::{Coverage, Gap, What};
use crate::words::{self, counted, duration};

/// Replication takes milliseconds, so an offset that has stood this long with records behind it is stuck.
const HELD_SECONDS: f64 = 3.0;
/// A coordinator looks for transactions that have timed out every 10 s.
const ABORT_SECONDS: f64 = 30.0;

pub(super) type Symptom = (Status, String);

/// One partition's latest sample, with its history.
pub(super) struct PartitionView<'a> {
    pub topic: &'a TopicSample,
    pub sample: &'a LogSample,
    pub history: &'a LogHistory,
}

impl PartitionView<'_> {
    /// Returns the report and every symptom, the worst first, since a lesser one may have an alert of its own.
    pub fn diagnose(&self) -> (LogReport, Vec<Symptom>) {
        let (sample, now) = (self.sample, self.topic.at);
        let checks = [
            Self::offline,
            Self::replication,
            Self::silence,
            Self::frozen,
            Self::transaction,
            Self::rewind,
            Self::flapping,
            Self::unread,
        ];
        let mut symptoms: Vec<Symptom> = checks.iter().filter_map(|check| check(self)).collect();
        symptoms.sort_by_key(|(status, _)| std::cmp::Reverse(*status));
        let status = symptoms.first().map_or(Status::Healthy, |symptom| symptom.0);
        let lost = self.lost_on_leader_failure();
        let at_stake = lost.filter(|lost| *lost > 0 && symptoms.iter().any(|symptom| is_about_replication(symptom.0)));
        let at_stake =
            at_stake.map(|lost| format!("a leader failure now would lose up to {}", counted(lost, "record")));
        let reason: Vec<&str> = symptoms.iter().map(|symptom| symptom.1.as_str()).chain(at_stake.as_deref()).collect();
        let holds = [
            (sample.high_watermark, self.history.watermark_held_since),
            (sample.last_stable, self.history.stable_held_since),
        ];
        let not_covered = self.coverage(&symptoms);
        let report = LogReport {
            observed_at: now,
            topic: self.topic.topic.clone(),
            partition: sample.partition,
            leader: sample.leader,
            min_isr: self.topic.min_isr,
            log_start: sample.log_start,
            last_stable: sample.last_stable,
            high_watermark: sample.high_watermark,
            log_end: sample.log_end(),
            unreplicated: sample.unreplicated(),
            in_open_transactions: sample.in_open_transactions(),
            visibility_delay: self.visibility_delay(),
            lost_on_leader_failure: lost,
            status,
            verdict: status.verdict(&not_covered),
            not_covered,
            reason: (!reason.is_empty()).then(|| reason.join("; ")),
            undecided: holds.into_iter().any(|(offset, since)| {
                since.is_some_and(|since| now.seconds_since(since) < HELD_SECONDS)
                    && offset.is_some_and(|at| self.history.predates_first_sample(at))
            }) && !symptoms
                .iter()
                .any(|symptom| symptom.0 == Status::OpenTransaction && sample.unreplicated() == Some(0)),
            replicas: sample.replicas.iter().map(|replica| self.replica(replica)).collect(),
            transaction: sample.transaction.clone(),
        };
        (report, symptoms)
    }

    fn coverage(&self, symptoms: &[Symptom]) -> Coverage {
        let unknown =
            symptoms.iter().filter(|(status, _)| matches!(status, Status::Unknown | Status::StuckTransaction));
        let mut coverage: Coverage = unknown.map(|(_, why)| Gap::blocking(What::Offsets, why.clone())).collect();
        let replicas = &self.sample.replicas;
        if self.topic.min_isr.is_none() && replicas.len() > 1 {
            let detail = "min.insync.replicas could not be read: that needs DescribeConfigs on the topic";
            let blocks_pass = replicas.iter().any(|replica| !replica.in_sync);
            coverage.add(Gap { blocks_pass, ..Gap::listed(What::Settings, detail) });
        }
        let unread = self.sample.followers().filter(|replica| replica.log_end.is_none()).count() as u64;
        let detail = "how far behind the followers are whose log ends could not be read";
        coverage.extend((unread > 0).then(|| Gap::listed(What::Replicas, detail).counting(unread)));
        coverage
    }

    fn now(&self) -> Timestamp {
        self.topic.at
    }

    fn replica(&self, replica: &ReplicaSample) -> ReplicaReport {
        let ends = replica.log_end.zip(self.sample.log_end());
        ReplicaReport {
            broker: replica.broker,
            in_sync: replica.in_sync,
            silent: replica.silent,
            log_end: replica.log_end,
            behind: ends.map(|(own, leaders)| leaders.past(own)),
            behind_for: ends.map(|(own, _)| self.history.age_of(self.now(), own)),
        }
    }

    fn visibility_delay(&self) -> Option<Delay> {
        let sample = self.sample;
        let visible_until = sample.last_stable.or(sample.high_watermark)?;
        let is_known = sample.in_open_transactions() > Some(0)
            || sample.unreplicated() > Some(0)
            || sample.last_stable.and(sample.log_end()).is_some();
        is_known.then(|| self.history.age_of(self.now(), visible_until))
    }

    /// The most offsets that a failover could lose. Any in-sync follower may be elected, and each has all up to the
    /// high watermark. If there is none, an unclean election is assumed to choose the replica with the longest log.
    fn lost_on_leader_failure(&self) -> Option<u64> {
        let sample = self.sample;
        let watermark = sample.high_watermark?;
        let clean = sample
            .followers()
            .filter(|one| one.in_sync)
            .map(|one| one.log_end.map_or(watermark, |end| end.max(watermark)))
            .min();
        Some(sample.log_end()?.past(clean.or_else(|| sample.followers().filter_map(|one| one.log_end).max())?))
    }

    fn offline(&self) -> Option<Symptom> {
        if self.sample.leader.is_some() {
            return None;
        }
        let brokers = named(self.sample.replicas.iter().map(|replica| replica.broker).collect());
        let text = format!("there is no leader, so nothing can be read or written; its replicas are on {brokers}");
        Some((Status::Offline, text))
    }

    fn replication(&self) -> Option<Symptom> {
        let sample = self.sample;
        let lagging: Vec<i32> =
            sample.replicas.iter().filter(|replica| !replica.in_sync).map(|replica| replica.broker).collect();
        if lagging.is_empty() || sample.leader.is_none() {
            return None;
        }
        let (all, in_sync) = (sample.replicas.len(), sample.replicas.len() - lagging.len());
        let out = format!(
            "{} {} out of sync, leaving {in_sync} of {all} replicas",
            named(lagging.clone()),
            if lagging.len() == 1 { "is" } else { "are" }
        );
        // Brokers ask for no more in-sync replicas than a partition has.
        Some(match self.topic.min_isr.map(|least| (least, in_sync.cmp(&all.min(least as usize)))) {
            Some((least, std::cmp::Ordering::Less)) => {
                let hidden = sample.unreplicated().filter(|hidden| *hidden > 0);
                let hidden = hidden
                    .map(|hidden| format!(", and {} written with fewer acks stay hidden", counted(hidden, "record")));
                (
                    Status::UnderMinIsr,
                    format!(
                        "{out}, under min.insync.replicas={least}: writes with acks=all fail{}",
                        hidden.unwrap_or_default()
                    ),
                )
            }
            Some((least, std::cmp::Ordering::Equal)) => {
                (Status::AtMinIsr, format!("{out}, at min.insync.replicas={least}: one more failure stops writes"))
            }
            Some(_) => (Status::UnderReplicated, out),
            None => (Status::UnderReplicated, format!("{out}; min.insync.replicas could not be read")),
        })
    }

    /// Reports that writes may be failing, where an unreadable setting or a silent follower leaves that open.
    fn silence(&self) -> Option<Symptom> {
        let sample = self.sample.leader.and(Some(self.sample))?;
        let in_sync = sample.replicas.iter().filter(|replica| replica.in_sync).count();
        if in_sync == 1 && sample.replicas.len() > 1 && self.topic.min_isr.is_none() {
            let text = "writes with acks=all may be failing: to tell needs DescribeConfigs on the topic";
            return Some((Status::Unknown, text.into()));
        }
        let silent: Vec<i32> =
            sample.followers().filter(|one| one.in_sync && one.silent).map(|one| one.broker).collect();
        (!silent.is_empty() && self.frozen().is_none()).then(|| {
            (Status::FollowerSilent, format!("there is no answer from {}, still counted as in sync: if that is so for the leader too, the next write waits", named(silent)))
        })
    }

    fn frozen(&self) -> Option<Symptom> {
        let sample = self.sample;
        let (watermark, hidden) = (sample.high_watermark?, sample.unreplicated()?);
        let held_for = self.now().seconds_since(self.history.watermark_held_since?);
        let holds = |follower: &&ReplicaSample| {
            follower.in_sync && follower.log_end.map_or(follower.silent, |end| end <= watermark)
        };
        let holders: Vec<&ReplicaSample> = sample.followers().filter(holds).collect();
        // A follower that does not answer is evidence enough, once a second look has found the watermark unmoved.
        let silent = holders.iter().any(|holder| holder.silent);
        if held_for < HELD_SECONDS && !(silent && held_for > 0.0) {
            return None;
        }
        let mut text = format!(
            "the high watermark has stood at {watermark} for {} with {} behind it",
            duration(held_for),
            counted(hidden, "record")
        );
        if !holders.is_empty() {
            let how = if silent { "does not answer" } else { "has fetched no further" };
            text += &format!(", held by {}, which {how}", named(holders.iter().map(|holder| holder.broker).collect()));
            // The leader checks its followers every half limit, so a drop can take 1.5 times the limit.
            text += "; replica.lag.time.max.ms";
            text += &match sample.max_follower_lag_seconds.map(|limit| (duration(limit), 1.5 * limit - held_for)) {
                Some((limit, left)) if left > 0.0 => {
                    format!(" of {limit} will drop it from the in-sync set within about {}", duration(left))
                }
                Some((limit, _)) => format!(" of {limit} should have dropped it: check the controller"),
                None => ", which could not be read, decides when it is dropped".into(),
            };
        }
        Some((Status::FrozenWatermark, text))
    }

    fn transaction(&self) -> Option<Symptom> {
        let (sample, now) = (self.sample, self.now());
        let hidden = counted(sample.in_open_transactions().filter(|hidden| *hidden > 0)?, "offset");
        let held_for = now.seconds_since(self.history.stable_held_since?);
        let Some(open) = sample.transaction.as_deref() else {
            let why = sample.problem.as_deref().unwrap_or("its producer could not be found");
            let text = format!(
                "a transaction has hidden {hidden} for {}, and the cause is unknown: {why}",
                duration(held_for)
            );
            return (held_for >= HELD_SECONDS).then_some((Status::StuckTransaction, text));
        };
        let name = open.transactional_id.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
        let who = format!("producer {}{name} hides {hidden} from offset {}", open.producer_id, open.start_offset);
        let age = open.started_at.map_or(held_for, |started| now.seconds_since(started).max(held_for));
        let last_write = open
            .last_write_at
            .map(|at| format!(", last wrote {} ago", duration(now.seconds_since(at).max(0.0))))
            .unwrap_or_default();
        match &open.state {
            TransactionState::Hanging { abort_command } => Some((
                Status::HangingTransaction,
                format!(
                    "a hanging transaction of {who}{last_write}, and no coordinator will end it; abort it with: {abort_command}"
                ),
            )),
            _ if age < HELD_SECONDS => None,
            TransactionState::Open { timeout_seconds } => {
                let (old, timeout) = (format!("it is {} old", duration(age)), duration(*timeout_seconds));
                Some(if age > timeout_seconds + ABORT_SECONDS {
                    let overdue = format!("its coordinator has not ended it at its time-out of {timeout}");
                    let text = format!("a transaction of {who}; {old}, and {overdue}: check __transaction_state");
                    (Status::StuckTransaction, text)
                } else {
                    (
                        Status::OpenTransaction,
                        format!("an open transaction of {who}; {old}, and times out at {timeout}"),
                    )
                })
            }
            TransactionState::Unknown { why } => Some((
                Status::StuckTransaction,
                format!("a transaction of {who}{last_write}; whether it is open or hanging is unknown: {why}"),
            )),
        }
    }

    fn rewind(&self) -> Option<Symptom> {
        let rewind = self.history.rewind.as_deref()?;
        let (range, at) = (rewind.range, rewind.at);
        Some(match (rewind.truncated, rewind.was_visible) {
            (true, true) => (
                Status::Truncated,
                format!("the log was truncated at {at:.0}: {range} are gone, and consumers could see some"),
            ),
            (true, false) => (
                Status::TailTruncated,
                format!(
                    "the log was truncated at {at:.0}: {range}, never visible, are gone, which is a loss only where producers use acks=0 or 1"
                ),
            ),
            (false, _) => (Status::WatermarkWentBack, format!("the high watermark went back at {at:.0}, over {range}")),
        })
    }

    fn flapping(&self) -> Option<Symptom> {
        let (broker, times) = self.history.flapping()?;
        Some((Status::IsrFlapping, format!("broker {broker} keeps leaving the in-sync set: {times} times lately")))
    }

    /// Reports the leader's offsets as unreadable, since records may then be hidden. A follower's log end only adds
    /// detail, so its absence is no symptom.
    fn unread(&self) -> Option<Symptom> {
        let sample = self.sample;
        let missing = match (sample.high_watermark.and(sample.last_stable), sample.log_end()) {
            _ if sample.leader.is_none() => return None,
            (None, _) => "the offsets",
            (_, None) if sample.replicas.len() > 1 => "the leader's log end, and so what is unreplicated,",
            _ => return None,
        };
        let why = sample.problem.as_deref().map(|why| format!(": {why}")).unwrap_or_default();
        Some((Status::Unknown, format!("{missing} could not be read{why}")))
    }
}

fn is_about_replication(status: Status) -> bool {
    matches!(status, Status::UnderReplicated | Status::AtMinIsr | Status::UnderMinIsr | Status::FrozenWatermark)
}

fn named(brokers: Vec<i32>) -> String {
    format!("broker{} {}", if brokers.len() == 1 { "" } else { "s" }, words::list_all(brokers))
}
