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
    assert!(
        ["metadata.broker.list", "sasl.password", "ssl.ca.location", "ssl_key"]
            .into_iter()
            .all(|name| is_inherited(name, false))
    );
    let foreign = ["plugin.library.paths", "transactional.id", "opaque", "oauthbearer_token_refresh_cb"];
    assert!(!foreign.into_iter().chain(["ssl.certificate.verify_cb"]).any(|name| is_inherited(name, false)));
}

#[test]
fn no_credentials_go_to_other_servers() {
    let (mut settings, application) =
        (Settings::default(), [("metadata.broker.list", "a:1,b:1"), ("security.protocol", "sasl_ssl")]);
    settings.set("kvouch.receipts.bootstrap.servers", "b:1, a:1");
    assert!(!settings.is_elsewhere(client(&application)));
    settings.set("kvouch.receipts.bootstrap.servers", "c:1");
    assert!(settings.is_elsewhere(client(&application)) && is_inherited("ssl.ca.location", true));
    assert!(
        !["sasl.password", "ssl.key.pem", "ssl_key", "ssl.keystore.location"]
            .iter()
            .any(|name| is_inherited(name, true))
    );
    let protocol = |settings: &Settings| {
        HashMap::<_, _>::from_iter(settings.receipts_producer([0; 16], client(&application)))
            .remove("security.protocol")
    };
    assert_eq!(protocol(&settings).as_deref(), Some("ssl"));
    settings.set("kvouch.receipts.sasl.password", "its own");
    assert_eq!(protocol(&settings), None);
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
