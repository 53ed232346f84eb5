//! A group that is to move from a topic to its copy.

use anyhow::Result;
use kvouch_testbed::Produce;
use serde_json::json;

use crate::harness::{BAD_USAGE, Copies, HOLDS, INCONCLUSIVE, VIOLATION, kvouch, run};

#[test]
fn a_translated_commit_is_found_by_content() -> Result<()> {
    let copies = Copies::new("moving")?;
    let kafka = copies.cluster.driver();
    kafka.produce(Produce::to(&copies.target).count(1000))?;
    kafka.delete_records(&copies.target, 0, 1000)?;
    copies.write(0..100)?;
    copies.copy(0..100)?;
    let mistyped = run(kvouch().args(["diff", "-t", "moving", "-g", "moving", "-b", &copies.cluster.bootstrap()]))?;
    assert!(mistyped.error(BAD_USAGE).contains("has no commits"));

    kafka.commit("moving", &copies.source, &[(0, 40)])?;
    let uncommitted = copies.diff("--group moving")?;
    assert!(uncommitted.expect(INCONCLUSIVE, &[]).topic()["problems"].to_string().contains("auto.offset.reset"));
    let cases: [(i64, i32, &[&str]); 4] = [
        (1040, HOLDS, &[]),
        (1052, VIOLATION, &["skipped source 0:40-51"]),
        (1100, VIOLATION, &["skipped source 0:40-99"]),
        (1033, HOLDS, &["redelivered source 0:33-39"]),
    ];
    for (commit, code, findings) in cases {
        kafka.commit("moving", &copies.target, &[(0, commit)])?;
        let position =
            json!([{ "partition": 0, "source_commit": 40, "target_commit": commit, "resumes_at": commit - 1000 }]);
        assert_eq!(copies.diff("--group moving")?.expect(code, findings).topic()["positions"], position);
    }
    let until = jiff::Timestamp::from_millisecond(copies.first_ms)?;
    copies.diff(&format!("--group moving --until {until}"))?.expect(HOLDS, &["redelivered source 0:33-39"]);
    kafka.commit("moving", &copies.target, &[(0, 999)])?;
    assert!(
        copies.diff("--group moving")?.expect(INCONCLUSIVE, &[]).topic()["problems"]
            .to_string()
            .contains("outside the log")
    );
    Ok(())
}
