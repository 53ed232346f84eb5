//! Finds each decision's record: by its place in the source, else by where a replay has put it, else by its event id.

use std::collections::{BTreeMap, BTreeSet};

use kvouch_core::Offset;
use kvouch_core::recovery::{Decision, Records, ReplayProgress, Run};
use kvouch_store::{RunKey, Store, StoreError, Unmatched};

use super::Result;

pub(super) struct Match {
    /// None outside the cohort.
    pub record: Option<(i32, Offset)>,
    /// The place that the decision names, where that is not its record's own.
    pub logged_at: Option<String>,
}

/// None for a decision that does not say which log it is about.
pub(super) async fn matches(
    store: &Store,
    (key, run): (RunKey, &Run),
    cohort: &Records,
    progress: Option<ReplayProgress>,
    decisions: &[Decision],
) -> Result<Vec<Option<Match>>> {
    let (topic, target) = (&*run.contract.source.topic, run.contract.replay.as_ref().and_then(|replay| replay.topic()));
    let (usual, ids) = (target.unwrap_or(topic), Vec::from_iter(decisions.iter().map(|one| one.event_id.as_deref())));
    let place = |one: &'_ Decision| {
        let is_on_topic = one.topic.as_ref().is_none_or(|own| own == topic);
        one.position.filter(|(partition, offset)| is_on_topic && cohort.contains(*partition, *offset))
    };
    let mut originals: Vec<_> = decisions.iter().map(place).collect();
    let is_confirmed = confirm(store, key, &mut originals, &ids).await?;
    let topics = decisions.iter().map(|one| (one.topic.as_deref().unwrap_or(usual), one.position));
    let places = Vec::from_iter(topics.map(|(topic, at)| at.map(|(partition, offset)| (topic, partition, offset))));
    let (mut copies, mut is_shadowed, mut is_elsewhere) = (vec![None; decisions.len()], false, false);
    if let Some(progress) = progress {
        copies = copied(store, key, &places).await?;
        confirm(store, key, &mut copies, &ids).await?;
        // Two logs then have one name, and the consumer reads the second.
        is_shadowed = usual == topic && progress.to_cluster != run.cluster;
        is_elsewhere = target != Some(topic);
    }
    for (original, is_confirmed) in originals.iter_mut().zip(&is_confirmed) {
        original.take_if(|_| is_shadowed && !is_confirmed);
    }
    // Such a decision's offset is one of the cohort's, and may as well be one of the target's.
    let is_doubtful = |index: usize| {
        is_elsewhere
            && decisions[index].topic.is_none()
            && !is_confirmed[index]
            && originals[index].is_some_and(|original| Some(original) != copies[index])
    };
    let unplaced = (0..decisions.len()).filter(|index| originals[*index].or(copies[*index]).is_none());
    let by_id = unique_events(store, key, unplaced.filter_map(|index| ids[index].map(String::from)).collect()).await?;
    let found = |index: usize| match (originals[index], copies[index]) {
        _ if is_doubtful(index) => None,
        (Some(original), _) => Some(Match { record: Some(original), logged_at: None }),
        (None, copy) => Some(Match {
            record: copy.or_else(|| by_id.get(ids[index]?).copied()),
            logged_at: places[index].map(|(topic, partition, offset)| format!("{topic}:{partition}:{offset}")),
        }),
    };
    Ok((0..decisions.len()).map(found).collect())
}

/// Takes away each record that has another event id than its decision: the offset is then one of another log. Returns
/// for each whether the ids are the same.
async fn confirm(
    store: &Store,
    run: RunKey,
    records: &mut [Option<(i32, Offset)>],
    ids: &[Option<&str>],
) -> Result<Vec<bool>> {
    let mut asked: Vec<_> =
        records.iter().zip(ids).filter_map(|(record, id)| record.filter(|_| id.is_some())).collect();
    asked.sort_unstable();
    let known = if asked.is_empty() { Vec::new() } else { store.event_ids(run, &asked).await? };
    let confirm = |(record, id): (&mut Option<(i32, Offset)>, &Option<&str>)| {
        let own = record.and_then(|record| known.binary_search_by_key(&record, |(record, _)| *record).ok());
        let is_same = own.zip(*id).map(|(own, id)| known[own].1 == id);
        record.take_if(|_| is_same == Some(false));
        is_same == Some(true)
    };
    Ok(records.iter_mut().zip(ids).map(confirm).collect())
}

/// The record of each id that exactly one record of the cohort has.
pub(super) async fn unique_events(
    store: &Store,
    run: RunKey,
    ids: BTreeSet<String>,
) -> Result<BTreeMap<String, (i32, Offset)>> {
    let found = if ids.is_empty() { Vec::new() } else { store.find_events(run, ids).await? };
    let unique = found.chunk_by(|one, other| one.0 == other.0).filter_map(|records| <&[_; 1]>::try_from(records).ok());
    Ok(unique.map(|[(id, partition, offset)]| (id.clone(), (*partition, *offset))).collect())
}

/// A topic, a partition and an offset.
pub(super) type Place<'a> = (&'a str, i32, Offset);

fn place(logged_at: &str) -> Option<Place<'_>> {
    let mut parts = logged_at.rsplitn(3, ':');
    let (offset, partition) = (Offset::from_wire(parts.next()?.parse().ok()?)?, parts.next()?.parse().ok()?);
    Some((parts.next()?, partition, offset))
}

/// The cohort's record of which the run's replay has put a copy at each place.
pub(super) async fn copied(
    store: &Store,
    run: RunKey,
    places: &[Option<Place<'_>>],
) -> Result<Vec<Option<(i32, Offset)>>> {
    let mut asked = BTreeMap::<(&str, i32), Vec<(Offset, usize)>>::new();
    for (index, (topic, partition, offset)) in
        places.iter().enumerate().filter_map(|(index, place)| Some((index, (*place)?)))
    {
        asked.entry((topic, partition)).or_default().push((offset, index));
    }
    let mut records = vec![None; places.len()];
    for (log, mut offsets) in asked {
        offsets.sort_unstable();
        for batch in store.placements_at(run, log, offsets[0].0..=offsets[offsets.len() - 1].0).await? {
            let [from, end] =
                [batch.first, batch.end()].map(|edge| offsets.partition_point(|(offset, _)| *offset < edge));
            let sources: Vec<_> = if from < end { batch.sources.iter().collect() } else { Vec::new() };
            for (offset, index) in &offsets[from..end] {
                records[*index] = sources.get(offset.past(batch.first) as usize).copied();
            }
        }
    }
    Ok(records)
}

/// Matches decisions that came before the place of their copy was stored, as they do when a replay is killed.
pub(super) async fn match_again(store: &Store, run: RunKey) -> Result<()> {
    let mut last: Option<Unmatched> = None;
    loop {
        let mut page = store.unmatched(run, last.as_ref()).await?;
        let places: Vec<_> = page.iter().map(|one| place(&one.logged_at)).collect();
        let mut records = copied(store, run, &places).await?;
        confirm(store, run, &mut records, &page.iter().map(|one| one.event_id.as_deref()).collect::<Vec<_>>()).await?;
        let found: Vec<_> = page.iter().zip(records).filter_map(|(one, record)| Some((one, record?))).collect();
        match if found.is_empty() { Ok(()) } else { store.set_matches(run, found).await } {
            Err(StoreError::Fenced) => return Ok(()),
            stored => stored?,
        }
        last = page.pop();
        if last.is_none() {
            return Ok(());
        }
    }
}
