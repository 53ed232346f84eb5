//! Which headers must reach a copy, and what identifies a record beyond its content.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kvouch_core::coverage::{Gap, What};
use kvouch_core::diff::HeaderSketch;
use kvouch_core::field::Field;
use kvouch_core::pattern::Pattern;
use kvouch_core::recovery::replay::headers::is_ours;
use kvouch_core::words;
use kvouch_kafka::records::Record;
use kvouch_sources::Decoder;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

/// How many later headers are searched for one of the same name, so that the work stays linear.
const MOST_COMPARED: usize = 64;

/// The headers that tracers rewrite at each hop, and those in which mirrors note a record's origin.
const REWRITTEN: [&str; 14] = [
    "traceparent",
    "tracestate",
    "baggage",
    "b3",
    "uber-trace-id",
    "x-amzn-trace-id",
    "elasticapmtraceparent",
    "elastic-apm-traceparent",
    "newrelic",
    "sentry-trace",
    "sw8",
    "dtdtracetaginfo",
    "singularityheader",
    "__replicator_id",
];
/// Prefixes of whole families of such headers.
const REWRITTEN_FAMILIES: [&str; 8] =
    ["x-b3-", "uberctx-", "ot-tracer-", "x-datadog-", "dd-pathway-ctx", "sw8-", "x_instana_", "__mskmr"];

#[inline]
fn is_rewritten(name: &[u8]) -> bool {
    let first = name.first().map(|letter| letter | 0x20);
    let begins = |prefix: &&str| {
        let prefix = prefix.as_bytes();
        first == Some(prefix[0] | 0x20)
            && name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    REWRITTEN.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes())) || REWRITTEN_FAMILIES.iter().any(begins)
}

#[derive(PartialEq, Eq)]
enum Treatment {
    /// Both sides must have the same.
    Equal,
    /// The source's must arrive, and the copy may have more.
    Arrives,
    Ignored,
}

/// What makes two records the same, beyond their keys and values.
#[derive(Default, Serialize, Deserialize)]
pub struct Likeness {
    pub(super) event_id: Option<Field>,
    equal: Vec<Pattern>,
    ignored: Vec<Pattern>,
    /// Not sent to other instances, which only compute checksums.
    #[serde(skip)]
    pub(super) decoder: Arc<Decoder>,
    #[serde(skip)]
    has_met_rewritten: AtomicBool,
}

/// Shows nothing that changes with use, since a reload compares this.
impl std::fmt::Debug for Likeness {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (&self.event_id, &self.equal, &self.ignored, &self.decoder).fmt(f)
    }
}

impl Likeness {
    pub fn new(event_id: Option<Field>, equal: Vec<Pattern>, ignored: Vec<Pattern>, decoder: Arc<Decoder>) -> Self {
        Self { event_id, equal, ignored, decoder, has_met_rewritten: false.into() }
    }

    /// The headers that have not been compared.
    pub(super) fn gaps(&self) -> impl Iterator<Item = Gap> + use<> {
        let ignored =
            (!self.ignored.is_empty()).then(|| format!("headers that match {}", words::list_all(&self.ignored)));
        let rewritten = self.has_met_rewritten.load(Relaxed).then(|| "headers that tracers and mirrors rewrite".into());
        ignored.into_iter().chain(rewritten).map(|detail| Gap::listed(What::Headers, detail))
    }

    #[inline]
    fn treatment(&self, name: &[u8]) -> Treatment {
        let is_among = |patterns: &[Pattern]| patterns.iter().any(|one| one.matches(&String::from_utf8_lossy(name)));
        if is_ours(name) {
            Treatment::Ignored
        } else if matches!(&self.event_id, Some(Field::Header(id)) if id.as_bytes() == name) || is_among(&self.equal) {
            Treatment::Equal
        } else if is_among(&self.ignored) {
            Treatment::Ignored
        } else if is_rewritten(name) {
            // A store would make the cores contend for this flag with every record.
            (!self.has_met_rewritten.load(Relaxed)).then(|| self.has_met_rewritten.store(true, Relaxed));
            Treatment::Ignored
        } else {
            Treatment::Arrives
        }
    }

    /// Extends a hash of a record's content over its headers. A copy with further headers has another hash, so its window
    /// is unequal, and the join decides.
    #[inline]
    pub(super) fn with_headers(&self, content: u128, record: &Record<'_>, buffer: &mut Vec<u8>) -> u128 {
        buffer.clear();
        buffer.extend_from_slice(&content.to_le_bytes());
        for header in record.headers().filter(|(name, _)| self.treatment(name) != Treatment::Ignored) {
            append(header, buffer);
        }
        if buffer.len() == size_of::<u128>() { content } else { xxh3_128(buffer) }
    }

    /// Extends a hash of a record's content over the headers that must be equal, and sketches those that must arrive.
    pub(super) fn for_join(&self, content: u64, record: &Record<'_>, buffer: &mut Vec<u8>) -> (u64, HeaderSketch) {
        let (mut with_equal, mut sketch) = (content, HeaderSketch::default());
        for (index, header) in record.headers().enumerate() {
            let treatment = self.treatment(header.0);
            buffer.clear();
            // Consumers read the last header of a name, so one that a mirror adds after it would replace it.
            let is_replaced = || {
                record.headers().skip(index + 1).take(MOST_COMPARED).any(|later| later.0 == header.0 && later != header)
            };
            buffer.push(u8::from(treatment == Treatment::Arrives && is_replaced()));
            buffer.extend_from_slice(&if treatment == Treatment::Equal { with_equal } else { content }.to_le_bytes());
            append(header, buffer);
            match treatment {
                Treatment::Equal => with_equal = xxh3_64(buffer),
                Treatment::Arrives => sketch.add(xxh3_128(buffer)),
                Treatment::Ignored => {}
            }
        }
        (with_equal, sketch)
    }
}

/// Null and empty differ, and so do the same bytes divided otherwise.
#[inline]
fn append((name, value): (&[u8], Option<&[u8]>), buffer: &mut Vec<u8>) {
    let lengths = (name.len() as u64) << 32 | value.map_or(0, |value| value.len() as u64 + 1);
    buffer.extend_from_slice(&lengths.to_le_bytes());
    buffer.extend_from_slice(name);
    buffer.extend_from_slice(value.unwrap_or_default());
}
