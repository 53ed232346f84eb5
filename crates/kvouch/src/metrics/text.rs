//! Prometheus's text format, written in chunks.

use tokio::sync::mpsc::Sender;

const CHUNK_BYTES: usize = 64 << 10;

/// Labels that are escaped once, and used on many lines.
#[derive(Debug, Clone, Default)]
pub struct Labels(String);

impl Labels {
    pub fn of(pairs: &[(&str, &str)]) -> Self {
        Self::default().and(pairs)
    }

    pub fn and(&self, pairs: &[(&str, &str)]) -> Self {
        let mut text = self.0.clone();
        for (name, value) in pairs {
            text.extend([if text.is_empty() { "" } else { "," }, name, "=\""]);
            for c in value.chars() {
                match c {
                    '\\' | '"' => text.extend(['\\', c]),
                    '\n' => text.push_str("\\n"),
                    _ => text.push(c),
                }
            }
            text.push('"');
        }
        Self(text)
    }
}

pub struct Text {
    sender: Sender<Vec<u8>>,
    chunk: Vec<u8>,
    name: &'static str,
}

impl Text {
    pub fn new(sender: Sender<Vec<u8>>) -> Self {
        Self { sender, chunk: Vec::new(), name: "" }
    }

    /// Begins a family. It is a counter if its name says so.
    pub fn family(&mut self, name: &'static str, help: &str) {
        self.begin(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
    }

    pub fn histogram(&mut self, name: &'static str, help: &str) {
        self.begin(name, help, "histogram");
    }

    /// A line of a histogram.
    pub fn part(&mut self, suffix: &str, labels: &Labels, value: f64) {
        self.write(suffix, labels, None, Some(value));
    }

    fn begin(&mut self, name: &'static str, help: &str, kind: &str) {
        self.chunk.extend_from_slice(format!("# HELP {name} {help}\n# TYPE {name} {kind}\n").as_bytes());
        self.name = name;
    }

    /// An unknown value has no line.
    pub fn line(&mut self, labels: &Labels, value: Option<f64>) {
        self.write("", labels, None, value);
    }

    pub fn partition_line(&mut self, labels: &Labels, partition: i32, value: Option<f64>) {
        self.write("", labels, Some(partition), value);
    }

    /// A family with one line for each item.
    pub fn each<T>(
        &mut self,
        name: &'static str,
        help: &str,
        items: &[(Labels, T)],
        value: impl Fn(&T) -> Option<f64>,
    ) {
        self.family(name, help);
        items.iter().for_each(|(labels, item)| self.line(labels, value(item)));
    }

    /// If the scraper has gone, the chunk is dropped.
    pub fn flush(&mut self) {
        self.sender.blocking_send(std::mem::replace(&mut self.chunk, Vec::with_capacity(CHUNK_BYTES + 1024))).ok();
    }

    fn write(&mut self, suffix: &str, labels: &Labels, partition: Option<i32>, value: Option<f64>) {
        let Some(value) = value else { return };
        let (chunk, mut digits) = (&mut self.chunk, itoa::Buffer::new());
        chunk.extend_from_slice(self.name.as_bytes());
        chunk.extend_from_slice(suffix.as_bytes());
        if !labels.0.is_empty() {
            chunk.push(b'{');
            chunk.extend_from_slice(labels.0.as_bytes());
            if let Some(partition) = partition {
                chunk.extend_from_slice(b",partition=\"");
                chunk.extend_from_slice(digits.format(partition).as_bytes());
                chunk.push(b'"');
            }
            chunk.push(b'}');
        }
        chunk.push(b' ');
        // Three decimals, by whole numbers: formatting a float would take most of the time.
        let thousandths = (value.abs().fract() * 1000.0) as u16;
        match value {
            _ if value.is_nan() => chunk.extend_from_slice(b"NaN"),
            _ => {
                chunk.extend((value < 0.0).then_some(b'-'));
                chunk.extend_from_slice(digits.format(value.abs() as u64).as_bytes());
                if thousandths > 0 {
                    chunk.push(b'.');
                    chunk.extend_from_slice(&digits.format(1000 + thousandths).as_bytes()[1..]);
                }
            }
        }
        chunk.push(b'\n');
        if chunk.len() >= CHUNK_BYTES {
            self.flush();
        }
    }
}

pub fn flag(is: bool) -> Option<f64> {
    Some(f64::from(u8::from(is)))
}

pub fn count(number: Option<u64>) -> Option<f64> {
    number.map(|number| number as f64)
}

pub fn offset(offset: Option<kvouch_core::Offset>) -> Option<f64> {
    count(offset.map(kvouch_core::Offset::get))
}
