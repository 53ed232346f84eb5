//! Builds a comparison's result from the last round's findings, its problems and its notes.

use std::collections::BTreeMap;

use super::Comparison;
use crate::coverage::{Gap, What};
use crate::diff::explain::{ComparisonMode, FindingsBuilder};
use crate::diff::pairing::Pairing;
use crate::diff::report::Reached;
use crate::diff::scan::PartitionScan;
use crate::diff::{Cause, ComparisonResult, Position, Side, Sides};
use crate::finding::{Kind, OffsetCounts};
use crate::lag::Commit;
use crate::words;

impl Comparison {
    pub(super) fn outcome(&self, pairing: &mut Pairing, mut findings: FindingsBuilder) -> ComparisonResult {
        for (partition, scan) in self.scans.source.iter().enumerate().filter(|(_, scan)| scan.left_out) {
            findings.add_offsets(Kind::Unknown, Cause::Unreadable, Side::Source, partition, scan.offsets.clone());
        }
        findings.close();
        let (mut notes, key_places) = (Vec::new(), std::mem::take(&mut pairing.key_places));
        let changes = [(pairing.moved, "in another partition"), (pairing.restamped, "with another timestamp")];
        for (count, how) in changes.into_iter().filter(|(count, _)| *count > 0 && !self.by_key()) {
            notes.push(format!("the target has {} {how}", words::counted(count, "record")));
        }
        notes.extend((pairing.replayed > 0).then(|| {
            let (all, filled) = (words::counted(pairing.replayed, "record"), words::count(pairing.filled));
            format!("a replay wrote {all} to the target, {filled} in place of a copy that it lacked")
        }));
        let scanned = |side| {
            let mut sum = OffsetCounts::default();
            self.compared(side).for_each(|(_, scan)| sum.add(scan.scanned));
            sum
        };
        let reached = |side: Side, (partition, scan): (usize, &PartitionScan)| {
            let passed = pairing.reach.get(partition).filter(|_| side == Side::Source).and_then(|reach| reach.passed);
            (!scan.left_out).then(|| Reached { end: scan.offsets.end, uneven: scan.scanned.is_uneven(), passed })
        };
        ComparisonResult {
            findings: findings.queue,
            counts: findings.counts,
            scanned: Sides::from_fn(scanned),
            verified: pairing.paired
                + pairing.filled
                + self.proven().map(|(_, windows)| windows.proven_records()).sum::<u64>(),
            joined: self.scans.source.iter().chain(&self.scans.target).map(|scan| scan.taken).sum(),
            by_key: self.by_key(),
            coverage: findings.coverage.with(self.problems()).with(self.left_out(pairing)),
            notes,
            key_places,
            positions: if self.params.cut_over { self.positions(pairing) } else { Vec::new() },
            reached: Sides::from_fn(|side| self.scans[side].iter().enumerate().map(|one| reached(side, one)).collect()),
            records_move: pairing.moved > 0,
        }
    }

    fn left_out(&self, pairing: &Pairing) -> impl Iterator<Item = Gap> + use<> {
        let earlier = "each key's earlier values, their order and duplicates: only last values are compared";
        let keys = pairing.overtaken_keys;
        let updated = || format!("{} updated and compacted during the comparison", words::counted(keys, "key"));
        let order = "the order of a key's records across a restart of kvouch, or beyond 100,000 keys";
        let is_spread =
            self.mode != ComparisonMode::Once && !self.by_key() && (!self.preserved.partitions || pairing.moved > 0);
        let gaps = [
            self.params.period.gap(),
            pairing.backfilled.map(|(count, earliest)| {
                let detail = format!(
                    "the target seems to lack {} written in the period with earlier timestamps: pass --since {earliest:.0}",
                    words::counted(count, "record")
                );
                Gap::blocking(What::Period, detail).counting(count)
            }),
            self.by_key().then(|| Gap::listed(What::EarlierValues, earlier)),
            (self.by_key() && self.params.period.until.is_some())
                .then(|| Gap::listed(What::UpdatedKeys, "every value of the keys that were updated after the period")),
            (keys > 0).then(|| Gap::listed(What::UpdatedKeys, updated()).counting(keys)),
            ((pairing.restamped > 0 || self.proven().any(|(_, windows)| windows.is_restamped()))
                && !self.params.restamps)
                .then(|| Gap::listed(What::Timestamps, "timestamps, which the mirror has changed")),
            is_spread.then(|| Gap::listed(What::Order, order)),
        ];
        gaps.into_iter().flatten()
    }

    fn problems(&self) -> Vec<Gap> {
        let mut affected: BTreeMap<(Side, &str), Vec<i32>> = BTreeMap::new();
        for side in Side::BOTH {
            for (partition, scan) in self.scans[side].iter().enumerate() {
                let is_in_doubt = self.params.cut_over && scan.position(side).is_none();
                let problem = match scan.commit {
                    _ if scan.failure.is_some() => scan.failure.as_deref(),
                    Commit::At(_) if is_in_doubt => {
                        Some("the group's commit is outside the log, so its auto.offset.reset decides what it reads")
                    }
                    Commit::Never if is_in_doubt && scan.size() > 0 => {
                        Some("the group has no commit, so its auto.offset.reset decides what it reads")
                    }
                    Commit::Unknown if is_in_doubt => Some("the group's commit could not be read"),
                    _ => None,
                };
                problem.into_iter().for_each(|why| affected.entry((side, why)).or_default().push(partition as i32));
            }
        }
        let line = |((side, why), ids): ((Side, &str), Vec<i32>)| {
            Gap::blocking(What::Offsets, format!("{} of the {}: {why}", words::partitions(&ids), side.name()))
        };
        // Where such a group would go on reading is not known, so neither is what it would skip on the target.
        let is_outside = |scan: &PartitionScan| {
            scan.commit
                .offset()
                .is_some_and(|commit| !(scan.bounds.start..=scan.bounds.high_watermark).contains(&commit))
        };
        for (partition, _) in self.compared(Side::Source).filter(|(_, scan)| self.params.cut_over && is_outside(scan)) {
            affected
                .entry((Side::Source, "the group's commit lies outside the log"))
                .or_default()
                .push(partition as i32);
        }
        affected.into_iter().map(line).collect()
    }

    fn positions(&self, pairing: &Pairing) -> Vec<Position> {
        let aligned = self.preserved.partitions && pairing.moved == 0;
        let is_known = |scan: &PartitionScan| !scan.left_out && scan.position(Side::Target).is_some();
        let all_known = self.scans.target.iter().all(is_known);
        let position = |(partition, source): (usize, &PartitionScan)| {
            let (target, reach) = (self.scans.target.get(partition).filter(|_| aligned), pairing.reach[partition]);
            let after_the_copy = reach.furthest.map_or(source.offsets.start, |last| last.plus(1));
            Position {
                partition: partition as i32,
                commits: Sides { source: source.commit.offset(), target: target.and_then(|scan| scan.commit.offset()) },
                resumes_at: (target.map_or(all_known, is_known) && !self.by_key())
                    .then(|| reach.resumes_at.unwrap_or(after_the_copy)),
            }
        };
        self.scans.source.iter().enumerate().map(position).collect()
    }
}
