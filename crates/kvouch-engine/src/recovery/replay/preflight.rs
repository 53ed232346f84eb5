//! Reads what a replay would send, and looks for all that speaks against it. A preflight changes nothing.

use std::collections::BTreeMap;

use kvouch_core::log::Bounds;
use kvouch_core::recovery::replay::{Concern, Holds, LogEnds, Preflight, Sources, TopicCount};
use kvouch_core::recovery::{Actor, Hazard, Hold, Records, Stamping};
use kvouch_core::{Offset, Text, words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::duplicates::Duplicates;
use super::hazards::{
    applied_before, doubts, newer_records, other_groups, partition_count, replayed_before, signs_of_repair,
    target_warnings, unread,
};
use super::live::partition_bounds;
use super::mirrors::mirrors;
use super::newer::NewerSearch;
use super::other_tables;
use super::other_topics::OtherTopics;
use super::setup::{Remainder, ReplaySetup, check_targets, refuse_stopped};
use super::source_reader::SourceReader;
use super::targets::Targets;
use crate::recovery::runs::now;
use crate::recovery::{BadInput, Result};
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
    if setup.is_observed() && (request.latest_per_key || setup.replay.latest_per_key) {
        return Err(BadInput(
            "a run by observation sends only each row's latest record as it is: leave out --latest-per-key".into(),
        ));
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
    let allowed_before = checkpoint.as_ref().map(|checkpoint| checkpoint.progress.allowed.clone()).unwrap_or_default();
    let needs_first_batch =
        checkpoint.is_none_or(|checkpoint| !checkpoint.is_past_first_batch && !checkpoint.is_halted);
    let Remainder { sent, wanted, holds, figures, .. } = setup.remainder().await?;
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
        // Somebody may have reset the group's offsets since the kill, and that is quick to see.
        plan.hazards.extend(unread(setup, &wanted, &mut Vec::new()).await);
        plan.allow(&[&allowed_before[..], &request.allow].concat());
        return Ok(plan);
    }
    if setup.is_observed() {
        examine_observed(setup, scanner, (wanted, holds), is_resumed, &mut plan).await?;
    } else {
        let targets = Targets::new(setup, holds).await?;
        examine(setup, scanner, targets, wanted, (latest_per_key, is_resumed), &mut plan).await?;
    }
    if plan.to_send > 0 {
        plan.hazards.extend(signs_of_repair(run, &figures, is_resumed, &mut plan.warnings));
    }
    plan.allow(&request.allow);
    Ok(plan)
}

/// The table and the log have moved on since the start, so the check says anew which records mend a row. Any other might
/// bring back a key that was erased.
async fn examine_observed(
    setup: &ReplaySetup,
    scanner: &Scanner,
    (wanted, mut holds): (Records, Holds),
    is_resumed: bool,
    plan: &mut Preflight,
) -> Result<()> {
    // The ends come first, so that each record is seen by the check or by the replay's watch.
    let ends = partition_bounds(&setup.source, &setup.topology, setup.topic()).await?;
    let Some(now) = setup.runs.observe(&setup.started).await? else { return Ok(()) };
    let unneeded = wanted.among(&now.retained).without(&now.repair.records);
    holds.add_all(Hold::Unneeded, &unneeded);
    examine(setup, scanner, Targets::new(setup, holds).await?, wanted.without(&unneeded), (false, is_resumed), plan)
        .await?;
    plan.superseded = unneeded;
    // The check has ordered each row's records. The search by key adds only what a tombstone or compaction would do.
    plan.hazards.retain(|concern| concern.hazard != Hazard::NewerRecords || now.may_erase_by_key);
    for concern in plan.hazards.iter_mut().filter(|one| one.hazard == Hazard::NewerRecords && one.count.is_some()) {
        let keys = words::counted(concern.count.take().unwrap_or(0), "key");
        concern.reason =
            format!("a copy would follow a later record of its Kafka key, which may have erased it, for {keys}");
    }
    if plan.to_send > 0 {
        plan.hazards.extend(other_tables::concerns(setup, now.shares_table).await?);
    }
    match plan.log_ends.targets.get_mut(setup.topic()) {
        _ if !now.keeps_latest && !now.may_erase_by_key => plan.log_ends = LogEnds::default(),
        Some(watched) => *watched = ends.iter().map(|one| one.high_watermark).collect(),
        None => {}
    }
    Ok(())
}

/// Reads the `wanted` records and the logs around them, and adds to the plan where they would go and what is in the way.
async fn examine(
    setup: &ReplaySetup,
    scanner: &Scanner,
    mut targets: Targets,
    wanted: Records,
    (latest_per_key, is_resumed): (bool, bool),
    plan: &mut Preflight,
) -> Result<()> {
    let mut reader = SourceReader::bodiless_within(targets.common_limit().unwrap_or(0), setup, wanted)?;
    let empty_target = ends_of_empty_target(setup, &targets).await?;
    let has_filled_target = setup.has_other_target() && empty_target.is_none();
    let (mut search, mut other_topics) = (NewerSearch::new(setup, has_filled_target), OtherTopics::of(setup).await);
    let (mut by_topic, mut sendable) = (BTreeMap::<usize, Records>::new(), Records::default());
    let mut duplicates = Duplicates::default();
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
            duplicates.note(item);
        }
        admitted.into_iter().for_each(|(topic, records)| records.add_to(by_topic.entry(topic).or_default()));
    }
    by_topic.values().for_each(|records| sendable.add(records));
    let (gone, name) = (reader.gone(), |topic: &usize| targets.topology.topics[*topic].name.clone());
    let topics: Vec<Text> = by_topic.keys().map(name).collect();
    if !sendable.is_empty() {
        // The ends come first, so that each record is seen by this search or by the replay's watch.
        plan.log_ends = ends(setup, &targets, &topics, latest_per_key).await?;
        plan.log_ends.targets.extend(empty_target);
        plan.hazards.extend(other_groups(setup, &topics, &mut plan.warnings).await);
        plan.hazards.extend(mirrors(setup, &topics).await);
        let earliest = search.earliest();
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
        plan.hazards.extend(other_topics.concern(&topics, &mut plan.log_ends.others).await);
        sendable = sendable.without(&plan.superseded);
        let in_log = Concern::of_records(Hazard::ReplayedBefore, &copied.among(&sendable), |count| {
            format!(
                "the log has copies of {} from a replay that this store does not know",
                words::counted(count, "record")
            )
        });
        plan.hazards.extend(match replayed_before(setup, &sendable).or(in_log) {
            // The check has just shown that these records' rows are wrong.
            None if setup.is_observed() => None,
            None => applied_before(setup, &sendable).await.unwrap_or_else(|error| {
                Some(Concern::unknown(Hazard::ReplayedBefore, format!("another run may have them as applied: {error}")))
            }),
            found => found,
        });
        plan.hazards.extend(unread(setup, &sendable, &mut plan.warnings).await);
        plan.hazards.extend(duplicates.concerns(&setup.started.frozen, &sendable));
        plan.hazards.extend(partition_count(setup, &targets));
        plan.warnings.extend(target_warnings(setup, &targets, earliest).await);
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
    Ok(())
}

/// An empty repair topic needs no search, which halves the keys to be noted. The watch takes over from these ends.
async fn ends_of_empty_target(setup: &ReplaySetup, targets: &Targets) -> Result<Option<(String, Vec<Offset>)>> {
    let Some(topic) = setup.replay.topic().filter(|_| setup.has_other_target()) else { return Ok(None) };
    let bounds = partition_bounds(&setup.target, &targets.topology, topic).await?;
    let is_empty = bounds.iter().all(|one| one.start == one.high_watermark);
    Ok(is_empty.then(|| (topic.into(), bounds.iter().map(|one| one.high_watermark).collect())))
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
