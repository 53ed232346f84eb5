//! Records in every format, in one topic.

use anyhow::Result;
use kvouch_testbed::{Port, Postgres, SchemaRegistry, python, wait_until};

use super::{Database, Sink, summary};
use crate::harness::shared;

#[test]
fn avro_protobuf_and_json_are_read_through_a_real_registry() -> Result<()> {
    let (registry, database) = (SchemaRegistry::start()?, Database::Postgres(Postgres::start()?));
    let columns = "order_id bigint PRIMARY KEY, amount numeric(9, 2), placed_at timestamptz, city text";
    let sink = Sink::new("formats", &database, columns, &[], "")?;
    let written = shared().scratch().output(python::script("serializers.py")?.args([
        &shared().bootstrap(),
        &registry.url(),
        "formats",
    ]))?;
    assert!(written.status.success(), "{}", String::from_utf8_lossy(&written.stderr));
    sink.commit_all()?;
    database.sql(
        "INSERT INTO formats SELECT n, n + 0.25, '2026-03-01 12:30:00.25Z', 'Köln' FROM generate_series(1, 6) AS n",
    )?;

    let flags = format!("--column city=value:/address/city --schema-registry {}", registry.url());
    assert_eq!(sink.brief(&flags)?, "equal");
    assert_eq!(summary(&sink.reconcile(&format!("{flags} -o json"))?)?["matching"], 6);
    assert_eq!(sink.brief("")?, "inconclusive records keys columns");

    database.sql("UPDATE formats SET amount = amount + 0.01, placed_at = placed_at + '1 ms', city = 'Koln'")?;
    let each = (0..6).map(|offset| format!(", different {offset} amount placed_at city"));
    assert_eq!(sink.brief(&flags)?, format!("different{}", String::from_iter(each)));
    Ok(())
}

#[test]
fn a_schemas_id_may_be_in_a_header() -> Result<()> {
    let (port, database) = (Port::reserve()?, Database::sqlite()?);
    // The first row has the Avro float's exact value.
    let rows = "(1, 0.10000000149011612), (2, 0.1)";
    let sink = Sink::new("header_ids", &database, "id INTEGER PRIMARY KEY, rate REAL", &[], rows)?;
    let mut script = python::script("header_ids.py")?;
    let _registry = shared().scratch().spawn(script.args([
        &shared().bootstrap(),
        &port.address().port().to_string(),
        "header_ids",
    ]))?;
    wait_until("both orders are written", || Ok(sink.scene.kafka.offsets("header_ids")?[0].high_watermark == 2))?;
    sink.commit_all()?;
    let flags = format!("--schema-registry http://{}", port.address());
    assert_eq!(sink.brief(&flags)?, "equal");
    database.sql("UPDATE header_ids SET rate = 0.2")?;
    assert_eq!(sink.brief(&flags)?, "different, different 0 rate, different 1 rate");
    Ok(())
}
