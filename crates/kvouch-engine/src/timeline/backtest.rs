//! Runs a recording through the same rules as a live watch.

use foldhash::HashMap;
use kvouch_core::lag::{Findings, GroupSample, Monitor, Policies, Presence};
use kvouch_core::pattern::Selection;
use kvouch_core::{Text, Timestamp};

/// The replay of one cluster's samples.
pub struct Backtest {
    policies: Policies,
    groups: Selection,
    monitor: Monitor,
    latest: Option<Timestamp>,
    /// Whether any sample of a group could be judged.
    judged: HashMap<Text, bool>,
}

impl Backtest {
    /// A recording holds no records, so every record falls back to its SLA.
    pub fn new(mut policies: Policies, groups: Selection) -> Self {
        policies.all_mut().for_each(|policy| policy.deadline_field = None);
        Self { policies, groups, monitor: Monitor::default(), latest: None, judged: HashMap::default() }
    }

    pub fn observe(&mut self, mut sample: GroupSample) -> Findings {
        let mut findings = Findings::default();
        if self.latest.replace(sample.at) < Some(sample.at) {
            let outage = if let Presence::ClusterDown(why) = &sample.presence { Some(why) } else { None };
            self.monitor.observe_cluster(&self.policies, sample.at, outage, &mut findings);
        }
        if self.groups.matches(&sample.group_id) {
            sample.topics.retain(|topic| self.policies.topics.matches(&topic.topic));
            self.monitor.observe(&self.policies, &sample, &mut findings);
        }
        for report in &findings.reports {
            *self.judged.entry(report.group_id.clone()).or_default() |=
                report.verdict != kvouch_core::lag::Verdict::Unknown;
        }
        findings
    }

    /// Each group that was replayed, and whether any of its samples gave a verdict.
    pub fn groups(&self) -> impl Iterator<Item = (&Text, bool)> {
        self.judged.iter().map(|(group, judged)| (group, *judged))
    }
}
