//! Compacted topics, which agree when each key's last value does.

use anyhow::Result;
use kvouch_testbed::{Produce, Record, Topic, wait_until};

use crate::harness::{Copies, HOLDS, VIOLATION};

#[test]
fn only_each_keys_last_value_counts_and_a_tombstone_is_no_value() -> Result<()> {
    let eager = [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    let source = |name: &str| eager.iter().fold(Topic::new(name, 1), |topic, (key, value)| topic.config(key, value));
    let copies = Copies::shaped("last-values", source, |name| Topic::new(name, 1).config("cleanup.policy", "compact"))?;
    let kafka = copies.cluster.driver();
    let write = |topic: &str, records: &[(i64, &str, Option<&str>)]| {
        let record = |&(id, key, value): &(i64, &str, Option<&str>)| Record {
            key: Some(key.into()),
            value: value.map(String::from),
            ..copies.event(id)
        };
        kafka.produce(Produce::to(topic).records(records.iter().map(record).collect()))
    };
    let history = [(0, "a", Some("1")), (1, "b", Some("1")), (2, "a", Some("2")), (3, "c", Some("1"))];
    for topic in [&copies.source, &copies.target] {
        write(topic, &history)?;
        write(topic, &[(4, "d", Some("1"))])?;
    }
    wait_until("the source is compacted", || Ok(kafka.read(&copies.source, 0)?.len() == 4))?;
    write(&copies.source, &[(5, "never copied", None)])?;
    let diff = copies.diff("")?;
    assert_eq!(diff.expect(HOLDS, &[]).topic()["compared"], "last_values");
    assert_eq!(diff.topic()["source"]["holes"], 1);

    write(&copies.source, &[(6, "a", Some("3")), (7, "b", None), (8, "c", Some("2")), (9, "e", Some("1"))])?;
    write(&copies.target, &[(8, "c", Some("other")), (8, "f", Some("1")), (9, "e", Some("1"))])?;
    copies.diff("")?.expect(VIOLATION, &["missing source 0:6-7", "altered source 0:8-8", "unexpected target 0:6-6"]);
    Ok(())
}
