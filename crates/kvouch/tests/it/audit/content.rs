//! What is in the records: checksums of values, and event ids.

use anyhow::Result;
use kvouch_testbed::{Produce, Record};

use super::pipeline::{Pipeline, application, finish, wrapped, write};
use super::report::span;
use crate::harness::{HOLDS, VIOLATION};

#[test]
fn content_is_checked_only_if_every_client_has_the_wrappers() -> Result<()> {
    let pipeline = Pipeline::new("audit-wrapped")?;
    let record = |value: Option<&str>| Record { value: value.map(String::from), ..Record::default() };
    let odd = [None, Some(""), Some("größer")].map(record);
    write(application(), &wrapped(pipeline.producer()), pipeline.records(50).keys(3))?;
    write(application(), &wrapped(pipeline.producer()), Produce::to(pipeline.name).records(odd.into()))?;
    finish(pipeline.join(&wrapped(pipeline.consumer("wrapped").with("max.poll.records", 20)))?, 53)?;
    let audit = pipeline.audit("")?;
    assert_eq!(audit.expect(HOLDS, &[]).summary["content_checked"], true);
    assert!(!audit.cannot_know("values"));

    pipeline.write(pipeline.records(5))?;
    pipeline.read("bare", 5)?;
    let audit = pipeline.audit("")?;
    assert_eq!(audit.expect(HOLDS, &[]).summary["content_checked"], false);
    assert!(audit.cannot_know("values"));
    Ok(())
}

#[test]
fn an_event_that_is_in_the_log_twice_is_found_by_its_id() -> Result<()> {
    let pipeline = Pipeline::new("audit-twice")?;
    let event = |(attempt, id)| Record {
        value: Some(format!(r#"{{"id":"secret-{id}","attempt":{attempt}}}"#)),
        ..Record::default()
    };
    let events = [1, 2, 3, 4, 2, 5].into_iter().enumerate().map(event).collect();
    let sent = pipeline.write(Produce::to(pipeline.name).records(events))?;
    pipeline.read("reader", 6)?;

    pipeline.audit("")?.expect(HOLDS, &[]);
    pipeline.audit("--event-id value:/id")?.expect(VIOLATION, &[&format!("duplicated {}", span(&sent[4..5]))]);
    Ok(())
}
