//! The life of one audited client: its session, and the way that its receipts take.

use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::Mutex;

use super::clock::SystemClock;
use super::conf::{self, Conf};
use super::host::{Host, Kafka, RawConf};
use super::producer::Producer;
use super::string;
use crate::reporter::{Outcome, Reporter, Transport};
use crate::session::Session;
use crate::settings::Settings;
use crate::unanswered::Unanswered;

pub struct Client {
    pub host: Host,
    pub session: Arc<Session<SystemClock>>,
    pub unanswered: Unanswered,
    cluster: Arc<Mutex<Cluster>>,
    first_record: Once,
    /// Until the client has started.
    transport: Mutex<Option<KafkaTransport>>,
    reporter: Mutex<Option<Reporter<SystemClock>>>,
}

impl Client {
    /// None for a client that owes no receipts.
    ///
    /// # Safety
    /// `conf` is the live configuration of a client of `host` that has not started yet.
    pub unsafe fn new(
        host: Host,
        conf: RawConf,
        is_consumer: bool,
        settings: &Settings,
    ) -> Result<Option<Self>, String> {
        let mut id = [0; 16];
        getrandom::fill(&mut id).map_err(|error| error.to_string())?;
        let setting = |name: &str| unsafe { conf::get(&host, conf, name) };
        let Some(envelope) = settings.envelope(is_consumer, id, setting) else { return Ok(None) };
        let cluster = Arc::new(Mutex::new(Cluster { host, client: None, id: String::new() }));
        let transport = KafkaTransport {
            host,
            inherited: unsafe { Conf::inherit(host, conf, settings.is_elsewhere(setting)) },
            settings: settings.receipts_producer(id, setting),
            topic: settings.receipts_topic().to_owned(),
            cluster: cluster.clone(),
            producer: None,
        };
        let session = Arc::new(Session::new(envelope, &transport.topic, SystemClock::default()));
        Ok(Some(Self {
            host,
            session,
            unanswered: Unanswered::default(),
            cluster,
            first_record: Once::new(),
            transport: Mutex::new(Some(transport)),
            reporter: Mutex::default(),
        }))
    }

    /// # Safety
    /// `kafka` has started, and lives until [`Self::close`] has returned.
    pub unsafe fn start(&self, kafka: Kafka) -> Result<(), String> {
        let Some(transport) = self.transport.lock().take() else { return Ok(()) };
        self.cluster.lock().client = Some(kafka);
        let reporter = Reporter::start(self.session.clone(), transport.topic.clone(), transport);
        *self.reporter.lock() = Some(reporter.map_err(|error| error.to_string())?);
        Ok(())
    }

    /// A client with a record knows its cluster. It may be gone before the next receipt, and does not tell as it closes.
    #[inline]
    pub fn has_a_record(&self) {
        self.first_record.call_once(|| self.cluster.lock().learn());
    }

    pub fn close(&self) {
        self.cluster.lock().client = None;
        // Which topic each was for is not known, so every topic is in doubt.
        let (count, topics) = self.unanswered.take();
        topics.iter().for_each(|topic| (0..count).for_each(|_| self.session.failed(topic)));
        let reporter = self.reporter.lock().take();
        if let Some(reporter) = reporter {
            reporter.close();
        }
    }
}

/// The cluster of the audited client, which need not be that of its receipts.
struct Cluster {
    host: Host,
    /// Only while it lives.
    client: Option<Kafka>,
    id: String,
}

// SAFETY: librdkafka's handles are tied to no thread.
unsafe impl Send for Cluster {}

impl Cluster {
    fn learn(&mut self) {
        let Some(client) = self.client.filter(|_| self.id.is_empty()) else { return };
        // SAFETY: the client lives, and the string that it gives is ours to free.
        unsafe {
            let id = (self.host.clusterid)(client, 0);
            self.id = string(id);
            (self.host.mem_free)(client, id.cast());
        }
    }
}

struct KafkaTransport {
    host: Host,
    inherited: Conf,
    settings: Vec<(String, String)>,
    topic: String,
    cluster: Arc<Mutex<Cluster>>,
    producer: Option<Producer>,
}

impl KafkaTransport {
    fn connect(&self) -> Result<Producer, String> {
        let mut conf = self.inherited.copy();
        self.settings.iter().try_for_each(|(name, value)| conf.set(name, value))?;
        Producer::open(self.host, conf, &self.topic)
    }
}

impl Transport for KafkaTransport {
    fn send(&mut self, key: &[u8], value: &[u8]) -> Outcome {
        // Tried anew for each receipt: a certificate may be there later.
        let producer = self.producer.take().map_or_else(|| self.connect(), Ok)?;
        self.producer.insert(producer).send(key, value)
    }

    fn outcomes(&mut self, patience: Duration) -> Vec<Outcome> {
        self.producer.as_ref().map_or_else(Vec::new, |producer| producer.outcomes(patience))
    }

    fn cluster_id(&mut self) -> String {
        let mut cluster = self.cluster.lock();
        cluster.learn();
        cluster.id.clone()
    }
}
