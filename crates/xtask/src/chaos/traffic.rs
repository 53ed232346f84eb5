//! Java clients that write and read all the while, and lose records when told to. What they saw is the truth.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, ScopedJoinHandle, sleep};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow};
use kvouch_testbed::{Application, Produce, Record, Settings, wait_until};
use serde_json::{Value, json};

use super::instance::agent;
use super::world::{ABANDONED, AUDITED, COHORT, MIRRORED, RUN, World};

const PACE: Duration = Duration::from_millis(800);
const BATCH: usize = 8;
/// The places in a batch that a plant leaves out.
const LEFT_OUT: std::ops::Range<usize> = 2..5;

pub struct Traffic {
    bootstrap: String,
    /// Each with its authorization.
    decision_urls: Vec<(String, String)>,
    plants: AtomicUsize,
    is_over: AtomicBool,
}

/// Of one topic.
#[derive(Debug, Default)]
pub struct Flow {
    pub written: u64,
    /// Deliveries or copies.
    pub arrived: u64,
    /// The offsets that had none.
    pub lost: BTreeSet<i64>,
}

pub struct Truth {
    pub audits: BTreeMap<&'static str, Flow>,
    pub mirror: Flow,
    /// The offsets whose decisions a server has acknowledged.
    pub decided: BTreeSet<u64>,
}

impl Traffic {
    pub fn new(world: &World<'_>) -> Result<Self> {
        let brokers: Vec<_> = (1..=3).map(|id| world.cluster.node(id).address().to_string()).collect();
        let decision_urls = world
            .instances
            .iter()
            .map(|one| Ok((one.url("/api/v1/decisions"), one.authorization()?)))
            .collect::<Result<_>>()?;
        Ok(Self { bootstrap: brokers.join(","), decision_urls, plants: 0.into(), is_over: false.into() })
    }

    /// The audited topics and the mirror take turns.
    pub fn plant(&self) {
        self.plants.fetch_add(1, SeqCst);
    }

    pub fn during(&self, application: &Application, faults: impl FnOnce() -> Result<()>) -> Result<Truth> {
        fn result<T>(thread: ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
            thread.join().map_err(|_| anyhow!("a client's thread panicked"))?
        }
        thread::scope(|scope| {
            let audit = |(turn, topic)| (topic, scope.spawn(move || self.pipeline(application, topic, turn)));
            let audits: Vec<_> = AUDITED.into_iter().enumerate().map(audit).collect();
            let (mirror, decided) = (scope.spawn(|| self.mirror(application)), scope.spawn(|| Ok(self.decide())));
            let backlog = scope.spawn(|| self.backlog(application));
            let inflicted = faults();
            self.is_over.store(true, SeqCst);
            inflicted.and(result(backlog))?;
            let audits = audits.into_iter().map(|(topic, flow)| Ok((topic, result(flow)?))).collect::<Result<_>>()?;
            Ok(Truth { audits, mirror: result(mirror)?, decided: result(decided)? })
        })
    }

    /// For each batch, whether to lose records of it. It ends once the faults have, and all plants are made.
    fn batches(&self, turn: usize) -> impl Iterator<Item = bool> {
        let mut next = turn;
        std::iter::from_fn(move || {
            sleep(PACE);
            let (is_over, is_due) = (self.is_over.load(SeqCst), next < self.plants.load(SeqCst));
            next += usize::from(is_due) * (AUDITED.len() + 1);
            (is_due || !is_over).then_some(is_due)
        })
    }

    fn settings(&self) -> Settings {
        Settings::default().with("bootstrap.servers", &self.bootstrap)
    }

    fn pipeline(&self, application: &Application, topic: &str, turn: usize) -> Result<Flow> {
        let audited = |role: &str| {
            let interceptor = format!("kvouch.audit.Audit{role}Interceptor");
            self.settings().with("interceptor.classes", interceptor).with("kvouch.interval.ms", 3000)
        };
        let producer = application.producer(&audited("Producer"))?;
        let consumer = application.consumer(topic, &audited("Consumer").with("group.id", topic))?;
        let mut flow = Flow::default();
        for loses in self.batches(turn) {
            let sent = producer.send(Produce::to(topic).count(BATCH as u64))?;
            flow.written += sent.len() as u64;
            flow.lost.extend(sent.iter().map(|record| record.offset));
            // After a rebalance it may be given records again, also those that it has skipped.
            let mut read_to = |place: usize| loop {
                let got = consumer.take(1)?[0].offset;
                flow.arrived += 1;
                flow.lost.remove(&got);
                if got >= sent[place].offset {
                    return anyhow::Ok(());
                }
            };
            if loses {
                read_to(LEFT_OUT.start - 1)?;
                consumer.seek(0, sent[LEFT_OUT.end].offset)?;
            }
            read_to(BATCH - 1)?;
            consumer.commit().unwrap_or_else(|error| eprintln!("{topic} did not commit: {error}"));
        }
        wait_until("the last commit is taken", || Ok(consumer.commit().is_ok()))?;
        consumer.close().and_then(|()| producer.close()).map(|()| flow)
    }

    fn mirror(&self, application: &Application) -> Result<Flow> {
        let (producer, mut flow) = (application.producer(&self.settings())?, Flow::default());
        for loses in self.batches(AUDITED.len()) {
            let timestamp_ms = Some(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as i64);
            let record = |place: u64| Record { value: Some(place.to_string()), timestamp_ms, ..Record::default() };
            let mut records: Vec<_> = (flow.written..).take(BATCH).map(record).collect();
            let sent = producer.send(Produce::to(MIRRORED[0]).records(records.clone()))?;
            if loses {
                records.drain(LEFT_OUT);
                flow.lost.extend(sent[LEFT_OUT].iter().map(|record| record.offset));
            }
            flow.arrived += producer.send(Produce::to(MIRRORED[1]).records(records))?.len() as u64;
            flow.written += sent.len() as u64;
        }
        producer.close().map(|()| flow)
    }

    /// During the first fault, gives the group that has stopped a record that is long overdue on each of its topics.
    fn backlog(&self, application: &Application) -> Result<()> {
        let producer = application.producer(&self.settings())?;
        self.batches(0).find(|is_due| *is_due);
        let written_at = SystemTime::now() - Duration::from_secs(2 * 86_400);
        for topic in ABANDONED {
            producer.send(Produce::to(topic).count(1).timestamps(written_at, Duration::ZERO))?;
        }
        producer.close()
    }

    /// One that is not acknowledged is not sent again, so a server's word is all that stands behind the others.
    fn decide(&self) -> BTreeSet<u64> {
        let is_acknowledged = |(offset, (url, authorization)): &(u64, &(String, String))| {
            sleep(PACE / 4);
            let decision = json!({ "recoveryRunId": RUN, "partition": 0, "offset": offset, "outcome": "APPLIED" });
            let request = agent().post(url).header("Authorization", authorization);
            let answer = request.send(decision.to_string()).and_then(|mut one| one.body_mut().read_to_vec());
            answer.is_ok_and(|body| serde_json::from_slice::<Value>(&body).is_ok_and(|ingest| ingest["accepted"] == 1))
        };
        let all = (0..COHORT).zip(self.decision_urls.iter().cycle()).take_while(|_| !self.is_over.load(SeqCst));
        all.filter(is_acknowledged).map(|(offset, _)| offset).collect()
    }
}
