//! Compares the routes of two configs. A file that is cut short or has a typo can be valid, and yet wake nobody.

use kvouch_core::Text;
use kvouch_core::alert::{Severity, Subject};
use serde::{Deserialize, Serialize};

use super::receiver::{Kind, Receiver, Role};
use super::route::Route;

/// A config's receivers, without their secrets. It is stored, so that a restart is compared as a reload is.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Routing(Vec<Entry>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    name: Text,
    fingerprint: u64,
    url_fingerprint: u64,
    kind: Kind,
    route: Route,
}

impl Entry {
    fn role(&self) -> Role {
        Role::of(self.kind, &self.route)
    }
}

fn count(entries: &[&Entry], is_counted: impl Fn(&Entry) -> bool) -> usize {
    entries.iter().filter(|one| is_counted(one)).count()
}

/// Whether a receiver has gone without another in its place. Slack takes the place only of Slack.
fn has_fewer(before: &[&Entry], after: &[&Entry]) -> bool {
    let is_not_slack = |one: &Entry| one.kind != Kind::Slack;
    after.len() < before.len() || count(after, is_not_slack) < count(before, is_not_slack)
}

impl Routing {
    pub fn of<'a>(receivers: impl IntoIterator<Item = &'a Receiver>) -> Self {
        let entry = |one: &Receiver| Entry {
            name: one.name.clone(),
            fingerprint: one.fingerprint,
            url_fingerprint: one.url_fingerprint,
            kind: one.kind,
            route: one.route.clone(),
        };
        Self(receivers.into_iter().map(entry).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn taking_pages<'a>(&'a self, cluster: &str) -> Vec<&'a Entry> {
        let takes = |one: &&Entry| one.route.clusters.matches(cluster) && one.route.takes_severity(Severity::Page);
        self.0.iter().filter(takes).collect()
    }

    /// The cluster's receiver that is likeliest to wake somebody, where `new` has nothing like it in its place.
    pub fn pager_lost_in(&self, new: &Self, (old_name, new_name): (&str, &str)) -> Option<&str> {
        let (before, mut after) = (self.taking_pages(old_name), new.taking_pages(new_name));
        // A webhook at Alertmanager's URL stands in for nothing, since Alertmanager would refuse its messages.
        let alertmanagers =
            Vec::from_iter(before.iter().filter(|one| one.kind == Kind::Alertmanager).map(|one| one.url_fingerprint));
        after.retain(|one| one.kind == Kind::Alertmanager || !alertmanagers.contains(&one.url_fingerprint));
        let pager = before.iter().filter(|one| one.role() > Role::Chat).max_by_key(|one| one.role())?;
        let is_lesser = |one: &&Entry| one.role() < pager.role() && one.url_fingerprint != pager.url_fingerprint;
        let is_lost = has_fewer(&before, &after) && after.iter().all(is_lesser);
        // To have no receiver at all takes `notify: []`, which is no slip.
        (is_lost && !new.is_empty()).then_some(&pager.name)
    }

    /// A pager whose URL `new` lacks.
    pub fn pager_moved_in(&self, new: &Self) -> Option<&str> {
        self.0.iter().find(|one| new.lacks_url_of_pager(one)).map(|one| &*one.name)
    }

    fn lacks_url_of_pager(&self, old: &Entry) -> bool {
        old.role() == Role::Pager
            && old.route.takes_severity(Severity::Page)
            && self.0.iter().all(|one| one.url_fingerprint != old.url_fingerprint)
    }

    /// A receiver that `new` no longer sends this subject's pages, where it may have been the one to wake somebody.
    pub(crate) fn dropped_in(&self, new: &Self, cluster: &str, subject: &Subject) -> Option<String> {
        let (mut before, mut after) = (self.taking_pages(cluster), new.taking_pages(cluster));
        before.retain(|one| one.route.takes_names(subject));
        after.retain(|one| one.route.takes_names(subject));
        // A page that fits no route goes to every receiver that takes pages.
        if after.is_empty() {
            after.extend(new.0.iter().filter(|one| one.route.takes_severity(Severity::Page)));
        }
        let lacks = |all: &[&Entry], entry: &Entry| all.iter().all(|one| one.fingerprint != entry.fingerprint);
        let (lost, kept): (Vec<&Entry>, Vec<&Entry>) = before.iter().partition(|one| lacks(&after, one));
        // Only a page can show that a pager's new URL leads to the same people, or to any.
        if let Some(pager) = lost.iter().find(|one| new.lacks_url_of_pager(one)) {
            return Some(format!("{}, whose URL is changed or gone,", pager.name));
        }
        // A URL that took only tickets does not wake anybody once it is given pages.
        let may_stand_in = |entry: &Entry| {
            let earlier = Vec::from_iter(self.0.iter().filter(|one| one.fingerprint == entry.fingerprint));
            earlier.is_empty() || earlier.iter().any(|one| one.route.takes_severity(Severity::Page))
        };
        let stand_ins = Vec::from_iter(after.into_iter().filter(|one| lacks(&before, one) && may_stand_in(one)));
        let likeliest = lost.iter().max_by_key(|one| one.role()).filter(|_| has_fewer(&lost, &stand_ins))?;
        let pagers = |all: &[&Entry]| count(all, |one| one.role() == Role::Pager);
        let keeps_pagers = pagers(&stand_ins) >= pagers(&lost) && pagers(&kept) + pagers(&stand_ins) > 0;
        (!keeps_pagers).then(|| likeliest.name.to_string())
    }
}

#[cfg(test)]
mod tests {
    use kvouch_core::pattern::Selection;
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    /// Each receiver is its name and any of `slack`, `alertmanager`, `page`, `ticket`, `token`, `url=`, `cluster=` and `group=`.
    fn routing(text: &str) -> Routing {
        let entry = |text: &str| {
            let words = Vec::from_iter(text.split_whitespace());
            let part = |key| Selection {
                include: words.iter().filter_map(|word| word.strip_prefix(key)?.parse().ok()).collect(),
                exclude: Vec::new(),
            };
            let kinds = [("slack", Kind::Slack), ("alertmanager", Kind::Alertmanager)];
            let kind = kinds.iter().find(|(word, _)| words.contains(word)).map_or(Kind::Webhook, |(_, kind)| *kind);
            let severities = Severity::ALL.into_iter().filter(|one| words.contains(&one.name())).collect();
            let route = Route { clusters: part("cluster="), groups: part("group="), severities, ..Route::default() };
            let url = words.iter().find_map(|word| word.strip_prefix("url=")).unwrap_or(words[0]);
            Entry {
                name: words[0].into(),
                fingerprint: xxh3_64(format!("{url} {}", words.contains(&"token")).as_bytes()),
                url_fingerprint: xxh3_64(url.as_bytes()),
                kind,
                route,
            }
        };
        Routing(text.split_terminator(',').map(entry).collect())
    }

    #[test]
    fn a_pager_is_lost_only_if_nothing_takes_its_place() {
        for (before, after, lost, why) in [
            ("chat, pager page", "chat", Some("pager"), "the file is cut short"),
            ("chat, pager page", "chat, pager ticket", Some("pager"), "it takes no pages"),
            ("chat, pager page", "chat, pager page cluster=staging", Some("pager"), "it is for another cluster"),
            ("chat slack page, pager page", "chat slack page", Some("pager"), "Slack is no pager"),
            ("chat slack, pager alertmanager", "chat slack", Some("pager"), "Alertmanager is one"),
            ("chat slack, pager", "chat slack", Some("pager"), "a webhook is likelier to wake somebody"),
            ("pager alertmanager", "pager page", Some("pager"), "its URL is no webhook"),
            ("log, pager page", "pager", None, "it still takes every page"),
            ("chat, pager page", "chat, pager", None, "it takes tickets too"),
            ("chat, pager page", "chat, new alertmanager", None, "it is replaced"),
            ("chat, pager page", "pager page", None, "only the chat has gone"),
            ("chat, pager page", "", None, "`notify: []` is plain"),
        ] {
            assert_eq!(routing(before).pager_lost_in(&routing(after), ("prod", "prod")), lost, "{why}");
        }
    }

    #[test]
    fn a_receiver_is_dropped_only_if_the_page_may_now_wake_nobody() {
        let subject = Subject { group_id: Some("billing".into()), topic: Some("orders".into()) };
        for (before, after, dropped, why) in [
            ("chat, pager page", "chat, pager page group=web", Some("pager"), "the chat hides the gap"),
            ("chat, pager", "chat", Some("pager"), "either may have been the pager"),
            (
                "chat slack, pager alertmanager",
                "chat slack",
                Some("pager, whose URL is changed or gone,"),
                "Slack wakes nobody",
            ),
            ("pager page", "pager page group=web", None, "a page without a route goes to all"),
            ("chat, a page, b page group=web", "chat, a page group=web, b page", None, "another team has it"),
            ("chat, pager page", "pager page", None, "the pager stays"),
            ("on-call slack, archive", "archive", Some("on-call"), "what is left may be no pager"),
            (
                "chat slack page, pager page",
                "chat slack page, pager page group=web",
                Some("pager"),
                "Slack is no pager",
            ),
            ("pager page, jira ticket", "pager ticket, jira page", Some("pager"), "the severities are swapped"),
            (
                "pager page, log",
                "pager page url=log, log",
                Some("pager, whose URL is changed or gone,"),
                "another's URL is pasted over it",
            ),
            (
                "pager page, log",
                "pager page url=new, log",
                Some("pager, whose URL is changed or gone,"),
                "it may be staging's",
            ),
            ("pager page, log", "pager page token, log", None, "only its token is renewed"),
            ("pager page, log", "pager page, log url=new", None, "only the log has moved"),
            ("a page, b page", "b page", Some("a, whose URL is changed or gone,"), "the other may be another team's"),
            ("chat, pager page group=web", "chat", None, "it never had this group"),
        ] {
            assert_eq!(routing(before).dropped_in(&routing(after), "prod", &subject).as_deref(), dropped, "{why}");
        }
    }
}
