//! Reads the first waiting record of each backlog, for its timestamp and to tell records from markers.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;
use futures_util::StreamExt;
use futures_util::future::join_all;
use kvouch_core::lag::Head;
use kvouch_core::{Offset, Text, TopicId};
use tokio::time::Instant;

use crate::broker::{Broker, SLOTS};
use crate::error::{Error, ErrorKind};
use crate::fetch::{Ask, Fetched, fetch};
use crate::records::{BatchKind, Batches, Decompressor, RecordError};
use crate::{Cluster, Sweep, Topology};

/// What to ask of a partition, rising while its next batch does not fit. After the last, it is asked for alone, since
/// the first partition of a fetch always gets a whole batch.
const SIZES: [usize; 3] = [17 << 10, 160 << 10, 1100 << 10];
/// Fewer requests make a single look faster.
const LARGE_REQUEST_BYTES: usize = 8 << 20;
/// An allocator keeps the memory of the largest replies for as long as the process lives.
const SMALL_REQUEST_BYTES: usize = 1280 << 10;
const MOST_ROUNDS: usize = 64;

#[derive(Debug, Clone, Copy)]
pub struct ReadLimits {
    pub bytes_per_sweep: usize,
    /// Whether reading may make a broker go to tiered storage.
    pub tiered: bool,
}

/// The search for the first record at or after one position.
#[derive(Debug, Clone, Copy)]
struct Search {
    position: Offset,
    /// No data lies between `position` and this.
    clear_until: Offset,
    found: Option<Head>,
}

/// The searches on one partition, in the order of their positions. Searches that fall in one batch share its fetch.
#[derive(Debug, Default)]
struct Probe {
    searches: Vec<Search>,
    /// An index of `SIZES`, or one past it.
    size: usize,
    /// An index of `Topology::partitions`.
    partition: usize,
    last_stable: Option<Offset>,
    end: Option<Offset>,
    failure: Option<Error>,
}

/// Remembers what it has read for as long as a commit stands.
#[derive(Debug, Default)]
pub struct HeadReader {
    known: HashMap<(Text, Option<TopicId>, i32), Probe>,
}

struct Budget {
    bytes: AtomicUsize,
    until: Instant,
    request_bytes: usize,
}

impl HeadReader {
    /// `once` says that no other sweep will follow. Returns the bytes that are left of the sweep's limit.
    pub async fn read(&mut self, cluster: &Cluster, sweep: &mut Sweep, limits: ReadLimits, once: bool) -> usize {
        let mut probes = self.plan(sweep, limits);
        // Worst first, so that the budget goes to the longest backlogs.
        probes.sort_by_key(|probe| std::cmp::Reverse(probe.end.zip(probe.next()).map(|(end, next)| end.past(next))));
        let budget = Budget {
            bytes: AtomicUsize::new(limits.bytes_per_sweep),
            until: Instant::now() + cluster.settings().timeout,
            request_bytes: if once { LARGE_REQUEST_BYTES } else { SMALL_REQUEST_BYTES },
        };
        let mut by_leader: BTreeMap<Option<i32>, Vec<&mut Probe>> = BTreeMap::new();
        for probe in probes.iter_mut().filter(|probe| probe.next().is_some()) {
            by_leader.entry(sweep.topology.partitions[probe.partition].leader).or_default().push(probe);
        }
        let brokers =
            by_leader.into_iter().filter_map(|(leader, probes)| Some((cluster.broker(leader?).ok()?, probes)));
        let (topology, budget) = (&sweep.topology, &budget);
        let reading = brokers.map(|(broker, probes)| async move { read_from(&broker, topology, probes, budget).await });
        join_all(reading.collect::<Vec<_>>()).await;

        if let Some(error) = probes.iter().filter_map(|probe| probe.failure.as_ref()).find(|error| is_lasting(error)) {
            sweep.note(format!("some ages are estimates, and some lags upper bounds: {error}"), false);
        }
        self.known.reserve(probes.len());
        for probe in probes {
            let head = |search: &Search| {
                let exhausted = Some(search.clear_until) >= probe.end;
                (search.position, search.found.unwrap_or(if exhausted { Head::Nothing } else { Head::Unknown }))
            };
            sweep.logs[probe.partition].heads = probe.searches.iter().map(head).collect();
            self.known.insert(key(&sweep.topology, probe.partition), probe);
        }
        budget.bytes.load(Ordering::Relaxed)
    }

    fn plan(&mut self, sweep: &Sweep, limits: ReadLimits) -> Vec<Probe> {
        let mut positions: Vec<(usize, Offset)> = sweep
            .behind()
            .filter(|one| limits.tiered || !one.remote)
            .map(|one| (one.partition, one.position))
            .collect();
        positions.sort_unstable();
        positions.dedup();
        let mut known = std::mem::take(&mut self.known);
        let probe = |run: &[(usize, Offset)]| {
            let (partition, log) = (run[0].0, &sweep.logs[run[0].0]);
            // After a truncation, other records hold the same offsets.
            let before =
                known.remove(&key(&sweep.topology, partition)).filter(|before| before.end <= log.high_watermark);
            let before = before.unwrap_or_default();
            let search = |&(_, position): &(usize, Offset)| {
                let same = before
                    .searches
                    .binary_search_by_key(&position, |search| search.position)
                    .map(|index| before.searches[index]);
                // A record in an open transaction may yet be aborted.
                let settled = |search: &Search| search.found.is_none() || Some(search.clear_until) < before.last_stable;
                same.ok().filter(settled).unwrap_or(Search { position, clear_until: position, found: None })
            };
            let searches = run.iter().map(search).collect();
            Probe {
                searches,
                size: before.size,
                partition,
                last_stable: log.last_stable,
                end: log.high_watermark,
                failure: None,
            }
        };
        positions.chunk_by(|one, other| one.0 == other.0).map(probe).collect()
    }
}

fn key(topology: &Topology, partition: usize) -> (Text, Option<TopicId>, i32) {
    let topic = topology.topic_of(partition);
    (topic.name.clone(), topic.id.clone(), topology.partitions[partition].id)
}

/// Other failures are transient, or show elsewhere in the sweep.
fn is_lasting(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported | ErrorKind::Throttled | ErrorKind::Other)
}

async fn read_from(broker: &Broker, topology: &Topology, mut probes: Vec<&mut Probe>, budget: &Budget) {
    for _ in 0..MOST_ROUNDS {
        probes.retain(|probe| probe.next().is_some());
        if probes.is_empty() || budget.is_spent() {
            return;
        }
        let mut requests: Vec<Vec<&mut Probe>> = Vec::new();
        // For each isolation level: the request that is being filled, and its bytes.
        let mut filling = [(0, budget.request_bytes); 2];
        for probe in &mut probes {
            let (request, bytes) = &mut filling[usize::from(probe.reads_committed())];
            let size = SIZES.get(probe.size).copied().unwrap_or(budget.request_bytes);
            if *bytes + size > budget.request_bytes {
                (*request, *bytes) = (requests.len(), 0);
                requests.push(Vec::new());
            }
            *bytes += size;
            requests[*request].push(probe);
        }
        let fetches: Vec<_> = requests
            .into_iter()
            .enumerate()
            .map(|(slot, probes)| fetch_heads(broker, slot, topology, probes, budget))
            .collect();
        futures_util::stream::iter(fetches).buffered(SLOTS - 1).count().await;
    }
}

async fn fetch_heads(broker: &Broker, turn: usize, topology: &Topology, mut probes: Vec<&mut Probe>, budget: &Budget) {
    if Instant::now() >= budget.until {
        return;
    }
    let affordable = probes.iter().take_while(|probe| budget.take(probe.most_bytes())).count();
    probes.truncate(affordable);
    probes.sort_unstable_by_key(|probe| probe.partition);
    let ask =
        |probe: &&mut Probe| Some((probe.partition, Ask { offset: probe.next()?, most_bytes: probe.most_bytes() }));
    let wanted: Vec<(usize, Ask)> = probes.iter().filter_map(ask).collect();
    let Some(read_committed) = probes.first().map(|probe| probe.reads_committed()) else { return };
    let answers = fetch(broker, turn % (SLOTS - 1), topology, &wanted, budget.request_bytes, read_committed).await;
    let answers = answers.unwrap_or_else(|error| wanted.iter().map(|_| Err(error.clone())).collect());
    let mut decompressor = Decompressor::default();
    for ((probe, (_, ask)), answer) in probes.into_iter().zip(&wanted).zip(answers) {
        budget.settle(ask.most_bytes, answer.as_ref().map_or(0, |fetched| fetched.batches.len()));
        let topic = &topology.topic_of(probe.partition).name;
        let unreadable = |error| Error::new(ErrorKind::Other, format!("in topic {topic}, {error}"));
        if let Err(error) =
            answer.and_then(|fetched| probe.search(ask.offset, fetched, &mut decompressor).map_err(unreadable))
        {
            probe.failure = Some(error);
        }
    }
}

impl Budget {
    fn is_spent(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) < SIZES[0] || Instant::now() >= self.until
    }

    fn take(&self, bytes: usize) -> bool {
        self.bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes)).is_ok()
    }

    fn settle(&self, taken: usize, used: usize) {
        self.bytes
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| Some((left + taken).saturating_sub(used)))
            .ok();
    }
}

impl Probe {
    /// Where to fetch from; none when there is nothing more to find.
    fn next(&self) -> Option<Offset> {
        let open = self.searches.iter().filter(|search| search.found.is_none()).map(|search| search.clear_until).min();
        open.filter(|offset| Some(*offset) < self.end && self.failure.is_none())
    }

    /// Below the last stable offset, aborted records are passed over. From there on, nothing is decided yet.
    fn reads_committed(&self) -> bool {
        self.last_stable.is_none() || self.next() < self.last_stable
    }

    fn most_bytes(&self) -> usize {
        SIZES.get(self.size).copied().unwrap_or(SIZES[0])
    }

    fn search(
        &mut self,
        from: Offset,
        mut fetched: Fetched,
        decompressor: &mut Decompressor,
    ) -> Result<(), RecordError> {
        let mut reached = from;
        let mut largest = 0;
        for batch in Batches::new(&fetched.batches) {
            let batch = batch?;
            let is_data = fetched.aborted.classify(&batch) == BatchKind::Data;
            let in_batch = |search: &&mut Search| search.found.is_none() && search.clear_until < batch.next_offset();
            let mut open = self.searches.iter_mut().filter(in_batch).peekable();
            if is_data && open.peek().is_some() {
                for record in batch.records(decompressor)? {
                    let record = record?;
                    while let Some(search) = open.next_if(|search| search.clear_until <= record.offset) {
                        search.clear_until = record.offset;
                        search.found = Some(Head::Record { offset: Some(record.offset), at: record.timestamp });
                    }
                    if open.peek().is_none() {
                        break;
                    }
                }
            }
            open.for_each(|search| search.clear_until = batch.next_offset());
            (reached, largest) = (reached.max(batch.next_offset()), largest.max(batch.size()));
        }
        // What lies beyond the sweep's own end of the log belongs to the next sweep.
        for search in self.searches.iter_mut().filter(|search| Some(search.clear_until) >= self.end) {
            search.found = None;
        }
        if reached > from {
            // A long run of aborted records is crossed in longer strides.
            let fits = SIZES.partition_point(|size| *size < largest);
            self.size =
                if self.next() == Some(reached) { (self.size + 1).min(SIZES.len() - 1).max(fits) } else { fits };
        } else if self.size < SIZES.len() && fetched.end > Some(from) {
            self.size += 1;
        } else {
            // The partition got nothing even when it was asked for alone: the broker throttles us, or the log has changed under us.
            (self.size, self.failure) = (0, Some(Error::omitted()));
        }
        Ok(())
    }
}
