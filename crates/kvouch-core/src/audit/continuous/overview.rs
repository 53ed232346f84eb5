//! The reports on a continuous audit and on its stored windows, which the API, the page and the metrics all render.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::settings::PRODUCERS;
use super::state::{AuditState, group_of, subject};
use super::windows::{AuditTally, OUT_OF_RANGE_WINDOW, StoredWindow, WindowRow};
use crate::alert::Alert;
use crate::audit::remarks::{NO_CONSUMERS, NO_PRODUCERS, PROCESSING, SOME_PRODUCERS};
use crate::audit::{Finding, ReceiptCounts};
use crate::checkpoint::{self, CheckpointError};
use crate::coverage::{Coverage, Gap, What, if_any};
use crate::finding::{Counts, Kind, Verdict, Weights};
use crate::{Offset, Text, Timestamp, words};

const UNFINISHED: &str = "records that the audit has not reached yet";
const UNREPORTED: &str = "no receipt has told of a record yet";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClientSummary {
    /// None for the log and its producers.
    pub group_id: Option<Text>,
    pub tally: AuditTally,
    /// The number of offsets not yet read for this client, because it lags.
    pub unread: u64,
    pub findings: Vec<Finding>,
    /// The first offset that is audited on each partition.
    pub begins_at: Vec<(usize, Offset)>,
    since: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Overview {
    pub observed_at: Timestamp,
    /// When the counts began.
    pub since: Timestamp,
    /// Every record that was stable by this time has been read.
    pub audited_until: Option<Timestamp>,
    /// Why the last round was incomplete.
    pub problem: Option<String>,
    left_out: Coverage,
    pub clients: Vec<ClientSummary>,
    pub receipts: ReceiptCounts,
    pub alerts: Vec<Alert>,
    weights: Weights,
}

/// One time window, for one group or, if it has none, for the log alone.
#[derive(Debug, Clone)]
pub struct WindowReport {
    pub start: Timestamp,
    /// None for the window of records whose timestamps are out of range.
    pub end: Option<Timestamp>,
    pub log: AuditTally,
    pub group: Option<(Text, AuditTally)>,
    /// The findings of the log and of the group together.
    pub counts: Counts,
    pub verdict: Verdict,
    pub not_covered: Coverage,
}

impl AuditState {
    pub fn overview(&self, now: Timestamp, weights: &Weights) -> Overview {
        let clients = self.clients.iter().map(|(id, client)| ClientSummary {
            group_id: group_of(id),
            tally: client.settled.clone().plus(&client.open),
            unread: client.unread,
            findings: [&client.correctable[..], &client.lasting].concat(),
            begins_at: client.partitions.iter().map(|(partition, state)| (*partition, state.origin)).collect(),
            since: client.since,
        });
        let alerts = self.clients.iter().map(|(id, client)| (&**id, &client.alerts)).chain([(PRODUCERS, &self.alerts)]);
        let waits = self.audited_until.is_none().then(|| "it waits for the clients' next receipts".into());
        Overview {
            observed_at: now,
            since: self.since,
            audited_until: self.audited_until,
            problem: self.problem.clone().map(|(_, why)| why).or(waits),
            left_out: self.left_out.clone(),
            clients: clients.collect(),
            receipts: self.inbox.evidence.counts,
            alerts: alerts.flat_map(|(id, alerts)| alerts.active(&subject(&self.topic, id), now)).collect(),
            weights: weights.clone(),
        }
    }
}

impl Overview {
    pub fn log(&self) -> Option<&ClientSummary> {
        self.clients.iter().find(|client| client.group_id.is_none())
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        self.clients.iter().for_each(|client| counts.add(&client.tally.counts));
        counts
    }

    pub fn verdict(&self) -> Verdict {
        self.weights.verdict(&self.counts(), &self.coverage())
    }

    pub fn not_covered(&self) -> Coverage {
        self.coverage().with(self.weights.gaps(&self.counts()))
    }

    pub fn verdict_of(&self, client: &ClientSummary) -> (Verdict, Coverage) {
        let (counts, is_unreported) = (&client.tally.counts, client.tally.reported.is_none());
        let coverage = self.blocking(client.group_id.iter().filter(|_| client.unread > 0), is_unreported);
        let unread = (client.unread > 0 && coverage.allows_pass()).then(|| Gap::blocking(What::Records, UNFINISHED));
        let coverage =
            coverage.with(unread).with(client.group_id.as_ref().map(|_| Gap::listed(What::Processing, PROCESSING)));
        (self.weights.verdict(counts, &coverage), coverage.with(self.weights.gaps(counts)))
    }

    pub fn reason(&self) -> String {
        let found = self.counts().found().next().map(|_| format!("found so far: {}", self.counts().in_words()));
        let said: Vec<String> = self.coverage().problems().take(1).map(String::from).chain(found).collect();
        if said.is_empty() { "nothing is amiss in what has been audited".into() } else { said.join("; ") }
    }

    fn coverage(&self) -> Coverage {
        let groups = || self.clients.iter().filter(|client| client.group_id.is_some());
        let lagging = groups().filter(|client| client.unread > 0).filter_map(|client| client.group_id.as_ref());
        let is_unreported = self.clients.iter().all(|client| client.tally.reported.is_none());
        let (log, has_groups) = (self.log().map(|client| &client.tally), groups().next().is_some());
        let has_producers = log.is_some_and(|log| log.reported.is_some());
        let limits = [
            (!has_producers, What::Producers, NO_PRODUCERS),
            (has_producers && log.is_some_and(|log| log.unclaimed > 0), What::Producers, SOME_PRODUCERS),
            (!has_groups, What::Consumers, NO_CONSUMERS),
            (has_groups, What::Processing, PROCESSING),
            (true, What::EventIds, "events that are in the log twice, which only `kvouch audit` looks for"),
        ];
        let before = format!(
            "records from before {:.0}, except those that still waited for a group, and any that were deleted before the audit first ran",
            self.since
        );
        self.blocking(lagging, is_unreported)
            .with(self.left_out.gaps().to_vec())
            .with(limits.into_iter().filter(|limit| limit.0).map(|(_, what, detail)| Gap::listed(what, detail)))
            .with([Gap::listed(What::BeforeStart, before)])
            .with(groups().filter_map(|group| self.before_start_of(group)))
            .with(if_any(log.filter(|_| has_groups).map_or(0, |log| log.aborted), || {
                Gap::listed(What::Records, "whether a group that is not read_committed has received aborted records")
            }))
    }

    /// The records that a group's receipts begin after, and those that were deleted before it was audited.
    fn before_start_of(&self, group: &ClientSummary) -> Option<Gap> {
        let later = |(partition, own): &(usize, Offset)| {
            Some(own.past(self.log()?.begins_at.iter().find(|(other, _)| other == partition)?.1))
        };
        let records = group.tally.unclaimed + group.begins_at.iter().filter_map(later).sum::<u64>();
        let detail = format!(
            "{} from before the first receipt of group {}",
            words::counted(records, "record"),
            group.group_id.as_ref()?
        );
        if_any(records, || Gap::listed(What::BeforeStart, detail))
    }

    fn blocking<'a>(&self, lagging: impl Iterator<Item = &'a Text>, is_unreported: bool) -> Coverage {
        let lagging = Some(words::list(lagging)).filter(|groups| !groups.is_empty());
        let gaps = [
            self.problem.clone().map(|why| Gap::blocking(What::Offsets, why)),
            lagging.map(|groups| Gap::blocking(What::Records, format!("records wait for group {groups}"))),
            is_unreported.then(|| Gap::blocking(What::Receipts, UNREPORTED)),
        ];
        gaps.into_iter().flatten().collect()
    }

    /// Turns stored rows into reports, oldest first. `rows` must hold every client's row for each of their windows.
    pub fn windows(&self, rows: Vec<WindowRow>) -> Result<Vec<WindowReport>, CheckpointError> {
        let mut by_start: BTreeMap<i64, (i64, BTreeMap<Text, AuditTally>)> = BTreeMap::new();
        for row in rows {
            let StoredWindow { millis, settled, open } = checkpoint::read(&row.bytes)?;
            by_start
                .entry(row.start_millis)
                .or_insert((millis, BTreeMap::new()))
                .1
                .insert(row.client, settled.plus(&open));
        }
        let mut windows = Vec::new();
        for (start, (millis, mut groups)) in by_start {
            let end = (start != OUT_OF_RANGE_WINDOW).then(|| Timestamp::from_millis(start + millis));
            let (start, log) = (Timestamp::from_millis(start), groups.remove(PRODUCERS).unwrap_or_default());
            // Records that were not read for a group are awaited if it lags. Otherwise retention deleted them first.
            for (id, client) in self.clients.iter().filter_map(|client| Some((client.group_id.as_ref()?, client))) {
                if end > Some(client.since) || (client.unread > 0 && (end.is_none() || groups.contains_key(id))) {
                    let tally = groups.entry(id.clone()).or_default();
                    let unread = log.logged.saturating_sub(tally.logged);
                    *if client.unread > 0 { &mut tally.awaited } else { &mut tally.counts[Kind::Unknown] } += unread;
                }
            }
            let alone = groups.is_empty().then_some(None);
            windows.extend(
                groups.into_iter().map(Some).chain(alone).map(|group| self.window(start, end, log.clone(), group)),
            );
        }
        Ok(windows)
    }

    fn window(
        &self,
        start: Timestamp,
        end: Option<Timestamp>,
        log: AuditTally,
        group: Option<(Text, AuditTally)>,
    ) -> WindowReport {
        let (mut counts, own) = (log.counts, group.as_ref().map(|(_, tally)| tally));
        own.into_iter().for_each(|own| counts.add(&own.counts));
        counts[Kind::Pending] += own.map_or(0, |own| own.awaited).max(log.awaited);
        let is_unfinished = self.audited_until.is_none() || end > self.audited_until;
        // Replayed records count as logged, but no producer reports them, so a window of only those needs no receipt.
        let is_unheard = self.clients.iter().all(|client| client.tally.reported.is_none());
        let is_owed =
            is_unheard || own.is_some() || log.unclaimed + log.awaited > 0 || log.counts.found().next().is_some();
        let is_unreported = log.logged > 0 && is_owed && own.unwrap_or(&log).reported.is_none();
        let gaps = [
            is_unfinished.then(|| Gap::blocking(What::Records, UNFINISHED)),
            is_unreported.then(|| Gap::blocking(What::Receipts, UNREPORTED)),
            group.is_some().then(|| Gap::listed(What::Processing, PROCESSING)),
        ];
        let unaudited = self.left_out.gaps().iter().filter(|_| group.is_none()).cloned();
        let coverage: Coverage = gaps.into_iter().flatten().chain(unaudited).collect();
        let verdict = self.weights.verdict(&counts, &coverage);
        WindowReport { start, end, log, group, counts, verdict, not_covered: coverage.with(self.weights.gaps(&counts)) }
    }
}
