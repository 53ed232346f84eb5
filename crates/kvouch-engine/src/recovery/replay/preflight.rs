//! Reads what a replay would send, and looks for all that speaks against it. A preflight changes nothing.

use std::collections::BTreeMap;

use kvouch_core::log::Bounds;
use kvouch_core::recovery::replay::{Concern, LogEnds, Preflight, Sources, TopicCount};
use kvouch_core::recovery::{Actor, Hazard, Hold, Records, Stamping};
use kvouch_core::{Text, words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::live::partition_bounds;
use super::mirrors::mirrors;
use super::newer::{Newer, NewerSearch};
use super::other_topics::OtherTopics;
use super::setup::{Remainder, ReplaySetup, check_targets, refuse_stopped};
use super::source_reader::SourceReader;
use super::targets::Targets;
use crate::recovery::Result;
use crate::recovery::runs::now;
use crate::scan::Scanner;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ReplayOrder")]
pub struct ReplayRequest {
    /// A server takes the name of the request's token instead.
    #[serde(default)]
    pub by: Actor,
    /// If false, only the preflight is made.
    #[serde(default)]
    pub execute: bool,
    #[serde(default)]
    pub allow: Vec<Hazard>,
    /// Send no record whose key has a newer one, whatever the contract says.
    #[serde(default)]
    pub latest_per_key: bool,
}

pub(super) async fn preflight(setup: &ReplaySetup, scanner: &Scanner, request: &ReplayRequest) -> Result<Preflight> {
    let (run, checkpoint) = (&setup.started.run, setup.runs.replay(setup.started.key).await?);
    if run.contract.safety.stop_on_reconciliation_mismatch {
        setup.runs.catalogue.has_checks(&run.contract)?;
    }
    if let Some(checkpoint) = &checkpoint {
        check_targets(&setup.target, checkpoint).await?;
    }
    let stop = refuse_stopped(run).err();
    let warnings = Vec::from_iter(stop.as_ref().map(ToString::to_string));
    stop.filter(|_| request.execute).map_or(Ok(()), Err)?;
    let was_latest =
        setup.replay.latest_per_key || checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.latest_per_key);
    let was_cut_off = run.wants_replay()
        && checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.may_skip_preflight(now()))
        && (was_latest || !request.latest_per_key);
    let latest_per_key = was_latest || request.latest_per_key;
    let is_resumed = checkpoint.is_some();
    let needs_first_batch =
        checkpoint.is_none_or(|checkpoint| !checkpoint.is_past_first_batch && !checkpoint.is_halted);
    let Remainder { sent, wanted, holds, .. } = setup.remainder().await?;
    let mut plan = Preflight {
        run_id: setup.id().into(),
        cluster: run.cluster.clone(),
        topic: setup.topic().into(),
        to_cluster: setup.to_cluster.clone(),
        ready: true,
        carries_on: request.execute && was_cut_off,
        republished: sent,
        to_send: wanted.count(),
        destinations: Vec::new(),
        held: Vec::new(),
        hazards: Vec::new(),
        records_per_second: setup.replay.records_per_second,
        first_batch: setup.replay.first_batch.filter(|_| needs_first_batch),
        timestamp: setup.replay.timestamp.unwrap_or(Stamping::Fresh),
        warnings,
        superseded: Records::default(),
        log_ends: LogEnds::default(),
    };
    if plan.carries_on {
        return Ok(plan);
    }
    let mut targets = Targets::new(setup, holds).await?;
    let mut reader = SourceReader::bodiless_within(targets.common_limit().unwrap_or(0), setup, wanted.clone())?;
    let (mut search, mut other_topics) = (NewerSearch::new(setup), OtherTopics::of(setup).await);
    let (mut by_topic, mut sendable) = (BTreeMap::<usize, Records>::new(), Records::default());
    scanner.expect(plan.to_send);
    while let Some(chunk) = reader.next().await? {
        targets.learn_origins(&chunk).await?;
        scanner.meter.count(chunk.iter().map(|block| block.len() as u64).sum(), 0);
        let mut admitted = BTreeMap::<usize, Sources>::new();
        for item in chunk.iter().flatten() {
            let Some(index) = targets.route(item).filter(|index| targets.admit(*index, item)) else { continue };
            admitted.entry(targets.topology.partitions[index].topic).or_default().push(item.record);
            search.note(item, index, &targets);
            other_topics.note(item);
        }
        admitted.into_iter().for_each(|(topic, records)| records.add_to(by_topic.entry(topic).or_default()));
    }
    by_topic.values().for_each(|records| sendable.add(records));
    let (gone, name) = (reader.gone(), |topic: &usize| targets.topology.topics[*topic].name.clone());
    let topics: Vec<Text> = by_topic.keys().map(name).collect();
    if !sendable.is_empty() {
        // The ends come first, so that each record is seen by this search or by the replay's watch.
        plan.log_ends = ends(setup, &targets, &topics, latest_per_key).await?;
        plan.hazards.extend(other_groups(setup, &topics).await);
        plan.hazards.extend(mirrors(setup, &topics).await);
        let newer = search.finish(&targets, sendable.clone(), latest_per_key, is_resumed).await;
        let copied = newer.as_ref().map(|newer| newer.copied.clone()).unwrap_or_default();
        match newer {
            Ok(newer) if latest_per_key => {
                plan.hazards.extend(doubts(&newer));
                plan.superseded = newer.overtaken.superseded;
            }
            Ok(newer) => plan.hazards.extend(newer_records(&newer)),
            Err(error) if latest_per_key => return Err(error),
            Err(error) => plan
                .hazards
                .push(Concern::unknown(Hazard::NewerRecords, format!("keys may have newer records: {error}"))),
        }
        plan.hazards.extend(match unsearched_topics(setup, &topics).await {
            None => other_topics.concern(&topics, &mut plan.log_ends.others).await,
            found => found,
        });
        sendable = sendable.without(&plan.superseded);
        let in_log = Concern::of_records(Hazard::ReplayedBefore, &copied.among(&sendable), |count| {
            format!(
                "the log has copies of {} from a replay that this store does not know",
                words::counted(count, "record")
            )
        });
        plan.hazards.extend(replayed_before(setup, &sendable).or(in_log));
        plan.hazards.extend(other_partitions(setup, &targets));
        plan.warnings.extend(target_warnings(setup, &targets).await);
    }
    let share = |(topic, records): (usize, Records)| TopicCount {
        topic: name(&topic).to_string(),
        records: records.among(&sendable).count(),
    };
    plan.destinations = by_topic.into_iter().map(share).collect();
    targets.holds.add_all(Hold::Gone, &gone);
    targets.holds.add_all(Hold::Superseded, &plan.superseded);
    (plan.to_send, plan.held) = (sendable.count(), targets.holds.list());
    plan.hazards.extend(Concern::of_records(Hazard::Gone, &gone, |count| {
        format!("retention or compaction has taken {} of the cohort", words::counted(count, "record"))
    }));
    plan.allow(&request.allow);
    Ok(plan)
}

/// A consumer of another target reads the source too, so that is watched as well. A dead-letter topic is not.
async fn ends(setup: &ReplaySetup, targets: &Targets, topics: &[Text], latest_per_key: bool) -> Result<LogEnds> {
    let mut ends = LogEnds::default();
    let end = |bounds: Bounds| if latest_per_key { bounds.last_stable } else { bounds.high_watermark };
    if setup.has_other_target() {
        ends.source =
            partition_bounds(&setup.source, &setup.topology, setup.topic()).await?.into_iter().map(end).collect();
    }
    for topic in topics {
        ends.targets.insert(
            topic.to_string(),
            partition_bounds(&setup.target, &targets.topology, topic).await?.into_iter().map(end).collect(),
        );
    }
    Ok(ends)
}

fn newer_records(newer: &Newer) -> impl Iterator<Item = Concern> {
    let reason = |count| {
        let keys = words::counted(count, "key");
        format!("a newer record would be followed by an older one, for {keys} (--latest-per-key sends no older one)")
    };
    Concern::of_records(Hazard::NewerRecords, &newer.overtaken.at_risk, reason).into_iter().chain(doubts(newer))
}

fn doubts(newer: &Newer) -> impl Iterator<Item = Concern> {
    let records = |count| words::counted(count, "record");
    let reasons = [
        (
            newer.keyless > 0,
            format!("no key ties {} to later ones", records(newer.keyless)),
            "set or correct the topic's `business_key`",
        ),
        (
            newer.strays > 0,
            format!("another topic is the origin of {}", records(newer.strays)),
            "send dead letters back with `to: origin`",
        ),
        (
            newer.passed_on > 0,
            format!("the headers of {} name an earlier topic too", records(newer.passed_on)),
            "look for newer records in the topic that `kvouch-origin` or the first failure names",
        ),
        (
            newer.expired_in_origins > 0,
            format!(
                "the origin has deleted {} that followed a failed one",
                words::counted(newer.expired_in_origins, "offset")
            ),
            "compare the dead letters with the state",
        ),
        (
            newer.is_order_unknown,
            "the target has records of the same keys, which only timestamps order".into(),
            "send dead letters back with `to: origin`, and other records to an empty repair topic",
        ),
    ];
    reasons.into_iter().filter(|(holds, ..)| *holds).map(|(_, cause, remedy)| {
        Concern::unknown(
            Hazard::NewerRecords,
            format!("{cause}, so a newer record of the same thing can't be ruled out: {remedy}"),
        )
    })
}

/// The group may have had a key's newer record from another of its topics, as where the source holds retries or dead
/// letters that do not name their first topic.
async fn unsearched_topics(setup: &ReplaySetup, targets: &[Text]) -> Option<Concern> {
    let (fields, group) = (&setup.runs.catalogue.fields, setup.started.run.contract.consumer_group.as_deref()?);
    let is_searched = |topic: &str| topic == setup.topic() || targets.iter().any(|target| **target == *topic);
    let key_of = |topic: &str| fields.get(topic)?.business_key.as_ref();
    let key = key_of(setup.topic()).or_else(|| targets.iter().find_map(|target| key_of(target)))?;
    let alike = || fields.keys().filter(|topic| !is_searched(topic) && key_of(topic) == Some(key));
    alike().next()?;
    let commits = match setup.target.group_commits(&group.into()).await {
        Ok(commits) => commits,
        Err(error) => {
            return Some(Concern::unknown(
                Hazard::NewerRecords,
                format!("group {group} may read other topics with newer records: {error}"),
            ));
        }
    };
    let has_commit = |topic: &str| commits.keys().any(|(own, _)| **own == *topic);
    // Where the group reads the source itself, that is the topic which holds the keys' history.
    (!has_commit(setup.topic())).then_some(())?;
    let others = alike().filter(|topic| has_commit(topic));
    let others = Some(words::list(others)).filter(|names| !names.is_empty())?;
    let reason = format!(
        "group {group} also reads {others}, with the same business key, so a newer record there can't be ruled out"
    );
    Some(Concern::unknown(Hazard::NewerRecords, reason))
}

fn other_partitions(setup: &ReplaySetup, targets: &Targets) -> Option<Concern> {
    let (topic, own) = (targets.topology.topic(setup.replay.topic()?)?, setup.bounds.len());
    let (name, count) = (&topic.name, topic.partitions.len());
    let reason = format!(
        "{name} has {count} partitions and the source {own}, so a key would not land where that topic's producers put it: \
         set `replay.partition` to `by_key` or `same`"
    );
    (count != own && setup.replay.partition.is_none()).then(|| Concern {
        count: Some(1),
        names: vec![name.to_string()],
        ..Concern::unknown(Hazard::Partitions, reason)
    })
}

async fn target_warnings(setup: &ReplaySetup, targets: &Targets) -> Vec<String> {
    let (contract, mut warnings) = (&setup.started.run.contract, Vec::new());
    let has_keys = setup.runs.catalogue.fields.get(setup.topic()).is_some_and(|fields| fields.business_key.is_some());
    if contract.safety.stop_on_reconciliation_mismatch && (!has_keys || contract.own_checks().next().is_none()) {
        warnings.push(format!(
            "no mismatch can stop this replay: that takes a check that is not built in, and `topics.{}.business_key`",
            setup.topic()
        ));
    }
    if !setup.keys.has_business_key() {
        warnings.push(format!(
            "newer records were sought only by their Kafka keys, and not on the group's other topics: set `topics.{}.business_key`",
            setup.topic()
        ));
    }
    for topic in targets.topology.topics.iter().filter(|topic| topic.problem.is_none()) {
        let name = &topic.name;
        match setup.target.storage(name).await {
            Err(error) => {
                warnings.push(format!("a record too large for {name} will show only when it is sent: {error}"))
            }
            Ok(storage) if storage.restamps && setup.replay.timestamp == Some(Stamping::Original) => {
                warnings.push(format!("{name} has LogAppendTime, and so can't keep the original timestamps"))
            }
            Ok(_) => {}
        }
    }
    warnings
}

async fn other_groups(setup: &ReplaySetup, topics: &[Text]) -> Vec<Concern> {
    let (run, (readers, error)) = (&setup.started.run, setup.target.readers(topics).await);
    let own = run.group().map(String::as_str);
    let others = readers.iter().filter(|group| Some(&***group) != own).map(Text::to_string).collect();
    let unknown = error.map(|error| Concern::unknown(Hazard::OtherGroups, format!("other groups may see it: {error}")));
    Concern::of_names(Hazard::OtherGroups, others, ("other group", "would see it")).into_iter().chain(unknown).collect()
}

fn replayed_before(setup: &ReplaySetup, sendable: &Records) -> Option<Concern> {
    let (mut repeated, mut names) = (Records::default(), Vec::new());
    for (run, sent) in &setup.earlier {
        let both = sent.among(sendable);
        names.extend((!both.is_empty()).then(|| run.clone()));
        repeated.add(&both);
    }
    let reason = |count| format!("{} of them went out in run {}", words::count(count), words::list_all(&names));
    Concern::of_records(Hazard::ReplayedBefore, &repeated, reason).map(|concern| Concern { names, ..concern })
}
