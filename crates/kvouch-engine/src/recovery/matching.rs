//! Finds each decision's record: by its place in the source, else by where a replay has put it, else by its event id.

use std::collections::{BTreeMap, BTreeSet};

use kvouch_core::Offset;
use kvouch_core::recovery::Decision;
use kvouch_store::RunKey;

use super::replay::Place;
use super::{Desk, Result, Started};

pub(super) struct Match {
    /// None outside the cohort.
    pub record: Option<(i32, Offset)>,
    /// The place that it names, where that is not its record's own.
    pub logged_at: Option<String>,
}

impl Desk {
    /// None for a decision that does not say which log it is about.
    pub(super) async fn matches(
        &self,
        Started { key, run, .. }: &Started,
        decisions: &[Decision],
    ) -> Result<Vec<Option<Match>>> {
        let (topic, cohort, replay) =
            (&*run.contract.source.topic, self.cohort(*key).await?.all(), run.contract.replay.as_ref());
        let (usual, ids) = (
            replay.and_then(|replay| replay.topic()).unwrap_or(topic),
            Vec::from_iter(decisions.iter().map(|one| one.event_id.as_deref())),
        );
        let place = |one: &'_ Decision| {
            let is_on_topic = one.topic.as_ref().is_none_or(|own| own == topic);
            one.position.filter(|(partition, offset)| is_on_topic && cohort.contains(*partition, *offset))
        };
        let mut originals: Vec<_> = decisions.iter().map(place).collect();
        let is_confirmed = self.confirm(*key, &mut originals, &ids).await?;
        let places: Vec<Option<Place<'_>>> = (decisions.iter())
            .map(|one| {
                one.position.map(|(partition, offset)| (one.topic.as_deref().unwrap_or(usual), partition, offset))
            })
            .collect();
        let (mut copies, mut is_shadowed, mut is_elsewhere) = (vec![None; decisions.len()], false, false);
        if replay.is_some()
            && let Some(progress) = self.replay_progress(*key).await?
        {
            copies = self.copied(*key, &places).await?;
            self.confirm(*key, &mut copies, &ids).await?;
            // Two logs then have one name, and the consumer reads the second.
            is_shadowed = usual == topic && progress.to_cluster != run.cluster;
            is_elsewhere = replay.and_then(|replay| replay.topic()) != Some(topic);
        }
        originals
            .iter_mut()
            .zip(&is_confirmed)
            .for_each(|(original, is_confirmed)| _ = original.take_if(|_| is_shadowed && !is_confirmed));
        // Its offset is one of the cohort's, and may as well be one of the target's.
        let is_doubtful = |index: usize| {
            is_elsewhere
                && decisions[index].topic.is_none()
                && !is_confirmed[index]
                && originals[index].is_some_and(|original| Some(original) != copies[index])
        };
        let unplaced = (0..decisions.len()).filter(|index| originals[*index].or(copies[*index]).is_none());
        let by_id =
            self.unique_events(*key, unplaced.filter_map(|index| ids[index].map(String::from)).collect()).await?;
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

    /// Takes away each record that has another event id than its decision: the offset is then one of another log. Returns which
    /// have the same.
    pub(super) async fn confirm(
        &self,
        run: RunKey,
        records: &mut [Option<(i32, Offset)>],
        ids: &[Option<&str>],
    ) -> Result<Vec<bool>> {
        let mut asked: Vec<_> =
            records.iter().zip(ids).filter_map(|(record, id)| record.filter(|_| id.is_some())).collect();
        asked.sort_unstable();
        let known = if asked.is_empty() { Vec::new() } else { self.store.event_ids(run, &asked).await? };
        let confirm = |(record, id): (&mut Option<(i32, Offset)>, &Option<&str>)| {
            let own = record.and_then(|record| known.binary_search_by_key(&record, |(record, _)| *record).ok());
            let is_same = own.zip(*id).map(|(own, id)| known[own].1 == id);
            record.take_if(|_| is_same == Some(false));
            is_same == Some(true)
        };
        Ok(records.iter_mut().zip(ids).map(confirm).collect())
    }

    /// Those of the ids that exactly one record of the cohort has.
    pub(super) async fn unique_events(
        &self,
        run: RunKey,
        ids: BTreeSet<String>,
    ) -> Result<BTreeMap<String, (i32, Offset)>> {
        let found = if ids.is_empty() { Vec::new() } else { self.store.find_events(run, ids).await? };
        let unique =
            found.chunk_by(|one, other| one.0 == other.0).filter_map(|records| <&[_; 1]>::try_from(records).ok());
        Ok(unique.map(|[(id, partition, offset)]| (id.clone(), (*partition, *offset))).collect())
    }
}
