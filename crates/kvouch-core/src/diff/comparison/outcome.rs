//! Builds a comparison's result from the last round's findings, its problems and its notes.

use std::collections::BTreeMap;

use super::Comparison;
use crate::diff::explain::Findings;
use crate::diff::part::Part;
use crate::diff::report::Reached;
use crate::diff::trace::Trace;
use crate::diff::{Cause, Outcome, Position, Side, Sides};
use crate::finding::{Census, Kind};
use crate::lag::Commit;
use crate::words;

impl Comparison {
    pub(super) fn outcome(&self, trace: &Trace, mut findings: Findings) -> Outcome {
        for (partition, part) in self.parts.source.iter().enumerate().filter(|(_, part)| part.left_out) {
            findings.add_offsets(Kind::Unknown, Cause::Unreadable, Side::Source, partition, part.offsets.clone());
        }
        findings.close();
        let changes = [(trace.moved, "in another partition"), (trace.restamped, "with another timestamp")];
        for (count, how) in changes.into_iter().filter(|(count, _)| *count > 0 && !self.by_key()) {
            findings.notes.push(format!("the target has {} {how}", words::counted(count, "record")));
        }
        findings.notes.extend((trace.replayed > 0).then(|| {
            let (all, filled) = (words::counted(trace.replayed, "record"), words::count(trace.filled));
            format!("a replay wrote {all} to the target, {filled} in place of a copy that it lacked")
        }));
        let census = |side| {
            let mut sum = Census::default();
            self.compared(side).for_each(|(_, part)| sum.add(part.census));
            sum
        };
        let reached = |side: Side, (partition, part): (usize, &Part)| {
            let passed = trace.reach.get(partition).filter(|_| side == Side::Source).and_then(|reach| reach.passed);
            (!part.left_out).then(|| Reached { end: part.offsets.end, uneven: part.census.is_uneven(), passed })
        };
        Outcome {
            findings: findings.queue,
            counts: findings.counts,
            census: Sides::from_fn(census),
            verified: trace.paired
                + trace.filled
                + self.proven().map(|(_, windows)| windows.proven_records()).sum::<u64>(),
            joined: self.parts.source.iter().chain(&self.parts.target).map(|part| part.taken).sum(),
            by_key: self.by_key(),
            problems: self.problems(),
            notes: findings.notes,
            positions: if self.terms.cut_over { self.positions(trace) } else { Vec::new() },
            reached: Sides::from_fn(|side| self.parts[side].iter().enumerate().map(|one| reached(side, one)).collect()),
            records_move: trace.moved > 0,
        }
    }

    fn problems(&self) -> Vec<String> {
        let mut affected: BTreeMap<(Side, &str), Vec<i32>> = BTreeMap::new();
        for side in Side::BOTH {
            for (partition, part) in self.parts[side].iter().enumerate() {
                let is_in_doubt = self.terms.cut_over && part.position(side).is_none();
                let problem = match part.commit {
                    _ if part.failure.is_some() => part.failure.as_deref(),
                    Commit::At(_) if is_in_doubt => {
                        Some("the group's commit is outside the log, so its auto.offset.reset decides what it reads")
                    }
                    Commit::Never if is_in_doubt && part.size() > 0 => {
                        Some("the group has no commit, so its auto.offset.reset decides what it reads")
                    }
                    Commit::Unknown if is_in_doubt => Some("the group's commit could not be read"),
                    _ => None,
                };
                problem.into_iter().for_each(|why| affected.entry((side, why)).or_default().push(partition as i32));
            }
        }
        let line = |((side, why), ids): ((Side, &str), Vec<i32>)| {
            format!("{} of the {}: {why}", words::partitions(&ids), side.name())
        };
        affected.into_iter().map(line).collect()
    }

    fn positions(&self, trace: &Trace) -> Vec<Position> {
        let aligned = self.kept.partitions && trace.moved == 0;
        let is_known = |part: &Part| !part.left_out && part.position(Side::Target).is_some();
        let all_known = self.parts.target.iter().all(is_known);
        let position = |(partition, source): (usize, &Part)| {
            let (target, reach) = (self.parts.target.get(partition).filter(|_| aligned), trace.reach[partition]);
            let after_the_copy = reach.furthest.map_or(source.offsets.start, |last| last.plus(1));
            Position {
                partition: partition as i32,
                commits: Sides { source: source.commit.offset(), target: target.and_then(|part| part.commit.offset()) },
                resumes_at: (target.map_or(all_known, is_known) && !self.by_key())
                    .then(|| reach.resumes_at.unwrap_or(after_the_copy)),
            }
        };
        self.parts.source.iter().enumerate().map(position).collect()
    }
}
