//! Two tables in PostgreSQL that agree on all but a few keys, and the two ways to find those.

use anyhow::{Context, Result, ensure};
use kvouch_testbed::Postgres;
use serde_json::{Value, json};

use super::measure::Cost;

const JOIN: &str = "\
    SELECT COUNT(*) FILTER (WHERE l.sku IS NOT NULL AND s.sku IS NOT NULL), COUNT(*) FILTER (WHERE s.sku IS NULL), \
        COUNT(*) FILTER (WHERE l.sku IS NULL), EXTRACT(EPOCH FROM clock_timestamp() - statement_timestamp()) \
    FROM ledger l FULL OUTER JOIN shop s ON s.sku = l.sku \
    WHERE l.sku IS NULL OR s.sku IS NULL OR l.on_hand IS DISTINCT FROM s.on_hand OR l.worth IS DISTINCT FROM s.worth";

pub struct Tables {
    postgres: Postgres,
    /// The numbers of the keys with each kind of mismatch, in the order of the join's columns.
    planted: [(&'static str, Vec<u64>); 3],
    /// On either side.
    keys: u64,
}

fn sku(number: u64) -> String {
    format!("sku-{number:010}")
}

impl Tables {
    /// The ledger has this many rows.
    pub fn fill(rows: u64) -> Result<Self> {
        let (different, missing, unexpected) = (vec![1, rows / 2, rows], vec![rows / 4, rows - 1], rows + 1);
        let listed = |numbers: &[u64]| numbers.iter().map(|n| format!("'{}'", sku(*n))).collect::<Vec<_>>().join(", ");
        let postgres = Postgres::start()?;
        let steps = [
            format!(
                "CREATE TABLE ledger AS SELECT 'sku-' || lpad(n::text, 10, '0') AS sku, n % 1000 AS on_hand, \
                 (n % 99991 * 0.01)::numeric(12, 2) AS worth FROM generate_series(1, {rows}::bigint) AS n"
            ),
            // In another order, so that neither contender gets two sorted sides for nothing.
            format!(
                "CREATE TABLE shop AS SELECT * FROM ledger WHERE sku NOT IN ({}) ORDER BY hashtext(sku)",
                listed(&missing)
            ),
            format!("UPDATE shop SET worth = worth + 0.01 WHERE sku IN ({})", listed(&different)),
            format!("INSERT INTO shop VALUES ('{}', 1, 1)", sku(unexpected)),
            "ALTER TABLE ledger ADD PRIMARY KEY (sku)".into(),
            "ALTER TABLE shop ADD PRIMARY KEY (sku)".into(),
            "VACUUM ANALYZE".into(),
            "CHECKPOINT".into(),
        ];
        steps.iter().try_for_each(|sql| postgres.sql(sql).map(drop))?;
        let planted = [("different", different), ("missing", missing), ("unexpected", vec![unexpected])];
        Ok(Self { postgres, planted, keys: rows + 1 })
    }

    pub fn url(&self) -> String {
        self.postgres.url()
    }

    /// The planted keys are named exceptions, so the verdict counts them and fails on any other.
    pub fn check(&self, database: &str) -> Value {
        let side = |table| json!({ "database": database, "query": format!("SELECT sku, on_hand, worth FROM {table} WHERE :recovery_run_id <> ''") });
        let exceptions: Vec<_> = self
            .planted
            .iter()
            .flat_map(|(kind, numbers)| numbers.iter().map(move |n| json!({ "name": kind, "key": [sku(*n)] })))
            .collect();
        json!({ "key": ["sku"], "expected": side("ledger"), "actual": side("shop"), "exceptions": exceptions })
    }

    /// Fails unless a verdict's report on that check has found what was planted.
    pub fn confirm(&self, report: &Value) -> Result<()> {
        let planted: Value = self.planted.iter().map(|(kind, numbers)| (*kind, numbers.len())).collect();
        ensure!(
            report["compared"] == self.keys && report["mismatches"] == 0 && report["excepted"] == planted,
            "it should have found {planted} among {} keys: {report}",
            self.keys
        );
        Ok(())
    }

    /// By the server's own clock, which leaves out starting `psql` and connecting.
    pub fn join_inside(&self) -> Result<Cost> {
        let printed = self.postgres.sql(JOIN)?;
        let (found, seconds) = printed.trim().rsplit_once('|').context("the join gave no row")?;
        let planted = self.planted.each_ref().map(|(_, numbers)| numbers.len().to_string()).join("|");
        ensure!(found == planted, "it found {found} mismatches, not {planted}");
        Ok(Cost { seconds: seconds.parse()?, cpu_seconds: None, peak_mib: None })
    }
}
