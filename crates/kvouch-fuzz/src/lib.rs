//! Each target gives any bytes to a parser, and what that accepts to the code behind it. None may panic, hang or swell.
//!
//! The files in `inputs/` start the fuzzer off. What it finds is saved beside them, and the tests run them all.

use std::path::Path;
use std::sync::Arc;

use kvouch_core::audit::receipt::Receipt;
use kvouch_core::audit::{Audit, AuditParams, Group, Log, RecordState, TopicReceipts};
use kvouch_core::finding::OffsetCounts;
use kvouch_core::lag::Policies;
use kvouch_core::log::{Bounds, Period};
use kvouch_core::recovery::parse_lines;
use kvouch_core::spill::Spill;
use kvouch_core::{Offset, Timestamp};
use kvouch_engine::scan::SpillFile;
use kvouch_engine::timeline::{Backtest, Reader};
use kvouch_kafka::records::{Batches, Decompressor};
use kvouch_kafka::{Properties, Settings};

/// Returns whether the parser has accepted anything.
pub type Target = fn(&[u8]) -> bool;

pub const TARGETS: [(&str, Target); 5] = [
    ("batches", batches),
    ("decisions", decisions),
    ("properties", properties),
    ("receipts", receipts),
    ("timelines", timelines),
];

fn batches(bytes: &[u8]) -> bool {
    // No mutation would get past the length and the checksum, so they are also made to fit.
    let mut fitted = bytes.to_vec();
    if let Some(checked) = bytes.get(21..) {
        fitted[8..12].copy_from_slice(&(bytes.len() as u32 - 12).to_be_bytes());
        fitted[17..21].copy_from_slice(&crc32c::crc32c(checked).to_be_bytes());
    }
    let (mut decompressor, mut has_read) = (Decompressor::with_limit(1 << 20), false);
    for batch in [bytes, &fitted].into_iter().flat_map(|bytes| Batches::new(bytes).map_while(Result::ok)) {
        for record in batch.records(&mut decompressor).into_iter().flat_map(|records| records.map_while(Result::ok)) {
            assert!(
                (batch.base_offset()..batch.next_offset()).contains(&record.offset),
                "a record is outside its batch"
            );
            record.headers().for_each(drop);
            record.copy_body(&mut Vec::new(), &[(b"kvouch-run", b"a")]);
            has_read = true;
        }
    }
    has_read
}

fn decisions(bytes: &[u8]) -> bool {
    let (parsed, lines) = (parse_lines(bytes), 1..=bytes.split(|byte| *byte == b'\n').count() as u64);
    assert!(parsed.rejected.iter().all(|rejected| lines.contains(&rejected.line)));
    for one in &parsed.decisions {
        assert!(lines.contains(&one.line));
        let texts = [&one.run_id, &one.topic, &one.event_id, &one.consumer_group, &one.owner, &one.reason];
        assert!(
            texts.into_iter().flatten().all(|text| text.len() <= 1024 && !text.contains('\0')),
            "it can't be stored"
        );
    }
    !parsed.decisions.is_empty()
}

/// As a file, and as a JAAS entry. Its other settings are not applied, since they would have files read.
fn properties(bytes: &[u8]) -> bool {
    let (text, mut login) = (String::from_utf8_lossy(bytes).replace('$', ""), Properties::default());
    for (name, value) in
        [("security.protocol", "SASL_PLAINTEXT"), ("sasl.mechanism", "PLAIN"), ("sasl.jaas.config", &text)]
    {
        login.add(name, value, "fuzz".into(), None);
    }
    Settings::from_properties(login).is_ok() | Properties::default().add_contents(bytes, Path::new("fuzz")).is_ok()
}

/// Receipts are apart by two zero bytes and 0xff. Those that parse are audited against a small log.
fn receipts(bytes: &[u8]) -> bool {
    let parts = bytes.windows(3).enumerate().filter(|(_, three)| *three == [0, 0, 0xff]).map(|(at, _)| at);
    let ends: Vec<usize> = parts.chain([bytes.len()]).collect();
    let starts = [0].into_iter().chain(ends.iter().map(|end| end + 3));
    let all: Vec<Receipt> = starts.zip(&ends).filter_map(|(start, end)| Receipt::parse(&bytes[start..*end])).collect();
    let Some(topic) = all.iter().flat_map(|receipt| &receipt.topics).next() else { return !all.is_empty() };
    let (period, now) = (Period::default(), Timestamp::from_millis(1_700_000_100_000));
    let mut evidence = TopicReceipts::new(topic.name.as_str().into(), None, period);
    for receipt in &all {
        assert_eq!(Receipt::parse(&receipt.to_bytes()).as_ref(), Some(receipt));
        evidence.add(Some(receipt.clone()));
    }
    let groups = evidence.groups().map(|id| Group { id: id.clone(), ..Group::default() }).collect();
    let end = Offset::new(200);
    let bounds = Ok(Bounds { start: Offset::new(2), last_stable: end, high_watermark: end });
    let log =
        Log { bounds, log_end: Some(end), first_at: None, read_from: Offset::ZERO, leadership: Default::default() };
    let terms = AuditParams { now, period, window_millis: 15_000, latency_objective_millis: Some(100) };
    let Ok(mut audit) = Audit::new(terms, evidence, groups, vec![log; 2]) else { return true };
    for read in audit.reads() {
        let mut builder = audit.run_builder(&read);
        for offset in read.offsets.start.get()..read.offsets.end.get() {
            let at = 1_700_000_010_000 + 100 * offset as i64;
            builder.add(
                Offset::new(offset),
                at,
                Default::default(),
                RecordState::of(false, false),
                None,
                Some(b"value"),
            );
        }
        audit.add_runs(read.partition, builder, OffsetCounts::default(), None);
    }
    audit.judge([].into_iter(), &Spill::new(Arc::new(SpillFile::new(std::env::temp_dir())))).ok();
    true
}

fn timelines(bytes: &[u8]) -> bool {
    let mut policies = Policies::default();
    policies.fallback.within = "2m".parse().ok();
    let (mut reader, mut backtest) = (Reader::new(bytes), Backtest::new(policies));
    std::iter::from_fn(|| reader.next_entry().ok()?).map(|entry| backtest.observe(entry.sample)).count() > 0
}

#[test]
fn no_kept_input_breaks_its_parser_and_each_seed_gets_past_it() -> std::io::Result<()> {
    for (name, target) in TARGETS {
        let mut seeds = 0;
        for file in std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs").join(name))? {
            let path = file?.path();
            let is_seed = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("seed"));
            assert!(target(&std::fs::read(&path)?) || !is_seed, "{}", path.display());
            seeds += usize::from(is_seed);
        }
        assert!(seeds > 0, "{name}");
    }
    Ok(())
}
