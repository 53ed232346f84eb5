//! Looks for mistakes in the config and the flags that would lose pages in silence, such as a name that matches nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use kvouch_core::alert::{Alert, Severity, Subject};
use kvouch_core::lag::{ConfigMistake, KnownSlas, Policies, Policy, Rule, Status, TopicReport, mistakes_in_route};
use kvouch_core::pattern::{Pattern, Selection};
use kvouch_core::replicas::LogReport;
use kvouch_core::{Timestamp, words};

use super::ClusterSnapshot;
use crate::notify::{Receiver, Role};
use crate::runtime::Context;

/// How long a consumer that starts with the server may take to show.
const LEAST_START_SECONDS: f64 = 60.0;

/// One sweep of a cluster.
pub(super) struct Swept<'a> {
    pub at: Timestamp,
    /// How long the sweep took.
    pub seconds: f64,
    pub cluster: &'a str,
    pub policies: &'a Policies,
    pub lag: &'a [TopicReport],
    pub logs: &'a [LogReport],
    pub has_sla_ended_page: bool,
}

pub(super) struct Mistakes {
    pub found: Vec<ConfigMistake>,
    /// False while another cluster can't be seen, since routes, `--group` and `--topic` are then not examined.
    pub is_complete: bool,
}

/// A sweep, and the latest of each other cluster: a route, `--group` or `--topic` may be meant for any.
struct Estate<'a> {
    own: &'a Swept<'a>,
    others: Vec<Arc<ClusterSnapshot>>,
}

#[derive(Default)]
pub(super) struct MistakeFinder {
    pub slas: KnownSlas,
    /// How many SLAs matched nothing in the last sweep.
    unmatched_slas: usize,
    /// Whether the change that left an SLA unmatched has ended a page.
    has_ended_page: bool,
    /// Since when a name given to `--group` or `--topic` has matched nothing.
    unfound_since: Option<Timestamp>,
}

impl MistakeFinder {
    /// `in_slas` are the SLAs that match nothing. `active` gives the cluster's open alerts.
    pub fn find(
        &mut self,
        context: &Context,
        swept: &Swept<'_>,
        mut in_slas: Vec<ConfigMistake>,
        active: impl FnOnce() -> Vec<Alert>,
    ) -> Mistakes {
        let has_more = in_slas.len() > std::mem::replace(&mut self.unmatched_slas, in_slas.len());
        self.has_ended_page = !in_slas.is_empty() && (self.has_ended_page || (has_more && swept.has_sla_ended_page));
        in_slas.iter_mut().for_each(|one| one.is_urgent |= self.has_ended_page);

        let mut found = [in_slas, excluded_by_a_glob(swept.policies)].concat();
        found.extend(self.slas.observe(swept.policies, swept.lag, swept.at));
        found.extend(context.outbox.clashes.lock().other_kafka(swept.cluster).map(|id| {
            let why =
                "Alertmanager can't tell their alerts apart, so each is sent twice: give each cluster its own name";
            ConfigMistake::new(
                format!("another server calls the Kafka cluster {id} `{}` too. {why}", swept.cluster),
                true,
            )
        }));
        let others = context.cache.clusters().into_iter().filter(|(name, _)| **name != *swept.cluster);
        let others: Option<Vec<_>> =
            others.map(|(_, one)| one.filter(|one| one.sweeps > 0 && one.outage.is_none())).collect();
        let Some(others) = others else { return Mistakes { found, is_complete: false } };
        let estate = Estate { own: swept, others };
        found.extend(self.unfound_names(&estate).into_iter().chain(estate.in_routes(context, active)));
        Mistakes { found, is_complete: true }
    }

    fn unfound_names(&mut self, estate: &Estate<'_>) -> Option<ConfigMistake> {
        let Swept { at: now, policies, .. } = *estate.own;
        let groups = estate.lag().filter(|one| one.status != Status::NotFound).map(|one| &*one.group_id);
        let unfound =
            [("group", policies.groups.unmatched(groups)), ("topic", policies.topics.unmatched(estate.topics()))];
        let unfound =
            unfound.iter().flat_map(|(what, patterns)| patterns.iter().map(move |one| format!("--{what} {one}")));
        let unfound = Vec::from_iter(unfound);
        self.unfound_since = (!unfound.is_empty()).then(|| self.unfound_since.unwrap_or(now).min(now));
        let patience = policies.all().map(Policy::stall_after_seconds).fold(f64::INFINITY, f64::min);
        let message =
            format!("nothing that is watched matches {}: a name is mistyped, or it has gone", words::list(unfound));
        let is_due = now.seconds_since(self.unfound_since?) >= patience.max(LEAST_START_SECONDS);
        is_due.then_some(ConfigMistake::new(message, true))
    }
}

impl Estate<'_> {
    fn lag(&self) -> impl Iterator<Item = &TopicReport> + Clone {
        self.own.lag.iter().chain(self.others.iter().flat_map(|other| &other.lag))
    }

    fn topics(&self) -> impl Iterator<Item = &str> + Clone {
        self.own.logs.iter().chain(self.others.iter().flat_map(|other| &other.logs)).map(|one| &*one.topic)
    }

    fn in_routes(&self, context: &Context, active: impl FnOnce() -> Vec<Alert>) -> Vec<ConfigMistake> {
        let mut receivers = context.outbox.receivers();
        receivers.retain(|one| {
            one.route.clusters.matches(self.own.cluster) && !(one.route.groups.is_all() && one.route.topics.is_all())
        });
        if receivers.is_empty() {
            return Vec::new();
        }
        let pages = Vec::from_iter(active().into_iter().filter(|alert| alert.details.severity == Severity::Page));
        let groups =
            Vec::from_iter(BTreeSet::from_iter(pages.iter().filter_map(|page| page.subject.group_id.as_deref())));
        let topics = Vec::from_iter(BTreeSet::from_iter(pages.iter().filter_map(|page| page.subject.topic.as_deref())));
        let all = context.outbox.receivers();
        let judge = |receiver: &Arc<Receiver>| {
            // That a team's chat gets a page does not show that it was not meant for this pager too.
            let is_peer = |one: &&Arc<Receiver>| {
                one.route.takes_severity(Severity::Page)
                    && Role::of(one.kind, &one.route) >= Role::of(receiver.kind, &receiver.route)
            };
            let is_unrouted = |page: &&Alert| {
                page.subject.topic.is_some()
                    && !receivers.iter().filter(is_peer).any(|one| one.route.takes_names(&page.subject))
                    && !receiver.route.takes(self.own.cluster, page, all.iter().map(|one| &one.route))
            };
            self.in_route(receiver, &groups, &topics, pages.iter().find(is_unrouted).map(|page| &page.subject))
        };
        receivers.iter().flat_map(judge).collect()
    }

    /// `groups` and `topics` are those that are paging. The page about `unrouted` is in the route of no receiver like this one.
    fn in_route(
        &self,
        Receiver { name, route, .. }: &Receiver,
        groups: &[&str],
        topics: &[&str],
        unrouted: Option<&Subject>,
    ) -> Vec<ConfigMistake> {
        let unrouted = unrouted.filter(|_| route.takes_severity(Severity::Page));
        let mut found = mistakes_in_route(
            (name, "group"),
            &route.groups,
            self.lag().map(|one| &*one.group_id),
            (groups, unrouted.and_then(|subject| subject.group_id.as_deref())),
        );
        found.extend(mistakes_in_route(
            (name, "topic"),
            &route.topics,
            self.topics(),
            (topics, unrouted.and_then(|subject| subject.topic.as_deref())),
        ));
        let has_topic = self.topics().any(|topic| route.topics.matches(topic));
        for pattern in route.groups.include.iter().filter(|_| has_topic) {
            let mut own = self.lag().filter(|one| pattern.matches(&one.group_id)).peekable();
            if own.peek().is_none() || own.any(|one| one.topic.as_ref().is_none_or(|topic| route.topics.matches(topic)))
            {
                continue;
            }
            let message = format!("the group `{pattern}` in the route of {name} reads none of that route's topics");
            // Without a topic, the page fits the route.
            let page = |group: &&str| ConfigMistake {
                subject: Subject { group_id: Some((*group).into()), topic: None },
                ..ConfigMistake::new(format!("{message}, so it is not told that {group} is paging"), true)
            };
            found.extend(groups.iter().filter(|group| pattern.matches(group)).map(page));
            found.push(ConfigMistake::new(message, false));
        }
        found
    }
}

/// A glob such as `*test` also leaves out `billing-latest`. An SLA with that very name shows that this was not meant.
fn excluded_by_a_glob(policies: &Policies) -> Vec<ConfigMistake> {
    let conflict = |what: &str, named: &Option<Pattern>, chosen: &Selection| {
        let name = named.as_ref()?.exact()?;
        let glob = chosen.exclude.iter().find(|one| one.exact().is_none() && one.matches(name))?;
        let message = format!("the {what} {name} has an SLA, and is not watched because of --exclude-{what} `{glob}`");
        Some(ConfigMistake::new(message, true))
    };
    let both = |rule: &Rule| {
        [conflict("group", &rule.group, &policies.groups), conflict("topic", &rule.topic, &policies.topics)]
    };
    policies.rules.iter().filter(|rule| !rule.policy.is_exempt).flat_map(both).flatten().collect()
}
