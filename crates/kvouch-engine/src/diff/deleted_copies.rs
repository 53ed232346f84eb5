//! Asks both sides for their oldest records, to find copies that the target has deleted.

use kvouch_core::diff::{DeletedCopies, MirrorState, Side, Sides};
use kvouch_core::lag::{Mark, Retention};
use kvouch_core::{Offset, Timestamp};

use super::{Differ, Look};

/// Brokers' clocks differ, so a record this close to the end of its retention may be gone from one side.
const MARGIN_SECONDS: f64 = 600.0;

impl Differ {
    /// The outer none says that a broker did not answer.
    pub async fn deleted_copies(&self, look: &Look, state: &MirrorState) -> Option<Option<DeletedCopies>> {
        let by_time = self.deleted_by_time(look, state).await?;
        Some(by_time.or_else(|| DeletedCopies::by_count(&look.logs, state.progress())))
    }

    /// Finds none where timestamps and retention can't tell: for compacted topics, changed timestamps, and two limits on size.
    async fn deleted_by_time(&self, look: &Look, state: &MirrorState) -> Option<Option<DeletedCopies>> {
        let Sides { source: Some(source), target: Some(target) } = look.storage else {
            return state.deleted_copies.is_none().then_some(None);
        };
        let (source, target, progress) = (source.retention, target.retention, state.progress());
        let has_deleted = look.logs.target.iter().flat_map(|log| &log.bounds).any(|bounds| bounds.start > Offset::ZERO);
        let restamps = look.terms.restamps || state.changes_timestamps();
        if !has_deleted || restamps || source.compacted || target.compacted || (source.by_size && target.by_size) {
            return Some(None);
        }
        let kept_since = |retention: Retention| {
            let since = retention.millis.map(|millis| look.terms.now.plus(MARGIN_SECONDS - millis as f64 / 1000.0));
            since.unwrap_or(Timestamp::EPOCH).max(Timestamp::EPOCH)
        };
        let (by_source, by_both) = (kept_since(source), kept_since(source).max(kept_since(target)));
        let found = DeletedCopies::find(&self.firsts(look, by_both).await?, &look.logs, progress, !target.by_size);
        if found.is_some() || by_source == by_both {
            return Some(found);
        }
        Some(DeletedCopies::find(&self.firsts(look, by_source).await?, &look.logs, progress, false))
    }

    /// Each partition's first record from this time on. None if any can't be read.
    async fn firsts(&self, look: &Look, since: Timestamp) -> Option<Sides<Vec<Option<Mark>>>> {
        let of = async |side: Side| {
            let topology = &look.topologies[side];
            let found = self.ends[side].cluster.first_records(topology, topology.topics.first()?, Some(since)).await;
            let mark = |found: Option<kvouch_kafka::Found>| Some(Mark { offset: found?.offset, at: found?.at? });
            found.into_iter().map(|found| found.ok().map(mark)).collect::<Option<Vec<_>>>()
        };
        let (source, target) = tokio::join!(of(Side::Source), of(Side::Target));
        Some(Sides { source: source?, target: target? })
    }
}
