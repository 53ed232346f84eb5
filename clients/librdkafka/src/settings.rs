//! The `kvouch.*` settings, and what the audited client's own mean for its receipts.

use kvouch_core::audit::receipt::{CONSUMER, PRODUCER, Receipt, VERSION};

use crate::warn;

const DEFAULT_MS: u32 = 15_000;
const RECEIPTS: &str = "kvouch.receipts.";

/// By the names that librdkafka stores them under. `ssl_` takes in keys and certificates that were given as bytes.
const INHERITED: [&str; 10] = [
    "metadata.broker.list",
    "client.dns.lookup",
    "broker.address.family",
    "security.",
    "ssl.",
    "ssl_",
    "https.",
    "sasl.",
    "enable.ssl.",
    "enable.sasl.",
];

/// Those of them that hold no credential, and so may go to another cluster.
const HARMLESS: [&str; 11] = [
    "client.dns.lookup",
    "broker.address.family",
    "security.",
    "sasl.mechanism",
    "enable.ssl.",
    "https.",
    "ssl.ca.",
    "ssl_ca",
    "ssl.crl.",
    "ssl.cipher.suites",
    "ssl.endpoint.identification.algorithm",
];

/// Like every callback, it would be handed a client and an opaque pointer that it does not know.
const VERIFY_CALLBACK: &str = "ssl.certificate.verify_cb";

const DEFAULTS: [(&str, &str); 8] = [
    ("acks", "all"),
    ("max.in.flight.requests.per.connection", "1"),
    ("linger.ms", "0"),
    ("queue.buffering.max.kbytes", "2048"),
    ("message.timeout.ms", "120000"),
    ("allow.auto.create.topics", "false"),
    // A missing topic is told of after this long.
    ("topic.metadata.propagation.max.ms", "5000"),
    // An outage is told of once, not at each attempt to connect.
    ("log_level", "2"),
];

const FORBIDDEN: [&str; 5] =
    ["topic", "client.id", "plugin.library.paths", "transactional.id", "delivery.report.only.error"];

/// `is_elsewhere` says that the receipts go to other servers than the client's.
pub fn is_inherited(name: &str, is_elsewhere: bool) -> bool {
    let prefixes: &[&str] = if is_elsewhere { &HARMLESS } else { &INHERITED };
    name != VERIFY_CALLBACK && prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// In the order that they were set.
#[derive(Debug, Default)]
pub struct Settings(Vec<(String, String)>);

impl Settings {
    /// Returns whether the setting is one of ours.
    pub fn set(&mut self, name: &str, value: &str) -> bool {
        let is_ours = name.starts_with(RECEIPTS) || ["kvouch.interval.ms", "kvouch.window.ms"].contains(&name);
        if is_ours {
            self.0.retain(|(earlier, _)| earlier != name);
            self.0.push((name.to_owned(), value.to_owned()));
        }
        is_ours
    }

    pub fn receipts_topic(&self) -> &str {
        self.text("kvouch.receipts.topic").unwrap_or("_kvouch-receipts")
    }

    /// `client` looks up a setting of the audited client. None for a consumer without a group, which owes nothing.
    pub fn envelope(
        &self,
        is_consumer: bool,
        session: [u8; 16],
        client: impl Fn(&str) -> Option<String>,
    ) -> Option<Receipt> {
        let text = |name| client(name).filter(|text| !text.is_empty());
        let is = |name, value: &str| text(name).is_some_and(|text| text == value);
        let transactional = !is_consumer && text("transactional.id").is_some();
        Some(Receipt {
            version: VERSION,
            session: session.into(),
            role: if is_consumer { CONSUMER } else { PRODUCER },
            client_id: text("client.id").unwrap_or_default(),
            group_id: if is_consumer { text("group.id")? } else { String::new() },
            interval_ms: self.millis("kvouch.interval.ms"),
            window_ms: self.millis("kvouch.window.ms"),
            read_committed: is_consumer && !is("isolation.level", "read_uncommitted"),
            starts_at_latest: is_consumer
                && text("auto.offset.reset").is_none_or(|reset| ["largest", "latest", "end"].contains(&reset.as_str())),
            idempotent: transactional || (!is_consumer && is("enable.idempotence", "true")),
            transactional,
            ..Receipt::default()
        })
    }

    /// Whether the receipts go to a server that the client does not name.
    pub fn is_elsewhere(&self, client: impl Fn(&str) -> Option<String>) -> bool {
        let theirs = client("metadata.broker.list").unwrap_or_default();
        let own = ["bootstrap.servers", "metadata.broker.list"].map(|name| self.text(&format!("{RECEIPTS}{name}")));
        let mut servers = own.into_iter().flatten().flat_map(|list| list.split(','));
        servers.any(|server| theirs.split(',').all(|other| other.trim() != server.trim()))
    }

    /// What is set on the receipts' producer after what it inherits. Of two for one name, the later wins.
    pub fn receipts_producer(
        &self,
        session: [u8; 16],
        client: impl Fn(&str) -> Option<String>,
    ) -> Vec<(String, String)> {
        // The client may have left all checking to its callback.
        let verify = client(VERIFY_CALLBACK).map(|_| ("enable.ssl.certificate.verification", "true"));
        let own = self.0.iter().filter_map(|(name, value)| Some((name.strip_prefix(RECEIPTS)?, value.as_str())));
        let name = self.text("kvouch.receipts.client.id").unwrap_or("kvouch-receipts");
        let id = format!("{name}-{:08x}", u128::from_be_bytes(session) >> 96);
        // SASL could find the application's login by itself, as in Kerberos's cache.
        let has_no_login = self.is_elsewhere(&client) && !own.clone().any(|(name, _)| name.starts_with("sasl."));
        let protocol = client("security.protocol").filter(|_| has_no_login);
        let protocol = protocol.as_deref().map(|name| ("security.protocol", name.trim_start_matches("sasl_")));
        let all =
            DEFAULTS.into_iter().chain(verify).chain(protocol).chain(own.filter(|(name, _)| !FORBIDDEN.contains(name)));
        all.chain([("client.id", id.as_str())]).map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    fn millis(&self, name: &str) -> u32 {
        let Some(text) = self.text(name) else { return DEFAULT_MS };
        text.parse().ok().filter(|millis| (1..=999_999_999).contains(millis)).unwrap_or_else(|| {
            warn(&format!("{name} is '{text}', not a number from 1 to 999999999; using {DEFAULT_MS}"));
            DEFAULT_MS
        })
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.trim()).filter(|text| !text.is_empty())
    }
}
