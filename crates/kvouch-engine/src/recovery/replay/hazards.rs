//! Puts what a preflight has found into words.

use kvouch_core::recovery::replay::Concern;
use kvouch_core::recovery::{CheckResult, Figures, Hazard, Outcome, Records, ReplayState, Run, Stamping};
use kvouch_core::{OffsetRange, Text, Timestamp, words};

use super::newer::Newer;
use super::setup::ReplaySetup;
use super::targets::Targets;
use crate::recovery::Result;
use crate::recovery::runs::now;

pub(super) fn newer_records(newer: &Newer) -> impl Iterator<Item = Concern> {
    let reason = |count| {
        let keys = words::counted(count, "key");
        format!("a newer record would be followed by an older one, for {keys} (--latest-per-key sends no older one)")
    };
    Concern::of_records(Hazard::NewerRecords, &newer.overtaken.at_risk, reason).into_iter().chain(doubts(newer))
}

pub(super) fn doubts(newer: &Newer) -> impl Iterator<Item = Concern> {
    let records = |count| words::counted(count, "record");
    let reasons = [
        (
            newer.keyless > 0,
            format!("no key ties {} to later ones", records(newer.keyless)),
            "set or correct the topic's `business_key`",
        ),
        (
            !newer.overtaken.in_doubt.is_empty(),
            format!(
                "another partition has the keys of {} with timestamps that go backwards",
                records(newer.overtaken.in_doubt.count())
            ),
            "compare those keys with the source of truth",
        ),
        (
            !newer.overtaken.sharing_kafka_key.is_empty(),
            format!(
                "later records have the Kafka keys of {}, and no check's `key` is the business key alone",
                records(newer.overtaken.sharing_kafka_key.count())
            ),
            "set `business_key` to the table's primary key",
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

pub(super) fn partition_count(setup: &ReplaySetup, targets: &Targets) -> Option<Concern> {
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

/// `earliest` is the oldest timestamp of the records to be sent.
pub(super) async fn target_warnings(setup: &ReplaySetup, targets: &Targets, earliest: Timestamp) -> Vec<String> {
    let (contract, mut warnings) = (&setup.started.run.contract, Vec::new());
    let has_keys = setup.runs.catalogue.fields.get(setup.topic()).is_some_and(|fields| fields.business_key.is_some());
    if contract.safety.stop_on_reconciliation_mismatch && (!has_keys || contract.own_checks().next().is_none()) {
        warnings.push(format!(
            "no mismatch can stop this replay: that takes a check that is not built in, and `topics.{}.business_key`",
            setup.topic()
        ));
    }
    if !setup.keys.has_business_key() && !setup.is_observed() {
        warnings.push(format!(
            "newer records were sought only by their Kafka keys, and not on the group's other topics: set `topics.{}.business_key` to a field other than the event id",
            setup.topic()
        ));
    }
    let keeps_timestamps = setup.replay.timestamp == Some(Stamping::Original);
    let age_millis = now().seconds_since(earliest) * 1000.0;
    for topic in targets.topology.topics.iter().filter(|topic| topic.problem.is_none()) {
        let name = &topic.name;
        match setup.target.storage(name).await {
            Err(error) => {
                warnings.push(format!("a record too large for {name} will show only when it is sent: {error}"))
            }
            Ok(storage) if storage.restamps && keeps_timestamps => {
                warnings.push(format!("{name} has LogAppendTime, and so can't keep the original timestamps"))
            }
            Ok(storage)
                if keeps_timestamps && storage.retention.millis.is_some_and(|kept| age_millis > kept as f64) =>
            {
                warnings.push(format!(
                    "retention may take copies with their original timestamps from {name} before they are read"
                ))
            }
            Ok(_) => {}
        }
    }
    warnings
}

pub(super) async fn other_groups(setup: &ReplaySetup, topics: &[Text], warnings: &mut Vec<String>) -> Vec<Concern> {
    let (run, (readers, error)) = (&setup.started.run, setup.target.readers(topics).await);
    let own = run.group().map(String::as_str);
    let reads_target = |own: &&str| error.is_some() || readers.iter().any(|group| **group == **own);
    if let Some(group) = own.filter(|own| setup.has_other_target() && !reads_target(own)) {
        let risk = "a newer record that it applies before the copies would be overwritten";
        warnings.push(format!("group {group} does not read {} yet: {risk}", words::list(topics)));
    }
    let others = readers.iter().filter(|group| Some(&***group) != own).map(Text::to_string).collect();
    let unknown = error.map(|error| Concern::unknown(Hazard::OtherGroups, format!("other groups may see it: {error}")));
    Concern::of_names(Hazard::OtherGroups, others, ("other group", "would see it")).into_iter().chain(unknown).collect()
}

pub(super) fn replayed_before(setup: &ReplaySetup, sendable: &Records) -> Option<Concern> {
    let (mut repeated, mut names) = (Records::default(), Vec::new());
    for (run, sent) in &setup.earlier {
        let both = sent.among(sendable);
        names.extend((!both.is_empty()).then(|| run.clone()));
        repeated.add(&both);
    }
    let reason = |count| format!("{} of them went out in run {}", words::count(count), words::list_all(&names));
    Concern::of_records(Hazard::ReplayedBefore, &repeated, reason).map(|concern| Concern { names, ..concern })
}

/// A group that has yet to read the originals, as after a reset of its offsets, would get them and their copies.
pub(super) async fn unread(setup: &ReplaySetup, sendable: &Records, warnings: &mut Vec<String>) -> Option<Concern> {
    let group = setup.started.run.group().filter(|_| setup.to_cluster == setup.started.run.cluster)?;
    let doubt = |why: String| format!("group {group} may have yet to read the originals, and get each twice: {why}");
    let commits = match setup.source.group_commits(&group.as_str().into()).await {
        Ok(commits) => commits,
        Err(error) => return Some(Concern::unknown(Hazard::Unread, doubt(error.to_string()))),
    };
    let commit = |partition: i32| commits.get(&(setup.topic().into(), partition)).and_then(|commit| commit.offset());
    let mut unread = Records::default();
    for range in sendable.ranges() {
        if let Some(from) = commit(range.partition).map(|at| at.max(range.from)).filter(|from| *from <= range.to) {
            unread.insert_range(OffsetRange { from, ..range });
        }
    }
    let found = Concern::of_records(Hazard::Unread, &unread, |count| {
        format!("group {group} has yet to commit {}, and would get each twice", words::counted(count, "record"))
    });
    let uncommitted = Vec::from_iter(sendable.partitions().filter(|partition| commit(*partition).is_none()));
    if found.is_some() || uncommitted.is_empty() {
        return found;
    }
    let reason = doubt(format!("it has no commit on {}", words::partitions(&uncommitted)));
    if (0..setup.bounds.len() as i32).any(|partition| commit(partition).is_some()) {
        return Some(Concern::unknown(Hazard::Unread, reason));
    }
    // Without any commit, the consumer may keep its offsets elsewhere, or read only the target.
    warnings.extend((!setup.has_other_target() && setup.replay.topic().is_some()).then_some(reason));
    None
}

/// Signs that the consumer has applied records which have no outcome. Decisions from before the start are left to the
/// user, since the faulty processing writes such too.
pub(super) fn signs_of_repair(
    run: &Run,
    figures: &Figures,
    is_resumed: bool,
    warnings: &mut Vec<String>,
) -> Option<Concern> {
    let so = |sign: String| format!("{sign}, so the consumer may have applied some records");
    let decisions =
        |count, what: &str| (count > 0).then(|| so(format!("{} {what}", words::counted(count, "decision"))));
    warnings.extend(decisions(figures.before_start, "came before the start"));
    let checks = run.judged.iter().flat_map(|judged| &judged.checks);
    let checks = Vec::from_iter(checks.filter(|check| run.contract.own_checks().any(|name| name == check.name)));
    let is_right = checks.iter().all(|check| check.result == CheckResult::Pass)
        && checks.iter().any(|check| check.cohort_keys > Some(0));
    // Once copies have gone out, other groups decide on them, and the checks begin to pass.
    let before_any_copy = decisions(figures.other_groups, "came from another group than the contract's")
        .or_else(|| is_right.then(|| so("the last verdict found the cohort's rows right".into())))
        .filter(|_| !is_resumed);
    let reason = decisions(figures.rejected, "could not be read").or(before_any_copy)?;
    Some(Concern::unknown(Hazard::ReplayedBefore, reason))
}

/// A group that has applied a record in another run, or is about to get it from that run's replay, would apply it again.
pub(super) async fn applied_before(setup: &ReplaySetup, sendable: &Records) -> Result<Option<Concern>> {
    let (runs, own) = (&setup.runs, &setup.started);
    let (mut applied, mut names) = (Records::default(), Vec::new());
    for id in runs.store.runs_on(setup.topic()).await?.into_iter().filter(|id| id != setup.id()) {
        let other = runs.started(&id).await?;
        let is_same_group = other.run.group().zip(own.run.group()).is_none_or(|(other, own)| other == own);
        if other.frozen.scan.topic_id != own.frozen.scan.topic_id || !is_same_group {
            continue;
        }
        let cohort = runs.cohort(other.key).await?;
        if cohort.all().among(sendable).is_empty() {
            continue;
        }
        let before = applied.count();
        if runs.replay_progress(other.key).await?.is_some_and(|replay| replay.state == ReplayState::Sending) {
            applied.add(&cohort.all().among(sendable));
        }
        for class in runs.account_or_blank(&other, &cohort).await?.0.classes {
            if matches!(other.run.state_of(&class).outcome(), Some(Outcome::Applied | Outcome::Updated)) {
                applied.add(&class.offsets.among(sendable));
            }
        }
        names.extend((applied.count() > before).then_some(id));
    }
    let reason = |count| {
        format!(
            "{} of them were applied, or are being replayed, in run {}",
            words::count(count),
            words::list_all(&names)
        )
    };
    Ok(Concern::of_records(Hazard::ReplayedBefore, &applied, reason).map(|concern| Concern { names, ..concern }))
}
