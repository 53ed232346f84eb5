//! The benchmark of `kvouch reconcile`: against a join by hand, reladiff, and merely reading the table.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::Args;
use kvouch_testbed::prerequisites::{KCAT, PYTHON};
use kvouch_testbed::{Cluster, Postgres, Topic};
use serde_json::Value;

use super::Options;
use super::measure::{Cost, measure};
use super::race::Target::{AtLeast, AtMost};
use super::race::{self, Contender, Scorecard};
use crate::workspace;

const RECORDS: f64 = 3_000_000.0;
const PARTITIONS: usize = 8;
/// One row in this many is missing, and another is altered.
const DAMAGED: u64 = 2000;
const RELADIFF: [&str; 2] = ["reladiff==0.6.0", "psycopg2-binary==2.9.13"];
/// By default librdkafka stops fetching for a second whenever its queue is full.
const KCAT_READS: &str =
    "-X queued.min.messages=10000000 -X queued.max.messages.kbytes=2097151 -X fetch.wait.max.ms=10";
/// With these, `COPY` takes each line as it is.
pub(super) const LINES: &str = r"(FORMAT csv, QUOTE e'\x01', DELIMITER e'\x02')";

#[derive(Debug, Args)]
pub struct Setup {
    /// Build nothing: take `kvouch` from this folder, such as target/release
    #[arg(long, value_name = "FOLDER")]
    built: Option<PathBuf>,
    /// Leave out the join by hand and reladiff, which are slow
    #[arg(long)]
    alone: bool,
}

struct Shop {
    cluster: Cluster,
    postgres: Postgres,
    records: u64,
}

pub fn run(options: &Options, setup: &Setup) -> Result<()> {
    let records = ((RECORDS * options.scale) as u64).max(1).next_multiple_of(DAMAGED);
    let kvouch =
        setup.built.as_ref().map_or_else(|| workspace::build_kvouch("release"), |folder| Ok(folder.join("kvouch")))?;
    eprintln!("Starting Kafka and PostgreSQL, and filling them with {records} records");
    let shop = Shop::fill(records)?;
    if options.keep {
        println!("{}\n{}", shop.cluster.bootstrap(), shop.postgres.url());
        crate::hold_until_interrupted();
    }
    let mut contenders = vec![
        Contender::new("kvouch reconcile", || shop.reconcile(&kvouch, "invoices")),
        Contender::new("The same, with as many records again on one key", || shop.reconcile(&kvouch, "skewed")),
        Contender::new("COPY of the table, discarded", || Ok(shop.timed(&[r"\copy invoices TO '/dev/null'"])?.0)),
    ];
    contenders.extend((!setup.alone).then(|| Contender::new("kcat into COPY, and a join", || shop.join_by_hand())));
    let mut standings = race::run_after(1, contenders, options.runs)?;
    if !setup.alone {
        standings.extend(race::run_after(
            0,
            vec![Contender::new("reladiff, between two tables, once", || shop.reladiff())],
            1,
        )?);
    }
    let [own, skewed, floor, peers @ ..] = &standings[..] else { bail!("a contender has no standing") };

    println!("{records} records on {PARTITIONS} partitions; medians of {} runs:\n", options.runs);
    race::print(&standings);
    println!();
    let mut scorecard = Scorecard::default();
    for peer in peers {
        scorecard.add(
            &format!("Speed against {}", peer.name),
            Some(peer.cost.seconds / own.cost.seconds),
            "x",
            AtLeast(5.0),
        );
    }
    scorecard.add("Time against reading the table", Some(own.cost.seconds / floor.cost.seconds), "x", AtMost(2.0));
    scorecard.add("Peak memory", own.cost.peak_mib, " MiB", AtMost(256.0));
    scorecard.add("Peak memory under skew", skewed.cost.peak_mib, " MiB", AtMost(256.0));
    scorecard.print();
    Ok(())
}

impl Shop {
    fn fill(records: u64) -> Result<Self> {
        KCAT.ensure()?;
        let (cluster, mut postgres) = (Cluster::builder().full_speed("1g").start()?, Postgres::start()?);
        for setting in ["shared_buffers = '2GB'", "work_mem = '256MB'", "autovacuum = off"] {
            postgres.sql(&format!("ALTER SYSTEM SET {setting}"))?;
        }
        postgres.stop()?;
        postgres.resume()?;
        postgres.sql(&format!(
            "CREATE VIEW truth AS SELECT n::bigint AS id, 'customer-' || n % 99991 AS customer,
                 (n::bigint * 7919 % 1000000 / 100.0)::numeric(12, 2) AS amount, (ARRAY['EUR', 'USD', 'GBP'])[n % 3 + 1] AS currency,
                 (ARRAY['open', 'paid', 'refunded', 'overdue'])[n % 4 + 1] AS status,
                 timestamptz '2026-01-01Z' + n * interval '1.001 s' AS issued_at
             FROM generate_series(1, {records}) AS n;
             CREATE UNLOGGED TABLE invoices AS SELECT * FROM truth WHERE id % {DAMAGED} <> 0;
             UPDATE invoices SET amount = amount + 1 WHERE id % {DAMAGED} = 7;
             ALTER TABLE invoices ADD PRIMARY KEY (id)"
        ))?;
        postgres.sql("VACUUM ANALYZE invoices")?;
        let (driver, kcat) =
            (cluster.driver(), format!("kcat -P -b {} -z lz4 -K @ -X linger.ms=50", cluster.bootstrap()));
        let lines = "SELECT id || '@' || to_json(truth) FROM truth";
        let one_key = format!(
            "{lines} UNION ALL SELECT line FROM ({lines} LIMIT 1) AS first (line), generate_series(1, {records})"
        );
        for (topic, query) in [("invoices", lines), ("skewed", &one_key)] {
            driver.create_topic(Topic::new(topic, PARTITIONS))?;
            postgres.sql(&format!(r"\copy ({query}) TO PROGRAM '{kcat} -t {topic}' {LINES}"))?;
            let ends = driver.offsets(topic)?.into_iter().map(|log| log.high_watermark);
            driver.commit("billing", topic, &Vec::from_iter((0..).zip(ends)))?;
        }
        Ok(Self { cluster, postgres, records })
    }

    fn reconcile(&self, kvouch: &Path, topic: &str) -> Result<Cost> {
        // Its exit code of 1 means that it has found the damage.
        let mut command = Command::new("sh");
        command.current_dir(self.cluster.scratch().path()).args(["-c", r#""$@"; [ $? = 1 ]"#, "sh"]).arg(kvouch);
        command.args([
            "reconcile",
            "-b",
            &self.cluster.bootstrap(),
            "-t",
            topic,
            "-g",
            "billing",
            "--table",
            "invoices",
        ]);
        let (cost, printed) =
            measure(self.cluster.scratch(), command.args(["--database", &self.postgres.url(), "-o", "json"]))?;
        let summary: Value = serde_json::from_str(printed.lines().last().unwrap_or_default())?;
        let each = self.records / DAMAGED;
        ensure!(
            summary["missing"] == each
                && summary["different"] == each
                && summary["matching"] == self.records - 2 * each,
            "{summary}"
        );
        Ok(cost)
    }

    /// Returns what the last statement has printed.
    fn timed(&self, statements: &[&str]) -> Result<(Cost, String)> {
        let began = Instant::now();
        let printed = statements.iter().try_fold(String::new(), |_, sql| self.postgres.sql(sql))?;
        Ok((Cost { seconds: began.elapsed().as_secs_f64(), cpu_seconds: None, peak_mib: None }, printed))
    }

    fn join_by_hand(&self) -> Result<Cost> {
        let kcat =
            format!(r#"kcat -C -q -e -b {} -t invoices {KCAT_READS} -f "%k\t%o\t%s\n""#, self.cluster.bootstrap());
        let (cost, printed) = self.timed(&[
            "CREATE UNLOGGED TABLE staged (key bigint, position bigint, value jsonb)",
            &format!(r"\copy staged FROM PROGRAM '{kcat}'"),
            "SELECT count(*) FROM (SELECT DISTINCT ON (key) key, value FROM staged ORDER BY key, position DESC) AS latest
             FULL JOIN invoices ON id = key
             WHERE (customer, amount, currency, status, issued_at) IS DISTINCT FROM (value->>'customer',
                 (value->>'amount')::numeric, value->>'currency', value->>'status', (value->>'issued_at')::timestamptz)",
        ])?;
        ensure!(printed.trim().parse() == Ok(2 * self.records / DAMAGED), "the join has found {printed}");
        self.postgres.sql("DROP TABLE staged").map(|_| cost)
    }

    /// It reads no topic, so it is given the records as a table, and loading that is not timed.
    fn reladiff(&self) -> Result<Cost> {
        PYTHON.ensure()?;
        let (scratch, url) = (self.cluster.scratch(), self.postgres.url().replace("postgres://", "postgresql://"));
        let folder = scratch.path().join("reladiff");
        workspace::run(Command::new("python3").args(["-m", "venv"]).arg(&folder))?;
        workspace::run(Command::new(folder.join("bin/pip")).args(["install", "--quiet"]).args(RELADIFF))?;
        self.postgres
            .sql("CREATE UNLOGGED TABLE expected AS TABLE truth; ALTER TABLE expected ADD PRIMARY KEY (id)")?;
        self.postgres.sql("VACUUM ANALYZE expected")?;
        let mut command = Command::new(folder.join("bin/reladiff"));
        command.args([&url, "expected", &url, "invoices", "-k", "id", "-c", "%", "-a", "hashdiff", "-j", "2"]);
        let (cost, printed) = measure(scratch, &command)?;
        // An altered row is printed for each side.
        ensure!(
            printed.lines().count() as u64 == 3 * self.records / DAMAGED,
            "reladiff has printed {} lines",
            printed.lines().count()
        );
        Ok(cost)
    }
}
