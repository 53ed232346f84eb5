//! Two acts: a consumer writes wrong rows with no lag, and three commands repair them.

use std::path::Path;

use anyhow::{Context, Result};
use kvouch_testbed::{Driver, Produce, Record, Topic};
use rusqlite::Connection;
use serde_json::{Value, json};

use super::Stage;
use super::narrator::{figure, say, words};
use super::observer::{HOLDS, VIOLATION};

const INVOICES: &str = "invoices";
const GROUP: &str = "billing";
const RUN: &str = "fix-1";

/// A consumer that keeps a table of invoices. It works only when the story says so.
pub struct Billing<'a> {
    kafka: &'a Driver,
    table: Connection,
    issued: i64,
    committed: i64,
}

impl<'a> Billing<'a> {
    pub fn open(kafka: &'a Driver, folder: &Path) -> Result<Self> {
        kafka.create_topic(Topic::new(INVOICES, 1))?;
        let table = Connection::open(folder.join("billing.db"))?;
        table.execute_batch("CREATE TABLE invoices (id INTEGER PRIMARY KEY, amount NUMERIC, currency TEXT)")?;
        let mut billing = Self { kafka, table, issued: 0, committed: 0 };
        billing.issue(1000)?;
        billing.consume(false).map(|()| billing)
    }

    fn issue(&mut self, count: i64) -> Result<()> {
        let invoice = |id: i64| {
            let currency = match id % 50 {
                0..3 => "JPY",
                3..8 => "GBP",
                _ => "EUR",
            };
            let value = json!({ "id": id, "amount": 100 + id % 900, "currency": currency });
            Record { key: Some(id.to_string()), value: Some(value.to_string()), ..Record::default() }
        };
        self.issued += count;
        self.kafka.produce(Produce::to(INVOICES).records((self.issued - count..self.issued).map(invoice).collect()))
    }

    /// The bug drops invoices in yen, and takes pounds for pence.
    fn consume(&mut self, has_bug: bool) -> Result<()> {
        let (transaction, first) = (self.table.transaction()?, self.committed);
        for record in self.kafka.read(INVOICES, 0)?.into_iter().filter(|record| record.offset >= first) {
            let invoice: Value = serde_json::from_str(&record.value.context("an invoice has no value")?)?;
            let (amount, currency) = (invoice["amount"].as_f64().unwrap_or_default(), words(&invoice, "currency")?);
            let amount = if has_bug && currency == "GBP" { amount / 100.0 } else { amount };
            if !has_bug || currency != "JPY" {
                transaction
                    .execute("REPLACE INTO invoices VALUES (?, ?, ?)", (invoice["id"].as_i64(), amount, currency))?;
            }
            self.committed = record.offset + 1;
        }
        transaction.commit()?;
        self.kafka.commit(GROUP, INVOICES, &[(0, self.committed)])
    }
}

pub fn write_wrong_rows(Stage { narrator, kvouch, billing, .. }: &mut Stage<'_>) -> Result<()> {
    narrator.act("No lag, and wrong rows")?;
    say("Meanwhile, a new version of the billing consumer has gone out. It reads 500 invoices and commits them all.");
    billing.issue(500)?;
    billing.consume(true)?;
    kvouch.show(&format!("kvouch lag --group {GROUP}"), HOLDS)?;
    let table = kvouch.until("the server finds wrong rows", "tables", |table| table["verdict"] == "different")?;
    say(&format!(
        "Its lag is zero. But the server has looked up each new invoice's row, and pages for {}.",
        words(&table, "reason")?
    ));
    kvouch.show(&format!("kvouch reconcile {INVOICES}"), VIOLATION)?;
    kvouch.link_table(INVOICES);
    Ok(())
}

pub fn repair(Stage { narrator, kvouch, billing, .. }: &mut Stage<'_>) -> Result<()> {
    narrator.act("Three commands repair them")?;
    say(
        "We roll the consumer back. It needs no other change: kvouch sends it only the records that mend a row, and looks at the table.",
    );
    kvouch.show(&format!("kvouch recovery start --from-check {INVOICES} --id {RUN} --reason 'bad deploy'"), HOLDS)?;
    kvouch.show(&format!("kvouch recovery replay {RUN} --execute"), HOLDS)?;
    billing.consume(false)?;
    kvouch.show(&format!("kvouch recovery close {RUN} --evidence {RUN}.json"), HOLDS)?;
    let status = kvouch.until("the server has the run as proven", &format!("recoveries/{RUN}"), |status| {
        status["verdict"] == "proven"
    })?;
    kvouch.until("the server finds every row right", "tables", |table| table["verdict"] == "equal")?;
    say(&format!(
        "All {} rows are right, and the evidence shows them before and after.",
        figure(&status, "/outcomes/observed")?
    ));
    kvouch.link_table(INVOICES);
    Ok(())
}
