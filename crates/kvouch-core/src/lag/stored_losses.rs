//! The losses that a server has seen in the last hour, and its firing alerts. They may leave no trace in the offsets, so a command that starts
//! afterwards would find all well.

use foldhash::{HashMap, HashSet};

use super::alerting::LOSSES;
use super::coverage::UNPROVEN_WORK;
use super::group::UNPROVEN_SHOWN_SECONDS;
use super::report::blank;
use super::{GroupSample, Monitor, Policies, Presence, Status, TopicReport, Verdict};
use crate::alert::{Alert, AlertKind, Alerts};
use crate::coverage::{Gap, What};
use crate::{Text, Timestamp, TopicId};

const PAGING_ELSEWHERE: &str =
    "a server has an alert firing for this backlog: its SLA may be stricter, or it has watched for longer";

/// What one cluster's checkpoints hold.
#[derive(Debug)]
pub struct StoredLosses {
    has_our_name: bool,
    topic_ids: HashMap<Text, TopicId>,
    /// By group and topic: the alerts, and when a backlog last went as in a skip.
    subjects: HashMap<(Text, Text), (Alerts, Option<Timestamp>)>,
}

impl StoredLosses {
    /// `server` has been restored from the checkpoints. `has_our_name` says that it has given the cluster the name that we have.
    pub fn of(server: &Monitor, has_our_name: bool) -> Self {
        let ids = server.topic_histories().filter_map(|(_, one)| Some((one.topic.clone(), one.topic_id.clone()?)));
        let troubled =
            server.topic_histories().filter(|(_, one)| !one.alerts.is_quiet() || one.unverified_at.is_some());
        let subjects =
            troubled.map(|(group, one)| ((group.clone(), one.topic.clone()), (one.alerts.clone(), one.unverified_at)));
        Self { has_our_name, topic_ids: ids.collect(), subjects: subjects.collect() }
    }

    /// Also adds a report for each chosen group and topic whose commits went with their backlog.
    pub fn add_to(&self, reports: &mut Vec<TopicReport>, policies: &Policies, now: Timestamp) {
        if self.subjects.is_empty() || !self.is_of_cluster(reports) {
            return;
        }
        let key = |report: &TopicReport| Some((report.group_id.clone(), report.topic.clone()?));
        let reported: HashSet<(Text, Text)> = reports.iter().filter_map(key).collect();
        reports.iter_mut().for_each(|report| self.add_to_one(report, policies));
        let is_chosen =
            |(group, topic): &&(Text, Text)| policies.groups.matches(group) && policies.topics.matches(topic);
        for (group, topic) in self.subjects.keys().filter(is_chosen).filter(|key| !reported.contains(key)) {
            let sample = GroupSample::without_topics(now, group.clone(), Presence::Absent);
            let mut report = blank(
                &sample,
                Some(topic.clone()),
                Status::NotFound,
                "the group has no commits on this topic any more".into(),
            );
            self.add_to_one(&mut report, policies);
            if report.alerts.is_empty() && self.is_firing(&report) {
                report.reason = "a server has an alert firing for this backlog, and has seen the group read the topic without a commit".into();
            }
            reports.extend((!report.alerts.is_empty() || self.is_firing(&report)).then_some(report));
        }
    }

    /// Topics' ids tell a cluster, whatever it is called. The name decides only where they can't.
    fn is_of_cluster(&self, reports: &[TopicReport]) -> bool {
        let agrees =
            |report: &TopicReport| Some(self.topic_ids.get(report.topic.as_ref()?)? == report.topic_id.as_ref()?);
        reports.iter().filter_map(agrees).max().unwrap_or(self.has_our_name)
    }

    fn is_firing(&self, report: &TopicReport) -> bool {
        let stored = report.topic.clone().and_then(|topic| self.subjects.get(&(report.group_id.clone(), topic)));
        stored.is_some_and(|(alerts, _)| alerts.firing(AlertKind::BacklogAtRisk).is_some())
    }

    fn add_to_one(&self, report: &mut TopicReport, policies: &Policies) {
        let stored = report.topic.clone().and_then(|topic| self.subjects.get(&(report.group_id.clone(), topic)));
        let Some((mut alerts, unverified_at)) = stored.cloned() else { return };
        let (now, subject) = (report.observed_at, report.subject());
        if report.verdict == Verdict::Ok
            && policies.policy(&report.group_id, report.topic.as_deref().unwrap_or_default()).has_deadline()
            && unverified_at.is_some_and(|at| now.seconds_since(at) <= UNPROVEN_SHOWN_SECONDS)
        {
            report.not_covered.add(Gap::blocking(What::Skips, UNPROVEN_WORK));
            (report.verdict, report.at_risk) = (Verdict::Unknown, None);
            report.reason = format!("{}; {UNPROVEN_WORK}", report.reason);
        }
        if report.verdict <= Verdict::NoDeadline && report.total_lag > Some(0) && self.is_firing(report) {
            report.not_covered.add(Gap::blocking(What::Deadlines, PAGING_ELSEWHERE));
            (report.verdict, report.at_risk, report.reason) = (Verdict::Unknown, None, PAGING_ELSEWHERE.into());
        }
        LOSSES.into_iter().for_each(|kind| drop(alerts.lapse(&subject, kind, now)));
        let is_news = |one: &Alert| one.kind.is_loss() && report.alerts.iter().all(|own| own.kind != one.kind);
        let losses: Vec<Alert> = alerts.active(&subject, now).into_iter().filter(is_news).collect();
        losses.iter().for_each(|loss| report.reflect_loss(loss));
        report.alerts.extend(losses);
    }
}
