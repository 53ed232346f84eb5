//! All that a config says of a server's work.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use kvouch_core::{Text, checkpoint};
use kvouch_store::{Duty, StoreError};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::cache::JobId;
use super::context::Context;
use super::discovery::JobFinder;
use super::job::Job;
use super::job_state::JobState;
use super::snapshot::{AnySnapshot, Snapshot};
use super::task::{Order, TaskLinks};
use crate::notify::Receiver;
use crate::scan::Connection;
use crate::scan::remote::LAYOUT;

pub struct Plan {
    pub jobs: Vec<JobSpec>,
    pub finders: Vec<Arc<dyn JobFinder>>,
    /// Finds the job to which a cluster's stored checkpoint belongs, so that one that has left the config can be closed.
    pub owner_of: fn(&Text, &str) -> Option<JobSpec>,
    /// By name, the clusters that jobs scan. Sweeps have other connections, so that a scan delays none.
    pub connections: BTreeMap<Text, Connection>,
    /// The cluster and topic of each audit's receipts.
    pub receipts_topics: BTreeSet<(Text, Text)>,
    pub receivers: Vec<Receiver>,
    pub poll_interval: Duration,
    /// How long history and reports are kept.
    pub retention: Duration,
}

impl Plan {
    /// A hash of what is watched, under which SLAs, and who is notified.
    pub fn fingerprint(&self) -> u32 {
        // A sweep's settings say which groups and topics are watched, and under which SLAs.
        let describe = |spec: JobSpec| match spec.id.duty {
            Duty::Sweep(_) if spec.id.part == 0 => format!("{} {}\n", spec.id.duty, spec.fingerprint),
            duty => format!("{duty}\n"),
        };
        let duties = self.jobs.iter().cloned().chain(self.finders.iter().map(|finder| finder.stand_in())).map(describe);
        let receivers = self.receivers.iter().map(|one| format!("{} {} {:?}\n", one.name, one.fingerprint, one.route));
        let lines: BTreeSet<String> = duties.chain(receivers).collect();
        xxh3_64(String::from_iter(lines).as_bytes()) as u32
    }
}

type Settings = Arc<dyn Any + Send + Sync>;
/// A snapshot that another instance has published, and when that was taken.
type Published<'a> = Option<(&'a [u8], Instant)>;

/// A job and its settings, with its type erased.
#[derive(Clone)]
pub struct JobSpec {
    pub(super) id: JobId,
    /// None for a job that has left the config.
    pub(super) settings: Option<Settings>,
    pub(super) fingerprint: String,
    pub(super) run: fn(TaskLinks) -> BoxFuture<'static, Result<(), StoreError>>,
    snapshot: fn(&JobSpec, &Context, Published<'_>) -> Option<Arc<dyn AnySnapshot>>,
}

impl JobSpec {
    pub fn new<J: Job>(cluster: Text, topic: Text, settings: J::Settings) -> Self {
        let fingerprint = format!("{settings:?}");
        Self { settings: Some(Arc::new(settings)), fingerprint, ..Self::without_settings::<J>(cluster, topic) }
    }

    /// The job of this type that has stored a checkpoint under this key, if any could have.
    pub fn owning<J: Job>(cluster: &Text, key: &str) -> Option<Self> {
        let topic = J::KEY_PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix))?;
        Some(Self::without_settings::<J>(cluster.clone(), topic.into()))
    }

    fn without_settings<J: Job>(cluster: Text, topic: Text) -> Self {
        let run = |links| -> BoxFuture<'static, _> { Box::pin(JobState::<J>::run(links)) };
        Self { id: J::id(cluster, topic), settings: None, fingerprint: String::new(), run, snapshot: snapshot::<J> }
    }

    /// `forgets` says whether a job that has left the config also loses its checkpoints.
    pub(super) fn order(&self, forgets: bool) -> Order {
        match self.settings.clone() {
            Some(settings) => Order::Run { settings, fingerprint: self.fingerprint.clone() },
            None => Order::Retire { forgets },
        }
    }

    /// Reads another instance's snapshot of this job. Without one, gives the placeholder.
    pub(super) fn snapshot(&self, context: &Context, published: Published<'_>) -> Option<Arc<dyn AnySnapshot>> {
        (self.snapshot)(self, context, published)
    }
}

fn snapshot<J: Job>(spec: &JobSpec, context: &Context, published: Published<'_>) -> Option<Arc<dyn AnySnapshot>> {
    let (taken, mut unreadable) = (published.map(|(_, taken)| taken), None);
    if let Some((bytes, _)) = published {
        unreadable = Some(match checkpoint::read::<String>(bytes) {
            Ok(layout) if layout != LAYOUT => format!("it is watched by kvouch {layout}, and this is {LAYOUT}"),
            _ => match checkpoint::read::<(String, Snapshot<J::Report>)>(bytes) {
                Ok((_, snapshot)) => return Some(Arc::new(Snapshot { taken, ..snapshot })),
                Err(error) => format!("another instance's snapshot can't be read: {error}"),
            },
        });
    }
    let now = context.options.clock.clone().now();
    let report = J::new(&spec.id, now).placeholder(spec.settings.as_ref()?.downcast_ref()?, now, unreadable)?;
    Some(Arc::new(Snapshot::new(report, context.poll_interval(), taken)))
}
