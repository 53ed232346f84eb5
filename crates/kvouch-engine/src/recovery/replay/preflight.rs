//! Reads what a replay would send, and looks for all that speaks against it. A preflight changes nothing.

use std::collections::BTreeMap;

use kvouch_core::recovery::replay::{Concern, Preflight, Sources, TopicCount};
use kvouch_core::recovery::{Hazard, Hold, Records, Stamping};
use kvouch_core::{Text, words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mirrors::mirrors;
use super::newer::NewerSearch;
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
    pub by: String,
    /// If false, only the preflight is made.
    #[serde(default)]
    pub execute: bool,
    #[serde(default)]
    pub allow: Vec<Hazard>,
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
    let was_cut_off =
        run.wants_replay() && checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.may_skip_preflight(now()));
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
    };
    if plan.carries_on {
        return Ok(plan);
    }
    let mut targets = Targets::new(setup, holds).await?;
    let mut reader = SourceReader::bodiless_within(targets.common_limit().unwrap_or(0), setup, wanted.clone())?;
    let mut search = NewerSearch::new(setup);
    let (mut counts, mut sendable) = (BTreeMap::<usize, u64>::new(), Records::default());
    scanner.expect(plan.to_send);
    while let Some(chunk) = reader.next().await? {
        targets.learn_origins(&chunk).await?;
        scanner.meter.count(chunk.iter().map(|block| block.len() as u64).sum(), 0);
        let mut admitted = Sources::default();
        for item in chunk.iter().flatten() {
            let Some(index) = targets.route(item).filter(|index| targets.admit(*index, item)) else { continue };
            *counts.entry(targets.topology.partitions[index].topic).or_default() += 1;
            admitted.push(item.record);
            search.note(item, index);
        }
        admitted.add_to(&mut sendable);
    }
    let (gone, name) = (reader.gone(), |topic: &usize| targets.topology.topics[*topic].name.clone());
    let topics: Vec<Text> = counts.keys().map(name).collect();
    plan.destinations = counts
        .iter()
        .map(|(topic, records)| TopicCount { topic: name(topic).to_string(), records: *records })
        .collect();
    targets.holds.add_all(Hold::Gone, &gone);
    (plan.to_send, plan.held) = (sendable.count(), targets.holds.list());
    if plan.to_send > 0 {
        plan.hazards.extend(other_groups(setup, &topics).await);
        plan.hazards.extend(mirrors(setup, &topics).await);
        plan.hazards.extend(search.finish(&targets, sendable.clone()).await);
        plan.hazards.extend(replayed_before(setup, &sendable));
        plan.warnings.extend(target_warnings(setup, &targets).await);
    }
    plan.hazards.extend(Concern::of_records(Hazard::Gone, &gone, |count| {
        format!("retention or compaction has taken {} of the cohort", words::counted(count, "record"))
    }));
    plan.allow(&request.allow);
    Ok(plan)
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
    for topic in targets.topology.topics.iter().filter(|topic| topic.problem.is_none()) {
        let (name, count) = (&topic.name, topic.partitions.len());
        if setup.replay.topic().is_some() && count != setup.bounds.len() {
            warnings.push(format!(
                    "{name} has {count} partitions and the source {}, so a key may not land where that topic's producers put it",
                    setup.bounds.len()
                ));
        }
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
