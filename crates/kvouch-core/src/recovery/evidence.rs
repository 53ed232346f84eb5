//! Works a verdict out again from its evidence, and finds what a run has left over.

use super::{Contract, Evidence, Findings, Records, Signatories, VerdictReport};
use crate::words;

impl Evidence {
    /// Each way in which the evidence contradicts itself. Wording may differ between releases, and is not compared.
    pub fn flaws(&self) -> Vec<String> {
        let (Findings { contract, cohort, records, .. }, said) = (&self.findings, &self.verdict);
        let mut all = Records::default();
        records.iter().for_each(|class| all.add(&class.offsets));
        let listed: u64 = records.iter().map(|class| class.offsets.count()).sum();
        let mut ranges = contract.source.offsets.clone();
        ranges.sort_unstable();
        let is_declared = |(partition, offset): (i32, crate::Offset)| {
            let next =
                ranges.get(ranges.partition_point(|range| (range.partition, range.to) < (partition, offset.get())));
            ranges.is_empty() || next.is_some_and(|range| range.partition == partition && range.from <= offset.get())
        };
        let again = self.findings.judge(said.judged_at, said.group_id.clone(), said.figures, &said.checks);
        let results = |report: &VerdictReport| {
            let conditions = report.definition_of_done.iter().map(|one| (one.name.clone(), one.result));
            report.checks.iter().map(|check| (check.name.clone(), check.result)).chain(conditions).collect::<Vec<_>>()
        };
        let about = |report: &VerdictReport| {
            (report.run_id.clone(), report.cluster.clone(), report.topic.clone(), report.deadline, report.closed)
        };
        let gaps =
            |report: &VerdictReport| Vec::from_iter(report.not_covered.iter().map(|gap| (gap.what.clone(), gap.count)));
        let flaws = [
            (self.findings.rules > super::RULES, "it was judged by the rules of a later release".into()),
            (
                again.waivers != said.waivers || gaps(&again) != gaps(said),
                "its waivers, or what it does not cover, do not follow from what was found".into(),
            ),
            (!cohort.iter().all(is_declared), "the cohort has records outside the contract's ranges".into()),
            (
                all != *cohort || listed != cohort.count(),
                format!(
                    "the decisions do not cover each of the cohort's {} exactly once",
                    words::counted(cohort.count(), "record")
                ),
            ),
            (Signatories::of(&self.findings.acts).are_one_person(), "its approver is who closed it".into()),
            (about(&again) != about(said), "the verdict is not about this run".into()),
            (again.figures != said.figures, "the counts do not follow from the records' decisions".into()),
            (
                results(&again) != results(said),
                "the results of the checks and conditions do not follow from what was found".into(),
            ),
            (
                again.verdict != said.verdict,
                format!("it says {}, and what it holds makes it {}", said.verdict.name(), again.verdict.name()),
            ),
        ];
        flaws.into_iter().filter_map(|(applies, flaw)| applies.then_some(flaw)).collect()
    }

    /// A contract for the records that have no outcome, or have failed. None if there are none.
    pub fn leftover(&self) -> Option<Contract> {
        let (contract, mut left) = (&self.findings.contract, Records::default());
        for class in &self.findings.records {
            if class.state(None, true).outcome().is_none_or(super::Outcome::is_failure) {
                left.add(&class.offsets);
            }
        }
        (left.count() > 0).then(|| Contract { consumer_group: self.verdict.group_id.clone(), ..contract.sequel(&left) })
    }
}
