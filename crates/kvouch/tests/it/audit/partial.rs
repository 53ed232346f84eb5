//! Receipts from one side only, from nobody, and among garbage.

use anyhow::Result;
use kvouch_testbed::{Produce, Record};

use super::pipeline::Pipeline;
use crate::harness::{HOLDS, INCONCLUSIVE};

#[test]
fn producers_receipts_alone_show_delivery_to_the_log() -> Result<()> {
    let pipeline = Pipeline::new("audit-producers")?;
    pipeline.write(pipeline.records(12))?;

    let audit = pipeline.audit("")?;
    assert_eq!(audit.expect(HOLDS, &[]).totals(), [Some(12), Some(12), None]);
    assert!(audit.cannot_know("consumer") && !audit.cannot_know("producer"));
    assert!(audit.windows.iter().all(|window| window["group_id"].is_null() && window["consumed"].is_null()));
    Ok(())
}

#[test]
fn no_receipts_are_inconclusive_and_consumers_alone_show_delivery_from_the_log() -> Result<()> {
    let pipeline = Pipeline::new("audit-consumers")?;
    pipeline.kafka.produce(pipeline.records(12))?;
    pipeline.audit("")?.expect(INCONCLUSIVE, &["unknown 0:0-11 no_receipts"]);

    pipeline.read("reader", 12)?;
    let audit = pipeline.audit("")?;
    assert_eq!(audit.expect(HOLDS, &[]).totals(), [None, Some(12), Some(12)]);
    assert_eq!(audit.summary["unattributed"], 12);
    assert!(audit.cannot_know("producer") && !audit.cannot_know("consumer"));
    Ok(())
}

#[test]
fn garbage_among_the_receipts_is_counted_and_passed_over() -> Result<()> {
    let pipeline = Pipeline::new("audit-garbage")?;
    // The last two are Protobuf: a receipt of version 2, and one of version 1 whose session is too short.
    let garbage = [None, Some(""), Some(r#"{"secret":1}"#), Some("\x08\x02"), Some("\x08\x01\x12\x03abc")]
        .map(|value| Record { value: value.map(String::from), ..Record::default() });
    pipeline.write(pipeline.records(12))?;
    pipeline.kafka.produce(Produce::to(&pipeline.receipts).records(garbage.to_vec()))?;
    pipeline.read("reader", 12)?;

    let audit = pipeline.audit("")?;
    assert_eq!(audit.expect(HOLDS, &[]).totals(), [Some(12); 3]);
    assert_eq!(audit.summary["receipts"]["garbage"], garbage.len());
    Ok(())
}
