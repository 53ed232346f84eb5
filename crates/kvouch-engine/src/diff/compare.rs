//! Compares a topic with its copy: reads what the rules ask for, and hands it to them.

use std::sync::Arc;

use foldhash::HashSet;
use kvouch_core::diff::{Comparison, ComparisonResult, NextStep, Progress, Side, Sides};
use kvouch_core::log::Read;
use kvouch_core::spill::Spill;
use kvouch_kafka::ScanRange;

use super::bounds::Look;
use super::differ::{CopyError, Differ};
use super::visitors::{ChecksumVisitor, JoinVisitor, KeyVisitor};
use crate::scan::remote::Source;
use crate::scan::{Connection, SpillFile};

/// How far past its end a side is read for keys that were updated during a comparison.
const MOST_LATER_OFFSETS: u64 = 2_000_000;

impl Differ {
    pub async fn compare(&self, look: &Look, earlier: Option<&Progress>) -> Result<ComparisonResult, CopyError> {
        let folder = &self.options.spill_folder;
        let spill = Spill::new(Arc::new(SpillFile::new(folder.clone())));
        let mut comparison = Comparison::new(look.terms, look.logs.clone(), earlier, spill);
        let survey = comparison.begin_survey();
        // A survey reads much at once, which one session for each broker would only slow down.
        let in_session = survey.is_none();
        if let Some(reads) = survey {
            let visitor =
                |read: &Read| ChecksumVisitor::new(comparison.digest(read.partition), self.options.likeness.clone());
            let survey = |side| self.scanner.scan_where_assigned(self.source(look, side), &reads[side], visitor);
            for (side, partition, range, visitor) in self.both(&reads, survey).await {
                comparison.add_digest(side, partition, visitor.digest, range.scanned);
                range.failure.into_iter().for_each(|error| comparison.fail(side, partition, error.message()));
            }
            comparison.end_survey();
        }
        loop {
            let reads = comparison.begin_round();
            let visitor = |side, read: &Read| {
                JoinVisitor::new(comparison.collector(side, read), self.options.likeness.clone(), comparison.by_key())
            };
            let collect = |side| {
                let Connection { cluster, sessions, .. } = &self.ends[side];
                let sessions = sessions.clone().filter(|_| in_session);
                self.scanner
                    .scan(cluster, &look.topologies[side], &reads[side], sessions, move |read| visitor(side, read))
            };
            for (side, partition, range, visitor) in self.both(&reads, collect).await {
                comparison.add_collected(visitor.collector, range.scanned);
                range.failure.into_iter().for_each(|error| comparison.fail(side, partition, error.message()));
            }
            let joined = tokio::task::spawn_blocking(move || (comparison.end_round(), comparison)).await;
            let next;
            (next, comparison) = joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            match next.map_err(|error| CopyError::Spill { folder: folder.clone(), cause: error.to_string() })? {
                NextStep::Again => {}
                NextStep::LookBack(since) => {
                    comparison.look_back(look.source_offsets_at(&self.ends.source, since).await?)
                }
                NextStep::Done(mut outcome) => {
                    self.options
                        .likeness
                        .decoder
                        .take_failure()
                        .map_or(Ok(()), |error| Err(CopyError::Decode(error)))?;
                    let overtaken = comparison.may_be_overtaken(&outcome);
                    let keys = |side| self.later_keys(look, side, overtaken[side]);
                    let (source, target) = tokio::join!(keys(Side::Source), keys(Side::Target));
                    if source.is_empty() && target.is_empty() {
                        outcome.coverage.extend(look.doubts.iter().cloned().chain(self.options.likeness.gaps()));
                        return Ok(*outcome);
                    }
                    comparison.leave_out_updated(Sides { source, target });
                }
            }
        }
    }

    /// The keys of the records that have been written since `look`.
    async fn later_keys(&self, look: &Look, side: Side, is_wanted: bool) -> HashSet<u64> {
        let (cluster, topology) = (&self.ends[side].cluster, &look.topologies[side]);
        let Some(topic) = topology.topics.first().filter(|_| is_wanted) else { return HashSet::default() };
        let most = MOST_LATER_OFFSETS / look.logs[side].len().max(1) as u64;
        let mut reads = Vec::new();
        for (partition, (then, now)) in
            look.logs[side].iter().zip(cluster.log_bounds(topology, topic).await).enumerate()
        {
            let (Ok(then), Ok(now)) = (&then.bounds, now) else { continue };
            let from = then.last_stable.max(now.start);
            reads.extend(Read::covering(partition, from..now.last_stable.min(from.plus(most)), now.last_stable));
        }
        let scanned = self.scanner.scan(cluster, topology, &reads, None, |_| KeyVisitor::default()).await;
        scanned.into_iter().flat_map(|(_, KeyVisitor(keys))| keys).collect()
    }

    /// Both sides go by the target's partitions, since the source may be a cluster that we only read.
    fn source<'a>(&'a self, look: &'a Look, side: Side) -> Source<'a> {
        let assigned_as = Some((&self.ends.target.name, &look.topics.target.0));
        Source {
            connection: &self.ends[side],
            topic: &look.topics[side].0,
            topology: &look.topologies[side],
            assigned_as,
        }
    }

    /// Reads both sides at once. The pieces of a partition come back in the order of their offsets.
    async fn both<V, Scan: Future<Output = Vec<(ScanRange, V)>>>(
        &self,
        reads: &Sides<Vec<Read>>,
        scan: impl Fn(Side) -> Scan,
    ) -> Vec<(Side, usize, ScanRange, V)> {
        self.scanner.plan([&reads.source, &reads.target]);
        let (source, target) = tokio::join!(scan(Side::Source), scan(Side::Target));
        let tagged = |side, scanned: Vec<(ScanRange, V)>| {
            scanned.into_iter().map(move |(range, visitor)| (side, range.partition, range, visitor))
        };
        tagged(Side::Source, source).chain(tagged(Side::Target, target)).collect()
    }
}
