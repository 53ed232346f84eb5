//! Settings that work with Kafka's Java client or with librdkafka work here.

use anyhow::Result;

use super::TRUST;
use super::fixture::{assert_connected, fixture};
use crate::harness::run;

#[test]
fn every_kind_of_trust_store_is_read() -> Result<()> {
    let tls = fixture();
    let password = "ssl.truststore.password=store-hush";
    for lines in [
        format!("ssl.truststore.location=trust.jks\n{password}"),
        "ssl.truststore.location=trust.jks".into(),
        format!("ssl.truststore.location=trust.p12\nssl.truststore.type=PKCS12\n{password}"),
        format!("ssl.truststore.location=trust.p12\nssl.truststore.type=JKS\n{password}"),
        format!("ssl.truststore.location=trust-openssl.p12\n{password}"),
        "ssl.truststore.location=ca.crt\nssl.truststore.type=PEM\nssl.truststore.certificates=".into(),
        format!("ssl.truststore.certificates={}", tls.inline("ca.crt", " \\\n  ")?),
        format!("ssl.truststore.certificates={}", tls.inline("ca.crt", "\\\n")?),
        "ssl.ca.location=ca.crt".into(),
        "ssl.ca.location=ca.der".into(),
        "ssl.ca.location=authorities".into(),
        format!("ssl.ca.pem={}", tls.inline("ca.crt", "\\n")?),
    ] {
        assert_connected(&tls.lag_with("trusted", &lines, "-vv")?);
    }
    Ok(())
}

#[test]
fn the_systems_roots_are_the_default() -> Result<()> {
    let tls = fixture();
    for flags in ["", "-X ssl.ca.location=probe"] {
        assert_connected(&run(tls.command(&tls.address("trusted")?, flags).env("SSL_CERT_FILE", "ca.crt"))?);
    }
    Ok(())
}

#[test]
fn every_kind_of_key_store_is_read() -> Result<()> {
    let tls = fixture();
    let (store, key) = ("ssl.keystore.password=store-hush", "ssl.key.password=key-hush");
    let stores = ["client.p12", "client-java8.p12", "client-openssl.p12", "client-legacy.p12"];
    let keys = ["client.key", "pkcs1.key", "aes.key", "des3.key", "java.key"];
    let others = [
        format!("ssl.keystore.location=client.jks\n{store}\n{key}"),
        format!("ssl.keystore.location=client.pem\nssl.keystore.type=PEM\n{key}"),
        format!(
            "ssl.keystore.key={}\nssl.keystore.certificate.chain={}\n{key}",
            tls.inline("java.key", " \\\n")?,
            tls.inline("chain.crt", "\\\n")?
        ),
        format!(
            "ssl.key.pem={}\nssl.certificate.pem={}",
            tls.inline("client.key", " ")?,
            tls.inline("chain.crt", " ")?
        ),
        "ssl.key.location=sec1.key\nssl.certificate.location=version1.crt".into(),
    ];
    let stores = stores.map(|file| format!("ssl.keystore.location={file}\n{store}"));
    let keys = keys.map(|file| format!("ssl.key.location={file}\nssl.certificate.location=chain.crt\n{key}"));
    for lines in stores.iter().chain(&keys).chain(&others) {
        assert_connected(&tls.lag_with("mutual", lines, &format!("-vv -X {TRUST}"))?);
    }
    Ok(())
}

#[test]
fn certificates_that_java_accepts_and_the_web_does_not_are_accepted() -> Result<()> {
    let tls = fixture();
    assert_connected(&tls.lag("selfsigned", "ssl.ca.location=selfsigned.crt")?);
    assert_connected(&tls.lag("trusted", "ssl.ca.location=broker.crt")?);
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let lines = format!("{TRUST}\nssl.endpoint.identification.algorithm=\nssl.protocol={protocol}");
        assert_connected(&tls.lag("version1", &lines)?);
    }
    let by_name = tls.address("commonname")?.replace("127.0.0.1", "localhost");
    assert_connected(&run(&mut tls.command(&by_name, &format!("-X {TRUST}")))?);
    Ok(())
}

#[test]
fn checks_of_the_certificate_and_host_name_can_be_turned_off() -> Result<()> {
    let tls = fixture();
    assert_connected(&tls.lag("misnamed", &format!("{TRUST}\nssl.endpoint.identification.algorithm="))?);
    assert_connected(&tls.lag("misnamed", &format!("{TRUST}\nssl.endpoint.identification.algorithm=none"))?);
    assert_connected(&tls.lag("expired", "enable.ssl.certificate.verification=false")?);
    Ok(())
}

#[test]
fn versions_suites_and_defaults_are_honoured() -> Result<()> {
    for (listener, lines) in [
        ("old", "ssl.enabled.protocols=TLSv1.2,TLSv1.1,TLSv1"),
        ("old", "ssl.cipher.suites=TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,TLS_RSA_WITH_AES_128_CBC_SHA"),
        ("old", "ssl.cipher.suites=ECDHE-RSA-AES128-GCM-SHA256:AES128-SHA"),
        ("trusted", "ssl.cipher.suites=TLS_AES_256_GCM_SHA384"),
        ("trusted", "ssl.crl.location=ca.crl"),
        (
            "trusted",
            "ssl.keymanager.algorithm=SunX509\nssl.trustmanager.algorithm=PKIX\nssl.provider=\nssl.key.password=",
        ),
        ("trusted", "ssl.keystore.location=trust.jks\nssl.keystore.password=store-hush"),
    ] {
        assert_connected(&fixture().lag_with(listener, lines, &format!("-X {TRUST}"))?);
    }
    Ok(())
}
