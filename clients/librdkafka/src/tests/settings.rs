//! What settings mean.

use std::collections::HashMap;

use crate::settings::{Settings, is_inherited};

fn client<'a>(pairs: &'a [(&str, &str)]) -> impl Fn(&str) -> Option<String> + 'a {
    |name| pairs.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
}

#[test]
fn a_bad_interval_gives_the_default_and_a_misspelt_name_is_not_ours() {
    let mut settings = Settings::default();
    for (text, expected) in [("250", 250), (" 7 ", 7), ("0", 15_000), ("-1", 15_000), ("1s", 15_000), ("", 15_000)] {
        assert!(settings.set("kvouch.interval.ms", text));
        assert_eq!(settings.envelope(false, [0; 16], client(&[])).unwrap().interval_ms, expected, "{text}");
    }
    assert!(!settings.set("kvouch.intervall.ms", "1"));
}

#[test]
fn a_consumer_has_librdkafkas_defaults_and_owes_nothing_without_a_group() {
    let envelope = |pairs| Settings::default().envelope(true, [0; 16], client(pairs));
    let flags = |pairs| envelope(pairs).map(|envelope| (envelope.read_committed, envelope.starts_at_latest));
    assert_eq!([flags(&[]), flags(&[("group.id", "")]), flags(&[("group.id", "g")])], [None, None, Some((true, true))]);
    let other = [("group.id", "g"), ("isolation.level", "read_uncommitted"), ("auto.offset.reset", "smallest")];
    assert_eq!(flags(&other), Some((false, false)));
}

#[test]
fn the_receipts_producer_inherits_the_connection_and_no_callback() {
    assert!(["metadata.broker.list", "sasl.password", "ssl.ca.location", "ssl_key"].into_iter().all(is_inherited));
    let foreign = ["plugin.library.paths", "transactional.id", "opaque", "oauthbearer_token_refresh_cb"];
    assert!(!foreign.into_iter().chain(["ssl.certificate.verify_cb"]).any(is_inherited));
}

#[test]
fn the_receipts_producer_takes_overrides_but_never_the_plugin() {
    let mut settings = Settings::default();
    for (name, value) in [("acks", "1"), ("plugin.library.paths", "x"), ("topic", "t"), ("client.id", "mine")] {
        settings.set(&format!("kvouch.receipts.{name}"), value);
    }
    let checks_for_itself = client(&[("ssl.certificate.verify_cb", "0x1")]);
    let set: HashMap<_, _> = settings.receipts_producer([0xab; 16], checks_for_itself).into_iter().collect();
    assert_eq!(set["queue.buffering.max.kbytes"], "2048");
    let names = ["acks", "client.id", "enable.ssl.certificate.verification", "plugin.library.paths", "topic"];
    let expected = [Some("1"), Some("mine-abababab"), Some("true"), None, None];
    assert_eq!((names.map(|name| set.get(name).map(String::as_str)), settings.receipts_topic()), (expected, "t"));
}
