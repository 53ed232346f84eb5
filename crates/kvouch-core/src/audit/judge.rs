//! A single audit: says which offsets the engine must read, and then runs each partition through the rules.

use std::ops::Range;
use std::sync::Arc;

use super::claims::{Check, Joined};
use super::delivery::{Crew, Delivery};
use super::evidence::{Claim, Dossier};
use super::findings::Findings;
use super::production::Production;
use super::remarks::remark;
use super::session::{Hole, Role, Session, producers_holes};
use super::stretch::{Allowance, Standing, Stretch};
use super::{
    AuditError, Cause, ClientReport, Evidence, Finding, Group, Log, Report, Sighting, Terms, Tracer, duplicates,
};
use crate::finding::{Census, Kind};
use crate::log::{Bounds, Read};
use crate::spill::{Queue, Spill};
use crate::{Offset, Text, Timestamp, words};

const MOST_STRETCHES: usize = 4_000_000;

struct Partition {
    log: Log,
    read: Range<Offset>,
    dossier: Dossier,
    cuts: Arc<[Offset]>,
    stretches: Vec<Stretch>,
    census: Census,
}

pub struct Audit {
    terms: Terms,
    sessions: Vec<Session>,
    groups: Vec<Group>,
    partitions: Vec<Partition>,
    report: Report,
    allowance: Allowance,
    /// Whether it is a fault that no client sends receipts.
    pub needs_clients: bool,
}

impl Audit {
    pub fn new(terms: Terms, mut evidence: Evidence, groups: Vec<Group>, logs: Vec<Log>) -> Result<Self, AuditError> {
        evidence.check()?;
        let sessions = std::mem::take(&mut evidence.sessions);
        let crews: Vec<Crew<'_>> = groups.iter().map(|group| Crew::new(group, &sessions, terms.now.millis())).collect();
        let partition = |(id, log): (i32, Log)| {
            let mut dossier = evidence.dossiers.remove(&id.unsigned_abs()).unwrap_or_default();
            // A client may learn its cluster id only after its first receipts, so claims about another cluster can have
            // got in.
            dossier.claims.retain(|claim| !sessions[claim.session].is_foreign);
            let edges = dossier.claims.iter().flat_map(|claim| &claim.runs).map(|run| &run.offsets);
            let edges = edges
                .chain(dossier.outside.values().map(|one| &one.offsets))
                .flat_map(|offsets| [offsets.start, offsets.end]);
            let end = log.bounds.as_ref().map_or(Offset::ZERO, |bounds| bounds.high_watermark);
            let commits = crews
                .iter()
                .filter_map(|crew| crew.commit(id, &dossier, &sessions, &terms, end))
                .map(|commit| commit.offset);
            let commits = commits.chain(dossier.commits.iter().map(|one| one.offsets.start));
            let mut cuts: Vec<Offset> = edges.chain(commits).collect();
            cuts.sort_unstable();
            cuts.dedup();
            // A claim's checksums cover all its records, so one that begins before the period is read whole.
            let from = dossier.claims.iter().map(|claim| claim.extent().start).fold(log.read_from, Offset::min);
            let read = log.bounds.as_ref().map_or(from..from, |bounds| from.max(bounds.start)..bounds.high_watermark);
            Partition { log, read, dossier, cuts: cuts.into(), stretches: Vec::new(), census: Census::default() }
        };
        let partitions = (0..).zip(logs).map(partition).collect();
        let mut report = Report { receipts: evidence.counts, ..Report::default() };
        evidence.dossiers.retain(|_, dossier| !dossier.claims.is_empty());
        if !evidence.dossiers.is_empty() {
            let ids: Vec<i32> = evidence.dossiers.keys().map(|id| *id as i32).collect();
            report
                .problems
                .push(format!("receipts tell of {}, which the topic does not have", words::partitions(&ids)));
        }
        Ok(Self {
            terms,
            sessions,
            groups,
            partitions,
            report,
            allowance: Allowance::of(MOST_STRETCHES),
            needs_clients: true,
        })
    }

    pub fn reads(&self) -> Vec<Read> {
        let halves = self.partitions.iter().enumerate().flat_map(|(partition, Partition { log, read, .. })| {
            let stable = log.bounds.as_ref().map_or(read.end, |bounds| bounds.last_stable);
            let halves = [(read.start..stable, false), (read.start.max(stable)..read.end, true)];
            halves.map(|(offsets, undecided)| Read { partition, offsets, undecided })
        });
        halves.filter(|read| !read.offsets.is_empty()).collect()
    }

    pub fn tracer(&self, read: &Read) -> Tracer {
        let partition = &self.partitions[read.partition];
        let mut tracer = Tracer::new(partition.cuts.clone(), &self.terms, self.allowance.clone());
        tracer.undecided = read.undecided;
        tracer.with_content = partition.dossier.claims.iter().any(|claim| claim.content.is_some());
        tracer
    }

    /// Takes the result of a read. A partition's builders must come in the order of their offsets.
    pub fn add_traced(&mut self, partition: usize, mut tracer: Tracer, census: Census, failure: Option<Text>) {
        let partition = &mut self.partitions[partition];
        partition.stretches.append(&mut tracer.stretches);
        partition.census.add(census);
        partition.log.bounds = failure.map_or(partition.log.bounds.clone(), Err);
    }

    /// Runs the rules, once all reads have been added. `occurrences` must be sorted.
    pub fn judge(
        mut self,
        sightings: impl Iterator<Item = Sighting>,
        spill: &Spill,
    ) -> Result<(Report, Queue<Finding>), AuditError> {
        if self.allowance.used() > 1.0 {
            return Err(AuditError::too_many(MOST_STRETCHES, "stretches of the log"));
        }
        let (mut report, mut findings, now) =
            (std::mem::take(&mut self.report), Findings::new(spill), self.terms.now.millis());
        let crews: Vec<Crew<'_>> = self.groups.iter().map(|group| Crew::new(group, &self.sessions, now)).collect();
        self.groups.iter().for_each(|group| report.group(&group.id).before_start = 0);
        let concerned = self.sessions.iter().enumerate().filter(|(_, session)| self.concerns(session));
        report.clients = concerned.map(|(index, session)| (index, ClientReport::new(session))).collect();
        let holes = producers_holes(&self.sessions, now);
        let mut contents = Vec::new();
        for (id, partition) in (0..).zip(&self.partitions) {
            match &partition.log.bounds {
                Ok(bounds) => contents.extend(self.judge_partition(
                    (id, partition),
                    bounds,
                    &crews,
                    &holes,
                    &mut findings,
                    &mut report,
                )?),
                Err(why) => {
                    report.problems.push(format!("partition {id}: {why}"));
                    findings.add_offsets(
                        &Finding::of(Kind::Unknown, Some(Cause::Unreadable)),
                        id,
                        partition.read.clone(),
                    );
                }
            }
        }
        report.content_checked = !contents.is_empty() && contents.iter().all(|checked| *checked);
        duplicates::find(sightings, spill, &mut findings);
        findings.close();
        for (group, counts) in &findings.counts {
            report.counts.add(counts);
            *match group {
                Some(group) => &mut report.group(group).counts,
                None => &mut report.of_log,
            } = *counts;
        }
        remark(&self.groups, self.needs_clients, &mut report);
        spill.check()?;
        Ok((report, findings.queue))
    }

    /// Returns whether the values were checked for all the partition's claims, or none if it has no claims.
    fn judge_partition(
        &self,
        (id, partition): (i32, &Partition),
        bounds: &Bounds,
        crews: &[Crew<'_>],
        holes: &[Hole],
        findings: &mut Findings,
        report: &mut Report,
    ) -> Result<Option<bool>, AuditError> {
        let Partition { log, read, dossier, stretches, census, .. } = partition;
        let (terms, sessions) = (&self.terms, &self.sessions[..]);
        let joined = &Joined::new(id, stretches, &dossier.claims, read, census.holes > 0)?;
        report.census.add(Census { records: 0, aborted: 0, ..*census });
        for (stretch, start) in stretches.iter().filter_map(|stretch| Some((stretch, stretch.window?))) {
            let window = report.windows.entry(Timestamp::from_millis(start)).or_default();
            let (in_window, in_all) = match stretch.standing {
                Standing::Committed | Standing::Replayed => (&mut window.logged, &mut report.census.records),
                Standing::Aborted => (&mut window.aborted, &mut report.census.aborted),
                Standing::Undecided => continue,
            };
            (*in_window, *in_all) = (*in_window + stretch.records, *in_all + stretch.records);
            report.replayed += if stretch.standing == Standing::Replayed { stretch.records } else { 0 };
        }
        Production {
            joined,
            dossier,
            sessions,
            holes,
            terms,
            high_watermark: bounds.high_watermark,
            log_end: log.log_end,
        }
        .judge(findings, report);
        let uneven = census.is_uneven() || sessions.iter().any(|session| session.transactional && session.has_topic());
        let asks_for_deleted = log.first_at.is_none_or(|first| terms.period.since <= Some(first));
        for crew in crews {
            Delivery { joined, dossier, sessions, crew, terms, retained: bounds.start..bounds.high_watermark, uneven }
                .judge(asks_for_deleted, findings, report);
        }
        if crews.is_empty() {
            let has_receipts = !report.clients.is_empty();
            findings.walk(joined, |_, stretch| match stretch.standing {
                _ if !has_receipts && self.needs_clients => Some(Finding::of(Kind::Unknown, Some(Cause::NoReceipts))),
                Standing::Undecided => Some(Finding::of(Kind::Pending, Some(Cause::OpenTransaction))),
                _ => None,
            });
        }
        let of_clients =
            dossier.claims.iter().zip(&joined.checks).filter(|(claim, _)| report.clients.contains_key(&claim.session));
        let is_checked = |(claim, check): (&Claim, &Check)| match check {
            Check::Agrees { content } => Some(content.is_some()),
            _ => claim.content.is_none().then_some(false),
        };
        Ok(of_clients.filter_map(is_checked).reduce(|one, other| one && other))
    }

    fn concerns(&self, session: &Session) -> bool {
        !session.is_foreign
            && match session.role {
                Role::Producer => session.has_topic(),
                Role::Consumer => self.groups.iter().any(|group| group.id == session.group_id),
            }
    }
}
