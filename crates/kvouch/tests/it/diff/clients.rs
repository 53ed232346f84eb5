//! Batches as real clients write them.

use std::fs::File;
use std::process::Command;

use anyhow::{Result, ensure};
use kvouch_testbed::{Produce, Record, Scratch, prerequisites};

use crate::harness::{Copies, HOLDS, VIOLATION};

#[test]
fn java_and_librdkafka_read_alike_in_every_codec() -> Result<()> {
    prerequisites::KCAT.ensure()?;
    let (copies, scratch) = (Copies::new("codecs")?, Scratch::new()?);
    // Batches of several blocks, some of which do not shrink.
    let noise = |seed: u64| {
        (1..40u64)
            .map(|step| char::from(33 + ((seed + 1).wrapping_mul(step * 0x9e37_79b9).wrapping_pow(3) % 90) as u8))
            .collect()
    };
    let value = |index: u64| if index < 3000 { noise(index) } else { format!("{index} {}", "text ".repeat(30)) };
    for (round, codec) in (0..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        let pairs: Vec<(String, String)> = (0..5000).map(|index| (format!("{round}-{index}"), value(index))).collect();
        let record = |(key, value): &(String, String)| Record {
            key: Some(key.clone()),
            value: Some(value.clone()),
            ..Record::default()
        };
        let java = Produce::to(&copies.source).records(pairs.iter().map(record).collect()).codec(codec);
        copies.cluster.driver().produce(java.config("batch.size", "300000"))?;

        let lines = scratch.path().join("lines");
        std::fs::write(&lines, pairs.iter().map(|(key, value)| format!("{key}\t{value}\n")).collect::<String>())?;
        let mut kcat = Command::new("kcat");
        kcat.args(["-P", "-b", &copies.cluster.bootstrap(), "-t", &copies.target, "-K", "\t", "-z", codec]);
        let output =
            scratch.output(kcat.args(["-X", "linger.ms=200", "-X", "max.in.flight=1"]).stdin(File::open(lines)?))?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    assert_eq!(copies.diff("")?.expect(HOLDS, &[]).records(), [25_000, 25_000]);
    copies.copy([1])?;
    copies.diff("")?.expect(VIOLATION, &["unexpected target 0:25000-25000"]);
    Ok(())
}
