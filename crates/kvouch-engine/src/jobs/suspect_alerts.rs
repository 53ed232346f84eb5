//! The `config_suspect` alerts: a page for each backlog that a mistake in the config keeps from paging, and one alert for the
//! other mistakes.

use foldhash::{HashMap, HashSet};
use kvouch_core::Timestamp;
use kvouch_core::alert::{Alert, AlertKind, Alerts, Gate, Resolution, Severity, Signal, Subject};
use kvouch_core::lag::{ConfigMistake, Status, TopicReport};
use serde::{Deserialize, Serialize};

use super::mistake_finder::{Mistakes, Swept};

const KIND: AlertKind = AlertKind::ConfigSuspect;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct SuspectAlerts(Vec<(Subject, Alerts)>);

impl SuspectAlerts {
    pub fn active(&self, now: Timestamp) -> impl Iterator<Item = Alert> {
        self.0.iter().flat_map(move |(subject, alerts)| alerts.active(subject, now))
    }

    /// Takes all the mistakes that a sweep has found. Returns the alerts that fired or resolved.
    pub fn observe(&mut self, swept: &Swept<'_>, Mistakes { mut found, is_complete }: Mistakes) -> Vec<Alert> {
        found.sort_by_key(|one| !one.is_urgent);
        let (now, mut by_subject) = (swept.at, HashMap::<Subject, Vec<ConfigMistake>>::default());
        let tickets = Vec::from_iter(found.iter().filter(|one| !one.is_urgent).map(|one| one.message.clone()));
        let any_mistake = found.first().map(|one| one.message.clone());
        found.into_iter().for_each(|one| by_subject.entry(one.subject.clone()).or_default().push(one));
        let has_mistakes = any_mistake.is_some();
        let undated = swept.lag.iter().filter(|_| !self.0.is_empty()).filter(|one| {
            one.oldest_unread_age_seconds.is_none() && one.total_lag != Some(0) && one.status != Status::NotFound
        });
        let undated: HashSet<Subject> = undated.map(TopicReport::subject).collect();
        let mut changed = Vec::new();
        for (subject, alerts) in &mut self.0 {
            let mistakes = by_subject.remove(subject).unwrap_or_default();
            // The ticket about a mistake has not recovered when the mistake comes to page for a backlog.
            let is_escalated = has_mistakes && *subject == Subject::default() && !alerts.is_paging();
            let is_examined = if subject.group_id.is_some() && subject.topic.is_some() {
                !undated.contains(subject)
            } else {
                is_complete
            };
            if !mistakes.is_empty() || (is_examined && !is_escalated) {
                let elsewhere = any_mistake.as_ref().filter(|_| *subject == Subject::default());
                changed.extend(judge(alerts, subject, now, &mistakes, &tickets, elsewhere));
            }
        }
        for (subject, mistakes) in by_subject {
            let mut alerts = Alerts::default();
            changed.extend(judge(&mut alerts, &subject, now, &mistakes, &tickets, None));
            self.0.push((subject, alerts));
        }
        self.0.retain(|(_, alerts)| !alerts.is_quiet());
        changed
    }
}

/// `mistakes` has the subject's, the most urgent first. `tickets` has the messages of all that are not urgent. `elsewhere` is a
/// mistake that has an alert of its own, and may have taken this one's place.
fn judge(
    alerts: &mut Alerts,
    subject: &Subject,
    now: Timestamp,
    mistakes: &[ConfigMistake],
    tickets: &[String],
    elsewhere: Option<&String>,
) -> Vec<Alert> {
    let (firing, mut changed) = (alerts.firing(KIND).map(|(_, details)| details.severity), Vec::new());
    let signal = match mistakes {
        [] => Signal::Good,
        // The page ends first, and then the ticket fires.
        [first, ..] if firing == Some(Severity::Page) && !first.is_urgent => Signal::Good,
        [first, rest @ ..] => {
            if firing == Some(Severity::Ticket) && first.is_urgent {
                changed.extend(alerts.withdraw(subject, KIND, now, "not put right: it is now a page"));
            }
            let more = if rest.is_empty() { String::new() } else { format!(" (and {} more)", rest.len()) };
            Signal::bad(
                if first.is_urgent { Severity::Page } else { Severity::Ticket },
                format!("{}{more}", first.message),
            )
        }
    };
    // A page's reason begins with the mistake, which lasts as a ticket once its backlog is out of trouble.
    let reason = alerts.firing(KIND).map(|(_, details)| details.reason.clone()).unwrap_or_default();
    let unmended = tickets.iter().find(|ticket| reason.starts_with(*ticket));
    let ending = || match mistakes.first().map(|rest| &rest.message).or(unmended) {
        Some(rest) => (Resolution::Vanished, format!("no page seems to be lost now, but {rest}")),
        None if let Some(other) = elsewhere => (Resolution::Vanished, format!("another alert now tells that {other}")),
        None => (Resolution::Recovered, "the config is mended, or the backlog is no longer in trouble".into()),
    };
    changed.extend(alerts.judge(subject, KIND, now, signal, Gate::open(0.0), ending));
    changed
}
