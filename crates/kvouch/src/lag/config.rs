//! The `slas` section.

use std::time::Duration;

use jiff::tz::TimeZone;
use kvouch_core::Timestamp;
use kvouch_core::alert::Severity;
use kvouch_core::field::Field;
use kvouch_core::lag::{CountFrom, Policy, Rule};
use kvouch_core::pattern::Pattern;
use kvouch_core::span::CalendarSpan;
use kvouch_sources::{Query, Rowset};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{BaseConfig, FromText, Interval, Share, Source, Value, filled, get, suggest};
use crate::exit::Failure;

/// A sweep waits for it.
const QUERY_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Sla {
    /// A cluster's name, or a glob. Without it, every cluster.
    #[serde(deserialize_with = "filled")]
    cluster: Option<Value<Pattern>>,
    /// A group's name, or a glob with * and ?. Without it, every group.
    #[serde(deserialize_with = "filled")]
    group: Option<Value<Pattern>>,
    /// A topic's name, or a glob. Without it, every topic.
    #[serde(deserialize_with = "filled")]
    topic: Option<Value<Pattern>>,
    /// Each record is due this long after its timestamp, as in 90s, 72h, 30d or 1 month. For no deadline, write none.
    #[serde(deserialize_with = "filled")]
    within: Option<Value<Within>>,
    /// timestamp, or arrival: `within` then runs from when a record reached the log, for topics stamped with event time.
    count_from: Option<Value<CountFrom>>,
    /// The zone in which the days and months of `within` are counted. The default is UTC.
    time_zone: Option<Value<TimeZone>>,
    /// All that waits is due by this instant.
    #[serde(deserialize_with = "filled")]
    deadline: Option<Value<Timestamp>>,
    /// Where a record says when it is due: key, header:NAME or value:/json/pointer. That beats `within`.
    #[serde(deserialize_with = "filled")]
    deadline_field: Option<Value<Field>>,
    /// A `database`, and a `query` that returns the earliest deadline that is still open. It counts even at zero lag.
    deadline_query: Option<Source>,
    /// A record is at risk if it needs more than this share of its time left. The default is 0.75.
    safety: Option<Value<Share>>,
    /// A record is at risk if it would be done this close to its deadline.
    min_headroom: Option<Value<Duration>>,
    /// Work that waits this long with no commit is stalled. Unless set it is 5m, or longer for a scheduled job.
    stall_after: Option<Value<Interval>>,
    /// page, or ticket. A ticket is joined by a page once the stall threatens the deadline.
    stall_severity: Option<Value<Severity>>,
}

#[derive(Debug, Clone)]
struct Within(Option<CalendarSpan>);

impl FromText for Within {
    fn from_text(text: &str) -> Result<Self, String> {
        (!text.trim().eq_ignore_ascii_case("none")).then(|| CalendarSpan::from_text(text)).transpose().map(Self)
    }
}

impl FromText for CountFrom {
    fn from_text(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "timestamp" => Ok(Self::Timestamp),
            "arrival" => Ok(Self::Arrival),
            _ => Err(format!("an SLA can't count from {text:?}: write timestamp or arrival")),
        }
    }
}

impl Sla {
    fn applies_to(&self, cluster: &str) -> bool {
        self.cluster.as_ref().is_none_or(|pattern| pattern.value.matches(cluster))
    }

    fn rule(&self) -> Rule {
        let (usual, zone) = (Policy::default(), get(&self.time_zone).unwrap_or(TimeZone::UTC));
        let policy = Policy {
            within: get(&self.within).and_then(|within| within.0).map(|within| within.in_zone(zone)),
            is_exempt: get(&self.within).is_some_and(|within| within.0.is_none()),
            count_from: get(&self.count_from).unwrap_or_default(),
            deadline: get(&self.deadline),
            deadline_field: get(&self.deadline_field),
            open_deadline: None,
            safety: get(&self.safety).map_or(usual.safety, |share| share.0),
            min_headroom: get(&self.min_headroom).unwrap_or(usual.min_headroom),
            stall_after: get(&self.stall_after).map(|interval| interval.0),
            stall_severity: get(&self.stall_severity).unwrap_or(usual.stall_severity),
        };
        Rule { group: get(&self.group), topic: get(&self.topic), policy, is_shared: false }
    }

    /// Whether this plainly matches all that `other` does.
    fn covers(&self, other: &Self) -> bool {
        Pattern::covers(get(&self.cluster).as_ref(), get(&other.cluster).as_ref()) && self.rule().covers(&other.rule())
    }

    fn has_deadline(&self) -> bool {
        self.rule().policy.has_deadline() || self.deadline_query.is_some()
    }

    fn sets_no_limit(&self) -> bool {
        !self.has_deadline() && self.within.is_none() && self.stall_after.is_none() && self.stall_severity.is_none()
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Slas(pub Vec<Sla>);

impl Slas {
    pub fn check(&self, config: &BaseConfig) -> Result<(), Failure> {
        let names: Vec<&str> = config.clusters.keys().map(String::as_str).collect();
        for pattern in self.0.iter().filter_map(|sla| sla.cluster.as_ref()).filter(|_| !names.is_empty()) {
            if !names.iter().any(|name| pattern.value.matches(name)) {
                let failure = config.refuse(pattern, format!("there is no cluster `{}`", pattern.value));
                return Err(failure.hint(suggest(&pattern.value.to_string(), &names)));
            }
        }
        // The keys after a stray dash make an entry of their own, and leave the names before it without a deadline.
        for (sla, next) in self.0.iter().zip(self.0.iter().skip(1)).filter(|(sla, _)| sla.sets_no_limit()) {
            let mut names =
                [(&sla.group, &next.group), (&sla.topic, &next.topic), (&sla.cluster, &next.cluster)].into_iter();
            if names.clone().all(|(own, other)| own.is_none() || other.is_none())
                && let Some(name) = names.find_map(|(own, _)| own.as_ref())
            {
                let failure = config.refuse(name, format!("the SLA for `{}` sets nothing", name.value));
                return Err(
                    failure.hint("remove the dash before its next key or, for no deadline, write `within: none`")
                );
            }
        }
        self.deadline_queries(config, None).map(drop)
    }

    pub fn asks_for_stall_pages(&self) -> bool {
        self.0.iter().any(|sla| get(&sla.stall_severity) == Some(Severity::Page))
    }

    pub fn name_a_cluster(&self) -> bool {
        self.0.iter().any(|sla| sla.cluster.is_some())
    }

    /// The rules for one cluster, each with the zone that it counts days in.
    pub fn rules(&self, config: &BaseConfig, cluster: &str) -> Vec<(Rule, Option<TimeZone>)> {
        let rule = |sla: &Sla| {
            let is_shared = config.clusters.keys().filter(|name| sla.applies_to(name)).count() > 1;
            (Rule { is_shared, ..sla.rule() }, get(&sla.time_zone))
        };
        self.0.iter().filter(|sla| sla.applies_to(cluster)).map(rule).collect()
    }

    /// Each with the index of its rule among those of the cluster or, without one, of all.
    pub fn deadline_queries(&self, config: &BaseConfig, cluster: Option<&str>) -> Result<Vec<(usize, Query)>, Failure> {
        let slas = self.0.iter().filter(|sla| cluster.is_none_or(|cluster| sla.applies_to(cluster))).enumerate();
        let query = |(index, source): (usize, _)| {
            let refuse = |why: &str| config.refuse_in("SLA", &(index + 1).to_string(), why);
            match config.rowset(source, None, QUERY_TIME).map_err(|why| refuse(&why))? {
                Rowset::Query(query) => Ok((index, query)),
                Rowset::File(_) => Err(refuse("`deadline_query` takes a `database` and a `query`")),
            }
        };
        slas.filter_map(|(index, sla)| Some((index, sla.deadline_query.as_ref()?))).map(query).collect()
    }

    /// A warning for each SLA that can never be the first match, or that hides a later one's deadline.
    pub fn warnings(&self) -> Vec<String> {
        let shadowed = |(index, sla): (usize, &Sla)| {
            let earlier = self.0[..index].iter().position(|earlier| earlier.covers(sla))?;
            Some(format!(
                "SLA {} never applies, because SLA {} matches first: put the narrower one first",
                index + 1,
                earlier + 1
            ))
        };
        let bare = |(index, sla): (usize, &Sla)| {
            let is_bare = !sla.has_deadline() && sla.within.is_none();
            let hides = is_bare && self.0[index + 1..].iter().any(|later| later.has_deadline() && later.covers(sla));
            hides
                .then(|| format!("SLA {} has no deadline, and takes none from a later SLA: repeat `within`", index + 1))
        };
        self.0.iter().enumerate().filter_map(|one| shadowed(one).or_else(|| bare(one))).collect()
    }
}
