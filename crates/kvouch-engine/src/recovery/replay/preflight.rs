//! Reads what a replay would send, and looks for all that speaks against it. It changes nothing.

use std::collections::BTreeMap;

use kvouch_core::recovery::replay::{Concern, Hazard, Hold, Preflight, Share, Sources};
use kvouch_core::recovery::{Records, Stamping};
use kvouch_core::{Text, words};

use super::driving::refuse_stopped;
use super::feed::Feed;
use super::newer::NewerSearch;
use super::targets::Targets;
use super::{Course, Remainder, ReplayOrder};
use crate::recovery::{Desk, Result, now};

impl Desk {
    pub async fn preflight(&self, id: &str, order: &ReplayOrder) -> Result<Preflight> {
        let course = self.course(id).await?;
        let (run, ledger) = (&course.started.run, self.ledger(course.started.key).await?);
        if run.contract.safety.stop_on_reconciliation_mismatch {
            self.catalogue.has_checks(&run.contract)?;
        }
        if let Some(ledger) = &ledger {
            self.check_targets(ledger).await?;
        }
        let stop = refuse_stopped(run).err();
        let warnings = Vec::from_iter(stop.as_ref().map(ToString::to_string));
        stop.filter(|_| order.execute).map_or(Ok(()), Err)?;
        let last = run.acts.iter().rfind(|act| ["stopped", "replayed"].contains(&&*act.action));
        let was_cut_off = last.is_some_and(|act| act.action == "replayed")
            && ledger.as_ref().is_some_and(|ledger| ledger.has_go_ahead(now()));
        let Remainder { sent, wanted, holds, .. } = self.remainder(&course).await?;
        let mut plan = Preflight {
            run_id: id.into(),
            cluster: run.cluster.clone(),
            topic: course.topic().into(),
            to_cluster: course.to_cluster.clone(),
            ready: true,
            carries_on: order.execute && was_cut_off,
            republished: sent,
            to_send: wanted.count(),
            destinations: Vec::new(),
            held: Vec::new(),
            hazards: Vec::new(),
            records_per_second: course.replay.records_per_second,
            first_batch: course
                .replay
                .first_batch
                .filter(|_| ledger.is_none_or(|ledger| !ledger.is_past_first_batch && !ledger.is_halted)),
            timestamp: course.replay.timestamp.unwrap_or(Stamping::Fresh),
            warnings,
        };
        if plan.carries_on {
            return Ok(plan);
        }
        let mut targets = Targets::new(&course, holds).await?;
        let mut feed = Feed::bodiless_within(targets.common_limit().unwrap_or(0), &course, wanted.clone())?;
        let mut search = NewerSearch::new(&course);
        let (mut shares, mut sendable) = (BTreeMap::<usize, u64>::new(), Records::default());
        self.scanner.expect(plan.to_send);
        while let Some(chunk) = feed.next().await? {
            targets.learn_origins(&chunk).await?;
            self.scanner.meter.count(chunk.iter().map(|block| block.len() as u64).sum(), 0);
            let mut admitted = Sources::default();
            for item in chunk.iter().flatten() {
                let Some(lane) = targets.route(item).filter(|lane| targets.admit(*lane, item)) else { continue };
                *shares.entry(targets.topology.partitions[lane].topic).or_default() += 1;
                admitted.push(item.record);
                search.note(item, lane);
            }
            admitted.add_to(&mut sendable);
        }
        let (gone, name) = (feed.gone(), |topic: &usize| targets.topology.topics[*topic].name.clone());
        let topics: Vec<Text> = shares.keys().map(name).collect();
        plan.destinations =
            shares.iter().map(|(topic, records)| Share { topic: name(topic).to_string(), records: *records }).collect();
        targets.holds.add_all(Hold::Gone, &gone);
        (plan.to_send, plan.held) = (sendable.count(), targets.holds.list());
        if plan.to_send > 0 {
            plan.hazards.extend(other_groups(&course, &topics).await);
            plan.hazards.extend(self.mirrors(&course, &topics).await);
            plan.hazards.extend(search.finish(&targets, sendable.clone()).await);
            plan.hazards.extend(replayed_before(&course, &sendable));
            plan.warnings.extend(self.warnings(&course, &targets).await);
        }
        plan.hazards.extend(Concern::of_records(Hazard::Gone, &gone, |count| {
            format!("retention or compaction has taken {} of the cohort", words::counted(count, "record"))
        }));
        plan.allow(&order.allow);
        Ok(plan)
    }

    async fn warnings(&self, course: &Course, targets: &Targets) -> Vec<String> {
        let (contract, mut warnings) = (&course.started.run.contract, Vec::new());
        let has_keys = self.catalogue.fields.get(course.topic()).is_some_and(|fields| fields.business_key.is_some());
        if contract.safety.stop_on_reconciliation_mismatch && (!has_keys || contract.own_checks().next().is_none()) {
            warnings.push(format!(
                "no mismatch can stop this replay: that takes a check that is not built in, and `topics.{}.business_key`",
                course.topic()
            ));
        }
        for topic in targets.topology.topics.iter().filter(|topic| topic.problem.is_none()) {
            let (name, count) = (&topic.name, topic.partitions.len());
            if course.replay.topic().is_some() && count != course.bounds.len() {
                warnings.push(format!(
                    "{name} has {count} partitions and the source {}, so a key may not land where that topic's producers put it",
                    course.bounds.len()
                ));
            }
            match course.target.storage(name).await {
                Err(error) => {
                    warnings.push(format!("a record too large for {name} will show only when it is sent: {error}"))
                }
                Ok(storage) if storage.restamps && course.replay.timestamp == Some(Stamping::Original) => {
                    warnings.push(format!("{name} has LogAppendTime, and so can't keep the original timestamps"))
                }
                Ok(_) => {}
            }
        }
        warnings
    }
}

async fn other_groups(course: &Course, topics: &[Text]) -> Vec<Concern> {
    let (run, (readers, error)) = (&course.started.run, course.target.readers(topics).await);
    let own = run.contract.consumer_group.as_deref().or(run.chosen_group.as_deref());
    let others = readers.iter().filter(|group| Some(&***group) != own).map(Text::to_string).collect();
    let unknown = error.map(|error| Concern::unknown(Hazard::OtherGroups, format!("other groups may see it: {error}")));
    Concern::of_names(Hazard::OtherGroups, others, ("other group", "would see it")).into_iter().chain(unknown).collect()
}

fn replayed_before(course: &Course, sendable: &Records) -> Option<Concern> {
    let (mut repeated, mut names) = (Records::default(), Vec::new());
    for (run, sent) in &course.earlier {
        let both = sent.among(sendable);
        names.extend((!both.is_empty()).then(|| run.clone()));
        repeated.add(&both);
    }
    let reason = |count| format!("{} of them went out in run {}", words::count(count), words::list_all(&names));
    Concern::of_records(Hazard::ReplayedBefore, &repeated, reason).map(|concern| Concern { names, ..concern })
}
