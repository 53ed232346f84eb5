//! Audits a topic. The order of its steps matters: each piece of evidence must be later than what it is to explain.
//!
//! 1. The groups' commits and members.
//! 2. The receipts, which then tell of all that was committed, unless some are missing.
//! 3. The log, which then has all that the receipts tell of, unless it has lost some.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kvouch_core::audit::continuous::Groups;
use kvouch_core::audit::{Audit, AuditError, AuditParams, Finding, Group, Log, Report, TopicReceipts};
use kvouch_core::coverage::{Coverage, Gap, What};
use kvouch_core::field::Field;
use kvouch_core::log::{Bounds, Period, Read};
use kvouch_core::pattern::Selection;
use kvouch_core::spill::{Queue, Spill};
use kvouch_core::{Offset, Text, Timestamp, words};
use kvouch_kafka::{Cluster, Error, ErrorKind, Notice, ScanRange, Topology};
use kvouch_sources::Decoder;
use parking_lot::Mutex;

use super::visitors::{EventIds, LogVisitor, ReceiptVisitor};
use crate::Clock;
use crate::scan::{Scanner, SpillFile, period_starts};

#[derive(Debug, thiserror::Error)]
pub enum AuditFailure {
    #[error(transparent)]
    Kafka(#[from] Error),
    #[error("the receipts can't be read: {0}")]
    Receipts(Error),
    #[error("{0}: `kvouch audit init` creates it")]
    NoReceiptsTopic(Error),
    #[error(transparent)]
    Rules(#[from] AuditError),
}

impl AuditFailure {
    pub(super) fn of_receipts(error: Error) -> Self {
        if error.kind() == ErrorKind::NotFound { Self::NoReceiptsTopic(error) } else { Self::Receipts(error) }
    }
}

pub fn millis(span: Duration) -> i64 {
    i64::try_from(span.as_millis()).unwrap_or(i64::MAX)
}

pub struct Auditor {
    pub cluster: Arc<Cluster>,
    pub topic: Text,
    pub receipts_cluster: Arc<Cluster>,
    pub receipts_topic: Text,
    pub groups: Selection,
    /// Set for one of a pipeline's topics, which need have no clients, and no group that is named.
    pub is_one_of_several: bool,
    /// The topic's copies whose groups nothing audits.
    pub unaudited_copies: Vec<String>,
    pub period: Period,
    pub window: Duration,
    pub latency_objective: Option<Duration>,
    pub event_id: Option<Field>,
    pub decoder: Arc<Decoder>,
    pub spill_folder: PathBuf,
    pub scanner: Arc<Scanner>,
}

impl Auditor {
    pub async fn run(&self) -> Result<(Report, Queue<Finding>), AuditFailure> {
        let topology = Arc::new(self.cluster.topology(Some(std::slice::from_ref(&self.topic))).await?);
        topology.whole_topic(&self.topic)?;
        let now = Clock::default().now();
        let (listed, listing_problem) = self.cluster.group_states(&self.groups, &[], &self.topic).await;
        let evidence = TopicReceipts::new(self.topic.clone(), topology.cluster_id.clone(), self.period);
        let (evidence, mut coverage) = self.read_receipts(evidence).await?;
        let mut chosen = self.choose_groups(listed, listing_problem, &evidence, None).await?;
        self.read_rosters(&mut chosen.chosen).await;
        coverage.extend(
            chosen
                .problems
                .into_iter()
                .map(|why| Gap::blocking(What::Groups, why))
                .chain(chosen.left_out.gaps().to_vec()),
        );
        let doubt =
            |notice: Notice| Gap { blocks_pass: notice.incomplete, ..Gap::listed(What::Brokers, notice.message) };
        coverage.extend(topology.warning().map(doubt));

        let terms = AuditParams {
            now,
            period: self.period,
            window_millis: millis(self.window),
            latency_objective_millis: self.latency_objective.map(millis),
        };
        let mut audit =
            Audit::new(terms, evidence, chosen.chosen, self.logs(&topology, self.period.since, None).await?)?;
        audit.needs_clients = !self.is_one_of_several;
        let spill = Spill::new(Arc::new(SpillFile::new(self.spill_folder.clone())));
        let (reads, occurrences) = (audit.reads(), Arc::new(Mutex::new(spill.sorter())));
        self.scanner.plan([&reads]);
        let ids = self.event_id.clone().map(|field| {
            Arc::new(EventIds { field, decoder: self.decoder.clone(), period: self.period, sink: occurrences.clone() })
        });
        let tracing = |read: &Read| LogVisitor::new(audit.run_builder(read), read, ids.clone());
        let mut unidentified = 0;
        for (range, visitor) in self.scanner.scan(&self.cluster, &topology, &reads, None, tracing).await {
            unidentified += visitor.unidentified;
            audit.add_runs(range.partition, visitor.builder, range.scanned, range.failure.map(|error| error.message()));
        }
        let occurrences = occurrences.lock().sorted();
        let (mut report, findings) = audit.judge(occurrences, &spill)?;
        if let Some(field) = self.event_id.as_ref().filter(|_| unidentified > 0) {
            let why = self.decoder.take_failure().map(|error| format!(": {error}")).unwrap_or_default();
            let lacking = words::counted(unidentified, "record");
            let detail =
                format!("no event id was found at {field} in {lacking}, so duplicates among those can't be found{why}");
            coverage.add(Gap::blocking(What::EventIds, detail).counting(unidentified));
        }
        let unasked = "events that were written twice: pass --event-id";
        coverage.extend(self.event_id.is_none().then(|| Gap::listed(What::EventIds, unasked)));
        let earlier = "events in the period that repeat one from before it: an audit without --since finds those";
        coverage.extend(self.event_id.as_ref().and(self.period.since).map(|_| Gap::listed(What::EventIds, earlier)));
        report.coverage = coverage.with(report.coverage.gaps().to_vec());
        Ok((report, findings))
    }

    /// A partition of receipts that is left out could hide a whole client, so any failure is one of the audit.
    async fn read_receipts(&self, evidence: TopicReceipts) -> Result<(TopicReceipts, Coverage), AuditFailure> {
        let cluster = &self.receipts_cluster;
        let (topology, bounds) = match self.look_at_receipts().await.map_err(AuditFailure::of_receipts) {
            Err(missing @ AuditFailure::NoReceiptsTopic(_)) => {
                return Ok((evidence, Coverage::from_iter([Gap::blocking(What::Receipts, missing.to_string())])));
            }
            found => found?,
        };
        // No receipt is in a transaction, so one that something else has left open hides none.
        let read = |(partition, bounds): (usize, &Bounds)| Read {
            partition,
            offsets: bounds.start..bounds.high_watermark,
            undecided: true,
        };
        let reads: Vec<Read> = bounds.iter().enumerate().map(read).collect();
        self.scanner.plan([&reads]);
        let shared = Arc::new(Mutex::new(Some(evidence)));
        let scanned = self.scanner.scan(cluster, &topology, &reads, None, |_| ReceiptVisitor(shared.clone())).await;
        if let Some(error) = scanned.into_iter().find_map(|(ScanRange { failure, .. }, _)| failure) {
            return Err(AuditFailure::Receipts(error));
        }
        let evidence = shared.lock().take();
        Ok((evidence.unwrap_or_else(|| unreachable!("it is taken only here")), Coverage::default()))
    }

    pub(super) async fn look_at_receipts(&self) -> Result<(Arc<Topology>, Vec<Bounds>), Error> {
        let (cluster, name) = (&self.receipts_cluster, &self.receipts_topic);
        let topology = cluster.topology(Some(std::slice::from_ref(name))).await?;
        let bounds = cluster.log_bounds(&topology, topology.whole_topic(name)?).await;
        Ok((Arc::new(topology), bounds.into_iter().collect::<Result<_, _>>()?))
    }

    /// A group that was audited in `earlier` rounds stays so until it is known to be gone. So there, none is taken up
    /// only because its commits can't be read: it may have nothing to do with the topic.
    pub(super) async fn choose_groups(
        &self,
        listed: Vec<Group>,
        listing_problem: Option<Error>,
        evidence: &TopicReceipts,
        earlier: Option<BTreeSet<Text>>,
    ) -> Result<Groups, Error> {
        let with_receipts = evidence.groups().filter(|id| self.groups.matches(id)).cloned();
        let named = self.groups.named().map(Text::from).filter(|_| !self.is_one_of_several);
        let may_exist = |id: &Text| listing_problem.is_some() || listed.iter().any(|group| group.id == *id);
        let is_continuous = earlier.is_some();
        let earlier = earlier.into_iter().flatten().filter(|id| self.groups.matches(id) && may_exist(id));
        let wanted: BTreeSet<Text> = with_receipts.chain(named).chain(earlier).collect();
        let is_audited = |group: &Group| {
            let reads_topic = !group.commits.is_empty() || group.problem.is_some();
            wanted.contains(&group.id)
                || (reads_topic && (!self.groups.include.is_empty() || evidence.has_heard_of(&group.id)))
        };
        let (mut groups, others): (Vec<_>, Vec<_>) = listed.into_iter().partition(is_audited);
        let unlisted: Vec<Text> =
            wanted.iter().filter(|id| groups.iter().all(|group| group.id != **id)).cloned().collect();
        let denied = if unlisted.is_empty() { Vec::new() } else { self.cluster.denied_groups(&unlisted).await? };
        let mut gone = Vec::new();
        for id in unlisted {
            let problem =
                denied.iter().find(|(denied, _)| *denied == id).map(|(_, error)| error).or(listing_problem.as_ref());
            gone.extend((problem.is_none() && !self.groups.names(&id)).then(|| id.clone()));
            groups.push(Group { id, problem: problem.map(Error::message), ..Group::default() });
        }
        groups.sort_by(|one, other| one.id.cmp(&other.id));
        let unmatched = self.groups.unmatched(groups.iter().map(|group| &*group.id));
        let problem = (!unmatched.is_empty() && !self.is_one_of_several)
            .then(|| format!("no group of this topic matches {}", words::list(unmatched)));
        let is_stranger = |group: &mut Group| is_continuous && group.commits.is_empty() && !wanted.contains(&group.id);
        let unread = |Group { id, problem, .. }| Some(format!("group {id} may read it: {}", problem?));
        let unlisted =
            listing_problem.filter(|_| !self.groups.is_exact()).map(|why| format!("some groups may be missing: {why}"));
        let problems =
            problem.into_iter().chain(groups.extract_if(.., is_stranger).filter_map(unread)).chain(unlisted).collect();
        let unaudited = others.iter().filter(|group| !group.commits.is_empty()).map(|group| &group.id);
        let unstarted =
            others.iter().filter(|group| group.commits.is_empty() && group.is_assigned).map(|Group { id, .. }| {
                let detail =
                    format!("group {id} has a member on the topic, and neither a commit nor a receipt: if it only inspects the topic, pass --exclude-group");
                // A server would raise a ticket whenever somebody looks at the topic.
                Gap { blocks_pass: !is_continuous, ..Gap::listed(What::Groups, detail) }
            });
        Ok(Groups {
            chosen: groups,
            gone,
            problems,
            left_out: self.groups_left_out(unaudited.collect()).with(unstarted).with(self.copies_left_out()),
        })
    }

    fn copies_left_out(&self) -> Option<Gap> {
        let detail =
            format!("the groups that read {}: list that copy under `audits`", words::list(&self.unaudited_copies));
        (!self.unaudited_copies.is_empty()).then(|| Gap::listed(What::Topics, detail))
    }

    /// `unaudited` have commits on the topic, and send no receipts.
    fn groups_left_out(&self, unaudited: Vec<&Text>) -> Coverage {
        let Selection { include, exclude } = &self.groups;
        let without_receipts = format!(
            "not audited, for lack of receipts: group {}. Switch receipts on there, or choose or exclude groups",
            words::list(&unaudited)
        );
        let gaps = [
            (!unaudited.is_empty())
                .then(|| Gap::blocking(What::Groups, without_receipts).counting(unaudited.len() as u64)),
            (!include.is_empty())
                .then(|| Gap::listed(What::Groups, format!("other groups than {}", words::list_all(include)))),
            (!exclude.is_empty())
                .then(|| Gap::listed(What::Groups, format!("the groups {}", words::list_all(exclude)))),
        ];
        gaps.into_iter().flatten().collect()
    }

    /// Brings each group's roster up to date. Few principals may read them, so a failure is none of the audit.
    pub(super) async fn read_rosters(&self, groups: &mut [Group]) {
        if groups.is_empty() {
            return;
        }
        let logged =
            |group: &Group| group.roster.clone().filter(|roster| roster.read_until.is_some()).unwrap_or_default();
        let known = groups.iter().map(|group| (group.id.clone(), logged(group))).collect();
        let mut read =
            self.cluster.rosters(known, &self.scanner.options(&self.cluster, None)).await.unwrap_or_default();
        groups.iter_mut().for_each(|group| group.roster = read.remove(&group.id).or(group.roster.take()));
    }

    /// `epochs` are the partitions' leader epochs at a server's last round.
    pub(super) async fn logs(
        &self,
        topology: &Arc<Topology>,
        since: Option<Timestamp>,
        epochs: Option<&BTreeMap<usize, i32>>,
    ) -> Result<Vec<Log>, Error> {
        let (cluster, topic) = (&self.cluster, topology.whole_topic(&self.topic)?);
        let (bounds, partitions) =
            (cluster.log_bounds(topology, topic).await, Vec::from_iter(topic.partitions.clone()));
        let starts = async {
            // A server reads every record as it comes, whatever its timestamp.
            if epochs.is_some() {
                let firsts = cluster.first_records(topology, topic, since).await.into_iter().zip(&bounds);
                return firsts
                    .map(|(first, bounds)| {
                        Some(first.ok()?.map_or(bounds.as_ref().ok()?.last_stable, |found| found.offset))
                    })
                    .collect();
            }
            Vec::from_iter(
                period_starts(cluster, topology, &bounds, since)
                    .await
                    .into_iter()
                    .map(|start| Some(start.ok()?.offset)),
            )
        };
        let (ends, firsts, starts, leaderships) = tokio::join!(
            cluster.log_ends(topology, topic),
            cluster.first_records(topology, topic, Some(Timestamp::EPOCH)),
            starts,
            cluster.leaderships(topology, &partitions, |partition| epochs?.get(&partition).copied())
        );
        let log = |(index, bounds): (usize, Result<Bounds, Error>)| Log {
            log_end: ends[index].as_ref().ok().copied(),
            first_at: firsts.get(index).and_then(|found| (*found.as_ref().ok()?)?.at),
            read_from: starts.get(index).copied().flatten().unwrap_or(Offset::ZERO),
            bounds: bounds
                .and_then(|bounds| leaderships[index].clone().map(|_| bounds))
                .map_err(|error| error.message()),
            leadership: leaderships[index].clone().unwrap_or_default(),
        };
        Ok(bounds.into_iter().enumerate().map(log).collect())
    }
}
