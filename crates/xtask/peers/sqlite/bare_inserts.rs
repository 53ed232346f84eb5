//! The floor under `kvouch recovery ingest`: inserts the rows of a store's decision log into a new table of the same
//! shape, and prints how many were new and the seconds that inserting took. Reading them is not timed.
//!
//! It is a program of its own because xtask, and any SQLite inside it, is built without optimisation.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rusqlite::types::Value;
use rusqlite::{Connection, TransactionBehavior, params_from_iter};

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [store, copy, batch_rows] = &args[..] else { bail!("usage: bare_inserts STORE NEW_FILE BATCH_ROWS") };
    let (store, mut copy, batch_rows) = (Connection::open(store)?, Connection::open(copy)?, batch_rows.parse()?);

    // The store sets no other pragma, so both sync at every commit.
    copy.pragma_update(None, "journal_mode", "WAL")?;
    let table: String =
        store.query_row("SELECT sql FROM sqlite_schema WHERE name = 'kvouch_decision'", [], |row| row.get(0))?;
    copy.execute_batch(&table)?;

    // The order in which they were ingested: partitions take turns.
    let mut select = store.prepare("SELECT * FROM kvouch_decision ORDER BY kafka_offset, kafka_partition")?;
    let columns = select.column_count();
    let sql = format!("INSERT INTO kvouch_decision VALUES ({}) ON CONFLICT DO NOTHING", vec!["?"; columns].join(", "));
    let mut rows = select.query_map([], |row| (0..columns).map(|column| row.get(column)).collect())?;

    let (mut inserted, mut took) = (0, Duration::ZERO);
    loop {
        let batch: Vec<Vec<Value>> = rows.by_ref().take(batch_rows).collect::<Result<_, _>>()?;
        if batch.is_empty() {
            break;
        }
        let started = Instant::now();
        inserted += insert(&mut copy, &sql, &batch)?;
        took += started.elapsed();
    }
    println!("{inserted} {}", took.as_secs_f64());
    Ok(())
}

fn insert(connection: &mut Connection, sql: &str, batch: &[Vec<Value>]) -> Result<usize> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let inserted = {
        let mut statement = transaction.prepare_cached(sql)?;
        batch.iter().map(|row| statement.execute(params_from_iter(row))).sum::<Result<usize, _>>()?
    };
    transaction.commit()?;
    Ok(inserted)
}
