//! Finds groups and their coordinators, without the side effect of asking for a coordinator outright.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use kacrab_protocol::generated::{DescribeGroupsRequestData, FindCoordinatorRequestData, ListGroupsRequestData};
use kvouch_core::Text;
use kvouch_core::lag::GroupType;
use kvouch_core::pattern::Selection;

use super::Listed;
use super::heartbeat::OWN_PREFIX;
use crate::Cluster;
use crate::broker::{BACKOFF, Broker};
use crate::error::{Error, ErrorKind, Result};
use crate::wire::text;

/// Groups of other protocols, such as Kafka Connect's workers, commit no offsets. A group without members has none.
const CONSUMING_PROTOCOLS: [&str; 4] = ["", "consumer", "streams", "share"];

impl Cluster {
    /// The chosen groups in the order of their names, and the errors of the brokers that could not list theirs.
    /// The broker that lists a group is taken as its coordinator. The `expected` groups have had commits before.
    pub(crate) async fn list_groups(&self, selection: &Selection, expected: &[Text]) -> (Vec<Listed>, Vec<Error>) {
        let brokers = self.brokers();
        let replies =
            join_all(brokers.iter().map(|(id, broker)| list_on(*id, broker, selection)).collect::<Vec<_>>()).await;
        let (mut groups, mut errors) = (BTreeMap::new(), Vec::new());
        for reply in replies {
            match reply {
                // While a group moves, two brokers may list it. If we pick the old one, it says so and we ask again.
                Ok(listed) => groups.extend(
                    listed.into_iter().map(|(group, is_chosen)| (group.id.clone(), is_chosen.then_some(group))),
                ),
                Err(error) => errors.push(error),
            }
        }
        // Some services list only the groups that have members. No broker lists one that is between two coordinators.
        let is_missing = |id: &Text| errors.is_empty() && !groups.contains_key(id) && selection.matches(id);
        let known: Vec<Text> = expected.iter().filter(|id| is_missing(id)).cloned().collect();
        let named = selection.named().map(Text::from).filter(|id| is_missing(id) && !known.contains(id));
        // Asking for a name's coordinator could create a topic, so each broker is asked for its commits.
        let guesses: Vec<Listed> =
            named.flat_map(|id| brokers.iter().map(move |(broker, _)| Listed::unlisted(id.clone(), *broker))).collect();
        let (coordinated, problem) = self.with_coordinators(&known).await;
        errors.extend(problem);
        let asked: Vec<&Listed> = coordinated.iter().chain(&guesses).collect();
        for (index, (group, commits)) in asked.iter().zip(self.commits(&asked).await).enumerate() {
            match commits {
                Ok(commits) if !commits.is_empty() => drop(groups.insert(group.id.clone(), Some(Listed::clone(group)))),
                Err(error) if error.is_transient() && index < coordinated.len() => errors.push(error),
                _ => {}
            }
        }
        (groups.into_values().flatten().collect(), errors)
    }

    /// The groups that have a coordinator, and an error if one that we may describe has none.
    async fn with_coordinators(&self, groups: &[Text]) -> (Vec<Listed>, Option<Error>) {
        let found: BTreeMap<Text, i32> = self.find_coordinators(groups).await.into_iter().collect();
        let lacking: Vec<Text> = groups.iter().filter(|id| !found.contains_key(*id)).cloned().collect();
        let denied = if lacking.is_empty() { Ok(Vec::new()) } else { self.denied_groups(&lacking).await };
        let problem = denied.map_or_else(Some, |denied| {
            let id = lacking.iter().find(|id| denied.iter().all(|(denied, _)| denied != *id))?;
            Some(Error::new(ErrorKind::Moved, format!("group {id} is between coordinators")))
        });
        (found.into_iter().map(|(id, broker)| Listed::unlisted(id, broker)).collect(), problem)
    }

    /// Only for groups that were listed: on a cluster that never had a group, this request creates a topic.
    pub(crate) async fn find_coordinators(&self, groups: &[Text]) -> Vec<(Text, i32)> {
        let request = |version: i16, groups: &[Text]| match version {
            4.. => FindCoordinatorRequestData {
                coordinator_keys: groups.iter().map(|id| text(id)).collect(),
                ..Default::default()
            },
            _ => FindCoordinatorRequestData { key: text(&groups[0]), ..Default::default() },
        };
        let mut found = Vec::new();
        let mut rest = groups;
        while let Some(first) = rest.first() {
            let Ok(reply) = self.ask_any(0, |version| request(version, rest)).await else { break };
            if !reply.coordinators.is_empty() {
                let known = reply.coordinators.iter().filter(|one| one.error_code == 0);
                found.extend(known.map(|one| (one.key.as_str().into(), one.node_id)));
                break;
            }
            found.extend((reply.error_code == 0).then(|| (first.clone(), reply.node_id)));
            rest = &rest[1..];
        }
        found
    }

    /// Which of these groups we may not describe. A listing leaves those out, as if they did not exist. Any broker
    /// checks the right before it looks for the group.
    pub async fn denied_groups(&self, groups: &[Text]) -> Result<Vec<(Text, Error)>> {
        let request =
            |_| DescribeGroupsRequestData { groups: groups.iter().map(|id| text(id)).collect(), ..Default::default() };
        let reply = self.ask_any(0, request).await?;
        let denial = |group: &kacrab_protocol::generated::describe_groups_response::DescribedGroup| {
            let error = Error::check(
                group.error_code,
                format_args!("describe group {}", group.group_id),
                "Describe on the group",
            );
            Some((group.group_id.as_str().into(), error.err().filter(|error| error.kind() == ErrorKind::Denied)?))
        };
        Ok(reply.groups.iter().filter_map(denial).collect())
    }
}

/// The groups that match, each with whether to watch it.
async fn list_on(id: i32, broker: &Broker, selection: &Selection) -> Result<Vec<(Listed, bool)>> {
    let mut pauses = BACKOFF.iter();
    let reply = loop {
        let reply = broker.call(0, |_| ListGroupsRequestData::default()).await?;
        let checked =
            Error::check(reply.error_code, format_args!("list the groups of broker {id}"), "Describe on the cluster");
        match (checked, pauses.next()) {
            (Ok(()), _) => break reply,
            (Err(error), Some(pause)) if error.kind() == ErrorKind::Moved => tokio::time::sleep(*pause).await,
            (Err(error), _) => return Err(error),
        }
    };
    let matching = reply.groups.iter().filter(|group| selection.matches(group.group_id.as_str()));
    Ok(matching
        .map(|group| {
            let name = group.group_id.as_str();
            let consumes = CONSUMING_PROTOCOLS.contains(&group.protocol_type.as_str()) && !name.starts_with(OWN_PREFIX);
            let listed = Listed {
                id: name.into(),
                kind: GroupType::from_name(group.group_type.as_str()),
                state: Some(group.group_state.as_str()).filter(|state| !state.is_empty()).map(Text::from),
                coordinator: id,
                never_joined: group.protocol_type.is_empty(),
            };
            (listed, consumes || selection.names(name))
        })
        .collect())
}
