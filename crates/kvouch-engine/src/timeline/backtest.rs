//! Runs a recording through the same rules as a live watch.

use foldhash::HashMap;
use kvouch_core::alert::AlertState;
use kvouch_core::lag::{Findings, GroupSample, Monitor, Policies, Presence, Status, Verdict};
use kvouch_core::{Text, Timestamp};

/// The replay of one cluster's samples.
pub struct Backtest {
    policies: Policies,
    monitor: Monitor,
    latest: Option<Timestamp>,
    tallies: HashMap<(Text, Option<Text>), Tally>,
}

/// How the samples of one group and topic were judged.
#[derive(Debug, Default)]
pub struct Tally {
    samples: u64,
    unknown: u64,
    /// Whether the recording ends before an alert could be confirmed or dismissed.
    ends_pending: bool,
    pub lacks_deadline: bool,
}

impl Tally {
    pub fn is_conclusive(&self) -> bool {
        self.unknown * 2 <= self.samples && !self.ends_pending
    }
}

impl Backtest {
    /// A recording holds no records, so every record falls back to its SLA.
    pub fn new(mut policies: Policies) -> Self {
        policies.all_mut().for_each(|policy| policy.deadline_field = None);
        Self { policies, monitor: Monitor::default(), latest: None, tallies: HashMap::default() }
    }

    pub fn observe(&mut self, mut sample: GroupSample) -> Findings {
        let mut findings = Findings::default();
        if self.latest.replace(sample.at) < Some(sample.at) {
            let outage = if let Presence::ClusterDown(why) = &sample.presence { Some(why) } else { None };
            self.monitor.observe_cluster(&self.policies, sample.at, outage, &mut findings);
        }
        if self.policies.groups.matches(&sample.group_id) {
            sample.topics.retain(|topic| self.policies.topics.matches(&topic.topic));
            self.monitor.observe(&self.policies, &sample, &mut findings);
        }
        for report in &findings.reports {
            let tally = self.tallies.entry((report.group_id.clone(), report.topic.clone())).or_default();
            tally.samples += 1;
            tally.unknown += u64::from(report.verdict == Verdict::Unknown);
            tally.ends_pending = report.alerts.iter().any(|alert| alert.state == AlertState::Pending);
            tally.lacks_deadline |= report.verdict == Verdict::NoDeadline && report.status != Status::Unsubscribed;
        }
        findings
    }

    /// Each group and topic that was replayed.
    pub fn tallies(&self) -> impl Iterator<Item = (&str, Option<&str>, &Tally)> {
        self.tallies.iter().map(|((group, topic), tally)| (&**group, topic.as_deref(), tally))
    }
}
