//! Compares what one receiver has got with what it is owed.

use std::collections::BTreeMap;

use super::expected::{AlertRecord, Expected, OwedNews};
use super::messages::{Heard, Messages, SlackMessage, sort_of};
use crate::failure::{Property, Violation};
use crate::scenario::{RECEIVERS, ReceiverFault, Scenario};
use crate::time::{MINUTE, Millis, SECOND};

/// A healthy receiver gets its news within this, whatever the store does.
const TIME_TO_DELIVER: Millis = 30 * SECOND;
/// The server's longest pause between tries, and a time-out.
const TIME_TO_NOTICE_RECOVERY: Millis = 75 * SECOND;
/// What changes this near the end of the run may still be on its way.
const LAST_MOMENTS: Millis = MINUTE;

pub struct Delivery<'a> {
    pub receiver: usize,
    pub messages: &'a Messages,
    pub expected: &'a Expected,
    pub scenario: &'a Scenario,
}

impl Delivery<'_> {
    pub fn check(&self) -> Result<(), Violation> {
        for record in self.expected.records.values() {
            let heard = self.messages.about(&record.alert);
            // An alert whose end the store never took comes back from its checkpoint, under a key that has been used.
            let lost_end = self.owed_news(record).find(|news| news.is_lost && !news.is_firing).map(|news| news.since);
            let is_revived = |news: &OwedNews| news.is_firing && lost_end.is_some_and(|end| news.since > end);
            let mut owed_news = self.owed_news(record).filter(|news| !is_revived(news) && !news.is_waived);
            let mut checked = owed_news.try_for_each(|news| self.check_debt(news, &heard));
            if matches!(self.messages, Messages::Exact(_)) {
                checked = checked
                    .and_then(|()| self.check_order(record, &heard))
                    .and_then(|()| self.check_last(record, &heard));
            }
            checked.map_err(|(at, what)| self.violation(record, &heard, at, what))?;
        }
        let problem = match self.messages {
            Messages::Slack(messages) => self.find_shortfall(messages),
            Messages::Exact(by_id) => {
                let unknown = by_id.keys().filter(|id| !self.expected.records.contains_key(*id)).min();
                unknown.map(|id| format!("got the alert {id}, which no snapshot has shown"))
            }
        };
        problem.map_or(Ok(()), |what| {
            Err(Violation::new(Property::Delivery, self.scenario.end, format!("{} {what}", self.name())))
        })
    }

    fn name(&self) -> &'static str {
        RECEIVERS[self.receiver].0
    }

    fn owed_news<'a>(&self, record: &'a AlertRecord) -> impl Iterator<Item = &'a OwedNews> {
        record.owed_news.iter().filter(|news| news.receiver == self.receiver)
    }

    fn is_configured(&self, at: Millis) -> bool {
        self.scenario.config_at(at).receivers.contains_key(&self.receiver)
    }

    fn is_healthy(&self, at: Millis) -> bool {
        self.scenario.faults_of(self.receiver).all(|(window, fault)| {
            let asked = if let ReceiverFault::RetryAfter(wait) = fault { wait } else { 0 };
            !(window.start..window.end + asked + TIME_TO_NOTICE_RECOVERY).contains(&at)
        })
    }

    /// When the server that made the news has had a healthy receiver for long enough. Failing that, the end of the run.
    fn deadline(&self, news: &OwedNews) -> Option<Millis> {
        let life = self.expected.lives.iter().rfind(|life| life.start <= news.since)?;
        let mut ready_since = news.since;
        for at in (news.since..life.end).step_by(SECOND as usize) {
            if !self.is_configured(at) || !self.is_healthy(at) {
                ready_since = at + SECOND;
            } else if at - ready_since >= TIME_TO_DELIVER {
                return Some(at);
            }
        }
        self.is_due_by_the_end(news).then_some(self.scenario.end)
    }

    fn is_due_by_the_end(&self, news: &OwedNews) -> bool {
        !news.is_lost
            && !news.is_waived
            && self.is_configured(self.scenario.end)
            && news.since < self.scenario.end - LAST_MOMENTS
    }

    fn check_debt(&self, news: &OwedNews, heard: &[Heard]) -> Result<(), (Millis, &'static str)> {
        // The last message from before counts too: a receiver need not be told what it knows.
        let from = heard.partition_point(|one| one.at < news.since).saturating_sub(1);
        let paid_at =
            heard[from..].iter().find(|one| one.is_firing == news.is_firing).map_or(Millis::MAX, |one| one.at);
        match (paid_at > news.since + TIME_TO_DELIVER).then(|| self.deadline(news)).flatten() {
            Some(deadline) if paid_at > deadline && news.is_firing => Err((deadline, "was not told in time of")),
            Some(deadline) if paid_at > deadline => Err((deadline, "was not told in time of the end of")),
            _ => Ok(()),
        }
    }

    fn check_order(&self, record: &AlertRecord, heard: &[Heard]) -> Result<(), (Millis, &'static str)> {
        if let Some(first) = heard.first().filter(|first| !first.is_firing) {
            return Err((first.at, "got the end before the firing of"));
        }
        // An alert fires again under its id when its cluster comes back. And deliveries that the store never heard
        // of are made again.
        let firings = self.owed_news(record).filter(|news| news.is_firing).count();
        let returns = heard.windows(2).filter(|pair| !pair[0].is_firing && pair[1].is_firing);
        let mut unexplained = returns
            .filter(|pair| !self.expected.unclean_ends.iter().any(|end| (heard[0].at..=pair[1].at).contains(end)));
        unexplained
            .nth(firings.saturating_sub(1))
            .map_or(Ok(()), |pair| Err((pair[1].at, "got the firing after the end of")))
    }

    /// This also covers the alerts whose end no snapshot shows, since they were gone when the server came back.
    fn check_last(&self, record: &AlertRecord, heard: &[Heard]) -> Result<(), (Millis, &'static str)> {
        let (end, takes_it_for_firing) = (self.scenario.end, heard.last().is_some_and(|last| last.is_firing));
        let is_lost = |is_firing| self.owed_news(record).any(|news| news.is_lost && news.is_firing == is_firing);
        if record.is_showing {
            let is_due = record.told().contains(&self.receiver)
                && self.owed_news(record).last().is_some_and(|news| self.is_due_by_the_end(news));
            return if is_due && !takes_it_for_firing && !is_lost(false) {
                Err((end, "is left unaware of"))
            } else {
                Ok(())
            };
        }
        let later = self.scenario.configs.iter().map(|config| config.from).filter(|from| *from > record.last_shown);
        let has_stayed = later.chain([record.last_shown]).all(|at| self.is_configured(at));
        // An alert from before a start without the store lasts as long as the one that took its place.
        let is_recent = |other: &AlertRecord| other.last_shown >= end - LAST_MOMENTS - self.scenario.poll_interval;
        let lasts =
            || self.expected.records.values().any(|other| is_recent(other) && other.alert.is_same_fault(&record.alert));
        // An event whose history went with a server stays for its hour, which is longer than any scenario.
        let events = ["commit_jumped", "commits_vanished", "offsets_expired", "log_truncated", "paging_reduced"];
        let is_event = events.contains(&&*record.alert.alert);
        let is_orphaned = self.expected.lives.iter().any(|life| life.start > record.last_shown);
        if takes_it_for_firing && has_stayed && !is_lost(true) && !lasts() && !(is_event && is_orphaned) {
            Err((end, "never got the end of"))
        } else {
            Ok(())
        }
    }

    /// Slack's headlines must count at least the alerts that it is owed.
    fn find_shortfall(&self, messages: &[SlackMessage]) -> Option<String> {
        let mut owed = BTreeMap::<(bool, String), usize>::new();
        for (record, is_firing) in self.expected.records.values().flat_map(|record| [(record, true), (record, false)]) {
            let is_owed =
                self.owed_news(record).any(|news| news.is_firing == is_firing && self.is_due_by_the_end(news));
            *owed.entry((is_firing, sort_of(&record.alert))).or_default() += usize::from(is_owed);
        }
        owed.into_iter().find_map(|((is_firing, sort), owed)| {
            let counted: usize = messages.iter().map(|message| message.count(is_firing, &sort)).sum();
            (counted < owed).then(|| format!("got {counted} of {owed} alerts \"{sort}\" as {}", state(is_firing)))
        })
    }

    fn violation(&self, record: &AlertRecord, heard: &[Heard], at: Millis, what: &str) -> Violation {
        let (name, mut heard) = (self.name(), heard.to_vec());
        heard.dedup_by_key(|one| one.is_firing);
        let mut violation =
            Violation::new(Property::Delivery, at, format!("{name} {what} {}", record.alert.describe()));
        violation.timeline.extend(
            self.owed_news(record).map(|news| (news.since, format!("{name} is owed: {}", state(news.is_firing)))),
        );
        violation.timeline.extend(heard.iter().map(|one| (one.at, format!("{name} gets: {}", state(one.is_firing)))));
        violation.timeline.push((record.last_shown, "the alert is last shown as firing".into()));
        violation
    }
}

fn state(is_firing: bool) -> &'static str {
    if is_firing { "firing" } else { "resolved" }
}
