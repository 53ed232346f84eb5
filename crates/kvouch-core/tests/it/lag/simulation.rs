//! A simulated group that knows what no monitor can: how long each record really waited.

use std::collections::VecDeque;
use std::sync::Arc;

use kvouch_core::alert::{Alert, AlertState, Severity};
use kvouch_core::lag::{
    Commit, Findings, GroupSample, Head, Monitor, Owner, PartitionSample, Policies, Policy, Presence, Retention,
    TopicReport, TopicSample,
};
use kvouch_core::{Offset, Timestamp};

const START_MILLIS: i64 = 1_800_000_000_000;
const POLL_SECONDS: u64 = 15;

pub fn at(second: u64) -> Timestamp {
    Timestamp::from_millis(START_MILLIS + second as i64 * 1000)
}

pub fn second_of(at: Timestamp) -> u64 {
    (at.millis() - START_MILLIS) as u64 / 1000
}

pub fn within(sla: &str) -> Policy {
    Policy { within: Some(sla.parse().unwrap()), ..Policy::default() }
}

pub fn group(second: u64, partitions: Vec<PartitionSample>) -> GroupSample {
    GroupSample {
        state: Some("Stable".into()),
        topics: vec![TopicSample::new("orders".into(), partitions)],
        ..GroupSample::without_topics(at(second), "billing".into(), Presence::Found)
    }
}

pub fn partition(id: i32, committed: u64, end: u64) -> PartitionSample {
    PartitionSample {
        commit: Commit::At(Offset::new(committed)),
        log_start: Some(Offset::ZERO),
        last_stable: Some(Offset::new(end)),
        high_watermark: Some(Offset::new(end)),
        ..PartitionSample::unread(id, None)
    }
}

pub fn owner(member: usize) -> Option<Arc<Owner>> {
    Some(Arc::new(Owner { consumer_id: format!("member-{member}"), client_id: None, host: None }))
}

#[derive(Clone)]
pub struct MonitorRun {
    pub monitor: Monitor,
    pub policies: Policies,
    pub alerts: Vec<Alert>,
}

impl MonitorRun {
    pub fn new(policy: Policy) -> Self {
        Self {
            monitor: Monitor::default(),
            policies: Policies { fallback: policy, ..Policies::default() },
            alerts: Vec::new(),
        }
    }

    pub fn findings(&mut self, sample: &GroupSample) -> Findings {
        let mut findings = Findings::default();
        self.monitor.observe(&self.policies, sample, &mut findings);
        self.alerts.extend(findings.alerts.iter().cloned());
        findings
    }

    pub fn observe(&mut self, sample: &GroupSample) -> TopicReport {
        self.findings(sample).reports.remove(0)
    }

    /// When pages fired and resolved.
    pub fn pages(&self) -> Vec<(u64, AlertState)> {
        let pages = self.alerts.iter().filter(|alert| alert.details.severity == Severity::Page);
        pages.map(|alert| (second_of(alert.at), alert.state)).collect()
    }
}

type Schedule<T> = Box<dyn Fn(u64, usize) -> T>;

pub struct SimulatedGroup {
    pub seconds: u64,
    pub partitions: usize,
    pub members: usize,
    /// Records in this second, by partition.
    pub writes: Schedule<u64>,
    /// Records that can be done in this second, by member.
    pub capacity: Schedule<u64>,
    /// How many records a member takes from one partition before it turns to the next.
    pub fetch: u64,
    pub commit_every: u64,
    pub retention: u64,
    pub poisoned: Schedule<bool>,
    pub in_transaction: Schedule<bool>,
    pub monitor_down: Box<dyn Fn(u64) -> bool>,
    pub reads_records: bool,
}

impl Default for SimulatedGroup {
    /// Two members, each with five times the capacity that its two partitions need.
    fn default() -> Self {
        Self {
            seconds: 4 * 3600,
            partitions: 4,
            members: 2,
            writes: Box::new(|_, _| 10),
            capacity: Box::new(|_, _| 100),
            fetch: 10,
            commit_every: 5,
            retention: 7 * 86_400,
            poisoned: Box::new(|_, _| false),
            in_transaction: Box::new(|_, _| false),
            monitor_down: Box::new(|_| false),
            reads_records: true,
        }
    }
}

#[derive(Clone, Default)]
struct Log {
    end: u64,
    stable: u64,
    done: u64,
    committed: u64,
    /// The end of the log after each second that has uncommitted records.
    unread: VecDeque<(u64, u64)>,
}

pub struct Recording {
    pub samples: Vec<GroupSample>,
    /// The age of the oldest uncommitted record, at each second.
    pub ages: Vec<u64>,
}

impl SimulatedGroup {
    pub fn run(&self) -> Recording {
        let mut logs = vec![Log::default(); self.partitions];
        let mut turns = vec![(0, 0); self.members];
        let mut run = Recording { samples: Vec::new(), ages: Vec::new() };
        for now in 0..self.seconds {
            for (index, log) in logs.iter_mut().enumerate() {
                let written = (self.writes)(now, index);
                log.end += written;
                log.unread.extend((written > 0).then_some((log.end, now)));
                if !(self.in_transaction)(now, index) {
                    log.stable = log.end;
                }
            }
            for (member, turn) in turns.iter_mut().enumerate() {
                self.work(now, member, turn, &mut logs);
            }
            for log in logs.iter_mut().filter(|_| now % self.commit_every == 0) {
                log.committed = log.done;
                while log.unread.pop_front_if(|(end, _)| *end <= log.committed).is_some() {}
            }
            run.ages.push(logs.iter().filter_map(|log| Some(now - log.unread.front()?.1)).max().unwrap_or(0));
            if now % POLL_SECONDS == 2 && !(self.monitor_down)(now) {
                run.samples.push(self.sample(now, &logs));
            }
        }
        run
    }

    fn work(&self, now: u64, member: usize, (turn, left): &mut (usize, u64), logs: &mut [Log]) {
        let owned: Vec<usize> = (member..logs.len()).step_by(self.members).collect();
        let ready = |log: &Log, index| if (self.poisoned)(now, index) { 0 } else { log.stable - log.done };
        let mut budget = (self.capacity)(now, member);
        while budget > 0 && owned.iter().any(|index| ready(&logs[*index], *index) > 0) {
            let index = owned[*turn % owned.len()];
            let taken = ready(&logs[index], index).min(*left).min(budget);
            (logs[index].done, *left, budget) = (logs[index].done + taken, *left - taken, budget - taken);
            if taken == 0 {
                (*turn, *left) = (*turn + 1, self.fetch);
            }
        }
    }

    fn sample(&self, now: u64, logs: &[Log]) -> GroupSample {
        let one = |(index, log): (usize, &Log)| PartitionSample {
            last_stable: Some(Offset::new(log.stable)),
            head: match log.unread.front() {
                Some((_, written)) if self.reads_records => {
                    Head::Record { offset: Some(Offset::new(log.committed)), at: Some(at(*written)) }
                }
                _ => Head::Unknown,
            },
            owner: owner(index % self.members),
            ..partition(index as i32, log.committed, log.end)
        };
        let mut sample = group(now, logs.iter().enumerate().map(one).collect());
        sample.topics[0].retention = Some(Retention { millis: Some(self.retention * 1000), ..Retention::default() });
        sample
    }
}

impl Recording {
    pub fn watch(&self, policy: Policy) -> MonitorRun {
        let mut watch = MonitorRun::new(policy);
        self.samples.iter().for_each(|sample| drop(watch.findings(sample)));
        watch
    }

    /// When a record first waited longer than this.
    pub fn breach(&self, seconds: u64) -> Option<u64> {
        self.ages.iter().position(|age| *age > seconds).map(|second| second as u64)
    }
}
