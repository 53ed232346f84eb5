//! Records in every format, in one topic.

use anyhow::Result;
use kvouch_testbed::{Postgres, SchemaRegistry, python};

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
