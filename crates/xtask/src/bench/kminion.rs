//! KMinion, the fastest peer: an exporter that sweeps the cluster when it is scraped.

use std::fs::File;
use std::net::TcpStream;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kvouch_testbed::{Cluster, Port, Process, wait_until};

use super::measure::{Cost, cpu_seconds_of, peak_mib_of};

/// Long enough that KMinion answers from Kafka and not from its cache, and has collected its garbage.
const REST: Duration = Duration::from_secs(2);

pub struct KMinion {
    process: Process,
    port: Port,
}

impl KMinion {
    /// `None` if it is not on the PATH.
    pub fn start(cluster: &Cluster) -> Result<Option<Self>> {
        let Ok(program) = which::which("kminion") else {
            eprintln!("kminion is not on the PATH, so it is left out");
            return Ok(None);
        };
        let port = Port::reserve()?;
        let log = cluster.scratch().path().join("kminion.log");
        let output = File::create(&log)?;
        let mut process = cluster.scratch().spawn(
            Command::new(program)
                .env("KAFKA_BROKERS", cluster.bootstrap())
                .env("EXPORTER_HOST", port.address().ip().to_string())
                .env("EXPORTER_PORT", port.address().port().to_string())
                // kvouch does not describe log directories, so KMinion is spared that too.
                .env("MINION_LOGDIRS_ENABLED", "false")
                .stdout(output.try_clone()?)
                .stderr(output),
        )?;
        wait_until("KMinion listens", || {
            ensure!(process.ended()?.is_none(), "KMinion ended:\n{}", std::fs::read_to_string(&log)?);
            Ok(TcpStream::connect(port.address()).is_ok())
        })?;
        Ok(Some(Self { process, port }))
    }

    /// One scrape: its cost, and the metrics.
    pub fn scrape(&self) -> Result<(Cost, String)> {
        sleep(REST);
        let client = ureq::Agent::config_builder().proxy(None).build().new_agent();
        let pid = self.process.id();
        let cpu_before = cpu_seconds_of(pid);
        let started = Instant::now();
        let mut response = client.get(format!("http://{}/metrics", self.port.address())).call()?;
        let metrics = response.body_mut().with_config().limit(u64::MAX).read_to_vec()?;
        let cost = Cost {
            seconds: started.elapsed().as_secs_f64(),
            cpu_seconds: cpu_seconds_of(pid).zip(cpu_before).map(|(after, before)| after - before),
            peak_mib: peak_mib_of(pid),
        };
        Ok((cost, String::from_utf8(metrics)?))
    }
}
