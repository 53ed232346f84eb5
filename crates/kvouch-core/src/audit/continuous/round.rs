//! One round of a continuous audit: the reads that the engine must make, and what they have found.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::audit::offset_run::{OffsetRun, RecordState, RunBudget};
use crate::audit::{AuditParams, Group, Log, RunBuilder, Sums, Writer};
use crate::coverage::Coverage;
use crate::finding::OffsetCounts;
use crate::log::Read;
use crate::offset::meets;
use crate::{Offset, Text, Timestamp};

pub(super) const MOST_OFFSET_RUNS: usize = 500_000;
/// The most offsets that one round reads, over all partitions.
const MOST_OFFSETS: u64 = 50_000_000;

/// The groups of a round.
#[derive(Default)]
pub struct Groups {
    pub chosen: Vec<Group>,
    /// The chosen groups that the cluster no longer has, and that the user has not named.
    pub gone: Vec<Text>,
    /// Why groups may be missing from `chosen`.
    pub problems: Vec<String>,
    /// The groups that are known to be left out.
    pub left_out: Coverage,
}

/// What is to be read of one partition for one client, and the runs that reading it has made.
pub(super) struct ReadPlan {
    pub client: Text,
    pub partition: usize,
    /// The offsets to read, as sorted ranges that do not touch.
    pub wanted: Vec<Range<Offset>>,
    /// How far the client will have read after this round, and how far the log is ready to be read.
    pub until: Offset,
    pub horizon: Offset,
    pub cuts: Arc<[Offset]>,
    pub with_content: bool,
    pub offset_runs: Vec<OffsetRun>,
}

/// One round between planning and settling: the reads to make, and their results.
pub struct AuditRound {
    pub(super) params: AuditParams,
    pub(super) groups: Vec<Group>,
    pub(super) logs: Vec<Log>,
    /// Whether unread receipts remain in their topic, so that no gap in the reported offsets proves anything.
    pub(super) lacks_receipts: bool,
    pub(super) is_cut_short: bool,
    pub(super) horizon_at: Option<Timestamp>,
    pub(super) plans: Vec<ReadPlan>,
    pub(super) scanned: BTreeMap<usize, OffsetCounts>,
    /// `problems` say why the round has not read everything, and `doubts` why else it can't vouch for the topic.
    pub(super) problems: Vec<String>,
    pub(super) doubts: Vec<String>,
    pub(super) left_out: Coverage,
    pub(super) reads_on: bool,
    pub(super) budget: RunBudget,
    /// The number of offset runs made by all builders, including those in other processes.
    pub(super) offset_runs_made: usize,
}

/// The builders for one read: one for each client that wants it, so that each record is read and summed only once.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunBuilders {
    builders: Vec<(usize, RunBuilder)>,
    with_content: bool,
}

impl RunBuilders {
    /// Gives builders one budget again after they were sent to another process, where each would have its own.
    pub fn share_budget<'a>(all: impl Iterator<Item = &'a mut Self>) {
        let budget = RunBudget::of(MOST_OFFSET_RUNS);
        all.flat_map(|one| &mut one.builders).for_each(|(_, builder)| builder.budget = budget.clone());
    }

    /// Takes each record in order, like [`RunBuilder::add`].
    #[inline]
    pub fn add(
        &mut self,
        offset: Offset,
        wire_timestamp: i64,
        writer: Writer,
        state: RecordState,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) {
        let sums = Sums::of(offset, wire_timestamp.max(-1), key.map(<[u8]>::len), value, self.with_content);
        self.builders
            .iter_mut()
            .for_each(|(_, builder)| builder.add_summed(offset, wire_timestamp, writer, state, sums));
    }
}

impl AuditRound {
    /// The reads to make. They are cut so that each client wants either all of a read or none of it.
    pub fn reads(&self) -> Vec<Read> {
        let mut reads = Vec::new();
        for plans in self.plans.chunk_by(|one, other| one.partition == other.partition) {
            let mut edges: Vec<Offset> =
                plans.iter().flat_map(|plan| &plan.wanted).flat_map(|one| [one.start, one.end]).collect();
            edges.sort_unstable();
            edges.dedup();
            let between = edges.windows(2).map(|pair| pair[0]..pair[1]);
            let wanted = between.filter(|offsets| plans.iter().any(|plan| meets(&plan.wanted, offsets)));
            reads.extend(wanted.map(|offsets| Read { partition: plans[0].partition, offsets, undecided: false }));
        }
        reads
    }

    pub fn run_builders(&self, read: &Read) -> RunBuilders {
        let first = self.plans.partition_point(|plan| plan.partition < read.partition);
        let of_partition =
            self.plans.iter().enumerate().skip(first).take_while(|(_, plan)| plan.partition == read.partition);
        let plans = of_partition.filter(|(_, plan)| meets(&plan.wanted, &read.offsets));
        let builder = |(index, plan): (usize, &ReadPlan)| {
            let [first, last] =
                [read.offsets.start, read.offsets.end].map(|at| plan.cuts.partition_point(|cut| *cut < at));
            (index, RunBuilder::new(plan.cuts[first..last].into(), &self.params, self.budget.clone()))
        };
        RunBuilders {
            with_content: plans.clone().any(|(_, plan)| plan.with_content),
            builders: plans.map(builder).collect(),
        }
    }

    /// Takes the result of a read. A partition's builders must come in the order of their offsets. After a failure, the
    /// round leaves the partition's state unchanged.
    pub fn add_runs(&mut self, partition: usize, builders: RunBuilders, scanned: OffsetCounts, failure: Option<Text>) {
        self.scanned.entry(partition).or_default().add(scanned);
        for (plan, mut builder) in builders.builders {
            self.plans[plan].offset_runs.append(&mut builder.offset_runs);
            self.offset_runs_made += builder.made;
        }
        if let Some(why) = failure {
            self.problems.push(format!("partition {partition}: {why}"));
            self.logs[partition].bounds = Err(why);
        }
    }

    pub(super) fn has_overflowed(&self) -> bool {
        self.offset_runs_made > MOST_OFFSET_RUNS
    }

    pub(super) fn has_room_to_spare(&self) -> bool {
        self.offset_runs_made < MOST_OFFSET_RUNS / 4
    }

    pub(super) fn can_be_halved(&self, halvings: u32) -> bool {
        self.step(halvings) > 1
    }

    pub(super) fn step(&self, halvings: u32) -> u64 {
        ((MOST_OFFSETS / self.logs.len().max(1) as u64) >> halvings).max(1)
    }
}
