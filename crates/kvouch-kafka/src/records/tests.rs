//! Batches made by a plain encoder, to reach what a broker seldom sends. Real clients' batches are read in the
//! tests of the `kvouch` crate.

use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// Offset, timestamp, key, value and headers.
type Plain = (u64, i64, Option<Vec<u8>>, Option<Vec<u8>>, Vec<(Vec<u8>, Option<Vec<u8>>)>);

const XERIAL: u8 = 5;

fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut raw = ((number << 1) ^ (number >> 63)) as u64;
    while raw >= 0x80 {
        out.push(raw as u8 | 0x80);
        raw >>= 7;
    }
    out.push(raw as u8);
}

fn put_field(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend(bytes.unwrap_or_default());
}

fn pack(codec: u8, plain: &[u8]) -> Vec<u8> {
    let snappy = |block: &[u8]| snap::raw::Encoder::new().compress_vec(block).unwrap();
    match codec {
        0 => plain.to_vec(),
        1 => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
        2 => snappy(plain),
        3 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
        4 => zstd::encode_all(plain, 1).unwrap(),
        _ => plain.chunks(100).map(snappy).fold(b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec(), |out, block| {
            [out, (block.len() as u32).to_be_bytes().to_vec(), block].concat()
        }),
    }
}

fn batch(offsets: std::ops::RangeInclusive<u64>, codec: u8, flags: u8, producer: i64, records: &[Plain]) -> Vec<u8> {
    let mut plain = Vec::new();
    for (offset, timestamp, key, value, headers) in records {
        let mut body = vec![0];
        put_varint(&mut body, timestamp - 5000);
        put_varint(&mut body, (offset - offsets.start()) as i64);
        put_field(&mut body, key.as_deref());
        put_field(&mut body, value.as_deref());
        put_varint(&mut body, headers.len() as i64);
        for (name, value) in headers {
            put_field(&mut body, Some(name));
            put_field(&mut body, value.as_deref());
        }
        put_field(&mut plain, Some(&body));
    }
    let checked = [
        &[0, flags | if codec == XERIAL { 2 } else { codec }][..],
        &((offsets.end() - offsets.start()) as u32).to_be_bytes(),
        &5000i64.to_be_bytes(),
        &9999i64.to_be_bytes(),
        &producer.to_be_bytes(),
        &[0; 6],
        &(records.len() as u32).to_be_bytes(),
        &pack(codec, &plain),
    ]
    .concat();
    let length = (checked.len() as u32 + 9).to_be_bytes();
    [&offsets.start().to_be_bytes()[..], &length, &[0, 0, 0, 0, 2], &crc32c::crc32c(&checked).to_be_bytes(), &checked]
        .concat()
}

fn read(bytes: &[u8], decompressor: &mut Decompressor) -> Result<Vec<Plain>, RecordError> {
    let mut all = Vec::new();
    let owned = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    for batch in Batches::new(bytes) {
        for record in batch?.records(decompressor)? {
            let record = record?;
            let headers = record.headers().map(|(name, value)| (name.to_vec(), owned(value))).collect();
            let timestamp = record.timestamp.map_or(-1, |at| at.millis());
            all.push((record.offset.get(), timestamp, owned(record.key), owned(record.value), headers));
        }
    }
    Ok(all)
}

fn bare(offset: u64) -> Plain {
    (offset, 1, None, Some(vec![7; 2000]), Vec::new())
}

/// With holes between the offsets, as compaction leaves them, and with headers that repeat.
fn records() -> impl Strategy<Value = Vec<Plain>> {
    let bytes = || prop::option::of(prop::collection::vec(any::<u8>(), 0..150));
    let headers = prop::collection::vec((prop::collection::vec(97u8..99, 1), bytes()), 0..4);
    prop::collection::vec((0u64..3, 0i64..1 << 41, bytes(), bytes(), headers), 0..8).prop_map(|mut records| {
        records.iter_mut().enumerate().for_each(|(index, record)| record.0 += 100 + 3 * index as u64);
        records
    })
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_codec_gives_back_what_was_written_and_a_cut_off_batch_is_left_out(
        records in records(), codec in 0..=XERIAL, cut: prop::sample::Index,
    ) {
        let next = batch(200..=200, codec, 0, -1, &[bare(200)]);
        let bytes = [&batch(100..=199, codec, 0, -1, &records), &next[..cut.index(next.len())]].concat();
        prop_assert_eq!(read(&bytes, &mut Decompressor::default()), Ok(records));
    }

    #[test]
    fn damage_is_caught_and_never_panics(records in records(), codec in 0..=XERIAL, at: prop::sample::Index, flip in 1u8..) {
        let mut bytes = batch(100..=199, codec, 0, -1, &records);
        let at = 21 + at.index(bytes.len() - 21);
        bytes[at] ^= flip;
        prop_assert!(read(&bytes, &mut Decompressor::default()).is_err());
        let checksum = crc32c::crc32c(&bytes[21..]);
        bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
        let read = read(&bytes, &mut Decompressor::default()).unwrap_or_default();
        prop_assert!(read.len() <= records.len());
    }
}

#[test]
fn varints_match_kafkas_own_vectors() {
    let vectors: [(&[u8], i64); 4] =
        [(&[0x01], -1), (&[0x7e], 63), (&[0x80, 0x01], 64), (&[0xff, 0xff, 0xff, 0xff, 0x0f], i32::MIN.into())];
    for (mut bytes, number) in vectors {
        assert_eq!(record::varint(&mut bytes), Some(number));
    }
}

#[test]
fn log_append_time_replaces_the_producers() {
    let read = read(&batch(0..=1, 0, 0x08, -1, &[bare(0), bare(1)]), &mut Decompressor::default()).unwrap();
    assert_eq!([read[0].1, read[1].1], [9999, 9999]);
}

#[test]
fn unpacking_stops_at_the_limit() {
    for codec in 1..=XERIAL {
        let bytes = batch(0..=0, codec, 0, -1, &[bare(0)]);
        assert_eq!(
            read(&bytes, &mut Decompressor::with_limit(1000)),
            Err(RecordError::TooLarge(1000)),
            "codec {codec}"
        );
    }
}

#[test]
fn only_the_aborted_transaction_of_a_producer_is_passed_over() {
    let log = [
        (0x10, 1, BatchKind::Data, "committed later"),
        (0x30, 1, BatchKind::Marker, "its commit"),
        (0x10, 1, BatchKind::Aborted, "the listed transaction begins"),
        (0x10, 2, BatchKind::Data, "another producer"),
        (0x10, 1, BatchKind::Aborted, "it goes on"),
        (0x30, 1, BatchKind::Marker, "its abort"),
        (0x10, 1, BatchKind::Data, "the producer's next one"),
    ];
    let mut aborted = Aborted::new([(1, 2)].into_iter());
    for (offset, (flags, producer, expected, why)) in (0..).zip(log) {
        let bytes = batch(offset..=offset, 0, flags, producer, &[bare(offset)]);
        assert_eq!(aborted.classify(&Batches::new(&bytes).next().unwrap().unwrap()), expected, "{why}");
    }
}
