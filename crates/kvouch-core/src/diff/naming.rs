//! Finds each topic's copy. MirrorMaker calls it `alias.topic`, or leaves the name as it is.

use std::collections::BTreeSet;

use super::Sides;
use crate::coverage::{Gap, What};
use crate::pattern::Selection;
use crate::{Text, words};

const MOST_NAMED: usize = 20;

/// The names of a cluster's topics.
pub type TopicNames = BTreeSet<Text>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopicPair {
    pub source: Text,
    /// None where the target has no copy.
    pub target: Option<Text>,
}

#[derive(Debug, Clone)]
pub struct Naming {
    /// The source cluster's name, which may be MirrorMaker's alias for it.
    pub alias: Text,
    /// What the copies' names begin with, where the user has said.
    pub prefix: Option<String>,
    pub same_cluster: bool,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum NamingError {
    #[error("the source has no topic {0}, among those that we may describe")]
    NoSource(String),
    #[error("the target has no copy of {0}, among the topics that we may describe")]
    NoCopy(Text),
    #[error("the copy of {topic} could be {}", candidates.join(" or "))]
    Ambiguous { topic: Text, candidates: Vec<Text> },
    #[error("{candidate} may be the copy of {topic}, but nothing on the target shows that a mirror uses its prefix")]
    Unconfirmed { topic: Text, candidate: Text },
}

/// Kafka's and MirrorMaker's own topics, by the rule of MirrorMaker 4 (KIP-1074), and its heartbeats.
pub fn is_internal(name: &str) -> bool {
    name.starts_with("__")
        || name.starts_with('.')
        || (name.starts_with("mm2") && name.ends_with(".internal"))
        || name.ends_with(".checkpoints.internal")
        || name == "heartbeats"
}

/// Whether MirrorMaker brings topics to this cluster under this alias.
fn is_alias(alias: &str, topics: &TopicNames) -> bool {
    let own = [
        format!("{alias}.heartbeats"),
        format!("{alias}.checkpoints.internal"),
        format!("mm2-offsets.{alias}.internal"),
    ];
    own.iter().any(|name| topics.contains(name.as_str()))
}

fn is_copy_of(name: &str, topic: &str) -> bool {
    name.strip_suffix(topic).and_then(|rest| rest.strip_suffix('.')).is_some_and(|alias| !alias.is_empty())
}

impl Naming {
    /// A topic that a glob has chosen is listed even without a copy. One that was named must have one.
    pub fn pairs(&self, wanted: &Selection, topics: &Sides<TopicNames>) -> Result<Vec<TopicPair>, NamingError> {
        let unmatched = wanted.unmatched(topics.source.iter().map(|name| &**name));
        if !unmatched.is_empty() {
            return Err(NamingError::NoSource(words::list(unmatched)));
        }
        let chosen =
            topics.source.iter().filter(|name| wanted.names(name) || (wanted.matches(name) && !is_internal(name)));
        let mut pairs = Vec::new();
        for source in chosen {
            let target = self.copy_of(source, topics)?;
            if target.is_none() && wanted.names(source) {
                return Err(NamingError::NoCopy(source.clone()));
            }
            pairs.push(TopicPair { source: source.clone(), target });
        }
        // Copies need no copy of their own. A glob matches them within one cluster, and when mirrors run both ways.
        let copies: TopicNames =
            pairs.iter().filter(|_| self.same_cluster).filter_map(|pair| pair.target.clone()).collect();
        let came_back = |name: &str| {
            name.split_once('.')
                .is_some_and(|(alias, own)| is_alias(alias, &topics.source) && topics.target.contains(own))
        };
        pairs.retain(|pair| {
            pair.target.is_some() || !(copies.contains(&pair.source) || (!self.same_cluster && came_back(&pair.source)))
        });
        match pairs.is_empty() {
            true => {
                Err(NamingError::NoSource(format!("{} but internal or excluded ones", words::list(&wanted.include))))
            }
            false => Ok(pairs),
        }
    }

    /// The topics that the user's patterns match, and that are neither compared nor a copy that is.
    pub fn passed_over(&self, wanted: &Selection, source: &TopicNames, pairs: &[TopicPair]) -> Option<Gap> {
        let is_compared = |name: &Text| {
            pairs.iter().any(|pair| pair.source == *name || (self.same_cluster && pair.target.as_ref() == Some(name)))
        };
        let is_matched = |name: &&Text| wanted.include.iter().any(|pattern| pattern.matches(name));
        let names: Vec<&Text> = source.iter().filter(is_matched).filter(|name| !is_compared(name)).collect();
        let detail = format!(
            "topics that are excluded, internal, or brought from the target: {}",
            words::list_some(&names, MOST_NAMED)
        );
        (!names.is_empty()).then(|| Gap::listed(What::Topics, detail).counting(names.len() as u64))
    }

    /// The target's topics that the user's patterns match, and the source lacks. With the two sides swapped, these are
    /// the topics that were never copied.
    pub fn only_on_target(&self, wanted: &Selection, topics: &Sides<TopicNames>, pairs: &[TopicPair]) -> Option<Gap> {
        let is_paired =
            |name: &Text| topics.source.contains(name) || pairs.iter().any(|pair| pair.target.as_ref() == Some(name));
        let names: Vec<&Text> = topics
            .target
            .iter()
            .filter(|name| wanted.matches(name) && !is_internal(name) && !is_paired(name))
            .collect();
        let detail = format!("topics that only the target has: {}", words::list_some(&names, MOST_NAMED));
        (!names.is_empty()).then(|| Gap::listed(What::Topics, detail).counting(names.len() as u64))
    }

    fn copy_of(&self, topic: &Text, topics: &Sides<TopicNames>) -> Result<Option<Text>, NamingError> {
        let existing = |name: String| {
            topics.target.get(name.as_str()).filter(|name| !self.same_cluster || *name != topic).cloned()
        };
        if let Some(prefix) = &self.prefix {
            return Ok(existing(format!("{prefix}{topic}")));
        }
        if let Some(copy) = existing(format!("{}.{topic}", self.alias)) {
            return Ok(Some(copy));
        }
        // If the source has `eu.orders` too, neither that name nor `A.eu.orders` is a copy of `orders`.
        let is_another = |name: &Text| {
            let own = name.split_once('.').map(|(_, own)| own).filter(|own| own != &&**topic);
            own.is_some_and(|own| topics.source.contains(own)) || (!self.same_cluster && topics.source.contains(name))
        };
        let candidates = topics.target.iter().filter(|name| is_copy_of(name, topic) && !is_another(name));
        // A prefix counts only if MirrorMaker's own topics show that it is an alias. Otherwise it may be a rehearsal's.
        let has_alias = |name: &Text| is_alias(name.split('.').next().unwrap_or_default(), &topics.target);
        let namesake = existing(topic.to_string()).filter(|_| !candidates.clone().any(has_alias));
        match candidates.cloned().chain(namesake).collect::<Vec<_>>() {
            candidates if candidates.len() > 1 => Err(NamingError::Ambiguous { topic: topic.clone(), candidates }),
            mut candidates => match candidates.pop() {
                Some(candidate) if candidate != *topic && !has_alias(&candidate) => {
                    Err(NamingError::Unconfirmed { topic: topic.clone(), candidate })
                }
                copy => Ok(copy),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_are_found_with_and_without_an_alias_prefix() {
        let cases = [
            ("a", "a", "a", "a>a", "the identity policy"),
            ("a", "a", "a A.a A.heartbeats", "a>A.a", "the target has a topic of its own"),
            ("a", "a", "a backup.a", "the copy of a could be backup.a or a", "nothing shows that this is an alias"),
            ("*", "a car.heartbeats", "a", "a>a car.heartbeats>", "only the bare name is MirrorMaker's"),
            ("a", "a", "A.a main.a", "a>main.a", "the source's name is the alias"),
            (
                "a",
                "a",
                "test.a",
                "test.a may be the copy of a, but nothing on the target shows that a mirror uses its prefix",
                "a rehearsal",
            ),
            ("a", "a", "A.a B.a", "the copy of a could be A.a or B.a", "two aliases"),
            ("*", "a eu.a", "a eu.a", "a>a eu.a>eu.a", "a dot in a topic's own name"),
            ("*", "a eu.a", "A.a A.eu.a A.heartbeats", "a>A.a eu.a>A.eu.a", "and under an alias"),
            (
                "*",
                "a b heartbeats mm2-offsets.B.internal __x",
                "A.a mm2-offsets.A.internal",
                "a>A.a b>",
                "one was never copied",
            ),
            ("*", "a a.internal B.checkpoints.internal", "a", "a>a a.internal>", "a user's topic is never internal"),
            ("*", "a B.c B.heartbeats", "A.a A.heartbeats c heartbeats", "a>A.a", "a mirror in the other direction"),
            ("*", "a shop.c", "a c", "a>a shop.c>", "only MirrorMaker's own topics show that a prefix is an alias"),
            ("a", "a", "b", "the target has no copy of a, among the topics that we may describe", "a named one"),
            ("x*", "a", "a", "the source has no topic x*, among those that we may describe", "a typo"),
        ];
        for (glob, source, target, expected, why) in cases {
            let topic_names = |names: &str| names.split(' ').map(Text::from).collect();
            let topics = Sides { source: topic_names(source), target: topic_names(target) };
            let wanted = Selection { include: vec![glob.parse().unwrap()], exclude: Vec::new() };
            let pairs = Naming { alias: "main".into(), prefix: None, same_cluster: false }.pairs(&wanted, &topics);
            let show = |pair: &TopicPair| format!("{}>{}", pair.source, pair.target.as_deref().unwrap_or_default());
            let found = pairs.map(|pairs| pairs.iter().map(show).collect::<Vec<_>>().join(" "));
            assert_eq!(found.unwrap_or_else(|error| error.to_string()), expected, "{why}");
        }
    }
}
