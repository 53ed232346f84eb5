//! What a server says when it starts: what it watches, and what it lacks.

use std::collections::BTreeSet;

use kvouch_core::Text;
use kvouch_core::lag::Rule;
use kvouch_core::pattern::Selection;
use kvouch_core::words::{counted, duration, list};
use kvouch_engine::lag::LagOptions;
use kvouch_engine::runtime::Plan;
use kvouch_kafka::Settings;
use kvouch_store::Store;

use crate::app::config::Config;
use crate::notify::config::route_warnings;

#[derive(Default)]
pub struct Greeting {
    watches: Vec<String>,
    lacks: Vec<String>,
    /// The SLAs and receivers, so that a reload can say which it has changed.
    entries: BTreeSet<String>,
}

impl Greeting {
    pub fn new(swept: &[(Text, Settings, LagOptions)]) -> Self {
        let mut greeting = Self::default();
        for (name, settings, LagOptions { scope, policies, deadline_queries, .. }) in swept {
            let (groups, topics) = (chosen("groups", &scope.groups), chosen("topics", &scope.topics));
            greeting
                .watches
                .push(format!("watching cluster {name} at {}: {groups}, {topics}", list(&settings.bootstrap)));
            greeting.entries.extend(policies.rules.iter().map(describe));
            if deadline_queries.is_empty() && !policies.all().any(|policy| policy.has_deadline()) {
                greeting.lacks.push(format!(
                    "cluster {name} has no SLA, so only a stall or a loss raises an alert: pass --sla, or add `slas` to the config"
                ));
            }
        }
        greeting
    }

    pub fn with(mut self, config: &Config, plan: &Plan, store: &Store, is_new_store: bool) -> Self {
        let kept_in = if is_new_store { "a new store, which knows of no earlier alert: " } else { "" };
        self.watches.push(format!("keeping history and alerts in {kept_in}{}", store.name()));
        let tables = config.checks.values().filter(|check| check.is_watched()).count();
        let more = [(config.mirrors.len(), "mirror"), (config.audits.len(), "audit"), (tables, "table")];
        let more = more.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count as u64, noun));
        let more: String = more.map(|what| format!(", with {what}")).collect();
        self.watches.push(format!("checking every {}{more}", duration(plan.poll_interval.as_secs_f64())));
        match list(plan.receivers.iter().map(|receiver| &receiver.name)) {
            names if names.is_empty() => self.lacks.push(
                "there is no receiver, so alerts show only on the web page and in /metrics: pass a --config that has `notify`"
                    .into(),
            ),
            names => self.watches.push(format!("sending alerts to {names}")),
        }
        self.entries.extend(plan.receivers.iter().map(|receiver| format!("the receiver {}", receiver.name)));
        self.lacks.extend(config.slas.warnings().into_iter().chain(route_warnings(&plan.receivers)));
        self
    }

    pub fn log(&self, page_url: &str) {
        tracing::info!("the web page is at {page_url}");
        self.log_settings();
    }

    pub fn log_reload(&self, before: &Self) {
        self.log_settings();
        before.entries.difference(&self.entries).for_each(|entry| tracing::warn!("no longer in force: {entry}"));
        self.entries.difference(&before.entries).for_each(|entry| tracing::info!("now in force: {entry}"));
    }

    fn log_settings(&self) {
        self.watches.iter().for_each(|line| tracing::info!("{line}"));
        self.lacks.iter().for_each(|line| tracing::warn!("{line}"));
    }
}

fn chosen(things: &str, Selection { include, exclude }: &Selection) -> String {
    let included = if include.is_empty() { format!("all {things}") } else { format!("{things} {}", list(include)) };
    if exclude.is_empty() { included } else { format!("{included} but {}", list(exclude)) }
}

fn describe(Rule { group, topic, policy, .. }: &Rule) -> String {
    let keys = [
        ("group", group.as_ref().map(ToString::to_string)),
        ("topic", topic.as_ref().map(ToString::to_string)),
        ("within", policy.within.as_ref().map(ToString::to_string).or(policy.is_exempt.then(|| "none".into()))),
        ("stall_after", policy.stall_after.map(|after| duration(after.as_secs_f64()))),
    ];
    let keys = keys.into_iter().filter_map(|(key, value)| Some(format!("{key}: {}", value?)));
    format!("the SLA {{{}}}", Vec::from_iter(keys).join(", "))
}
