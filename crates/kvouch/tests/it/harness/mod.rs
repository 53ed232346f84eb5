//! What the tests share: a broker, a corner of it for each test, and ways to run kvouch and read its answer.

mod copies;
mod files;
mod mirror_maker;
mod report;
mod run;
mod watch;

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use kvouch_testbed::{Cluster, Consume, Driver, Produce, Topic, wait_until};

pub use self::copies::{Copies, Diff, brief, diff, now_ms};
pub use self::files::{Files, backtest, in_repository, stuck_recording};
pub use self::mirror_maker::start_mirror_maker;
pub use self::report::{Lag, gaps};
pub use self::run::{Run, STATE_HOME, kvouch, lag, lag_command, lag_table, run};
pub use self::watch::Watch;

pub const HOLDS: i32 = 0;
pub const VIOLATION: i32 = 1;
pub const BAD_USAGE: i32 = 2;
pub const INCONCLUSIVE: i32 = 3;
pub const COULD_NOT_RUN: i32 = 4;

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);

/// The broker for every test that neither breaks it nor looks at all of it.
pub fn shared() -> &'static Cluster {
    static CLUSTER: LazyLock<Result<Cluster>> = LazyLock::new(|| Cluster::builder().start());
    CLUSTER.as_ref().unwrap_or_else(|error| panic!("Kafka did not start: {error:#}"))
}

/// A topic and a group on the shared broker. Both bear a name that no other test uses.
pub struct Scene {
    pub name: &'static str,
    pub kafka: &'static Driver,
}

impl Scene {
    pub fn new(name: &'static str, partitions: usize) -> Result<Self> {
        Self::configured(name, partitions, &[])
    }

    pub fn configured(name: &'static str, partitions: usize, configs: &[(&str, &str)]) -> Result<Self> {
        let kafka = shared().driver();
        let topic = configs.iter().fold(Topic::new(name, partitions), |topic, (key, value)| topic.config(key, value));
        kafka.create_topic(topic)?;
        Ok(Self { name, kafka })
    }

    /// One partition of fresh records, and a commit in it.
    pub fn backlog(name: &'static str, records: u64, committed: i64) -> Result<Self> {
        let scene = Self::new(name, 1)?;
        scene.produce(records)?;
        scene.commit(&[(0, committed)])?;
        Ok(scene)
    }

    pub fn records(&self, count: u64) -> Produce {
        Produce::to(self.name).count(count)
    }

    pub fn produce(&self, count: u64) -> Result<()> {
        self.kafka.produce(self.records(count))
    }

    pub fn commit(&self, offsets: &[(i32, i64)]) -> Result<()> {
        self.kafka.commit(self.name, self.name, offsets)
    }

    pub fn consumer(&self) -> Consume {
        Consume::new(self.name, self.name)
    }

    /// Waits until the group's commits add up to at least `total`.
    pub fn wait_for_commits(&self, total: i64) -> Result<()> {
        wait_until(&format!("{} has committed {total}", self.name), || Ok(self.kafka.committed(self.name)? >= total))
    }

    /// `kvouch lag` for this group alone.
    pub fn lag(&self, flags: &str) -> Result<Run> {
        lag(shared().bootstrap(), &format!("--group {} {flags}", self.name))
    }

    pub fn watch(&self, flags: &str) -> Result<Watch> {
        Watch::start(shared().bootstrap(), &format!("--group {} {flags}", self.name))
    }
}
