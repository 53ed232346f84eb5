//! Sorts out the keys that look like security settings and are none that a Kafka client reads.
//!
//! Java's client ignores them all. So do we, unless one is plainly meant as a setting that the file lacks: going on
//! without that could send a password in plain text, or trust the wrong certificates.

use crate::properties::{Properties, PropertyError, is_security};

/// What Java's client or librdkafka reads, apart from the keys under `CLIENT_PREFIXES`.
const CLIENT_KEYS: &[&str] = &[
    "enable.sasl.oauthbearer.unsecure.jwt",
    "enable.ssl.certificate.verification",
    "sasl.client.callback.handler.class",
    "sasl.jaas.config",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "ssl.ca.certificate.stores",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.cipher.suites",
    "ssl.crl.location",
    "ssl.curves.list",
    "ssl.enabled.protocols",
    "ssl.endpoint.identification.algorithm",
    "ssl.engine.factory.class",
    "ssl.engine.id",
    "ssl.engine.location",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.key.pem",
    "ssl.keymanager.algorithm",
    "ssl.keystore.certificate.chain",
    "ssl.keystore.key",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.keystore.type",
    "ssl.protocol",
    "ssl.provider",
    "ssl.providers",
    "ssl.sigalgs.list",
    "ssl.trustmanager.algorithm",
    "ssl.truststore.certificates",
    "ssl.truststore.location",
    "ssl.truststore.password",
    "ssl.truststore.type",
];
const CLIENT_PREFIXES: [&str; 3] = ["sasl.kerberos.", "sasl.login.", "sasl.oauthbearer."];
/// What frameworks put before a key, without its separators.
const FRAMEWORK_PREFIXES: [&str; 3] = ["springkafkaproperties", "springkafka", "kafka"];
const MOST_TYPOS: usize = 2;

/// Removes the security keys that no client reads.
pub(super) fn drop_unread(properties: &mut Properties) -> Result<(), PropertyError> {
    let is_read = |name: &str| CLIENT_KEYS.contains(&name) || CLIENT_PREFIXES.iter().any(|one| name.starts_with(one));
    for property in properties.iter().filter(|one| !is_read(&one.name) && !one.value().is_empty()) {
        let is_harmless = |key: &str| key == "security.protocol" && property.value().eq_ignore_ascii_case("PLAINTEXT");
        let is_lacking = |key: &&str| !is_harmless(key) && properties.iter().all(|one| one.name != *key);
        if let Some(key) = meant_key(&property.name).filter(is_lacking) {
            return Err(property.error(format!("no Kafka client reads this key: write {key}")));
        }
    }
    properties.take_if(|name| is_security(name) && !is_read(name));
    Ok(())
}

/// The key that `name` is a typo of, or another spelling.
fn meant_key(name: &str) -> Option<&'static str> {
    let letters = |name: &str| name.to_ascii_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "");
    let written = letters(name);
    // The settings for the receipts of kvouch's own clients may stand in an application's file.
    if written.ends_with("securityprotocol") && !name.starts_with("kvouch.") {
        return Some("security.protocol");
    }
    let bare = FRAMEWORK_PREFIXES.iter().find_map(|prefix| written.strip_prefix(prefix)).unwrap_or(&written);
    let distances = CLIENT_KEYS.iter().map(|key| (strsim::osa_distance(bare, &letters(key)), *key));
    distances.min().filter(|(distance, _)| *distance <= MOST_TYPOS).map(|(_, key)| key)
}

#[cfg(test)]
mod tests {
    use crate::{Properties, Settings};

    #[test]
    fn keys_that_no_client_reads_are_passed_over_unless_they_stand_for_one_that_is_lacking() {
        let cases = [
            ("sasl.enabled=true", ""),
            ("security.inter.broker.protocol=SASL_SSL", ""),
            ("security.protocol=SSL\nssl.secure.random.implementation=SHA1PRNG\nssl.client.auth=required", ""),
            ("security.protocol=SSL\nproducer.security.protocol=SSL\nschema.registry.ssl.truststore.location=x", ""),
            ("consumer.security.protocol=PLAINTEXT\nkvouch.receipts.security.protocol=SSL", ""),
            ("security_protocol=SSL", "write security.protocol"),
            ("KAFKA_SECURITY_PROTOCOL=SSL", "write security.protocol"),
            ("spring.kafka.security.protocol=SSL", "write security.protocol"),
            ("secuirty.protocol=SSL", "write security.protocol"),
            ("security.protocol=SSL\nssl.trustore.location=x", "write ssl.truststore.location"),
            ("security.protocol=SSL\nspring.kafka.ssl.trust-store-location=x", "write ssl.truststore.location"),
            ("security.protocol=SSL\nssl.sigalgs.list=x", "can't honour this security setting"),
        ];
        for (text, expected) in cases {
            let mut properties = Properties::default();
            properties.add_contents(text.as_bytes(), "client.properties".as_ref()).unwrap();
            let said = Settings::from_properties(properties).err().map(|error| error.message).unwrap_or_default();
            assert!(said.ends_with(expected) && said.is_empty() == expected.is_empty(), "{text}: {said}");
        }
    }
}
