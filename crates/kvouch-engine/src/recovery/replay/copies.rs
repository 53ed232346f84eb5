//! Finds the cohort's record of which a replay has put a copy at some place.

use std::collections::BTreeMap;

use kvouch_core::Offset;
use kvouch_store::{RunKey, StoreError, Stray};

use crate::recovery::{Desk, Result};

/// A topic, a partition and an offset.
pub(in crate::recovery) type Place<'a> = (&'a str, i32, Offset);

fn place(logged_at: &str) -> Option<Place<'_>> {
    let mut parts = logged_at.rsplitn(3, ':');
    let (offset, partition) = (Offset::from_wire(parts.next()?.parse().ok()?)?, parts.next()?.parse().ok()?);
    Some((parts.next()?, partition, offset))
}

impl Desk {
    pub(in crate::recovery) async fn copied(
        &self,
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
            for batch in self.store.placements_at(run, log, offsets[0].0..=offsets[offsets.len() - 1].0).await? {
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

    /// A consumer can log a copy before we have stored where that lies, all the more if we are killed just then.
    pub(in crate::recovery) async fn adopt_strays(&self, run: RunKey) -> Result<()> {
        let mut last: Option<Stray> = None;
        loop {
            let mut strays = self.store.strays(run, last.as_ref()).await?;
            let places: Vec<_> = strays.iter().map(|stray| place(&stray.logged_at)).collect();
            let mut records = self.copied(run, &places).await?;
            self.confirm(run, &mut records, &strays.iter().map(|stray| stray.event_id.as_deref()).collect::<Vec<_>>())
                .await?;
            let found: Vec<_> =
                strays.iter().zip(records).filter_map(|(stray, record)| Some((stray, record?))).collect();
            match if found.is_empty() { Ok(()) } else { self.store.adopt(run, found).await } {
                Err(StoreError::Fenced) => return Ok(()),
                adopted => adopted?,
            }
            last = strays.pop();
            if last.is_none() {
                return Ok(());
            }
        }
    }
}
