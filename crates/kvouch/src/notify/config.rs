//! The `notify` section.

use std::collections::BTreeMap;

use kvouch_core::alert::Severity;
use kvouch_core::pattern::{Pattern, Selection};
use kvouch_engine::notify::{Kind, Receiver, Route};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{BaseConfig, List, Secret, Value, get};
use crate::exit::Failure;

/// One receiver. It has exactly one of `webhook`, `slack` and `alertmanager`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Notify {
    /// Names it in the outbox, the logs and the metrics. The default is its kind, then such as webhook-2.
    name: Option<Value<String>>,
    /// A URL that is sent each `alert` object.
    webhook: Option<Value<Secret>>,
    /// The URL of a Slack incoming webhook.
    slack: Option<Value<Secret>>,
    /// The URL of an Alertmanager.
    alertmanager: Option<Value<Secret>>,
    /// More HTTP headers, such as Authorization.
    headers: BTreeMap<String, Value<Secret>>,
    /// Names or globs. Without it, every cluster.
    cluster: List<Pattern>,
    /// Names or globs. Without it, every group. An alert that is about no one group always passes.
    group: List<Pattern>,
    /// Names or globs. Without it, every topic.
    topic: List<Pattern>,
    /// page, ticket or both. Without it, both.
    severity: List<Severity>,
}

pub fn receivers(entries: &[Notify], config: &BaseConfig) -> Result<Vec<Receiver>, Failure> {
    let mut receivers: Vec<Receiver> = Vec::new();
    for (number, entry) in (1..).zip(entries) {
        let kinds = [
            ("webhook", Kind::Webhook, &entry.webhook),
            ("slack", Kind::Slack, &entry.slack),
            ("alertmanager", Kind::Alertmanager, &entry.alertmanager),
        ];
        let given: Vec<_> =
            kinds.into_iter().filter_map(|(name, kind, url)| Some((name, kind, url.as_ref()?))).collect();
        let [(kind_name, kind, url)] = given[..] else {
            let file = config.path.display();
            return Err(Failure::bad_input(format!(
                "{file}: entry {number} of notify must have exactly one of webhook, slack and alertmanager"
            )));
        };
        let failure = |cause: String| {
            Failure::bad_input(format!("{}:{}:{}: {cause}", config.path.display(), url.line, url.column))
        };
        // Further ones are numbered, so that a config with several needs no names to begin with.
        let alike = entries
            .iter()
            .take(number - 1)
            .zip(&receivers)
            .filter(|(entry, one)| entry.name.is_none() && one.kind == kind)
            .count();
        let name = get(&entry.name)
            .unwrap_or_else(|| if alike == 0 { kind_name.into() } else { format!("{kind_name}-{}", alike + 1) });
        if receivers.iter().any(|known| *known.name == name) {
            return Err(failure(format!("two receivers are named {name}")));
        }
        let is_known =
            |pattern: &&Pattern| config.clusters.is_empty() || config.clusters.keys().any(|name| pattern.matches(name));
        if let Some(pattern) = entry.cluster.0.iter().find(|pattern| !is_known(pattern)) {
            return Err(failure(format!("this receiver is for the cluster `{pattern}`, and there is none")));
        }
        let chosen = |patterns: &List<Pattern>| Selection { include: patterns.0.clone(), exclude: Vec::new() };
        let route = Route {
            clusters: chosen(&entry.cluster),
            groups: chosen(&entry.group),
            topics: chosen(&entry.topic),
            severities: entry.severity.0.clone(),
        };
        let headers: Vec<(&str, &str)> =
            entry.headers.iter().map(|(name, value)| (name.as_str(), value.value.reveal())).collect();
        receivers.push(
            Receiver::new(name.into(), kind, url.value.reveal(), &headers, route)
                .map_err(|error| failure(error.to_string()))?,
        );
    }
    Ok(receivers)
}

/// A webhook with one of these in its name is likely to wake nobody.
const CHAT_WORDS: [&str; 4] = ["chat", "slack", "teams", "discord"];

pub fn route_warnings(receivers: &[Receiver]) -> Vec<String> {
    let lacks = |takes: fn(&Route) -> bool| !receivers.is_empty() && !receivers.iter().any(|one| takes(&one.route));
    // Beside a chat, a webhook is likely to be the pager, whatever its severities.
    let is_chat = |one: &Receiver| {
        one.kind == Kind::Slack || CHAT_WORDS.iter().any(|word| one.name.to_lowercase().contains(word))
    };
    let has_pager = receivers.iter().any(Receiver::is_pager);
    let pagers = receivers.iter().filter(|one| {
        if has_pager { one.is_pager() } else { !is_chat(one) && one.route.takes_severity(Severity::Page) }
    });
    let has_only_team_pagers = pagers.clone().next().is_some()
        && receivers.iter().any(|one| one.route.takes_every_page() || has_pager)
        && !pagers.clone().any(|one| one.route.takes_every_page());
    let not_slack = receivers.iter().filter(|one| one.kind != Kind::Slack);
    let pages_only_slack =
        not_slack.clone().next().is_some() && !not_slack.clone().any(|one| one.route.takes_severity(Severity::Page));
    let warnings = [
        (
            pages_only_slack && !lacks(Route::takes_every_page),
            "pages go only to Slack, since every other receiver has `severity: ticket`",
        ),
        (
            has_only_team_pagers && !lacks(Route::takes_every_page),
            "each pager is limited to some clusters, groups or topics, so the pages of others wake nobody: unless that is meant, add a webhook with only `severity: page`",
        ),
        (
            lacks(Route::takes_every_page),
            "no receiver takes every page, so one that fits no route is sent regardless of routes: add a receiver with only `severity: page`",
        ),
        (
            lacks(|route| route.takes_severity(Severity::Ticket)),
            "no receiver takes tickets, so a skipped backlog may show only on the web page and in /metrics",
        ),
    ];
    warnings.into_iter().filter(|(holds, _)| *holds).map(|(_, warning)| warning.into()).collect()
}
